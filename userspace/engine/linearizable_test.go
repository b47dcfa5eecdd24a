package engine

import (
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/anishathalye/porcupine"
)

// The limits lie in different shards: one is an organization's, one a project's, and one is shared by all.
const overlapping = acme + tokenService + `
limits:
  all: {by: [], quota: {max: 150, per: day}}
  org: {by: [org], quota: {max: 90, per: day}}
  project: {by: [project], quota: {max: 70, per: day}}`

var clients = [...]string{"a", "b", "stranger"}

type tally struct {
	used   [len(clients)]int64
	tokens int64
}

// answer is a verdict, with what each limit showed as used.
type answer struct {
	verdict Verdict
	used    [3]int64
}

var sequential = porcupine.Model{
	Init: func() any { return tally{} },
	Step: func(state, input, output any) (bool, any) {
		counts, client := state.(tally), input.(int)
		if client == len(clients) {
			if counts.tokens++; counts.tokens > 14 {
				return output == answer{verdict: Penalty}, counts
			}
			return output == answer{}, counts
		}
		used := func() [3]int64 {
			inAcme := counts.used[0] + counts.used[1]
			return [3]int64{inAcme + counts.used[2], [...]int64{inAcme, inAcme, counts.used[2]}[client], counts.used[client]}
		}
		if before := used(); before[0] == 150 || before[1] == 90 || before[2] == 70 {
			return output == answer{Throttle, before}, counts
		}
		counts.used[client]++
		return output == answer{Allow, used()}, counts
	},
}

func TestConcurrentDecisionsAreLinearizable(t *testing.T) {
	for seed := range uint64(20) {
		decider := New(parse(t, overlapping), durableStore(t), nil)
		var ticks atomic.Int64
		var workers sync.WaitGroup
		history := make([]porcupine.Operation, 6*60)
		for worker := range 6 {
			workers.Go(func() {
				random := rand.New(rand.NewPCG(seed, uint64(worker)))
				var d Decision
				for i := range 60 {
					client, request := random.IntN(len(clients)+1), token("192.0.2.1")
					if client < len(clients) {
						request = call(clients[client], "/")
					}
					began := ticks.Add(1)
					if random.IntN(4) == 0 {
						runtime.Gosched() // so that calls overlap on few cores too
					}
					decider.Decide(noon, &request, &d)
					got := answer{verdict: d.Verdict}
					for j, charge := range d.Demand.Charges {
						got.used[j] = charge.Used
					}
					history[worker*60+i] = porcupine.Operation{ClientId: worker, Input: client, Call: began, Output: got, Return: ticks.Add(1)}
				}
			})
		}
		workers.Wait()
		if !porcupine.CheckOperations(sequential, history) {
			t.Fatalf("seed %d: no order of the decisions explains their answers", seed)
		}
	}
}
