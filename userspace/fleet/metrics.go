package fleet

import (
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type tally struct {
	byStore, byMemory, inOutage atomic.Int64 // demands, by what answered them
	roundTrips                  atomic.Int64
	outages                     atomic.Int64
	uncounted                   atomic.Int64
	warnings                    atomic.Int64
}

// Export registers the node's metrics.
func (s *Store) Export(registry prometheus.Registerer) {
	with := promauto.With(registry)
	gauge := func(name, help string, read func() int64) {
		with.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(read()) })
	}
	counter := func(name, help string, labels prometheus.Labels, count *atomic.Int64) {
		with.NewCounterFunc(prometheus.CounterOpts{Name: name, Help: help, ConstLabels: labels}, func() float64 { return float64(count.Load()) })
	}
	gauge("weir_fleet_connected", "1 if the node decides through the fleet's store, 0 in an outage.", func() int64 { return int64(flag(s.online() != nil)) })
	gauge("weir_fleet_nodes", "Nodes that a limit is divided among in an outage.", s.nodes)
	gauge("weir_fleet_unreported_counters", "Counters with usage that the store has not been told of.", s.ledger.debts.Load)
	gauge("weir_fleet_store_warnings", "Settings of the store that can lose usage; the log names them.", s.tally.warnings.Load)
	counter("weir_fleet_outages_total", "Times that the node lost the store.", nil, &s.tally.outages)
	counter("weir_fleet_round_trips_total", "Batches of decisions sent to the store.", nil, &s.tally.roundTrips)
	counter("weir_fleet_uncounted_token_requests_total", "Token requests that the store had no room to count.", nil, &s.tally.uncounted)
	for by, count := range map[string]*atomic.Int64{"store": &s.tally.byStore, "memory": &s.tally.byMemory, "outage": &s.tally.inOutage} {
		counter("weir_fleet_decisions_total", "Decisions on limits: by the store, by a remembered refusal, or in an outage.", prometheus.Labels{"by": by}, count)
	}
}
