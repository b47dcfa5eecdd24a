package limit

import (
	"math/bits"

	"weir/userspace/clock"
)

// Counter is what one subject has used of one limit. The zero Counter has used nothing. It carries the terms that
// it was last charged under, so a changed limit can be applied without forgetting anything.
//
// Its layout is part of the state format.
type Counter struct {
	Expires clock.Micros // steady time from which it holds nothing worth keeping
	Words   [5]int64     // by shape; see the constants
	Form    uint32       // Terms.Plan<<8 | Shape
}

// A quota keeps its three latest days and two latest months, latest first, each as period<<40 | used. So a wall
// clock that strays and returns finds the day's count, and a change between day and month loses nothing.
const (
	firstMonth = 3
	usedBits   = 40
	usedMask   = 1<<usedBits - 1
	periodMask = 1<<23 - 1
	// quotaGrace keeps a finished period for daily history, and for a wall clock that steps back.
	quotaGrace = 2 * clock.Day
)

// The words of a window and of a bucket.
const (
	amount = iota // window: requests; bucket: parts missing
	since         // window: when it opened; bucket: when amount was true
	per           // window: its length; bucket: Refill.Per
	tokens        // bucket: Refill.Tokens
)

// Shape is the shape that the counter was last charged under; 0 if never.
func (c *Counter) Shape() Shape { return Shape(c.Form & 0xff) }

// Plan is the Terms.Plan that the counter was last charged under.
func (c *Counter) Plan() uint32 { return c.Form >> 8 }

// Advance brings the counter to now and under terms; the other methods need that. It reports whether the terms
// were new to a counter in use, in which case it must be saved even if nothing is charged.
func (c *Counter) Advance(now clock.Instant, terms *Terms) (converted bool) {
	old := c.Shape()
	switch old {
	case Window:
		if now.Steady >= clock.Micros(c.Words[since]+c.Words[per]) {
			c.Words[amount] = 0
		}
	case Bucket:
		c.refill(now.Steady)
	}
	switch {
	case old == 0:
		c.restart(now, terms, 0)
	case old.IsQuota() && terms.Shape.IsQuota():
		converted = old != terms.Shape
	case old != terms.Shape:
		c.restart(now, terms, c.Used(now))
		converted = true
	case old == Window && c.Words[per] != int64(terms.Per):
		c.Words[per] = int64(terms.Per)
		if now.Steady >= clock.Micros(c.Words[since])+terms.Per {
			c.Words[amount] = 0
		}
		converted = true
	case old == Bucket && (c.Words[per] != int64(terms.Refill.Per) || c.Words[tokens] != terms.Refill.Tokens):
		c.Words[amount] = rescale(c.Words[amount], int64(terms.Refill.Per), c.Words[per])
		c.Words[per], c.Words[tokens] = int64(terms.Refill.Per), terms.Refill.Tokens
		converted = true
	}
	c.Form = terms.Plan<<8 | uint32(terms.Shape)
	if converted {
		c.Take(now, 0)
	}
	return converted
}

func (c *Counter) refill(now clock.Micros) {
	elapsed := int64(now) - c.Words[since]
	if elapsed <= 0 {
		return
	}
	if overflow, regained := bits.Mul64(uint64(elapsed), uint64(c.Words[tokens])); overflow != 0 || regained >= uint64(c.Words[amount]) {
		c.Words[amount] = 0
	} else {
		c.Words[amount] -= int64(regained)
	}
	c.Words[since] = int64(now)
}

// restart gives the counter another shape, with used already spent.
func (c *Counter) restart(now clock.Instant, terms *Terms, used int64) {
	*c = Counter{Form: uint32(terms.Shape)}
	switch terms.Shape {
	case Window:
		c.Words = [5]int64{amount: used, since: int64(now.Steady), per: int64(terms.Per)}
	case Bucket:
		parts := rescale(used, int64(terms.Refill.Per), 1)
		c.Words = [5]int64{amount: parts, since: int64(now.Steady), per: int64(terms.Refill.Per), tokens: terms.Refill.Tokens}
	default:
		if used > 0 {
			c.Take(now, used)
		}
	}
}

