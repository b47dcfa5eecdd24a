package runtask_test

import (
	"encoding/json"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"weir/userspace/runtask"
)

// call is a body as an upstream written in Go would decode it.
type call struct {
	Count      *int64     `json:"count"`
	LaunchType string     `json:"launchType"`
	Cluster    string     `json:"cluster"`
	Strategy   []provider `json:"capacityProviderStrategy"`
}

type provider struct {
	Name   string `json:"capacityProvider"`
	Base   int64  `json:"base"`
	Weight int64  `json:"weight"`
}

// launches is the textbook method of largest remainders, in big integers. It returns the tasks by provider.
func (c call) launches() map[string]int64 {
	left := int64(1)
	if c.Count != nil {
		left = *c.Count
	}
	tasks := map[string]int64{}
	switch {
	case len(c.Strategy) == 1:
		return map[string]int64{c.Strategy[0].Name: left}
	case len(c.Strategy) == 0 && c.LaunchType == "":
		return map[string]int64{"FARGATE": left}
	case len(c.Strategy) == 0:
		return map[string]int64{c.LaunchType: left}
	}
	total := new(big.Int)
	for _, p := range c.Strategy {
		based := min(p.Base, left)
		tasks[p.Name] += based
		left -= based
		total.Add(total, big.NewInt(p.Weight))
	}
	type remainder struct {
		name string
		size *big.Int
	}
	var remainders []remainder
	shared := big.NewInt(left)
	for _, p := range c.Strategy {
		whole, rest := new(big.Int).QuoRem(new(big.Int).Mul(shared, big.NewInt(p.Weight)), total, new(big.Int))
		tasks[p.Name] += whole.Int64()
		left -= whole.Int64()
		remainders = append(remainders, remainder{p.Name, rest})
	}
	slices.SortStableFunc(remainders, func(a, b remainder) int { return b.size.Cmp(a.size) })
	for _, r := range remainders[:left] {
		tasks[r.name]++
	}
	return tasks
}

func TestSharesAgreeWithTheModel(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 5000 {
		c := call{Count: new(1 + random.Int64N(10))}
		ceiling := []int64{3, 1000, math.MaxInt64}[random.IntN(3)]
		for range 1 + random.IntN([]int{3, 30}[random.IntN(2)]) {
			c.Strategy = append(c.Strategy, provider{
				Name: []string{"FARGATE", "FARGATE_SPOT", "asg"}[random.IntN(3)], Weight: random.Int64N(ceiling), Base: max(0, random.Int64N(30)-26),
			})
		}
		c.Strategy[random.IntN(len(c.Strategy))].Weight |= 1
		text, _ := json.Marshal(c)
		tasks := c.launches()
		want := runtask.Cost{OnDemand: tasks["FARGATE"], Spot: tasks["FARGATE_SPOT"]}
		if strings.Contains(string(text), "FARGATE") {
			want.Calls = 1
		}
		if got, err := runtask.Price(text, nil); err != nil || got != want {
			t.Fatalf("%s costs %+v, %v; want %+v", text, got, err, want)
		}
	}
}

// FuzzPrice holds that an upstream never launches more than was paid for, and that no respelling lowers the price.
func FuzzPrice(f *testing.F) {
	for text := range priced {
		f.Add([]byte(body(text)))
	}
	for text := range refused {
		f.Add([]byte(body(text)))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		cost, err := runtask.Price(text, nil)
		if err != nil {
			if cost != (runtask.Cost{Calls: 1}) {
				t.Fatalf("an invalid call costs %+v", cost)
			}
			return
		}
		if !json.Valid(text) || min(cost.OnDemand, cost.Spot, cost.Calls) < 0 || cost.Calls > 1 || max(cost.OnDemand, cost.Spot) > 10*cost.Calls {
			t.Fatalf("cost %+v", cost)
		}
		var c call
		if json.Unmarshal(text, &c) != nil {
			return
		}
		tasks := c.launches()
		if cost.OnDemand < tasks["FARGATE"] || cost.Spot < tasks["FARGATE_SPOT"] {
			t.Fatalf("paid %+v for %v", cost, tasks)
		}
		plain, _ := json.Marshal(c)
		plainCost, err := runtask.Price(plain, nil)
		allOnFargate := c.Count != nil && plainCost.OnDemand+plainCost.Spot == *c.Count
		if err != nil || cost.OnDemand < plainCost.OnDemand || cost.Spot < plainCost.Spot || allOnFargate && cost != plainCost {
			t.Fatalf("cost %+v, but %s costs %+v, %v", cost, plain, plainCost, err)
		}
	})
}
