package guard_test

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"weir/cmd/weir/weirtest"
	"weir/userspace/lab"
)

var firstOfEachFamily = []netip.Addr{lab.Client4(0), lab.Client6(0)}

func TestFifteenthRequestGets403UnderTLS(t *testing.T) {
	t.Parallel()
	e := newEdge(t, thresholds)
	e.start(append(withProxy, "--tls-cert", e.certificate.CertFile, "--tls-key", e.certificate.KeyFile)...)
	for _, c := range []struct {
		addr        netip.Addr
		proto       string
		connections int64
	}{
		{lab.Client4(0), "HTTP/2.0", 1},
		{lab.Client6(0), "HTTP/2.0", 1},
		{lab.Client4(1), "HTTP/1.1", 1},
		{lab.Client6(1), "HTTP/1.1", burst + 1},
	} {
		var dialled atomic.Int64
		client := e.clientWith(func(ctx context.Context, network, address string) (net.Conn, error) {
			dialled.Add(1)
			return e.Client.DialFrom(c.addr)(ctx, network, address)
		})
		transport := client.Transport.(*http.Transport)
		transport.ForceAttemptHTTP2, transport.DisableKeepAlives = c.proto == "HTTP/2.0", c.connections > 1
		base := "https://" + netip.AddrPortFrom(e.from(c.addr).edge, proxyPort).String()
		for range burst {
			expect(t, "a request in time", weirtest.AskToken(t, client, base, "app").Status, http.StatusOK)
		}
		reply := weirtest.AskToken(t, client, base, "app")
		expect(t, "the fifteenth", reply.Status, http.StatusForbidden)
		expect(t, "its Retry-After", reply.Header.Get("Retry-After"), "3600")
		expect(t, "the protocol", reply.Proto, c.proto)
		expect(t, "connections", dialled.Load(), c.connections)
		expect(t, "an API call", weirtest.Do(t, client, http.MethodGet, base+"/health", "").Status, http.StatusOK)
	}
	expect(t, "token requests served", e.api.TokenRequests(), 4*burst)
	e.awaitPenaltiesInXDP(4)
	expect(t, "attached natively", e.agent.Metric("weir_xdp_attached", `interface="edge0"`, `mode="native"`), 1)
	expect(t, "packets dropped", e.agent.Metric("weir_xdp_packets_total", `action="drop"`), 0)
	if strings.Contains(e.agent.Metrics(), "198.51.100") {
		t.Error("a series names an address")
	}
}

func TestThePresetGuardsWithNoProxy(t *testing.T) {
	t.Parallel()
	e := newEdge(t, "")
	e.policy = weirtest.Repository("configs/guard-only.yaml")
	e.start()
	for n, port := range []uint16{httpPort, connectionsPort} {
		c, began, served := e.from(lab.Client4(n)), time.Now(), 0
		for ; served < 120 && c.token(port) == http.StatusOK; served++ {
			if served == burst && time.Since(began) < 5*time.Second {
				t.Errorf("port %d served 15 requests in 5 s", port)
			}
		}
		if served < burst || served == 120 {
			t.Errorf("port %d served %d requests", port, served)
		}
		expect(t, "the address in the log", e.agent.AwaitLog("penalty", n+1)["address"], any(c.addr.String()))
	}
}

var deferredAccept = &net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
	return errors.Join(raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_TCP, unix.TCP_DEFER_ACCEPT, 30) }), err)
}}

func TestFifteenthRequestNeverReachesTheServer(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name, cookies, mode string
		listening           *net.ListenConfig
	}{
		{name: "generic mode", cookies: "0", mode: "generic"},
		{name: "deferred accept", cookies: "0", mode: "native", listening: deferredAccept},
		{name: "SYN cookies", cookies: "2", mode: "native"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			e := newEdgeWith(t, counting, cmp.Or(c.listening, new(net.ListenConfig)))
			e.check(e.Edge.Sysctl("net.ipv4.tcp_syncookies", c.cookies))
			e.start("--xdp-mode", c.mode)
			for n, port := range []uint16{httpPort, connectionsPort} {
				for _, addr := range []netip.Addr{lab.Client4(n), lab.Client6(n)} {
					e.from(addr).spend(port, burst)
					expect(t, "the fifteenth", e.from(addr).token(port), reset)
				}
			}
			expect(t, "token requests served", e.api.TokenRequests(), 4*burst)
			expect(t, "an API call of a penalised address", e.from(lab.Client4(0)).health(httpPort), http.StatusOK)
			expect(t, "a neighbour", e.from(lab.Client4(2)).token(httpPort), http.StatusOK)
			expect(t, "the threshold in the log", e.agent.AwaitLog("penalty", 4)["threshold"], "burst")
			expect(t, "counted", e.packets("pass", "counted"), 4*burst+1)
			expect(t, "addresses counted", e.agent.Metric("weir_xdp_table_entries", `table="addresses"`), 5)
			expect(t, "the mode", e.agent.Metric("weir_xdp_attached", `mode="`+c.mode+`"`), 1)
		})
	}
}

