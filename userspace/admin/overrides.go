package admin

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"weir/userspace/audit"
	"weir/userspace/clock"
	"weir/userspace/limit"
	"weir/userspace/orders"
	"weir/userspace/policy"
)

// Max is a JSON number, or the string "unlimited".
type Max policy.Max

// MarshalJSON implements json.Marshaler.
func (m Max) MarshalJSON() ([]byte, error) {
	if m == limit.Unlimited {
		return json.Marshal(policy.Max(m))
	}
	return json.Marshal(int64(m))
}

// UnmarshalJSON implements json.Unmarshaler.
func (m *Max) UnmarshalJSON(text []byte) error {
	return (*policy.Max)(m).UnmarshalText([]byte(strings.Trim(string(text), `"`)))
}

// OverrideChange asks for an override or, without figures, for the end of one.
type OverrideChange struct {
	Limit string `json:"limit"`
	Tenant
	Max    *Max         `json:"max,omitempty"`
	Refill *policy.Rate `json:"refill,omitempty"`
	For    string       `json:"for,omitempty"`
	Reason string       `json:"reason,omitempty"`
}

// Override is a tenant's figures for a limit, as an operator gave them.
type Override struct {
	Limit   string       `json:"limit"`
	Org     string       `json:"org"`
	Project string       `json:"project,omitempty"`
	Max     *Max         `json:"max,omitempty"`
	Refill  *policy.Rate `json:"refill,omitempty"`
	Term
}

func overrideOf(now clock.Instant, order *orders.Order) Override {
	given := order.Override
	return Override{given.Limit, given.Org, given.Project, (*Max)(given.Max), given.Refill, termOf(now, order)}
}

// Target words whose limit it is.
func (o *Override) Target() string {
	if o.Project == "" {
		return fmt.Sprintf("%s of %q", o.Limit, o.Org)
	}
	return fmt.Sprintf("%s of project %q of %q", o.Limit, o.Project, o.Org)
}

// Figures words what it sets.
func (o *Override) Figures() string {
	var parts []string
	if o.Max != nil {
		parts = append(parts, "max "+policy.Max(*o.Max).String())
	}
	if o.Refill != nil {
		parts = append(parts, "refill "+o.Refill.String())
	}
	return strings.Join(parts, ", ")
}

func (s *Service) overrides() ([]Override, error) {
	current, err := s.stored()
	rules, now, overrides := s.Rules().Policy, s.Now(), []Override{}
	for _, order := range current.All {
		if order.Override == nil {
			continue
		}
		shown := overrideOf(now, &order)
		if _, gone := rules.FindLimit(shown.Limit); gone != nil {
			shown.Notes = []string{"the policy no longer has this limit"}
		}
		overrides = append(overrides, shown)
	}
	slices.SortFunc(overrides, func(a, b Override) int {
		return cmp.Or(cmp.Compare(a.Org, b.Org), cmp.Compare(a.Project, b.Project), cmp.Compare(a.Limit, b.Limit))
	})
	return overrides, err
}

// scope resolves the tenant. A client stands for its project if the limit is keyed by project, else for its
// organization. of is nil if the policy lacks the limit.
func (c *OverrideChange) scope(rules *policy.Policy, of *policy.Limit) error {
	if c.Org == "" && c.Client == "" {
		return invalid("an override needs an organization or a client")
	}
	if err := c.resolve(rules); err != nil {
		return err
	}
	byProject := of != nil && of.By&limit.ByProject != 0
	if c.Client != "" && !byProject || c.Project == c.Org && limit.ParseName(c.Org).OfClient {
		c.Project = ""
	}
	return nil
}

func (s *Service) override(actor string, asked OverrideChange) (Override, error) {
	rules, now := s.Rules(), s.Now()
	of, err := rules.Policy.FindLimit(asked.Limit)
	if err != nil {
		return Override{}, invalid("%w", err)
	}
	if err := asked.scope(rules.Policy, of); err != nil {
		return Override{}, err
	}
	if err := asked.checkReachable(rules.Policy); err != nil {
		return Override{}, err
	}
	figures := policy.Figures{Max: (*policy.Max)(asked.Max), Refill: asked.Refill}
	tenant := rules.Policy.Tenant(limit.ParseName(asked.Org), limit.ParseName(asked.Project))
	var listed limit.Terms
	tenant.Terms(of, &listed)
	if err := of.CheckOverride(figures, listed, asked.Project != ""); err != nil {
		return Override{}, invalid("%w", err)
	}
	order := orders.Order{Reason: asked.Reason, Override: &orders.Override{Limit: of.Name, Org: asked.Org, Project: asked.Project, Figures: figures}}
	if order.Expires, err = expiry(now, asked.For); err != nil {
		return Override{}, err
	}
	result := overrideOf(now, &order)
	replaced, err := s.put(audit.Entry{Actor: actor, Action: "override", Target: result.Target(), Detail: result.Figures() + " " + result.Lasts()}, order)
	if err != nil {
		return Override{}, err
	}
	if replaced != nil {
		before := overrideOf(now, replaced)
		result.Notes = append(result.Notes, fmt.Sprintf("it replaces %s %s", before.Figures(), before.Lasts()))
	}
	if asked.Project == "" && s.projectsDiffer(asked.Org, of) {
		result.Notes = append(result.Notes, "projects with figures of their own for this limit keep them")
	}
	if !s.hasCounters(tenant.Org) {
		result.Notes = append(result.Notes, fmt.Sprintf("%q has used nothing lately: check its spelling", asked.Org))
	}
	return result, nil
}

func (s *Service) hasCounters(org limit.Name) (found bool) {
	err := s.Rules().Store.Counters(s.Now(), &org, func(limit.Key, limit.Counter) bool {
		found = true
		return false
	})
	return found || err != nil
}

// projectsDiffer reports whether the policy or an operator gives a project of org its own figures for a limit.
func (s *Service) projectsDiffer(org string, of *policy.Limit) bool {
	rules := s.Rules()
	for _, entry := range rules.Policy.Organizations {
		for _, project := range entry.Value.Projects {
			if entry.Name == org && slices.ContainsFunc(project.Value.Overrides, func(figures policy.Entry[policy.Figures]) bool {
				return strings.EqualFold(figures.Name, of.Name)
			}) {
				return true
			}
		}
	}
	return slices.ContainsFunc(rules.Book.Current().All, func(order orders.Order) bool {
		given := order.Override
		return given != nil && given.Org == org && given.Project != "" && strings.EqualFold(given.Limit, of.Name)
	})
}

// removeOverride also removes one whose limit or tenant has left the policy.
func (s *Service) removeOverride(actor string, asked OverrideChange) (Override, error) {
	if asked.Max != nil || asked.Refill != nil || asked.For != "" {
		return Override{}, invalid("removing an override takes no max, refill or for")
	}
	rules := s.Rules().Policy
	of, _ := rules.FindLimit(asked.Limit)
	if err := asked.scope(rules, of); err != nil {
		return Override{}, err
	}
	current, err := s.stored()
	wanted := orders.Order{Override: &orders.Override{Limit: asked.Limit, Org: asked.Org, Project: asked.Project}}
	order := current.Find(wanted)
	if order == nil {
		missing := overrideOf(s.Now(), &wanted)
		return Override{}, cmp.Or(err, notFound("no operator has overridden %s; `weir override` lists those in force", missing.Target()))
	}
	result := overrideOf(s.Now(), order)
	entry := audit.Entry{Actor: actor, Action: "remove-override", Target: result.Target(), Detail: "was " + result.Figures(), Reason: asked.Reason}
	return result, s.withdraw(entry, *order)
}
