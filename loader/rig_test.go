package loader

import (
	"maps"
	"net/netip"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"weir/userspace/address"
	"weir/userspace/clock"
	"weir/userspace/lab"
	"weir/userspace/lab/labtest"
	"weir/userspace/route"
	"weir/userspace/threshold"
)

const (
	agentPort       = 443
	httpPort        = 8080
	connectionsPort = 9443
	otherPort       = 22

	hour  = 3600 * clock.Second
	burst = 14
)

var (
	unguarded    = Verdict{Pass, "unguarded"}
	fragment     = Verdict{Pass, "fragment"}
	exempt       = Verdict{Pass, "exempt"}
	unhindered   = Verdict{Pass, "clear"}
	allowance    = Verdict{Pass, "allowance"}
	counted      = Verdict{Pass, "counted"}
	repeated     = Verdict{Pass, "repeated"}
	unverified   = Verdict{Pass, "unverified"}
	blocked      = Verdict{Drop, "blocked"}
	malformed    = Verdict{Drop, "malformed"}
	overCeiling  = Verdict{Drop, "syn_ceiling"}
	overlap      = Verdict{Drop, "overlap"}
	penaltyDrop  = Verdict{Drop, "penalised"}
	shed         = Verdict{Drop, "shed"}
	penaltyReset = Verdict{Reset, "penalised"}
)

// testConfig has windows so long that no test can be too slow for them.
func testConfig() Config {
	return Config{
		Ports:       []Port{{Number: agentPort, Count: CountAgent}, {Number: httpPort, Count: CountHTTP}, {Number: connectionsPort, Count: CountConnections}},
		TokenRoutes: patterns("POST /oauth/token"),
		Rule: threshold.Rule{
			Thresholds: []threshold.Threshold{{Name: "burst", Max: burst, Per: hour}, {Name: "average", Max: 119, Per: 2 * hour}},
			Penalty:    hour, ShedAbove: 50, ShedQuiet: hour,
		},
		ShedConnections: 10, ShedPackets: 1000, Penalties: 1 << 17, Senders: 1 << 16,
	}
}

func patterns(routes ...string) (parsed []route.Pattern) {
	for _, text := range routes {
		parsed = append(parsed, must(route.Parse(text)))
	}
	return parsed
}

func prefixes(texts ...string) (parsed []netip.Prefix) {
	for _, text := range texts {
		parsed = append(parsed, must(address.ParsePrefix(text)))
	}
	return parsed
}

// must is for set-up, which fails only if the machine is broken.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

// rig is a guard in the edge host of a lab.
type rig struct {
	*Guard
	t       testing.TB
	pair    *lab.Pair
	options Options
}

// newRig has no guard yet.
func newRig(t testing.TB) *rig {
	r := &rig{t: t, pair: labtest.Pair(t), options: Options{Interfaces: []string{lab.EdgeInterface}, PinDir: labtest.PinDir(t)}}
	t.Cleanup(r.stop)
	return r
}

// loaded returns a guard that meets only the frames that a test gives it.
func loaded(t testing.TB, config Config) *rig {
	r := newRig(t)
	r.options.Interfaces = nil
	check(t, r.open(config))
	return r
}

// attached returns a guard on the edge's interface.
func attached(t testing.TB, config Config) *rig {
	r := newRig(t)
	check(t, r.start(config))
	return r
}

func (r *rig) open(config Config) error {
	return r.pair.Edge.Do(func() (err error) {
		r.Guard, err = Open(r.options, config)
		return err
	})
}

func (r *rig) start(config Config) error {
	if err := r.open(config); err != nil {
		return err
	}
	return r.pair.Edge.Do(r.Attach)
}

func (r *rig) configure(config Config) error {
	return r.pair.Edge.Do(func() error { return r.Configure(r.options.Interfaces, config) })
}

// stop does what the end of an agent does.
func (r *rig) stop() {
	if r.Guard != nil {
		check(r.t, r.Close())
		r.Guard = nil
	}
}

func (r *rig) packets() map[Verdict]uint64 { return must(r.Stats()).Packets }

// during returns the counters that f moved.
func (r *rig) during(f func()) map[Verdict]uint64 {
	before := r.packets()
	f()
	moved := r.packets()
	for verdict := range moved {
		moved[verdict] -= before[verdict]
	}
	maps.DeleteFunc(moved, func(_ Verdict, count uint64) bool { return count == 0 })
	return moved
}

func (r *rig) penalise(addr netip.Addr, shedding bool) {
	now := clock.Boot()
	penalty := threshold.Penalty{Sender: address.KeyOf(addr), Threshold: "burst", Since: now, Until: now + hour}
	if shedding {
		penalty.ShedUntil = penalty.Until
	}
	check(r.t, r.Impose(penalty))
}

func (r *rig) penalised(addr netip.Addr) bool {
	entry := must(r.Entry(address.KeyOf(addr), false))
	return entry.InForce(clock.Boot())
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// family is the lab's addresses of one IP version.
type family struct {
	name   string
	edge   netip.Addr
	client func(n int) netip.Addr
}

var (
	ipv4     = family{"IPv4", lab.Edge4, lab.Client4}
	ipv6     = family{"IPv6", lab.Edge6, lab.Client6}
	families = []family{ipv4, ipv6}
)

func (f family) at(port uint16) netip.AddrPort { return netip.AddrPortFrom(f.edge, port) }

func only(addr netip.Addr) netip.Prefix { return netip.PrefixFrom(addr, addr.BitLen()) }
