//go:build interop

package fleet

import (
	"crypto/rand"
	mathrand "math/rand/v2"
	"slices"
	"testing"

	"weir/cmd/weir/weirtest"
	"weir/userspace/clock"
	"weir/userspace/fleet/fleettest"
	"weir/userspace/store"
	"weir/userspace/store/storetest"
)

// connect joins, and waits until the node decides through the store.
func (n *node) connect(url string) *node {
	n.t.Helper()
	n.join(url, patient).awaitOnline()
	return n
}

func (n *node) awaitOnline() {
	n.t.Helper()
	weirtest.Eventually(n.t, "the node is connected", func() bool {
		for range n.ledger.entries(entryUsed) {
			return false
		}
		return n.Health() == nil && n.ledger.debts.Load() == 0
	})
}

// opener gives each test a fleet of its own, and fails it if the mirror answered in the store's place.
func opener(url string) storetest.Open {
	return func(t *testing.T, on *storetest.Clock) store.Store {
		n := newNode(t, on.Now).connect(url + "prefix=weir:" + rand.Text())
		t.Cleanup(func() {
			if n.tally.outages.Load() > 0 || n.Health() != nil {
				t.Errorf("there was an outage: %v", n.Health())
			}
		})
		return n.Store
	}
}

func TestInteropContract(t *testing.T) {
	fleettest.Each(t, func(t *testing.T, program fleettest.Program) {
		storetest.Suite{Open: opener(fleettest.Site{Program: program}.Start(t).URL() + "?")}.Run(t)
	})
}

func TestInteropContractOnACluster(t *testing.T) {
	fleettest.Each(t, func(t *testing.T, program fleettest.Program) {
		servers := fleettest.Site{Program: program}.Cluster(t)
		storetest.Suite{Open: opener(servers[0].URL() + "?"), OrgKeysOnly: true}.Run(t)
		for _, server := range servers {
			if keys := server.Do("KEYS", "*counter:*"); keys == "[]" {
				t.Errorf("%s has no counters", server.Address())
			}
		}
	})
}

// The contract's demands come one at a time. Here many share a script call, and with it their counters.
func TestInteropBatchesMatchTheEmbeddedStore(t *testing.T) {
	fleettest.Each(t, func(t *testing.T, program fleettest.Program) {
		on, reference, random := storetest.NewClock(), store.InMemory(), mathrand.New(mathrand.NewPCG(7, 8))
		n := newNode(t, on.Now).connect(fleettest.Site{Program: program}.Start(t).URL())
		var work batch
		for world := range 60 {
			limits := storetest.RandomLimits(random, true)
			for range 6 {
				now := on.Pass(clock.Micros(random.IntN(3_000_000)))
				taken := make([]*ticket, 1+random.IntN(1+random.IntN(400)))
				for i := range taken {
					taken[i] = &ticket{demand: storetest.RandomDemand(random, world, limits)}
				}
				if !n.settleBatch(&work, taken) {
					t.Fatal(n.Health())
				}
				for _, one := range taken {
					got := slices.Clone(one.demand.Charges)
					if check(t, reference.Settle(now, one.demand)); !slices.Equal(got, one.demand.Charges) {
						t.Fatalf("got %+v\nwant %+v", got, one.demand)
					}
				}
			}
		}
		storetest.ExpectSameCounters(t, on.Now(), n.Store, reference)
	})
}
