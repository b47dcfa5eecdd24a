package front_test

import (
	"bufio"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"weir/cmd/weir/weirtest"
	"weir/userspace/lab"
)

const scenarioPolicy = `
version: 1
dialect: fedex
identity:
  oauth: {}
  header: {client: X-Weir-Client, org: X-Weir-Org, project: X-Weir-Project, plan: X-Weir-Plan}
token_service:
  routes: [POST /oauth/token]
  thresholds:
    burst: {max: 3, per: 1h}
  penalty: 1h
public: [GET /health]
usage_route: GET /usage
capabilities:
  track: [POST /track/*]
limits:
  track-hourly: {by: [project], only: [track], window: {max: 5, per: 1h}}
organizations:
  acme:
    projects:
      web: {clients: [web]}
      batch: {clients: [batch]}
addresses:
  trusted_proxies: [127.0.0.1, 203.0.113.0/24]
  block: [198.51.100.19]
`

// quirks are the ways in which a front may differ from weir's own proxy.
type quirks struct {
	dropsAllowances bool // it cannot add the RateLimit fields to the API's reply
}

// play runs the scenario that every front must pass, against port 80 of a site under scenarioPolicy.
func (s *site) play(front quirks) {
	s.addCDN()
	s.t.Run("quota", func(t *testing.T) { s.playQuota(t, front) })
	s.t.Run("forged identity", s.playForgedIdentity)
	s.t.Run("penalty", func(t *testing.T) { s.playPenalty(t, siteURL, 2, 3) })
	s.t.Run("penalty over two hops", func(t *testing.T) { s.playPenalty(t, cdnURL, 4, 5) })
	s.t.Run("block", func(t *testing.T) {
		for _, base := range []string{siteURL, cdnURL} {
			expect(t, weirtest.Do(t, s.from(9), "GET", base+"/health", "", "X-Forwarded-For", "192.0.2.1"), 403, "blocked")
			arrived(t, weirtest.Do(t, s.from(8), "GET", base+"/health", "", "X-Forwarded-For", "198.51.100.19"), "")
		}
	})
	s.t.Run("odd requests", s.playOddRequests)
}

func (s *site) playQuota(t *testing.T, front quirks) {
	client := s.from(0)
	bearer := weirtest.Bearer(t, client, siteURL, "web")
	const target = "/track/v1?n=a%2Fb"
	for used := 1; used <= 5; used++ {
		reply := weirtest.Do(t, client, "POST", siteURL+target, "parcel", "Authorization", bearer)
		if seen := arrived(t, reply, "acme/web"); seen.Method != http.MethodPost || seen.Target != target || seen.Body != "parcel" {
			t.Errorf("the request was changed: %+v", seen)
		}
		left, terms := reply.Header.Get("RateLimit"), reply.Header.Get("RateLimit-Policy")
		if !front.dropsAllowances && (!strings.HasPrefix(left, fmt.Sprintf(`"track-hourly";r=%d;`, 5-used)) || terms != `"track-hourly";q=5;w=3600`) {
			t.Errorf("request %d has RateLimit %q and RateLimit-Policy %q", used, left, terms)
		}
		usage := weirtest.Do(t, client, "GET", siteURL+"/usage", "", "Authorization", bearer)
		if expect(t, usage, 200); gjson.Get(usage.Body, "limits.0.used").Int() != int64(used) {
			t.Errorf("after %d requests, the usage is %s", used, usage.Body)
		}
	}
	refusal := weirtest.Do(t, client, "POST", siteURL+target, "parcel", "Authorization", bearer, "X-Customer-Transaction-Id", `"$uri" {uri}`)
	expectWait(t, refusal, 429, "track-hourly")
	if !strings.HasPrefix(gjson.Get(refusal.Body, "errors.0.message").Str, "Too many requests – We have received") ||
		gjson.Get(refusal.Body, "customerTransactionId").Str != `"$uri" {uri}` || refusal.Header.Get("X-Customer-Transaction-Id") != `"$uri" {uri}` ||
		!strings.HasPrefix(refusal.Header.Get("RateLimit"), `"track-hourly";r=0;`) {
		t.Errorf("the refusal is not whole: %v\n%s", refusal.Header, refusal.Body)
	}
	if free := weirtest.Do(t, client, "GET", siteURL+"/rates", "", "Authorization", bearer); free.Header["Ratelimit"] != nil {
		t.Errorf("a route with no limit has RateLimit %q", free.Header["Ratelimit"])
	} else {
		arrived(t, free, "acme/web")
	}
}

func expectWait(t *testing.T, refusal weirtest.Reply, status int, limit string) {
	t.Helper()
	expect(t, refusal, status)
	wait, _ := strconv.Atoi(refusal.Header.Get("Retry-After"))
	if header := refusal.Header; wait < 3000 || wait > 3600 || header.Get("X-Weir-Limit") != limit || header.Get("Cache-Control") != "no-store" ||
		strings.Join(header["Content-Type"], ",") != "application/json" || !gjson.Valid(refusal.Body) {
		t.Errorf("the refusal by %s is not whole: %v\n%s", limit, header, refusal.Body)
	}
}

var forgedTenant = []string{
	"X-Weir-Client", "victim", "X-Weir-Org", "victim", "X-Weir-Org", "victim", "X-Weir-Project", "victim", "X-Weir-Plan", "victim", "X_Weir_Org", "victim",
}

