package mock_test

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"weir/configs"
	"weir/userspace/mock"
	"weir/userspace/policy"
	"weir/userspace/sample"
)

type rig struct {
	*mock.Mock
	t *testing.T
}

// fedex returns a mock of the preset, with old replaced by text, whose clock stands at a noon.
func fedex(t *testing.T, old, text string) rig {
	preset, err := configs.Presets.ReadFile("fedex.yaml")
	if err != nil {
		t.Fatal(err)
	}
	rules, err := policy.Parse("fedex.yaml", []byte(strings.Replace(string(preset), old, text, 1)))
	if err != nil {
		t.Fatal(err)
	}
	r := rig{mock.New(sample.NewFedEx(), rules, slog.New(slog.DiscardHandler)), t}
	r.control("clock", `{"frozen": true, "to": "`+time.Now().UTC().AddDate(0, 0, 2).Format(time.DateOnly)+`T12:00:00Z"}`)
	return r
}

func (r rig) do(method, target, body string, headers ...string) *httptest.ResponseRecorder {
	request := httptest.NewRequest(method, "http://localhost:8080"+target, strings.NewReader(body))
	for i := 0; i < len(headers); i += 2 {
		if request.Header.Add(headers[i], headers[i+1]); headers[i] == "Host" {
			request.Host = headers[i+1]
		}
	}
	reply := httptest.NewRecorder()
	r.ServeHTTP(reply, request)
	return reply
}

func (r rig) control(call, body string) gjson.Result {
	r.t.Helper()
	reply := r.do(http.MethodPost, "/_mock/"+call, body)
	if reply.Code != http.StatusOK {
		r.t.Fatalf("%s %s: %s", call, body, reply.Body)
	}
	return gjson.Parse(reply.Body.String())
}

func (r rig) state() string { return r.do(http.MethodGet, "/_mock/state", "").Body.String() }

func (r rig) askToken(client string) *httptest.ResponseRecorder {
	return r.do(http.MethodPost, "/oauth/token", "client_id="+client, "Content-Type", "application/x-www-form-urlencoded")
}

func (r rig) token(client string) string {
	return gjson.Get(r.askToken(client).Body.String(), "access_token").Str
}

func (r rig) track(token string) *httptest.ResponseRecorder {
	return r.do(http.MethodPost, "/track/v1/trackingnumbers", "{}", "Authorization", "Bearer "+token)
}

func (r rig) want(reply *httptest.ResponseRecorder, status int, text string) {
	r.t.Helper()
	if reply.Code != status || !strings.Contains(reply.Body.String(), text) {
		r.t.Errorf("got %d %s, want %d with %q", reply.Code, reply.Body, status, text)
	}
}

func TestASpentQuotaReturnsAtMidnight(t *testing.T) {
	r := fedex(t, "", "")
	usage := r.control("usage", `{"client": " My-App", "limit": "Track-Daily", "used": 99999}`).Get("usage.0")
	if usage.Get("project").Str != "client:my-app" || usage.Get("used").Int() != 99_999 || !strings.HasSuffix(usage.Get("resets_at").Str, "T00:00:00Z") {
		t.Errorf("the state shows %s", usage)
	}
	token := r.token("my-app")
	r.want(r.track(token), 200, "In transit")
	r.want(r.track(token), 429, "Daily transaction quota exceeded")
	r.want(r.track(r.token("other")), 200, "")
	r.control("clock", `{"advance": "11h59m59.999s"}`)
	r.want(r.track(token), 401, "expired")
	token = r.token("my-app")
	r.want(r.track(token), 429, "Daily")
	r.control("clock", `{"advance": "1ms"}`)
	r.want(r.track(token), 200, "")
}

