package loader

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"

	"weir/userspace/address"
	"weir/userspace/clock"
	"weir/userspace/threshold"
)

func nthIPv4(n int) netip.Addr {
	return netip.AddrFrom4([4]byte{10, byte(n >> 16), byte(n >> 8), byte(n)})
}

func nthOfSite(site, n int) netip.Addr {
	return netip.AddrFrom16([16]byte{0x20, 0x01, 0x0d, 0xb8, byte(site >> 8), byte(site), byte(n >> 8), byte(n), 15: 1})
}

func (r *rig) news() address.Key {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	sender, err := r.AwaitNews(ctx)
	check(r.t, err)
	return sender
}

func TestNewsIsToldOnceUntilAcknowledged(t *testing.T) {
	r := loaded(t, testConfig())
	c, now := r.counter(), clock.Boot()
	offender, marker := ipv6.client(0), ipv4.client(1)
	r.penalise(ipv4.client(0), true)
	c.violate(offender, now)
	equal(t, "the first news", r.news(), address.KeyOf(offender))
	stale := must(r.Entry(address.KeyOf(offender), false))
	equal(t, "the penalty", stale.Penalty, threshold.Penalty{Sender: address.KeyOf(offender), Threshold: "burst", Since: now, Until: now + hour})

	c.count(offender, now+1)
	c.violate(marker, now)
	equal(t, "the next news", r.news(), address.KeyOf(marker))
	check(t, r.Acknowledge(stale))
	equal(t, "the news of what changed meanwhile", r.news(), address.KeyOf(offender))
	check(t, r.Acknowledge(must(r.Entry(address.KeyOf(offender), false))))
	for _, entry := range must(r.Entries()) {
		equal(t, "whether "+entry.Sender.String()+" is news", entry.IsNews, entry.Sender == address.KeyOf(marker))
	}

	check(t, r.Impose(stale.Penalty))
	equal(t, "the end, after an earlier one was imposed", must(r.Entry(stale.Sender, false)).Until, now+1+hour)
}

func TestPardonClearsTheHistory(t *testing.T) {
	r := loaded(t, testConfig())
	c := r.counter()
	for range 2 {
		for range burst {
			equal(t, "a request in time", c.count(ipv4.client(0), clock.Boot()), counted)
		}
		equal(t, "one too many", c.count(ipv4.client(0), clock.Boot()), penaltyReset)
		check(t, r.Pardon(address.KeyOf(ipv4.client(0))))
	}
	r.expectEmptyTables()
}

func (r *rig) expectEmptyTables() {
	r.t.Helper()
	stats := must(r.Stats())
	equal(r.t, "entries", stats.Penalties.Entries+stats.Senders.Entries, 0)
	equal(r.t, "the highest byte of the filter's marks", slices.Max(must(r.tables.byName[bpfMapMarks].LookupBytes(uint32(0)))), 0)
	for _, name := range []string{bpfMapFilter, bpfMapSites} {
		table := r.tables.byName[name]
		keys, words := make([]uint32, table.MaxEntries()), make([]uint64, table.MaxEntries())
		if n, _ := table.BatchLookup(new(ebpf.MapBatchCursor), keys, words, nil); n != len(words) || slices.Max(words) != 0 {
			r.t.Errorf("%s: read %d words, the highest %#x", name, n, slices.Max(words))
		}
	}
}

