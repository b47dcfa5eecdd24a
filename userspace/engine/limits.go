package engine

import (
	"weir/userspace/address"
	"weir/userspace/clock"
	"weir/userspace/limit"
	"weir/userspace/orders"
	"weir/userspace/policy"
)

func (r *Request) cost(of policy.Counts) int64 {
	switch {
	case of == policy.Requests:
		return 1
	case r.Pod && of == policy.OnDemandLaunches:
		return 1
	case of == policy.RunTaskCalls:
		return r.Cost.Calls
	case of == policy.OnDemandLaunches:
		return r.Cost.OnDemand
	}
	return r.Cost.Spot
}

// Terms returns a tenant's figures for a limit: the policy's, then any that an operator has ordered.
func (e *Engine) Terms(now clock.Instant, tenant *policy.Tenant, of *policy.Limit) (terms limit.Terms) {
	setTerms(now, e.overrides(), tenant, of, &terms)
	return terms
}

// overrides returns the operators' orders, or nil if none of them is an override.
func (e *Engine) overrides() *orders.Set {
	if current := e.Book.Current(); current.HasOverrides() {
		return current
	}
	return nil
}

func setTerms(now clock.Instant, overrides *orders.Set, tenant *policy.Tenant, of *policy.Limit, terms *limit.Terms) {
	if tenant.Terms(of, terms); overrides != nil {
		overrides.Apply(now.Steady, tenant, of, terms)
	}
	// Each layer was checked against those beneath it, but a plan that a credential names can make a new pairing.
	if terms.Shape == limit.Bucket && terms.Max != limit.Unlimited {
		terms.Max = min(terms.Max, limit.MaxParts/int64(terms.Refill.Per))
	}
}

// addCharge builds the charge in place: passing it by value took a quarter of a decision's time.
func (e *Engine) addCharge(demand *limit.Demand, now clock.Instant, overrides *orders.Set, tenant *policy.Tenant, of *policy.Limit, cost int64) {
	demand.Charges = append(demand.Charges, limit.Charge{})
	charge := &demand.Charges[len(demand.Charges)-1]
	charge.Limit, charge.Index, charge.Cost, charge.By, charge.Always = of.Name, of.Index, cost, of.By, of.Always
	charge.Shadow = of.Shadow || tenant.Shadow || e.Policy.Run.Shadow
	setTerms(now, overrides, tenant, of, &charge.Terms)
}

func (e *Engine) meetLimits(r *Request, d *Decision) {
	shadow := e.Policy.Run.Shadow || d.Tenant.Shadow
	demand, overrides := &d.Demand, e.overrides()
	subject := &demand.Subject
	subject.Org, subject.Project, subject.Capability = d.Tenant.Org, d.Tenant.Project, d.Class.Capability.Name
	subject.Region, subject.Address = r.Region, address.Key{}
	demand.Doomed = r.Flaw != "" && !shadow
	for _, applies := range d.Class.Capability.Limits {
		cost := r.cost(applies.Counts)
		if cost == 0 {
			continue
		}
		if applies.By&limit.ByAddress != 0 {
			subject.Address = address.KeyOf(r.Address)
		}
		e.addCharge(demand, d.At, overrides, &d.Tenant, applies, cost)
	}
	if len(demand.Charges) > 0 {
		if d.Err = e.Store.Settle(d.At, demand); d.Err != nil {
			demand.Charges = demand.Charges[:0]
			d.refuse(noState, shadow)
			return
		}
	}
	if refusal, refused := worst(demand, r.Flaw, true); refused {
		if real, refused := worst(demand, r.Flaw, false); refused {
			d.refuse(real, false)
		} else {
			d.refuse(refusal, true)
		}
	}
}

// worst picks the refusal to give: a capability that the tenant lacks, else the longest wait, else a request that
// can never pass.
func worst(demand *limit.Demand, flaw string, withShadows bool) (refusal Outcome, refused bool) {
	var longest, impossible *limit.Charge
	for i := range demand.Charges {
		switch charge := &demand.Charges[i]; {
		case charge.HasRoom(), charge.Shadow && !withShadows:
		case charge.Terms.Max == 0:
			return Outcome{Verdict: Blocked, Limit: charge.Limit, Charge: charge, Reason: "This project does not have this capability."}, true
		case charge.Impossible():
			if impossible == nil {
				impossible = charge
			}
		case longest == nil || charge.Wait > longest.Wait:
			longest = charge
		}
	}
	switch {
	case longest != nil:
		return Outcome{Verdict: Throttle, Limit: longest.Limit, Charge: longest, Wait: longest.Wait}, true
	case flaw != "" && (withShadows || demand.Doomed):
		return Outcome{Verdict: Invalid, Reason: flaw}, true
	case impossible != nil:
		return Outcome{
			Verdict: Invalid, Limit: impossible.Limit, Charge: impossible,
			Reason: "The request asks for more at once than the limit ever allows.",
		}, true
	}
	return Outcome{}, false
}
