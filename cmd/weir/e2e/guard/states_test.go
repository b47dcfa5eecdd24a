package guard_test

import (
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"weir/cmd/weir/weirtest"
	"weir/userspace/lab"
)

func TestShedAddressIsDroppedAndNobodyElse(t *testing.T) {
	t.Parallel()
	e := newEdge(t, thresholds+"guard: {shed: {above: 3, quiet: 1h}}\n")
	e.start(withProxy...)
	for n, addr := range firstOfEachFamily {
		flooder := e.from(addr)
		flooder.spend(proxyPort, burst)
		weirtest.Eventually(t, "the flood is shed", func() bool {
			return flooder.token(proxyPort) == http.StatusForbidden && len(e.agent.Logged("shedding")) > n
		})
		weirtest.Eventually(t, "XDP sheds it", func() bool {
			before := e.packets("drop", "shed")
			flooder.sendSegments(20, proxyPort, true, "")
			return e.packets("drop", "shed") > before
		})

		const flood, allowance = 200, 10
		before, began := e.packets("drop", "shed"), time.Now()
		flooder.sendSegments(flood, proxyPort, true, "")
		weirtest.Eventually(t, "all but the allowance is dropped", func() bool {
			return e.packets("drop", "shed")-before >= flood-allowance*(2+int(time.Since(began).Seconds()))
		})

		neighbour := e.from([]netip.Addr{lab.Client4(1), lab.Client6(1)}[n])
		neighbour.spend(proxyPort, burst)
		before = e.packets("drop", "shed") // only now is the last of the flood sure to have arrived
		for range 2 * allowance {
			expect(t, "the neighbour", neighbour.health(proxyPort), http.StatusOK)
			expect(t, "another port", flooder.health(upstreamPort), http.StatusOK)
		}
		expect(t, "their packets that were dropped", e.packets("drop", "shed")-before, 0)
		expect(t, "the flooder, within its allowance", flooder.token(proxyPort), http.StatusForbidden)
	}
}

func TestPenalisedAddressIsDroppedOnRequest(t *testing.T) {
	t.Parallel()
	e := newEdge(t, counting+"  on_penalty: drop\n  syn_ceiling: 50\n")
	e.start()
	offender := e.from(lab.Client4(0))
	offender.spend(httpPort, burst)
	offender.Timeout = time.Second // not even the reset reaches it, since its retransmission is dropped
	weirtest.Eventually(t, "it is penalised", func() bool {
		if reply, err := weirtest.Try(offender.Client, http.MethodPost, offender.url(httpPort)+"/oauth/token", ""); err == nil {
			t.Fatalf("the fifteenth request got %d", reply.Status)
		}
		return len(e.agent.Logged("penalty")) == 1
	})
	offender.expectSYN(connectionsPort, "drop", "penalised")
	expect(t, "another port", e.from(offender.addr).health(upstreamPort), http.StatusOK)
	e.from(lab.Client4(1)).spend(httpPort, burst)

	weirtest.Eventually(t, "SYNs over the ceiling are dropped", func() bool {
		e.from(lab.Client4(2)).sendSegments(100, httpPort, true, "")
		return e.packets("drop", "syn_ceiling") > 0
	})
	expect(t, "penalties", e.agent.Metric("weir_xdp_table_entries", `table="penalties"`), 1)
}

func TestOperatorsCommandsReachXDP(t *testing.T) {
	t.Parallel()
	e := newEdge(t, counting)
	e.start()
	operate := func(args ...string) string { return weirtest.Output(t, append(args, "--state-dir", e.stateDir)...) }
	c := e.from(lab.Client4(0))
	c.spend(httpPort, burst)
	expect(t, "the fifteenth", c.token(httpPort), reset)
	e.agent.AwaitLog("penalty", 1)
	expectOutcome(t, operate("penalties"), true, c.addr.String(), "burst")
	operate("pardon", c.addr.String())
	e.awaitPenaltiesInXDP(0)
	c.spend(httpPort, burst)

	awaitVerdict := func(action, reason string) {
		before := e.packets(action, reason)
		weirtest.Eventually(t, "XDP counts "+reason, func() bool {
			e.from(lab.Client6(1)).sendSegments(1, httpPort, true, "")
			return e.packets(action, reason) > before
		})
	}
	operate("block", "2001:db8::/32")
	awaitVerdict("drop", "blocked")
	operate("unblock", "2001:db8::/32")
	awaitVerdict("pass", "clear")
	e.from(lab.Client6(1)).spend(httpPort, 1)
}

