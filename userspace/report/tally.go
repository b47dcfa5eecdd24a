package report

import (
	"cmp"
	"slices"

	"weir/userspace/clock"
	"weir/userspace/engine"
	"weir/userspace/policy"
	"weir/userspace/replay"
	"weir/userspace/trace"
)

// Tally follows a replay, in bounded memory.
type Tally struct {
	replay   *replay.Replay
	policies []*policyTally
	timeline timeline

	newlyRefused, newlyAllowed refusals
	from                       clock.Micros
	logged, differ             int64
	needClient, haveClient     int64 // requests, under the first policy
	hasFractions, hasServed    bool
}

type policyTally struct {
	allowed  *series
	causes   map[Cause]*series
	refusals refusals
	peaks    peaks
}

// NewTally returns a tally of a replay that has all its policies.
func NewTally(of *replay.Replay) *Tally {
	t := &Tally{replay: of, newlyRefused: newRefusals(), newlyAllowed: newRefusals()}
	for _, trial := range of.Trials {
		t.policies = append(t.policies, &policyTally{
			allowed: t.timeline.newSeries(), causes: map[Cause]*series{}, refusals: newRefusals(), peaks: newPeaks(trial.Policy),
		})
	}
	return t
}

// Add counts the request that the replay has just decided.
func (t *Tally) Add(record *trace.Record) {
	trials := t.replay.Trials
	if t.timeline.bins == 0 {
		t.from = t.replay.Now.Wall
	}
	bin := t.timeline.bin(t.replay.Now.Wall)
	for i, trial := range trials {
		tally, cause := t.policies[i], causeOf(trial)
		tally.peaks.add(trial)
		if cause.Verdict == engine.Allow {
			tally.allowed[bin]++
			continue
		}
		counts := tally.causes[cause]
		if counts == nil {
			counts = t.timeline.newSeries()
			tally.causes[cause] = counts
		}
		counts[bin]++
		tally.refusals.add(trial, record)
	}
	if len(trials) > 1 {
		switch before, after := causeOf(trials[0]).Verdict == engine.Allow, causeOf(trials[1]).Verdict == engine.Allow; {
		case before && !after:
			t.newlyRefused.add(trials[1], record)
		case after && !before:
			t.newlyAllowed.add(trials[0], record)
		}
	}
	t.observe(record, &trials[0].Decision)
}

// observe gathers what the notes are made from.
func (t *Tally) observe(record *trace.Record, d *engine.Decision) {
	t.hasFractions = t.hasFractions || record.At.Wall%clock.Second != 0
	t.hasServed = t.hasServed || record.Served
	if record.Verdict != "" {
		if t.logged++; record.Verdict != d.Verdict.String() {
			t.differ++
		}
	} else if d.Class.Kind == policy.API {
		if t.needClient++; d.HasTenant() {
			t.haveClient++
		}
	}
}

// Report sums up, with the top rows of each table, or all if top is 0.
func (t *Tally) Report(read *trace.Reader, top int) *Report {
	r := &Report{
		Files: read.Names, Requests: t.replay.Requests, Logged: t.logged, Differ: t.differ,
		Notes: append(Caveats(t.replay, read), t.notes()...), timeline: t.timeline,
	}
	if r.Requests > 0 {
		r.From, r.To = timeOf(t.from), t.replay.Now.Time()
	}
	for i, tally := range t.policies {
		trial := t.replay.Trials[i]
		summed := Policy{
			Name: trial.Name, Allowed: tally.allowed.sum(), Refused: tally.refusals.total, Causes: []CauseCount{},
			Refusals: tally.refusals.list(top), Limits: tally.peaks.limits(trial.Policy, top), allowed: *tally.allowed,
		}
		for cause, counts := range tally.causes {
			summed.Causes = append(summed.Causes, CauseCount{Cause: cause, Requests: counts.sum(), refused: *counts})
		}
		slices.SortFunc(summed.Causes, func(a, b CauseCount) int {
			return cmp.Or(cmp.Compare(b.Requests, a.Requests), cmp.Compare(a.String(), b.String()))
		})
		r.Policies = append(r.Policies, summed)
	}
	if len(t.policies) > 1 {
		r.Changes = &Changes{
			NewlyRefused: t.newlyRefused.total, NewlyAllowed: t.newlyAllowed.total,
			Refused: t.newlyRefused.list(top), Allowed: t.newlyAllowed.list(top),
		}
	}
	return r
}
