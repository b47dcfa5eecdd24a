package replay_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"weir/cmd/weir/weirtest"
	"weir/userspace/sample"
)

// The long limits make sure of each kind of refusal on any machine; the short ones make verdicts hang on microseconds.
const livePolicy = `
version: 1
identity: {oauth: {}}
token_service:
  routes: [POST /oauth/token]
  thresholds: {burst: {max: 2, per: 20ms}, average: {max: 10, per: 1h}}
  penalty: 30ms
public: [GET /health]
capabilities: {track: [/track/*], rates: [/rates]}
limits:
  track-daily: {by: [org], only: [track], quota: {max: 2, per: day}}
  rate: {by: [project], window: {max: 8, per: 15ms}}
  trial: {by: [address], only: [rates], shadow: true, window: {max: 1, per: 1h}}
  calls: {by: [org], counts: runtask-calls, charge: always, bucket: {max: 6, refill: 170/s}}
  ondemand: {by: [org], counts: ondemand-launches, bucket: {max: 9, refill: 1/h}}
  spot: {by: [], counts: spot-launches, bucket: {max: 12, refill: 90/s}}
addresses: {trusted_proxies: [127.0.0.1], block: [198.51.100.9], allow: [198.51.100.100]}
organizations: {mill: {projects: {east: {clients: [east]}, west: {clients: [west]}}}}
`

type outcome struct {
	Verdict, Limit string
	Status         int
	RetryAfter     int `json:"retry_after"`
}

type answer struct {
	outcome
	Shadowed outcome
}

// answers leaves out a log's other lines.
func answers(text string) (all []answer) {
	for line := range strings.Lines(text) {
		var one answer
		if must(0, json.Unmarshal([]byte(line), &one)); one.Verdict != "" {
			all = append(all, one)
		}
	}
	return all
}

// traffic is clients of every kind, and what they were told.
type traffic struct {
	t      *testing.T
	url    string
	tokens []string
	mu     sync.Mutex
	told   map[outcome]int // without the verdict, which a client does not see
}

