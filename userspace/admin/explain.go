package admin

import (
	"cmp"
	"fmt"
	"net/netip"
	"net/url"
	"strings"

	"weir/userspace/address"
	"weir/userspace/engine"
	"weir/userspace/gate"
	"weir/userspace/limit"
	"weir/userspace/policy"
)

// Question is a request to explain. Its client, and what a credential would say of it, are taken as verified.
type Question struct {
	IP      string `json:"ip,omitempty"`
	Method  string `json:"method,omitempty"`
	Path    string `json:"path,omitempty"`
	Client  string `json:"client,omitempty"`
	Org     string `json:"org,omitempty"`
	Project string `json:"project,omitempty"`
	Plan    string `json:"plan,omitempty"`
	Region  string `json:"region,omitempty"`
	Action  string `json:"action,omitempty"`
	Body    string `json:"body,omitempty"`
	Pod     bool   `json:"pod,omitempty"`
}

// Answer is a verdict with its cause.
type Answer struct {
	Verdict    string `json:"verdict"`
	Status     int    `json:"status,omitempty"`
	Limit      string `json:"limit,omitempty"`
	RetryAfter int64  `json:"retry_after,omitempty"`
	Why        string `json:"why"`
}

// Explanation is what a request would get now.
type Explanation struct {
	Answer
	Shadowed   *Answer  `json:"shadowed,omitempty"` // the refusal that shadow mode would hold back
	Route      string   `json:"route"`              // api, token, public, usage or malformed
	Capability string   `json:"capability,omitempty"`
	Org        string   `json:"org,omitempty"`
	Project    string   `json:"project,omitempty"`
	Plan       string   `json:"plan,omitempty"`
	Limits     []Claim  `json:"limits"`
	Penalty    *Penalty `json:"penalty,omitempty"` // the address's, whether or not it touches this request
	Notes      []string `json:"notes,omitempty"`
}

// Claim is what the request would ask of one limit.
type Claim struct {
	Usage
	Cost    int64  `json:"cost"`
	HasRoom bool   `json:"has_room"`
	Shadow  bool   `json:"shadow"`
	Source  string `json:"source"` // of the figures: limit, plan, policy override or operator override
}

var routeNames = map[policy.Kind]string{
	policy.API: "api", policy.Malformed: "malformed", policy.Token: "token", policy.Public: "public", policy.Usage: "usage",
}

func (q *Question) request(rules *gate.Rules) (*engine.Request, error) {
	request := &engine.Request{Method: cmp.Or(strings.ToUpper(q.Method), "GET"), Target: q.Path, Action: q.Action, Pod: q.Pod, Region: q.Region}
	if q.Action != "" {
		request.Method, request.Target = cmp.Or(strings.ToUpper(q.Method), "POST"), cmp.Or(q.Path, "/")
	}
	if whole, err := url.Parse(q.Path); err == nil && whole.Scheme != "" && whole.Host != "" {
		request.Target = whole.RequestURI()
	}
	if !q.Pod && !strings.HasPrefix(request.Target, "/") {
		return nil, invalid("give a path that begins with /, an action or a pod")
	}
	if q.IP != "" {
		addr, err := netip.ParseAddr(strings.TrimSpace(q.IP))
		if err != nil {
			return nil, invalid("%q is not an IP address", q.IP)
		}
		request.Address = address.Plain(addr)
	}
	who := policy.Principal{Client: rules.Policy.Identity.ClientID(q.Client), Org: q.Org, Project: q.Project, Plan: q.Plan}
	if org := limit.ParseName(q.Org); org.OfClient && who.Client == "" {
		who = policy.Principal{Client: rules.Policy.Identity.ClientID(org.Text), Plan: q.Plan}
	}
	if who.Org == "" && who.Project != "" {
		return nil, invalid("a project needs its organization")
	}
	for _, name := range []string{who.Client, who.Org, who.Project, q.Region} {
		if err := policy.CheckName(name); name != "" && err != nil {
			return nil, invalid("%q: %w", name, err)
		}
	}
	if _, err := rules.Policy.Plans.Find("plan", q.Plan); q.Plan != "" && err != nil {
		return nil, invalid("%w", err)
	}
	if request.Principal = who; rules.NeedsPrice(request) {
		rules.Price(request, []byte(cmp.Or(q.Body, "{}")))
	}
	return request, nil
}