func TestUsageCanBeSetUpAndDownForEveryKindOfKey(t *testing.T) {
	r := fedex(t, "\nlimits:\n", `
limits:
  each: {by: [project, capability], window: {max: 9, per: 1m}}
  here: {by: [address], bucket: {max: 9, refill: 1/s}}
  everyone: {by: [], quota: {max: 9, per: month}}
`)
	token := r.token("app")
	for limit, key := range map[string]string{
		"org-daily": `"client": "app",`, "project-rate": `"client": "app",`, "each": `"client": "app", "capability": "Track",`, "here": "", "everyone": "",
	} {
		r.control("usage", fmt.Sprintf(`{%s "limit": %q, "remaining": 0}`, key, limit))
		if got := r.track(token).Header().Get("X-Weir-Limit"); got != limit {
			t.Errorf("with %s spent, %q refuses", limit, got)
		}
		r.control("usage", fmt.Sprintf(`{%s "limit": %q, "used": 0}`, key, limit))
		r.want(r.track(token), 200, "")
	}
}

func TestAPenaltyLastsTenMinutesEarnedOrOrdered(t *testing.T) {
	r := fedex(t, "penalty_covers: token", "penalty_covers: all")
	for _, penalise := range []func(){
		func() { r.control("penalty", "") },
		func() {
			for range 13 { // the last round's final request counts too
				r.want(r.askToken("app"), 200, "access_token")
			}
			r.want(r.askToken("app"), 403, "FORBIDDEN.ERROR")
		},
	} {
		penalise()
		if got := r.control("clock", `{"advance": "9m59s"}`).Get("penalties.0.address").Str; got != "192.0.2.1" {
			t.Errorf("the state shows %q as penalised", got)
		}
		r.want(r.track("any"), 403, "FORBIDDEN.ERROR")
		r.control("clock", `{"advance": "1s"}`)
		r.want(r.askToken("app"), 200, "access_token")
	}
	r.control("penalty", `{"address": "2001:db8::1"}`)
	r.want(r.askToken("app"), 200, "access_token")
}

func TestResetForgetsAllButTokens(t *testing.T) {
	r := fedex(t, "", "")
	token := r.token("app")
	r.control("usage", `{"client": "app", "limit": "org-daily", "remaining": 0}`)
	r.control("penalty", "")
	before := time.Now().Add(-time.Millisecond)
	state := r.control("reset", "")
	if now := state.Get("now").Time(); now.Before(before) || now.After(time.Now()) || state.Get("frozen").Bool() ||
		state.Get("usage.#").Int()+state.Get("penalties.#").Int() != 0 {
		t.Errorf("after a reset: %s", state)
	}
	r.control("clock", `{"frozen": true}`)
	r.want(r.track(token), 200, "")
	r.want(r.askToken("app"), 200, "")
	if got := gjson.Get(r.state(), "usage.0.org").Str; got != "client:app" {
		t.Errorf("the old token was charged to %q", got)
	}
}

func TestAThawedClockGoesOnFromWhereItStood(t *testing.T) {
	r := fedex(t, "", "")
	stood := gjson.Get(r.state(), "now").Time()
	time.Sleep(50 * time.Millisecond)
	thawed := time.Now()
	r.control("clock", `{"frozen": false}`)
	time.Sleep(5 * time.Millisecond)
	if ran := gjson.Get(r.state(), "now").Time().Sub(stood); ran < 4*time.Millisecond || ran > time.Since(thawed)+time.Millisecond {
		t.Errorf("it ran %v in %v", ran, time.Since(thawed))
	}
}

func TestAnyCredentialIsTakenButOneIsNeeded(t *testing.T) {
	r := fedex(t, "", "")
	r.control("usage", `{"client": "anonymous", "limit": "track-daily", "remaining": 1}`)
	r.want(r.track("made-up"), 200, "")
	r.want(r.track("another"), 429, "")
	r.want(r.track(""), 401, "NOT.AUTHORIZED.ERROR")
	r.want(r.do(http.MethodPost, "/", "", "Authorization", "AWS4-HMAC-SHA256 nonsense"), 401, "Credential")
	r.want(r.do(http.MethodPost, "/oauth/token", strings.Repeat("x", 1<<20+1)), 413, "1 MiB")
}

