// Package engine decides requests. It takes a request and a time, and knows no HTTP library.
package engine

import (
	"net/netip"

	"weir/userspace/address"
	"weir/userspace/clock"
	"weir/userspace/orders"
	"weir/userspace/policy"
	"weir/userspace/runtask"
	"weir/userspace/store"
	"weir/userspace/threshold"
)

// Engine applies one policy to a store. A reload makes a new one over the same store and book.
type Engine struct {
	Policy *policy.Policy
	Store  store.Store
	Book   *orders.Book
}

// New returns an engine. A nil book stands for no orders.
func New(rules *policy.Policy, state store.Store, book *orders.Book) *Engine {
	if rules.Run.Shadow {
		rules = rules.ShadowEverything()
	}
	if book == nil {
		book = orders.NewBook(state, nil)
	}
	return &Engine{Policy: rules, Store: state, Book: book}
}

// Classify matches a request's route, so that a front door can tell which credentials and body it must read.
func (e *Engine) Classify(r *Request) policy.Class {
	if r.Pod {
		return policy.Class{Capability: e.Policy.NoCapability()}
	}
	return e.Policy.Classify(r.Method, r.Target, r.Action)
}

// NeedsPrice reports whether the request's cost is in its body.
func (e *Engine) NeedsPrice(r *Request) bool {
	return e.Policy.CountsLaunches && runtask.IsRunTask(r.Action)
}

// Price sets the Cost, and any Flaw, of a request that NeedsPrice.
func (e *Engine) Price(r *Request, body []byte) {
	var err error
	if r.Cost, err = runtask.Price(body, e.Policy.Strategies); err != nil {
		r.Flaw = err.Error()
	}
}

// Blocks reports whether requests from addr are refused whatever they are.
func (e *Engine) Blocks(addr netip.Addr) bool {
	return (e.Policy.Block.Contains(addr) || e.Book.Current().Blocks.Contains(addr)) && !e.Policy.Allow.Contains(addr)
}

// Decide answers a request and charges it.
func (e *Engine) Decide(now clock.Instant, r *Request, d *Decision) {
	e.decide(now, e.Classify(r), r, d, false)
}

// DecideAs is Decide for a request that has been classified.
func (e *Engine) DecideAs(now clock.Instant, class policy.Class, r *Request, d *Decision) {
	e.decide(now, class, r, d, false)
}

// Explain gives the answer that Decide would, and charges and counts nothing.
func (e *Engine) Explain(now clock.Instant, r *Request, d *Decision) {
	e.decide(now, e.Classify(r), r, d, true)
}

// Outcomes that need no particulars.
var (
	blockedAddress = Outcome{Verdict: Blocked, Reason: "Requests from this address are blocked."}
	malformedPath  = Outcome{Verdict: Invalid, Reason: "The path has a dot segment or a broken percent-escape."}
	noClient       = Outcome{Verdict: Unauthenticated, Reason: "The request needs exactly one valid credential."}
	unlistedClient = Outcome{Verdict: Unauthenticated, Reason: "This client is not registered for the API."}
	noState        = Outcome{Verdict: Unavailable, Reason: "The request cannot be checked right now. Try again shortly."}
)

func (e *Engine) decide(now clock.Instant, class policy.Class, r *Request, d *Decision, peek bool) {
	d.Outcome, d.Shadowed, d.At, d.Class, d.Shed, d.Err = Outcome{}, Outcome{}, now, class, false, nil
	d.Demand.Charges, d.Demand.Peek = d.Demand.Charges[:0], peek
	p := e.Policy
	hasClient := r.Principal.Client != "" || r.Principal.Org != ""
	if hasClient && (class.Kind == policy.API || class.Kind == policy.Usage) {
		p.Resolve(&r.Principal, &d.Tenant)
	} else {
		d.Tenant = policy.Tenant{}
	}

	// A shadowed refusal before the limits ends the decision too: enforced, it would have charged nothing.
	switch shadow := p.Run.Shadow; {
	case e.Blocks(r.Address):
		d.refuse(blockedAddress, shadow)
	case class.Kind == policy.Malformed:
		d.refuse(malformedPath, shadow)
	case class.Kind == policy.Token:
		if !e.countToken(r, d) && r.Flaw != "" {
			d.refuse(Outcome{Verdict: Invalid, Reason: r.Flaw}, shadow)
		}
	case p.TokenService.PenaltyCovers == policy.CoversAll && e.meetPenalty(r, d):
	case class.Kind == policy.Public:
	case r.Unverifiable:
		d.refuse(noState, shadow)
	case !hasClient && p.Unauthenticated == policy.Pass && class.Kind != policy.Usage:
	case !hasClient:
		d.refuse(noClient, shadow)
	case !d.Tenant.Known && p.Unlisted == policy.Refuse:
		d.refuse(unlistedClient, shadow)
	case class.Kind == policy.API:
		e.meetLimits(r, d)
	}
}

// countToken reports whether the request was refused.
func (e *Engine) countToken(r *Request, d *Decision) bool {
	rule := &e.Policy.Rule
	if len(rule.Thresholds) == 0 || e.Policy.Allow.Contains(r.Address) {
		return false
	}
	var penalty threshold.Penalty
	if d.Demand.Peek {
		penalty, d.Err = e.Store.PeekToken(d.At, address.KeyOf(r.Address), rule)
	} else {
		penalty, d.Err = e.Store.CountToken(d.At, address.KeyOf(r.Address), rule)
	}
	return e.applyPenalty(&penalty, d)
}

// meetPenalty reports whether the decision is over.
func (e *Engine) meetPenalty(r *Request, d *Decision) bool {
	if e.Policy.Allow.Contains(r.Address) || r.Pod {
		return false
	}
	var penalty threshold.Penalty
	penalty, d.Err = e.Store.Penalty(d.At, address.KeyOf(r.Address), e.Policy.Rule.Shadow)
	return e.applyPenalty(&penalty, d) || e.Policy.Run.Shadow && d.Shadowed.Verdict != Allow
}

func (e *Engine) applyPenalty(penalty *threshold.Penalty, d *Decision) bool {
	rule := &e.Policy.Rule
	switch now := d.At.Steady; {
	case d.Err != nil:
		return d.refuse(noState, rule.Shadow)
	case !penalty.InForce(now):
		return false
	default:
		d.Shed = penalty.Shedding(now) && !rule.Shadow
		return d.refuse(Outcome{Verdict: Penalty, Limit: penalty.Threshold, Wait: penalty.Until - max(now, penalty.Since)}, rule.Shadow)
	}
}
