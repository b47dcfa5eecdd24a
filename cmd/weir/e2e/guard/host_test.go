package guard_test

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"weir/cmd/weir/weirtest"
	"weir/userspace/lab"
)

func TestCheckReportsOnTheHost(t *testing.T) {
	t.Parallel()
	e := newEdge(t, counting)
	check := func(more ...string) []string { return append([]string{"check"}, e.flags(more...)...) }
	e.succeeds(check(), "ok: privileges", "ok: program", "ok: interface edge0: MTU 1500, free for XDP", "The policy is valid")
	e.fails(check("--interface", "eth9"), "eth9: no such interface")
	e.fails(check("--pin-dir", t.TempDir()), "not on a BPF file system")
	expect(t, "guarded by a check", e.isGuarded(lab.EdgeInterface), false)
	expect(t, "pin folders", e.pinFolders(), 0)

	e.start()
	e.succeeds(check(), "guarded by weir in native mode")
}

func TestNativeAttachFailureIsExplained(t *testing.T) {
	t.Parallel()
	e := newEdge(t, counting)
	e.check(e.Edge.Netlink.LinkAdd(&netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "bridge0"}}))
	e.check(e.Link.SetMTU(9000))
	e.interfaces = append(e.interfaces, "bridge0")
	e.fails(append([]string{"run"}, e.flags("--xdp-mode", "native")...), "bridge0: the driver has no native XDP", "--xdp-mode generic")
	expect(t, "the first interface, after the second failed", e.isGuarded(lab.EdgeInterface), false)
	expect(t, "pin folders", e.pinFolders(), 0)

	e.start()
	expectOutcome(t, e.agent.AwaitLog("XDP is on, in the slower generic mode", 1)["cause"].(string), true, "no native XDP")
	expect(t, "the bridge is generic", e.agent.Metric("weir_xdp_attached", `interface="bridge0"`, `mode="generic"`), 1)
	expect(t, "MTU 9000 is native", e.agent.Metric("weir_xdp_attached", `interface="edge0"`, `mode="native"`), 1)

	second := newEdge(t, counting)
	second.Pair = e.Pair
	second.fails(append([]string{"run"}, second.flags()...), "edge0 already has an XDP program", "never replaces")
}

// Not in parallel: the end of a thread kills every agent that another test has started from it.
func TestRootNeedsNoPinFolder(t *testing.T) {
	for folder, system := range map[string]string{"/sys/fs/bpf/weir/": "bpf", "/run/weir/bpf/": "tmpfs"} {
		t.Run(system, func(t *testing.T) {
			e := newEdge(t, counting)
			// This thread gets mounts of its own, which the agents inherit, and ends with the test.
			runtime.LockOSThread()
			e.check(unix.Unshare(unix.CLONE_NEWNS))
			e.check(unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
			e.check(unix.Mount("none", "/run", "tmpfs", 0, ""))
			e.check(unix.Mount("none", "/sys/fs/bpf", system, 0, ""))
			e.pinDir = ""
			e.start()
			expectOutcome(t, e.agent.AwaitLog("XDP is on", 1)["pins"].(string), true, folder)
			c := e.from(lab.Client4(0))
			c.spend(httpPort, burst)
			e.agent.Kill()
			expect(t, "the fifteenth, with no agent", c.token(httpPort), reset)
			e.succeeds([]string{"unload", "--interface", lab.EdgeInterface}, "no longer guarded")
			e.pinDir = folder
			expect(t, "pin folders", e.pinFolders(), 0)
		})
	}
}

const nobody = 65534

// asNobody gives the edge's files to an ordinary user, and returns a way to start weir as that user.
func (e *edge) asNobody() func(capabilities ...uintptr) func(*exec.Cmd) error {
	home, err := os.MkdirTemp("", "weir-nobody")
	e.check(err)
	e.t.Cleanup(func() { os.RemoveAll(home) })
	policy, err := os.ReadFile(e.policy)
	e.check(err)
	e.policy, e.stateDir = filepath.Join(home, "policy.yaml"), filepath.Join(home, "state")
	weirtest.Rewrite(e.t, e.policy, string(policy))

	// The user may be unable to reach these two by their paths.
	var handed []*os.File
	for _, path := range []string{e.pinDir, weirtest.Binary()} {
		file, err := os.Open(path)
		e.check(err)
		e.t.Cleanup(func() { file.Close() })
		handed = append(handed, file)
	}
	for _, path := range []string{home, e.pinDir} {
		e.check(os.Chown(path, nobody, nobody))
		e.check(os.Chmod(path, 0o700))
	}
	e.pinDir = "/proc/self/fd/3"
	return func(capabilities ...uintptr) func(*exec.Cmd) error {
		return func(command *exec.Cmd) error {
			command.Path, command.Dir, command.ExtraFiles = "/proc/self/fd/4", home, handed
			command.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}, AmbientCaps: capabilities}
			return e.Edge.Start(command)
		}
	}
}

func TestThreeCapabilitiesAreEnough(t *testing.T) {
	t.Parallel()
	e := newEdgeWith(t, counting, deferredAccept)
	with := e.asNobody()
	names := []string{"CAP_BPF", "CAP_NET_ADMIN", "CAP_PERFMON"}
	documented := []uintptr{unix.CAP_BPF, unix.CAP_NET_ADMIN, unix.CAP_PERFMON}
	for n, name := range names {
		output, err := e.run(with(slices.Delete(slices.Clone(documented), n, n+1)...), append([]string{"run"}, e.flags()...)...)
		expectOutcome(t, output, err != nil, "XDP needs "+name+":")
	}
	start := with(documented...)
	output, err := e.run(start, append([]string{"check"}, e.flags()...)...)
	expectOutcome(t, output, err == nil, "ok: program")

	const highPort = 8443
	proxy := []string{"--listen", ":8443", "--upstream", "http://127.0.0.1:9000"}
	e.startWith(start, proxy...)
	c := e.from(lab.Client4(0))
	c.spend(httpPort, 5)
	expect(t, "reloaded", e.reload(counting+"  max_penalties: 2048\n"), true)
	c.spend(httpPort, 5)
	e.agent.Kill()
	e.startWith(start, proxy...)
	c.spend(httpPort, burst-10)
	expect(t, "the fifteenth", c.token(httpPort), reset)
	e.agent.AwaitLog("penalty", 1)
	expect(t, "at the proxy", c.token(highPort), http.StatusForbidden)
	expect(t, "attached natively", e.agent.Metric("weir_xdp_attached", `mode="native"`), 1)
	e.agent.Stop()

	output, err = e.run(start, "unload", "--interface", lab.EdgeInterface, "--pin-dir", e.pinDir)
	expectOutcome(t, output, err == nil, "no longer guarded")
	expect(t, "guarded", e.isGuarded(lab.EdgeInterface), false)
}
