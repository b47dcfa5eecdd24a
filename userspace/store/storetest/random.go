package storetest

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"weir/userspace/address"
	"weir/userspace/clock"
	"weir/userspace/limit"
	"weir/userspace/store"
	"weir/userspace/threshold"
)

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

func rounds(full int) int {
	if testing.Short() {
		return full / 5
	}
	return full
}

// alike asks the store and the reference the same.
func alike[T any](t *trial, reference store.Store, what any, ask func(store.Store) T) {
	t.Helper()
	if got, want := ask(t.store), ask(reference); fmt.Sprintf("%+v", got) != fmt.Sprintf("%+v", want) {
		t.Fatalf("%+v, at %+v:\n got %+v\nwant %+v", what, t.Now(), got, want)
	}
}

// randomTerms are mostly small, so that limits fill, and sometimes as large as a policy allows.
func randomTerms(random *rand.Rand) limit.Terms {
	terms := limit.Terms{
		Shape: pick(random, limit.Daily, limit.Monthly, limit.Window, limit.Window, limit.Bucket, limit.Bucket, limit.Bucket),
		Max:   pick[int64](random, 0, 1, 3, 7, 7, 20, 20, 100, limit.MaxCount, limit.Unlimited),
		Plan:  pick[uint32](random, 0, 0, 1<<24-1),
	}
	switch terms.Shape {
	case limit.Window:
		terms.Per = pick(random, 1000, clock.Second, 10*clock.Second, 366*clock.Day)
	case limit.Bucket:
		terms.Refill = limit.NewRate(pick[int64](random, 1, 3, 20, 999_983, 1<<40-1), pick(random, 1000, clock.Second, 7*minute+1, 1<<50-3))
		if terms.Max != limit.Unlimited {
			terms.Max = min(terms.Max, limit.MaxParts/int64(terms.Refill.Per))
		}
	}
	return terms
}

// RandomLimits returns up to four limits, as charges that lack a cost.
func RandomLimits(random *rand.Rand, orgKeysOnly bool) []limit.Charge {
	limits := make([]limit.Charge, 1+random.IntN(4))
	for i := range limits {
		limits[i] = limit.Charge{
			Limit: fmt.Sprint("limit", i), Terms: randomTerms(random), By: limit.By(random.IntN(32)),
			Always: random.IntN(5) == 0, Shadow: random.IntN(6) == 0,
		}
		if orgKeysOnly || limits[i].By&limit.ByProject != 0 {
			limits[i].By |= limit.ByOrg
		}
	}
	return limits
}

// RandomDemand returns a demand on limits by one of a few tenants of a world. Now and then it changes a limit first.
func RandomDemand(random *rand.Rand, world int, limits []limit.Charge) *limit.Demand {
	if random.IntN(12) == 0 {
		limits[random.IntN(len(limits))].Terms = randomTerms(random)
	}
	demand := Demand(fmt.Sprint(pick(random, "acme", "acme", "client:acme"), world), pick(random, "web", "batch"), limits...)
	demand.Subject.Capability, demand.Subject.Region, demand.Subject.Address = "track", pick(random, "", "eu-west-1"), Offender
	demand.Doomed, demand.Peek = random.IntN(15) == 0, random.IntN(15) == 0
	for i := range demand.Charges {
		charge := &demand.Charges[i]
		charge.Cost = pick(random, 1, 1, 1, 2, 10, max(1, min(charge.Terms.Max, limit.MaxCount)/3))
	}
	return demand
}

// ExpectSameCounters compares all of two stores' counters, but for when they may be dropped.
func ExpectSameCounters(t *testing.T, now clock.Instant, got, want store.Store) {
	t.Helper()
	list := func(from store.Store) map[limit.Key]limit.Counter {
		all := map[limit.Key]limit.Counter{}
		if err := from.Counters(now, nil, func(key limit.Key, counter limit.Counter) bool {
			all[key] = limit.Counter{Words: counter.Words, Form: counter.Form}
			return true
		}); err != nil {
			t.Fatal(err)
		}
		return all
	}
	// A fleet's store frees an ended window or a full bucket after a minute of real time, which a slow run can take.
	held, wanted := list(got), list(want)
	maps.DeleteFunc(wanted, func(key limit.Key, counter limit.Counter) bool {
		_, isHeld := held[key]
		return !isHeld && !counter.Shape().IsQuota()
	})
	if diff := cmp.Diff(wanted, held); diff != "" {
		t.Fatalf("counters (-want +got):\n%s", diff)
	}
}

