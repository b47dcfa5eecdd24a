// Package fleet_test runs real agents on a shared store.
package fleet_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"weir/cmd/weir/weirtest"
	"weir/userspace/sample"
)

func TestMain(m *testing.M) { weirtest.Main(m) }

const (
	most      = 1400
	trackPath = "/track/v1/trackingnumbers"
	// patient is a fleet section under which a busy machine causes no outage.
	patient = "deadline: 50s"
)

// policy has the FedEx preset's figures, over spans so long that no test can be too slow for them.
func policy(fleet string) string {
	return `version: 1
dialect: fedex
identity: {oauth: {}}
token_service:
  routes: [POST /oauth/token]
  thresholds: {burst: {max: 14, per: 1h}}
  penalty: 1h
limits:
  org-daily: {by: [org], quota: {max: 500000, per: day}}
  project-rate: {by: [project], window: {max: 1400, per: 1h}}
server: {max_address_connections: 10000, header_timeout: 3m, connect_timeout: 1m}
guard:
  ports: [{port: 8080, count: http}]
fleet: {` + fleet + "}\n"
}

func expect[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// onLoopback returns the flags of an agent without XDP, in front of a sample API.
func onLoopback(t *testing.T, config string) []string {
	api := httptest.NewServer(sample.NewFedEx())
	t.Cleanup(api.Close)
	return []string{"--config", config, "--state-dir", t.TempDir(), "--listen", "127.0.0.1:0", "--upstream", api.URL}
}

func track(t *testing.T, agent *weirtest.Agent, bearer string, sent int) map[int]int {
	statuses := map[int]int{}
	for range sent {
		statuses[weirtest.Do(t, http.DefaultClient, http.MethodPost, agent.URL("proxy")+trackPath, "{}", "Authorization", bearer).Status]++
	}
	return statuses
}

func probe(t *testing.T, agent *weirtest.Agent, path string) weirtest.Reply {
	return weirtest.Do(t, agent.Client, http.MethodGet, agent.URL("admin")+path, "")
}

func expectDegradedButReady(t *testing.T, agent *weirtest.Agent) {
	t.Helper()
	for _, path := range []string{"/healthz", "/readyz"} {
		if reply := probe(t, agent, path); reply.Status != http.StatusOK || !strings.Contains(reply.Body, "degraded") {
			t.Errorf("%s: %d %s", path, reply.Status, reply.Body)
		}
	}
	expect(t, "healthy", agent.Metric("weir_store_healthy")+agent.Metric("weir_fleet_connected"), 0)
}

func TestAnAgentServesWithItsStoreDownAndShowsNoPassword(t *testing.T) {
	config, down := weirtest.Write(t, "policy.yaml", policy("nodes: 100")), "unix://weir:hunter2@"+t.TempDir()+"/none"
	agent := weirtest.Start(t, append(onLoopback(t, config), "--store", down)...)
	bearer := weirtest.Bearer(t, http.DefaultClient, agent.URL("proxy"), "app")
	expect(t, "admitted", track(t, agent, bearer, 20)[http.StatusOK], most/100)
	expect(t, "with a token that another node may know", track(t, agent, "Bearer other", 1)[http.StatusServiceUnavailable], 1)
	expectDegradedButReady(t, agent)

	weirtest.Rewrite(t, config, policy("on_outage: open"))
	agent.AwaitLog("policy reloaded", 1)
	expect(t, "admitted when open", track(t, agent, bearer, 20)[http.StatusOK], 20)
	expectDegradedButReady(t, agent)

	weirtest.Rewrite(t, config, policy("on_outage: closed"))
	agent.AwaitLog("policy reloaded", 2)
	expect(t, "refused when closed", track(t, agent, bearer, 1)[http.StatusServiceUnavailable], 1)
	expect(t, "/readyz when closed", probe(t, agent, "/readyz").Status, http.StatusServiceUnavailable)

	weirtest.Fails(t, []string{"block", "192.0.2.1", "--state-dir", agent.StateDir}, "cut off", "nothing was changed")
	status, _ := weirtest.Command("status", "--state-dir", agent.StateDir, "--output", "json").CombinedOutput()
	checked, _ := weirtest.Command("check-store", "--config", config, "--store", down).CombinedOutput()
	for _, shown := range []string{string(status), string(checked), probe(t, agent, "/readyz").Body, agent.Log() + agent.Metrics()} {
		if strings.Contains(shown, "hunter2") || !strings.Contains(shown, "no such file") {
			t.Error(shown)
		}
	}
	agent.Stop()
}

func TestABadStoreURLIsRefused(t *testing.T) {
	config := weirtest.Write(t, "policy.yaml", policy(patient))
	for _, command := range []string{"check", "check-store", "run"} {
		weirtest.Fails(t, append([]string{command, "--store", "redis://host?masterset=a"}, onLoopback(t, config)...), "--store", "master_set")
	}
}
