package operate_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"testing"

	"weir/userspace/admin"
)

func TestExplainForetellsTheRealAnswer(t *testing.T) {
	s := startSite(t, shop)
	random, seen := rand.New(rand.NewPCG(1, 2)), map[string]bool{}
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	for range 250 {
		question := admin.Question{
			Method: http.MethodPost, Path: pick(track, track, track, "/oauth/token?client_id=app", "/track/%2e%2e/x"),
			Client: pick("acme-web", "ACME-WEB", "acme-batch", "solo", ""), IP: pick(innocent, innocent, offender, "192.0.2.200"),
		}
		told, err := admin.Post[admin.Explanation](t.Context(), admin.NewClient(s.stateDir), "explain", question)
		check(t, err)
		got := s.request(question.Method, question.Path, question.IP, "X-Client", question.Client)
		expect(t, fmt.Sprintf("%+v", question), []any{got.Status, got.Header.Get("X-Weir-Limit")}, []any{max(told.Status, 200), told.Limit})
		if wait, _ := strconv.ParseInt(got.Header.Get("Retry-After"), 10, 64); wait > told.RetryAfter || wait < told.RetryAfter-120 {
			t.Errorf("%+v: told to wait %d s, then %d s", question, told.RetryAfter, wait)
		}
		seen[told.Verdict] = true
	}
	expect(t, "verdicts met", len(seen), 6)
	expect(t, "decisions counted", s.Metric("weir_requests_total"), 250)
}

func TestExplainSaysWhy(t *testing.T) {
	s := startSite(t, edit(t, shop, "  acme:\n", "  acme:\n    plan: gold\n")+"plans: {gold: {daily: {max: 2}}}\n")
	s.calls(2, "acme-web")
	s.tokens(4, offender)
	s.run("block", "198.51.100.0/24", "--reason", "scraping")

	s.says("explain POST "+track+" --client acme-web", "throttle, status 429", "daily has 2 of 2 used", "Capability track Org acme Project web Plan gold",
		"daily 2 2 1 NO", " plan tracking 2 100 1 yes", "no IP address was given")
	s.says("explain https://api.example.com"+track+" --client acme-batch", "blocked, status 403", "does not have this capability", "policy override")
	s.says("explain "+track+" --client solo --ip "+offender, "Verdict allow", "Penalty "+offender+", penalised: over 3 token requests")
	s.says("explain post /oauth/token --ip "+offender, "penalty, status 403", "threshold burst")
	s.says("explain /health --ip 198.51.100.4", "blocked, status 403", "an operator blocked 198.51.100.0/24 until removed: scraping")
	s.says("explain "+track, "unauthenticated, status 401")
	s.run("override", "daily", "--org", "acme", "--max", "3")
	s.says("explain "+track+" --client acme-web", "Every limit that applies has room.", "operator override")

	s.refuses("explain track", "begins with /")
	s.refuses("explain / --ip nowhere", "not an IP address")
	s.refuses("explain / --client solo --plan glod", `did you mean "gold"`)
}

func TestExplainPricesLaunches(t *testing.T) {
	s := startSite(t, `version: 1
dialect: aws
identity: {header: {client: X-Client}}
limits:
  launches: {by: [org, region], counts: ondemand-launches, bucket: {max: 5, refill: 1/h}}
`)
	const runTask = "explain --action RunTask --client key --region us-east-1 --body "
	s.says(runTask+`{"count":4}`, "Verdict allow", "launches 0 5 4 yes")
	s.says(runTask+`{"count":6}`, "invalid, status 400", "launches 0 5 6 NO")
	s.says("explain --pod --org account --region us-east-1", "launches 0 5 1 yes")
	s.says("override launches --client key --max 8 --refill 2/s", "max 8, refill 2/s")
	s.says(runTask+`{"count":6}`, "launches 0 8 6 yes")
}

func TestStatus(t *testing.T) {
	s := startSite(t, shop)
	s.calls(11, "solo")
	s.tokens(4, offender)
	s.run("block", "198.51.100.1")
	s.says("status", "enforcing", "Health ready", "proxy on "+s.Address("proxy"), "XDP off", "13 allow", "1 throttle by daily", "Penalties 1 in force", "Blocks 1")

	s.reload(shop+"limitz: {}\n", "reload failed")
	s.says("status", "PROBLEM the last reload failed", "limitz")
	status := ask[admin.Status](s, "status")
	expect(t, "status", []any{status.PID, status.Ready, len(status.Problems)}, []any{s.Cmd.Process.Pid, true, 1})
}