// rescale returns parts*to/from, rounded up and at most MaxParts.
func rescale(parts, to, from int64) int64 {
	high, low := bits.Mul64(uint64(parts), uint64(to))
	if high >= uint64(from) {
		return MaxParts
	}
	quotient, rest := bits.Div64(high, low, uint64(from))
	return int64(min(min(quotient, MaxParts)+min(rest, 1), MaxParts))
}

// Used is the count in the current period or window, or the whole tokens that a bucket lacks.
func (c *Counter) Used(now clock.Instant) int64 {
	switch shape := c.Shape(); shape {
	case Daily, Monthly:
		return c.UsedIn(shape, shape.Period(now.Wall))
	case Bucket:
		return ceilDiv(c.Words[amount], c.Words[per])
	}
	return c.Words[amount]
}

// UsedIn is a quota's count in one day or month, as far as it is still kept.
func (c *Counter) UsedIn(shape Shape, period int64) int64 {
	if !c.Shape().IsQuota() {
		return 0
	}
	for _, word := range c.periods(shape) {
		if word>>usedBits == period&periodMask {
			return word & usedMask
		}
	}
	return 0
}

// Days yields each day that a quota still keeps, as Daily.Period names it, with its count.
func (c *Counter) Days(yield func(day, used int64) bool) {
	if !c.Shape().IsQuota() {
		return
	}
	for _, word := range c.periods(Daily) {
		if used := word & usedMask; used > 0 && !yield(word>>usedBits, used) {
			return
		}
	}
}

func (c *Counter) periods(shape Shape) []int64 {
	if shape == Daily {
		return c.Words[:firstMonth]
	}
	return c.Words[firstMonth:]
}

// Wait is the time until cost, at most allowed, fits; 0 if it fits now.
func (c *Counter) Wait(now clock.Instant, allowed, cost int64) clock.Micros {
	if allowed == Unlimited {
		return 0
	}
	if c.Shape() == Bucket {
		lacking := c.Words[amount] - (allowed-cost)*c.Words[per]
		if lacking <= 0 {
			return 0
		}
		return clock.Micros(ceilDiv(lacking, c.Words[tokens]))
	}
	if c.Used(now)+cost <= allowed {
		return 0
	}
	return c.Reset(now)
}

// Reset is the time until nothing is used any more.
func (c *Counter) Reset(now clock.Instant) clock.Micros {
	switch shape := c.Shape(); {
	case shape.IsQuota():
		return shape.periodLeft(now.Wall)
	case c.Words[amount] == 0:
		return 0
	case shape == Window:
		// A request that read the clock just before the one that opened the window waits no longer than that one.
		return clock.Micros(min(c.Words[since]-int64(now.Steady), 0) + c.Words[per])
	}
	return clock.Micros(ceilDiv(c.Words[amount], c.Words[tokens]))
}

// Take charges cost, whether or not it fits.
func (c *Counter) Take(now clock.Instant, cost int64) {
	switch shape := c.Shape(); shape {
	case Window:
		if c.Words[amount] == 0 {
			c.Words[since] = int64(now.Steady)
		}
		c.Words[amount] += cost
		c.Expires = clock.Micros(c.Words[since] + c.Words[per])
	case Bucket:
		c.Words[amount] = min(c.Words[amount]+rescale(cost, c.Words[per], 1), MaxParts)
		c.Expires = clock.Micros(c.Words[since]) + c.Reset(now)
	default:
		addToPeriod(c.periods(Daily), Daily.Period(now.Wall), cost)
		addToPeriod(c.periods(Monthly), Monthly.Period(now.Wall), cost)
		c.Expires = max(c.Expires, now.Steady+shape.periodLeft(now.Wall)+quotaGrace)
	}
}

// addToPeriod moves period to the front, dropping the one charged longest ago if it is new.
func addToPeriod(words []int64, period, cost int64) {
	period &= periodMask
	at, used := len(words)-1, int64(0)
	for i, word := range words {
		if word>>usedBits == period {
			at, used = i, word&usedMask
			break
		}
	}
	for ; at > 0; at-- {
		words[at] = words[at-1]
	}
	words[0] = period<<usedBits | min(used+cost, usedMask)
}

// Idle reports whether the counter can be dropped. A quota must be stale on both clocks, as either may have been
// set wrongly at a reboot.
func (c *Counter) Idle(now clock.Instant) bool {
	shape := c.Shape()
	return now.Steady >= c.Expires && (!shape.IsQuota() || c.Used(now) == 0)
}
