package proxy

import (
	"context"
	"errors"
	"sync"
	"time"
)

var errUpstreamSlow = errors.New("it neither took the request nor began its reply in time")

// upstreamWait is a request's wait for the upstream: it holds one of the upstream's places, and has a deadline. Both
// lapse while weir waits for the client instead, so that slow senders cannot use up the places.
type upstreamWait struct {
	to    *upstream
	timer *time.Timer

	mu              sync.Mutex
	holds, hasEnded bool
}

func beginWait(to *upstream, giveUp context.CancelCauseFunc) *upstreamWait {
	to.inFlight.Add(1)
	return &upstreamWait{to: to, holds: true, timer: time.AfterFunc(to.respond, func() { giveUp(errUpstreamSlow) })}
}

func (w *upstreamWait) pause()  { w.set(false, false) }
func (w *upstreamWait) resume() { w.set(true, false) }

// end is for when the reply begins, so that streams take no place.
func (w *upstreamWait) end() { w.set(false, true) }

func (w *upstreamWait) set(holds, ends bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.hasEnded || holds == w.holds:
	case holds:
		w.to.inFlight.Add(1)
		w.timer.Reset(w.to.respond)
	default:
		w.to.inFlight.Add(-1)
		w.timer.Stop()
	}
	w.holds, w.hasEnded = holds, w.hasEnded || ends
}
