package guard

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"weir/loader"
)

// Status is the guard at one moment. It is empty when XDP is off.
type Status struct {
	Interfaces []Interface `json:"interfaces"`
	Packets    []Packets   `json:"packets"`
	Tables     []Table     `json:"tables"`
	// ExemptRatio is the share of the last minute or two's packets to guarded ports that came from exempt addresses.
	ExemptRatio float64 `json:"exempt_ratio"`
}

// Interface is one that should be guarded.
type Interface struct {
	Name   string `json:"name"`
	Mode   string `json:"mode"`             // native or generic; "" if it is not guarded
	Reason string `json:"reason,omitempty"` // why it is not guarded, or not in native mode
}

// Packets counts those of one verdict.
type Packets struct {
	Action string `json:"action"`
	Reason string `json:"reason"`
	Count  uint64 `json:"count"`
}

// Table is how full one of the kernel's tables is.
type Table struct {
	Name      string `json:"name"`
	Entries   int    `json:"entries"`
	Capacity  int    `json:"capacity"`
	Overflows uint64 `json:"overflows"`
}

// Status reads the kernel's figures.
func (g *Guard) Status() (Status, error) {
	stats, err := g.kernel.Stats()
	if err != nil {
		return Status{}, err
	}
	table := func(name string, fill loader.Fill) Table {
		return Table{name, fill.Entries, fill.Capacity, fill.Overflows}
	}
	status := Status{
		Tables:      []Table{table("penalties", stats.Penalties), table("addresses", stats.Senders)},
		ExemptRatio: g.exempt.sample(&stats),
	}
	for _, state := range g.links.current() {
		shown := Interface{Name: state.Name, Mode: string(state.Mode)}
		if reason := cmp.Or(state.Err, state.Fallback); reason != nil {
			shown.Reason = reason.Error()
		}
		status.Interfaces = append(status.Interfaces, shown)
	}
	for verdict, count := range stats.Packets {
		status.Packets = append(status.Packets, Packets{string(verdict.Action), verdict.Reason, count})
	}
	slices.SortFunc(status.Packets, func(a, b Packets) int {
		return cmp.Or(cmp.Compare(a.Action, b.Action), cmp.Compare(a.Reason, b.Reason))
	})
	return status, nil
}

// share measures the exempt packets against the older of two readings, taken a minute apart.
type share struct {
	mu           sync.Mutex
	older, newer struct{ all, exempt uint64 }
	taken        time.Time
}

func (s *share) sample(stats *loader.Stats) float64 {
	all, exempt := stats.Guarded()
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.taken) > time.Minute {
		s.older, s.taken = s.newer, time.Now()
		s.newer.all, s.newer.exempt = all, exempt
	}
	if all <= s.older.all || exempt < s.older.exempt {
		return 0
	}
	return float64(exempt-s.older.exempt) / float64(all-s.older.all)
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("weir_xdp_"+name, help, labels, nil)
}

var (
	packetsDesc   = describe("packets_total", "Packets that XDP has seen, by what it did and why.", "action", "reason")
	entriesDesc   = describe("table_entries", "Entries in one of XDP's tables.", "table")
	capacityDesc  = describe("table_capacity", "How many entries one of XDP's tables may hold.", "table")
	overflowsDesc = describe("table_overflows_total", "Times that one of XDP's tables had no room.", "table")
	attachedDesc  = describe("attached", "1 if XDP guards the interface in this mode.", "interface", "mode")
	exemptDesc    = describe("exempt_ratio", "The share of recent packets to guarded ports that came from allowed addresses or trusted proxies.")
)

// Describe implements prometheus.Collector.
func (g *Guard) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{packetsDesc, entriesDesc, capacityDesc, overflowsDesc, attachedDesc, exemptDesc} {
		descs <- desc
	}
}

// Collect implements prometheus.Collector.
func (g *Guard) Collect(metrics chan<- prometheus.Metric) {
	status, err := g.Status()
	if err != nil {
		metrics <- prometheus.NewInvalidMetric(packetsDesc, err)
		return
	}
	for _, p := range status.Packets {
		metrics <- prometheus.MustNewConstMetric(packetsDesc, prometheus.CounterValue, float64(p.Count), p.Action, p.Reason)
	}
	for _, t := range status.Tables {
		metrics <- prometheus.MustNewConstMetric(entriesDesc, prometheus.GaugeValue, float64(t.Entries), t.Name)
		metrics <- prometheus.MustNewConstMetric(capacityDesc, prometheus.GaugeValue, float64(t.Capacity), t.Name)
		metrics <- prometheus.MustNewConstMetric(overflowsDesc, prometheus.CounterValue, float64(t.Overflows), t.Name)
	}
	for _, i := range status.Interfaces {
		for _, mode := range []string{string(loader.Native), string(loader.Generic)} {
			attached := 0.0
			if i.Mode == mode {
				attached = 1
			}
			metrics <- prometheus.MustNewConstMetric(attachedDesc, prometheus.GaugeValue, attached, i.Name, mode)
		}
	}
	metrics <- prometheus.MustNewConstMetric(exemptDesc, prometheus.GaugeValue, status.ExemptRatio)
}
