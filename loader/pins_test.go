package loader

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"weir/userspace/lab"
	"weir/userspace/lab/labtest"
)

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