func (s *site) playForgedIdentity(t *testing.T) {
	client := s.from(1)
	bearer := weirtest.Bearer(t, client, siteURL, "batch")
	for _, base := range []string{siteURL, cdnURL} {
		refusal := weirtest.Do(t, client, "POST", base+"/track/v1", "", forgedTenant...)
		if expect(t, refusal, 401, "NOT.AUTHORIZED.ERROR"); strings.Join(refusal.Header.Values("WWW-Authenticate"), ",") != "Bearer" {
			t.Errorf("the 401 has no challenge: %v", refusal.Header)
		}
		expect(t, weirtest.Do(t, client, "POST", base+"/track/v1", "", "X-Forwarded-Method", "GET", "X-Forwarded-Uri", "/health"), 401)
		expect(t, weirtest.Do(t, client, "POST", base+"/track/v1", "", "Authorization", "Bearer unknown"), 401, "unknown")
		for path, tenant := range map[string]string{"/rates": "acme/batch", "/health": ""} {
			reply := weirtest.Do(t, client, "GET", base+path, "", append(forgedTenant, "Authorization", bearer)...)
			if arrived(t, reply, tenant); strings.Contains(reply.Body, "victim") {
				t.Errorf("a forged header reached the API: %s", reply.Body)
			}
		}
	}
	arrived(t, weirtest.Do(t, client, "GET", siteURL+"/rates", "", "Authorization", bearer, "Connection", "X-Weir-Org, X-Weir-Project"), "acme/batch")
}

func (s *site) playPenalty(t *testing.T, base string, offender, bystander int) {
	client := s.from(offender)
	bearer := weirtest.Bearer(t, client, base, "greedy", "X-Forwarded-For", "192.0.2.1")
	framing := []string{"X-Forwarded-For", "192.0.2.2", "X-Forwarded-For", lab.Client4(bystander).String()}
	for range 2 {
		expect(t, weirtest.AskToken(t, client, base, "greedy", framing...), 200)
	}
	for range 4 {
		refusal := weirtest.AskToken(t, client, base, "greedy", framing...)
		expectWait(t, refusal, 403, "burst")
		expect(t, refusal, 403, "FORBIDDEN.ERROR")
	}
	// This spelling misses a front's own match of the token route, and so meets the check.
	expectWait(t, weirtest.Do(t, client, "POST", base+"/oauth/token/", "", "X-Forwarded-For", "192.0.2.3"), 403, "burst")
	for _, path := range []string{"/oauth/token", "/oauth/token/"} {
		expectWait(t, weirtest.Do(t, client, "POST", siteURL+path, "", "Connection", "X-Forwarded-For"), 403, "burst")
	}
	arrived(t, weirtest.Do(t, client, "GET", base+"/rates", "", "Authorization", bearer), "client:greedy/client:greedy")
	expect(t, weirtest.AskToken(t, s.from(bystander), base, "modest"), 200)
}

// playOddRequests sends what might make a check fail, since a front that admits while weir is down could then be passed
// with no credential.
func (s *site) playOddRequests(t *testing.T) {
	filler := "X-Filler: " + strings.Repeat("x", 7000) + "\r\n"
	for name, lines := range map[string]string{
		"large headers":       strings.Repeat(filler, 4),
		"huge headers":        strings.Repeat(filler, 100),
		"a control character": "X-Odd: a\x01b\r\n",
		"a forbidden trailer": "Trailer: Content-Length\r\n",
		"broken UTF-8":        "X-Customer-Transaction-Id: " + strings.Repeat("\xff", 256) + "\r\n",
		"an upgrade":          "Connection: upgrade\r\nUpgrade: websocket\r\n",
		"dropped lines":       "Connection: X-Forwarded-For, X-Forwarded-Uri, X-Forwarded-Method\r\n",
	} {
		conn := must(s.Client.DialContext(t.Context(), "tcp", lab.Edge4.String()+":80"))
		must(0, conn.SetDeadline(time.Now().Add(weirtest.Patience)))
		fmt.Fprintf(conn, "GET /rates HTTP/1.1\r\nHost: api.example.com\r\n%s\r\n", lines)
		if reply, err := http.ReadResponse(bufio.NewReader(conn), nil); err == nil {
			if reply.Body.Close(); reply.StatusCode < 400 {
				t.Errorf("a request with %s and no credential got %d", name, reply.StatusCode)
			}
		} else if name != "huge headers" { // which a front may cut off
			t.Errorf("a request with %s: %v", name, err)
		}
		conn.Close()
	}
}

// playOutage kills weir. status is what an API call must then get.
func (s *site) playOutage(status int) {
	t, client := s.t, s.from(7)
	s.agent.Kill()
	var reply weirtest.Reply
	weirtest.Eventually(t, fmt.Sprint("a call gets ", status), func() bool {
		reply = weirtest.Do(t, client, "POST", siteURL+"/track/v1", "parcel", forgedTenant[:10]...)
		return reply.Status == status
	})
	if status == http.StatusOK {
		if seen := arrived(t, reply, ""); seen.Method != http.MethodPost || seen.Body != "parcel" || strings.Contains(reply.Body, "victim") {
			t.Errorf("the unchecked request arrived as %+v", seen)
		}
	}
	if token := weirtest.AskToken(t, client, siteURL, "web"); token.Status != 502 && token.Status != 503 {
		t.Errorf("without weir, a token request got %d", token.Status)
	}
}

func TestOwnProxyPlaysTheScenario(t *testing.T) {
	newSite(t, scenarioPolicy, "--listen", ":80", "--upstream", "http://127.0.0.1:9000").play(quirks{})
}
