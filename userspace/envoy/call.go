package envoy

import (
	"cmp"
	"context"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"

	auth "github.com/envoyproxy/go-control-plane/envoy/service/auth/v3"
	"google.golang.org/grpc/peer"

	"weir/userspace/fields"
	"weir/userspace/gate"
	"weir/userspace/listen"
)

// partialBody is the header in which Envoy says whether it cut the body that it sends.
const partialBody = "x-envoy-auth-partial-body"

// call is one check.
type call struct {
	header  fields.List
	body    body
	request gate.Request
	ruling  gate.Ruling
}

var calls = sync.Pool{New: func() any { return new(call) }}

// Check implements Envoy's Authorization service. It never returns an error, which Envoy would take for an outage, and
// perhaps admit the request.
func (s *Server) Check(ctx context.Context, check *auth.CheckRequest) (*auth.CheckResponse, error) {
	c, rules := calls.Get().(*call), s.gate.Rules()
	defer calls.Put(c)
	caller, _ := peer.FromContext(ctx)
	callerAddress, _ := listen.Peer(caller.Addr)
	c.read(check.GetAttributes(), callerAddress)
	switch c.ruling.Rules = rules; {
	case !listen.IsFront(caller.Addr, rules.Policy.FrontProxies):
		s.strangerWarning.Do(func() {
			s.gate.Log.Warn("a peer that is not in addresses.front_proxies called the Envoy service", "peer", callerAddress)
		})
		s.counted("envoy_stranger")
		c.ruling.Fail(&c.header, http.StatusForbidden, "Only the peers in addresses.front_proxies may call the Envoy service.")
	case c.request.Method == "" || c.request.Target == "":
		s.counted("envoy_bad_call")
		c.ruling.Fail(&c.header, http.StatusBadRequest, "The check has no HTTP method or no path.")
	default:
		s.gate.Check(rules, &c.request, &c.ruling)
	}
	if c.ruling.Forward {
		return c.admission(), nil
	}
	return c.refusal(), nil
}

func (c *call) read(attributes *auth.AttributeContext, caller netip.Addr) {
	asked := attributes.GetRequest().GetHttp()
	c.header.Reset()
	for name, value := range asked.GetHeaders() {
		if !fields.Same(name, "X-Amz-Target") {
			c.header.Add(name, value)
			continue
		}
		// Envoy has joined the lines, and two actions must not pass for one that costs nothing.
		for action := range strings.SplitSeq(value, ",") {
			c.header.Add(name, action)
		}
	}
	for _, line := range asked.GetHeaderMap().GetHeaders() {
		c.header.Add(line.GetKey(), cmp.Or(string(line.GetRawValue()), line.GetValue()))
	}
	c.request = gate.Request{
		FromFront: true, Method: asked.GetMethod(), Target: asked.GetPath(), Host: asked.GetHost(), Header: &c.header,
	}
	// The source is Envoy's own peer, whose X-Forwarded-For counts only if it is a trusted proxy.
	var err error
	if c.request.Peer, err = netip.ParseAddr(attributes.GetSource().GetAddress().GetSocketAddress().GetAddress()); err != nil {
		c.request.Peer, c.request.Vouches = caller, true
	}
	c.readBody(asked)
}

func (c *call) readBody(asked *auth.AttributeContext_HttpRequest) {
	if c.body.sent = asked.GetRawBody(); len(c.body.sent) == 0 {
		c.body.sent = []byte(asked.GetBody())
	}
	marks := c.header.Values(partialBody)
	if len(marks) == 0 && len(c.body.sent) == 0 {
		return // the filter has no with_request_body
	}
	c.request.Body, c.body.isCut = &c.body, slices.Contains(marks, "true")
	for _, text := range c.header.Values("Content-Length") {
		length, err := strconv.Atoi(text)
		c.body.isCut = c.body.isCut || err != nil || length > len(c.body.sent)
	}
}

type body struct {
	sent  []byte
	isCut bool
}

// ReadAll implements gate.Body.
func (b *body) ReadAll(most int) ([]byte, error) {
	switch {
	case len(b.sent) > most || len(b.sent) == most && b.isCut:
		return nil, gate.ErrBodyTooLarge
	case b.isCut:
		return nil, gate.ErrBodyWithheld
	}
	return b.sent, nil
}