func TestLoadBalancerIsNeverTouched(t *testing.T) {
	t.Parallel()
	e := newEdge(t, counting+"  on_penalty: drop\n  syn_ceiling: 1\naddresses: {trusted_proxies: [198.51.100.10]}\n")
	e.start(withProxy...)
	balancer := e.from(lab.Client4(0))
	balancer.spend(proxyPort, burst, "X-Forwarded-For", "192.0.2.1")
	for range 60 {
		expect(t, "the offender", balancer.token(proxyPort, "X-Forwarded-For", "192.0.2.1"), http.StatusForbidden)
	}
	e.awaitPenaltiesInXDP(1)
	balancer.spend(proxyPort, burst, "X-Forwarded-For", "192.0.2.2")
	balancer.spend(httpPort, 2*burst)
	expect(t, "the address penalised", e.agent.AwaitLog("penalty", 1)["address"], "192.0.2.1")
	expect(t, "packets dropped", e.agent.Metric("weir_xdp_packets_total", `action="drop"`), 0)
	expect(t, "the exempt share", e.agent.Metric("weir_xdp_exempt_ratio"), 1)
}

func TestAllowBeatsBlockInBothLayers(t *testing.T) {
	t.Parallel()
	e := newEdge(t, counting+`addresses:
  block: [198.51.100.0/24, "2001:db8::/32"]
  allow: [198.51.100.10, "2001:db8:0:10::1"]
`)
	e.start(withProxy...)
	for _, addr := range firstOfEachFamily {
		e.from(addr).spend(proxyPort, 2*burst)
		e.from(addr).spend(httpPort, 2*burst)
	}
	for _, addr := range []netip.Addr{lab.Client4(1), lab.Client6(1)} {
		expect(t, "a blocked address on another port", e.from(addr).health(upstreamPort), http.StatusOK)
		e.from(addr).expectSYN(proxyPort, "drop", "blocked")
	}
	// From the edge's own address, in the blocked range, a request meets only the agent.
	local := weirtest.AskToken(t, e.clientWith(e.Edge.DialFrom(lab.Edge4)), "http://198.51.100.1:443", "app")
	expect(t, "a blocked address at the agent", local.Status, http.StatusForbidden)
}

func TestShadowRefusesNothingAndReportsAll(t *testing.T) {
	t.Parallel()
	const lists = "addresses: {block: [198.51.100.11]}\n"
	for _, c := range []struct {
		name, policy string
		flags        []string
		atTheProxy   int
	}{
		{"the guard", counting + "  shadow: true\n" + lists, nil, http.StatusForbidden},
		{"everything", counting + lists, []string{"--shadow"}, http.StatusOK},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			e := newEdge(t, c.policy)
			e.start(append(c.flags, withProxy...)...)
			offender, blocked := e.from(lab.Client4(0)), e.from(lab.Client4(1))
			offender.spend(httpPort, burst+5)
			expect(t, "requests that would have been reset", e.packets("would_reset", "penalised"), 5)
			expect(t, "the penalty is a shadow one", e.agent.AwaitLog("penalty", 1)["shadow"], true)
			expect(t, "the offender at the proxy", offender.token(proxyPort), http.StatusOK)
			expect(t, "a blocked address at the proxy", blocked.health(proxyPort), c.atTheProxy)
			blocked.expectSYN(httpPort, "would_drop", "blocked")
			expect(t, "dropped", e.agent.Metric("weir_xdp_packets_total", `action="drop"`), 0)
			expect(t, "reset", e.packets("reset", "penalised"), 0)

			e.agent.Stop()
			weirtest.Rewrite(t, e.policy, strings.Replace(c.policy, "shadow: true", "on_penalty: drop", 1))
			e.start(withProxy...)
			expect(t, "the offender, once shadow is off", offender.health(httpPort), http.StatusOK)
			expect(t, "at the proxy", offender.token(proxyPort), http.StatusOK)
			blocked.expectSYN(httpPort, "drop", "blocked")
		})
	}
}
