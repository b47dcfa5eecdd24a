package storetest

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"weir/userspace/address"
	"weir/userspace/clock"
	"weir/userspace/store"
	"weir/userspace/threshold"
)

// Offender is an address for tests to penalise.
var Offender = address.Key{4, 203, 0, 113, 7}

// FedEx returns the preset's rule.
func FedEx() *threshold.Rule {
	return &threshold.Rule{
		Thresholds: []threshold.Threshold{{Name: "burst", Max: 14, Per: 5 * clock.Second}, {Name: "average", Max: 119, Per: 2 * minute}},
		Penalty:    10 * minute, ShedAbove: 50, ShedQuiet: 10 * clock.Second, MaxSenders: 1000,
	}
}

// watch returns a function that gives the kinds of event since it was last called.
func (t *trial) watch() func() []store.EventKind {
	var mu sync.Mutex
	var kinds []store.EventKind
	t.store.Watch(func(event store.Event) {
		mu.Lock()
		defer mu.Unlock()
		kinds = append(kinds, event.Kind)
	})
	return func() (heard []store.EventKind) {
		mu.Lock()
		defer mu.Unlock()
		heard, kinds = kinds, nil
		return heard
	}
}

func (t *trial) expectEvents(heard []store.EventKind, want ...store.EventKind) {
	t.Helper()
	if !slices.Equal(heard, want) {
		t.Fatalf("events %v, want %v", heard, want)
	}
}

func (t *trial) expectPenaltyUntil(want clock.Micros) {
	t.Helper()
	if got := must(t.store.Penalty(t.Now(), Offender, false)); got.Until != want {
		t.Fatalf("the penalty is %+v, want one until %d", got, want)
	}
}

func penaltyLifecycle(t *trial) {
	heard, rule := t.watch(), FedEx()
	count := func(requests int) {
		for range requests {
			must(t.store.CountToken(t.Now(), Offender, rule))
		}
	}
	count(14)
	t.expectPenaltyUntil(0)
	count(1)
	t.expectPenaltyUntil(t.Now().Steady + 10*minute)
	t.expectEvents(heard(), store.Penalised)

	end := t.Pass(clock.Second).Steady + 10*minute
	count(1)
	t.expectEvents(heard(), store.Extended)
	t.Pass(10*minute - 1)
	count(1) // violates nothing
	t.expectPenaltyUntil(end)
	t.Pass(1)
	t.expectPenaltyUntil(0)

	count(14 + 50)
	t.expectEvents(heard(), store.Penalised, store.Shed)
	if !must(t.store.Pardon(t.Now(), Offender)) {
		t.Error("there was nothing to pardon")
	}
	t.expectEvents(heard(), store.Pardoned)
	count(14)
	t.expectPenaltyUntil(0)
}

func imposing(t *trial) {
	heard, now := t.watch(), t.Now()
	for _, span := range []clock.Micros{5 * minute, 5 * minute, minute, 6 * minute} {
		t.check(t.store.Impose(now, threshold.Penalty{Sender: Offender, Threshold: "burst", Since: now.Steady, Until: now.Steady + span}))
	}
	t.check(t.store.Impose(now, threshold.Penalty{Sender: Offender, Since: now.Steady, Until: now.Steady + 60*minute, Shadow: true}))
	t.expectEvents(heard(), store.Penalised, store.Extended, store.Penalised)
	t.expectPenaltyUntil(now.Steady + 6*minute)
	t.Pass(6 * minute)
	t.expectPenaltyUntil(0)
}

func fullTable(t *trial) {
	rule := FedEx()
	rule.MaxSenders = 1
	for _, sender := range []address.Key{Offender, {4, 192, 0, 2, 1}} {
		var penalty threshold.Penalty
		for range 15 {
			penalty = must(t.store.CountToken(t.Now(), sender, rule))
		}
		if penalty.InForce(t.Now().Steady) != (sender == Offender) {
			t.Errorf("%s met %+v", sender, penalty)
		}
	}
}

func tokens(t *trial) {
	learn := func(token byte) error { return t.store.Learn(t.Now(), store.TokenHash{token}, "web", time.Hour, 2) }
	recall := func(token byte) string { return must(t.store.Recall(t.Now(), store.TokenHash{token})) }
	t.check(learn(1))
	t.Pass(10 * minute)
	t.check(errors.Join(learn(2), learn(2)))
	var capped *store.TooManyTokens
	if err := learn(3); !errors.As(err, &capped) || capped.Wait != 50*minute || recall(3) != "" {
		t.Fatalf("a third token: %v", err)
	}
	if t.Pass(50*minute - 1); recall(1) != "web" {
		t.Error("the token ended early")
	}
	if t.Pass(1); recall(1) != "" {
		t.Error("the token outlived its hour")
	}
	t.check(learn(3))
}

func sortedOrders(from store.Store, now clock.Instant) []store.Order {
	return slices.SortedFunc(slices.Values(must(from.Orders(now))), func(a, b store.Order) int { return strings.Compare(a.ID, b.ID) })
}

func orders(t *trial) {
	heard := t.watch()
	expect := func(want ...store.Order) {
		t.Helper()
		if got := sortedOrders(t.store, t.Now()); !slices.Equal(got, want) {
			t.Fatalf("orders %+v, want %+v", got, want)
		}
	}
	lasting, brief := store.Order{ID: "a", Text: "one", Expires: store.Never}, store.Order{ID: "b", Text: "two", Expires: t.Now().Steady + minute}
	for _, order := range []store.Order{lasting, {ID: "b", Text: "replaced", Expires: store.Never}, brief} {
		t.check(t.store.PutOrder(t.Now(), order))
		t.expectEvents(heard(), store.OrdersChanged)
	}
	if t.store.PutOrder(t.Now(), store.Order{ID: "c", Text: strings.Repeat("x", 1<<20), Expires: store.Never}) == nil {
		t.Error("an order of a megabyte was taken")
	}
	expect(lasting, brief)
	t.Pass(minute)
	expect(lasting)
	if must(t.store.DeleteOrder(t.Now(), "b")) || !must(t.store.DeleteOrder(t.Now(), "a")) {
		t.Error("DeleteOrder is wrong about what existed")
	}
	t.expectEvents(heard(), store.OrdersChanged)
	expect()
}