func TestFullTablesRefuseNoInnocent(t *testing.T) {
	config := testConfig()
	config.Penalties, config.Senders = 2, 4
	r := loaded(t, config)
	c, now := r.counter(), clock.Boot()
	check(t, r.Sweep())
	for n := range 3 {
		equal(t, "a violation, with room or without", c.violate(nthIPv4(n), now), penaltyReset)
	}
	equal(t, "the last sender with room", c.count(nthIPv4(3), now), counted)
	equal(t, "a sender without", c.violate(nthIPv4(4), now), Verdict{Pass, "table_full"})
	if err := r.Impose(threshold.Penalty{Sender: address.KeyOf(nthIPv4(5)), Until: now + hour}); !errors.Is(err, ErrNoRoom) {
		t.Errorf("imposing on a full table: %v", err)
	}
	stats := must(r.Stats())
	equal(t, "penalties", stats.Penalties, Fill{Entries: 2, Capacity: 2, Overflows: 2})
	equal(t, "senders", stats.Senders, Fill{Entries: 4, Capacity: 4, Overflows: burst + 1})

	config.Penalties, config.Senders = 1, 1
	check(t, r.configure(config))
	if !r.penalised(nthIPv4(0)) || !r.penalised(nthIPv4(1)) {
		t.Error("a penalty was evicted")
	}
}

func TestOneSiteCannotFillATable(t *testing.T) {
	config := testConfig()
	config.Penalties, config.Senders = 64, 128
	r := loaded(t, config)
	c, now := r.counter(), clock.Boot()
	for n := range 200 {
		c.violate(nthOfSite(0, n), now)
	}
	stats := must(r.Stats())
	equal(t, "entries", []int{stats.Penalties.Entries, stats.Senders.Entries}, []int{4, 8})
	// Two sites, since one in 16,384 shares its cell with the first.
	c.violate(nthOfSite(1, 0), now)
	c.violate(nthOfSite(2, 0), now)
	if !r.penalised(nthOfSite(1, 0)) && !r.penalised(nthOfSite(2, 0)) {
		t.Error("other sites found no room")
	}
}

func TestSweepFreesOnlyWhatHasEnded(t *testing.T) {
	config := testConfig()
	r := loaded(t, config)
	const senders = 300 // more than a batch
	c := r.counter()
	for n := range senders {
		c.violate(nthOfSite(n%3, n), clock.Boot())
	}
	check(t, r.Sweep())
	equal(t, "penalties", len(must(r.Entries())), senders)
	equal(t, "senders", must(r.Stats()).Senders.Entries, senders)
	for n := range senders {
		check(t, r.Pardon(address.KeyOf(nthOfSite(n%3, n))))
	}

	config.Rule.Thresholds, config.Rule.Penalty = []threshold.Threshold{{Name: "burst", Max: burst, Per: 1}}, 1
	check(t, r.configure(config))
	c = r.counter()
	for n := range senders {
		c.violate(nthOfSite(n%3, n), clock.Boot()-2*clock.Second)
	}
	equal(t, "penalties before the sweep", len(must(r.Entries())), senders)
	check(t, r.Sweep())
	r.expectEmptyTables()
}

func TestXDPMakesRoomWhileTheAgentIsDown(t *testing.T) {
	config := testConfig()
	config.Penalties, config.Senders = 2, 2
	r := loaded(t, config)
	c := r.counter()
	c.violate(nthIPv4(0), hour)
	c.violate(nthIPv4(1), hour)
	c.count(nthIPv4(2), 4*hour)
	equal(t, "a violation, once the others are forgotten", c.violate(nthIPv4(2), 4*hour), penaltyReset)
	entries := must(r.Entries())
	if len(entries) != 1 || entries[0].Sender != address.KeyOf(nthIPv4(2)) {
		t.Errorf("penalties: %+v", entries)
	}
}

// flood runs exactly so many frames, in runs short enough that a signal, which starts one again, does little harm.
func (r *rig) flood(program *ebpf.Program, frame []byte, frames uint64) {
	start, _ := new(must(r.Stats())).Guarded()
	for sent := uint64(0); sent < frames; {
		must(program.Run(&ebpf.RunOptions{Data: frame, Repeat: 250_000}))
		total, _ := new(must(r.Stats())).Guarded()
		if total-start == sent {
			r.t.Fatal("the frames do not reach the guard")
		}
		sent = total - start
	}
}

