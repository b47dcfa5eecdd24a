package loader

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"testing"

	"github.com/cilium/ebpf"

	"weir/userspace/address"
	"weir/userspace/clock"
	"weir/userspace/store"
	"weir/userspace/threshold"
)

// counter runs the guard's own counting code on its tables, at times that a test chooses.
type counter struct {
	r        *rig
	program  *ebpf.Program
	requests uint64
}

func (r *rig) counter() *counter {
	settings := r.program.config.settings()
	settings.Seed = r.tables.seed
	spec := must(loadProbe())
	check(r.t, spec.Variables[probeVarConfig].Set(&settings))
	shared := map[string]*ebpf.Map{}
	for name, table := range r.tables.byName {
		if spec.Maps[name] != nil {
			shared[name] = table
		}
	}
	var probe struct {
		CountAt *ebpf.Program `ebpf:"count_at"`
	}
	check(r.t, spec.LoadAndAssign(&probe, &ebpf.CollectionOptions{MapReplacements: shared, Cache: kernelTypes}))
	r.t.Cleanup(func() { probe.CountAt.Close() })
	return &counter{r: r, program: probe.CountAt}
}

func (c *counter) count(addr netip.Addr, now clock.Micros) Verdict {
	c.requests++
	return c.countCopy(addr, now, c.requests)
}

func (c *counter) countCopy(addr netip.Addr, now clock.Micros, fingerprint uint64) Verdict {
	request := probeRequest{Sender: senderOf(address.KeyOf(addr)), Now: nanos(now), Fingerprint: fingerprint}
	return verdicts[must(c.program.Run(&ebpf.RunOptions{Data: must(binary.Append(nil, binary.NativeEndian, request))}))]
}

// violate sends one request too many, and returns the verdict on it.
func (c *counter) violate(addr netip.Addr, now clock.Micros) Verdict {
	for range burst {
		c.count(addr, now)
	}
	return c.count(addr, now)
}

func randomRule(random *rand.Rand) threshold.Rule {
	span := func(most clock.Micros) clock.Micros { return clock.Micros(1+random.Int64N(10)) * most / 10 }
	rule := threshold.Rule{Penalty: span(20 * clock.Second), ShedAbove: random.Int64N(12), ShedQuiet: span(5 * clock.Second), Shadow: random.IntN(4) == 0}
	for i := range 1 + random.IntN(MaxThresholds) {
		most := []int64{1 + random.Int64N(20), 1 + random.Int64N(MaxDepth), MaxDepth}[random.IntN(3)]
		rule.Thresholds = append(rule.Thresholds, threshold.Threshold{Name: fmt.Sprint("t", i), Max: most, Per: span(clock.Micros(most) * clock.Second / 2)})
	}
	return rule
}

func TestThresholdsAgreeWithTheAgent(t *testing.T) {
	config := testConfig()
	r := loaded(t, config)
	senders := []netip.Addr{ipv4.client(0), ipv6.client(0), ipv6.client(0).Next()}
	var admitted, refused, shedding int
	for seed := range uint64(16) {
		random := rand.New(rand.NewPCG(seed, 7))
		config.Rule = randomRule(random)
		if seed == 0 {
			config.Rule = threshold.Rule{Penalty: 600 * clock.Second, ShedAbove: 50, ShedQuiet: 10 * clock.Second, Thresholds: []threshold.Threshold{
				{Name: "burst", Max: 14, Per: 5 * clock.Second}, {Name: "average", Max: 119, Per: 120 * clock.Second},
			}}
		}
		rule := &config.Rule
		rule.MaxSenders = 100
		check(t, r.configure(config))
		kernel, agent := r.counter(), store.InMemory()
		for _, addr := range senders {
			check(t, r.Pardon(address.KeyOf(addr)))
		}

		now, gap := hour, clock.Micros(0)
		var want threshold.Penalty
		for step := range 3000 {
			// Round gaps and jumps to a penalty's end land on the edges of windows, where the two could differ.
			if random.IntN(100) == 0 {
				gap = []clock.Micros{0, 5_000, 50_000, 100_000, 250_000, 500_000, clock.Second}[random.IntN(7)]
			}
			now += gap + clock.Micros(random.IntN(50)/49)
			addr := senders[random.IntN(len(senders))]
			key := address.KeyOf(addr)
			switch random.IntN(400) {
			case 0:
				now = max(now, want.Until-clock.Micros(random.IntN(2)))
			case 1:
				now = max(now, want.ShedUntil-clock.Micros(random.IntN(2)))
			case 2:
				check(t, r.Pardon(key))
				must(agent.Pardon(clock.Instant{Steady: now}, key))
			}

			want = must(agent.CountToken(clock.Instant{Steady: now}, key, rule))
			verdict := kernel.count(addr, now)
			got := must(r.Entry(key, rule.Shadow)).Penalty
			if !got.InForce(now) {
				got = threshold.Penalty{}
			}
			if got != want || verdict != map[bool]Verdict{true: penaltyReset, false: counted}[want.InForce(now)] {
				t.Fatalf("seed %d, step %d at %d under %+v:\nXDP       %+v, %v\nthe agent %+v", seed, step, now, rule, got, verdict, want)
			}
			admitted += int(flag(!want.InForce(now)))
			refused += int(flag(want.InForce(now)))
			shedding += int(flag(want.Shedding(now)))
		}
	}
	if min(admitted, refused, shedding) < 1000 {
		t.Errorf("the traces are lopsided: %d admitted, %d refused, %d while shedding", admitted, refused, shedding)
	}
}

func TestCopiesOfARequestCountOnce(t *testing.T) {
	c := loaded(t, testConfig()).counter()
	for round, want := range []Verdict{counted, repeated, repeated} {
		for request := range uint64(burst) {
			equal(t, fmt.Sprint("round ", round), c.countCopy(ipv4.client(0), hour, 1+request), want)
		}
	}
	for range 2 {
		equal(t, "one more", c.countCopy(ipv4.client(0), hour, 99), penaltyReset)
	}
}

func TestParallelRequestsDoNotOvershoot(t *testing.T) {
	c := loaded(t, testConfig()).counter()
	for n := range 100 {
		const workers = 4
		admitted := make(chan int)
		for worker := range uint64(workers) {
			go func() {
				passed := 0
				for request := range uint64(10) {
					passed += int(flag(c.countCopy(ipv4.client(n), hour, 1+10*worker+request) == counted))
				}
				admitted <- passed
			}()
		}
		total := 0
		for range workers {
			total += <-admitted
		}
		// A request that is in time can still meet the penalty that a later one has just brought.
		if total > burst || total <= burst-workers {
			t.Fatalf("%d of 40 parallel requests were admitted", total)
		}
	}
}
