// Package operate_test drives the real program as an operator does: commands, admin API, dashboard and metrics.
package operate_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"weir/cmd/weir/weirtest"
	"weir/userspace/clock"
	"weir/userspace/engine"
	"weir/userspace/policy"
	"weir/userspace/sample"
	"weir/userspace/store"
)

func TestMain(m *testing.M) {
	_ = os.Setenv("GORACE", "atexit_sleep_ms=0") // or under the race detector each command takes a second to exit
	weirtest.Main(m)
}

// shop has windows so long that no test can be too slow for them. Loopback is a trusted proxy, so a test names the
// sender of each request.
const shop = `version: 1
identity: {header: {client: X-Client}}
usage_route: GET /usage
public: [GET /health]
token_service:
  routes: [POST /oauth/token]
  thresholds: {burst: {max: 3, per: 1h}}
  penalty: 1h
capabilities:
  track: [/track/*]
limits:
  daily: {by: [org], quota: {max: 10, per: day}}
  tracking: {by: [project], only: [track], window: {max: 100, per: 1h}}
organizations:
  acme:
    projects:
      web: {clients: [acme-web]}
      batch: {clients: [acme-batch], overrides: {tracking: {max: 0}}}
addresses:
  trusted_proxies: [127.0.0.1]
  block: [192.0.2.128/25]
`

// edit replaces parts of a policy, each given as the old text and then the new.
func edit(t *testing.T, policy string, changes ...string) string {
	t.Helper()
	for i := 0; i < len(changes); i += 2 {
		if !strings.Contains(policy, changes[i]) {
			t.Fatalf("the policy has no %q", changes[i])
		}
		policy = strings.Replace(policy, changes[i], changes[i+1], 1)
	}
	return policy
}

// openShop lets a request name any organization and project.
func openShop(t *testing.T) string {
	return edit(t, shop, "client: X-Client", "client: X-Client, org: X-Org, project: X-Project")
}

const (
	track    = "/track/v1/trackingnumbers"
	innocent = "192.0.2.1"
	offender = "192.0.2.2"
)

// site is an agent in front of the sample API.
type site struct {
	*weirtest.Agent
	t        *testing.T
	api      *sample.FedEx
	upstream string
	policy   string // its path
	stateDir string
}

func newSite(t *testing.T, policy string) *site {
	s := &site{t: t, api: sample.NewFedEx(), policy: weirtest.Write(t, "policy.yaml", policy), stateDir: filepath.Join(t.TempDir(), "state")}
	upstream := httptest.NewServer(s.api)
	t.Cleanup(upstream.Close)
	s.upstream = upstream.URL
	return s
}

func startSite(t *testing.T, policy string, flags ...string) *site {
	t.Helper()
	return newSite(t, policy).start(flags...)
}

func (s *site) flags(more ...string) []string {
	return append([]string{"--config", s.policy, "--state-dir", s.stateDir, "--listen", "127.0.0.1:0", "--upstream", s.upstream}, more...)
}

func (s *site) start(flags ...string) *site {
	s.t.Helper()
	s.Agent = weirtest.Start(s.t, s.flags(flags...)...)
	return s
}

// reload leaves the file's watcher to notice, so that there is exactly one attempt.
func (s *site) reload(policy, outcome string) {
	s.t.Helper()
	before := len(s.Logged(outcome))
	weirtest.Rewrite(s.t, s.policy, policy)
	s.AwaitLog(outcome, before+1)
}

// seed decides requests in the state folder of an agent that is not running. Each is made ago before now.
func (s *site) seed(fill func(send func(ago time.Duration, who policy.Principal, path string))) {
	s.t.Helper()
	weirtest.AvoidMidnight()
	rules, err := policy.Load(s.policy)
	check(s.t, err)
	machine, err := store.ThisMachine()
	check(s.t, err)
	state, err := store.Open(s.stateDir, machine)
	check(s.t, err)
	decider, now := engine.New(rules, state, nil), clock.NewLive(state.Origin()).Now()
	var decision engine.Decision
	fill(func(ago time.Duration, who policy.Principal, path string) {
		decider.Decide(now.Add(-clock.Span(ago)), &engine.Request{Method: http.MethodPost, Target: path, Principal: who}, &decision)
	})
	check(s.t, state.Close())
}

func (s *site) request(method, path, sender string, headers ...string) weirtest.Reply {
	s.t.Helper()
	return weirtest.Do(s.t, s.Client, method, s.URL("proxy")+path, "{}", append(headers, "X-Forwarded-For", sender)...)
}

// calls sends a client's requests, and counts their statuses.
func (s *site) calls(count int, client string, headers ...string) map[int]int {
	s.t.Helper()
	statuses := map[int]int{}
	for range count {
		statuses[s.request(http.MethodPost, track, innocent, append(headers, "X-Client", client)...).Status]++
	}
	return statuses
}

// tokens sends token requests from an address, and counts their statuses.
func (s *site) tokens(count int, sender string) map[int]int {
	s.t.Helper()
	statuses := map[int]int{}
	for range count {
		statuses[weirtest.AskToken(s.t, s.Client, s.URL("proxy"), "app", "X-Forwarded-For", sender).Status]++
	}
	return statuses
}

func (s *site) run(args ...string) string {
	s.t.Helper()
	return weirtest.Output(s.t, append(args, "--state-dir", s.stateDir)...)
}

// says runs a command, given as words, that must print each of want.
func (s *site) says(command string, want ...string) {
	s.t.Helper()
	contains(s.t, s.run(strings.Fields(command)...), want...)
}

func (s *site) refuses(command string, want ...string) {
	s.t.Helper()
	weirtest.Fails(s.t, append(strings.Fields(command), "--state-dir", s.stateDir), want...)
}

// ask runs a command, given as words, for its JSON.
func ask[T any](s *site, command string) (result T) {
	s.t.Helper()
	check(s.t, json.Unmarshal([]byte(s.run(append(strings.Fields(command), "--output", "json")...)), &result))
	return result
}

// columns keeps some keys of a command's JSON rows, so that a test states the names that scripts rely on.
func (s *site) columns(command string, keys ...string) [][]any {
	s.t.Helper()
	var rows [][]any
	for _, object := range ask[[]map[string]any](s, command) {
		var row []any
		for _, key := range keys {
			row = append(row, object[key])
		}
		rows = append(rows, row)
	}
	return rows
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expect[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// contains takes any run of spaces for one, as a table's widths vary.
func contains(t *testing.T, text string, want ...string) {
	t.Helper()
	for _, part := range want {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}

// hostileNames may all come from a credential.
var hostileNames = []string{
	`<img src=x onerror="window.broken=1">`,
	`</td><script>window.broken=1</script>`,
	`=HYPERLINK("x")`,
	`a;=1+1`,
	`@SUM(A1),"quoted"`,
	"invoice\u202Egpj.exe",
	"__proto__",
	"株式会社 運送",
	strings.Repeat("<", 255),
}
