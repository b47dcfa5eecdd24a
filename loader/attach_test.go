package loader

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"

	"weir/userspace/lab"
	"weir/userspace/lab/labtest"
)

func (r *rig) states() (states []Interface) {
	check(r.t, r.pair.Edge.Do(func() error { states = r.Repair(); return nil }))
	return states
}

func (r *rig) programOn(name string) uint32 {
	return must(r.pair.Edge.Netlink.LinkByName(name)).Attrs().Xdp.ProgId
}

func (r *rig) unload(name, pinDir string) (wasGuarded bool, err error) {
	err = r.pair.Edge.Do(func() (err error) {
		wasGuarded, err = Unload(name, pinDir)
		return err
	})
	return wasGuarded, err
}

func (r *rig) pinFolders() []string { return must(entriesOf(r.options.PinDir, folderPrefix)) }

// occupy attaches somebody else's program, and returns its id.
func (r *rig) occupy(name string) uint32 {
	other := probeProgram(r.t, probeProgPass, nil, nil)
	check(r.t, r.pair.Edge.Do(func() error { return netlink.LinkSetXdpFd(must(netlink.LinkByName(name)), other.FD()) }))
	return r.programOn(name)
}

func withTwoLinks(t *testing.T) *rig {
	r := newRig(t)
	must(r.pair.AddSecondLink())
	r.options.Interfaces = []string{lab.EdgeInterface, lab.SecondEdgeInterface}
	return r
}

func TestTwoInterfacesShareOneCount(t *testing.T) {
	r := withTwoLinks(t)
	check(t, r.start(testConfig()))
	s := r.serve(httpPort, plain)
	for range burst / 2 {
		check(t, s.ask(ipv4.client(0), lab.Edge4))
		check(t, s.ask(ipv4.client(0), lab.SecondEdge4))
	}
	r.expectReset("over the second link", s.ask(ipv4.client(0), lab.SecondEdge4))
	r.expectReset("over the first", s.ask(ipv4.client(0), lab.Edge4))
	equal(t, "penalties", len(must(r.Entries())), 1)
}

func TestAnotherOwnersProgramStays(t *testing.T) {
	r := withTwoLinks(t)
	theirs := r.occupy(lab.SecondEdgeInterface)
	expectError(t, r.start(testConfig()), "edge1 already has an XDP program", "never replaces", "bpftool prog show")
	r.stop()
	equal(t, "the first interface's program", r.programOn(lab.EdgeInterface), 0)
	equal(t, "pins", r.pinFolders(), nil)

	_, err := r.unload(lab.SecondEdgeInterface, r.options.PinDir)
	expectError(t, err, "is not weir's")
	equal(t, "the second's", r.programOn(lab.SecondEdgeInterface), theirs)
}

func TestDriverWithoutXDP(t *testing.T) {
	r := newRig(t)
	check(t, r.pair.Edge.Netlink.LinkAdd(&netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "bridge.7"}}))
	r.options.Interfaces = []string{"bridge.7", lab.EdgeInterface, lab.EdgeInterface}
	check(t, r.start(testConfig()))
	states := r.states()
	equal(t, "modes", []Mode{states[0].Mode, states[1].Mode}, []Mode{Generic, Native})
	expectError(t, states[0].Fallback, "the driver has no native XDP")
	r.stop()

	r.options.Mode = Native
	expectError(t, r.start(testConfig()), "bridge.7: the driver has no native XDP", "--xdp-mode generic")
	r.stop()
	if r.programOn("bridge.7") == 0 {
		t.Error("a failed change of mode left the interface unguarded")
	}

	r.options.Mode = Generic
	check(t, r.start(testConfig()))
	equal(t, "the mode after a change", r.states()[1].Mode, Generic)
}

func TestUnusableOptionsAreExplained(t *testing.T) {
	r := newRig(t)
	check(t, r.pair.Edge.Do(func() error {
		tunnel := &netlink.Tuntap{LinkAttrs: netlink.LinkAttrs{Name: "tun0"}, Mode: netlink.TUNTAP_MODE_TUN}
		return netlink.LinkAdd(tunnel)
	}))
	good := r.options
	for want, options := range map[string]Options{
		"eth9: no such interface":             {Interfaces: []string{lab.EdgeInterface, "eth9"}, PinDir: good.PinDir},
		"tun0 does not carry Ethernet":        {Interfaces: []string{"tun0"}, PinDir: good.PinDir},
		"is not on a BPF file system":         {Interfaces: good.Interfaces, PinDir: t.TempDir()},
		"is none of auto, native and generic": {Interfaces: good.Interfaces, PinDir: good.PinDir, Mode: "fast"},
	} {
		r.options = options
		expectError(t, r.start(testConfig()), want)
		r.stop()
		equal(t, want+": the program", r.programOn(lab.EdgeInterface), 0)
	}
}

