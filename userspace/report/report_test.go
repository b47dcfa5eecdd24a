package report

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/html"

	"weir/userspace/clock"
	"weir/userspace/engine"
	"weir/userspace/limit"
	"weir/userspace/policy"
	"weir/userspace/replay"
	"weir/userspace/trace"
)

var noon = time.Date(2027, 1, 5, 12, 0, 0, 0, time.UTC)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func line(after time.Duration, client, path string) string {
	return string(must(json.Marshal(map[string]any{"time": noon.Add(after), "ip": "203.0.113.7", "method": "GET", "path": path, "client": client}))) + "\n"
}

func sum(log string, policies ...string) *Report {
	fields := must(trace.NewFields(nil))
	run := replay.New(fields, false)
	for i, text := range policies {
		run.Try(fmt.Sprint("<b>policy ", i), must(policy.Parse("policy", []byte("version: 1\n"+text))))
	}
	tally, records := NewTally(run), must(trace.Open([]string{trace.Stdin}, trace.Options{Fields: fields, Stdin: strings.NewReader(log)}))
	must(0, run.Run(records, func(record *trace.Record) error { tally.Add(record); return nil }))
	return tally.Report(records, 0)
}

func quota(most int, more string) string {
	return fmt.Sprintf("limits: {daily: {by: [org], quota: {max: %d, per: day}%s}}", most, more)
}

func TestWhoWasRefusedByWhatAndWhen(t *testing.T) {
	var log string
	for i := range 5 {
		log += line(time.Duration(i)*time.Hour, "ann", "/")
	}
	log += line(5*time.Hour, "bob", "/") + line(6*time.Hour, "", "/") + line(13*time.Hour, "ann", "/")
	got := sum(log, quota(3, ""), quota(1, ", shadow: true"))

	ann := Who{Org: "client:ann", Project: "client:ann"}
	want := []Refusal{
		{ann, Cause{engine.Throttle, "daily", false}, 2, noon.Add(3 * time.Hour), noon.Add(4 * time.Hour), "standard input", 4},
		{Who{Address: "203.0.113.7"}, Cause{Verdict: engine.Unauthenticated}, 1, noon.Add(6 * time.Hour), noon.Add(6 * time.Hour), "standard input", 7},
	}
	first := got.Policies[0]
	if !slices.Equal(first.Refusals.Rows, want) || first.Allowed != 5 || first.Refused != 3 {
		t.Errorf("the first policy: %+v", first.Refusals)
	}
	if peak := first.Limits[0].Peaks.Rows[0]; peak.Org != ann.Org || peak.Asked != 5 || peak.Used != 3 || *peak.Max != 3 || !peak.At.Equal(noon.Add(4*time.Hour)) {
		t.Errorf("the peak is %+v", peak)
	}
	newly := []Refusal{{ann, Cause{engine.Throttle, "daily", true}, 2, noon.Add(time.Hour), noon.Add(2 * time.Hour), "standard input", 2}}
	if !slices.Equal(got.Changes.Refused.Rows, newly) || got.Changes.NewlyAllowed != 0 {
		t.Errorf("the changes: %+v", got.Changes)
	}
	if back := sum(log, quota(1, ""), quota(3, "")).Changes; back.NewlyAllowed != 2 || back.NewlyRefused != 0 {
		t.Errorf("the other way round: %+v", back)
	}
}

func TestAskedIsTheLeastMaxThatRefusesNothing(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for _, shape := range []string{
		"limits: {it: {by: [org], quota: {max: %d, per: day}}}",
		"limits: {it: {by: [project], window: {max: %d, per: 10s}}}",
		"limits: {it: {by: [], bucket: {max: %d, refill: 7/3s}}}",
		"token_service: {routes: [/], thresholds: {it: {max: %d, per: 5s}}}",
	} {
		for range 10 {
			var log strings.Builder
			for at := time.Duration(0); at < time.Minute; at += time.Duration(random.IntN(8)) * 100 * time.Millisecond {
				log.WriteString(line(at, fmt.Sprint("c", random.IntN(3)), "/"))
			}
			under := func(most int64) Policy { return sum(log.String(), fmt.Sprintf(shape, most)).Policies[0] }
			asked := under(1).Limits[0].Peaks.Rows[0].Asked
			if enough, less := under(asked).Refused, under(asked-1).Refused; enough != 0 || less == 0 {
				t.Fatalf("%s: %d refused at the max that was asked for, and %d at one less", fmt.Sprintf(shape, asked), enough, less)
			}
		}
	}
}

