// Package proxy is weir's own front door: a reverse proxy that forwards what the gate admits.
package proxy

import (
	"errors"
	"log"
	"log/slog"
	"math"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/time/rate"

	"weir/userspace/engine"
	"weir/userspace/gate"
	"weir/userspace/policy"
)

// failure is a reason for which the proxy gives up on a request or a connection.
type failure struct {
	label  string
	status int
	text   string
}

var (
	allConnections     = failure{label: "too_many_connections"}
	addressConnections = failure{label: "too_many_address_connections"}
	addressRequests    = failure{"too_many_address_requests", http.StatusServiceUnavailable, "This address has too many requests in flight."}
	notProxied         = failure{"connect", http.StatusMethodNotAllowed, "This server does not open tunnels."}
	badTarget          = failure{"bad_target", http.StatusBadRequest, "The request's host or target has a character that it may not."}
	bodiesBusy         = failure{"bodies_busy", http.StatusServiceUnavailable, "Too many large requests are being read. Try again shortly."}
	noUpstream         = failure{"no_upstream", http.StatusNotFound, "No server here takes this host and path."}
	bodyTooLarge       = failure{"body_too_large", http.StatusRequestEntityTooLarge, "The request's body is too large."}
	bodyStalled        = failure{"body_stalled", http.StatusRequestTimeout, "The request's body did not arrive in time."}
	bodyBroken         = failure{"body_broken", http.StatusBadRequest, "The request's body was cut short or badly framed."}
	upstreamBusy       = failure{"upstream_busy", http.StatusServiceUnavailable, "The server has too many requests in flight. Try again shortly."}
	upstreamDown       = failure{"upstream_down", http.StatusBadGateway, "The server could not be reached, or broke off."}
	upstreamSlow       = failure{"upstream_timeout", http.StatusGatewayTimeout, "The server did not answer in time."}
)

// Proxy is the handler of a Server.
type Proxy struct {
	gate      *gate.Gate
	upstreams atomic.Pointer[Upstreams]
	buffers   copyBuffers
	errorLog  *log.Logger
	counted   func(reason string)

	buffered          atomic.Int64 // bytes of large bodies held before their decision
	upstreamWarning   rate.Sometimes
	stopping          atomic.Bool
	lastWhileStopping atomic.Int64
}

// New returns a proxy. counted hears of each failure, by a label fit for a metric.
func New(admitting *gate.Gate, upstreams *Upstreams, counted func(reason string)) *Proxy {
	p := &Proxy{gate: admitting, counted: counted}
	p.upstreamWarning.Interval = 10 * time.Second
	p.upstreams.Store(upstreams)
	// Strangers cause these, such as failed handshakes, at whatever rate they like.
	p.errorLog = slog.NewLogLogger(admitting.Log.Handler(), slog.LevelDebug)
	return p
}

// Upstreams returns the upstreams in use.
func (p *Proxy) Upstreams() *Upstreams { return p.upstreams.Load() }

// Use sends requests from now on to upstreams.
func (p *Proxy) Use(upstreams *Upstreams) { p.upstreams.Swap(upstreams).release(upstreams) }

func (p *Proxy) count(why failure) { p.counted(why.label) }

// addressBound is 0 for a peer that stands for many clients, or that the operator vouches for. In shadow mode,
// any peer may be a load balancer that is not listed yet.
func addressBound(rules *policy.Policy, peer netip.Addr) int64 {
	if rules.Run.Shadow || rules.TrustedProxies.Contains(peer) || rules.Allow.Contains(peer) {
		return 0
	}
	return rules.Server.MaxAddressConnections
}

func bodyBound(rules *policy.Policy) int64 {
	if rules.Run.Shadow {
		return math.MaxInt64
	}
	return int64(rules.Server.MaxBody)
}

// isAmbiguous reports whether an HTTP/1 upstream could read another path out of a request. HTTP/2 can carry such ones.
func isAmbiguous(host, target string) bool {
	return !httpguts.ValidHostHeader(host) || strings.ContainsFunc(target, func(char rune) bool { return char <= ' ' })
}

// exchange is one request on its way through.
type exchange struct {
	*Proxy
	w       http.ResponseWriter
	r       *http.Request
	conn    *connection
	to      *upstream
	wait    *upstreamWait
	body    *requestBody // nil if there is none
	request gate.Request
	ruling  gate.Ruling
	forward httputil.ReverseProxy
}

