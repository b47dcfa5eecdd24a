// Package dialect words refusals the way that an API's clients expect: as RFC 9457 problems, or as FedEx or AWS do.
package dialect

import (
	"cmp"
	"net/http"
	"strconv"

	"weir/userspace/clock"
	"weir/userspace/engine"
	"weir/userspace/limit"
	"weir/userspace/policy"
)

// Header gives a request's header lines by name.
type Header interface {
	Values(name string) []string
}

// Refusal is anything that weir answers in place of the upstream.
type Refusal struct {
	engine.Outcome
	Status       int  // replaces the verdict's, for a failure that is no verdict
	BadSignature bool // the credential is known, but the request does not match it
}

// Failure is a refusal that no rule made, such as a dead upstream.
func Failure(status int, reason string) *Refusal {
	verdict := engine.Invalid
	if status >= http.StatusInternalServerError {
		verdict = engine.Unavailable
	}
	return &Refusal{Outcome: engine.Outcome{Verdict: verdict, Reason: reason}, Status: status}
}

// Dialect words one policy's replies.
type Dialect struct {
	policy   *policy.Policy
	speech   *speech
	messages [][]byte // of each limit, as JSON strings
	items    [][]byte // of each limit under its own terms, for RateLimit-Policy
	penalty  []byte
}

// speech is what sets one dialect apart.
type speech struct {
	statuses [engine.Verdicts]int
	throttle func(*policy.Limit) string
	write    func(reply *Reply, d *Dialect, refusal *Refusal, request Header)
}

var plainStatuses = [engine.Verdicts]int{
	engine.Allow: http.StatusOK, engine.Throttle: http.StatusTooManyRequests, engine.Penalty: http.StatusForbidden,
	engine.Blocked: http.StatusForbidden, engine.Invalid: http.StatusBadRequest,
	engine.Unauthenticated: http.StatusUnauthorized, engine.Unavailable: http.StatusServiceUnavailable,
}

const penaltyMessage = "Too many token requests came from this address. Reuse each token until it expires."

// New returns the policy's dialect.
func New(rules *policy.Policy) *Dialect {
	speeches := map[string]*speech{policy.DialectProblem: &problem, policy.DialectFedEx: &fedex, policy.DialectAWS: &aws}
	d := &Dialect{policy: rules, speech: speeches[rules.Dialect]}
	d.penalty = appendJSON(nil, cmp.Or(rules.TokenService.Message, penaltyMessage))
	for i := range rules.Compiled {
		of := &rules.Compiled[i]
		d.messages = append(d.messages, appendJSON(nil, cmp.Or(of.Message, d.speech.throttle(of))))
		d.items = append(d.items, nil)
		if of.Terms.Shape != limit.Monthly && of.Terms.Max != limit.Unlimited {
			d.items[i] = appendPolicy(nil, clock.Instant{}, of.Name, &of.Terms)
		}
	}
	return d
}

// Status is the HTTP status of a verdict.
func (d *Dialect) Status(verdict engine.Verdict) int { return d.speech.statuses[verdict] }

// Refuse completes reply as the answer to a refused request.
func (d *Dialect) Refuse(reply *Reply, refusal *Refusal, request Header) {
	reply.Status = cmp.Or(refusal.Status, d.Status(refusal.Verdict))
	reply.Add("Cache-Control", "no-store")
	if seconds := refusal.RetryAfter(); seconds > 0 && d.policy.Hints {
		reply.addNumber("Retry-After", seconds)
	}
	if refusal.Limit != "" && d.policy.Hints {
		reply.Add("X-Weir-Limit", refusal.Limit)
	}
	if identity := &d.policy.Identity; reply.Status == http.StatusUnauthorized && (identity.OAuth != nil || identity.JWT != nil) {
		reply.Add("Www-Authenticate", "Bearer")
	}
	d.speech.write(reply, d, refusal, request)
}

// appendMessage appends a refusal's text as a JSON string.
func (d *Dialect) appendMessage(body []byte, refusal *Refusal) []byte {
	switch {
	case refusal.Reason != "":
		return appendJSON(body, refusal.Reason)
	case refusal.Charge != nil:
		return append(body, d.messages[refusal.Charge.Index]...)
	}
	return append(body, d.penalty...)
}

// Allowances adds the RateLimit fields of draft-ietf-httpapi-ratelimit-headers, an item for each limit that is
// enforced and finite.
func (d *Dialect) Allowances(reply *Reply, now clock.Instant, charges []limit.Charge) {
	if !d.policy.Hints {
		return
	}
	text := reply.text
	for i := range charges {
		charge := &charges[i]
		if !isAdvertised(charge) {
			continue
		}
		text = separate(text, reply)
		if item := d.items[charge.Index]; item != nil && charge.Terms == d.policy.Compiled[charge.Index].Terms {
			text = append(text, item...)
		} else {
			text = appendPolicy(text, now, charge.Limit, &charge.Terms)
		}
	}
	if len(text) == len(reply.text) {
		return
	}
	reply.endField("Ratelimit-Policy", text)
	for i := range charges {
		if charge := &charges[i]; isAdvertised(charge) {
			// A client may take t for the time to wait, so a bucket without room gives that, not the time until it is full.
			reset := int64((cmp.Or(charge.Wait, charge.Reset) + clock.Second - 1) / clock.Second)
			text = appendItem(separate(text, reply), charge.Limit, 'r', charge.Remaining(), 't', reset)
		}
	}
	reply.endField("Ratelimit", text)
}

func isAdvertised(charge *limit.Charge) bool {
	return !charge.Shadow && charge.Terms.Max != limit.Unlimited
}

// separate puts a comma after the items that text has beyond the reply's finished fields.
func separate(text []byte, reply *Reply) []byte {
	if len(text) > len(reply.text) {
		return append(text, ", "...)
	}
	return text
}

func appendPolicy(text []byte, now clock.Instant, name string, terms *limit.Terms) []byte {
	return appendItem(text, name, 'q', terms.Max, 'w', terms.Span(now).CeilSeconds())
}

// appendItem need not escape the name: the policy allows none that would need it.
func appendItem(text []byte, name string, firstKey byte, first int64, secondKey byte, second int64) []byte {
	text = append(append(text, '"'), name...)
	text = strconv.AppendInt(append(text, '"', ';', firstKey, '='), first, 10)
	return strconv.AppendInt(append(text, ';', secondKey, '='), second, 10)
}
