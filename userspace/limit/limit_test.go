package limit

import (
	"math/big"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"weir/userspace/address"
	"weir/userspace/clock"
)

var noon = clock.At(time.Date(2027, 1, 5, 12, 0, 0, 0, time.UTC))

// ask settles one charge against counter.
func ask(counter *Counter, now clock.Instant, terms Terms, cost int64) Charge {
	demand, counters := Demand{Charges: []Charge{{Terms: terms, Cost: cost}}}, []Counter{*counter}
	if demand.Settle(now, counters) != 0 {
		*counter = counters[0]
	}
	return demand.Charges[0]
}

func TestBucketMatchesExactFractions(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		tokens, span := 1+random.Int64N(50), clock.Micros(1+random.Int64N(7_000_000))
		terms := Terms{Shape: Bucket, Max: 1 + random.Int64N(100), Refill: NewRate(tokens, span)}
		rate, full := big.NewRat(tokens, int64(span)), big.NewRat(terms.Max, 1)
		level, now := new(big.Rat).Set(full), noon
		var counter Counter
		for range 300 {
			pause := clock.Micros(random.Int64N(int64(span)/tokens*3 + 1))
			now = now.Add(pause)
			if level.Add(level, new(big.Rat).Mul(rate, big.NewRat(int64(pause), 1))).Cmp(full) > 0 {
				level.Set(full)
			}
			cost := 1 + random.Int64N(min(terms.Max, 5))
			lacking, wantWait := new(big.Rat).Sub(big.NewRat(cost, 1), level), int64(0)
			if lacking.Sign() > 0 {
				lacking.Quo(lacking, rate)
				wantWait = ceilDiv(lacking.Num().Int64(), lacking.Denom().Int64())
			} else {
				level.Neg(lacking)
			}
			if got := ask(&counter, now, terms, cost); int64(got.Wait) != wantWait {
				t.Fatalf("%+v, cost %d: wait %d, want %d", terms, cost, got.Wait, wantWait)
			}
		}
	}
}

func TestTheWaitIsTheShortestThatWorks(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for _, terms := range []Terms{
		{Shape: Daily, Max: 7}, {Shape: Monthly, Max: 7},
		{Shape: Window, Max: 7, Per: 10 * clock.Second}, {Shape: Bucket, Max: 7, Refill: NewRate(3, 7*clock.Second)},
	} {
		var counter Counter
		now, refusals := noon, 0
		for range 2000 {
			now = now.Add(clock.Micros(random.Int64N(900_000)))
			cost := 1 + random.Int64N(4)
			wait := ask(&counter, now, terms, cost).Wait
			if wait == 0 {
				continue
			}
			refusals++
			if early := ask(&counter, now.Add(wait-1), terms, cost); early.Wait != 1 {
				t.Fatalf("%+v: a microsecond early, the wait is %d", terms, early.Wait)
			}
			if now = now.Add(wait); ask(&counter, now, terms, cost).Wait != 0 {
				t.Fatalf("%+v: refused after the promised wait", terms)
			}
		}
		if refusals < 100 {
			t.Errorf("%+v: only %d refusals were tried", terms, refusals)
		}
	}
}

func TestChangedTermsForgetNothing(t *testing.T) {
	all := []Terms{
		{Shape: Daily, Max: 100}, {Shape: Monthly, Max: 100}, {Shape: Daily, Max: Unlimited},
		{Shape: Window, Max: 100, Per: 10 * clock.Second}, {Shape: Window, Max: 50, Per: 60 * clock.Second},
		{Shape: Bucket, Max: 100, Refill: NewRate(20, clock.Second)}, {Shape: Bucket, Max: 40, Refill: NewRate(7, 60*clock.Second)},
	}
	for _, before := range all {
		for _, after := range all {
			var counter Counter
			ask(&counter, noon, before, 35)
			lowered := after
			lowered.Max = 10
			if got := ask(&counter, noon, lowered, 1); got.Wait == 0 || got.Used != 35 {
				t.Errorf("%+v to %+v: used %d, wait %d", before, lowered, got.Used, got.Wait)
			}
			if got := ask(&counter, noon, after, 1); got.Wait != 0 || got.Used != 36 {
				t.Errorf("%+v to %+v: used %d, wait %d", before, after, got.Used, got.Wait)
			}
		}
	}
}

