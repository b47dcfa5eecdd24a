//go:build interop

package packages_test

import (
	"context"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"weir/cmd/weir/weirtest"
)

// box is a throw-away copy of this host, with its own systemd and without the checkout, on an edge's network.
type box struct {
	t   *testing.T
	pid int
}

func boot(t *testing.T, e edge) *box {
	command := exec.Command("testdata/boot.sh", t.TempDir(), weirtest.Repository(""))
	command.Stderr = os.Stderr
	command.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWNS | syscall.CLONE_NEWPID | syscall.CLONE_NEWCGROUP | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC,
		UseCgroupFD: true, CgroupFD: int(newCgroup(t).Fd()),
	}
	must(0, e.Edge.Start(command))
	t.Cleanup(func() {
		_ = command.Process.Kill() // and with it, all of its namespace
		_ = command.Wait()
	})
	b := &box{t, command.Process.Pid}
	weirtest.Eventually(t, "systemd runs", func() bool {
		name, _ := os.ReadFile("/proc/" + strconv.Itoa(b.pid) + "/comm")
		return string(name) == "systemd\n" && b.command(t.Context(), "systemctl is-active bare.target").Run() == nil
	})
	t.Cleanup(func() {
		if t.Failed() {
			journal, _ := b.command(context.Background(), "journalctl --no-pager -n 100").CombinedOutput()
			t.Logf("the journal:\n%s", journal)
		}
	})
	return b
}

// newCgroup makes a child of the test's own cgroup, for systemd to take as its root.
func newCgroup(t *testing.T) *os.File {
	mount := regexp.MustCompile(`(?m)^\S+ (\S+) cgroup2 `).FindSubmatch(must(os.ReadFile("/proc/mounts")))
	own := regexp.MustCompile(`(?m)^0::(.*)$`).FindSubmatch(must(os.ReadFile("/proc/self/cgroup")))
	if mount == nil || own == nil {
		t.Fatal("this test needs cgroup v2")
	}
	dir := must(os.MkdirTemp(string(mount[1])+string(own[1]), "weir-test"))
	group := must(os.Open(dir))
	t.Cleanup(func() {
		group.Close()
		weirtest.Eventually(t, "the cgroup is empty", func() bool {
			var groups []string
			_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
				if err == nil && entry.IsDir() {
					groups = append(groups, path)
				}
				return err
			})
			slices.Reverse(groups)
			return !slices.ContainsFunc(groups, func(path string) bool { return os.Remove(path) != nil })
		})
	})
	return group
}

func (b *box) command(ctx context.Context, script string) *exec.Cmd {
	command := exec.CommandContext(ctx, "nsenter", "--target", strconv.Itoa(b.pid), "--mount", "--pid", "--net", "--uts", "--ipc", "sh", "-ec", script)
	command.Env, command.WaitDelay = []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin"}, time.Second
	return command
}

// run runs a script that must succeed, and returns all that it printed.
func (b *box) run(script string) string {
	b.t.Helper()
	return b.feed(nil, script)
}

func (b *box) feed(input io.Reader, script string) string {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.t.Context(), 5*weirtest.Patience)
	defer cancel()
	command := b.command(ctx, script)
	command.Stdin = input
	output, err := command.CombinedOutput()
	if err != nil {
		b.t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return strings.TrimSpace(string(output))
}

func (b *box) upload(from, to string) {
	file := must(os.Open(from))
	defer file.Close()
	b.feed(file, "cat >"+to)
}