func TestAgentsDoNotCollide(t *testing.T) {
	first := attached(t, testConfig())
	first.penalise(ipv4.client(0), false)
	second := &rig{t: t, pair: first.pair, options: first.options}
	if err := second.open(testConfig()); !errors.Is(err, ErrInUse) {
		t.Errorf("a second agent on the same pins: %v", err)
	}
	if _, err := first.unload(lab.EdgeInterface, first.options.PinDir); !errors.Is(err, ErrInUse) {
		t.Errorf("unloading under a running agent: %v", err)
	}
	first.stop()

	elsewhere := newRig(t)
	elsewhere.options.PinDir = first.options.PinDir
	check(t, elsewhere.start(testConfig()))
	equal(t, "another namespace's penalty", elsewhere.penalised(ipv4.client(0)), false)
	equal(t, "pin folders", len(first.pinFolders()), 2)
	elsewhere.stop()

	check(t, elsewhere.pair.Link.Delete())
	check(t, first.start(testConfig()))
	equal(t, "its own penalty", first.penalised(ipv4.client(0)), true)
	equal(t, "pin folders, once the other guards nothing", len(first.pinFolders()), 1)
}

func TestGuardOutlivesItsAgent(t *testing.T) {
	config := testConfig()
	r := attached(t, config)
	s := r.serve(httpPort, plain)
	ask := func(times int) {
		for range times {
			check(t, s.ask(ipv4.client(0), ipv4.edge))
		}
	}
	ask(4)
	r.stop()
	ask(5)
	config.Penalties, config.Senders = 100, 100
	check(t, r.start(config))
	ask(5)
	r.stop()
	r.expectReset("with no agent", s.ask(ipv4.client(0), ipv4.edge))

	check(t, r.start(config))
	if entries := must(r.Entries()); len(entries) != 1 || !entries[0].IsNews {
		t.Errorf("the next agent finds %+v", entries)
	}
}

func TestUpgradeLeavesNoPacketUnguarded(t *testing.T) {
	config := testConfig()
	config.DropPenalised = true
	r := attached(t, config)
	r.penalise(ipv4.client(0), false)

	// Whatever got past the guard would be counted by the edge's TCP.
	segmentsReceived := func() (count string) {
		check(t, r.pair.Edge.Do(func() error {
			_, lines, _ := strings.Cut(string(must(os.ReadFile("/proc/thread-self/net/snmp"))), "\nTcp: ")
			count = strings.Fields(strings.Split(lines, "\n")[1])[10]
			return nil
		}))
		return count
	}
	send, frame := r.wire(), ipv4.syn(ipv4.client(0), agentPort).frame()
	done, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for range 20_000_000 {
			select {
			case <-done:
				return
			default:
				send(frame)
			}
		}
	}()
	defer func() { close(done); <-stopped }()

	for round := range 6 {
		before := r.programOn(lab.EdgeInterface)
		config.Penalties, config.Senders = 1000<<round, 5000>>round
		if round%2 == 0 {
			check(t, r.configure(config))
		} else {
			folder := r.PinFolder()
			r.stop()
			if round == 3 {
				check(t, os.Rename(tablesPath(folder), filepath.Join(folder, tablesPrefix+"0")))
			}
			check(t, r.open(config))
			if round == 3 {
				equal(t, "penalties in tables of a new layout", len(must(r.Entries())), 0)
				r.penalise(ipv4.client(0), false)
			}
			check(t, r.pair.Edge.Do(r.Attach))
			equal(t, "sets of tables", len(must(entriesOf(folder, tablesPrefix))), 1)
		}
		if r.programOn(lab.EdgeInterface) == before {
			t.Fatal("the program was not swapped")
		}
		dropped := r.packets()[penaltyDrop]
		eventually(t, "the new program drops", func() bool { return r.packets()[penaltyDrop] > dropped+100 })
	}
	equal(t, "segments that reached TCP", segmentsReceived(), "0")
	send(ipv4.syn(ipv4.client(1), agentPort).frame())
	eventually(t, "a clear sender's segment does", func() bool { return segmentsReceived() == "1" })
}

func TestBadConfigurationLeavesTheOldOne(t *testing.T) {
	config := testConfig()
	config.Blocked = []netip.Prefix{only(ipv4.client(0))}
	r := attached(t, config)
	before := r.programOn(lab.EdgeInterface)
	config.Blocked, config.Penalties = nil, 0
	expectError(t, r.configure(config), "penalty table is 0")
	equal(t, "the program", r.programOn(lab.EdgeInterface), before)
	r.expect("the old block", ipv4.syn(ipv4.client(0), agentPort).frame(), blocked)
}