func (s *Service) explain(_ string, question Question) (Explanation, error) {
	rules, now := s.Rules(), s.Now()
	request, err := question.request(rules)
	if err != nil {
		return Explanation{}, err
	}
	var d engine.Decision
	rules.Explain(now, request, &d)
	out := Explanation{Answer: answer(rules, &d, &d.Outcome), Route: routeNames[d.Class.Kind], Capability: d.Class.Capability.Name, Limits: []Claim{}}
	if d.Shadowed.Verdict != engine.Allow {
		out.Shadowed, out.Why = new(answer(rules, &d, &d.Shadowed)), "Shadow mode lets it through."
	}
	if d.HasTenant() {
		if out.Org = d.Tenant.Org.String(); d.Tenant.Project.Text != "" {
			out.Project = d.Tenant.Project.String()
		}
		if d.Tenant.Plan != nil {
			out.Plan = d.Tenant.Plan.Name
		}
	}
	var keyed limit.By
	for i := range d.Demand.Charges {
		charge := &d.Demand.Charges[i]
		keyed |= charge.By
		out.Limits = append(out.Limits, claimOf(rules.Policy, &d, charge))
	}
	if keyed&limit.ByProject != 0 && out.Project == "" {
		out.Notes = append(out.Notes, "no project or client was given, so limits keyed by project show nobody's counter")
	}
	if keyed&limit.ByRegion != 0 && request.Region == "" {
		out.Notes = append(out.Notes, "no region was given, so limits keyed by region show the counter of requests that have none")
	}
	if !request.Address.IsValid() {
		out.Notes = append(out.Notes, "no IP address was given, so blocks, penalties and limits keyed by address were not looked at")
		return out, nil
	}
	out.Notes = append(out.Notes, s.blocksOver(netip.PrefixFrom(request.Address, request.Address.BitLen()))...)
	// A store that fails here has failed the decision too, if the penalty mattered to it.
	if penalty, _ := rules.Store.Penalty(now, address.KeyOf(request.Address), true); penalty.InForce(now.Steady) {
		out.Penalty = new(describePenalty(rules.Policy, now, &penalty, s.guarded()))
	}
	return out, nil
}

func answer(rules *gate.Rules, d *engine.Decision, outcome *engine.Outcome) Answer {
	out := Answer{Verdict: outcome.Verdict.String(), Limit: outcome.Limit, RetryAfter: outcome.RetryAfter(), Why: outcome.Reason}
	if outcome.Verdict != engine.Allow {
		out.Status = rules.Dialect.Status(outcome.Verdict)
	}
	switch charge := outcome.Charge; {
	case outcome.Verdict == engine.Unavailable && d.Err != nil:
		out.Why = fmt.Sprintf("The store fails: %v.", d.Err)
	case outcome.Verdict == engine.Throttle && charge != nil:
		out.Why = fmt.Sprintf("%s has %d of %d used, and the request costs %d.", charge.Limit, charge.Used, charge.Terms.Max, charge.Cost)
	case outcome.Verdict == engine.Penalty:
		out.Why = fmt.Sprintf("The address's token requests violate the threshold %s.", outcome.Limit)
	case outcome.Verdict != engine.Allow:
	case d.Class.Kind == policy.Token:
		out.Why = "It is a token request, and violates no threshold."
	case d.Class.Kind != policy.API:
		out.Why = "The route is free."
	case len(d.Demand.Charges) == 0:
		out.Why = "No limit applies to it."
	default:
		out.Why = "Every limit that applies has room."
	}
	return out
}

func claimOf(rules *policy.Policy, d *engine.Decision, charge *limit.Charge) Claim {
	subject, key := &d.Demand.Subject, limit.Key{Limit: charge.Limit}
	if charge.By&limit.ByOrg != 0 {
		key.Org = subject.Org
	}
	if charge.By&limit.ByProject != 0 && subject.Project.Text != "" {
		key.Project = subject.Project
	}
	if charge.By&limit.ByCapability != 0 {
		key.Capability = subject.Capability
	}
	if charge.By&limit.ByRegion != 0 {
		key.Region = subject.Region
	}
	if charge.By&limit.ByAddress != 0 {
		key.Address = subject.Address
	}
	claim := Claim{
		Usage: usageOf(d.At, &key, charge.Used, charge.Terms.Max, charge.Reset),
		Cost:  charge.Cost, HasRoom: charge.HasRoom(), Shadow: charge.Shadow, Source: "limit",
	}
	of := &rules.Compiled[charge.Index]
	var listed limit.Terms
	d.Tenant.Terms(of, &listed)
	planned := of.Terms
	if d.Tenant.Plan != nil {
		d.Tenant.Plan.Overrides.Apply(of.Index, &planned)
	}
	differs := func(terms limit.Terms) bool {
		return terms.Max != charge.Terms.Max || terms.Refill != charge.Terms.Refill
	}
	switch {
	case differs(listed):
		claim.Source = "operator override"
	case differs(planned):
		claim.Source = "policy override"
	case differs(of.Terms):
		claim.Source = "plan"
	}
	return claim
}
