package operate_test

import (
	"net/http"
	"testing"
)

func (s *site) shadowed(verdict, limit string) float64 {
	return s.Metric("weir_shadowed_total", `verdict="`+verdict+`"`, `limit="`+limit+`"`)
}

func TestAShadowLimitReportsAndOthersStillRefuse(t *testing.T) {
	s := startSite(t, edit(t, shop, "per: day}", "per: day}, shadow: true", "max: 100", "max: 15"))
	expect(t, "15 against a shadow limit of 10", s.calls(15, "solo"), map[int]int{200: 15})
	expect(t, "served and reported", []float64{float64(s.api.Served()), s.shadowed("throttle", "daily")}, []float64{15, 5})
	expect(t, "the enforced limit", s.calls(1, "solo"), map[int]int{429: 1})
	expect(t, "charged only with room", s.columns("usage --limit daily", "used"), [][]any{{10.0}})

	s.reload(shop, "policy reloaded")
	expect(t, "enforced, it starts from what was used", s.calls(1, "solo"), map[int]int{429: 1})
}

func TestAShadowOrganizationIsNeverRefused(t *testing.T) {
	s := startSite(t, edit(t, shop, "  acme:\n", "  acme:\n    shadow: true\n"))
	expect(t, "over its quota", s.calls(15, "acme-web"), map[int]int{200: 15})
	expect(t, "without the capability", s.calls(2, "acme-batch"), map[int]int{200: 2})
	expect(t, "another", s.calls(15, "solo"), map[int]int{200: 10, 429: 5})
	expect(t, "reported", []float64{s.shadowed("throttle", "daily"), s.shadowed("blocked", "tracking")}, []float64{5, 2})
	s.says("explain "+track+" --client acme-web", "Verdict allow", "Shadowed throttle, status 429", "NO (shadow)")
}

func TestAShadowPenaltyRefusesNothingAndNeverBecomesReal(t *testing.T) {
	covering := edit(t, shop, "penalty: 1h", "penalty: 1h\n  penalty_covers: all")
	s := startSite(t, edit(t, covering, "penalty: 1h", "penalty: 1h\n  shadow: true"))
	expect(t, "token requests", s.tokens(10, innocent), map[int]int{200: 10})
	expect(t, "reported", []float64{s.shadowed("penalty", "burst"), s.Metric("weir_penalties_total", `shadow="true"`)}, []float64{7, 1})
	expect(t, "API calls, whose limits are enforced", s.calls(11, "solo"), map[int]int{200: 10, 429: 1})
	expect(t, "the box", s.columns("penalties", "address", "state"), [][]any{{innocent, "shadow"}})

	s.reload(covering, "policy reloaded")
	expect(t, "once penalties are enforced", s.calls(1, "acme-web"), map[int]int{200: 1})
}

func TestShadowingEverythingRefusesNotOneRequest(t *testing.T) {
	send := func(s *site) (refused, sent int) {
		s.run("block", "198.51.100.1")
		note := func(count int, method, path, sender string, headers ...string) {
			for range count {
				// The sample API's own answer to a path that it lacks is no refusal.
				if status := s.request(method, path, sender, headers...).Status; status != http.StatusOK && status != http.StatusNotFound {
					refused++
				}
				sent++
			}
		}
		note(15, http.MethodPost, track, innocent, "X-Client", "solo")
		note(2, http.MethodPost, track, innocent, "X-Client", "acme-batch")
		note(3, http.MethodPost, track, innocent)
		note(1, http.MethodPost, track, innocent, "X-Client", "a", "X-Client", "b")
		note(1, http.MethodPost, "/track/%2e%2e/x", innocent, "X-Client", "solo")
		note(1, http.MethodPost, track, "192.0.2.200", "X-Client", "acme-web")
		note(1, http.MethodPost, track, "198.51.100.1", "X-Client", "acme-web")
		note(9, http.MethodPost, "/oauth/token?client_id=app", offender)
		return refused, sent
	}
	enforcing, shadow := startSite(t, shop), startSite(t, shop, "--shadow")
	wouldBe, _ := send(enforcing)
	refused, sent := send(shadow)
	expect(t, "refused when enforcing, and in shadow", []int{wouldBe, refused}, []int{20, 0})
	expect(t, "requests that reached the API", int(shadow.api.Served()+shadow.api.TokenRequests()), sent)
	expect(t, "counted as allowed", int(shadow.Metric("weir_requests_total", `verdict="allow"`)), sent)
	for _, verdict := range []string{"throttle", "penalty", "blocked", "invalid", "unauthenticated"} {
		label := `verdict="` + verdict + `"`
		expect(t, "reported as "+verdict, shadow.Metric("weir_shadowed_total", label), enforcing.Metric("weir_requests_total", label))
	}
	shadow.says("status", "in shadow mode", "Shadowed 6 penalty by burst")
}
