package operate_test

import (
	"encoding/csv"
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"weir/cmd/weir/weirtest"
	"weir/userspace/policy"
)

const day = 24 * time.Hour

func TestUsageShowsEachCounterFullestFirst(t *testing.T) {
	s := startSite(t, shop)
	expect(t, "JSON of nothing", s.run("usage", "-o", "json"), "[]\n")
	s.calls(7, "acme-web")
	s.calls(2, "Solo")

	expect(t, "usage", s.columns("usage", "limit", "org", "project", "used", "max"), [][]any{
		{"daily", "acme", nil, 7.0, 10.0},
		{"daily", "client:solo", nil, 2.0, 10.0},
		{"tracking", "acme", "web", 7.0, 100.0},
		{"tracking", "client:solo", "client:solo", 2.0, 100.0},
	})
	midnight := time.Now().UTC().Truncate(day).Add(day).Format(time.RFC3339)
	expect(t, "the fullest", s.columns("usage --top 1", "org", "resets_at"), [][]any{{"acme", midnight}})
	expect(t, "by client", s.columns("usage --client SOLO", "limit", "used"), [][]any{{"daily", 2.0}, {"tracking", 2.0}})
	expect(t, "an idle project", s.columns("usage --org acme --project batch", "limit"), [][]any{{"daily"}})
	expect(t, "by limit and text", s.columns("usage --limit Tracking --find ACM", "project"), [][]any{{"web"}})
	s.says("usage", "LIMIT ORG PROJECT USED MAX FULL RESETS", "daily acme - 7 10 70%")
	s.says("usage -o CSV", "limit,org,project,capability,region,address,used,max,resets_at daily,acme,,,,,7,10,"+midnight)

	s.refuses("usage --limit dialy", `did you mean "daily"`)
	s.refuses("usage --project web", "needs its organization")
	s.refuses("usage --org=", "--org is empty")
	s.refuses("usage --days 91", "from 1 to 90")
	s.refuses("usage -o yaml", "table, json, csv")
	expect(t, "after all that reading", s.calls(4, "acme-web"), map[int]int{200: 3, 429: 1})
}

func TestHostileNamesStayText(t *testing.T) {
	s := startSite(t, openShop(t))
	for _, name := range hostileNames {
		expect(t, name, s.calls(1, "app", "X-Org", name, "X-Project", name), map[int]int{200: 1})
		s.run("override", "tracking", "--org", name, "--project", name, "--max", "5", "--reason", strings.Repeat("<", 200))
	}
	var names []string
	for _, row := range s.columns("usage --limit daily", "org") {
		names = append(names, row[0].(string))
	}
	expect(t, "names in JSON", names, slices.Sorted(slices.Values(hostileNames)))

	for _, command := range [][]string{{"usage"}, {"usage", "--days", "1"}, {"override"}, {"audit"}, {"explain", track, "--org", hostileNames[5]}} {
		table := s.run(command...)
		contains(t, table, `invoice\u202egpj.exe`)
		if strings.ContainsFunc(table, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
			t.Errorf("%s prints something that a terminal acts on:\n%q", command, table)
		}
	}
	s.refuses("block 192.0.2.9 --reason \x1b[2J", "one line")
	s.refuses("usage --org \x1b[2J", `\x1b[2J`, "control characters")

	for _, args := range [][]string{{"usage", "-o", "csv", "--limit", "daily"}, {"usage", "-o", "csv", "--days", "1"}} {
		records, err := csv.NewReader(strings.NewReader(s.run(args...))).ReadAll()
		check(t, err)
		cells := slices.Concat(records...)
		for _, want := range []string{`'=HYPERLINK("x")`, `a;'=1+1`, `'@SUM(A1),"quoted"`, "株式会社 運送"} {
			if !slices.Contains(cells, want) || len(records) != 1+len(hostileNames) {
				t.Errorf("%s: no cell %q in %q", args, want, records)
			}
		}
	}
}

