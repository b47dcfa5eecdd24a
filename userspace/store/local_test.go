package store

import (
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"weir/userspace/address"
	"weir/userspace/clock"
	"weir/userspace/lab/labtest"
	"weir/userspace/limit"
	"weir/userspace/threshold"
)

const minute = 60 * clock.Second

var (
	noon     = clock.At(time.Date(2027, 1, 5, 12, 0, 0, 0, time.UTC))
	offender = address.KeyOf(netip.MustParseAddr("203.0.113.7"))
	fedex    = threshold.Rule{
		Thresholds: []threshold.Threshold{{Name: "burst", Max: 14, Per: 5 * clock.Second}, {Name: "average", Max: 119, Per: 2 * minute}},
		Penalty:    10 * minute, ShedAbove: 50, ShedQuiet: 10 * clock.Second, MaxSenders: 1000,
	}
	firstBoot = Machine{BootID: "first", Boot: 3 * clock.Day, Wall: noon.Wall}
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// boot opens dir on machine, and returns the time there.
func boot(t *testing.T, dir string, machine Machine) (*Local, clock.Instant) {
	t.Helper()
	s, err := Open(dir, machine)
	if err != nil {
		t.Fatal(err)
	}
	return s, clock.Instant{Steady: s.Origin() + machine.Boot, Wall: machine.Wall}
}

func demandOf(org string, cost int64) *limit.Demand {
	return &limit.Demand{
		Subject: limit.Subject{Org: limit.Name{Text: org}, Project: limit.Name{Text: "web"}, Region: "eu-west-1", Address: offender},
		Charges: []limit.Charge{
			{Limit: "daily", By: limit.ByOrg, Cost: cost, Terms: limit.Terms{Shape: limit.Daily, Max: 100}},
			{Limit: "window", By: limit.ByOrg | limit.ByProject, Cost: cost, Terms: limit.Terms{Shape: limit.Window, Max: 100, Per: 60 * minute}},
			{Limit: "bucket", By: limit.ByRegion | limit.ByAddress, Cost: cost, Terms: limit.Terms{Shape: limit.Bucket, Max: 1 << 20, Refill: limit.NewRate(1, minute)}},
		},
	}
}

// fill stores one of everything at now.
func fill(t *testing.T, s *Local, now clock.Instant) {
	t.Helper()
	for range 15 {
		must(s.CountToken(now, offender, &fedex))
	}
	err := errors.Join(
		s.Settle(now, demandOf("acme", 35)),
		s.Learn(now, TokenHash{1}, "acme-web", time.Hour, 10),
		s.PutOrder(now, Order{ID: "block 192.0.2.0/24", Text: `{"block":"192.0.2.0/24"}`, Expires: Never}),
	)
	if err != nil {
		t.Fatal(err)
	}
}

// expectFilled checks, five minutes after fill, that all of it is there and ends when it should.
func expectFilled(t *testing.T, s *Local, now clock.Instant) {
	t.Helper()
	demand := demandOf("acme", 1)
	if err := s.Settle(now, demand); err != nil {
		t.Fatal(err)
	}
	for i, want := range []int64{36, 36, 31} {
		if got := demand.Charges[i]; got.Used != want {
			t.Errorf("%s: used %d, want %d", got.Limit, got.Used, want)
		}
	}
	if got := must(s.Penalty(now, offender, false)); got.Until != now.Steady+5*minute || got.Threshold != "burst" {
		t.Errorf("the penalty is %+v, %v from its end", got, (got.Until - now.Steady).Duration())
	}
	if must(s.Recall(now.Add(55*minute-1), TokenHash{1})) != "acme-web" || must(s.Recall(now.Add(55*minute), TokenHash{1})) != "" {
		t.Error("the token does not end an hour after it was issued")
	}
	if err := s.Learn(now, TokenHash{2}, "acme-web", time.Hour, 1); !errors.As(err, new(*TooManyTokens)) {
		t.Errorf("the token does not count towards the cap: %v", err)
	}
	if orders := must(s.Orders(now)); len(orders) != 1 || orders[0].ID != "block 192.0.2.0/24" {
		t.Errorf("orders: %+v", orders)
	}
}

func TestStateOutlivesRestartsAndReboots(t *testing.T) {
	for name, later := range map[string]Machine{
		"restart":                       {BootID: "first", Boot: firstBoot.Boot + 5*minute, Wall: noon.Wall + 5*minute},
		"restart, wall clock set back":  {BootID: "first", Boot: firstBoot.Boot + 5*minute, Wall: noon.Wall - 60*minute},
		"restart, wall clock set ahead": {BootID: "first", Boot: firstBoot.Boot + 5*minute, Wall: noon.Wall + 120*minute},
		"reboot":                        {BootID: "second", Boot: 20 * clock.Second, Wall: noon.Wall + 5*minute},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			s, now := boot(t, dir, firstBoot)
			fill(t, s, now)
			if err := s.Close(); err != nil {
				t.Fatal(err)
			}
			s, now = boot(t, dir, later)
			defer s.Close()
			expectFilled(t, s, now)
		})
	}
}

