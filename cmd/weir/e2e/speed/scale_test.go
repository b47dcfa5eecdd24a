//go:build bench

package speed_test

import (
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"weir/cmd/weir/weirtest"
	"weir/userspace/address"
	"weir/userspace/identity"
	"weir/userspace/lab/labtest"
	"weir/userspace/store"
)

const memoryCap = 1 << 30

// capped returns a function that starts a command in a control group of its own, with at most memoryCap.
func capped(t *testing.T) func(*exec.Cmd) error {
	labtest.Require(t)
	own, _ := os.ReadFile("/proc/self/cgroup")
	parent, setting := "/sys/fs/cgroup", "memory.max"
	if version1 := regexp.MustCompile(`:memory:(.*)`).FindSubmatch(own); version1 != nil {
		parent, setting = "/sys/fs/cgroup/memory"+string(version1[1]), "memory.limit_in_bytes"
	}
	group, err := os.MkdirTemp(parent, "weir-bench")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.Remove(group) })
	if err := os.WriteFile(filepath.Join(group, setting), fmt.Append(nil, memoryCap), 0); err != nil {
		t.Fatal(err)
	}
	return func(command *exec.Cmd) error {
		command.Path, command.Args = "/bin/sh", append([]string{"sh", "-c", `echo $$ >"$0"/cgroup.procs && exec "$@"`, group}, command.Args...)
		return command.Start()
	}
}

// fill gives each of count projects a token and one request, and each of count addresses one token request.
func fill(t *testing.T, config string, count int) (dir string) {
	dir = t.TempDir()
	d := newDecider(t, config, dir)
	admit := d.admitter()
	for n := range count {
		admit(clientOf(n))
		sender := address.KeyOf(netip.AddrFrom4([4]byte{10, byte(n >> 16), byte(n >> 8), byte(n)}))
		_, _ = d.state.CountToken(d.live.Now(), sender, &d.Policy.Rule) // the census below checks it
		if err := d.state.Learn(d.live.Now(), identity.Hash(tokenOf(n)), clientOf(n), time.Hour, 1); err != nil {
			t.Fatal(err)
		}
	}
	if err := d.state.Close(); err != nil {
		t.Fatal(err)
	}
	// As after a reboot, the agent must read the file from the disk, and its cache then counts against the cap.
	file, err := os.Open(filepath.Join(dir, store.FileName))
	if err == nil {
		defer file.Close()
		err = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED)
	}
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestSpeedOfAStartWithAMillionProjects(t *testing.T) {
	config := preset(t, 1)
	const row = "%-44s %-22s %-22s %s\n"
	fmt.Printf("\n"+row, "Under 1 GiB, by projects and addresses", "start from disk, s", "restart, s", "most memory, MiB")
	var peaks []float64
	for _, count := range []int{100_000, 1_000_000} {
		dir, start := fill(t, config, count), capped(t)
		var took []string
		var peak float64
		for range 2 {
			began := time.Now()
			agent := weirtest.StartWith(t, start, "--config", config, "--state-dir", dir, "--check-listen", "127.0.0.1:0")
			seconds := time.Since(began).Seconds()
			took = append(took, fmt.Sprintf("%.2f %s", seconds, labtest.AtMost(5)(seconds)))
			for project := 0; project < count; project += count / 100 {
				reply := weirtest.Do(t, agent.Client, "GET", agent.URL("check")+"/check", "",
					"X-Forwarded-Method", "POST", "X-Forwarded-Uri", track, "Authorization", "Bearer "+tokenOf(project))
				if reply.Status != http.StatusTooManyRequests {
					t.Fatalf("project %d has lost its token or its usage: %+v", project, reply)
				}
			}
			if counted := agent.Metric("weir_counted_addresses"); counted != float64(count) {
				t.Errorf("%v addresses are remembered", counted)
			}
			weirtest.Output(t, "usage", "--state-dir", dir, "--client", clientOf(0))
			peak = max(peak, agent.Memory("VmHWM"))
			agent.Kill()
		}
		fmt.Printf(row, fmt.Sprint("  ", count), took[0], took[1], fmt.Sprintf("%.0f", peak))
		peaks = append(peaks, peak)
	}
	if peaks[1] > memoryCap>>20 || peaks[1] > 10*peaks[0] {
		t.Errorf("memory went from %.0f to %.0f MiB", peaks[0], peaks[1])
	}
}
