package demo_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"weir/cmd/weir/weirtest"
)

func TestMain(m *testing.M) { weirtest.Main(m) }

const nobody = 65534

// session is one `weir demo`, run away from the checkout, with a temporary folder of its own.
type session struct {
	t       *testing.T
	command *exec.Cmd
	temp    string
	exited  chan struct{}

	mu     sync.Mutex
	output bytes.Buffer
}

func (s *session) Write(text []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.output.Write(text)
}

func (s *session) text() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.output.String()
}

// openFolder returns a temporary folder that any user may write in.
func openFolder(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "demo")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	if err := os.Chmod(dir, 0o777); err != nil {
		t.Fatal(err)
	}
	return dir
}

func asIs(*testing.T, *exec.Cmd) {}

// unprivileged runs an installed copy of the program, without root.
func unprivileged(t *testing.T, command *exec.Cmd) {
	program, err := os.ReadFile(command.Path)
	if err != nil {
		t.Fatal(err)
	}
	command.Path = filepath.Join(openFolder(t), "weir")
	if err := os.WriteFile(command.Path, program, 0o755); err != nil {
		t.Fatal(err)
	}
	if os.Geteuid() == 0 {
		command.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
}

func start(t *testing.T, adjust func(*testing.T, *exec.Cmd), args ...string) *session {
	t.Helper()
	weirtest.AvoidMidnight()
	s := &session{t: t, command: weirtest.Command(append([]string{"demo"}, args...)...), temp: openFolder(t), exited: make(chan struct{})}
	s.command.Dir, s.command.Env, s.command.Stdout, s.command.Stderr = "/", []string{"TMPDIR=" + s.temp}, s, s
	s.command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	adjust(t, s.command)
	if err := s.command.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		defer close(s.exited)
		_ = s.command.Wait() // finish reads the exit code
	}()
	t.Cleanup(func() {
		_ = s.command.Process.Kill() // it may have exited
		<-s.exited
		if t.Failed() {
			t.Log(s.text())
		}
	})
	return s
}

// longestTour allows for every chapter being tried again on a stalling machine.
const longestTour = 10 * time.Minute

// await returns the last group of the first match of pattern in the output.
func (s *session) await(pattern string) string {
	s.t.Helper()
	wanted := regexp.MustCompile(pattern)
	for deadline, over := time.After(longestTour), false; ; {
		if match := wanted.FindStringSubmatch(s.text()); match != nil {
			return match[len(match)-1]
		} else if over {
			s.t.Fatalf("the demo never printed %q", pattern)
		}
		select {
		case <-s.exited:
			over = true
		case <-deadline:
			over = true
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// signal does as a terminal does, and reaches the whole process group.
func (s *session) signal(signal syscall.Signal) { _ = syscall.Kill(-s.command.Process.Pid, signal) }

// agents counts the processes whose state is in the session's folder.
func (s *session) agents() (count int) {
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		if line, _ := os.ReadFile(path); strings.Contains(string(line), "--state-dir="+s.temp+"/") {
			count++
		}
	}
	return count
}

// finish waits for the exit, and checks that nothing is left.
func (s *session) finish(wantCodes ...int) {
	s.t.Helper()
	select {
	case <-s.exited:
	case <-time.After(longestTour):
		s.t.Fatal("the demo did not end")
	}
	if code := s.command.ProcessState.ExitCode(); !slices.Contains(wantCodes, code) {
		s.t.Errorf("it ended with %v, want an exit status of %v", s.command.ProcessState, wantCodes)
	}
	if files, err := os.ReadDir(s.temp); len(files) > 0 || err != nil {
		s.t.Errorf("files are left: %v, %v", files, err)
	}
	if count := s.agents(); count > 0 {
		s.t.Errorf("%d agents are left", count)
	}
	if strings.Contains(s.text(), "DATA RACE") {
		s.t.Error("the demo has a data race")
	}
}
