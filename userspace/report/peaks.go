package report

import (
	"time"

	"weir/userspace/address"
	"weir/userspace/clock"
	"weir/userspace/console"
	"weir/userspace/engine"
	"weir/userspace/limit"
	"weir/userspace/policy"
	"weir/userspace/replay"
)

type peakRow struct {
	asked, used, max int64
	at               clock.Micros
	demand           limit.Counter  // of a limit: charged whether or not there is room
	recent           []clock.Micros // of a threshold: the requests in its window
}

func (p *peakRow) reach(at clock.Instant, asked, used, most int64) {
	if p.used = max(p.used, used); asked > p.asked {
		p.asked, p.max, p.at = asked, most, at.Wall
	}
}

// peaks has a table for each of a policy's limits, then one for each threshold.
type peaks []ledger[peakRow]

func newPeaks(rules *policy.Policy) peaks {
	tables := make(peaks, len(rules.Compiled)+len(rules.Rule.Thresholds))
	for i := range tables {
		// Of equals, the latest matters most: it may still be climbing.
		tables[i] = newLedger(func(row *peakRow) weight { return weight{float64(row.asked) / float64(row.max), int64(row.at)} })
	}
	return tables
}

func (p peaks) add(trial *replay.Trial) {
	d := &trial.Decision
	for i := range d.Demand.Charges {
		charge := &d.Demand.Charges[i]
		if charge.Terms.Max == 0 || d.Demand.Doomed && !charge.Always {
			continue
		}
		row := p[charge.Index].row(0, "", charge.By, &d.Demand.Subject)
		row.demand.Advance(d.At, &charge.Terms)
		row.demand.Take(d.At, charge.Cost)
		row.reach(d.At, max(row.demand.Used(d.At), charge.Used), charge.Used, charge.Terms.Max)
	}
	if d.Class.Kind == policy.Token && !trial.Blocks(trial.Request.Address) && !trial.Policy.Allow.Contains(trial.Request.Address) {
		p.addToken(trial.Policy, address.KeyOf(trial.Request.Address), d)
	}
}

func (p peaks) addToken(rules *policy.Policy, sender address.Key, d *engine.Decision) {
	for i, threshold := range rules.Rule.Thresholds {
		row := p[len(rules.Compiled)+i].row(0, "", limit.ByAddress, &limit.Subject{Address: sender})
		for len(row.recent) > 0 && row.recent[0] <= d.At.Steady-threshold.Per {
			row.recent = row.recent[1:]
		}
		row.recent = append(row.recent, d.At.Steady)
		row.reach(d.At, int64(len(row.recent)), int64(len(row.recent)), threshold.Max)
	}
}

func (p peaks) limits(rules *policy.Policy, top int) []Limit {
	limits := []Limit{}
	for _, of := range rules.Compiled {
		limits = append(limits, Limit{Name: of.Name, Shape: shapeOf(of.Terms)})
	}
	for _, threshold := range rules.Rule.Thresholds {
		limits = append(limits, Limit{Name: threshold.Name, Shape: "token requests in any " + span(threshold.Per)})
	}
	for i := range limits {
		limits[i].Peaks = list(&p[i], top, func(key *limit.Key, row *peakRow) Peak {
			peak := Peak{Who: whoOf(key), Asked: row.asked, Used: row.used, At: timeOf(row.at)}
			if row.max != limit.Unlimited {
				peak.Max = &row.max
			}
			return peak
		})
	}
	return limits
}

func shapeOf(terms limit.Terms) string {
	switch terms.Shape {
	case limit.Daily:
		return "a quota per day"
	case limit.Monthly:
		return "a quota per month"
	case limit.Window:
		return "a window of " + span(terms.Per)
	}
	return "a bucket that refills at " + policy.Rate(terms.Refill).String()
}

// span words a length in the largest unit that divides it.
func span(length clock.Micros) string {
	for _, unit := range []struct {
		name    string
		seconds clock.Micros
	}{{"d", 86_400}, {"h", 3600}, {"m", 60}, {"s", 1}} {
		if size := unit.seconds * clock.Second; length%size == 0 {
			return console.Count(int64(length/size)) + unit.name
		}
	}
	return length.Duration().String()
}

func timeOf(wall clock.Micros) time.Time { return clock.Instant{Wall: wall}.Time() }
