// Package guard_test drives the real program, with XDP on a veth pair, from real TCP and TLS clients.
package guard_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"golang.org/x/sys/unix"

	"weir/cmd/weir/weirtest"
	"weir/userspace/lab"
	"weir/userspace/lab/labtest"
	"weir/userspace/sample"
)

func TestMain(m *testing.M) { weirtest.Main(m) }

const (
	proxyPort       = 443
	httpPort        = 8080
	connectionsPort = 9443
	upstreamPort    = 9000 // no policy here guards it

	burst = 14
)

// thresholds has a window so long that no test can be too slow for it.
const thresholds = `version: 1
identity: {oauth: {}}
public: [GET /health]
token_service:
  routes: [POST /oauth/token]
  thresholds: {burst: {max: 14, per: 1h}}
  penalty: 1h
`

// counting ends inside the guard section, so that a test can add to that.
const counting = thresholds + `guard:
  ports: [{port: 8080, count: http}, {port: 9443, count: connections}]
`

var withProxy = []string{"--listen", ":443", "--upstream", "http://127.0.0.1:9000"}

// edge is a host with a sample API on three ports, which an agent may guard.
type edge struct {
	*lab.Pair
	t           *testing.T
	api         *sample.FedEx
	certificate weirtest.Certificate
	pinDir      string
	stateDir    string
	policy      string // its path
	interfaces  []string
	agent       *weirtest.Agent
}

func newEdge(t *testing.T, policy string) *edge { return newEdgeWith(t, policy, new(net.ListenConfig)) }

func newEdgeWith(t *testing.T, policy string, listening *net.ListenConfig) *edge {
	e := &edge{
		Pair: labtest.Pair(t), t: t, api: sample.NewFedEx(), pinDir: labtest.PinDir(t), stateDir: t.TempDir(),
		policy: weirtest.Write(t, "policy.yaml", policy), interfaces: []string{lab.EdgeInterface},
		certificate: weirtest.NewCertificate(t, "edge", lab.Edge4.String(), lab.Edge6.String()),
	}
	for _, port := range []uint16{httpPort, connectionsPort, upstreamPort} {
		var listener net.Listener
		e.check(e.Edge.Do(func() (err error) {
			listener, err = listening.Listen(context.Background(), "tcp", netip.AddrPortFrom(netip.IPv6Unspecified(), port).String())
			return err
		}))
		server := &http.Server{Handler: e.api, ErrorLog: log.New(io.Discard, "", 0)}
		t.Cleanup(func() { server.Close() })
		if port == connectionsPort {
			go func() { _ = server.ServeTLS(listener, e.certificate.CertFile, e.certificate.KeyFile) }()
		} else {
			go func() { _ = server.Serve(listener) }()
		}
	}
	return e
}

func (e *edge) check(err error) {
	e.t.Helper()
	if err != nil {
		e.t.Fatal(err)
	}
}

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func (e *edge) flags(more ...string) []string {
	flags := []string{"--config", e.policy, "--state-dir", e.stateDir}
	if e.pinDir != "" {
		flags = append(flags, "--pin-dir", e.pinDir)
	}
	for _, name := range e.interfaces {
		flags = append(flags, "--interface", name)
	}
	return append(flags, more...)
}

func (e *edge) start(flags ...string) { e.startWith(e.Edge.Start, flags...) }

func (e *edge) startWith(start func(*exec.Cmd) error, flags ...string) {
	e.t.Helper()
	e.agent = weirtest.StartWith(e.t, start, e.flags(flags...)...)
	e.agent.Client = e.clientWith(e.Edge.DialContext)
}

// reload leaves the file's watcher to notice, so that there is exactly one attempt, and reports whether it was applied.
func (e *edge) reload(policy string) bool {
	e.t.Helper()
	attempts := func() (applied, all int) {
		applied = len(e.agent.Logged("policy reloaded"))
		return applied, applied + len(e.agent.Logged("reload failed"))
	}
	appliedBefore, before := attempts()
	weirtest.Rewrite(e.t, e.policy, policy)
	weirtest.Eventually(e.t, "the agent reloads", func() bool { _, all := attempts(); return all > before })
	applied, _ := attempts()
	return applied > appliedBefore
}

// run runs a weir command in the edge host to its end, and returns all that it printed.
func (e *edge) run(start func(*exec.Cmd) error, args ...string) (string, error) {
	command, output := weirtest.Command(args...), new(strings.Builder)
	command.Stdout, command.Stderr = output, output
	e.check(start(command))
	defer time.AfterFunc(weirtest.Patience, func() { _ = command.Process.Kill() }).Stop()
	err := command.Wait()
	return output.String(), err
}

func (e *edge) succeeds(args []string, want ...string) {
	e.t.Helper()
	output, err := e.run(e.Edge.Start, args...)
	expectOutcome(e.t, output, err == nil, want...)
}

func (e *edge) fails(args []string, want ...string) {
	e.t.Helper()
	output, err := e.run(e.Edge.Start, args...)
	expectOutcome(e.t, output, err != nil, want...)
}

