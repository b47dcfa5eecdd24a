package loader

import (
	"net/netip"
	"testing"
	"time"

	"github.com/cilium/ebpf"

	"weir/userspace/address"
	"weir/userspace/clock"
	"weir/userspace/threshold"
)

// expectPace floods with one frame. However slow the machine, perSecond pass at once and no more than that a second.
func (r *rig) expectPace(what string, frame []byte, perSecond uint64, passed, dropped Verdict) {
	r.t.Helper()
	const flood, tick = 200_000, 20 * time.Millisecond
	began := time.Now()
	moved := r.during(func() { must(r.program.WeirGuard.Run(&ebpf.RunOptions{Data: frame, Repeat: flood})) })
	most := perSecond + uint64((time.Since(began)+tick).Seconds()*float64(perSecond)) + 1
	if len(moved) != 2 || moved[passed] < perSecond || moved[passed] > most || moved[passed]+moved[dropped] < flood {
		r.t.Errorf("%s: %v; want %d to %d passed and the rest dropped", what, moved, perSecond, most)
	}
}

func TestShedSenderKeepsItsAllowance(t *testing.T) {
	r := loaded(t, testConfig())
	for _, f := range families {
		r.penalise(f.client(0), true)
		r.penalise(f.client(1), true)
		r.expectPace("connections", f.syn(f.client(0), agentPort).frame(), 10, allowance, shed)
		r.expect("an open connection, when no more may open", f.ack(f.client(0), agentPort).frame(), allowance)
		r.expectPace("packets", f.ack(f.client(1), agentPort).frame(), 1000, allowance, shed)
		eventually(t, "the allowance refills", func() bool {
			verdict, _ := r.judge(f.syn(f.client(0), agentPort).frame())
			return verdict == allowance
		})
		r.expect("another port", f.syn(f.client(0), otherPort).frame(), unguarded)
		r.expect("a neighbour", f.syn(f.client(2), agentPort).frame(), unhindered)
	}
}

func TestPenaltyIsAnsweredOrDropped(t *testing.T) {
	config := testConfig()
	r := loaded(t, config)
	for _, f := range families {
		r.penalise(f.client(0), false)
		r.expect("by default the agent answers", f.ack(f.client(0), agentPort).with(tokenRequest).frame(), unhindered)
	}
	config.DropPenalised = true
	check(t, r.configure(config))
	for _, f := range families {
		r.expect("under drop", f.syn(f.client(0), agentPort).frame(), penaltyDrop)
		r.expect("another port", f.syn(f.client(0), otherPort).frame(), unguarded)
		r.expect("a neighbour", f.syn(f.client(1), agentPort).frame(), unhindered)
	}
	r.expect("the same /64", ipv6.syn(ipv6.client(0).Next(), agentPort).frame(), penaltyDrop)
}

func TestStatesEndInsideXDP(t *testing.T) {
	config := testConfig()
	config.ShedConnections = 0
	r := loaded(t, config)
	verdictOn := func(addr netip.Addr) Verdict {
		verdict, _ := r.judge(ipv4.syn(addr, agentPort).frame())
		return verdict
	}
	soon := clock.Boot() + clock.Second/5
	for n, penalty := range []threshold.Penalty{{Until: soon, ShedUntil: soon + hour}, {Until: soon + hour, ShedUntil: soon}} {
		penalty.Sender = address.KeyOf(ipv4.client(n))
		check(t, r.Impose(penalty))
	}
	for n := range 2 {
		eventually(t, "shedding ends", func() bool { return verdictOn(ipv4.client(n)) == unhindered })
		if clock.Boot() < soon {
			t.Errorf("shedding ended %v early", (soon - clock.Boot()).Duration())
		}
	}
	config.DropPenalised = true
	check(t, r.configure(config))
	equal(t, "the penalty that ended", verdictOn(ipv4.client(0)), unhindered)
	equal(t, "the one that goes on", verdictOn(ipv4.client(1)), penaltyDrop)
}

func TestSYNCeiling(t *testing.T) {
	config := testConfig()
	config.SYNCeiling = 20
	r := loaded(t, config)
	for _, f := range families {
		check(t, r.configure(config)) // empties the cells, which the families might share
		r.expectPace("SYNs", f.syn(f.client(0), agentPort).frame(), 20, unhindered, overCeiling)
		r.expect("an open connection", f.ack(f.client(0), agentPort).frame(), unhindered)
		r.expect("a neighbour", f.syn(f.client(1), agentPort).frame(), unhindered)
	}
	equal(t, "penalties", len(must(r.Entries())), 0)
}

func TestShadowOnlyCounts(t *testing.T) {
	config := testConfig()
	config.DropPenalised, config.Blocked = true, []netip.Prefix{only(ipv4.client(0))}
	r := loaded(t, config)
	r.penalise(ipv4.client(1), false)
	syn := func(n int) []byte { return ipv4.syn(ipv4.client(n), agentPort).frame() }

	config.Shadow = true
	check(t, r.configure(config))
	r.counter().violate(ipv4.client(2), clock.Boot())
	r.expect("a block", syn(0), Verdict{WouldDrop, "blocked"})
	r.expect("a real penalty", syn(1), Verdict{WouldDrop, "penalised"})
	r.expect("a shadow penalty", syn(2), Verdict{WouldDrop, "penalised"})

	config.Shadow, config.Rule.Shadow = false, true
	check(t, r.configure(config))
	r.expect("a block, when only the token service is shadowed", syn(0), blocked)
	r.expect("a shadow penalty then", syn(2), Verdict{WouldDrop, "penalised"})

	config.Rule.Shadow = false
	check(t, r.configure(config))
	r.expect("a real penalty, with shadow off", syn(1), penaltyDrop)
	r.expect("a shadow penalty, with shadow off", syn(2), unhindered)
}