// testdata/format-1.weir.gz is the state that fill wrote under format 1. It must open for ever, and never be remade.
func TestFormat1Opens(t *testing.T) {
	packed := must(os.Open("testdata/format-1.weir.gz"))
	defer packed.Close()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, FileName), must(io.ReadAll(must(gzip.NewReader(packed)))), 0o600); err != nil {
		t.Fatal(err)
	}
	s, now := boot(t, dir, Machine{BootID: "second", Wall: noon.Wall + 5*minute})
	defer s.Close()
	expectFilled(t, s, now)
	if got := s.Stats().Senders; got != 1 {
		t.Errorf("%d histories", got)
	}
}

func TestABootWithAWrongDateLosesNoQuota(t *testing.T) {
	for _, wrong := range []clock.Micros{0, noon.Wall + 3650*clock.Day} {
		dir := t.TempDir()
		s, now := boot(t, dir, firstBoot)
		fill(t, s, now)
		s.Close()
		s, now = boot(t, dir, Machine{BootID: "second", Wall: wrong})
		s.sweep(now, false)
		now.Wall = noon.Wall + minute // the date is mended
		s.Sweep(now)
		demand := demandOf("acme", 1)
		if err := s.Settle(now, demand); err != nil || demand.Charges[0].Used != 36 {
			t.Errorf("booted at %d: used %d, %v", wrong, demand.Charges[0].Used, err)
		}
		s.Close()
	}
}

func TestAFolderHasOneAgentAndIsPrivate(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "state")
	s, _ := boot(t, dir, firstBoot)
	defer s.Close()
	if _, err := Open(dir, firstBoot); !errors.Is(err, ErrInUse) {
		t.Errorf("a second Open: %v", err)
	}
	for _, path := range []string{dir, filepath.Join(dir, FileName)} {
		if mode := must(os.Stat(path)).Mode(); mode.Perm()&0o077 != 0 {
			t.Errorf("%s has mode %v", path, mode)
		}
	}
}

func TestAFullDiskRefusesOnlyWhatIsNew(t *testing.T) {
	labtest.Require(t)
	dir := t.TempDir()
	if err := unix.Mount("tmpfs", dir, "tmpfs", 0, "size=1m"); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Unmount(dir, unix.MNT_DETACH) }()
	resize := func(size string) {
		if err := unix.Mount("", dir, "", unix.MS_REMOUNT, "size="+size); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := Open(dir, firstBoot); !errors.Is(err, unix.ENOSPC) || len(must(os.ReadDir(dir))) != 0 {
		t.Fatalf("starting on a full disk: %v, leaving %v", err, must(os.ReadDir(dir)))
	}
	resize("5m")
	s, now := boot(t, dir, firstBoot)
	fill(t, s, now)
	var err error
	orgs := 0
	for ; err == nil; orgs++ {
		demand := demandOf(fmt.Sprint("org", orgs), 1)
		demand.Charges = demand.Charges[:2]
		err = s.Settle(now, demand)
	}
	if !errors.Is(err, unix.ENOSPC) || !errors.Is(s.Health(), unix.ENOSPC) {
		t.Fatalf("got %v, with health %v", err, s.Health())
	}
	expectFilled(t, s, now.Add(5*minute))
	for n := range 5000 {
		if penalty, err := s.CountToken(now, address.Key{4, 10, byte(n), byte(n >> 8)}, &fedex); err != nil || penalty.InForce(now.Steady) {
			t.Fatalf("an innocent address met %+v, %v", penalty, err)
		}
	}

	resize("16m")
	if err := s.table.MakeRoom(); err != nil || s.Health() != nil {
		t.Errorf("with room again: %v, health %v", err, s.Health())
	}
	refused := demandOf(fmt.Sprint("org", orgs-1), 1)
	if err := s.Settle(now, refused); err != nil || refused.Charges[0].Used != 1 || refused.Charges[1].Used != 1 {
		t.Errorf("the refused demand had been charged: %+v, %v", refused.Charges, err)
	}
	if err := s.Close(); err != nil {
		t.Fatal(err)
	}
}

