package report

import (
	"fmt"
	"slices"

	"weir/userspace/clock"
	"weir/userspace/console"
	"weir/userspace/replay"
	"weir/userspace/trace"
)

// Caveats says where a replay's verdicts may not be those of a live run.
func Caveats(run *replay.Replay, read *trace.Reader) []string {
	notes := []string{}
	note := func(count int64, noun, format string, args ...any) {
		if count > 0 {
			notes = append(notes, fmt.Sprintf(format, append([]any{plural(count, noun)}, args...)...))
		}
	}
	note(read.Skipped, "line", "Skipped %s that could not be read.")
	note(read.NoRequest, "line", "Left out %s with no HTTP request, such as a server's own message or TLS sent to a plain port.")
	note(run.Lost, "line", "The decision log lost %s when it was written.")
	const late = "Moved %s up to the latest time before it in its file, by at most %s."
	if behind := run.MostLate.Duration(); run.MostLate > 60*clock.Second {
		note(run.Late, "request", late+" If you joined files, name them one by one instead: weir merges them by time.", console.Span(behind))
	} else {
		note(run.Late, "request", late, behind)
	}
	var unpriced, uncounted int64
	for _, trial := range run.Trials {
		unpriced, uncounted = max(unpriced, trial.Unpriced), max(uncounted, trial.Uncounted())
	}
	note(unpriced, "RunTask call", "Took %s with no logged body to launch one on-demand task each.")
	note(uncounted, "token request", "Let %s pass uncounted, as token_service.max_addresses was reached.")
	return notes
}

func (t *Tally) notes() (notes []string) {
	if t.needClient > 0 && t.haveClient == 0 {
		notes = append(notes, "No request names a client that the policy accepts, so no limit was tried. Name the field with --client, or give --client ip.")
	}
	if t.hasServed && !t.hasFractions {
		notes = append(notes, "The log has whole seconds only, so each second's requests count as simultaneous, and counts over short windows are approximate.")
	}
	if slices.ContainsFunc(t.replay.Trials, (*replay.Trial).HidClients) {
		notes = append(notes, "A client that may be a key or a token is shown as "+replay.HashPrefix+" and the start of its hash. If yours are no secret, give --show-clients.")
	}
	dropped := t.newlyRefused.dropped + t.newlyAllowed.dropped
	for _, tally := range t.policies {
		dropped += tally.refusals.dropped
		for _, table := range tally.peaks {
			dropped += table.dropped
		}
	}
	if dropped > 0 {
		notes = append(notes, fmt.Sprintf("A table reached %s rows and forgot its smallest, so a row may count too few. Verdicts and totals are exact.", console.Count(MaxRows)))
	}
	return notes
}

func plural(count int64, noun string) string {
	if count != 1 {
		noun += "s"
	}
	return console.Count(count) + " " + noun
}