func TestAllPortsShareOnePenaltyBox(t *testing.T) {
	t.Parallel()
	e := newEdge(t, counting)
	e.start(withProxy...)
	byXDP, byAgent := e.from(lab.Client4(0)), e.from(lab.Client6(0))
	byXDP.spend(httpPort, burst)
	expect(t, "the fifteenth, counted by XDP", byXDP.token(httpPort), reset)
	e.agent.AwaitLog("penalty", 1)
	expect(t, "its first request to the proxy", byXDP.token(proxyPort), http.StatusForbidden)

	byAgent.spend(proxyPort, burst)
	expect(t, "the fifteenth, counted by the agent", byAgent.token(proxyPort), http.StatusForbidden)
	e.awaitPenaltiesInXDP(2)
	expect(t, "its first request to a port where XDP counts", byAgent.token(connectionsPort), reset)
}

func TestForgedPacketsPenaliseNobody(t *testing.T) {
	t.Parallel()
	const each = 2 * burst
	e := newEdge(t, counting)
	e.start(withProxy...)
	forged := 0
	for _, addr := range firstOfEachFamily {
		victim := e.from(addr)
		expect(t, "an API call", victim.health(httpPort), http.StatusOK)
		for _, port := range []uint16{proxyPort, httpPort, connectionsPort} {
			victim.sendSegments(each, port, true, "")
			for _, syn := range []bool{true, false} {
				victim.sendSegments(each, port, syn, "POST /oauth/token HTTP/1.1\r\nHost: edge\r\n\r\n")
			}
			if port != proxyPort {
				forged += 2 * each
			}
			weirtest.Eventually(t, "the forged requests have arrived", func() bool { return e.packets("pass", "unverified") >= forged })
		}
	}
	expect(t, "entries in XDP's tables", e.agent.Metric("weir_xdp_table_entries"), 0)
	for _, addr := range firstOfEachFamily {
		e.from(addr).spend(proxyPort, burst)
		e.from(addr).spend(httpPort, burst/2)
		e.from(addr).spend(connectionsPort, burst/2)
	}
	expect(t, "penalties", len(e.agent.Logged("penalty")), 0)
}

func TestOneAddressOverTwoInterfacesHasOneCount(t *testing.T) {
	t.Parallel()
	e := newEdge(t, counting)
	_, err := e.AddSecondLink()
	e.check(err)
	e.interfaces = append(e.interfaces, lab.SecondEdgeInterface)
	e.start()
	first, second := e.from(lab.Client4(0)), e.from(lab.Client4(0))
	second.edge = lab.SecondEdge4
	first.spend(httpPort, burst/2)
	second.spend(httpPort, burst/2)
	expect(t, "over the second link", second.token(httpPort), reset)
	expect(t, "over the first", first.token(httpPort), reset)
	e.agent.AwaitLog("penalty", 1)
	expect(t, "penalties", e.agent.Metric("weir_penalties_total"), 1)
}

func TestAPortWhereNothingCountsIsReported(t *testing.T) {
	t.Parallel()
	e := newEdge(t, thresholds+"guard: {ports: [{port: 9443, count: http}]}\n")
	e.start()
	e.from(lab.Client4(0)).spend(connectionsPort, 2*burst)
	record := e.agent.AwaitLog("a port receives data", 1)
	expectOutcome(t, record["causes"].(string), record["port"] == float64(connectionsPort), "not TLS")
}

func TestXDPDoesNotCountTheProxysOwnPort(t *testing.T) {
	t.Parallel()
	e := newEdge(t, thresholds+"guard: {ports: [{port: 443, count: http}]}\n")
	for _, command := range []string{"check", "run"} {
		e.fails(slices.Concat([]string{command}, e.flags(withProxy...)), "port 443, where weir's own proxy counts too")
	}
	expect(t, "guarded", e.isGuarded(lab.EdgeInterface), false)
}
