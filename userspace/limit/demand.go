package limit

import "weir/userspace/clock"

// Demand is one request's claim on every limit that applies to it.
type Demand struct {
	Subject Subject
	Charges []Charge
	Doomed  bool // refused whatever room there is, so only Always charges are collected
	Peek    bool // answer, but charge nothing
}

// Charge is a demand's claim on one limit, and the answer to it.
type Charge struct {
	Limit  string
	Index  int // the limit's place in the policy
	Terms  Terms
	Cost   int64
	By     By
	Always bool // collected whenever it has room
	Shadow bool // never refuses

	// Filled in by the store:
	Wait  clock.Micros // until there is room; 0 if there was, or if there never will be
	Used  int64        // after this demand
	Reset clock.Micros // until Used is 0 again
}

// Impossible reports whether no wait would make room.
func (c *Charge) Impossible() bool { return c.Cost > c.Terms.Max }

// HasRoom reports whether the store found room for the whole cost.
func (c *Charge) HasRoom() bool { return c.Wait == 0 && !c.Impossible() }

// Remaining is what is left after this demand.
func (c *Charge) Remaining() int64 { return max(c.Terms.Max-c.Used, 0) }

// Admitted reports whether the store's answers let the request through.
func (d *Demand) Admitted() bool {
	for i := range d.Charges {
		if charge := &d.Charges[i]; !charge.Shadow && !charge.HasRoom() {
			return false
		}
	}
	return !d.Doomed
}

// Collects reports whether the charge is taken from its counter. An unlimited bucket is not drawn on: it would run
// up a debt without bound, which would fall due when it got a max again.
func (c *Charge) Collects(admitted bool) bool {
	return c.HasRoom() && (admitted || c.Always && !c.Shadow) && (c.Terms.Shape != Bucket || c.Terms.Max != Unlimited)
}

// MaxCharges is the most limits that a policy may have, and so the most charges in a demand.
const MaxCharges = 64

// Settle answers the demand from counters, one for each charge, and charges all or nothing. Bit i of the result is
// set if counters[i] must be saved.
func (d *Demand) Settle(now clock.Instant, counters []Counter) (changed uint64) {
	admitted := !d.Doomed
	for i := range d.Charges {
		charge, counter := &d.Charges[i], &counters[i]
		if counter.Advance(now, &charge.Terms) {
			changed |= 1 << i
		}
		// Used is rounded up, so whatever fits by it has no wait.
		if charge.Used, charge.Wait = counter.Used(now), 0; charge.Used > charge.Terms.Max-charge.Cost {
			if !charge.Impossible() {
				charge.Wait = counter.Wait(now, charge.Terms.Max, charge.Cost)
			}
			admitted = admitted && (charge.Shadow || charge.HasRoom())
		}
	}
	for i := range d.Charges {
		charge, counter := &d.Charges[i], &counters[i]
		if !d.Peek && charge.Collects(admitted) {
			counter.Take(now, charge.Cost)
			charge.Used += charge.Cost
			changed |= 1 << i
		}
		charge.Reset = counter.Reset(now)
	}
	if d.Peek {
		return 0
	}
	return changed
}