func TestHostileNamesStayTextAndSecretsStayOut(t *testing.T) {
	names := []string{`<script>alert(1)</script>`, `"><img src=x onerror=alert(1)>`, `</style></svg><a href="//x">`, "{{.}}"}
	var log string
	for _, name := range append(names, "evil\u202e", "tab\there\x1b[2J", "Bearer hunter2", "sk_live_hunter2") {
		log += strings.Repeat(line(0, name, "/hunter2?key=hunter2"), 2)
	}
	summed := sum(log, quota(1, ""), quota(2, ""))
	var page, text strings.Builder
	must(0, cmp.Or(summed.WriteHTML(&page), summed.WriteText(&text)))
	for _, output := range []string{page.String(), text.String(), string(must(json.Marshal(summed)))} {
		if strings.Contains(output, "hunter2") || strings.Contains(output, "\x1b") {
			t.Errorf("a secret or an escape got into:\n%s", output)
		}
	}
	if strings.Contains(page.String()+text.String(), "\u202e") || strings.Contains(page.String(), "ZgotmplZ") || !strings.HasPrefix(page.String(), HTMLStart) {
		t.Errorf("the page:\n%s", &page)
	}
	var shown string
	for node := range must(html.Parse(strings.NewReader(page.String()))).Descendants() {
		if node.Type == html.TextNode {
			shown += node.Data
		} else if slices.Contains([]string{"script", "img", "a", "link", "iframe"}, node.Data) {
			t.Errorf("the page has a %s", node.Data)
		}
		for _, attribute := range node.Attr {
			if key := attribute.Key; key == "src" || key == "href" || strings.HasPrefix(key, "on") {
				t.Errorf("the page has %s=%q", key, attribute.Val)
			}
		}
	}
	for _, name := range append(names, "<b>policy 1") {
		if !strings.Contains(shown, name) || !strings.Contains(text.String(), name) {
			t.Errorf("%s is not shown", name)
		}
	}
}

func TestAnyLengthOfLogHasAPage(t *testing.T) {
	for _, log := range []string{"", line(0, "", "/"), line(0, "a", "/") + line(100*365*24*time.Hour, "a", "/")} {
		var page strings.Builder
		summed := sum(log, "limits: {it: {by: [org], quota: {max: unlimited, per: month}}}")
		if err := cmp.Or(summed.WriteHTML(&page), summed.WriteText(&page)); err != nil || strings.Contains(page.String(), "NaN") || page.Len() > 50_000 {
			t.Errorf("%q: %v\n%s", log, err, &page)
		}
	}
}

func TestWideningATimelineKeepsEachCountInItsBin(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	for range 200 {
		var line timeline
		counts, times := line.newSeries(), []clock.Micros{clock.At(noon).Wall + clock.Micros(random.Int64N(int64(clock.Day)))}
		for longest := int64(clock.Second) << random.IntN(22); len(times) < 100; {
			times = append(times, times[len(times)-1]+clock.Micros(random.Int64N(longest)))
		}
		for _, at := range times {
			counts[line.bin(at)]++
		}
		var want series
		for _, at := range times {
			want[(at-line.start)/line.width]++
		}
		if *counts != want || want[line.bins-1] == 0 {
			t.Fatalf("%d bins of %v: %v, want %v", line.bins, line.width.Duration(), *counts, want)
		}
	}
}

func TestAFullTableKeepsItsLargestRows(t *testing.T) {
	table := newLedger(func(row *int) weight { return weight{size: float64(*row)} })
	row := func(name string) *int {
		return table.row(0, "", limit.ByOrg, &limit.Subject{Org: limit.Name{Text: name}})
	}
	*row("busy") = MaxRows * 2
	for i := range MaxRows + 10 {
		*row(fmt.Sprint(i)) = i
	}
	top := list(&table, 1, func(key *limit.Key, _ *int) string { return key.Org.Text })
	if len(table.rows) > MaxRows || table.dropped == 0 || top.Rows[0] != "busy" {
		t.Errorf("%d rows, %d dropped, the first is %v", len(table.rows), table.dropped, top.Rows)
	}
}

func TestSharesHideNoRefusalAndClaimNone(t *testing.T) {
	for part, want := range map[int64]string{0: "0%", 1: "<0.1%", 1234: "1.2%", 99_999: "99%", 100_000: "100%", 100_001: "101%", 2_500_000: "2,500%"} {
		if got := percent(part, 100_000); got != want {
			t.Errorf("%d of 100,000 is %s, want %s", part, got, want)
		}
	}
}
