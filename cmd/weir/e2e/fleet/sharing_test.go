//go:build interop

package fleet_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"weir/cmd/weir/weirtest"
	"weir/userspace/fleet/fleettest"
)

func TestInteropThreeEdgesAdmitExactlyTheLimit(t *testing.T) {
	fleettest.Each(t, func(t *testing.T, program fleettest.Program) {
		r := newRig(t, program)
		r.join(r.site.Start(t).URL())
		bearer := r.bearer("app") // from one edge, and good on all
		expect(t, "admitted", r.send(bearer, 6000, 6000, r.edges...), most)
		expect(t, "reached the upstream", r.reached.Load(), most)
		r.expectUsed("app", most)

		r.command(r.edges[0], "override", "project-rate", "--org", "client:app", "--max", "1430")
		r.awaitAll("weir_orders", 1, `kind="override"`)
		expect(t, "admitted under the override", r.send(bearer, 300, 30, r.edges...), 30)
		r.awaitAll("weir_fleet_outages_total", 0)
	})
}

const penaltyTable = `table="penalties"`

func (r *rig) expectTokenStatus(from int, want int) {
	r.t.Helper()
	for _, e := range r.edges {
		expect(r.t, "a token request to "+e.ip, weirtest.AskToken(r.t, r.from(from), e.url(), "app").Status, want)
	}
}

func TestInteropOnePenaltyHoldsOnEveryEdge(t *testing.T) {
	fleettest.Each(t, func(t *testing.T, program fleettest.Program) {
		r := newRig(t, program)
		r.join(r.site.Start(t).URL())
		for n := 1; n <= 15; n++ {
			reply := weirtest.AskToken(t, r.from(1), r.edges[n%size].url(), "app")
			if refused := reply.Status == http.StatusForbidden && reply.Header.Get("Retry-After") == "3600"; refused != (n == 15) {
				t.Fatalf("request %d: %+v", n, reply)
			}
		}
		r.awaitAll("weir_xdp_table_entries", 1, penaltyTable)
		r.expectTokenStatus(1, http.StatusForbidden)
		r.expectTokenStatus(2, http.StatusOK)
		r.awaitAll("weir_penalties_total", 1)

		r.command(r.edges[2], "pardon", address(1))
		r.awaitAll("weir_xdp_table_entries", 0, penaltyTable)
		r.expectTokenStatus(1, http.StatusOK)

		// XDP counts port 8080 by itself, and resets the 15th request.
		for n := 1; n <= 15; n++ {
			_, err := weirtest.Try(r.from(3), http.MethodPost, r.edges[0].url()+":8080/oauth/token", "")
			expect(t, "reset", err != nil, n == 15)
		}
		r.awaitAll("weir_xdp_table_entries", 1, penaltyTable)
		r.expectTokenStatus(3, http.StatusForbidden)
	})
}

// awaitDropped waits until XDP drops an address's packets on an edge.
func (r *rig) awaitDropped(from int, e *edge) {
	r.t.Helper()
	hasty := &http.Client{Transport: r.from(from).Transport, Timeout: 100 * time.Millisecond}
	weirtest.Eventually(r.t, "XDP drops", func() bool {
		_, _ = weirtest.Try(hasty, http.MethodGet, e.url(), "")
		return e.Metric("weir_xdp_packets_total", `action="drop"`, `reason="blocked"`) > 0
	})
}

func TestInteropAnEdgeThatWasStoppedCatchesUp(t *testing.T) {
	r := newRig(t, fleettest.Valkey)
	r.join(r.site.Start(t).URL())
	offend := func(from int) {
		for range 15 {
			weirtest.AskToken(t, r.from(from), r.edges[0].url(), "app")
		}
	}
	offend(1)
	r.awaitAll("weir_xdp_table_entries", 1, penaltyTable)
	away := r.edges[2]
	away.Kill()
	r.command(r.edges[0], "pardon", address(1))
	r.command(r.edges[0], "block", address(3))
	r.awaitDropped(3, r.edges[1])
	offend(2)

	r.start(away)
	r.awaitDropped(3, away)
	if listed := r.command(away, "penalties"); strings.Contains(listed, address(1)) || !strings.Contains(listed, address(2)) {
		t.Error(listed)
	}
	r.awaitAll("weir_xdp_table_entries", 1, penaltyTable)
	for from, isReset := range map[int]bool{1: false, 2: true} {
		_, err := weirtest.Try(r.from(from), http.MethodPost, away.url()+":8080/oauth/token", "")
		expect(t, "XDP resets "+address(from), err != nil, isReset)
	}
}

func TestInteropJoiningAFleetResetsNoQuota(t *testing.T) {
	r := newRig(t, fleettest.Redis)
	var bearer string
	for _, e := range r.edges {
		r.start(e)
		bearer = weirtest.Bearer(t, r.from(0), e.url(), "app")
		expect(t, "admitted alone", r.send(bearer, 300, 8, e), 300)
		e.Stop()
	}
	r.join(r.site.Start(t).URL())
	r.edges[0].Kill()
	r.start(r.edges[0])
	r.awaitHealed(0)
	r.expectUsed("app", 900)
	expect(t, "admitted together", r.send(bearer, 900, 30, r.edges...), most-900)
}

func TestInteropCheckStore(t *testing.T) {
	config, server := weirtest.Write(t, "policy.yaml", policy(patient)), fleettest.Site{Program: fleettest.Valkey, Password: "hunter2"}.Start(t)
	url := "valkey://:hunter2@" + server.Address()
	weirtest.Start(t, append(onLoopback(t, config), "--store", url)...).AwaitLog("connected", 1)
	said := weirtest.Output(t, "check-store", "--config", config, "--store", url)
	if !strings.Contains(said, "Server: valkey") || !strings.Contains(said, "nodes: 1") || !strings.Contains(said, "warning: the store has no persistence") {
		t.Error(said)
	}
	for _, command := range []string{"check-store", "run"} {
		weirtest.Fails(t, append([]string{command, "--store", "valkey://:wrong@" + server.Address()}, onLoopback(t, config)...), "WRONGPASS")
	}
}

// BenchmarkPenaltyReachesXDP times the request that earns a penalty on one edge until the others' XDP maps have it.
// That includes reading their metrics, which is how it sees.
func BenchmarkPenaltyReachesXDP(b *testing.B) {
	r := newRig(b, fleettest.Valkey)
	r.join(r.site.Start(b, "appendonly yes").URL())
	var took []time.Duration
	for b.Loop() {
		var began time.Time
		for range 15 {
			began = time.Now()
			weirtest.AskToken(b, r.from(1), r.edges[0].url(), "app")
		}
		r.awaitAll("weir_xdp_table_entries", 1, penaltyTable)
		took = append(took, time.Since(began))
		r.command(r.edges[0], "pardon", address(1))
		r.awaitAll("weir_xdp_table_entries", 0, penaltyTable)
	}
	slices.Sort(took)
	b.ReportMetric(took[len(took)/2].Seconds()*1000, "p50-ms")
	b.ReportMetric(took[len(took)*99/100].Seconds()*1000, "p99-ms")
}
