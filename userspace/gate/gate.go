// Package gate is the step that all front doors share: it finds a request's sender and client, has the engine decide,
// and words the answer. It serves no socket, so every door gives the same answers.
package gate

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"sync/atomic"
	"time"
	"unicode"

	"golang.org/x/time/rate"

	"weir/userspace/address"
	"weir/userspace/clock"
	"weir/userspace/dialect"
	"weir/userspace/engine"
	"weir/userspace/identity"
	"weir/userspace/policy"
	"weir/userspace/runtask"
	"weir/userspace/sigv4"
)

// Rules is one policy, ready to use. A request is handled under one Rules from start to end.
type Rules struct {
	*engine.Engine
	Identity identity.Source
	Dialect  *dialect.Dialect
}

// NewRules gathers what a gate needs of a policy.
func NewRules(decider *engine.Engine, source identity.Source) *Rules {
	return &Rules{Engine: decider, Identity: source, Dialect: dialect.New(decider.Policy)}
}

// Observer hears of every decision. It must keep nothing that it is shown.
type Observer interface {
	Observe(d *engine.Decision, took time.Duration)
}

// Recorder calls decide, which fills d, and records the decision; it may hold a lock over both to keep their order.
type Recorder interface {
	Record(r *engine.Request, d *engine.Decision, decide func())
}

// Gate admits requests. Set its fields before the first one.
type Gate struct {
	Now      func() clock.Instant
	Log      *slog.Logger
	Observer Observer // may be nil
	Recorder Recorder // may be nil

	rules                          atomic.Pointer[Rules]
	balancerWarning, outageWarning rate.Sometimes
	grantWarning, checkWarning     rate.Sometimes
}

// New returns a gate under rules.
func New(rules *Rules, now func() clock.Instant, log *slog.Logger) *Gate {
	g := &Gate{Now: now, Log: log}
	g.balancerWarning.Interval, g.outageWarning.Interval, g.grantWarning.Interval = time.Minute, 10*time.Second, time.Minute
	g.checkWarning.Interval = time.Minute
	g.Use(rules)
	return g
}

// Use puts rules in force for requests from now on.
func (g *Gate) Use(rules *Rules) { g.rules.Store(rules) }

// Rules returns the rules in force.
func (g *Gate) Rules() *Rules { return g.rules.Load() }

// Body gives a request's body.
type Body interface {
	// ReadAll returns all of it, or ErrBodyTooLarge if that is more than most bytes.
	ReadAll(most int) ([]byte, error)
}

// What a Body can fail with.
var (
	ErrBodyTooLarge = errors.New("the request's body is too large")
	ErrBodyWithheld = errors.New("the front proxy did not send weir the request's whole body, so the request cannot be verified or costed")
)

// Request is a request as a front door sees it. The gate keeps none of its strings.
type Request struct {
	Peer      netip.Addr // who connected; the source in a PROXY header; loopback for a Unix socket
	Vouches   bool       // believe the peer's X-Forwarded-For even if it is not in trusted_proxies
	FromFront bool       // the peer is one of front_proxies

	Method, Target, Host string
	Header               identity.Header
	Body                 Body // nil if the door cannot see it
}

// Ruling is the gate's answer. Reuse one, and admitting allocates next to nothing.
type Ruling struct {
	Rules    *Rules
	Request  engine.Request
	Decision engine.Decision
	// Reply is the whole answer if Forward is false, and otherwise fields to add to the upstream's.
	Reply   dialect.Reply
	Forward bool

	client      string // that a token request names
	credentials identity.Request
	unverified  error
	refusal     dialect.Refusal
}

// Admit decides a request under the rules in force.
func (g *Gate) Admit(r *Request, out *Ruling) { g.AdmitUnder(g.Rules(), r, out) }

// AdmitUnder is Admit for a door that has already consulted rules.
func (g *Gate) AdmitUnder(rules *Rules, r *Request, out *Ruling) {
	out.Rules, out.client, out.unverified = rules, "", nil
	request := &out.Request
	*request = engine.Request{Address: address.Plain(r.Peer), Method: r.Method, Target: r.Target}
	vouched := r.Vouches || rules.Policy.TrustedProxies.Contains(r.Peer)
	if vouched {
		request.Address = address.Forwarded(r.Peer, r.Header.Values("X-Forwarded-For"), rules.Policy.TrustedProxies)
	}
	actions := r.Header.Values("X-Amz-Target")
	if len(actions) > 0 {
		request.Action = actions[0]
	}
	class := rules.Classify(request)
	switch {
	case rules.Blocks(request.Address) && !rules.Policy.Run.Shadow: // not worth reading a body for
	case class.Kind == policy.Token && rules.Policy.Identity.OAuth != nil && r.Body != nil:
		out.nameClient(r)
	case class.Kind == policy.API || class.Kind == policy.Usage:
		g.identify(r, out)
		if len(actions) > 1 {
			request.Flaw = "The request has more than one X-Amz-Target."
		}
	}
	g.Decide(class, out)
	if out.Decision.Verdict == engine.Penalty && !vouched && len(r.Header.Values("X-Forwarded-For")) > 0 {
		g.balancerWarning.Do(func() {
			g.Log.Warn("a penalised peer sends X-Forwarded-For; if it is your load balancer, list it in addresses.trusted_proxies", "peer", r.Peer)
		})
	}
	g.answer(r.Header, out)
}