func TestRecreatedInterfaceIsGuardedAgain(t *testing.T) {
	r := attached(t, testConfig())
	r.penalise(ipv4.client(0), false)
	check(t, r.pair.Link.Delete())
	check(t, r.configure(testConfig()))
	if state := r.states()[0]; state.Mode != "" || !errors.Is(state.Err, ErrNoInterface) {
		t.Errorf("while it is gone: %+v", state)
	}
	check(t, r.pair.Link.Create())
	equal(t, "the mode", r.states()[0].Mode, Native)
	s := r.serve(httpPort, plain)
	r.expectReset("a penalised sender", s.ask(ipv4.client(0), ipv4.edge))

	r.stop()
	check(t, errors.Join(r.pair.Link.Delete(), r.pair.Link.Create()))
	check(t, r.start(testConfig()))
	r.expectReset("the same, after it was re-created with no agent", s.ask(ipv4.client(0), ipv4.edge))
	equal(t, "pinned links", len(must(entriesOf(r.PinFolder(), linkPrefix))), 1)
}

func TestInterfaceNoLongerNamedIsReleased(t *testing.T) {
	r := withTwoLinks(t)
	check(t, r.start(testConfig()))
	r.stop()
	r.options.Interfaces = r.options.Interfaces[1:]
	check(t, r.start(testConfig()))
	if r.programOn(lab.EdgeInterface) != 0 || r.programOn(lab.SecondEdgeInterface) == 0 {
		t.Error("only the second interface should be guarded")
	}

	before := r.programOn(lab.SecondEdgeInterface)
	r.options.Interfaces = []string{lab.EdgeInterface, "eth9"}
	expectError(t, r.configure(testConfig()), "eth9: no such interface")
	equal(t, "programs after a failed reload", []uint32{r.programOn(lab.EdgeInterface), r.programOn(lab.SecondEdgeInterface)}, []uint32{0, before})
	r.options.Interfaces = r.options.Interfaces[:1]
	check(t, r.configure(testConfig()))
	if r.programOn(lab.EdgeInterface) == 0 || r.programOn(lab.SecondEdgeInterface) != 0 {
		t.Error("after a reload, only the first should")
	}
}

func TestUnload(t *testing.T) {
	r := withTwoLinks(t)
	check(t, r.start(testConfig()))
	r.stop()
	equal(t, "guarded", must(r.unload(lab.EdgeInterface, r.options.PinDir)), true)
	equal(t, "guarded, the second time", must(r.unload(lab.EdgeInterface, r.options.PinDir)), false)
	if r.programOn(lab.EdgeInterface) != 0 || r.programOn(lab.SecondEdgeInterface) == 0 || len(r.pinFolders()) != 1 {
		t.Error("the second interface should keep its program and the pins")
	}

	wrongDir := labtest.PinDir(t)
	equal(t, "guarded, from a folder that was not named", must(r.unload(lab.SecondEdgeInterface, wrongDir)), true)
	equal(t, "the program", r.programOn(lab.SecondEdgeInterface), 0)
	equal(t, "pins", r.pinFolders(), nil)

	check(t, r.start(testConfig()))
	folder := r.PinFolder()
	r.stop()
	check(t, os.Rename(folder, folder+"-out-of-sight"))
	equal(t, "guarded, from pins that cannot be found", must(r.unload(lab.EdgeInterface, wrongDir)), true)
	equal(t, "the program", r.programOn(lab.EdgeInterface), 0)
}

func TestCheckHostChangesNothing(t *testing.T) {
	r := withTwoLinks(t)
	r.occupy(lab.SecondEdgeInterface)
	check(t, r.pair.Edge.Sysctl("net.ipv4.tcp_fastopen", "3"))
	find := func() map[string]Finding {
		findings := map[string]Finding{}
		check(t, r.pair.Edge.Do(func() error {
			for _, finding := range CheckHost(r.options, testConfig()) {
				findings[finding.Subject] = finding
			}
			return nil
		}))
		return findings
	}
	findings := find()
	check(t, errors.Join(findings["privileges"].Err, findings["pins"].Err, findings["program"].Err, findings["interface edge0"].Err))
	expectError(t, findings["interface edge1"].Err, "already has an XDP program")
	if findings["TCP Fast Open"].Warning == "" || findings["program"].Detail == "" {
		t.Errorf("findings: %+v", findings)
	}
	equal(t, "pins", r.pinFolders(), nil)
	equal(t, "the program", r.programOn(lab.EdgeInterface), 0)

	r.options.Interfaces = r.options.Interfaces[:1]
	check(t, r.start(testConfig()))
	equal(t, "its own program", find()["interface edge0"], Finding{Subject: "interface edge0", Detail: "MTU 1500, guarded by weir in native mode"})
}
