package storetest

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"weir/userspace/clock"
	"weir/userspace/limit"
)

const byProject = limit.ByOrg | limit.ByProject

// Daily is a charge of 1 on an organization's daily quota.
func Daily(most int64) limit.Charge {
	return limit.Charge{Limit: "daily", By: limit.ByOrg, Cost: 1, Terms: limit.Terms{Shape: limit.Daily, Max: most}}
}

// Window is a charge of 1 on a project's window of ten seconds.
func Window(most int64) limit.Charge {
	return limit.Charge{Limit: "window", By: byProject, Cost: 1, Terms: limit.Terms{Shape: limit.Window, Max: most, Per: 10 * clock.Second}}
}

// Bucket is a charge of 1 on an organization's bucket that regains a token a second.
func Bucket(most int64) limit.Charge {
	terms := limit.Terms{Shape: limit.Bucket, Max: most, Refill: limit.NewRate(1, clock.Second)}
	return limit.Charge{Limit: "bucket", By: limit.ByOrg, Cost: 1, Terms: terms}
}

// Demand is a project's claim on copies of charges.
func Demand(org, project string, charges ...limit.Charge) *limit.Demand {
	return &limit.Demand{Subject: limit.Subject{Org: limit.ParseName(org), Project: limit.ParseName(project)}, Charges: slices.Clone(charges)}
}

func (t *trial) settle(demand *limit.Demand) *limit.Demand {
	t.Helper()
	t.check(t.store.Settle(t.Now(), demand))
	return demand
}

// expectAdmitted sends a demand many times.
func (t *trial) expectAdmitted(want, sent int, demand *limit.Demand) {
	t.Helper()
	admitted := 0
	for range sent {
		if t.settle(demand).Admitted() {
			admitted++
		}
	}
	if admitted != want {
		t.Fatalf("%d of %d admitted, want %d: %+v", admitted, sent, want, demand)
	}
}

func refusalDrainsNothing(t *trial) {
	t.expectAdmitted(5, 8, Demand("acme", "a", Daily(10), Window(5)))
	t.expectAdmitted(5, 6, Demand("acme", "b", Daily(10), Window(5)))
	both := t.settle(Demand("acme", "a", Daily(10), Window(5)))
	if both.Charges[0].Wait != clock.Day/2 || both.Charges[1].Wait != 10*clock.Second {
		t.Errorf("waits: %+v", both.Charges)
	}
}

func parallelDemands(t *trial) {
	var admitted atomic.Int64
	var senders sync.WaitGroup
	for range 400 {
		senders.Go(func() {
			for range 5 {
				demand := Demand("acme", "web", Daily(500_000), Window(1400))
				if err := t.store.Settle(t.Now(), demand); err != nil {
					t.Error(err)
				} else if demand.Admitted() {
					admitted.Add(1)
				}
			}
		})
	}
	senders.Wait()
	if used := t.settle(Demand("acme", "web", Daily(500_000))).Charges[0].Used; admitted.Load() != 1400 || used != 1401 {
		t.Errorf("%d admitted, and the day has %d", admitted.Load(), used-1)
	}
}

func quotasFollowTheCalendar(t *trial) {
	t.expectAdmitted(2, 3, Demand("acme", "web", Daily(2)))
	t.Pass(clock.Day/2 - 1)
	t.expectAdmitted(0, 1, Demand("acme", "web", Daily(2)))
	t.Pass(1)
	t.expectAdmitted(2, 3, Demand("acme", "web", Daily(2)))

	monthly := limit.Charge{Limit: "monthly", By: limit.ByOrg, Cost: 1, Terms: limit.Terms{Shape: limit.Monthly, Max: 1}}
	for month := range time.Month(50) { // over a leap day
		t.expectAdmitted(1, 2, Demand("acme", "web", monthly))
		t.Pass(clock.At(time.Date(2027, 2+month, 1, 0, 0, 0, 0, time.UTC)).Wall - 1 - t.Now().Wall)
		t.expectAdmitted(0, 1, Demand("acme", "web", monthly))
		t.Pass(1)
	}
}

func alwaysIsCollected(t *trial) {
	calls := Bucket(20)
	calls.Always = true
	demand := Demand("acme", "web", Window(2), calls)
	t.expectAdmitted(2, 10, demand)
	if used := demand.Charges[1].Used; used != 10 {
		t.Errorf("%d calls were collected", used)
	}
	t.expectAdmitted(0, 30, demand)
	t.Pass(3 * clock.Second)
	t.expectAdmitted(3, 5, Demand("acme", "web", calls))
}

func changedLimit(t *trial) {
	t.expectAdmitted(35, 40, Demand("acme", "web", Daily(35)))
	t.expectAdmitted(0, 5, Demand("acme", "web", Daily(10)))
	t.expectAdmitted(2, 5, Demand("acme", "web", Daily(37)))

	for i, spelling := range []string{"Track", "tRACK"} {
		demand := Demand("acme", "web", Daily(1))
		demand.Subject.Capability, demand.Charges[0].Limit, demand.Charges[0].By = spelling, spelling, byProject|limit.ByCapability
		t.expectAdmitted(1-i, 2, demand)
	}
}

func readingSpendsNothing(t *trial) {
	t.expectAdmitted(7, 7, Demand("acme", "web", Daily(10)))
	peek := Demand("acme", "web", Daily(10))
	peek.Peek = true
	t.expectAdmitted(100, 100, peek)
	t.check(t.store.Counters(t.Now(), nil, func(limit.Key, limit.Counter) bool { return false }))
	t.expectAdmitted(3, 5, Demand("acme", "web", Daily(10)))
}

func namesStayApart(t *trial) {
	names := []string{
		"a", "A", "client:a", "a:b", "b", "a\x01b", "\x00", "{", "}", "{000}", "{}", "a}{b", "*", "[a]", "\\", "\r\n", "é", "\xff",
		strings.Repeat("x", limit.MaxNameLength),
	}
	for _, org := range names {
		for _, project := range names {
			t.expectAdmitted(1, 2, Demand(org, project, Window(1), Daily(int64(len(names)))))
		}
	}
	for _, org := range names {
		name, projects := limit.ParseName(org), map[string]bool{}
		t.check(t.store.Counters(t.Now(), &name, func(key limit.Key, _ limit.Counter) bool {
			if key.Org != name {
				t.Errorf("%q is shown %+v", org, key)
			}
			projects[key.Project.String()] = true
			return true
		}))
		if len(projects) != len(names)+1 {
			t.Errorf("%q has %d counters", org, len(projects))
		}
	}
}

func largestDemand(t *trial) {
	demand := Demand("acme", "web")
	for i := range limit.MaxCharges {
		charge := Window(limit.MaxCount - int64(i))
		charge.Limit, charge.Cost = fmt.Sprint("limit", i), limit.MaxCount/3
		demand.Charges = append(demand.Charges, charge)
	}
	t.expectAdmitted(2, 4, demand)
}