func (out *Ruling) nameClient(r *Request) {
	body, err := r.Body.ReadAll(identity.MaxTokenRequest)
	if err == nil {
		out.client, err = identity.NamedClient(&out.Rules.Policy.Identity, r.Target, r.Header, body)
	}
	if err != nil {
		out.Request.Flaw = sentence(err)
	}
}

func (g *Gate) identify(r *Request, out *Ruling) {
	rules, request := out.Rules, &out.Request
	out.credentials = identity.Request{Method: r.Method, Target: r.Target, Host: r.Host, Header: r.Header, FromFront: r.FromFront}
	signed := rules.Identity.NeedsBody(r.Header)
	if signed {
		if out.credentials.Body, out.unverified = readBody(r.Body); out.unverified != nil {
			return
		}
	}
	var who identity.Identity
	if who, out.unverified = rules.Identity.Identify(g.Now(), &out.credentials); out.unverified != nil {
		request.Unverifiable = errors.As(out.unverified, new(identity.Outage))
		return
	}
	request.Principal, request.Region = who.Principal, who.Region
	if !rules.NeedsPrice(request) {
		return
	}
	body, err := out.credentials.Body, error(nil)
	if !signed {
		body, err = readBody(r.Body)
	}
	if rules.Price(request, body); err != nil {
		request.Flaw = sentence(err)
	}
}

func readBody(body Body) ([]byte, error) {
	if body == nil {
		return nil, ErrBodyWithheld
	}
	return body.ReadAll(runtask.MaxBody)
}

// Decide has the engine decide out.Request under out.Rules, and tells the observer and the recorder. A door whose
// requests are not HTTP calls it in place of Admit.
func (g *Gate) Decide(class policy.Class, out *Ruling) {
	decision := &out.Decision
	if g.Recorder == nil {
		out.Rules.DecideAs(g.Now(), class, &out.Request, decision)
	} else {
		g.Recorder.Record(&out.Request, decision, func() { out.Rules.DecideAs(g.Now(), class, &out.Request, decision) })
	}
	if g.Observer != nil {
		g.Observer.Observe(decision, (g.Now().Steady - decision.At.Steady).Duration())
	}
	if decision.Err != nil {
		g.warnOfOutage(decision.Err)
	} else if out.Request.Unverifiable {
		g.warnOfOutage(out.unverified)
	}
}

func (g *Gate) warnOfOutage(err error) {
	g.outageWarning.Do(func() { g.Log.Error("requests cannot be decided", "error", err) })
}

func (g *Gate) answer(header identity.Header, out *Ruling) {
	decision, speech := &out.Decision, out.Rules.Dialect
	out.Reply.Reset()
	speech.Allowances(&out.Reply, decision.At, decision.Demand.Charges)
	out.Forward = decision.Verdict == engine.Allow
	if out.Forward {
		if decision.Class.Kind == policy.Usage && decision.HasTenant() {
			out.Forward = false
			g.reportUsage(header, out)
		}
		return
	}
	refusal := &out.refusal
	*refusal = dialect.Refusal{Outcome: decision.Outcome}
	if why := out.unverified; decision.Verdict == engine.Unauthenticated && why != nil {
		refusal.Reason = sentence(why)
		refusal.BadSignature = errors.Is(why, sigv4.ErrSignature) || errors.Is(why, sigv4.ErrSkew)
		if errors.Is(why, ErrBodyTooLarge) {
			refusal.Verdict, refusal.Status = engine.Invalid, http.StatusRequestEntityTooLarge
		}
	}
	speech.Refuse(&out.Reply, refusal, header)
}

// Fail replaces the ruling's answer with a failure that no rule made.
func (out *Ruling) Fail(header identity.Header, status int, reason string) {
	out.Forward = false
	out.Reply.Reset()
	out.Rules.Dialect.Refuse(&out.Reply, dialect.Failure(status, reason), header)
}

// sentence words an error for a client.
func sentence(err error) string {
	text := []rune(err.Error())
	if text[len(text)-1] == '.' {
		return string(text)
	}
	return fmt.Sprintf("%c%s.", unicode.ToUpper(text[0]), string(text[1:]))
}
