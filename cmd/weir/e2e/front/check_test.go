package front_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"weir/cmd/weir/weirtest"
	"weir/userspace/lab"
)

const assertedPolicy = `
version: 1
identity:
  header: {client: X-Weir-Client, org: X-Weir-Org, project: X-Weir-Project, plan: X-Weir-Plan}
token_service:
  routes: [POST /oauth/token]
  thresholds:
    burst: {max: 3, per: 1h}
  penalty: 1h
public: [GET /health]
usage_route: GET /usage
limits:
  hourly: {by: [org], window: {max: 20, per: 1h}}
plans:
  small: {hourly: {max: 1}}
  large: {hourly: {max: 1000000}}
`

// dialFrom connects from an address of the loopback interface.
func dialFrom(source string) lab.DialFunc {
	return (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(source)}}).DialContext
}

func clientFrom(t *testing.T, source string) *http.Client {
	client := &http.Client{Transport: &http.Transport{DialContext: dialFrom(source), MaxIdleConnsPerHost: 64}, Timeout: weirtest.Patience}
	client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	t.Cleanup(client.CloseIdleConnections)
	return client
}

func startCheck(t *testing.T, policy string) *weirtest.Agent {
	return weirtest.Start(t, "--config", weirtest.Write(t, "policy.yaml", policy), "--check-listen", "127.0.0.1:0")
}

func describing(method, target string, more ...string) []string {
	return append([]string{"X-Forwarded-Method", method, "X-Forwarded-Uri", target}, more...)
}

func TestEveryDoorGivesTheSameAnswers(t *testing.T) {
	policy := assertedPolicy + "addresses: {trusted_proxies: [127.0.0.1, 192.0.2.1], block: [198.51.100.3]}"
	client := clientFrom(t, "127.0.0.1")
	proxy, plain, nginx := startProxy(t, policy), startCheck(t, policy), startCheck(t, policy)
	_, envoy := startEnvoyService(t, policy)
	random, statuses := rand.New(rand.NewPCG(5, 5)), map[int]bool{}
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	for range 400 {
		method, target := pick("GET", "POST"), pick("/health", "/a?b=c", "/oauth/token", "//OAuth/%74oken", "/a/../health", "/health/")
		headers := []string{"x-forwarded-for", pick("198.51.100.1", "198.51.100.3", "198.51.100.3, 198.51.100.2", "2001:db8::1", "2001:db8::2")}
		if id := pick("", "web", "WEB", "batch"); id != "" {
			headers = append(headers, "x-weir-client", id, "X-WEIR-PLAN", pick("small", "none"))
		}
		want := weirtest.Do(t, client, method, proxy.URL("proxy")+target, "", headers...)
		if want.Header.Get("Content-Type") != "application/problem+json" { // the API's own reply
			want.Status, want.Body = 200, ""
		}
		statuses[want.Status] = true
		wrapped := weirtest.Do(t, client, "GET", nginx.URL("check")+"/check/nginx", "", describing(method, target, headers...)...)
		if wrapped.Status != 200 {
			expect(t, wrapped, 403)
			wrapped.Status, wrapped.Body = must(strconv.Atoi(wrapped.Header.Get("X-Weir-Status"))), wrapped.Header.Get("X-Weir-Body")
		}
		for door, got := range map[string]weirtest.Reply{
			"/check/nginx": wrapped,
			"/check":       weirtest.Do(t, client, "GET", plain.URL("check")+"/check", "", describing(method, target, headers...)...),
			"Envoy":        askEnvoy(t, envoy, &envoyRequest{Method: method, Path: target}, headers...),
		} {
			if got.Status != want.Status || got.Body != want.Body {
				t.Fatalf("%s %s %q: %s says %d %s, and the proxy %d %s", method, target, headers, door, got.Status, got.Body, want.Status, want.Body)
			}
		}
	}
	if seen := slices.Sorted(maps.Keys(statuses)); !slices.Equal(seen, []int{200, 400, 401, 403, 429}) {
		t.Errorf("the requests met only %v", seen)
	}
}

func TestCheckRefusesBadCallsAndChargesNothing(t *testing.T) {
	agent, client := startCheck(t, assertedPolicy), clientFrom(t, "127.0.0.1")
	check, web := agent.URL("check")+"/check", describing("GET", "/a", "X-Weir-Client", "web")
	expect(t, weirtest.Do(t, client, "GET", check, "", "X-Forwarded-Method", "GET"), 400, "X-Forwarded-Uri")
	expect(t, weirtest.Do(t, client, "GET", check, "", "X-Forwarded-Uri", "/health"), 400, "X-Forwarded-Method")
	expect(t, weirtest.Do(t, client, "GET", check, "", append(web, "x-forwarded-uri", "/health")...), 400, "exactly one")
	expect(t, weirtest.Do(t, client, "GET", check+"/other", "", web...), 404, "/check/nginx")
	expect(t, weirtest.Do(t, client, "GET", check, "", append(web, "X-Filler", strings.Repeat("x", 1<<20))...), 431, "too large")
	expect(t, weirtest.Do(t, client, "POST", check, strings.Repeat("x", 1<<20+1), web...), 413, "too large")
	expect(t, weirtest.Do(t, client, "GET", check, "", describing("GET", "/usage", "X-Weir-Client", "web")...), 501, "weir's proxy")
	expect(t, weirtest.Do(t, client, "GET", agent.URL("check")+"/healthz", ""), 200)

	reply := weirtest.Do(t, client, "GET", check+"?from=query", "", web...)
	if expect(t, reply, 200); !strings.Contains(reply.Header.Get("RateLimit"), ";r=19;") || reply.Header.Get("X-Weir-Org") != "client:web" {
		t.Errorf("the first whole check got %v", reply.Header)
	}
	agent.AwaitLog("a check has no X-Forwarded-For", 1)
}

