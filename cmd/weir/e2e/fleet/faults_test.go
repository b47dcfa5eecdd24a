//go:build interop

package fleet_test

import (
	"testing"

	"weir/userspace/fleet/fleettest"
)

// The bounds here are those of docs/fleet.md.

func (r *rig) expectBetween(what string, got, least, atMost int) {
	r.t.Helper()
	if r.t.Logf("%s: %d, within %d to %d", what, got, least, atMost); got < least || got > atMost {
		r.t.FailNow()
	}
}

func TestInteropAPartitionCostsOneShareAndHeals(t *testing.T) {
	r := newRig(t, fleettest.Valkey)
	r.join(r.site.Start(t).URL())
	bearer, cut := r.bearer("app"), r.edges[2]
	const before, share = 200, (most - 200) / size
	expect(t, "admitted before", r.send(bearer, before, 8, cut), before)

	r.use(cut, "on_outage: share") // with the default deadline
	expect(t, "cutting", cut.cable.Cut(), nil)
	expect(t, "admitted by the edge that is cut off", r.send(bearer, 1000, 30, cut), share)
	expectDegradedButReady(t, cut.Agent)
	expect(t, "admitted by the others", r.send(bearer, most, 30, r.edges[:2]...), most-before)

	r.use(cut, patient)
	expect(t, "mending", cut.cable.Mend(), nil)
	r.awaitHealed(0)
	r.expectUsed("app", most+share)
	expect(t, "admitted after", r.send(bearer, 300, 30, r.edges...), 0)
	expect(t, "admitted of another client", r.send(r.bearer("other"), 1500, 30, r.edges...), most)
}

func TestInteropARestartOfTheStoreHeals(t *testing.T) {
	for name, store := range map[string]struct {
		program fleettest.Program
		config  string
		mayLose bool
	}{"with persistence": {fleettest.Redis, "appendonly yes", false}, "without": {fleettest.Valkey, "appendonly no", true}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, store.program)
			server := r.site.Start(t, store.config)
			r.join(server.URL())
			steady, greedy := r.bearer("steady"), r.bearer("greedy")
			const before, during = 600, 300
			for _, bearer := range []string{steady, greedy} {
				// One at a time at the end, so that the edges last knew of 598, 599 and 600.
				expect(t, "admitted before", r.send(bearer, before-size, 30, r.edges...)+r.send(bearer, size, 1, r.edges...), before)
			}

			server.Kill()
			r.awaitAll("weir_fleet_connected", 0)
			expect(t, "admitted of the steady client", r.send(steady, during, 30, r.edges...), during)
			shares := (most-598)/size + (most-599)/size + (most-600)/size
			expect(t, "admitted of the greedy client", r.send(greedy, 1500, 30, r.edges...), shares)

			server.Restart()
			r.awaitHealed(1)
			slack := 0
			if store.mayLose {
				slack = 2 // what the best-informed edge knew beyond the worst
			}
			r.expectBetween("admitted in all", before+during+r.send(steady, 900, 30, r.edges...), most, most+slack)
			r.expectBetween("admitted in all", before+shares+r.send(greedy, 300, 30, r.edges...), most, most+slack)
		})
	}
}

func TestInteropASentinelFailoverHeals(t *testing.T) {
	for name, fault := range map[string]struct {
		program fleettest.Program
		cause   func(fleettest.Monitored)
	}{
		"the primary dies": {fleettest.Valkey, func(m fleettest.Monitored) {
			m.Primary.Kill()
			m.Sentinel.Do("SENTINEL", "SET", "weir", "down-after-milliseconds", "500")
		}},
		"the primary is demoted": {fleettest.Redis, func(m fleettest.Monitored) { m.Sentinel.Await("OK", "SENTINEL", "FAILOVER", "weir") }},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, fault.program)
			servers := r.site.Monitor(t, 600_000)
			r.join(servers.URL())
			bearer := r.bearer("app")
			const before, during, callers = 600, 450, 3
			expect(t, "admitted before", r.send(bearer, before-size, 30, r.edges...)+r.send(bearer, size, 1, r.edges...), before)

			admitted := make(chan int, 1)
			go func() { admitted <- r.send(bearer, during, callers, r.edges...) }()
			fault.cause(servers)
			total := before + <-admitted
			servers.Replica.Await("role:master", "INFO", "replication")
			r.awaitHealed(1)
			total += r.send(bearer, 1500, 30, r.edges...)
			// A request in flight at the fault can count twice, and the new primary may lack what came during it.
			r.expectBetween("admitted in all", total, most-callers*size, most+during)
			expect(t, "admitted of another client", r.send(r.bearer("other"), 1500, 30, r.edges...), most)
		})
	}
}
