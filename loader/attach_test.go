package loader

import (
	"errors"
	"testing"

	"github.com/vishvananda/netlink"

	"weir/userspace/lab"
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

func TestAMemberIsNotGuardedTwice(t *testing.T) {
	r := newRig(t)
	bridge := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "bridge0"}}
	check(t, r.pair.Edge.Netlink.LinkAdd(bridge))
	check(t, r.pair.Edge.Netlink.LinkSetMaster(must(r.pair.Edge.Netlink.LinkByName(lab.EdgeInterface)), bridge))
	r.options.Interfaces = []string{lab.EdgeInterface, bridge.Name}
	expectError(t, r.start(testConfig()), "edge0 is a member of bridge0: name only bridge0, or only its members")
	equal(t, "programs", r.programOn(lab.EdgeInterface)+r.programOn(bridge.Name), 0)
}
