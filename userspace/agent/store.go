package agent

import (
	"context"
	"time"

	"weir/userspace/clock"
	"weir/userspace/policy"
	"weir/userspace/store"
)

func (a *Agent) openStore(rules *policy.Policy) error {
	machine, err := store.ThisMachine()
	if err != nil {
		return err
	}
	if a.local, err = store.Open(string(a.run.StateDir), machine); err != nil {
		return err
	}
	a.onStop(a.local.Close)
	if torn := a.local.Stats().Torn; torn > 0 {
		a.Log.Warn("the machine lost power while these records were being written", "records", torn)
	}
	a.clock, a.store = clock.NewLive(a.local.Origin()), a.local
	a.background(a.clock.Track)
	a.background(func(ctx context.Context) { a.local.Maintain(ctx, a.clock.Now) })
	a.background(a.reportLocalTrouble)
	a.metrics.WatchLocal(a.local, func() int64 { return a.policy().Rule.MaxSenders })
	if err := a.joinFleet(rules); err != nil {
		return err
	}
	a.metrics.WatchPenalties(a.store, a.clock.Now)
	return nil
}

// reportLocalTrouble logs what the store only counts, as it happens on the path of requests.
func (a *Agent) reportLocalTrouble(ctx context.Context) {
	var reported int64
	clock.Every(ctx, 5*time.Second, func() {
		if err := a.local.Health(); err != nil {
			a.Log.Error("the state cannot be written", "error", err)
		}
		if uncounted := a.local.Stats().Uncounted; uncounted > reported {
			a.Log.Warn("token requests passed uncounted: raise token_service.max_addresses, or free disk space", "requests", uncounted-reported)
			reported = uncounted
		}
	})
}

// followOrders keeps the book current as orders change, here or on another node, and as they expire.
func (a *Agent) followOrders() {
	changed := make(chan struct{}, 1)
	a.store.Watch(func(event store.Event) {
		if event.Kind == store.OrdersChanged {
			select {
			case changed <- struct{}{}:
			default:
			}
		}
	})
	refresh := func() time.Duration {
		if err := a.book.Refresh(); err != nil {
			a.Log.Error("blocks and overrides cannot be read", "error", err)
			return 5 * time.Second
		}
		return min(a.book.Current().NextExpiry-a.clock.Now().Steady, 60*clock.Second).Duration()
	}
	wait := refresh()
	a.background(func(ctx context.Context) {
		for {
			select {
			case <-ctx.Done():
				return
			case <-changed:
			case <-time.After(wait):
			}
			wait = refresh()
		}
	})
}
