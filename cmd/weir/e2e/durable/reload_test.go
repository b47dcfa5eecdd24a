package durable_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"weir/cmd/weir/weirtest"
)

func TestAnEditKeepsUsageAndABrokenFileKeepsThePolicy(t *testing.T) {
	s := newSite(t, 100)
	s.start()
	s.expect(35, http.StatusOK)
	weirtest.Rewrite(t, s.config, policyText(10))
	s.agent.AwaitLog("policy reloaded", 1)
	s.expect(1, http.StatusTooManyRequests)

	// The second is a valid policy, but a part of the agent cannot take it.
	for i, broken := range []string{policyText(1000) + "limts: {}", policyText(1000) + "run: {upstream_ca: missing.pem}", ""} {
		weirtest.Rewrite(t, s.config, broken)
		record := s.agent.AwaitLog("reload failed", i+1)
		if want := []string{"line 7", "missing.pem", "empty"}[i]; !strings.Contains(fmt.Sprint(record["error"]), want) {
			t.Errorf("the log has %v, without %s", record, want)
		}
		s.expect(1, http.StatusTooManyRequests)
	}
	if s.agent.Metric("weir_policy_current") != 0 || s.agent.Metric("weir_policy_reloads_total", `result="failed"`) != 3 {
		t.Error("the metrics do not show the failed reloads")
	}
	weirtest.Rewrite(t, s.config, policyText(40))
	if !s.agent.Reload() || s.agent.Metric("weir_policy_current") != 1 {
		t.Fatal("a mended file was not applied")
	}
	s.expect(5, http.StatusOK)
	s.expect(1, http.StatusTooManyRequests)
}

func TestASwappedConfigMapIsApplied(t *testing.T) {
	s, volume := newSite(t, 0), t.TempDir()
	publish := func(version string, quota int64) {
		s.must(os.Mkdir(filepath.Join(volume, version), 0o755))
		s.must(os.WriteFile(filepath.Join(volume, version, "policy.yaml"), []byte(policyText(quota)), 0o644))
		s.must(os.Symlink(version, filepath.Join(volume, "..data_tmp")))
		s.must(os.Rename(filepath.Join(volume, "..data_tmp"), filepath.Join(volume, "..data")))
	}
	publish("..first", 1)
	s.config = filepath.Join(volume, "policy.yaml")
	s.must(os.Symlink("..data/policy.yaml", s.config))
	s.start()
	s.expect(1, http.StatusOK)
	s.expect(1, http.StatusTooManyRequests)
	publish("..second", 3)
	s.must(os.RemoveAll(filepath.Join(volume, "..first")))
	s.agent.AwaitLog("policy reloaded", 1)
	s.expect(2, http.StatusOK)
	s.expect(1, http.StatusTooManyRequests)
}

func TestReloadsAndSocketActivatedRestartsFailAndMiscountNothing(t *testing.T) {
	s := newSite(t, 1e9)
	start := s.socket()
	start()
	traffic := s.load()
	for round := range int64(5) {
		for reload := range int64(4) {
			traffic.await(t, 20)
			weirtest.Rewrite(t, s.config, policyText(1e9+round*4+reload))
			if !s.agent.Reload() {
				t.Fatal("a reload failed")
			}
		}
		s.agent.Stop()
		start()
	}
	traffic.await(t, 20)
	traffic.stop()
	if failure := traffic.firstFailure.Load(); failure != nil {
		t.Errorf("%d requests failed, the first with %s", traffic.failed.Load(), *failure)
	}
	if admitted, used := traffic.admitted.Load(), s.used("daily"); used != admitted || s.api.Served() != admitted {
		t.Errorf("%d were admitted, %d charged and %d served", admitted, used, s.api.Served())
	}
}