var exchanges = sync.Pool{New: func() any { return new(exchange) }}

func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	x := exchanges.Get().(*exchange)
	defer x.finish()
	rules := p.gate.Rules()
	x.Proxy, x.w, x.r, x.conn, x.ruling.Rules = p, w, r, connectionOf(r), rules
	inFlight := x.conn.holder.Requests.Add(1)
	if r.ContentLength != 0 {
		x.body = newRequestBody(x, rules.Policy)
	}
	x.closeIfStopping()

	target := originForm(r)
	x.to = p.upstreams.Load().choose(r.Host, r.Method, target)
	switch bound := addressBound(rules.Policy, x.conn.peer); {
	case r.Method == http.MethodConnect:
		x.fail(notProxied)
	case isAmbiguous(r.Host, target):
		x.fail(badTarget)
	case x.to == nil:
		x.fail(noUpstream)
	case r.ContentLength > bodyBound(rules.Policy):
		x.fail(bodyTooLarge)
	case bound > 0 && inFlight > bound:
		x.fail(addressRequests)
	case x.to.inFlight.Load() >= rules.Policy.Server.MaxInFlight: // before the decision, so that nothing is charged
		x.fail(upstreamBusy)
	default:
		x.admit(rules, target)
	}
}

func (x *exchange) admit(rules *gate.Rules, target string) {
	r := x.r
	x.request = gate.Request{
		Peer: x.conn.sender, FromFront: x.conn.isUnix || rules.Policy.FrontProxies.Contains(x.conn.peer),
		Method: r.Method, Target: target, Host: r.Host, Header: r.Header, Body: x.body,
	}
	x.gate.AdmitUnder(rules, &x.request, &x.ruling)
	switch isPenalty := x.ruling.Decision.Verdict == engine.Penalty; {
	case x.ruling.Forward:
		x.pass()
	case !isPenalty && errors.Is(x.body.failure(), os.ErrDeadlineExceeded):
		x.fail(bodyStalled)
	case !isPenalty && x.body != nil && x.body.wasCrowdedOut:
		x.fail(bodiesBusy)
	default:
		x.refuse()
	}
}

func (x *exchange) refuse() {
	// A flooding client must come back through the SYN allowance. A proxy's connection also carries innocents.
	if x.ruling.Decision.Shed && x.ruling.Request.Address == x.conn.peer {
		x.w.Header().Set("Connection", "close")
	}
	x.ruling.Reply.Send(x.w)
}

func (x *exchange) closeIfStopping() {
	if x.stopping.Load() {
		x.lastWhileStopping.Store(time.Now().UnixNano())
		x.w.Header().Set("Connection", "close")
	}
}

func (x *exchange) fail(why failure) {
	x.count(why)
	x.ruling.Fail(x.r.Header, why.status, why.text)
	x.ruling.Reply.Send(x.w)
}

func (x *exchange) finish() {
	x.conn.holder.Requests.Add(-1)
	if x.body != nil {
		x.body.finish()
	}
	x.w, x.r, x.conn, x.to, x.body, x.request = nil, nil, nil, nil, nil, gate.Request{}
	exchanges.Put(x)
}

// originForm returns a request's path and query as they were sent, without any scheme and host before them.
func originForm(r *http.Request) string {
	target := r.RequestURI
	if _, rest, isAbsolute := strings.Cut(target, "://"); isAbsolute && !strings.HasPrefix(target, "/") {
		start := strings.IndexAny(rest, "/?")
		if start < 0 {
			return "/"
		}
		target = rest[start:]
	} else if r.URL.Scheme != "" { // such as http:/path
		target = target[len(r.URL.Scheme)+1:]
	}
	if !strings.HasPrefix(target, "/") {
		return "/" + target
	}
	return target
}

// copyBuffers spares each reply the allocation of its copy buffer.
type copyBuffers struct{ pool sync.Pool }

const copyBufferSize = 32 << 10

func (c *copyBuffers) Get() []byte {
	if buffer, ok := c.pool.Get().(*[copyBufferSize]byte); ok {
		return buffer[:]
	}
	return make([]byte, copyBufferSize)
}

func (c *copyBuffers) Put(buffer []byte) { c.pool.Put((*[copyBufferSize]byte)(buffer)) }