func TestRandomSourcesEvictNoPenaltyAndCreateNone(t *testing.T) {
	config := testConfig()
	config.SYNCeiling, config.DropPenalised = 20, true
	config.Penalties = 2000
	r := loaded(t, config)
	for n := range config.Penalties / 4 {
		r.penalise(nthIPv4(n), false)
		r.penalise(nthOfSite(n, 0), false)
	}
	inOrder := func() []Entry {
		return slices.SortedFunc(slices.Values(must(r.Entries())), func(a, b Entry) int { return slices.Compare(a.Sender[:], b.Sender[:]) })
	}
	before := inOrder()
	random := probeProgram(t, probeProgScramble, r.program.WeirGuard, nil)
	for _, f := range families {
		r.flood(random, f.syn(f.client(0), httpPort).frame(), 5_000_000)
		r.flood(random, f.ack(f.client(0), connectionsPort).with(tokenRequest).frame(), 250_000)
	}

	if after := inOrder(); len(after) != config.Penalties/2 || !slices.Equal(before, after) {
		t.Errorf("the flood changed the penalties: %d before, %d after", len(before), len(after))
	}
	stats := must(r.Stats())
	equal(t, "senders", stats.Senders, Fill{Capacity: config.Senders})
	equal(t, "innocents over the ceiling", stats.Packets[overCeiling], 0)
	for n := range config.Penalties / 4 {
		r.expect("a penalised address", ipv4.ack(nthIPv4(n), httpPort).frame(), penaltyDrop)
	}
	r.expect("a newcomer", ipv4.syn(ipv4.client(3), httpPort).frame(), unhindered)
}

func TestLayoutFollowsTheTables(t *testing.T) {
	spec := must(loadBpf())
	var shapes strings.Builder
	for _, name := range pinnedMaps {
		m := spec.Maps[name]
		fmt.Fprintln(&shapes, name, m.Type, m.MaxEntries, m.Flags)
		for _, part := range []btf.Type{m.Key, m.Value} {
			if part != nil {
				fmt.Fprintln(&shapes, must(new(btf.GoFormatter).TypeDeclaration(name, btf.UnderlyingType(part))))
			}
		}
	}
	fmt.Fprintln(&shapes, verdicts)
	if got := fmt.Sprintf("%d %.4x", layout, sha256.Sum256([]byte(shapes.String()))); got != "1 4ec5225b" {
		t.Errorf("layout and digest are %q: after a change to a pinned table, raise layout and put both here", got)
	}
}

func TestCapsAreNamed(t *testing.T) {
	for want, spoil := range map[string]func(*Config){
		`threshold "burst" is 201; XDP takes 1 to 200`: func(c *Config) { c.Rule.Thresholds[0].Max = 201 },
		"number of thresholds is 10":                   func(c *Config) { c.Rule.Thresholds = slices.Repeat(c.Rule.Thresholds, 5) },
		"is shed is 500":                               func(c *Config) { c.Rule.ShedAbove = 500 },
		"penalty table is 2000000":                     func(c *Config) { c.Penalties = 2_000_000 },
		"guarded ports is 66":                          func(c *Config) { c.Ports = slices.Repeat(c.Ports, 22) },
		"port 443 is guarded twice":                    func(c *Config) { c.Ports = append(c.Ports, c.Ports[0]) },
		"port 80 of 198.51.100.1/32 is guarded twice": func(c *Config) {
			c.Ports = []Port{{80, CountHTTP, prefixes("198.51.100.1", "::ffff:198.51.100.1")}}
		},
	} {
		config := testConfig()
		spoil(&config)
		expectError(t, config.Validate(), want)
	}
	config := testConfig()
	config.Ports, config.Rule.Thresholds[0].Max = config.Ports[:1], 100_000
	check(t, config.Validate())
}

func expectError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got the error %q, want one with %q", fmt.Sprint(err), part)
		}
	}
}