func TestAWebPageCannotControlTheMock(t *testing.T) {
	r := fedex(t, "", "")
	r.control("penalty", "")
	before := r.state()
	for _, headers := range [][]string{
		{"Origin", "https://example.com"}, {"Origin", "null"}, {"Origin", "http://localhost:8080"}, {"Sec-Fetch-Site", "cross-site"},
		{"Origin", "http://rebound.example:8080", "Host", "rebound.example:8080"},
	} {
		r.want(r.do(http.MethodPost, "/_mock/reset", "", headers...), 403, "web page")
	}
	r.want(r.do(http.MethodGet, "/_mock/state", "", "Host", "rebound.example:8080"), 403, "web page")
	r.want(r.do(http.MethodGet, "/_mock/reset", ""), 404, "POST reset")
	if after := r.state(); after != before {
		t.Errorf("the state went from %s to %s", before, after)
	}
	for _, headers := range [][]string{{"Host", "[::1]:80"}, {"Host", "127.0.0.1"}, {"Host", "mock:8080"}, {"Sec-Fetch-Mode", "cors"}, {"Sec-Fetch-Site", "none"}} {
		r.want(r.do(http.MethodGet, "/_mock/state", "", headers...), 200, "192.0.2.1")
	}
}

func TestABadControlCallSaysWhyAndChangesNothing(t *testing.T) {
	r := fedex(t, "\nlimits:\n", "\nlimits:\n  regional: {by: [org, region], bucket: {max: unlimited, refill: 1/s}}\n")
	r.control("usage", "\ufeff"+`{"client": "app", "limit": "org-daily", "used": 7}`+"\r\n")
	before := r.state()
	for call, want := range map[string]string{
		`clock {}`:                                                               "give advance",
		`clock {"advance": "-1h"}`:                                               "out of range",
		`clock {"advance": 600}`:                                                 "advance cannot be this number",
		`clock {"advance": "soon", "frozen": false}`:                             "not a duration",
		`clock {"to": "2001-01-01T00:00:00Z", "frozen": false}`:                  "only goes forward",
		`clock {"to": "9999-01-01T00:00:00Z"}`:                                   "100 years",
		`clock {"advance": "1s", "to": "2100-01-01T00:00:00Z"}`:                  "not both",
		`clock {"advanse": "1s"}`:                                                "advanse",
		`clock {"advance": "1s"} {}`:                                             "nothing after",
		`clock advance=1s`:                                                       "JSON object",
		`reset ` + strings.Repeat(" ", 5000):                                     "larger than",
		`penalty {"address": "nowhere"}`:                                         "nowhere",
		`usage {"client": "app", "limit": "org-dayly", "used": 1}`:               "org-daily",
		`usage {"limit": "org-daily", "used": 1}`:                                "give client",
		`usage {"client": "app", "limit": "org-daily"}`:                          "either",
		`usage {"client": "app", "limit": "org-daily", "used": -1}`:              "from 0 to 500000",
		`usage {"client": "app", "limit": "org-daily", "used": 1.5}`:             "cannot be this number",
		`usage {"client": "app", "limit": "regional", "used": 1}`:                "give region",
		`usage {"client": "app", "limit": "regional", "region": "r", "used": 1}`: "unlimited",
	} {
		name, body, _ := strings.Cut(call, " ")
		r.want(r.do(http.MethodPost, "/_mock/"+name, body), 400, want)
	}
	if after := r.state(); after != before {
		t.Errorf("the state went from %s to %s", before, after)
	}
}

func TestParallelCallsMeetTheWindowExactly(t *testing.T) {
	r := fedex(t, "", "")
	token := r.token("app")
	statuses := make(chan int, 1600)
	var callers sync.WaitGroup
	for range 16 {
		callers.Go(func() {
			for range 100 {
				statuses <- r.track(token).Code
			}
			r.state()
		})
	}
	callers.Wait()
	close(statuses)
	counts := map[int]int{}
	for status := range statuses {
		counts[status]++
	}
	if counts[200] != 1400 || counts[429] != 200 {
		t.Errorf("got %v", counts)
	}
}
