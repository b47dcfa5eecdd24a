// Package metrics exports the agent's decisions and state to Prometheus. No series is per address or per tenant.
package metrics

import (
	"maps"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"weir/userspace/clock"
	"weir/userspace/engine"
	"weir/userspace/store"
	"weir/userspace/threshold"
)

// Metrics is the agent's registry, with the series that do not belong to one part of it.
type Metrics struct {
	*prometheus.Registry
	Reloads       *prometheus.CounterVec
	PolicyInForce prometheus.Gauge
	Failures      *prometheus.CounterVec

	requests, shadowed *outcomes
	latency            prometheus.Histogram
	penalties          *prometheus.CounterVec
}

// New returns a registry.
func New(version string) *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	with := promauto.With(registry)
	counters := func(name, help string, labels ...string) *prometheus.CounterVec {
		return with.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	with.NewGauge(prometheus.GaugeOpts{
		Name: "weir_build_info", Help: "The version of weir.", ConstLabels: prometheus.Labels{"version": version},
	}).Set(1)
	m := &Metrics{
		Registry: registry,
		Reloads:  counters("weir_policy_reloads_total", "Attempts to reload the policy.", "result"),
		PolicyInForce: with.NewGauge(prometheus.GaugeOpts{
			Name: "weir_policy_current", Help: "1 if the policy file is the one in force, 0 if its last reload failed.",
		}),
		Failures:  counters("weir_proxy_failures_total", "Requests and connections that the proxy gave up on.", "reason"),
		requests:  newOutcomes(counters("weir_requests_total", "Requests decided.", "verdict", "limit", "capability")),
		shadowed:  newOutcomes(counters("weir_shadowed_total", "Refusals that shadow mode held back.", "verdict", "limit", "capability")),
		penalties: counters("weir_penalties_total", "Penalties begun.", "threshold", "shadow"),
		latency: with.NewHistogram(prometheus.HistogramOpts{
			Name: "weir_decision_seconds", Help: "Time that the engine and its store took over a decision.",
			Buckets: prometheus.ExponentialBuckets(1e-6, 4, 11),
		}),
	}
	m.PolicyInForce.Set(1)
	m.Reloads.WithLabelValues("applied")
	m.Reloads.WithLabelValues("failed")
	m.requests.counter(outcome{})
	return m
}

// Observe implements gate.Observer.
func (m *Metrics) Observe(d *engine.Decision, took time.Duration) {
	m.requests.counter(outcome{d.Verdict, d.Limit, d.Class.Capability.Name}).Inc()
	if d.Shadowed.Verdict != engine.Allow {
		m.shadowed.counter(outcome{d.Shadowed.Verdict, d.Shadowed.Limit, d.Class.Capability.Name}).Inc()
	}
	m.latency.Observe(took.Seconds())
}

type outcome struct {
	verdict           engine.Verdict
	limit, capability string
}

// outcomes finds a vector's counters without its lock, in a map that is replaced when a new one appears.
type outcomes struct {
	vector *prometheus.CounterVec
	known  atomic.Pointer[map[outcome]prometheus.Counter]
}

func newOutcomes(vector *prometheus.CounterVec) *outcomes {
	o := &outcomes{vector: vector}
	o.known.Store(&map[outcome]prometheus.Counter{})
	return o
}

func (o *outcomes) counter(key outcome) prometheus.Counter {
	known := *o.known.Load()
	if counter, ok := known[key]; ok {
		return counter
	}
	grown := maps.Clone(known)
	grown[key] = o.vector.WithLabelValues(key.verdict.String(), key.limit, key.capability)
	o.known.Store(&grown)
	return grown[key]
}

// WatchPenalties exports the penalty box of a store.
func (m *Metrics) WatchPenalties(state store.Store, now func() clock.Instant) {
	state.Watch(func(event store.Event) {
		if event.Kind == store.Penalised {
			m.penalties.WithLabelValues(event.Penalty.Threshold, strconv.FormatBool(event.Penalty.Shadow)).Inc()
		}
	})
	active := prometheus.NewDesc("weir_penalised_addresses", "Addresses in the penalty box.", []string{"state"}, nil)
	m.MustRegister(prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		at, counts := now(), map[string]float64{"penalised": 0, "shed": 0, "shadow": 0}
		// During an outage the rest of the scrape is still wanted; weir_store_healthy tells of it.
		_ = state.Penalties(at, func(penalty threshold.Penalty) bool {
			counts[penalty.State(at.Steady)]++
			return true
		})
		for label, count := range counts {
			out <- prometheus.MustNewConstMetric(active, prometheus.GaugeValue, count, label)
		}
	}))
	m.gauge("weir_store_healthy", "1 if the store works fully.", func() float64 {
		if state.Health() != nil {
			return 0
		}
		return 1
	})
}

// WatchLocal exports the embedded store's figures. most returns how many addresses it may count.
func (m *Metrics) WatchLocal(local *store.Local, most func() int64) {
	m.gauge("weir_state_bytes", "Size of the embedded state.", func() float64 { return float64(local.Stats().Bytes) })
	m.gauge("weir_counted_addresses", "Addresses whose token requests the agent remembers.", func() float64 { return float64(local.Stats().Senders) })
	m.gauge("weir_counted_addresses_capacity", "The most addresses that the agent remembers.", func() float64 { return float64(most()) })
	m.MustRegister(prometheus.NewCounterFunc(prometheus.CounterOpts{
		Name: "weir_uncounted_token_requests_total", Help: "Token requests that passed uncounted for want of room.",
	}, func() float64 { return float64(local.Stats().Uncounted) }))
}

func (m *Metrics) gauge(name, help string, read func() float64) {
	m.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, read))
}