func TestCheckHearsOnlyFrontProxies(t *testing.T) {
	config := weirtest.Write(t, "policy.yaml", assertedPolicy+"addresses: {front_proxies: [127.0.0.2], trusted_proxies: [127.0.0.1]}")
	agent := weirtest.Start(t, "--config", config, "--check-listen", "127.0.0.1:0")
	ask := func(client *http.Client) weirtest.Reply {
		return weirtest.Do(t, client, "GET", agent.URL("check")+"/check", "", describing("POST", "/oauth/token", "X-Forwarded-For", "192.0.2.1")...)
	}
	for range 5 {
		expect(t, ask(clientFrom(t, "127.0.0.1")), 403, "front_proxies")
	}
	for range 100 {
		defer must(net.Dial("tcp", agent.Address("check"))).Close()
	}
	front := clientFrom(t, "127.0.0.2")
	expect(t, ask(front), 200)
	if agent.Metric("weir_proxy_failures_total", `reason="check_too_many_connections"`) == 0 {
		t.Error("strangers could hold any number of connections")
	}

	weirtest.Rewrite(t, config, assertedPolicy+"addresses: {front_proxies: []}")
	agent.Reload()
	expect(t, ask(front), 403, "front_proxies")
}

func TestCheckHearsAUnixSocket(t *testing.T) {
	dir := must(os.MkdirTemp("", "weir")) // a socket's path must be short
	defer os.RemoveAll(dir)
	socket := filepath.Join(dir, "check")
	weirtest.Start(t, "--config", weirtest.Write(t, "policy.yaml", assertedPolicy+"addresses: {front_proxies: []}"), "--check-listen", "unix:"+socket)
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("unix", socket)
	}}}
	expect(t, weirtest.Do(t, client, "GET", "http://weir/check", "", describing("GET", "/a", "X-Weir-Client", "web")...), 200)
}

func TestCheckClosesStalledConnections(t *testing.T) {
	agent := startCheck(t, assertedPolicy+"server: {header_timeout: 200ms, idle_timeout: 200ms}")
	for _, sent := range []string{"", "GET /check HTTP/1.1\r\n", "GET /healthz HTTP/1.1\r\nHost: weir\r\n\r\n"} {
		conn := must(net.Dial("tcp", agent.Address("check")))
		fmt.Fprint(conn, sent)
		must(0, conn.SetDeadline(time.Now().Add(weirtest.Patience)))
		if _, err := io.Copy(io.Discard, conn); os.IsTimeout(err) {
			t.Errorf("a connection that sent %q stays open", sent)
		}
		conn.Close()
	}
}

func TestParallelChecksAreExact(t *testing.T) {
	agent, client := startCheck(t, assertedPolicy), clientFrom(t, "127.0.0.1")
	check := agent.URL("check") + "/check"
	var admitted [8]atomic.Int64
	var callers sync.WaitGroup
	for range 32 {
		callers.Go(func() {
			for i := range 40 {
				id := strconv.Itoa(i % len(admitted))
				reply, err := weirtest.Try(client, "GET", check, "", describing("GET", "/a", "X-Weir-Client", id)...)
				if err != nil {
					t.Error(err)
				} else if reply.Header.Get("X-Weir-Org") == "client:"+id {
					admitted[i%len(admitted)].Add(1)
				}
			}
		})
	}
	callers.Wait()
	for i := range admitted {
		if got := admitted[i].Load(); got != 20 {
			t.Errorf("client %d was admitted %d times, want 20", i, got)
		}
	}
}

func TestStopFinishesACheckInFlight(t *testing.T) {
	agent := startCheck(t, assertedPolicy)
	conn := must(net.Dial("tcp", agent.Address("check")))
	defer conn.Close()
	replies := bufio.NewReader(conn)
	fmt.Fprint(conn, "POST /check HTTP/1.1\r\nHost: weir\r\nX-Forwarded-Method: GET\r\nX-Forwarded-Uri: /health\r\n",
		"Expect: 100-continue\r\nContent-Length: 2\r\n\r\n")
	readHead(replies) // 100 Continue
	var stop sync.WaitGroup
	defer stop.Wait()
	stop.Go(agent.Stop)
	weirtest.Eventually(t, "the port closes", func() bool {
		probe, err := net.Dial("tcp", agent.Address("check"))
		return err != nil || probe.Close() != nil
	})
	time.Sleep(500 * time.Millisecond) // until idle connections are being closed
	fmt.Fprint(conn, "{}")
	if reply, closes := readHead(replies); reply.Status != http.StatusOK || !closes {
		t.Errorf("the last check got %d %v", reply.Status, reply.Header)
	}
}
