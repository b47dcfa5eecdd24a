package mock

import (
	"sync"
	"time"

	"weir/userspace/clock"
)

// simulated is the machine's clock, moved ahead or held still. Its steady time never goes back, not even at a reset.
type simulated struct {
	mu       sync.Mutex
	ahead    clock.Instant  // what is added to the machine's clocks
	frozenAt *clock.Instant // the machine's, or nil while the clock runs
}

func machineNow() clock.Instant {
	return clock.Instant{Steady: clock.Boot(), Wall: clock.At(time.Now()).Wall}
}

func (s *simulated) now() clock.Instant {
	s.mu.Lock()
	defer s.mu.Unlock()
	at := machineNow()
	if s.frozenAt != nil {
		at = *s.frozenAt
	}
	return clock.Instant{Steady: at.Steady + s.ahead.Steady, Wall: at.Wall + s.ahead.Wall}
}

func (s *simulated) isFrozen() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.frozenAt != nil
}

func (s *simulated) advance(span clock.Micros) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ahead = s.ahead.Add(span)
}

// freeze stops the clock, or lets it go on from where it stopped.
func (s *simulated) freeze(frozen bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch at := machineNow(); {
	case frozen && s.frozenAt == nil:
		s.frozenAt = &at
	case !frozen && s.frozenAt != nil:
		s.ahead.Steady -= at.Steady - s.frozenAt.Steady
		s.ahead.Wall -= at.Wall - s.frozenAt.Wall
		s.frozenAt = nil
	}
}

// reset lets the clock run, and returns it to today.
func (s *simulated) reset() {
	s.freeze(false)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ahead.Wall = 0
}
