package guard_test

import (
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"weir/cmd/weir/weirtest"
	"weir/userspace/lab"
)

func TestPinsEnforceWhileTheAgentIsDown(t *testing.T) {
	t.Parallel()
	e := newEdge(t, counting)
	e.start(withProxy...)
	c := e.from(lab.Client4(0))
	c.spend(httpPort, 4)
	e.agent.Kill()
	c.spend(httpPort, burst-4)
	expect(t, "the fifteenth, with no agent", c.token(httpPort), reset)

	e.start(withProxy...)
	expect(t, "the next agent's answer", c.token(proxyPort), http.StatusForbidden)
	expect(t, "requests counted under both", e.packets("pass", "counted"), burst)
	e.agent.Stop()
	expect(t, "after a clean stop", c.token(httpPort), reset)
}

func TestEmptyTablesAreRefilledFromTheState(t *testing.T) {
	t.Parallel()
	e := newEdge(t, counting)
	e.start()
	c := e.from(lab.Client6(0))
	c.spend(httpPort, burst)
	expect(t, "the fifteenth", c.token(httpPort), reset)
	e.agent.AwaitLog("penalty", 1)
	unload := []string{"unload", "--interface", lab.EdgeInterface}
	e.fails(unload, "stop it first")
	e.agent.Kill()

	weirtest.Rewrite(t, e.policy, "version: [")
	e.fails(append([]string{"run"}, e.flags()...), "policy.yaml")
	expect(t, "after a start that failed", c.token(httpPort), reset)
	e.succeeds(unload, "edge0 is no longer guarded")
	e.succeeds(unload, "edge0 was not guarded")
	expect(t, "pin folders", e.pinFolders(), 0)
	expect(t, "with no guard", c.token(httpPort), http.StatusOK)

	weirtest.Rewrite(t, e.policy, counting)
	e.start()
	expect(t, "under new tables", c.token(httpPort), reset)
}

func TestReloadIsWholeOrNothing(t *testing.T) {
	t.Parallel()
	e := newEdge(t, counting)
	e.start(withProxy...)
	c, other := e.from(lab.Client4(0)), e.from(lab.Client4(1))
	c.spend(httpPort, 10)
	const blocking = "addresses: {block: [198.51.100.11]}\n"

	expect(t, "a threshold past XDP's cap is applied", e.reload(strings.Replace(counting, "max: 14", "max: 201", 1)+blocking), false)
	expectOutcome(t, e.agent.AwaitLog("reload failed", 1)["error"].(string), true, `threshold "burst" is 201`)
	expect(t, "a missing key file is applied", e.reload(strings.Replace(counting, "oauth: {}", "sigv4: {credentials_file: absent}", 1)+blocking), false)
	expect(t, "neither XDP nor the agent blocks", other.health(proxyPort), http.StatusOK)

	expect(t, "a lower threshold is applied", e.reload(strings.Replace(counting, "max: 14", "max: 11", 1)+blocking), true)
	other.expectSYN(proxyPort, "drop", "blocked")
	c.spend(httpPort, 1)
	expect(t, "the twelfth", c.token(httpPort), reset)
}

func TestReloadsAndUpgradesUnderLoadMiscountNothing(t *testing.T) {
	t.Parallel()
	const most, workers, addressesEach = 200, 3, 40
	policy := func(round int) string {
		return strings.Replace(counting, "max: 14", fmt.Sprint("max: ", most), 1) +
			fmt.Sprintf("  max_penalties: %d\n  max_addresses: %d\n", 1024<<round, 65536>>round)
	}
	e := newEdge(t, policy(0))
	e.start()

	var load sync.WaitGroup
	var done atomic.Bool
	var spent atomic.Int64
	finish := func() { done.Store(true); load.Wait() }
	defer finish()
	for worker := range workers {
		var callers []*caller
		for n := range addressesEach {
			addr := lab.Client4(lab.Clients + worker*addressesEach + n)
			e.check(e.Client.AddAddresses(lab.ClientInterface, netip.PrefixFrom(addr, 24)))
			callers = append(callers, e.from(addr))
		}
		load.Go(func() {
			for _, c := range callers {
				served := 0
				for c.keepAlive = worker > 0; served <= most && c.token(httpPort) == http.StatusOK; served++ {
					time.Sleep(2 * time.Millisecond)
				}
				expect(t, "requests served for "+c.addr.String(), served, most)
				if spent.Add(1); done.Load() {
					return
				}
			}
		})
	}
	for round := 1; round <= 6; round++ {
		if round%2 == 1 {
			expect(t, "reloaded", e.reload(policy(round)), true)
		} else {
			e.agent.Kill()
			weirtest.Rewrite(t, e.policy, policy(round))
			e.start()
		}
		expect(t, "the penalty table's size", e.agent.Metric("weir_xdp_table_capacity", `table="penalties"`), float64(int(1024)<<round))
	}
	finish()
	expect(t, "requests that reached the server", e.api.TokenRequests(), most*spent.Load())
	expect(t, "requests counted", int64(e.packets("pass", "counted")), most*spent.Load())
	weirtest.Eventually(t, "the agent has every penalty", func() bool {
		return int64(e.agent.Metric("weir_penalised_addresses")) == spent.Load()
	})
}

func TestRecreatedInterfaceIsGuardedAgain(t *testing.T) {
	t.Parallel()
	e := newEdge(t, counting)
	e.start()
	readiness := func() int {
		return weirtest.Do(t, e.agent.Client, http.MethodGet, e.agent.URL("admin")+"/readyz", "").Status
	}
	e.from(lab.Client4(0)).spend(httpPort, burst)

	e.check(e.Link.Delete())
	weirtest.Eventually(t, "the agent is not ready", func() bool { return readiness() == http.StatusServiceUnavailable })
	expect(t, "attached", e.agent.Metric("weir_xdp_attached"), 0)
	e.check(e.Link.Create())
	weirtest.Eventually(t, "the agent is ready", func() bool { return readiness() == http.StatusOK })
	expect(t, "the fifteenth", e.from(lab.Client4(0)).token(httpPort), reset)
}

func TestInterfaceNoLongerConfiguredIsReleased(t *testing.T) {
	t.Parallel()
	naming := func(names string) string { return counting + "run: {interface: [" + names + "]}\n" }
	e := newEdge(t, naming("edge0, edge1"))
	_, err := e.AddSecondLink()
	e.check(err)
	e.interfaces = nil
	guarded := func() [2]bool { return [2]bool{e.isGuarded(lab.EdgeInterface), e.isGuarded(lab.SecondEdgeInterface)} }
	e.start()
	expect(t, "at first", guarded(), [2]bool{true, true})
	expect(t, "reloaded", e.reload(naming("edge1")), true)
	expect(t, "after a reload", guarded(), [2]bool{false, true})

	e.agent.Kill()
	weirtest.Rewrite(t, e.policy, naming("edge0"))
	e.start()
	expect(t, "after a restart", guarded(), [2]bool{true, false})

	e.agent.Kill()
	weirtest.Rewrite(t, e.policy, thresholds)
	e.start(withProxy...)
	expect(t, "after a start with none", guarded(), [2]bool{false, false})
	expect(t, "pin folders", e.pinFolders(), 0)
}
