// Package limit holds the arithmetic of quotas, windows and buckets. It keeps no state and reads no clock.
package limit

import (
	"math"
	"time"

	"weir/userspace/clock"
)

// Shape is how a limit frees up.
type Shape uint8

// The shapes. Their numbers are stored in state files.
const (
	Daily Shape = iota + 1
	Monthly
	Window
	Bucket
)

// IsQuota reports whether the shape follows the calendar.
func (s Shape) IsQuota() bool { return s == Daily || s == Monthly }

const (
	// Unlimited is the max of a limit that never refuses.
	Unlimited = math.MaxInt64
	// MaxCount is the largest finite max.
	MaxCount = 1_000_000_000_000
	// MaxParts bounds a bucket's max times its Refill.Per, so that it stays exact in a Lua number.
	MaxParts = 1 << 52
)

// Rate is a refill of Tokens every Per, in lowest terms. A bucket counts in parts of 1/Per token, of which it
// regains Tokens each microsecond, so no refill is ever rounded.
type Rate struct {
	Tokens int64
	Per    clock.Micros
}

// NewRate reduces a rate to lowest terms.
func NewRate(tokens int64, per clock.Micros) Rate {
	divisor, rest := tokens, int64(per)
	for rest != 0 {
		divisor, rest = rest, divisor%rest
	}
	return Rate{Tokens: tokens / divisor, Per: per / clock.Micros(divisor)}
}

// Terms are a limit's figures for one tenant, after plans and overrides.
type Terms struct {
	Max    int64
	Per    clock.Micros // of a window
	Refill Rate         // of a bucket
	Shape  Shape
	// Plan tags the plan that a credential named, in 24 bits. A counter remembers it, so that a usage report can
	// find the tenant's terms without the credential.
	Plan uint32
}

// Span is the time over which Max is granted: the period, the window, or the refill of an empty bucket.
func (t *Terms) Span(now clock.Instant) clock.Micros {
	switch t.Shape {
	case Daily:
		return clock.Day
	case Monthly:
		start, end := monthAround(now.Wall)
		return end - start
	case Window:
		return t.Per
	}
	return clock.Micros(ceilDiv(t.Max*int64(t.Refill.Per), t.Refill.Tokens))
}

// Period names the calendar period of a quota at wall time: days or months since 1970.
func (s Shape) Period(wall clock.Micros) int64 {
	day := int64(max(wall, 0) / clock.Day)
	if s == Daily {
		return day
	}
	// Every charge asks for the month, and guessing by the average month is quicker than the calendar.
	month := int64(uint64(day) * 4800 / 146_097)
	if month >= int64(len(monthStarts))-2 {
		year, month, _ := time.Unix(day*86_400, 0).UTC().Date()
		return int64(year-1970)*12 + int64(month-1)
	}
	if day < monthStarts[month] {
		return month - 1
	} else if day >= monthStarts[month+1] {
		return month + 1
	}
	return month
}

// monthStarts holds the first day of each month from 1970 to 2140.
var monthStarts = func() (days [2048]int64) {
	for month := range days {
		days[month] = time.Date(1970, time.Month(1+month), 1, 0, 0, 0, 0, time.UTC).Unix() / 86_400
	}
	return days
}()

// periodLeft is the time until a quota's next reset.
func (s Shape) periodLeft(wall clock.Micros) clock.Micros {
	wall = max(wall, 0)
	if s == Daily {
		return clock.Day - wall%clock.Day
	}
	_, end := monthAround(wall)
	return end - wall
}

func monthAround(wall clock.Micros) (start, end clock.Micros) {
	year, month, _ := time.UnixMicro(int64(wall)).UTC().Date()
	first := time.Date(year, month, 1, 0, 0, 0, 0, time.UTC)
	return clock.Micros(first.UnixMicro()), clock.Micros(first.AddDate(0, 1, 0).UnixMicro())
}

func ceilDiv(a, b int64) int64 { return (a + b - 1) / b }