func TestHistoryCatchesUpAfterDowntimeAndOutlivesTheCounters(t *testing.T) {
	s := newSite(t, shop)
	s.seed(func(send func(time.Duration, policy.Principal, string)) {
		for _, ago := range []time.Duration{40 * day, 40 * day, 9 * day, 8 * day, 8 * day, 8 * day} {
			send(ago, policy.Principal{Client: "acme-web"}, track)
		}
	})
	date := func(ago time.Duration) string { return time.Now().Add(-ago).UTC().Format(time.DateOnly) }
	file := func(ago time.Duration) string { return filepath.Join(s.stateDir, "history", date(ago)+".jsonl.gz") }
	s.start()
	weirtest.Eventually(t, "the days are filed", func() bool {
		files, _ := filepath.Glob(filepath.Join(s.stateDir, "history", "20*"))
		return len(files) == 3
	})
	s.calls(4, "acme-web") // a fourth day pushes the first out of the counter
	s.Kill()
	s.start()

	want := [][]any{{date(40 * day), "acme", 2.0}, {date(9 * day), "acme", 1.0}, {date(8 * day), "acme", 3.0}, {date(0), "acme", 4.0}}
	expect(t, "90 days", s.columns("usage --days 90", "day", "org", "used"), want)
	expect(t, "9 days", s.columns("usage --days 9 --client acme-web", "day", "org", "used"), want[2:])
	s.says("usage --days 10 -o csv", "day,limit,org,project,capability,region,address,used "+date(9*day)+",daily,acme,,,,,1")
	s.reload(edit(t, shop, "daily:", "renamed:"), "policy reloaded")
	expect(t, "a limit of an earlier policy", s.columns("usage --days 90 --limit daily", "day", "org", "used"), want)

	s.Stop()
	check(t, os.WriteFile(file(8*day), []byte("not gzip"), 0o600))
	s.start()
	s.refuses("usage --days 9", file(8*day), "is damaged")
	s.refuses("usage --days 90 -o json", file(8*day), "is damaged") // after some rows
	s.AwaitLog("the daily history cannot be recorded", 1)
	weirtest.Eventually(t, "the metrics tell", func() bool { return s.Metric("weir_history_healthy") == 0 })
	s.says("status", "PROBLEM the daily history cannot be recorded")
}

func TestTheUsageRouteIsFreeAndShowsOnlyOnesOwn(t *testing.T) {
	s := startSite(t, shop)
	s.calls(7, "acme-web")
	s.calls(1, "solo")
	type allowance struct {
		Limit                string
		Used, Max, Remaining int
	}
	type report struct {
		Org, Project string
		Limits       []allowance
	}
	read := func(client string) (got report) {
		reply := s.request(http.MethodGet, "/usage", innocent, "X-Client", client)
		expect(t, "status and caching", []any{reply.Status, reply.Header.Get("Cache-Control")}, []any{200, "no-store"})
		check(t, json.Unmarshal([]byte(reply.Body), &got))
		return got
	}
	for range 100 {
		expect(t, "acme's", read("acme-web"), report{"acme", "web", []allowance{{"daily", 7, 10, 3}, {"tracking", 7, 100, 93}}})
	}
	expect(t, "solo's", read("solo"), report{"client:solo", "client:solo", []allowance{{"daily", 1, 10, 9}, {"tracking", 1, 100, 99}}})
	expect(t, "without a credential", s.request(http.MethodGet, "/usage", innocent).Status, 401)
	expect(t, "after 100 readings", s.calls(5, "acme-web"), map[int]int{200: 3, 429: 2})
	expect(t, "when it is spent", read("acme-web").Limits[0], allowance{"daily", 10, 10, 0})
	s.run("override", "daily", "--org", "acme", "--max", "25")
	expect(t, "under an override", read("acme-web").Limits[0], allowance{"daily", 10, 25, 15})
	expect(t, "requests that reached the API", s.api.Served(), 11)

	s.reload(edit(t, shop, "usage_route: GET /usage\n", ""), "policy reloaded")
	expect(t, "switched off, the path is the API's", s.request(http.MethodGet, "/usage", innocent, "X-Client", "solo").Status, 404)
}
