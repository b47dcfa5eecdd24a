package demo_test

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"weir/cmd/weir/weirtest"
	"weir/userspace/lab/labtest"
)

// metric returns the value of the first series that matches pattern, or 0.
func (s *session) metric(pattern string) float64 {
	reply := weirtest.Do(s.t, http.DefaultClient, http.MethodGet, s.await(`Metrics +(\S+)\n`), "")
	match := regexp.MustCompile(`(?m)^` + pattern + `.* (\S+)$`).FindStringSubmatch(reply.Body)
	if match == nil {
		return 0
	}
	value, _ := strconv.ParseFloat(match[1], 64)
	return value
}

func (s *session) awaitGrowth(pattern string) {
	s.t.Helper()
	before := s.metric(pattern)
	weirtest.Eventually(s.t, pattern+" grows", func() bool { return s.metric(pattern) > before })
}

func TestKeepLeavesTheLabUpWithTraffic(t *testing.T) {
	labtest.Require(t)
	s := start(t, asIs, "--keep")
	s.await(`(?s)All 29 figures.*nsenter --net=.*earn a penalty`)
	s.awaitGrowth(`weir_requests_total\{capability="rates",limit="",verdict="allow"`)
	if page := weirtest.Do(t, http.DefaultClient, http.MethodGet, s.await(`Dashboard +(\S+#session=\S+)\n`), ""); !strings.Contains(page.Body, "<title>") {
		t.Errorf("the dashboard's address gives %d %s", page.Status, page.Body)
	}
	s.signal(syscall.SIGINT)
	s.finish(0)
}

const ownPolicy = `
version: 1
identity: {oauth: {}}
token_service:
  routes: ["POST /auth/{realm}/token"]
  thresholds: {quick: {max: 3, per: 1m}}
capabilities:
  search: ["GET /v2/search/*"]
limits:
  searches: {by: [project], quota: {max: 5, per: day}}
`

func TestConfigServesTheReadersPolicyAndIgnoresItsRunSection(t *testing.T) {
	for name, root := range map[string]bool{"in the lab": true, "on loopback": false} {
		t.Run(name, func(t *testing.T) {
			adjust := unprivileged
			if root {
				labtest.Require(t)
				adjust = asIs
			}
			dir := openFolder(t)
			config := filepath.Join(dir, "own.yaml")
			const run = "run: {listen: '127.0.0.1:1', state_dir: state, decision_log: log, store: 'redis://127.0.0.1:1', tls_cert: none.pem, interface: [absent0]}\n"
			weirtest.Rewrite(t, config, ownPolicy+run)
			s := start(t, adjust, "--config", config)
			s.await(`(?s)/auth/1/token.*-X GET \S+/v2/search/1.*seq 5`)
			s.awaitGrowth(`weir_requests_total\{capability="search",limit="searches",verdict="throttle"`)
			weirtest.Eventually(t, "the flooder is penalised", func() bool { return s.metric(`weir_penalties_total\{.*"quick"`) > 0 })

			weirtest.Rewrite(t, config, ownPolicy+"plans: {big: {searches: {max: unlimited}}}\ndefault_plan: big\n"+run)
			s.await("agent: policy reloaded")
			s.awaitGrowth(`weir_requests_total\{capability="search",limit="",verdict="allow"`)
			weirtest.Rewrite(t, config, ownPolicy+"limts: {}\n")
			s.await(`(?s)agent: reload failed.*limts`)

			s.signal(syscall.SIGTERM)
			s.finish(0)
			if files, _ := os.ReadDir(dir); len(files) != 1 {
				t.Errorf("beside the policy are %v", files)
			}
		})
	}
}

func TestAPolicyThatCannotBeServedIsRefusedWithTheCause(t *testing.T) {
	for text, want := range map[string]string{
		ownPolicy + "limts: {}\n":                                   "limts",
		ownPolicy + "upstreams: [{url: 'http://127.0.0.1:1'}]\n":    "lists upstreams",
		"version: 1\nidentity: {sigv4: {credentials_file: absent}}": "credentials_file",
	} {
		weirtest.Fails(t, []string{"demo", "--config", weirtest.Write(t, "own.yaml", text)}, want)
	}
	weirtest.Fails(t, []string{"demo", "--config", "absent.yaml"}, "absent.yaml")
}
