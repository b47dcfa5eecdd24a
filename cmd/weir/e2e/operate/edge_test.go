package operate_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"path/filepath"
	"testing"

	"weir/cmd/weir/weirtest"
	"weir/userspace/lab"
	"weir/userspace/lab/labtest"
	"weir/userspace/sample"
)

// edge is a site in a lab, with XDP on its interface.
type edge struct {
	*site
	*lab.Pair
	clients map[netip.Addr]*http.Client
}

var edgeURL = fmt.Sprintf("http://%s:8080", lab.Edge4)

// fedex is the preset, with thresholds and a shedding that no test can be too slow for.
func fedex(t *testing.T) string {
	return repositoryFile(t, "configs/fedex.yaml") + "guard: {shed: {above: 1, quiet: 1h}}\n"
}

func newEdge(t *testing.T, policy string) *edge {
	pair := labtest.Pair(t)
	s := &site{t: t, api: sample.NewFedEx(), policy: weirtest.Write(t, "policy.yaml", policy), stateDir: t.TempDir()}
	listener, err := pair.Edge.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	upstream := &httptest.Server{Listener: listener, Config: &http.Server{Handler: s.api}}
	upstream.Start()
	t.Cleanup(upstream.Close)
	s.upstream = upstream.URL
	return &edge{site: s, Pair: pair, clients: map[netip.Addr]*http.Client{}}
}

func (e *edge) start() *edge {
	e.Agent = e.startAgent(e.flags("--listen", ":8080", "--interface", lab.EdgeInterface, "--pin-dir", labtest.PinDir(e.t))...)
	return e
}

func (e *edge) startAgent(flags ...string) *weirtest.Agent {
	agent := weirtest.StartWith(e.t, e.Edge.Start, flags...)
	agent.Client = e.dialling(e.Edge.DialContext)
	return agent
}

func (e *edge) dialling(dial lab.DialFunc) *http.Client {
	client := &http.Client{Transport: &http.Transport{DialContext: dial}, Timeout: weirtest.Patience}
	e.t.Cleanup(client.CloseIdleConnections)
	return client
}

func (e *edge) from(sender netip.Addr) *http.Client {
	if e.clients[sender] == nil {
		e.clients[sender] = e.dialling(e.Client.DialFrom(sender))
	}
	return e.clients[sender]
}

// offend asks for tokens until one is refused, and with floods until XDP sheds the sender.
func (e *edge) offend(sender netip.Addr, floods bool) {
	base := edgeURL
	if sender.Is6() {
		base = fmt.Sprintf("http://[%s]:8080", lab.Edge6)
	}
	sheddings := len(e.Logged("shedding"))
	weirtest.Eventually(e.t, sender.String()+" is refused", func() bool {
		refused := weirtest.AskToken(e.t, e.from(sender), base, "careless").Status == http.StatusForbidden
		return refused && (!floods || len(e.Logged("shedding")) > sheddings)
	})
}

// knock sends count SYNs to the proxy, all alike.
func (e *edge) knock(sender netip.Addr, count int) {
	var socket *net.IPConn
	check(e.t, e.Client.Do(func() (err error) {
		socket, err = net.ListenIP("ip4:6", &net.IPAddr{IP: sender.AsSlice()})
		return err
	}))
	defer socket.Close()
	// From port 2000 to 8080. With no checksum, one that XDP passes opens no connection.
	syn := [20]byte{0: 0x07, 1: 0xd0, 2: 0x1f, 3: 0x90, 12: 5 << 4, 13: 0x02}
	for range count {
		_, err := socket.WriteToIP(syn[:], &net.IPAddr{IP: lab.Edge4.AsSlice()})
		check(e.t, err)
	}
}

// relay returns an address on this host's loopback that leads to an agent's admin address in the lab.
func (e *edge) relay(agent *weirtest.Agent) string {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: agent.Address("admin")})
	proxy.Transport = agent.Client.Transport
	server := httptest.NewServer(proxy)
	e.t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// startEverySeries returns a guarded agent that has refused, shadowed and shed, and a node that is cut off from its
// fleet's store and from its upstream. more makes their counters rise again.
func startEverySeries(t *testing.T) (e *edge, node *weirtest.Agent, more func()) {
	e = newEdge(t, edit(t, fedex(t), "max: 500000", "max: 5", "quota: {max: 100000, per: day}", "quota: {max: 3, per: day}\n    shadow: true")).start()
	// The lab's loopback has nothing on these ports.
	node = e.startAgent("--config", e.policy, "--listen", "127.0.0.1:0", "--upstream", "http://127.0.0.1:9",
		"--store", "redis://127.0.0.1:6379", "--decision-log", filepath.Join(t.TempDir(), "decisions.jsonl"))
	client, flooder := e.from(lab.Client4(0)), lab.Client4(1)
	bearer := weirtest.Bearer(t, client, edgeURL, "app")
	e.offend(flooder, true)
	more = func() {
		for range 7 {
			weirtest.Do(t, client, http.MethodPost, edgeURL+track, "{}", "Authorization", bearer)
		}
		weirtest.Do(t, node.Client, http.MethodGet, node.URL("proxy")+"/health", "")
		e.knock(flooder, 100)
	}
	more()
	return e, node, more
}
