package engine

import (
	"strings"

	"weir/userspace/address"
	"weir/userspace/clock"
	"weir/userspace/limit"
	"weir/userspace/policy"
)

// Usage is one counter, read under today's terms.
type Usage struct {
	limit.Key
	Terms   limit.Terms
	Used    int64
	Reset   clock.Micros // until Used is 0 again
	Counter limit.Counter
}

// Usage calls yield for each counter of the policy's limits, or for one organization's, until it returns false.
// It charges nothing. Counters that have run back to 0 are among them until they are swept.
func (e *Engine) Usage(now clock.Instant, org *limit.Name, yield func(Usage) bool) error {
	byName := make(map[string]*policy.Limit, len(e.Policy.Compiled))
	for i := range e.Policy.Compiled {
		byName[strings.ToLower(e.Policy.Compiled[i].Name)] = &e.Policy.Compiled[i]
	}
	return e.Store.Counters(now, org, func(key limit.Key, counter limit.Counter) bool {
		of := byName[key.Limit]
		if of == nil || of.By != key.By {
			return true
		}
		key.Limit = of.Name
		for _, capability := range e.Policy.AllCapabilities() {
			if key.Capability != "" && strings.EqualFold(capability.Name, key.Capability) {
				key.Capability = capability.Name
			}
		}
		tenant := e.Policy.TenantOfCounter(&key, &counter)
		terms := e.Terms(now, &tenant, of)
		counter.Advance(now, &terms)
		return yield(Usage{Key: key, Terms: terms, Used: counter.Used(now), Reset: counter.Reset(now), Counter: counter})
	})
}

// Allowances shows the request's tenant each enforced limit that is its own, charging nothing. A limit keyed by
// capability is shown once for each.
func (e *Engine) Allowances(now clock.Instant, r *Request, show func(*limit.Subject, *limit.Charge)) error {
	var tenant policy.Tenant
	e.Policy.Resolve(&r.Principal, &tenant)
	var shown uint64
	for _, capability := range e.Policy.AllCapabilities() {
		demand := limit.Demand{Peek: true, Subject: limit.Subject{
			Org: tenant.Org, Project: tenant.Project, Capability: capability.Name, Region: r.Region, Address: address.KeyOf(r.Address),
		}}
		for _, of := range capability.Limits {
			isOwn := of.By&(limit.ByOrg|limit.ByAddress) != 0 // the others count every tenant's requests
			if isOwn && !of.Shadow && (shown&(1<<of.Index) == 0 || of.By&limit.ByCapability != 0) {
				shown |= 1 << of.Index
				e.addCharge(&demand, now, e.overrides(), &tenant, of, 1)
			}
		}
		if len(demand.Charges) == 0 {
			continue
		}
		if err := e.Store.Settle(now, &demand); err != nil {
			return err
		}
		for i := range demand.Charges {
			show(&demand.Subject, &demand.Charges[i])
		}
	}
	return nil
}
