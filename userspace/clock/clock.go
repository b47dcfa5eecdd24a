// Package clock tells the two times that weir keeps apart: the one that measures and the one that dates.
package clock

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// Micros is a time or a span in microseconds, the resolution of every decision.
type Micros int64

// Spans in microseconds.
const (
	Second Micros = 1_000_000
	Day           = 86_400 * Second
)

// Span converts a duration.
func Span(d time.Duration) Micros { return Micros(d / time.Microsecond) }

// Duration converts a span.
func (m Micros) Duration() time.Duration { return time.Duration(m) * time.Microsecond }

// CeilSeconds rounds a wait up to whole seconds, at least one, as Retry-After needs.
func (m Micros) CeilSeconds() int64 { return max(1, int64((m+Second-1)/Second)) }

// Instant is one reading of both clocks.
type Instant struct {
	Steady Micros // never steps; measures windows, refills and penalties
	Wall   Micros // since the Unix epoch; only picks the calendar period
}

// At is the instant of a recorded or simulated time, where the two clocks agree.
func At(t time.Time) Instant {
	return Instant{Steady: Micros(t.UnixMicro()), Wall: Micros(t.UnixMicro())}
}

// Add moves both clocks.
func (i Instant) Add(span Micros) Instant {
	return Instant{Steady: i.Steady + span, Wall: i.Wall + span}
}

// Time is the wall time, in UTC.
func (i Instant) Time() time.Time { return time.UnixMicro(int64(i.Wall)).UTC() }

// Boot reads the kernel's boot clock, which also runs while the machine is suspended.
func Boot() Micros {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // fails only for an unknown clock
	return Micros(now.Nano() / 1000)
}

// Live is the machine's clock. A reading costs one vDSO call: the boot and wall clocks are kept as offsets from
// Go's monotonic one, and those change only on a suspend or a step, which Track notices within trackEvery.
type Live struct {
	start        time.Time
	origin       Micros
	steady, wall atomic.Int64
}

const (
	trackEvery = 50 * time.Millisecond
	// Two clocks cannot be read at once; a smaller difference is that gap, not a step.
	readingNoise = 1000
)

// NewLive returns a clock whose steady time is the boot clock plus origin.
func NewLive(origin Micros) *Live {
	c := &Live{start: time.Now(), origin: origin}
	c.align()
	return c
}

// Now reads the clock.
func (c *Live) Now() Instant {
	elapsed := Span(time.Since(c.start))
	return Instant{Steady: elapsed + Micros(c.steady.Load()), Wall: elapsed + Micros(c.wall.Load())}
}

// Track follows suspends and steps of the wall clock until ctx ends.
func (c *Live) Track(ctx context.Context) { Every(ctx, trackEvery, c.align) }

// Every calls do after each interval, until ctx ends.
func Every(ctx context.Context, interval time.Duration, do func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			do()
		}
	}
}

func (c *Live) align() {
	// Read first, the boot clock can only seem behind, so being descheduled here never runs steady time fast.
	boot := Boot()
	now := time.Now()
	c.follow(Span(now.Sub(c.start)), boot, Micros(now.UnixMicro()))
}

// follow takes one reading of the monotonic, boot and wall clocks.
func (c *Live) follow(elapsed, boot, date Micros) {
	if steady := int64(c.origin + boot - elapsed); c.steady.Load() == 0 || steady > c.steady.Load()+readingNoise {
		c.steady.Store(steady)
	}
	wall := int64(date - elapsed)
	if step := wall - c.wall.Load(); step > readingNoise || step < -readingNoise {
		c.wall.Store(wall)
	}
}
