package engine

import (
	"net/netip"

	"weir/userspace/clock"
	"weir/userspace/limit"
	"weir/userspace/policy"
	"weir/userspace/runtask"
)

// Request is what every front door, and replay, reduces a request to.
type Request struct {
	Address netip.Addr
	Method  string
	Target  string // the raw path and query
	Action  string // the X-Amz-Target header
	Pod     bool   // a Fargate pod, in place of the three above

	Principal policy.Principal // verified; no Client and no Org if there is none
	Region    string
	// Unverifiable: an outage kept its credential from being checked.
	Unverifiable bool

	Cost runtask.Cost // of a RunTask call; see Engine.Price
	// Flaw, if set, is why the request can never pass, in words for the client.
	Flaw string
}

// Verdict is the answer to a request.
type Verdict uint8

// The verdicts.
const (
	Allow Verdict = iota
	Throttle
	Penalty
	Blocked
	Invalid
	Unauthenticated
	Unavailable // the state could not be read or written
	Verdicts    = iota
)

var verdictNames = [Verdicts]string{"allow", "throttle", "penalty", "blocked", "invalid", "unauthenticated", "unavailable"}

func (v Verdict) String() string { return verdictNames[v] }

// MarshalText implements encoding.TextMarshaler.
func (v Verdict) MarshalText() ([]byte, error) { return []byte(v.String()), nil }

// Outcome is a verdict with its cause. The zero Outcome allows.
type Outcome struct {
	Verdict Verdict
	Limit   string        // the limit or threshold that refused, if one did
	Charge  *limit.Charge // that limit's, within the decision's Demand
	Wait    clock.Micros  // for Throttle and Penalty
	Reason  string        // for the other refusals, in words for the client
}

// RetryAfter is the wait in whole seconds, or 0 for a verdict that waiting does not change.
func (o *Outcome) RetryAfter() int64 {
	if o.Verdict != Throttle && o.Verdict != Penalty {
		return 0
	}
	return o.Wait.CeilSeconds()
}

// Decision is the engine's answer. Reuse one, and deciding allocates nothing.
type Decision struct {
	Outcome
	// Shadowed is the refusal that shadow mode held back from an allowed request, or the zero Outcome.
	Shadowed Outcome
	At       clock.Instant
	Class    policy.Class
	Tenant   policy.Tenant // its Org is nameless if the request had no tenant
	Demand   limit.Demand  // the limits that applied, with their answers
	Shed     bool          // the sender floods: close its connection
	Err      error         // the cause of Unavailable, for the log
}

// HasTenant reports whether the request was traced to a tenant.
func (d *Decision) HasTenant() bool { return d.Tenant.Org.Text != "" }

// refuse records a refusal, and reports whether it is real, and so final.
func (d *Decision) refuse(outcome Outcome, shadow bool) bool {
	if !shadow {
		d.Outcome, d.Shadowed = outcome, Outcome{}
	} else if d.Shadowed.Verdict == Allow {
		d.Shadowed = outcome
	}
	return !shadow
}