func TestADayBecomesAMonthWithTheMonthsCount(t *testing.T) {
	var counter Counter
	for day := range clock.Micros(10) {
		ask(&counter, noon.Add(day*clock.Day), Terms{Shape: Daily, Max: 5}, 5)
	}
	if got := ask(&counter, noon.Add(9*clock.Day), Terms{Shape: Monthly, Max: 50}, 1); got.Used != 50 || got.Wait != 17*clock.Day+clock.Day/2 {
		t.Errorf("used %d, wait %v", got.Used, got.Wait.Duration())
	}
}

func TestAStrayWallClockGivesNoSecondReset(t *testing.T) {
	terms := Terms{Shape: Daily, Max: 3}
	for _, step := range []clock.Micros{clock.Day, -clock.Day, 365 * clock.Day, 200_000 * clock.Day, -noon.Wall, -2 * noon.Wall} {
		var counter Counter
		ask(&counter, noon, terms, 3)
		stray := clock.Instant{Steady: noon.Steady + 1, Wall: noon.Wall + step}
		ask(&counter, stray, terms, 1)
		if got := ask(&counter, noon.Add(clock.Second), terms, 1); got.Wait != clock.Day/2-clock.Second {
			t.Errorf("back from a step of %d: wait %d", step, got.Wait)
		}
		if got := ask(&counter, noon.Add(2*clock.Day), terms, 3); got.Wait != 0 {
			t.Errorf("after a step of %d, the quota is frozen", step)
		}
	}
}

func TestAnUnlimitedBucketRunsUpNoDebt(t *testing.T) {
	terms := Terms{Shape: Bucket, Max: Unlimited, Refill: NewRate(1, clock.Second)}
	var counter Counter
	for range 10_000 {
		ask(&counter, noon, terms, 10)
	}
	terms.Max = 10
	if got := ask(&counter, noon, terms, 10); got.Wait != 0 {
		t.Errorf("wait %d", got.Wait)
	}
}

func TestKeysAreUnambiguous(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	text := func() string { return []string{"a", "b", "a\x01b", "\x00", "client:a", "a/b", "\x02"}[random.IntN(7)] }
	seen := map[[2]string]Key{}
	for range 20_000 {
		key := Key{Limit: text(), By: By(random.IntN(32))}
		if key.By&ByProject != 0 {
			key.By |= ByOrg
			key.Project = Name{text(), random.IntN(2) == 0}
		}
		if key.By&ByOrg != 0 {
			key.Org = Name{text(), random.IntN(2) == 0}
		}
		if key.By&ByCapability != 0 {
			key.Capability = text()
		}
		if key.By&ByRegion != 0 {
			key.Region = text()
		}
		if key.By&ByAddress != 0 {
			key.Address = address.Key{4, byte(random.IntN(3))}
		}
		encoded := [2]string{string(key.AppendOwner(nil)), string(key.AppendCounter(nil, key.Limit, key.By))}
		if other, taken := seen[encoded]; taken && other != key {
			t.Fatalf("%+v and %+v share a key", key, other)
		}
		seen[encoded] = key
		if back := DecodeKey(encoded[0], encoded[1]); back != key {
			t.Fatalf("%+v came back as %+v", key, back)
		}
	}
}

func TestEveryDayIsInItsCalendarMonth(t *testing.T) {
	for day := range clock.Micros(100_000) {
		date := clock.Instant{Wall: day * clock.Day}.Time()
		if got, want := Monthly.Period(day*clock.Day), int64(date.Year()-1970)*12+int64(date.Month()-1); got != want {
			t.Fatalf("%v is in month %d, want %d", date, got, want)
		}
	}
}

func TestACapitalAnywhereInALabelIsFolded(t *testing.T) {
	const label = "a-long-limit.of-99-names"
	want := string(appendText(nil, label))
	for i := range len(label) {
		respelled := label[:i] + strings.ToUpper(label[i:i+1]) + label[i+1:]
		if got := string(appendLabel(nil, respelled)); got != want {
			t.Errorf("%s is keyed as %q", respelled, got)
		}
	}
}
