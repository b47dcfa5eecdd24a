package metrics

import (
	"cmp"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
)

// Tally counts the requests that had one outcome since the agent started.
type Tally struct {
	Verdict string `json:"verdict"`
	Limit   string `json:"limit,omitempty"`
	Count   uint64 `json:"count"`
}

// Requests returns the decisions so far, most frequent first.
func (m *Metrics) Requests() []Tally { return m.requests.tallies() }

// Shadowed returns the refusals that shadow mode has held back, most frequent first.
func (m *Metrics) Shadowed() []Tally { return m.shadowed.tallies() }

func (o *outcomes) tallies() []Tally {
	series := make(chan prometheus.Metric)
	go func() {
		o.vector.Collect(series)
		close(series)
	}()
	counts := map[Tally]uint64{}
	for one := range series {
		var read dto.Metric
		_ = one.Write(&read) // a counter cannot fail
		var key Tally
		for _, label := range read.GetLabel() {
			switch label.GetName() {
			case "verdict":
				key.Verdict = label.GetValue()
			case "limit":
				key.Limit = label.GetValue()
			}
		}
		counts[key] += uint64(read.GetCounter().GetValue())
	}
	tallies := []Tally{}
	for tally, count := range counts {
		if tally.Count = count; count > 0 {
			tallies = append(tallies, tally)
		}
	}
	slices.SortFunc(tallies, func(a, b Tally) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Verdict, b.Verdict), cmp.Compare(a.Limit, b.Limit))
	})
	return tallies
}
