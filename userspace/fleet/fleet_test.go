//go:build interop

package fleet

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"weir/cmd/weir/weirtest"
	"weir/userspace/address"
	"weir/userspace/clock"
	"weir/userspace/fleet/fleettest"
	"weir/userspace/limit"
	"weir/userspace/store"
	"weir/userspace/store/storetest"
	"weir/userspace/threshold"
)

var valkeySite = fleettest.Site{Program: fleettest.Valkey}

// expectUsed reads the store's counters.
func (n *node) expectUsed(demand *limit.Demand, want ...int64) {
	n.t.Helper()
	peek := limit.Demand{Subject: demand.Subject, Charges: slices.Clone(demand.Charges), Peek: true}
	n.admit(1, &peek)
	for i, charge := range peek.Charges {
		if charge.Used != want[i] || n.Health() != nil {
			n.t.Fatalf("%s has %d used, want %d; health: %v", charge.Limit, charge.Used, want[i], n.Health())
		}
	}
}

func (n *node) offend(sender address.Key) {
	for range 15 {
		must(n.CountToken(n.now(), sender, storetest.FedEx()))
	}
}

func (n *node) block(id string) {
	check(n.t, n.PutOrder(n.now(), store.Order{ID: id, Text: "{}", Expires: store.Never}))
}

// awaitBox waits until the node has exactly these penalised addresses and orders.
func (n *node) awaitBox(want string) {
	n.t.Helper()
	weirtest.Eventually(n.t, "the box holds "+want, func() bool {
		var held []string
		check(n.t, n.Penalties(n.now(), func(penalty threshold.Penalty) bool {
			held = append(held, penalty.Sender.String())
			return true
		}))
		for _, order := range must(n.Orders(n.now())) {
			held = append(held, order.ID)
		}
		slices.Sort(held)
		return strings.Join(held, " ") == want
	})
}

func sender(n byte) address.Key { return address.Key{4, 192, 0, 2, n} }

func all(most int64) *limit.Demand {
	return acme(storetest.Daily(most), storetest.Window(most), storetest.Bucket(most))
}

func TestInteropAFloodOfRefusalsStaysOnTheNode(t *testing.T) {
	on := storetest.NewClock()
	n := newNode(t, on.Now).connect(valkeySite.Start(t).URL())
	calls := storetest.Bucket(20)
	calls.Always = true
	n.expectAdmitted(5, 10_000, acme(storetest.Window(5), calls))
	if trips := n.tally.roundTrips.Load(); trips != 20 {
		t.Errorf("%d round trips, want one for each call that was collected", trips)
	}
	n.expectAdmitted(2, 100, acme(storetest.Window(7)))
}

func TestInteropARefusalSoonNamesWhatAnotherNodeSpent(t *testing.T) {
	on, url := storetest.NewClock(), valkeySite.Start(t).URL()
	a, b, demand := newNode(t, on.Now).connect(url), newNode(t, on.Now).connect(url), acme(storetest.Daily(10), storetest.Window(5))
	a.expectAdmitted(5, 10, demand)
	b.expectAdmitted(5, 10, storetest.Demand("acme", "batch", demand.Charges...))
	on.Pass(trustRefusal)
	if a.expectAdmitted(0, 1, demand); demand.Charges[0].Wait != clock.Day/2-trustRefusal {
		t.Errorf("%+v", demand.Charges)
	}
}

func TestInteropNodesWithWrongClocksAgree(t *testing.T) {
	weirtest.AvoidMidnight()
	url := valkeySite.Start(t).URL()
	a, b := newNode(t, nil), newNode(t, nil)
	right := b.options.Now
	b.options.Now = func() clock.Instant { return right().Add(400 * clock.Day) }
	a.connect(url).expectAdmitted(6, 6, acme(storetest.Daily(10)))
	b.connect(url).expectAdmitted(4, 6, acme(storetest.Daily(10)))
	began := b.now().Steady
	check(t, a.Impose(a.now(), threshold.Penalty{Sender: sender(1), Since: a.now().Steady, Until: a.now().Steady + clock.Day}))
	b.awaitBox("192.0.2.1")
	if off := (must(b.Penalty(b.now(), sender(1), false)).Until - began - clock.Day).Duration(); off.Abs() > weirtest.Patience {
		t.Errorf("the penalty's end is off by %v", off)
	}
}

