package front_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/pires/go-proxyproto"

	"weir/cmd/weir/weirtest"
)

func startAPI(t *testing.T, name string) string {
	server := httptest.NewServer(api(name))
	t.Cleanup(server.Close)
	return server.URL
}

func startProxy(t *testing.T, policy string, flags ...string) *weirtest.Agent {
	return weirtest.Start(t, append(flags, "--config", weirtest.Write(t, "policy.yaml", policy), "--listen", "127.0.0.1:0", "--upstream", startAPI(t, "api"))...)
}

// announcing returns a client that connects from peer and begins with preamble.
func announcing(peer string, preamble []byte, secure *tls.Config) *http.Client {
	return &http.Client{Timeout: weirtest.Patience, Transport: &http.Transport{
		DisableKeepAlives: true, TLSClientConfig: secure,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dialFrom(peer)(ctx, network, address)
			if err == nil {
				_, err = conn.Write(preamble)
			}
			return conn, err
		},
	}}
}

func proxyHeader(version byte, source string) []byte {
	address := net.TCPAddrFromAddrPort(netip.AddrPortFrom(netip.MustParseAddr(source), 4000))
	return must(proxyproto.HeaderProxyFromAddrs(version, address, address).Format())
}

const balancerPolicy = assertedPolicy + "addresses: {trusted_proxies: [127.0.0.2]}"

func TestProxyProtocolNamesTheSender(t *testing.T) {
	certificate := weirtest.NewCertificate(t, "weir")
	agent := startProxy(t, balancerPolicy, "--proxy-protocol", "--tls-cert", certificate.CertFile, "--tls-key", certificate.KeyFile)
	base := "https://" + agent.Address("proxy")
	for _, source := range []string{"192.0.2.1", "2001:db8::1"} {
		for i, status := range []int{200, 200, 200, 403} {
			client := announcing("127.0.0.2", proxyHeader(byte(1+i%2), source), &tls.Config{RootCAs: certificate.Pool})
			expect(t, weirtest.AskToken(t, client, base, "web", "X-Forwarded-For", fmt.Sprint("198.51.100.", i)), status)
			if got := arrived(t, weirtest.Do(t, client, "GET", base+"/health", ""), "").Header.Get("X-Forwarded-For"); got != source {
				t.Errorf("the API was told of %s, want %s", got, source)
			}
		}
	}
}

func TestProxyProtocolIsNeverGuessed(t *testing.T) {
	agent := startProxy(t, balancerPolicy, "--proxy-protocol")
	silent := must(dialFrom("127.0.0.2")(t.Context(), "tcp", agent.Address("proxy"))) // must hold up no other
	defer silent.Close()
	datagram := &net.UDPAddr{IP: net.IPv4(192, 0, 2, 1), Port: 1}
	for name, c := range map[string]struct {
		peer     string
		preamble []byte
		sender   string // "" if it is turned away
	}{
		"trusted, no header":      {"127.0.0.2", nil, ""},
		"trusted, broken header":  {"127.0.0.2", []byte("PROXY TCP4 192.0.2 192.0.2.1 1 1\r\n"), ""},
		"trusted, UDP source":     {"127.0.0.2", must(proxyproto.HeaderProxyFromAddrs(2, datagram, datagram).Format()), ""},
		"trusted, two headers":    {"127.0.0.2", append(proxyHeader(2, "192.0.2.1"), proxyHeader(1, "192.0.2.2")...), ""},
		"trusted, health check":   {"127.0.0.2", must(proxyproto.HeaderProxyFromAddrs(2, nil, nil).Format()), "127.0.0.2"},
		"trusted, unknown source": {"127.0.0.2", []byte("PROXY UNKNOWN\r\n"), "127.0.0.2"},
		"untrusted, version 1":    {"127.0.0.3", proxyHeader(1, "192.0.2.1"), ""},
		"untrusted, version 2":    {"127.0.0.3", proxyHeader(2, "192.0.2.1"), ""},
		"untrusted, no header":    {"127.0.0.3", nil, "127.0.0.3"},
	} {
		reply, _ := weirtest.Try(announcing(c.peer, c.preamble, nil), "GET", agent.URL("proxy")+"/health", "")
		sender := ""
		if reply.Status == http.StatusOK {
			sender = arrived(t, reply, "").Header.Get("X-Forwarded-For")
		}
		if sender != c.sender {
			t.Errorf("%s: served as from %q, want %q", name, sender, c.sender)
		}
	}
	weirtest.Fails(t, []string{
		"run", "--config", weirtest.Write(t, "policy.yaml", assertedPolicy), "--state-dir", t.TempDir(),
		"--listen", "127.0.0.1:0", "--upstream", startAPI(t, "api"), "--proxy-protocol",
	}, "addresses.trusted_proxies")
}

