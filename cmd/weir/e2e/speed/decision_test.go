//go:build bench

package speed_test

import (
	"math/rand/v2"
	"net/netip"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"weir/userspace/clock"
	"weir/userspace/engine"
	"weir/userspace/lab/labtest"
	"weir/userspace/policy"
	"weir/userspace/store"
)

// decider is an engine on the FedEx preset and a state file, which it syncs as an agent does.
type decider struct {
	*engine.Engine
	t     *testing.T
	state *store.Local
	live  *clock.Live
}

func newDecider(t *testing.T, config, dir string) *decider {
	rules, err := policy.Load(config)
	if err != nil {
		t.Fatal(err)
	}
	state, live := openState(t, dir)
	return &decider{Engine: engine.New(rules, state, nil), t: t, state: state, live: live}
}

// admitter returns a function, for one goroutine, that reads the clock and decides a request that must be admitted.
func (d *decider) admitter() func(client string) {
	request := engine.Request{Address: netip.MustParseAddr("192.0.2.1"), Method: "POST", Target: track}
	decision := new(engine.Decision)
	return func(client string) {
		request.Principal.Client = client
		if d.Decide(d.live.Now(), &request, decision); decision.Verdict != engine.Allow || len(decision.Demand.Charges) != 3 {
			d.t.Errorf("got %+v", decision)
		}
	}
}

const calls = 100_000

// nanoseconds times do, for random ones of clients.
func nanoseconds(clients []string, do func(client string)) float64 {
	began := time.Now()
	for range calls {
		do(clients[rand.IntN(len(clients))])
	}
	return float64(time.Since(began)) / calls
}

func TestSpeedOfADecision(t *testing.T) {
	d := newDecider(t, preset(t, ample), t.TempDir())
	var maintained sync.WaitGroup
	maintained.Go(func() { d.state.Maintain(t.Context(), d.live.Now) })
	t.Cleanup(func() { maintained.Wait(); d.state.Close() })

	admit, limiter, limiters := d.admitter(), rate.NewLimiter(ample, ample), map[string]*rate.Limiter{}
	clients := make([]string, projectCounts[1])
	for project := range clients {
		clients[project] = clientOf(project)
		limiters[clients[project]] = rate.NewLimiter(ample, ample)
		admit(clients[project])
	}
	if allocations := testing.AllocsPerRun(1000, func() { admit(clients[0]) }); allocations > 0 {
		t.Errorf("a decision makes %v allocations", allocations)
	}
	compare := func(name string, clients []string, target labtest.Target, other func(string)) {
		labtest.Compare(31, func() float64 { return nanoseconds(clients, admit) }, func() float64 { return nanoseconds(clients, other) }).Print(name, "%.0f", target)
	}
	labtest.Heading("One decision, ns, by projects", "weir", "x/time/rate Allow")
	compare("1", clients[:1], labtest.AtMost(3), func(string) { limiter.Allow() })
	compare("100000, beside one limiter", clients, labtest.AtMost(3), func(string) { limiter.Allow() })
	compare("100000, beside a map of limiters", clients, labtest.AtMost(3), func(client string) { limiters[client].Allow() })

	apart := newDecider(t, preset(t, ample), t.TempDir())
	defer apart.state.Close()
	labtest.Heading("Millions a second, by projects on each core", "two cores", "one core")
	scale := func(name string, each int, second *decider, target labtest.Target) {
		work := []func() float64{
			func() float64 { return nanoseconds(clients[:each], d.admitter()) },
			func() float64 { return nanoseconds(clients[each:2*each], second.admitter()) },
		}
		labtest.Compare(31, func() float64 { return millions(t, work) }, func() float64 { return millions(t, work[:1]) }).Print(name, "%.2f", target)
	}
	scale("1", 1, d, labtest.AtLeast(1.7))
	scale("50000", len(clients)/2, d, labtest.AtLeast(1.7))
	scale("(1, on engines that share nothing)", 1, apart, labtest.NoTarget)
}

// millions starts each piece of work on a core of its own at one moment, and returns their calls a second together.
func millions(t *testing.T, work []func() float64) float64 {
	var running sync.WaitGroup
	var placed atomic.Int64
	cores, took := labtest.Cores(t), make([]float64, len(work))
	for i, do := range work {
		running.Go(func() {
			labtest.OnCore(t, cores[i%len(cores)], func() {
				for placed.Add(1); placed.Load() < int64(len(work)); {
					runtime.Gosched()
				}
				took[i] = do()
			})
		})
	}
	running.Wait()
	return float64(len(work)) * 1000 / slices.Max(took)
}
