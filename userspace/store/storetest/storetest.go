// Package storetest is the contract of store.Store: one suite that the embedded store and the fleet's must both pass.
package storetest

import (
	"sync"
	"testing"
	"time"

	"weir/userspace/clock"
	"weir/userspace/store"
)

// Clock is simulated time. Its two readings differ, as a machine's do.
type Clock struct {
	mu  sync.Mutex
	now clock.Instant
}

// NewClock starts at noon on a day in January.
func NewClock() *Clock {
	return &Clock{now: clock.Instant{Steady: 3 * clock.Day, Wall: clock.At(time.Date(2027, 1, 5, 12, 0, 0, 0, time.UTC)).Wall}}
}

// Now reads the clock.
func (c *Clock) Now() clock.Instant { return c.Pass(0) }

// Pass lets time go by, and returns the new time.
func (c *Clock) Pass(span clock.Micros) clock.Instant {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.now = c.now.Add(span)
	return c.now
}

// Open returns an empty store that goes by the clock, and lasts until the test ends.
type Open func(t *testing.T, on *Clock) store.Store

// Suite is the contract.
type Suite struct {
	Open Open
	// OrgKeysOnly leaves out limits that are keyed by neither organization nor project.
	OrgKeysOnly bool
}

// trial is one test's store.
type trial struct {
	*testing.T
	*Clock
	Suite
	store store.Store
}

// Run runs the suite.
func (s Suite) Run(t *testing.T) {
	for _, test := range []struct {
		name string
		run  func(*trial)
	}{
		{"a refusal drains no other limit", refusalDrainsNothing},
		{"parallel demands admit exactly the max", parallelDemands},
		{"a quota ends with its day or month", quotasFollowTheCalendar},
		{"always is collected from a refused demand", alwaysIsCollected},
		{"a changed limit applies at once and forgets nothing", changedLimit},
		{"reading spends nothing", readingSpendsNothing},
		{"no name can pose as another", namesStayApart},
		{"the largest demand", largestDemand},
		{"a penalty begins, extends, ends and is pardoned", penaltyLifecycle},
		{"imposing never shortens", imposing},
		{"a full table refuses nobody", fullTable},
		{"tokens expire and are capped", tokens},
		{"orders replace, expire and are withdrawn", orders},
		{"random demands match the embedded store", randomDemands},
		{"random senders match the embedded store", randomSenders},
		{"random tokens and orders match the embedded store", randomTokensAndOrders},
	} {
		t.Run(test.name, func(t *testing.T) {
			on := NewClock()
			test.run(&trial{T: t, Clock: on, Suite: s, store: s.Open(t, on)})
		})
	}
}

func (t *trial) check(err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

const minute = 60 * clock.Second