func TestUpstreamsAreChosenByHostAndRoute(t *testing.T) {
	tokens := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"access_token":"of-the-token-service"}`)
	}))
	defer tokens.Close()
	policy := fmt.Sprintf(`%s
upstreams:
  - {url: %q, routes: [POST /oauth/token]}
  - {url: %q, hosts: [eu.example.com], routes: [/ship/*]}
  - {url: %q, hosts: ["*.sandbox.example.com"]}
`, scenarioPolicy, tokens.URL, startAPI(t, "eu-ship"), startAPI(t, "sandbox"))
	config, client := weirtest.Write(t, "policy.yaml", policy), clientFrom(t, "127.0.0.3")
	agent := weirtest.Start(t, "--config", config, "--listen", "127.0.0.1:0")
	bearer := weirtest.Bearer(t, client, agent.URL("proxy"), "web")
	call := func(host, path string) weirtest.Reply {
		return weirtest.Do(t, client, "POST", agent.URL("proxy")+path, "", "Host", host, "Authorization", bearer)
	}
	servedBy := func(server, host, path string) {
		t.Helper()
		if got := arrived(t, call(host, path), "acme/web").Server; got != server {
			t.Errorf("%s%s went to %s, want %s", host, path, got, server)
		}
	}
	servedBy("eu-ship", "eu.example.com", "/ship/v1")
	servedBy("eu-ship", "EU.Example.com.:443", "/ship/v1")
	servedBy("sandbox", "a.sandbox.example.com", "/ship/v1")
	for _, host := range []string{"eu.example.com", "sandbox.example.com", "notsandbox.example.com"} {
		expect(t, call(host, "/track/v1"), 404, "No server here")
	}

	weirtest.Rewrite(t, config, policy+fmt.Sprintf("  - {url: %q}\n", startAPI(t, "rest")))
	agent.Reload()
	for range 5 { // the whole quota, so the 404s cost nothing
		servedBy("rest", "eu.example.com", "/track/v1")
	}
	expect(t, call("a.sandbox.example.com", "/track/v1"), 429)

	tokens.Close()
	expect(t, weirtest.AskToken(t, client, agent.URL("proxy"), "web"), 502)
	servedBy("eu-ship", "eu.example.com", "/ship/v1")
}

// This plays systemd's side of socket activation and of sd_notify.
func TestAPassedSocketQueuesChecksOverARestart(t *testing.T) {
	listener := must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	defer listener.Close()
	socket := must(listener.File())
	defer socket.Close()
	dir := must(os.MkdirTemp("", "weir")) // a socket's path must be short
	defer os.RemoveAll(dir)
	notices := must(net.ListenPacket("unixgram", filepath.Join(dir, "notify")))
	defer notices.Close()
	hears := func(want string) {
		t.Helper()
		text := make([]byte, 256)
		must(0, notices.SetDeadline(time.Now().Add(weirtest.Patience)))
		if n, _, err := notices.ReadFrom(text); !strings.HasPrefix(string(text[:n]), want) {
			t.Fatalf("systemd heard %q, %v; want %s", text[:n], err, want)
		}
	}
	activate := func(command *exec.Cmd) error {
		command.Path, command.Args = "/bin/sh", append([]string{"sh", "-c", `LISTEN_PID=$$ exec "$@"`, "sh"}, command.Args...)
		command.Env = append(command.Env, "LISTEN_FDS=1", "LISTEN_FDNAMES=check", "NOTIFY_SOCKET="+notices.LocalAddr().String())
		command.ExtraFiles = []*os.File{socket}
		return command.Start()
	}
	config, state := weirtest.Write(t, "policy.yaml", assertedPolicy), t.TempDir()
	for used, where := range []string{"systemd:check", listener.Addr().String()} {
		conn := must(net.Dial("tcp", listener.Addr().String()))
		defer conn.Close()
		fmt.Fprint(conn, "GET /check HTTP/1.1\r\nHost: weir\r\nX-Forwarded-Method: GET\r\nX-Forwarded-Uri: /a\r\nX-Weir-Client: web\r\n\r\n")
		agent := weirtest.StartWith(t, activate, "--config", config, "--state-dir", state, "--check-listen", where)
		hears("READY=1")
		if reply, _ := readHead(bufio.NewReader(conn)); !strings.Contains(reply.Header.Get("RateLimit"), fmt.Sprintf(";r=%d;", 19-used)) {
			t.Errorf("the queued check got %d %v", reply.Status, reply.Header)
		}
		agent.Reload()
		hears("RELOADING=1\nMONOTONIC_USEC=")
		hears("READY=1")
		agent.Stop()
		hears("STOPPING=1")
	}
	weirtest.Fails(t, []string{"run", "--config", config, "--state-dir", state, "--check-listen", "systemd:check"}, "FileDescriptorName=check")
}
