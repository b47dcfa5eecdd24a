package policy

import (
	"errors"
	"fmt"
	"slices"

	"weir/userspace/limit"
)

// Counts is what a limit counts.
type Counts uint8

// What limits count.
const (
	Requests Counts = iota
	RunTaskCalls
	OnDemandLaunches
	SpotLaunches
)

var (
	countsByName = map[string]Counts{"runtask-calls": RunTaskCalls, "ondemand-launches": OnDemandLaunches, "spot-launches": SpotLaunches}
	partsByName  = map[string]limit.By{
		"org": limit.ByOrg, "project": limit.ByOrg | limit.ByProject,
		"capability": limit.ByCapability, "region": limit.ByRegion, "address": limit.ByAddress,
	}
)

// Limit is a compiled limit, with the terms of a tenant that has no plan.
type Limit struct {
	Name          string
	Index         int
	By            limit.By
	Counts        Counts
	Always        bool
	Shadow        bool
	Restricted    bool // to some capabilities
	Terms         limit.Terms
	Message, Code string
}

// Overrides replace limits' figures, by Limit.Index. Nil replaces none.
type Overrides []Figures

// Apply puts the figures for one limit into terms.
func (o Overrides) Apply(index int, terms *limit.Terms) {
	if o != nil {
		o[index].Apply(terms)
	}
}

// Apply puts the figures that are set into terms.
func (f Figures) Apply(terms *limit.Terms) {
	if f.Max != nil {
		terms.Max = int64(*f.Max)
	}
	if f.Refill != nil && terms.Shape == limit.Bucket {
		terms.Refill = limit.Rate(*f.Refill)
	}
}

// FindLimit returns a limit by name, in any letter case, or an error that suggests one.
func (p *Policy) FindLimit(name string) (*Limit, error) {
	index, err := p.Limits.Find("limit", name)
	if err != nil {
		return nil, err
	}
	return &p.Compiled[index], nil
}

// CheckOverride says why figures cannot replace terms of the limit, for a project or else for an organization.
func (l *Limit) CheckOverride(figures Figures, terms limit.Terms, ofProject bool) error {
	switch {
	case figures.Max == nil && figures.Refill == nil:
		return fmt.Errorf("the override of %q changes nothing: give max or refill", l.Name)
	case figures.Refill != nil && l.Terms.Shape != limit.Bucket:
		return fmt.Errorf("%q is not a bucket, so it has no refill", l.Name)
	case ofProject && l.By&limit.ByProject == 0:
		return fmt.Errorf("%q is not keyed by project, so a project cannot override it: override it for the organization", l.Name)
	}
	figures.Apply(&terms)
	return checkExact(terms)
}

func checkExact(terms limit.Terms) error {
	if terms.Shape == limit.Bucket && terms.Max != limit.Unlimited && terms.Max > limit.MaxParts/int64(terms.Refill.Per) {
		return fmt.Errorf("a bucket that refills at %s can hold at most %d: lower max, round the refill, or use a quota",
			Rate(terms.Refill), limit.MaxParts/int64(terms.Refill.Per))
	}
	return nil
}

func (c *compiler) limits() {
	labels(c, place{"limits"}, "limit", c.Limits)
	if len(c.Limits) > limit.MaxCharges {
		c.fail(place{"limits"}, "there are %d limits: the most is %d", len(c.Limits), limit.MaxCharges)
	}
	c.Compiled = make([]Limit, len(c.Limits))
	for i, named := range c.Limits {
		entry, at, compiled := named.Value, place{"limits", named.Name}, &c.Compiled[i]
		*compiled = Limit{
			Name: named.Name, Index: i, Counts: countsByName[entry.Counts], Always: entry.Charge == "always",
			Shadow: entry.Shadow, Restricted: entry.Only != nil, Message: entry.Message, Code: entry.Code,
		}
		for _, part := range entry.By {
			compiled.By |= partsByName[part]
		}
		var err error
		if compiled.Terms, err = entry.terms(); err != nil {
			c.fail(at, "limit %q: %v", named.Name, err)
		}
		c.CountsLaunches = c.CountsLaunches || compiled.Counts != Requests
		for _, capability := range c.reach(at, entry, compiled.By) {
			if !slices.Contains(capability.Limits, compiled) {
				capability.Limits = append(capability.Limits, compiled)
			}
		}
	}
}

func (e *LimitEntry) terms() (limit.Terms, error) {
	var shapes []limit.Terms
	if e.Quota != nil {
		shapes = append(shapes, limit.Terms{Shape: limit.Daily, Max: int64(e.Quota.Max)})
		if e.Quota.Per == "month" {
			shapes[0].Shape = limit.Monthly
		}
	}
	if e.Window != nil {
		shapes = append(shapes, limit.Terms{Shape: limit.Window, Max: int64(e.Window.Max), Per: e.Window.Per.Micros()})
	}
	if e.Bucket != nil {
		shapes = append(shapes, limit.Terms{Shape: limit.Bucket, Max: int64(e.Bucket.Max), Refill: limit.Rate(e.Bucket.Refill)})
	}
	if len(shapes) != 1 {
		return limit.Terms{}, errors.New("give exactly one of quota, window and bucket")
	}
	return shapes[0], checkExact(shapes[0])
}

// reach returns the capabilities whose requests a limit applies to.
func (c *compiler) reach(at place, entry LimitEntry, by limit.By) []*Capability {
	switch {
	case entry.Only == nil && by&limit.ByCapability == 0:
		return c.capabilities
	case entry.Only == nil && len(c.Capabilities) == 0:
		c.fail(at.in("by"), "the limit is keyed by capability, and the policy has none")
	case entry.Only == nil:
		return c.capabilities[:len(c.Capabilities)]
	case len(entry.Only) == 0:
		c.fail(at.in("only"), "only lists nothing, so the limit would never apply: name a capability or remove the key")
	}
	var reached []*Capability
	for i, name := range entry.Only {
		if index, err := c.Capabilities.Find("capability", name); err != nil {
			c.fail(at.in("only", i), "%v", err)
		} else {
			reached = append(reached, c.capabilities[index])
		}
	}
	return reached
}

// overrides compiles entries that apply on top of the layers beneath them.
func (c *compiler) overrides(at place, entries Named[Figures], ofProject bool, beneath ...Overrides) Overrides {
	if len(entries) == 0 {
		return nil
	}
	overrides := make(Overrides, len(c.Compiled))
	for _, entry := range entries {
		target, err := c.FindLimit(entry.Name)
		if err == nil && overrides[target.Index] != (Figures{}) {
			err = fmt.Errorf("%q is overridden twice", target.Name)
		}
		if err == nil {
			terms := target.Terms
			for _, layer := range beneath {
				layer.Apply(target.Index, &terms)
			}
			overrides[target.Index], err = entry.Value, target.CheckOverride(entry.Value, terms, ofProject)
		}
		if err != nil {
			c.fail(at.in(entry.Name), "%v", err)
		}
	}
	return overrides
}
