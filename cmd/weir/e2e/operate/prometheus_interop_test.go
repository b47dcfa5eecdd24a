//go:build interop

package operate_test

import (
	"encoding/json"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"weir/cmd/weir/weirtest"
)

func prometheusTool(name string, args ...string) *exec.Cmd {
	command := exec.Command(weirtest.Tool("prometheus/usr", name), args...)
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return command
}

func promtool(t *testing.T, input string, args ...string) {
	t.Helper()
	command := prometheusTool("promtool", args...)
	command.Dir, command.Stdin = weirtest.Repository("configs/prometheus"), strings.NewReader(input)
	if output, err := command.CombinedOutput(); err != nil {
		t.Errorf("promtool %s: %v\n%s", args, err, output)
	}
}

func TestInteropPromtoolTestsTheRules(t *testing.T) {
	promtool(t, "", "check", "config", "prometheus.yml")
	promtool(t, "", "test", "rules", "alerts_test.yml")
}

// startPrometheus runs the shipped configuration, faster and on other targets, and returns a function that gives
// the values of a query.
func startPrometheus(t *testing.T, targets ...string) func(query string) []string {
	config := edit(t, repositoryFile(t, "configs/prometheus/prometheus.yml"), "15s", "1s", "15s", "1s",
		"192.0.2.10:9090", strings.Join(targets, `", "`), "alerts.yml", weirtest.Repository("configs/prometheus/alerts.yml"))
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	check(t, err)
	defer log.Close()
	server := prometheusTool("prometheus", "--config.file", weirtest.Write(t, "prometheus.yml", config),
		"--storage.tsdb.path", t.TempDir(), "--web.listen-address", "127.0.0.1:0")
	server.Stderr = log
	check(t, server.Start())
	t.Cleanup(func() { _, _ = server.Process.Kill(), server.Wait() })
	var address [][]byte
	weirtest.Eventually(t, "Prometheus is ready", func() bool {
		text, _ := os.ReadFile(log.Name())
		address = regexp.MustCompile(`"Listening on".* address=(\S+)`).FindSubmatch(text)
		return address != nil && strings.Contains(string(text), "Server is ready")
	})
	return func(query string) (values []string) {
		reply := weirtest.Do(t, http.DefaultClient, http.MethodGet, "http://"+string(address[1])+"/api/v1/query?query="+url.QueryEscape(query), "")
		var answer struct {
			Data struct{ Result []struct{ Value [2]any } }
		}
		if err := json.Unmarshal([]byte(reply.Body), &answer); err != nil || reply.Status != http.StatusOK {
			t.Fatalf("%s: %d %s", query, reply.Status, reply.Body)
		}
		for _, series := range answer.Data.Result {
			if value := series.Value[1].(string); value != "NaN" {
				values = append(values, value)
			}
		}
		return values
	}
}

func TestInteropPrometheusScrapesAndEveryGrafanaQueryHasData(t *testing.T) {
	e, node, more := startEverySeries(t)
	promtool(t, e.Metrics(), "check", "metrics")
	promtool(t, node.Metrics(), "check", "metrics")
	query := startPrometheus(t, e.relay(e.Agent), e.relay(node))

	var dashboard struct {
		Panels []struct {
			Title, Type string
			Targets     []struct{ Expr string }
		}
	}
	check(t, json.Unmarshal([]byte(repositoryFile(t, "configs/grafana/weir.json")), &dashboard))
	queries := []string{
		`count(up == 1) == 2`,
		`weir_requests_total{verdict="allow",capability="track"} == 5`,
		`ALERTS{alertname="WeirQuotaSpent",limit="org-daily"}`,
		`ALERTS{alertname="WeirFleetOutage"}`,
	}
	for _, panel := range dashboard.Panels {
		if panel.Type != "row" && len(panel.Targets) == 0 {
			t.Errorf("%s has no query", panel.Title)
		}
		for _, target := range panel.Targets {
			queries = append(queries, strings.NewReplacer("$instance", ".+", "$__rate_interval", "1m").Replace(target.Expr))
		}
	}
	for _, expression := range queries {
		weirtest.Eventually(t, expression+" has data", func() bool {
			if len(query(expression)) > 0 {
				return true
			}
			more()
			time.Sleep(500 * time.Millisecond)
			return false
		})
	}
	expect(t, "false alarms", query(`ALERTS{alertname=~"WeirXDPDetached|WeirStoreUnhealthy|WeirPolicyNotApplied"}`), nil)
	t.Logf("%d queries have data", len(queries))
}
