package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"weir/userspace/audit"
	"weir/userspace/clock"
	"weir/userspace/engine"
	"weir/userspace/gate"
	"weir/userspace/guard"
	"weir/userspace/history"
	"weir/userspace/metrics"
	"weir/userspace/policy"
	"weir/userspace/store"
	"weir/userspace/threshold"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expect[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

const quotas = `version: 1
identity: {header: {client: X-Client}}
token_service: {routes: [POST /token], thresholds: {burst: {max: 1, per: 1m}}}
limits:
  daily: {by: [org], quota: {max: 100, per: day}}
  monthly: {by: [project], quota: {max: 3000, per: month}}
  rate: {by: [project], window: {max: 1000, per: 10s}}
`

var noon = clock.At(time.Date(2027, 1, 5, 12, 0, 0, 0, time.UTC))

func parse(t testing.TB, text string) *policy.Policy {
	rules, err := policy.Parse("policy.yaml", []byte(text))
	check(t, err)
	return rules
}

func newService(t testing.TB, state store.Store) *Service {
	rules, now, dir := gate.NewRules(engine.New(parse(t, quotas), state, nil), nil), func() clock.Instant { return noon }, t.TempDir()
	s := New(Agent{
		Rules: func() *gate.Rules { return rules }, Now: now, Process: func() Process { return Process{} },
		Guard:   func() (guard.Status, error) { return guard.Status{}, nil },
		Metrics: metrics.New("test"), Audit: audit.In(dir), History: history.New(dir, state, now), Log: slog.New(slog.DiscardHandler),
	})
	s.Metrics.WatchPenalties(state, now)
	s.Metrics.MustRegister(s)
	return s
}

func (s *Service) send(count int, request engine.Request) {
	var decision engine.Decision
	for range count {
		s.Rules().Decide(noon, &request, &decision)
		s.Metrics.Observe(&decision, 0)
	}
}

func (s *Service) spend(client string, count int) {
	s.send(count, engine.Request{Method: "GET", Target: "/", Principal: policy.Principal{Client: client}})
}

// survey takes one that stays fresh, so that no reader waits.
func (s *Service) survey() { s.surveys.publish(s.takeSurvey(context.Background()), time.Hour) }

func TestRankingMatchesSorting(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		first, all := ranking[int]{most: random.IntN(8), compare: func(a, b int) int { return a - b }}, []int{}
		for range random.IntN(60) {
			all = append(all, random.IntN(30))
			first.add(all[len(all)-1])
		}
		if slices.Sort(all); first.most > 0 {
			all = all[:min(first.most, len(all))]
		}
		expect(t, first.sorted(), all)
	}
}

func TestTheSurveyFindsTheFullestAndFeedsTheGauges(t *testing.T) {
	s := newService(t, store.InMemory())
	for n := range 300 {
		s.spend(fmt.Sprint("client", n), 1+n%100)
	}
	s.survey()
	all, err := s.usage(t.Context(), Selection{}, 0)
	check(t, err)
	expect(t, s.surveys.get().Fullest, all[:surveyRows])
	expect(t, s.surveys.get().Counters, 900)
	check(t, testutil.CollectAndCompare(s, strings.NewReader(`
# HELP weir_quota_filled_counters Counters that have used at least this share of a quota.
# TYPE weir_quota_filled_counters gauge
weir_quota_filled_counters{limit="daily",share="0.8"} 63
weir_quota_filled_counters{limit="daily",share="0.95"} 18
weir_quota_filled_counters{limit="daily",share="1"} 3
weir_quota_filled_counters{limit="monthly",share="0.8"} 0
weir_quota_filled_counters{limit="monthly",share="0.95"} 0
weir_quota_filled_counters{limit="monthly",share="1"} 0
`), "weir_quota_filled_counters"))
}