func TestThresholdsMatchCountingEveryRequest(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 8))
	for range 200 {
		rule := threshold.Rule{Penalty: clock.Micros(1+random.IntN(30)) * clock.Second, MaxSenders: 1}
		for i := range 1 + random.IntN(3) {
			rule.Thresholds = append(rule.Thresholds, threshold.Threshold{
				Name: fmt.Sprint("t", i), Max: 1 + random.Int64N(25), Per: clock.Micros(1+random.IntN(10)) * clock.Second,
			})
		}
		s, now, pace := InMemory(), noon, 1+random.IntN(8)
		var times []clock.Micros
		var until clock.Micros
		for range 300 {
			now = now.Add(clock.Micros(random.IntN(pace)) * clock.Second / 4) // coarse, to land on the edges
			if random.IntN(20) == 0 {
				s.Sweep(now)
			}
			if random.IntN(150) == 0 {
				must(s.Pardon(now, offender))
				times, until = nil, 0
			}
			times = append(times, now.Steady)
			for _, one := range rule.Thresholds {
				inside := int64(0)
				for _, at := range times {
					if at > now.Steady-one.Per {
						inside++
					}
				}
				if inside > one.Max {
					until = now.Steady + rule.Penalty
				}
			}
			peeked, got := must(s.PeekToken(now, offender, &rule)), must(s.CountToken(now, offender, &rule))
			if got != peeked || got.InForce(now.Steady) != (now.Steady < until) || now.Steady < until && got.Until != until {
				t.Fatalf("%+v, request %d: got %+v, peeked %+v, want until %d", rule, len(times), got, peeked, until)
			}
		}
	}
}

func TestAFloodIsShedUntilItHasBeenQuiet(t *testing.T) {
	s, events := InMemory(), map[EventKind]int{}
	s.Watch(func(event Event) { events[event.Kind]++ })
	now := noon
	count := func() threshold.Penalty {
		now = now.Add(1000)
		return must(s.CountToken(now, offender, &fedex))
	}
	for n := 1; n <= 65; n++ { // the 15th is the first while penalised
		if penalty := count(); penalty.Shedding(now.Steady) != (n == 65) {
			t.Fatalf("request %d: %+v", n, penalty)
		}
	}
	now = now.Add(4 * clock.Second)
	if penalty := count(); penalty.ShedUntil != now.Steady+10*clock.Second {
		t.Errorf("a violation did not prolong the shedding: %+v", penalty)
	}
	now = now.Add(10 * clock.Second)
	if penalty := count(); penalty.Shedding(now.Steady) || !penalty.InForce(now.Steady) {
		t.Errorf("after 10 quiet seconds: %+v", penalty)
	}
	if events[Penalised] != 1 || events[Shed] != 1 {
		t.Errorf("events: %v", events)
	}
}

func TestAFloodFromOneAddressTakesBoundedRoom(t *testing.T) {
	s := InMemory()
	for n := range clock.Micros(100_000) {
		must(s.CountToken(noon.Add(n), offender, &fedex))
	}
	if bytes := s.Stats().Bytes; bytes > 32<<10 {
		t.Errorf("%d bytes", bytes)
	}
}

func TestAFullTableRefusesNobodyAndKeepsItsPenalties(t *testing.T) {
	s := InMemory()
	fill(t, s, noon)
	for n := range 5000 {
		if penalty := must(s.CountToken(noon, address.Key{4, 10, byte(n), byte(n >> 8)}, &fedex)); penalty.InForce(noon.Steady) {
			t.Fatalf("address %d met %+v", n, penalty)
		}
	}
	if stats := s.Stats(); stats.Senders != 1000 || stats.Uncounted != 4001 {
		t.Errorf("%+v", stats)
	}
	s.Sweep(noon.Add(5 * minute))
	if got := s.Stats().Senders; got != 0 {
		t.Errorf("%d idle histories remain", got)
	}
	expectFilled(t, s, noon.Add(5*minute))
}

func TestIdleCountersAreSwept(t *testing.T) {
	s := InMemory()
	fill(t, s, noon)
	for _, step := range []struct {
		after clock.Micros
		want  string
	}{{34 * minute, "bucket daily window"}, {35 * minute, "daily window"}, {60 * minute, "daily"}, {2 * clock.Day, "daily"}, {3 * clock.Day, ""}} {
		s.Sweep(noon.Add(step.after))
		var left []string
		_ = s.Counters(noon, nil, func(key limit.Key, _ limit.Counter) bool { left = append(left, key.Limit); return true })
		if slices.Sort(left); strings.Join(left, " ") != step.want {
			t.Errorf("after %v: %v, want %s", step.after.Duration(), left, step.want)
		}
	}
}
