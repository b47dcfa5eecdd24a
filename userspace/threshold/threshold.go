// Package threshold judges token requests by exact sliding windows. It keeps no state and reads no clock.
package threshold

import (
	"weir/userspace/address"
	"weir/userspace/clock"
)

// Threshold allows at most Max token requests in any span of Per.
type Threshold struct {
	Name string
	Max  int64
	Per  clock.Micros
}

// Rule is everything that decides a penalty.
type Rule struct {
	Thresholds []Threshold
	Penalty    clock.Micros
	ShedAbove  int64        // token requests in a second, while penalised; 0 never sheds
	ShedQuiet  clock.Micros // without a violation, after which shedding ends
	Shadow     bool
	MaxSenders int64 // whose histories are kept at once
}

// Penalty is a sender's time in the penalty box. Its times are steady.
type Penalty struct {
	Sender    address.Key
	Threshold string // the one violated last
	Since     clock.Micros
	Until     clock.Micros
	ShedUntil clock.Micros
	Shadow    bool // only reported, now and ever
}

// InForce reports whether the penalty holds at now. At its end exactly, the sender is free.
func (p *Penalty) InForce(now clock.Micros) bool { return now < p.Until }

// Shedding reports whether the sender's packets are being shed at now.
func (p *Penalty) Shedding(now clock.Micros) bool { return now < p.ShedUntil && now < p.Until }

// Merge returns a penalty that ends no sooner than either.
func (p *Penalty) Merge(now clock.Micros, other Penalty) Penalty {
	if !p.InForce(now) {
		return other
	}
	merged := *p
	if other.Until > p.Until {
		merged.Until, merged.Threshold = other.Until, other.Threshold
	}
	merged.ShedUntil = max(p.ShedUntil, other.ShedUntil)
	return merged
}

// Depth is how many of a sender's latest requests the rule looks at.
func (r *Rule) Depth() int64 {
	depth := r.ShedAbove
	for _, threshold := range r.Thresholds {
		depth = max(depth, threshold.Max)
	}
	return depth
}

// Memory is how long a request matters to the rule.
func (r *Rule) Memory() clock.Micros {
	memory := clock.Second
	for _, threshold := range r.Thresholds {
		memory = max(memory, threshold.Per)
	}
	return memory
}

// History returns the time of a sender's n-th latest request, from 1, if it is known.
type History func(n int64) (at clock.Micros, known bool)

// Judge returns the sender's penalty after one more request at now; the zero Penalty if it has none. A window holds
// more than Max requests exactly when the Max-th before this one is still inside it, so only that one is read.
func (r *Rule) Judge(now clock.Micros, sender address.Key, before Penalty, history History) Penalty {
	var after Penalty
	if before.InForce(now) {
		after = before
	}
	for _, threshold := range r.Thresholds {
		if at, known := history(threshold.Max); known && at > now-threshold.Per {
			after = after.Merge(now, Penalty{
				Sender: sender, Threshold: threshold.Name, Since: now, Until: now + r.Penalty, Shadow: r.Shadow,
			})
			if before.Shedding(now) {
				after.ShedUntil = max(after.ShedUntil, now+r.ShedQuiet)
			}
			break
		}
	}
	if before.InForce(now) && !before.Shedding(now) && r.ShedAbove > 0 {
		if at, known := history(r.ShedAbove); known && at > now-clock.Second && at >= before.Since {
			after.ShedUntil = now + r.ShedQuiet
		}
	}
	return after
}

// State names a penalty in force for operators: shadow, shed or penalised.
func (p *Penalty) State(now clock.Micros) string {
	switch {
	case p.Shadow:
		return "shadow"
	case p.Shedding(now):
		return "shed"
	}
	return "penalised"
}