func (c *traffic) send(random *rand.Rand) {
	method, path, body := "POST", "/rates?key=hunter2", `{"password":"hunter2"}`
	headers := map[string]string{"X-Forwarded-For": fmt.Sprint("198.51.100.", random.IntN(10)), "Authorization": c.tokens[random.IntN(len(c.tokens))]}
	switch random.IntN(12) {
	case 0, 1, 2:
		path, body = "/oauth/token?client_secret=hunter2", "grant_type=client_credentials&client_secret=hunter2&client_id=east"
		body += []string{"", "&client_id=west"}[random.IntN(2)]
		headers["Content-Type"] = "application/x-www-form-urlencoded"
	case 3, 4:
		path = "/track/parcel;jsessionid=hunter2"
	case 5, 6, 7:
		path, headers["X-Amz-Target"] = "/", "AmazonEC2ContainerServiceV20141113.RunTask"
		body = fmt.Sprintf(`{"count":%d,"startedBy":"hunter2"%s}`, random.IntN(12), []string{
			"", `,"launchType":"EC2"`, `,"capacityProviderStrategy":[{"capacityProvider":"FARGATE_SPOT","weight":3},{"capacityProvider":"FARGATE","weight":1}]`,
		}[random.IntN(3)])
	case 8:
		headers["Authorization"] = "Bearer hunter2"
	case 9:
		method, path = "GET", []string{"/health", "/a/%2e%2e/b"}[random.IntN(2)]
	}
	var lines []string
	for name, value := range headers {
		lines = append(lines, name, value)
	}
	reply, err := weirtest.Try(http.DefaultClient, method, c.url+path, body, lines...)
	if err != nil {
		c.t.Error(err)
	}
	told := outcome{Status: reply.Status, Limit: reply.Header.Get("X-Weir-Limit")}
	_, _ = fmt.Sscan(reply.Header.Get("Retry-After"), &told.RetryAfter)
	if reply.Header.Get("Content-Type") != "application/problem+json" {
		told = outcome{}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.told[told]++
}

func (c *traffic) flow(seed uint64, meanwhile func()) {
	var workers sync.WaitGroup
	for worker := range uint64(8) {
		workers.Go(func() {
			random := rand.New(rand.NewPCG(seed, worker))
			for i := range 100 {
				if c.send(random); worker == 0 && i == 50 {
					meanwhile()
				}
			}
		})
	}
	workers.Wait()
}

func TestReplayingTheDecisionLogGivesTheLiveVerdicts(t *testing.T) {
	for name, mode := range map[string][]string{"enforcing": nil, "shadow": {"--shadow"}} {
		t.Run(name, func(t *testing.T) {
			upstream := httptest.NewServer(sample.NewFedEx())
			defer upstream.Close()
			rules, log := weirtest.Write(t, "policy.yaml", livePolicy), filepath.Join(t.TempDir(), "decisions.jsonl")
			agent := weirtest.Start(t, append(mode, "--config", rules, "--listen", "127.0.0.1:0", "--upstream", upstream.URL, "--decision-log", log)...)
			clients := &traffic{t: t, url: agent.URL("proxy"), told: map[outcome]int{}}
			for _, id := range []string{"east", "west", "Unlisted"} {
				clients.tokens = append(clients.tokens, weirtest.Bearer(t, http.DefaultClient, clients.url, id, "X-Forwarded-For", "198.51.100.100"))
				clients.told[outcome{}]++
			}
			clients.flow(1, func() {})
			for _, order := range []string{"pardon 198.51.100.1", "block 198.51.100.2 --for 1h", "override track-daily --org mill --max 30"} {
				weirtest.Output(t, append(strings.Fields(order), "--state-dir", agent.StateDir)...)
			}
			clients.flow(2, func() { must(0, os.Rename(log, log+".1")) })
			agent.Stop()

			text := string(must(os.ReadFile(log+".1"))) + string(must(os.ReadFile(log)))
			for _, secret := range append(clients.tokens, "hunter2") {
				if strings.Contains(text, strings.TrimPrefix(secret, "Bearer ")) {
					t.Errorf("the log has the secret %s", secret)
				}
			}
			logged := answers(text)
			checkAgainstReplies(t, logged, clients.told)
			args := append(mode, "--config", rules, log, log+".1")
			replayed := answers(weirtest.Output(t, append([]string{"replay", "--output", "jsonl"}, args...)...))
			if len(replayed) != len(logged) {
				t.Fatalf("%d requests were logged and %d replayed", len(logged), len(replayed))
			}
			for i := range logged {
				if logged[i] != replayed[i] {
					t.Fatalf("request %d: live %+v, replayed %+v", i+1, logged[i], replayed[i])
				}
			}
			if got := summarise(t, args...); got.Logged != len(logged) || got.Differ != 0 {
				t.Errorf("the report has %d logged verdicts, of which %d differ", got.Logged, got.Differ)
			}
			if got := summarise(t, "--config", quota(t, 1), log, log+".1"); got.Differ == 0 {
				t.Error("another policy gives the same verdicts")
			}
		})
	}
}

func checkAgainstReplies(t *testing.T, logged []answer, told map[outcome]int) {
	t.Helper()
	inLog, met := map[outcome]int{}, map[string]bool{}
	for _, one := range logged {
		inLog[outcome{Status: one.Status, Limit: one.Limit, RetryAfter: one.RetryAfter}]++
		refusal := cmp.Or(one.Shadowed, one.outcome)
		met[refusal.Verdict], met[refusal.Limit] = true, true
	}
	if !maps.Equal(inLog, told) {
		t.Errorf("the log has %v, but clients were told %v", inLog, told)
	}
	for _, kind := range strings.Fields("allow throttle penalty blocked invalid unauthenticated track-daily ondemand trial") {
		if !met[kind] {
			t.Errorf("no request met %s", kind)
		}
	}
}

func TestADecisionLogThatCannotBeWrittenFailsNoRequest(t *testing.T) {
	upstream := httptest.NewServer(sample.NewFedEx())
	defer upstream.Close()
	args := []string{"--config", weirtest.Repository("configs/fedex.yaml"), "--listen", "127.0.0.1:0", "--upstream", upstream.URL, "--decision-log"}
	agent := weirtest.Start(t, append(args, "/dev/full")...)
	for range 25 {
		if reply := weirtest.Do(t, http.DefaultClient, "GET", agent.URL("proxy")+"/health", ""); reply.Status != http.StatusOK {
			t.Fatalf("%+v", reply)
		}
	}
	weirtest.Eventually(t, "the lines count as lost", func() bool { return agent.Metric("weir_decision_log_lines_total", `result="lost"`) == 25 })
	if cause := agent.AwaitLog("the decision log is losing lines", 1)["cause"]; !strings.Contains(cause.(string), "no space left") {
		t.Errorf("the cause is %q", cause)
	}
	agent.Stop()
	weirtest.Fails(t, append(append([]string{"run", "--state-dir", t.TempDir()}, args...), t.TempDir()+"/missing/log"), "decision log", "no such file")
}
