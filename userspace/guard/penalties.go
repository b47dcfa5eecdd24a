package guard

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"weir/loader"
	"weir/userspace/address"
	"weir/userspace/clock"
	"weir/userspace/store"
	"weir/userspace/threshold"
)

const (
	auditEvery = 15 * time.Second
	// A fleet's times come through another machine's clock, and so differ a little from one reading to the next.
	clockSlack = clock.Second
)

// penalties keeps the kernel's penalty box and the store's alike. An event says only whose penalty to look at: both
// sides are then read afresh, so events may come late, twice or out of order.
type penalties struct {
	Agent
	kernel *loader.Guard

	settling sync.Mutex

	mu       sync.Mutex
	changed  map[address.Key]bool // in the store; true if a pardon was among the changes
	pending  signal
	failure  error // the latest that is not yet logged
	auditDue signal
}

func newPenalties(kernel *loader.Guard, agent Agent) *penalties {
	p := &penalties{Agent: agent, kernel: kernel, changed: map[address.Key]bool{}, pending: make(signal, 1), auditDue: make(signal, 1)}
	agent.Store.Watch(func(event store.Event) {
		if event.Kind == store.OrdersChanged {
			return
		}
		p.mu.Lock()
		p.changed[event.Penalty.Sender] = p.changed[event.Penalty.Sender] || event.Kind == store.Pardoned
		p.mu.Unlock()
		p.pending.raise()
	})
	return p
}

// report keeps a failure for the monitor to log, as one cause may fail thousands of penalties a second. A full table
// has its own count.
func (p *penalties) report(err error) {
	if err != nil && !errors.Is(err, loader.ErrNoRoom) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.failure = err
	}
}

func (p *penalties) takeFailure() (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	err, p.failure = p.failure, nil
	return err
}

func (p *penalties) followKernel(ctx context.Context) {
	for {
		sender, err := p.kernel.AwaitNews(ctx)
		if err != nil {
			if ctx.Err() == nil {
				p.Log.Error("XDP's penalties will reach the agent only with each audit", "error", err)
			}
			return
		}
		p.report(p.settle(sender, false))
	}
}

func (p *penalties) followStore(ctx context.Context) {
	for {
		// Once more at the end, so that the kernel has the last requests' penalties while the agent is down.
		select {
		case <-ctx.Done():
		case <-p.pending:
		}
		ending := ctx.Err() != nil
		p.mu.Lock()
		senders := slices.Collect(maps.Keys(p.changed))
		p.mu.Unlock()
		for _, sender := range senders {
			p.report(p.settle(sender, false))
		}
		if ending {
			return
		}
	}
}

// audit makes up for lost events, and frees the room of what has ended.
func (p *penalties) audit(ctx context.Context) {
	ticker := time.NewTicker(auditEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-p.auditDue:
		}
		p.report(p.reconcile())
	}
}

// shifted moves a penalty's times from one clock to another.
func shifted(penalty threshold.Penalty, by clock.Micros) threshold.Penalty {
	penalty.Since, penalty.Until = penalty.Since+by, penalty.Until+by
	if penalty.ShedUntil != 0 {
		penalty.ShedUntil += by
	}
	return penalty
}

// settle brings one sender's penalties into agreement. With lift, the kernel also loses what the store no longer has.
func (p *penalties) settle(sender address.Key, lift bool) error {
	p.settling.Lock()
	defer p.settling.Unlock()
	// A pardon comes first, or news from before it would bring the penalty back.
	p.mu.Lock()
	pardoned := p.changed[sender]
	delete(p.changed, sender)
	p.mu.Unlock()
	if pardoned {
		if err := p.kernel.Pardon(sender); err != nil {
			return err
		}
	}

	real, err := p.storeNews(sender, false)
	if err != nil {
		return err
	}
	shadow, err := p.storeNews(sender, true)
	if err != nil {
		return err
	}
	now := p.Now()
	stored, err := p.Store.Penalty(now, sender, true)
	if err != nil {
		return err
	}
	// The store shows a shadow penalty only where there is no real one.
	storedIsReal := stored.InForce(now.Steady) && !stored.Shadow
	outlasts := func(held threshold.Penalty, end clock.Micros) bool {
		return held.Until > max(end, now.Steady)+clockSlack
	}
	if lift && (storedIsReal && outlasts(real, stored.Until) || !storedIsReal && (outlasts(real, 0) || outlasts(shadow, stored.Until))) {
		if err := p.kernel.Pardon(sender); err != nil {
			return err
		}
	}
	if !stored.InForce(now.Steady) {
		return nil
	}
	return p.kernel.Impose(shifted(stored, -p.Origin))
}

// storeNews stores what XDP has done to a penalty. If that was nothing, it returns the kernel's, in steady time.
func (p *penalties) storeNews(sender address.Key, shadow bool) (known threshold.Penalty, err error) {
	entry, err := p.kernel.Entry(sender, shadow)
	if err != nil || entry.Until == 0 {
		return known, err
	}
	penalty := shifted(entry.Penalty, p.Origin)
	if !entry.IsNews {
		return penalty, nil
	}
	if now := p.Now(); penalty.InForce(now.Steady) {
		if err := p.Store.Impose(now, penalty); err != nil {
			return known, err
		}
	}
	return known, p.kernel.Acknowledge(entry)
}

// reconcile compares all penalties, and settles those that differ.
func (p *penalties) reconcile() error {
	if err := p.kernel.Sweep(); err != nil {
		return err
	}
	entries, err := p.kernel.Entries()
	if err != nil {
		return err
	}
	stats, err := p.kernel.Stats()
	if err != nil {
		return err
	}
	type identity struct {
		sender address.Key
		shadow bool
	}
	unmatched := make(map[identity]*loader.Entry, len(entries))
	for i := range entries {
		unmatched[identity{entries[i].Sender, entries[i].Shadow}] = &entries[i]
	}

	var differing []address.Key
	room := stats.Penalties.Capacity - stats.Penalties.Entries
	now := p.Now()
	err = p.Store.Penalties(now, func(stored threshold.Penalty) bool {
		id := identity{stored.Sender, stored.Shadow}
		held, want := unmatched[id], shifted(stored, -p.Origin)
		switch {
		case held == nil && room > 0:
			room--
			differing = append(differing, stored.Sender)
		case held != nil && !held.IsNews && held.Until >= want.Until && held.Until <= want.Until+clockSlack &&
			(held.ShedUntil >= want.ShedUntil || !stored.Shedding(now.Steady)):
			delete(unmatched, id)
		}
		return true
	})
	// What a store in trouble lacks may not have been pardoned.
	lift := err == nil && p.Store.Health() == nil
	for id := range unmatched {
		differing = append(differing, id.sender)
	}
	for _, sender := range differing {
		if failure := p.settle(sender, lift); failure != nil && !errors.Is(failure, loader.ErrNoRoom) {
			return failure
		}
	}
	return err
}