func randomDemands(t *trial) {
	random, reference := rand.New(rand.NewPCG(1, 2)), store.InMemory()
	for world := range rounds(100) {
		limits := RandomLimits(random, t.OrgKeysOnly)
		for i := range limits {
			limits[i].Limit += fmt.Sprint("-", world)
		}
		var wait clock.Micros
		for range 80 {
			// The last wait and the moment before it are where rounding shows.
			if wait > 40*clock.Day || random.IntN(4) > 0 {
				wait = pick(random, 0, 0, 0, 0, 1, 1000, clock.Micros(random.IntN(2_000_000)), clock.Second)
			}
			now := t.Pass(max(wait-clock.Micros(random.IntN(2)), 0))
			if random.IntN(60) == 0 {
				now = t.Pass(clock.Day)
			}
			demand := RandomDemand(random, world, limits)
			alike(t, reference, demand, func(from store.Store) []limit.Charge {
				t.check(from.Settle(now, demand))
				return slices.Clone(demand.Charges)
			})
			wait = pick(random, demand.Charges...).Wait
		}
	}
	ExpectSameCounters(t.T, t.Now(), t.store, reference)
}

func randomSenders(t *trial) {
	random, reference := rand.New(rand.NewPCG(3, 4)), store.InMemory()
	const tick = clock.Second / 4 // coarse, to land on the edges
	for world := range byte(rounds(40)) {
		rule := &threshold.Rule{
			Penalty: clock.Micros(1+random.IntN(40)) * tick, ShedAbove: pick[int64](random, 0, 2, 5), ShedQuiet: 6 * tick, MaxSenders: 1000,
		}
		for i := range 1 + random.IntN(3) {
			rule.Thresholds = append(rule.Thresholds, threshold.Threshold{
				Name: fmt.Sprint("t", i), Max: 1 + random.Int64N(12), Per: clock.Micros(1+random.IntN(20)) * tick,
			})
		}
		pace := 2 + random.IntN(4)
		for range 100 {
			now := t.Pass(clock.Micros(random.IntN(pace)*random.IntN(2)) * tick)
			sender := pick(random, address.Key{4, 192, 0, 2, world}, address.Key{4, 192, 0, 2, world}, address.Key{6, 0x20, 1, 0xd, 0xb8, world})
			switch random.IntN(40) {
			case 0:
				alike(t, reference, "pardon", func(from store.Store) bool { return must(from.Pardon(now, sender)) })
			case 1:
				rule.Shadow = !rule.Shadow
			case 2, 3:
				given := threshold.Penalty{
					Sender: sender, Threshold: "xdp", Since: now.Steady, Until: now.Steady + clock.Micros(random.IntN(30))*tick,
					ShedUntil: pick(random, 0, now.Steady+3*tick), Shadow: random.IntN(3) == 0,
				}
				alike(t, reference, given, func(from store.Store) error { return from.Impose(now, given) })
			}
			alike(t, reference, rule, func(from store.Store) [4]threshold.Penalty {
				return [...]threshold.Penalty{
					must(from.PeekToken(now, sender, rule)), must(from.CountToken(now, sender, rule)),
					must(from.Penalty(now, sender, false)), must(from.Penalty(now, sender, true)),
				}
			})
		}
		alike(t, reference, "penalties", func(from store.Store) (all []string) {
			t.check(from.Penalties(t.Now(), func(penalty threshold.Penalty) bool {
				all = append(all, fmt.Sprint(penalty))
				return true
			}))
			slices.Sort(all)
			return all
		})
	}
}

func randomTokensAndOrders(t *trial) {
	random, reference := rand.New(rand.NewPCG(5, 6)), store.InMemory()
	for step := range rounds(800) {
		now := t.Pass(clock.Micros(random.IntN(3)) * minute)
		token, client := store.TokenHash{byte(random.IntN(12))}, pick(random, "web", "batch", "{web}")
		lifetime, most := time.Duration(1+random.IntN(30))*time.Minute, 2+random.IntN(3)
		alike(t, reference, "learn", func(from store.Store) string {
			var capped *store.TooManyTokens
			err := from.Learn(now, token, client, lifetime, most)
			if errors.As(err, &capped) {
				return fmt.Sprint("wait ", capped.Wait)
			}
			return fmt.Sprint(err)
		})
		token[0] = byte(random.IntN(12))
		alike(t, reference, "recall", func(from store.Store) string { return must(from.Recall(now, token)) })

		order := store.Order{ID: pick(random, "a", "b", "c"), Text: fmt.Sprint(step), Expires: pick(random, store.Never, now.Steady+9*minute)}
		switch random.IntN(12) {
		case 0:
			alike(t, reference, order, func(from store.Store) error { return from.PutOrder(now, order) })
		case 1:
			alike(t, reference, order, func(from store.Store) bool { return must(from.DeleteOrder(now, order.ID)) })
		}
		alike(t, reference, "orders", func(from store.Store) []store.Order { return sortedOrders(from, now) })
	}
}
