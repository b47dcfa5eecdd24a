package report

import (
	"bufio"
	"fmt"
	"io"
	"math"
	"strconv"
	"time"

	"weir/userspace/console"
)

// WriteText writes the report for a terminal.
func (r *Report) WriteText(to io.Writer) error {
	out := bufio.NewWriter(to) // keeps the first error for Flush
	console.Line(out, "%s", r.Headline())
	for _, policy := range r.Policies {
		r.writePolicy(out, &policy)
	}
	if changes := r.Changes; changes != nil {
		fmt.Fprintln(out)
		console.Line(out, "With %s in place of %s: %s newly refused, %s newly allowed.",
			r.Policies[1].Name, r.Policies[0].Name, console.Count(changes.NewlyRefused), console.Count(changes.NewlyAllowed))
		r.writeRefusals(out, "Newly refused", changes.Refused)
		r.writeRefusals(out, "No longer refused", changes.Allowed)
	}
	for i, note := range r.Remarks() {
		if i == 0 {
			fmt.Fprintln(out)
		}
		console.Line(out, "%s", note)
	}
	return out.Flush()
}

// Headline says what was replayed.
func (r *Report) Headline() string {
	if r.Requests == 0 {
		return "There are no requests to replay."
	}
	return fmt.Sprintf("%s over %s, from %s to %s UTC.", plural(r.Requests, "request"), console.Span(r.To.Sub(r.From)), when(r.From), when(r.To))
}

// Remarks are the notes, after the comparison with any logged verdicts.
func (r *Report) Remarks() []string {
	if r.Logged == 0 {
		return r.Notes
	}
	agreement := fmt.Sprintf("%s gives the logged verdict for %s of %s.", r.Policies[0].Name, console.Count(r.Logged-r.Differ), plural(r.Logged, "request"))
	return append([]string{agreement}, r.Notes...)
}

func (r *Report) writePolicy(out io.Writer, policy *Policy) {
	if r.Requests == 0 {
		return
	}
	fmt.Fprintln(out)
	console.Line(out, "Under %s: %s allowed, %s refused (%s).", policy.Name, console.Count(policy.Allowed), console.Count(policy.Refused), percent(policy.Refused, r.Requests))
	var rows [][]string
	for _, cause := range policy.Causes {
		rows = append(rows, []string{cause.String(), console.Count(cause.Requests), percent(cause.Requests, r.Requests)})
	}
	writeTable(out, "", []string{"CAUSE", "REQUESTS", "OF ALL"}, rows, 0)
	r.writeRefusals(out, "Who would have been refused", policy.Refusals)

	for _, of := range policy.Limits {
		rows = nil
		for _, peak := range of.Peaks.Rows {
			rows = append(rows, []string{short(peak.Who), peak.Share(), console.Count(peak.Asked), console.Count(peak.Used), peak.MaxText(), when(peak.At)})
		}
		writeTable(out, "Peaks against "+of.Name+", "+of.Shape, []string{"WHO", "OF MAX", "ASKED", "USED", "MAX", "AT"}, rows, of.Peaks.More)
	}
}

func (r *Report) writeRefusals(out io.Writer, title string, refusals List[Refusal]) {
	var rows [][]string
	for _, row := range refusals.Rows {
		rows = append(rows, []string{short(row.Who), row.Cause.String(), console.Count(row.Requests), when(row.First), when(row.Last), r.Place(row)})
	}
	writeTable(out, title, []string{"WHO", "CAUSE", "REQUESTS", "FIRST", "LAST", "FIRST ON LINE"}, rows, refusals.More)
}

// short keeps one long name from widening a whole table.
func short(who Who) string {
	const half = 40
	name := []rune(who.String())
	if len(name) > 2*half+1 {
		return string(name[:half]) + "…" + string(name[len(name)-half:])
	}
	return string(name)
}

func writeTable(out io.Writer, title string, headings []string, rows [][]string, more int) {
	if len(rows) == 0 {
		return
	}
	if fmt.Fprintln(out); title != "" {
		fmt.Fprintln(out, title)
	}
	_ = console.Table(out, headings, rows) // WriteText's Flush reports it
	if more > 0 {
		fmt.Fprintf(out, "and %s more; --top 0 shows all\n", console.Count(more))
	}
}

// Place says where a row's first refusal is.
func (r *Report) Place(row Refusal) string {
	line := strconv.FormatInt(row.Line, 10)
	if len(r.Files) > 1 {
		return row.File + ":" + line
	}
	return line
}

// MaxText words the max.
func (p Peak) MaxText() string {
	if p.Max == nil {
		return "unlimited"
	}
	return console.Count(*p.Max)
}

// Share words how much of the max was asked for.
func (p Peak) Share() string {
	if p.Max == nil {
		return ""
	}
	return percent(p.Asked, *p.Max)
}

func when(at time.Time) string { return at.Format(time.DateTime) }

// percent never rounds to 0% or 100%, which would hide a refusal or claim one.
func percent(part, whole int64) string {
	switch share := 100 * float64(part) / float64(whole); {
	case part == 0:
		return "0%"
	case share < 0.1:
		return "<0.1%"
	case share < 10:
		return fmt.Sprintf("%.1f%%", share)
	case part > whole:
		return console.Count(int64(max(math.Round(share), 101))) + "%"
	case part < whole:
		return fmt.Sprintf("%.0f%%", min(share, 99))
	}
	return "100%"
}