func TestInteropAStoreClockThatStepsBackProlongsNothing(t *testing.T) {
	on, step := storetest.NewClock(), storetest.NewClock()
	start := step.Now().Steady
	url := valkeySite.Start(t).URL()
	n := newNode(t, func() clock.Instant {
		now := on.Now()
		now.Wall -= step.Now().Steady - start
		return now
	}).connect(url)
	demand := acme(storetest.Window(5), storetest.Bucket(5))
	n.expectAdmitted(5, 5, demand)
	n.offend(sender(1))
	step.Pass(3600 * clock.Second)
	n.expectAdmitted(0, 1, demand)
	if penalty := must(n.CountToken(n.now(), sender(1), storetest.FedEx())); penalty.Until != n.now().Steady+600*clock.Second {
		t.Errorf("%+v", penalty)
	}
	on.Pass(10 * clock.Second)
	n.expectAdmitted(5, 6, demand)
	on.Pass(590 * clock.Second)
	if penalty := must(n.CountToken(n.now(), sender(1), storetest.FedEx())); penalty.InForce(n.now().Steady) {
		t.Errorf("%+v", penalty)
	}
}

func TestInteropALargeBoxIsReadWhole(t *testing.T) {
	on, url := storetest.NewClock(), valkeySite.Start(t).URL()
	first := newNode(t, on.Now)
	for i := range 5000 {
		penalty := threshold.Penalty{Sender: address.Key{4, 10, 0, byte(i >> 8), byte(i)}, Since: on.Now().Steady, Until: on.Now().Steady + clock.Day}
		check(t, first.options.Mirror.Impose(on.Now(), penalty))
	}
	first.connect(url)
	held := 0
	check(t, newNode(t, on.Now).connect(url).Penalties(on.Now(), func(threshold.Penalty) bool { held++; return true }))
	if held != 5000 {
		t.Errorf("%d penalties", held)
	}
}

func TestInteropWhatHasEndedLeavesTheStore(t *testing.T) {
	on, server := storetest.NewClock(), valkeySite.Start(t)
	n := newNode(t, on.Now).connect(server.URL())
	n.offend(sender(1))
	n.offend(sender(2))
	n.admit(1, all(5))
	must(n.Pardon(on.Now(), sender(2)))
	check(t, n.PutOrder(on.Now(), store.Order{ID: "brief", Expires: on.Now().Steady + clock.Second}))
	check(t, n.Learn(on.Now(), store.TokenHash{1}, "web", time.Hour, 5))
	on.Pass(2 * clock.Day)
	server.Await("[weir:1:{000}identity weir:1:{000}latest weir:1:{000}nodes]", "EVAL", `
		local lasting = {}
		for _, key in ipairs(redis.call('KEYS', '*')) do
			if redis.call('TTL', key) < 0 then table.insert(lasting, key) end
		end
		table.sort(lasting)
		return lasting`, "0")
}