func expectOutcome(t *testing.T, output string, endedAsExpected bool, want ...string) {
	t.Helper()
	if !endedAsExpected || slices.ContainsFunc(want, func(text string) bool { return !strings.Contains(output, text) }) {
		t.Errorf("the exit code is as expected: %t; want %q in:\n%s", endedAsExpected, want, output)
	}
}

func (e *edge) isGuarded(name string) bool {
	link, err := e.Edge.Netlink.LinkByName(name)
	e.check(err)
	return link.Attrs().Xdp != nil && link.Attrs().Xdp.Attached
}

func (e *edge) pinFolders() int {
	entries, err := os.ReadDir(e.pinDir)
	e.check(err)
	return len(slices.DeleteFunc(entries, func(entry os.DirEntry) bool { return !entry.IsDir() }))
}

func (e *edge) packets(action, reason string) int {
	return int(e.agent.Metric("weir_xdp_packets_total", `action="`+action+`"`, `reason="`+reason+`"`))
}

func (e *edge) awaitPenaltiesInXDP(count int) {
	e.t.Helper()
	weirtest.Eventually(e.t, "XDP has the penalties", func() bool {
		return int(e.agent.Metric("weir_xdp_table_entries", `table="penalties"`)) == count
	})
}

func (e *edge) clientWith(dial lab.DialFunc) *http.Client {
	transport := &http.Transport{DialContext: dial, TLSClientConfig: &tls.Config{RootCAs: e.certificate.Pool}, ForceAttemptHTTP2: true}
	e.t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: weirtest.Patience}
}

// caller is one address of the client host.
type caller struct {
	*http.Client
	e          *edge
	addr, edge netip.Addr
	keepAlive  bool
}

func (e *edge) from(addr netip.Addr) *caller {
	c := &caller{Client: e.clientWith(e.Client.DialFrom(addr)), e: e, addr: addr, edge: lab.Edge4}
	if addr.Is6() {
		c.edge = lab.Edge6
	}
	return c
}

func (c *caller) url(port uint16) string {
	if port == connectionsPort {
		return "https://" + netip.AddrPortFrom(c.edge, port).String()
	}
	return "http://" + netip.AddrPortFrom(c.edge, port).String()
}

// reset stands for a status where the connection was reset.
const reset = -1

func (c *caller) status(method, url, body string, headers ...string) int {
	c.e.t.Helper()
	if !c.keepAlive {
		defer c.CloseIdleConnections()
	}
	reply, err := weirtest.Try(c.Client, method, url, body, headers...)
	if errors.Is(err, unix.ECONNRESET) || errors.Is(err, unix.EPIPE) {
		return reset
	} else if err != nil {
		c.e.t.Errorf("from %s: %v", c.addr, err)
	}
	return reply.Status
}

const tokenForm = "grant_type=client_credentials&client_id=app&client_secret=example"

func (c *caller) token(port uint16, headers ...string) int {
	c.e.t.Helper()
	return c.status(http.MethodPost, c.url(port)+"/oauth/token", tokenForm, append(headers, "Content-Type", "application/x-www-form-urlencoded")...)
}

func (c *caller) health(port uint16) int {
	c.e.t.Helper()
	return c.status(http.MethodGet, c.url(port)+"/health", "")
}

// spend sends token requests that must all be served.
func (c *caller) spend(port uint16, requests int, headers ...string) {
	c.e.t.Helper()
	for n := range requests {
		if status := c.token(port, headers...); status != http.StatusOK {
			c.e.t.Fatalf("token request %d from %s to port %d: %d", n+1, c.addr, port, status)
		}
	}
}

// sendSegments sends TCP segments that belong to no connection, each from a port of its own.
func (c *caller) sendSegments(count int, port uint16, syn bool, data string) {
	var socket *net.IPConn
	var ip gopacket.NetworkLayer = &layers.IPv4{SrcIP: c.addr.AsSlice(), DstIP: c.edge.AsSlice()}
	if c.addr.Is6() {
		ip = &layers.IPv6{SrcIP: c.addr.AsSlice(), DstIP: c.edge.AsSlice()}
	}
	c.e.check(c.e.Client.Do(func() (err error) {
		socket, err = net.ListenIP("ip:6", &net.IPAddr{IP: c.addr.AsSlice()})
		return err
	}))
	defer socket.Close()
	for n := range count {
		tcp := &layers.TCP{SrcPort: layers.TCPPort(2000 + n), DstPort: layers.TCPPort(port), SYN: syn, ACK: !syn, Seq: 7, Ack: 7, Window: 1024}
		buffer := gopacket.NewSerializeBuffer()
		c.e.check(tcp.SetNetworkLayerForChecksum(ip))
		c.e.check(gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, tcp, gopacket.Payload(data)))
		_, err := socket.WriteToIP(buffer.Bytes(), &net.IPAddr{IP: c.edge.AsSlice()})
		c.e.check(err)
	}
}

// expectSYN sends a SYN to port, and waits for XDP to count it as given.
func (c *caller) expectSYN(port uint16, action, reason string) {
	c.e.t.Helper()
	before := c.e.packets(action, reason)
	c.sendSegments(1, port, true, "")
	weirtest.Eventually(c.e.t, "a SYN from "+c.addr.String()+" counts as "+action+" "+reason, func() bool { return c.e.packets(action, reason) > before })
}
