package agent

import (
	"context"
	"sync/atomic"
	"time"

	"weir/userspace/policy"
	"weir/userspace/store"
)

// startPenaltyLog logs each penalty off the path of requests, which a slow log must not hold up. An extension gets
// no line: a flood would make thousands a second.
func (a *Agent) startPenaltyLog(*policy.Policy) error {
	events := make(chan store.Event, 16384)
	var missed atomic.Int64
	a.store.Watch(func(event store.Event) {
		if event.Kind == store.Extended || event.Kind == store.OrdersChanged {
			return
		}
		select {
		case events <- event:
		default:
			missed.Add(1)
		}
	})
	a.background(func(ctx context.Context) {
		for ctx.Err() == nil || len(events) > 0 {
			select {
			case event := <-events:
				a.logPenalty(event)
			case <-ctx.Done():
			}
			if count := missed.Swap(0); count > 0 {
				a.Log.Warn("penalties came faster than the log could take them", "unlogged", count)
			}
		}
	})
	return nil
}

func (a *Agent) logPenalty(event store.Event) {
	penalty, now := event.Penalty, a.clock.Now()
	log := a.Log.With("address", penalty.Sender.String())
	if event.Kind == store.Pardoned {
		log.Info("pardon")
		return
	}
	message := "penalty"
	if event.Kind == store.Shed {
		message = "shedding a penalised address that floods"
	}
	until := now.Add(penalty.Until - now.Steady).Time().Format(time.RFC3339)
	log.Warn(message, "threshold", penalty.Threshold, "until", until, "shadow", penalty.Shadow)
}