func TestInteropJoiningCarriesEverythingOnce(t *testing.T) {
	on, url := storetest.NewClock(), valkeySite.Start(t).URL()
	a, b := newNode(t, on.Now), newNode(t, on.Now)
	for i, n := range []*node{a, b} {
		alone := n.options.Mirror
		n.expectAdmitted(20, 20, all(100))
		for org := range 600 {
			n.admit(1, storetest.Demand(fmt.Sprint(org), "web", storetest.Daily(5)))
		}
		check(t, errors.Join(
			alone.Impose(on.Now(), threshold.Penalty{Sender: sender(byte(i)), Since: on.Now().Steady, Until: on.Now().Steady + clock.Day}),
			alone.PutOrder(on.Now(), store.Order{ID: fmt.Sprint("order", i), Expires: store.Never}),
			alone.Learn(on.Now(), store.TokenHash{byte(i)}, "web", time.Hour, 5),
		))
	}
	a.join(nowhere(t), patient).connect(url).connect(url)
	b.connect(url).connect(url)
	a.expectUsed(all(100), 40, 40, 40)
	for org := range 600 {
		a.expectUsed(storetest.Demand(fmt.Sprint(org), "web", storetest.Daily(5)), 2)
	}
	a.awaitBox("192.0.2.0 192.0.2.1 order0 order1")
	if client := must(a.Recall(on.Now(), store.TokenHash{1})); client != "web" {
		t.Errorf("the other node's token is %q's", client)
	}

	// A node that leaves goes on from the fleet's usage, and does not bring it back a second time.
	a.quit()
	check(t, Leave(a.options.StateDir))
	a.expectAdmitted(10, 20, all(50))
	a.connect(url).expectUsed(all(100), 50, 50, 50)
}

func TestInteropAFloodOfTokenRequestsLeavesRoomForLimits(t *testing.T) {
	on, url := storetest.NewClock(), valkeySite.Start(t).URL()
	n, other := newNode(t, on.Now).connect(url), newNode(t, on.Now).connect(url)
	check(t, n.asking.Acquire(t.Context(), mostAsking))
	n.expectAdmitted(5, 10, acme(storetest.Daily(5)))
	other.expectUsed(acme(storetest.Daily(5)), 5)

	n.Use(rules("deadline: 5ms"))
	if _, err := n.Recall(on.Now(), store.TokenHash{1}); err == nil {
		t.Error("a token that was not looked up is called unknown")
	}
	n.offend(sender(1))
	other.awaitBox("192.0.2.1")
}

func TestInteropManyNodesReadAllCountersAtOnce(t *testing.T) {
	on, server := storetest.NewClock(), valkeySite.Start(t)
	first := newNode(t, on.Now)
	const orgs = 5000
	for org := range orgs {
		first.admit(1, storetest.Demand(fmt.Sprint(org), "web", storetest.Daily(5)))
	}
	var readers sync.WaitGroup
	for _, n := range []*node{first.connect(server.URL()), newNode(t, on.Now).connect(server.URL()), newNode(t, on.Now).connect(server.URL())} {
		readers.Go(func() {
			read := 0
			if err := n.Counters(on.Now(), nil, func(limit.Key, limit.Counter) bool { read++; return true }); err != nil || read != orgs {
				t.Errorf("%d counters, %v", read, err)
			}
		})
	}
	readers.Wait()
	if left := server.Do("KEYS", "*"+readersRoll); left != "[]" {
		t.Errorf("readers still count: %s", left)
	}
}

// A counter that is written in place keeps the expiry that it has, which must be right by then.
func TestInteropACounterOutlastsWhatItCounts(t *testing.T) {
	on, server := storetest.NewClock(), valkeySite.Start(t)
	n, charge := newNode(t, on.Now).connect(server.URL()), storetest.Window(100)
	key := limit.Key{Limit: charge.Limit, By: charge.By, Subject: acme().Subject}
	for _, step := range []struct {
		terms limit.Terms
		lasts clock.Micros
	}{
		{limit.Terms{Shape: limit.Window, Per: 10 * clock.Second}, clock.Second},
		{limit.Terms{Shape: limit.Window, Per: clock.Day}, clock.Day / 2},
		{limit.Terms{Shape: limit.Daily}, 2 * clock.Day},
		{limit.Terms{Shape: limit.Monthly}, 31 * clock.Day},
		{limit.Terms{Shape: limit.Bucket, Refill: limit.NewRate(1, 10*clock.Day)}, 99 * clock.Day},
	} {
		charge.Terms = step.terms
		charge.Terms.Max = 100
		n.expectAdmitted(2, 2, acme(charge))
		if ttl := must(strconv.ParseInt(server.Do("TTL", n.keys.counter(&key)), 10, 64)); ttl < step.lasts.CeilSeconds() {
			t.Errorf("%+v lasts %d s", step.terms, ttl)
		}
	}
}
