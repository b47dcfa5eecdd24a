package proxy

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"weir/userspace/clock"
	"weir/userspace/engine"
	"weir/userspace/gate"
	"weir/userspace/identity"
	"weir/userspace/listen"
	"weir/userspace/policy"
	"weir/userspace/store"
)

const patience = time.Minute

// keyed is the credential of client acme, as header lines.
const keyed = "Host: api\r\nX-Api-Key: key\r\n"

// rig is a proxy on loopback whose clock moves only a microsecond at each reading, before an upstream.
type rig struct {
	t        *testing.T
	address  string
	gate     *gate.Gate
	proxy    *Proxy
	server   *Server
	upstream *httptest.Server
	reached  atomic.Int64
	failures sync.Map
}

// newRig adds a quota of 100 a day to a policy that has no limits.
func newRig(t *testing.T, text string, upstream http.HandlerFunc) *rig {
	t.Helper()
	r := &rig{t: t}
	r.upstream = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r.reached.Add(1)
		if upstream != nil {
			upstream(w, request)
		}
	}))
	t.Cleanup(r.upstream.Close)
	if !strings.Contains(text, "limits:") {
		text += "\nlimits: {daily: {by: [org], quota: {max: 100, per: day}}}"
	}
	rules, err := policy.Parse("policy.yaml", fmt.Appendf(nil, `version: 1
identity: {oauth: {max_tokens: 3}, api_key: {keys: {acme: %x}}}
token_service: {routes: [POST /token], thresholds: {burst: {max: 14, per: 5s}}}
run:
  upstream: %q
%s`, identity.Hash("key"), r.upstream.URL, text))
	r.must(err)
	state, log := store.InMemory(), slog.New(slog.DiscardHandler)
	verifier, err := identity.New(&rules.Identity, state, nil, log)
	r.must(err)
	noon := clock.At(time.Date(2030, 3, 5, 12, 0, 0, 0, time.UTC))
	var readings atomic.Int64
	now := func() clock.Instant { return noon.Add(clock.Micros(readings.Add(1))) }
	r.gate = gate.New(gate.NewRules(engine.New(rules, state, nil), verifier), now, log)
	upstreams, err := NewUpstreams(rules, nil)
	r.must(err)
	r.proxy = New(r.gate, upstreams, func(reason string) { r.failures.Store(reason, true) })
	r.server = NewServer(r.proxy, nil)
	listener, err := listen.Open("127.0.0.1:0")
	r.must(err)
	r.address = listener.Addr().String()
	go func() { _ = r.server.Serve(listener) }()
	t.Cleanup(func() {
		r.server.server.Close()
		listener.Close()
		r.upstream.CloseClientConnections()
	})
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) eventually(what string, holds func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (r *rig) counted(why failure) {
	r.t.Helper()
	r.eventually(why.label+" is counted", func() bool { _, ok := r.failures.Load(why.label); return ok })
}

// tally checks how many requests were charged, and how many reached the upstream.
func (r *rig) tally(charged, reached int64) {
	r.t.Helper()
	if used := r.used(); used != charged || r.reached.Load() != reached {
		r.t.Errorf("%d were charged and %d reached the upstream, want %d and %d", used, r.reached.Load(), charged, reached)
	}
}

func (r *rig) used() (used int64) {
	r.must(r.gate.Rules().Usage(r.gate.Now(), nil, func(usage engine.Usage) bool { used += usage.Used; return true }))
	return used
}

// wire is a client that sends bytes as they are written.
type wire struct {
	*rig
	net.Conn
	reader *bufio.Reader
}

func (r *rig) dial() *wire { return r.dialFrom("127.0.0.1") }

func (r *rig) dialFrom(source string) *wire {
	r.t.Helper()
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(source)}}
	conn, err := dialer.Dial("tcp", r.address)
	r.must(err)
	r.must(conn.SetDeadline(time.Now().Add(patience)))
	r.t.Cleanup(func() { conn.Close() })
	return &wire{rig: r, Conn: conn, reader: bufio.NewReader(conn)}
}

func (w *wire) send(text string) *wire {
	_, _ = io.WriteString(w.Conn, text) // a refusal can close the connection first; the reply tells
	return w
}

// get sends a request with acme's key and further header lines.
func (w *wire) get(target string, lines ...string) *wire {
	return w.send("GET " + target + " HTTP/1.1\r\n" + keyed + strings.Join(append(lines, "\r\n"), "\r\n"))
}

func (w *wire) askToken(form string, lines ...string) *wire {
	return w.send(fmt.Sprintf("POST /token HTTP/1.1\r\nHost: api\r\nContent-Length: %d\r\n%s%s", len(form), strings.Join(append(lines, "\r\n"), "\r\n"), form))
}

type reply struct {
	header, trailer http.Header
	body            string
}

func (w *wire) expect(status int) reply {
	w.t.Helper()
	response, err := http.ReadResponse(w.reader, nil)
	w.must(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	w.must(err)
	if response.StatusCode != status {
		w.t.Fatalf("got %s %s, want %d", response.Status, body, status)
	}
	if response.Close {
		response.Header.Set("Connection", "close")
	}
	return reply{response.Header, response.Trailer, string(body)}
}

func (w *wire) expectClosed() {
	w.t.Helper()
	rest, err := io.ReadAll(w.reader)
	if timeout, ok := err.(net.Error); ok && timeout.Timeout() || len(rest) > 0 { //nolint:errorlint // straight from Read
		w.t.Fatalf("the connection was not closed: %q, %v", rest, err)
	}
}

// http2 returns a client that sends everything on one HTTP/2 connection.
func (r *rig) http2() *http.Client {
	transport := &http.Transport{Protocols: new(http.Protocols), MaxConnsPerHost: 1}
	transport.Protocols.SetUnencryptedHTTP2(true)
	r.t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: patience}
}

func (r *rig) request(ctx context.Context, method, path string, body io.Reader) *http.Request {
	request, _ := http.NewRequestWithContext(ctx, method, "http://"+r.address+path, body)
	request.Header.Set("X-Api-Key", "key")
	return request
}

// echoHead answers with the request's target and headers.
func echoHead(w http.ResponseWriter, r *http.Request) {
	fmt.Fprintf(w, "%s %s\r\n", r.Host, r.RequestURI)
	_ = r.Header.Write(w)
}

func hang(_ http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	<-r.Context().Done()
}
