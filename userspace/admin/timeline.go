package admin

import (
	"context"
	"slices"
	"sync"
	"time"

	"weir/loader"
	"weir/userspace/clock"
)

const (
	sampleEvery    = 2 * time.Second
	longestSpan    = 24 * time.Hour
	timelinePoints = 150
)

// seriesNames are the verdicts, then what shadow mode held back, then XDP's actions.
var seriesNames = [...]string{
	"allow", "throttle", "penalty", "blocked", "invalid", "unauthenticated", "unavailable", "shadowed",
	"xdp_pass", "xdp_drop", "xdp_shadowed",
}

var seriesOfAction = map[loader.Action]string{
	loader.Pass: "xdp_pass", loader.Drop: "xdp_drop", loader.Reset: "xdp_drop",
	loader.WouldDrop: "xdp_shadowed", loader.WouldReset: "xdp_shadowed",
}

// sample holds running totals, so that any two give the exact rate between them.
type sample struct {
	at     clock.Micros // steady
	totals [len(seriesNames)]uint64
}

func (s *sample) add(series string, count uint64) {
	s.totals[slices.Index(seriesNames[:], series)] += count
}

type timeline struct {
	mu      sync.Mutex
	samples []sample
}

// Timeline is rates a second. Each is over the time from the entry of Times before it to its own, so the first is 0.
type Timeline struct {
	Times []int64              `json:"times"` // Unix milliseconds
	Rates map[string][]float32 `json:"rates"`
}

// RunTimeline samples the agent's and XDP's counts until ctx ends.
func (s *Service) RunTimeline(ctx context.Context) {
	ticker := time.NewTicker(sampleEvery)
	defer ticker.Stop()
	for {
		if xdp, err := s.Guard(); err == nil { // status tells of a failure
			taken := sample{at: s.Now().Steady}
			for _, tally := range s.Metrics.Requests() {
				taken.add(tally.Verdict, tally.Count)
			}
			for _, tally := range s.Metrics.Shadowed() {
				taken.add("shadowed", tally.Count)
			}
			for _, packets := range xdp.Packets {
				taken.add(seriesOfAction[loader.Action(packets.Action)], packets.Count)
			}
			s.timeline.add(taken)
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

func (t *timeline) add(taken sample) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.samples = append(t.samples, taken)
	for t.samples[0].at < taken.at-clock.Span(longestSpan) {
		t.samples = t.samples[1:]
	}
}

// over returns the latest span in about timelinePoints steps, which stay in place from one call to the next.
func (t *timeline) over(now clock.Instant, span clock.Micros) Timeline {
	t.mu.Lock()
	defer t.mu.Unlock()
	line, step := Timeline{Times: []int64{}, Rates: map[string][]float32{}}, max(span/timelinePoints, 1)
	var before *sample
	for i := range t.samples {
		taken := &t.samples[i]
		if taken.at < now.Steady-span || before != nil && taken.at/step == before.at/step && i < len(t.samples)-1 {
			continue
		}
		line.Times = append(line.Times, now.Add(taken.at-now.Steady).Time().UnixMilli())
		for series, name := range seriesNames {
			var rate float64
			// XDP's counts begin again if its tables are replaced.
			if before != nil && taken.totals[series] > before.totals[series] {
				rate = float64(taken.totals[series]-before.totals[series]) / (taken.at - before.at).Duration().Seconds()
			}
			line.Rates[name] = append(line.Rates[name], float32(rate))
		}
		before = taken
	}
	return line
}

// Overview is what the dashboard shows, in one reply of bounded size.
type Overview struct {
	Status    Status    `json:"status"`
	Timeline  Timeline  `json:"timeline"`
	Survey    *Survey   `json:"survey"`
	Penalties []Penalty `json:"penalties"`
}

func (s *Service) overview(span clock.Micros) Overview {
	overview := Overview{Status: s.status(), Timeline: s.timeline.over(s.Now(), span), Survey: s.surveys.get()}
	overview.Penalties, _ = s.penalties("", surveyRows) // the status tells of a failure
	return overview
}
