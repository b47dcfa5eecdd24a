package weirtest

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// Agent is a `weir run` process. It is killed when its test ends, and its log is shown if the test failed.
type Agent struct {
	Cmd      *exec.Cmd
	StateDir string
	// Client fetches from the admin address; replace it for an agent in another network namespace.
	Client *http.Client

	t      testing.TB
	exited chan struct{}
	mu     sync.Mutex
	lines  []string
}

// Start runs `weir run` with args and waits until it is ready. Unless args say otherwise, it has a new state folder
// and an admin address on a free loopback port.
func Start(t testing.TB, args ...string) *Agent {
	t.Helper()
	return StartWith(t, (*exec.Cmd).Start, args...)
}

// StartWith is Start with a function that may adjust the command, and starts it: in a namespace, for instance.
func StartWith(t testing.TB, start func(*exec.Cmd) error, args ...string) *Agent {
	t.Helper()
	a := Launch(t, start, args...)
	a.AwaitLog("ready", 1)
	return a
}

var begun sync.Map // the tests that have started an agent

// Launch is StartWith without the wait.
func Launch(t testing.TB, start func(*exec.Cmd) error, args ...string) *Agent {
	t.Helper()
	if _, isRestart := begun.LoadOrStore(t, true); !isRestart {
		AvoidMidnight()
	}
	a := &Agent{t: t, Client: &http.Client{Timeout: Patience}, exited: make(chan struct{})}
	if at := slices.Index(args, "--state-dir"); at >= 0 {
		a.StateDir = args[at+1]
	} else {
		a.StateDir = t.TempDir()
	}
	a.Cmd = Command(append([]string{"run", "--log-format", "json", "--admin", "127.0.0.1:0", "--state-dir", a.StateDir}, args...)...)
	stderr, err := a.Cmd.StderrPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := start(a.Cmd); err != nil {
		t.Fatal(err)
	}
	go func() {
		defer close(a.exited)
		for lines := bufio.NewScanner(stderr); lines.Scan(); {
			a.mu.Lock()
			a.lines = append(a.lines, lines.Text())
			a.mu.Unlock()
		}
		_ = a.Cmd.Wait() // Stop reads the exit code
	}()
	t.Cleanup(func() {
		a.Kill()
		if strings.Contains(a.Log(), "DATA RACE") {
			t.Error("the agent has a data race")
		}
		if t.Failed() {
			t.Logf("the log of agent %d:\n%s", a.Cmd.Process.Pid, a.Log())
		}
	})
	return a
}

// Log returns all that the agent has logged.
func (a *Agent) Log() string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return strings.Join(a.lines, "\n")
}

// Logged returns the log's records whose message begins with prefix.
func (a *Agent) Logged(prefix string) (records []map[string]any) {
	for line := range strings.Lines(a.Log()) {
		var record map[string]any
		if strings.Contains(line, `"msg":"`+prefix) && json.Unmarshal([]byte(line), &record) == nil {
			records = append(records, record)
		}
	}
	return records
}

// AwaitLog waits for the count-th record whose message begins with prefix, and returns it.
func (a *Agent) AwaitLog(prefix string, count int) map[string]any {
	a.t.Helper()
	Eventually(a.t, "the agent logs "+prefix, func() bool {
		select {
		case <-a.exited:
			return true
		default:
			return len(a.Logged(prefix)) >= count
		}
	})
	records := a.Logged(prefix)
	if len(records) < count {
		a.t.Fatalf("the agent exited before it logged %q", prefix)
	}
	return records[count-1]
}

// Address returns where a service listens: proxy, admin, check, envoy or webhook.
func (a *Agent) Address(service string) string {
	a.t.Helper()
	for _, record := range a.Logged("listening") {
		if record["service"] == service {
			return record["address"].(string)
		}
	}
	a.t.Fatalf("the agent has no %s", service)
	return ""
}

// URL is Address after http://.
func (a *Agent) URL(service string) string { return "http://" + a.Address(service) }

// Reload sends SIGHUP, and reports whether the next reload was applied.
func (a *Agent) Reload() bool {
	a.t.Helper()
	applied, failed := len(a.Logged("policy reloaded")), len(a.Logged("reload failed"))
	if err := a.Cmd.Process.Signal(syscall.SIGHUP); err != nil {
		a.t.Fatal(err)
	}
	Eventually(a.t, "the agent reloads", func() bool {
		return len(a.Logged("policy reloaded"))+len(a.Logged("reload failed")) > applied+failed
	})
	return len(a.Logged("policy reloaded")) > applied
}

// Stop sends SIGTERM, and expects a clean exit.
func (a *Agent) Stop() {
	a.t.Helper()
	if err := a.Cmd.Process.Signal(syscall.SIGTERM); err != nil {
		a.t.Fatal(err)
	}
	<-a.exited
	if !a.Cmd.ProcessState.Success() {
		a.t.Fatalf("the agent ended with %v", a.Cmd.ProcessState)
	}
}

// Kill sends SIGKILL and waits.
func (a *Agent) Kill() {
	_ = a.Cmd.Process.Kill() // it may have exited
	<-a.exited
}

// Memory returns a figure of the process's status, such as VmHWM, in MiB.
func (a *Agent) Memory(name string) float64 {
	a.t.Helper()
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", a.Cmd.Process.Pid))
	_, rest, found := strings.Cut(string(text), name+":")
	if !found {
		a.t.Fatalf("no %s: %v", name, err)
	}
	kibibytes, _ := strconv.ParseFloat(strings.Fields(rest)[0], 64)
	return kibibytes / 1024
}

// Metrics returns the text of /metrics.
func (a *Agent) Metrics() string {
	a.t.Helper()
	reply, err := a.Client.Get(a.URL("admin") + "/metrics")
	if err != nil {
		a.t.Fatal(err)
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	if err != nil || reply.StatusCode != http.StatusOK {
		a.t.Fatalf("/metrics: status %d, %v\n%s", reply.StatusCode, err, text)
	}
	return string(text)
}

// Metric sums the series of a metric that have all of labels, each written as name="value".
func (a *Agent) Metric(name string, labels ...string) (sum float64) {
	a.t.Helper()
	for line := range strings.Lines(a.Metrics()) {
		if !strings.HasPrefix(line, name+" ") && !strings.HasPrefix(line, name+"{") ||
			slices.ContainsFunc(labels, func(label string) bool { return !strings.Contains(line, label) }) {
			continue
		}
		value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
		if err != nil {
			a.t.Fatal(err)
		}
		sum += value
	}
	return sum
}