func TestAMillionAddressesAddNoSeries(t *testing.T) {
	s := newService(t, store.InMemory())
	addresses := 1_000_000
	if testing.Short() {
		addresses = 20_000
	}
	seriesAfter := func(from, to int) int {
		for n := from; n < to; n++ {
			sender, requests := netip.AddrFrom4([4]byte{10, byte(n >> 16), byte(n >> 8), byte(n)}), 1
			if n%10 == 0 { // these are penalised, and tenants too
				requests++
				s.spend(sender.String(), 1)
			}
			s.send(requests, engine.Request{Method: "POST", Target: "/token", Address: sender})
		}
		s.survey()
		count, err := testutil.GatherAndCount(s.Metrics)
		check(t, err)
		return count
	}
	few := seriesAfter(0, 1)
	expect(t, seriesAfter(1, addresses), few)

	overview := s.overview(300 * clock.Second)
	expect(t, overview.Status.Penalties["penalised"], addresses/10)
	if text, _ := json.Marshal(overview); len(text) > 32<<10 {
		t.Errorf("the dashboard is sent %d bytes", len(text))
	}
}

func TestTheTimelineKeepsEveryRequestAtAnySpan(t *testing.T) {
	var line timeline
	const samples, perSample = 50_000, 14
	now := noon
	for n := range samples {
		now = noon.Add(clock.Micros(n) * 2 * clock.Second)
		taken := sample{at: now.Steady}
		taken.add("throttle", uint64(n*perSample))
		line.add(taken)
	}
	expect(t, len(line.samples), 24*1800+1)
	for _, span := range []clock.Micros{300 * clock.Second, 3600 * clock.Second, clock.Day} {
		got := line.over(now, span)
		if len(got.Times) > timelinePoints+2 || got.Times[len(got.Times)-1]-got.Times[0] != int64(span/1000) {
			t.Errorf("over %v: %d points from %d", span.Duration(), len(got.Times), got.Times[0])
		}
		expect(t, slices.Compact(got.Rates["throttle"]), []float32{0, perSample / 2})
	}
}

func TestWhatXDPDoesToAPenalty(t *testing.T) {
	for _, test := range []struct {
		policy                string
		floods, shadow, isOff bool
		want                  string
	}{
		{want: "pass"},
		{floods: true, want: "shed"},
		{floods: true, isOff: true, want: "off"},
		{floods: true, shadow: true, want: "would_shed"},
		{floods: true, policy: "addresses: {trusted_proxies: [192.0.2.0/24]}", want: "pass"},
		{policy: "guard: {on_penalty: drop}", want: "drop"},
		{policy: "guard: {on_penalty: drop, shadow: true}", want: "would_drop"},
	} {
		penalty := threshold.Penalty{Sender: [9]byte{4, 192, 0, 2, 1}, Until: noon.Steady + 1, Shadow: test.shadow}
		if test.floods {
			penalty.ShedUntil = penalty.Until
		}
		expect(t, describePenalty(parse(t, quotas+test.policy), noon, &penalty, !test.isOff).XDP, test.want)
	}
}

func TestAChangeThatFailsIsAuditedAsFailed(t *testing.T) {
	s := newService(t, store.InMemory())
	outage := errors.New("the store is out of reach")
	if err := s.change(audit.Entry{Action: "block"}, func() error { return outage }); !errors.Is(err, outage) {
		t.Errorf("got %v", err)
	}
	var errs []string
	check(t, s.Audit.Entries(func(entry audit.Entry) bool { errs = append(errs, entry.Error); return true }))
	expect(t, errs, []string{"", outage.Error()})
}

// BenchmarkManyTenants has 100,000 tenants with three counters each.
func BenchmarkManyTenants(b *testing.B) {
	s := newService(b, store.InMemory())
	for n := range 100_000 {
		s.spend(fmt.Sprint("client", n), 1+n%7)
	}
	b.Run("survey", func(b *testing.B) {
		for b.Loop() {
			s.survey()
		}
	})
	b.Run("overview", func(b *testing.B) {
		s.survey()
		for b.Loop() {
			_, err := json.Marshal(s.overview(300 * clock.Second))
			check(b, err)
		}
	})
	for name, selection := range map[string]Selection{"search": {Find: "t4242"}, "one": {Tenant: Tenant{Client: "client4242"}}} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				_, err := s.usage(b.Context(), selection, surveyRows)
				check(b, err)
			}
		})
	}
}
