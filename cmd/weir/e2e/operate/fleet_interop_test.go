//go:build interop

package operate_test

import (
	"net/http"
	"testing"
	"time"

	"weir/cmd/weir/weirtest"
	"weir/userspace/fleet/fleettest"
)

func TestInteropCommandsOnOneNodeActOnTheFleet(t *testing.T) {
	server := fleettest.Site{Program: fleettest.Valkey}.Start(t)
	patient := shop + "fleet: {deadline: 10s}\n"
	a, b := startSite(t, patient, "--store", server.URL()), startSite(t, patient, "--store", server.URL())
	weirtest.Eventually(t, "both have the store", func() bool { return a.Metric("weir_fleet_connected")+b.Metric("weir_fleet_connected") == 2 })
	a.calls(6, "acme-web")
	expect(t, "on the other node", b.calls(6, "acme-web"), map[int]int{200: 4, 429: 2})
	expect(t, "usage", a.columns("usage --client acme-web", "limit", "used"), [][]any{{"daily", 10.0}, {"tracking", 10.0}})
	expect(t, "history", a.columns("usage --days 90", "day", "org", "used"), [][]any{{time.Now().UTC().Format(time.DateOnly), "acme", 10.0}})
	a.says("explain "+track+" --client acme-web", "daily has 10 of 10 used")

	a.run("override", "daily", "--org", "acme", "--max", "12")
	a.run("block", "198.51.100.1")
	b.says("override", "daily acme max 12")
	weirtest.Eventually(t, "the orders arrive", func() bool { return b.Metric("weir_orders") == 2 })
	expect(t, "raised", b.calls(3, "acme-web"), map[int]int{200: 2, 429: 1})
	expect(t, "blocked", b.request(http.MethodGet, "/health", "198.51.100.1").Status, 403)
	b.says("unblock 198.51.100.1", "Removed")

	b.tokens(4, offender)
	weirtest.Eventually(t, "the penalty arrives", func() bool { return len(a.columns("penalties", "address")) == 1 })
	a.says("pardon "+offender, "Pardoned")
	weirtest.Eventually(t, "the pardon arrives", func() bool { return len(b.columns("penalties", "address")) == 0 })

	server.Kill()
	weirtest.Eventually(t, "the outage is noticed", func() bool { return a.Metric("weir_fleet_connected") == 0 })
	a.says("status", "PROBLEM the store is not healthy")
	a.refuses("usage", server.Address())
	a.refuses("block "+innocent, server.Address())
	if entries := a.columns("audit", "action", "error"); entries[len(entries)-1][1] == nil {
		t.Errorf("the failed block is not audited as failed: %v", entries)
	}
	a.says("override", "daily acme max 12")
}
