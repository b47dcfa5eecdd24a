package dialect

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"regexp"
	"testing"
	"time"

	"weir/userspace/clock"
	"weir/userspace/engine"
	"weir/userspace/policy"
	"weir/userspace/store"
)

const limits = `
token_service: {routes: [/token], thresholds: {burst: {max: 1, per: 5s}}}
capabilities: {org: [/org], track: [/track], rate: [/rate], own: [/own], none: [/none]}
limits:
  all: {by: [org], window: {max: 1400, per: 10s}}
  hidden: {by: [org], shadow: true, window: {max: 1, per: 10s}}
  endless: {by: [org], quota: {max: unlimited, per: day}}
  org-daily: {by: [org], quota: {max: 100, per: day}}
  track-daily: {by: [project], only: [track], quota: {max: 1, per: day}}
  rate: {by: [project], only: [rate], bucket: {max: 2, refill: 0.8/s}}
  own: {by: [project], only: [own], window: {max: 1, per: 1m}, message: "\"Slow\" <down>\n", code: MINE}
  none: {by: [project], only: [none], quota: {max: 0, per: day}}`

var uuidPattern = regexp.MustCompile(`[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}`)

// refusal repeats a request at noon until it is refused.
func refusal(t *testing.T, settings, client, path string, header http.Header) *httptest.ResponseRecorder {
	t.Helper()
	rules, err := policy.Parse("policy.yaml", []byte("version: 1\n"+settings+limits))
	if err != nil {
		t.Fatal(err)
	}
	decider, noon := engine.New(rules, store.InMemory(), nil), clock.At(time.Date(2030, 3, 5, 12, 0, 0, 0, time.UTC))
	request := engine.Request{Address: netip.IPv6Loopback(), Method: "GET", Target: path, Principal: policy.Principal{Client: client}}
	var d engine.Decision
	for range 101 {
		if decider.Decide(noon, &request, &d); d.Verdict != engine.Allow {
			break
		}
	}
	var reply Reply
	speech, recorder := New(rules), httptest.NewRecorder()
	speech.Allowances(&reply, noon, d.Demand.Charges)
	speech.Refuse(&reply, &Refusal{Outcome: d.Outcome}, header)
	reply.Send(recorder)
	if !json.Valid(reply.Body) {
		t.Errorf("%s is not JSON", reply.Body)
	}
	return recorder
}

func TestEachDialectWordsEachRefusal(t *testing.T) {
	fedex := func(code, message string) string {
		return `{"transactionId":"ID","errors":[{"code":"` + code + `","message":"` + message + `"}]}`
	}
	const tooMany = "TOO.MANY.REQUESTS.ERROR"
	for _, c := range []struct {
		dialect, client, path string
		status                int
		retryAfter, body      string
	}{
		{"fedex", "a", "/org", 429, "43200", fedex(tooMany, "Too many requests – Daily transaction quota exceeded. Retry after 12:00AM GMT")},
		{"fedex", "a", "/track", 429, "43200", fedex(tooMany, "Too many requests – Daily transaction quota exceeded")},
		{"fedex", "a", "/rate", 429, "2", fedex(tooMany, "Too many requests – We have received too many requests in a short duration. Please wait a while to try again")},
		{"fedex", "a", "/own", 429, "60", fedex("MINE", `\"Slow\" \u003cdown\u003e`)},
		{"fedex", "", "/token", 403, "600", fedex("FORBIDDEN.ERROR", penaltyMessage)},
		{"fedex", "", "/org", 401, "", fedex("NOT.AUTHORIZED.ERROR", "The request needs exactly one valid credential.")},
		{"problem", "a", "/track", 429, "43200", `{"type":"https://iana.org/assignments/http-problem-types#quota-exceeded","title":"Quota exceeded",` +
			`"status":429,"detail":"The limit track-daily has no room for this request.","violated-policies":["track-daily"]}`},
		{"problem", "a", "/none", 403, "", `{"type":"about:blank","title":"Forbidden","status":403,` +
			`"detail":"This project does not have this capability.","violated-policies":["none"]}`},
		{"aws", "a", "/rate", 400, "2", `{"__type":"ThrottlingException","message":"Rate exceeded."}`},
		{"aws", "a", "/none", 403, "", `{"__type":"AccessDeniedException","message":"This project does not have this capability."}`},
	} {
		got := refusal(t, "dialect: "+c.dialect, c.client, c.path, nil)
		body := uuidPattern.ReplaceAllString(got.Body.String(), "ID")
		if got.Code != c.status || body != c.body || got.Header().Get("Retry-After") != c.retryAfter || got.Header().Get("Cache-Control") != "no-store" {
			t.Errorf("%s %s: got %d %v %s\nwant %d, after %q, %s", c.dialect, c.path, got.Code, got.Header(), body, c.status, c.retryAfter, c.body)
		}
	}
}

func TestHintsShowEachEnforcedLimitUnlessTurnedOff(t *testing.T) {
	with, without := refusal(t, "dialect: aws", "a", "/rate", nil), refusal(t, "dialect: aws\nhints: false", "a", "/rate", nil)
	for name, want := range map[string]string{
		"RateLimit-Policy":  `"all";q=1400;w=10, "org-daily";q=100;w=86400, "rate";q=2;w=3`,
		"RateLimit":         `"all";r=1398;t=10, "org-daily";r=98;t=43200, "rate";r=0;t=2`,
		"X-Weir-Limit":      "rate",
		"Retry-After":       "2",
		"X-Amz-Retry-After": "1250",
	} {
		if got := with.Header().Get(name); got != want {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
		if got := without.Header().Get(name); got != "" {
			t.Errorf("without hints, %s is %q", name, got)
		}
	}
}

func TestACustomersTransactionIDIsEchoedAsText(t *testing.T) {
	const name = "X-Customer-Transaction-Id"
	for id, want := range map[string]string{`a"},{\`: `a"},{\`, "é": "é", "a\r\nSet-Cookie: b": ""} {
		got := refusal(t, "dialect: fedex", "a", "/track", http.Header{name: {id}})
		var body struct{ CustomerTransactionID string }
		if err := json.Unmarshal(got.Body.Bytes(), &body); err != nil || body.CustomerTransactionID != want || got.Header().Get(name) != want {
			t.Errorf("%q: got %v %s", id, got.Header(), got.Body)
		}
	}
}
