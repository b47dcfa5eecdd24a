package check

import (
	"errors"
	"net/http"
	"os"
	"strconv"

	"github.com/valyala/fasthttp"

	"weir/userspace/listen"
)

// maxWrappedBody keeps a reply's head within the proxy_buffer_size of the nginx recipe.
const maxWrappedBody = 12 << 10

func (s *Server) handle(ctx *fasthttp.RequestCtx) {
	c := ctx.Conn().(*connection)
	c.read(&ctx.Request)
	if isLast := s.answer(c, view(ctx.URI().PathOriginal())); isLast {
		ctx.SetConnectionClose()
	}
	c.send(&ctx.Response)
}

// answer leaves the whole response to a call in its ruling's Reply, and reports whether to close the connection.
func (s *Server) answer(c *connection, path string) (isLast bool) {
	rules := s.gate.Rules()
	if c.rules != rules {
		c.rules, c.isFront = rules, listen.IsFront(c.RemoteAddr(), rules.Policy.FrontProxies)
		c.request.Peer, _ = listen.Peer(c.RemoteAddr())
		c.request.Vouches, c.request.FromFront, c.request.Header = true, true, &c.header
		c.ruling.Rules = rules
	}
	c.keepAlive(rules.Policy.Server.IdleTimeout.Std())
	forNginx := path == "/check/nginx"
	switch {
	case !c.isFront:
		s.strangerWarning.Do(func() {
			s.gate.Log.Warn("a peer that is not in addresses.front_proxies called the check endpoint", "peer", c.request.Peer)
		})
		s.fail(c, "check_stranger", http.StatusForbidden, "Only the peers in addresses.front_proxies may call the check endpoint.")
	case path == "/healthz":
		c.ruling.Reply.Reset()
		c.ruling.Forward, c.ruling.Reply.Status = false, http.StatusOK
	case path != "/check" && !forNginx:
		s.fail(c, "check_bad_call", http.StatusNotFound, "The check endpoint has /check, /check/nginx and /healthz.")
	case !c.isWhole():
		const why = "The front proxy must send exactly one X-Forwarded-Method and one X-Forwarded-Uri."
		s.callWarning.Do(func() { s.gate.Log.Warn("a check does not describe a request", "cause", why) })
		s.fail(c, "check_bad_call", http.StatusBadRequest, why)
	default:
		s.decide(c, forNginx)
	}
	c.complete(forNginx)
	return s.stopping.Load() || !c.isFront
}

func (s *Server) decide(c *connection, forNginx bool) {
	ruling := &c.ruling
	s.gate.Check(c.rules, &c.request, ruling)
	if !c.hasSender {
		s.senderWarning.Do(func() {
			s.gate.Log.Warn("a check has no X-Forwarded-For, so its client counts as the front proxy", "peer", c.request.Peer)
		})
	}
	// The proxy would take weir's own 200 for leave to forward.
	if ruling.Reply.Status == http.StatusOK && (!forNginx || len(ruling.Reply.Body) > maxWrappedBody) {
		s.fail(c, "check_bad_call", http.StatusNotImplemented, "The front proxy must send this route through weir's proxy.")
	}
}

func (s *Server) fail(c *connection, label string, status int, why string) {
	s.counted(label)
	c.ruling.Fail(&c.header, status, why)
}

// refuseUnreadable answers a call whose path is unknown, so its status must do for any proxy.
func (s *Server) refuseUnreadable(ctx *fasthttp.RequestCtx, err error) {
	status, why := http.StatusBadRequest, "The request is malformed."
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		ctx.SetStatusCode(http.StatusRequestTimeout)
		return
	case errors.Is(err, fasthttp.ErrBodyTooLarge):
		status, why = http.StatusRequestEntityTooLarge, "The request's body is too large."
	case errors.As(err, new(*fasthttp.ErrSmallBuffer)):
		status, why = http.StatusRequestHeaderFieldsTooLarge, "The request's headers are too large."
	}
	c := ctx.Conn().(*connection)
	c.unread.Store(true)
	c.header.Reset()
	c.ruling.Rules = s.gate.Rules()
	s.fail(c, "check_unreadable", status, why)
	c.send(&ctx.Response)
}

// complete words the ruling for the front proxy.
func (c *call) complete(forNginx bool) {
	reply, decision := &c.ruling.Reply, &c.ruling.Decision
	switch {
	case c.ruling.Forward:
		reply.Status = http.StatusOK
		if decision.HasTenant() {
			c.scratch = decision.Tenant.Org.AppendTo(c.scratch[:0])
			reply.Add("X-Weir-Org", view(c.scratch))
			c.scratch = decision.Tenant.Project.AppendTo(c.scratch[:0])
			reply.Add("X-Weir-Project", view(c.scratch))
		}
	// auth_request passes on no body, and turns any refusal but 401 and 403 into 500. The recipe restores both.
	case forNginx:
		c.scratch = strconv.AppendInt(c.scratch[:0], int64(reply.Status), 10)
		reply.Add("X-Weir-Status", view(c.scratch))
		if len(reply.Body) <= maxWrappedBody {
			reply.Add("X-Weir-Body", view(reply.Body)) // JSON on one line
		}
		reply.Status, reply.Body = http.StatusForbidden, reply.Body[:0]
	}
}

func (c *call) send(to *fasthttp.Response) {
	reply := &c.ruling.Reply
	for _, field := range reply.Fields {
		to.Header.AddBytesV(field.Name, field.Value)
	}
	to.SetStatusCode(reply.Status)
	to.SetBodyRaw(reply.Body)
}
