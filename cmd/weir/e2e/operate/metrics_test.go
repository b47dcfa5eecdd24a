package operate_test

import (
	"maps"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"weir/cmd/weir/weirtest"
	"weir/userspace/admin"
	"weir/userspace/lab"
)

func repositoryFile(t *testing.T, name string) string {
	text, err := os.ReadFile(weirtest.Repository(name))
	check(t, err)
	return string(text)
}

// documented gives each metric of docs/metrics.md as its type and its labels.
func documented(t *testing.T) map[string]string {
	metrics := map[string]string{}
	row := regexp.MustCompile("(?m)^\\| `(weir_\\w+)(?:\\{(.*?)\\})?` \\| (\\w+) \\|")
	for _, cells := range row.FindAllStringSubmatch(repositoryFile(t, "docs/metrics.md"), -1) {
		metrics[cells[1]] = cells[3] + " " + strings.Join(slices.Sorted(strings.SplitSeq(cells[2], ",")), ",")
	}
	return metrics
}

func TestTheDocsListExactlyTheRealMetrics(t *testing.T) {
	e, node, _ := startEverySeries(t)
	served := map[string]string{}
	for _, agent := range []*weirtest.Agent{e.Agent, node} {
		var text string
		weirtest.Eventually(t, "the first survey is over", func() bool {
			text = agent.Metrics()
			return agent == node || strings.Contains(text, "weir_quota_")
		})
		parser := expfmt.NewTextParser(model.LegacyValidation)
		families, err := parser.TextToMetricFamilies(strings.NewReader(text))
		check(t, err)
		for name, family := range families {
			var labels []string
			for _, label := range family.GetMetric()[0].GetLabel() {
				labels = append(labels, label.GetName())
			}
			served[name] = strings.ToLower(family.GetType().String()) + " " + strings.Join(labels, ",")
		}
		problems, err := promlint.New(strings.NewReader(text)).Lint()
		check(t, err)
		expect(t, "lint", problems, nil)
	}
	maps.DeleteFunc(served, func(name, _ string) bool { return !strings.HasPrefix(name, "weir_") })
	expect(t, "docs/metrics.md", documented(t), served)
	contains(t, weirtest.Do(t, node.Client, http.MethodGet, node.URL("admin")+"/healthz", "").Body, "degraded:")
	contains(t, weirtest.Output(t, "status", "--state-dir", node.StateDir), "PROBLEM the store is not healthy")
}

func TestAlertsAndPanelsUseOnlyDocumentedMetrics(t *testing.T) {
	known, alerts := documented(t), repositoryFile(t, "configs/prometheus/alerts.yml")
	for _, name := range regexp.MustCompile(`weir_\w+`).FindAllString(alerts+repositoryFile(t, "configs/grafana/weir.json"), -1) {
		if known[strings.TrimSuffix(name, "_bucket")] == "" {
			t.Errorf("there is no metric %s", name)
		}
	}
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(alerts, -1) {
		for file, mention := range map[string]string{"docs/metrics.md": "`" + alert[1] + "`", "configs/prometheus/alerts_test.yml": alert[1] + "\n"} {
			if !strings.Contains(repositoryFile(t, file), mention) {
				t.Errorf("%s lacks %s", file, alert[1])
			}
		}
	}
}

func TestMetricsCountWhatHappened(t *testing.T) {
	s := startSite(t, shop)
	s.calls(12, "acme-web")
	s.calls(1, "acme-batch")
	s.calls(8, "solo")
	s.calls(1, "")
	s.tokens(5, offender)
	s.run("override", "tracking", "--org", "acme", "--max", "200")
	s.reload(shop+"limitz: {}\n", "reload failed")
	weirtest.Eventually(t, "the survey is over", func() bool { return s.Metric("weir_quota_fullest_ratio") == 1 })
	contains(t, s.Metrics(),
		`weir_requests_total{capability="track",limit="",verdict="allow"} 18 `,
		`weir_requests_total{capability="track",limit="daily",verdict="throttle"} 2 `,
		`weir_requests_total{capability="track",limit="tracking",verdict="blocked"} 1 `,
		`weir_requests_total{capability="track",limit="",verdict="unauthenticated"} 1 `,
		`weir_requests_total{capability="",limit="",verdict="allow"} 3 `,
		`weir_requests_total{capability="",limit="burst",verdict="penalty"} 2 `,
		`weir_decision_seconds_count 27 `,
		`weir_penalties_total{shadow="false",threshold="burst"} 1 `,
		`weir_penalised_addresses{state="penalised"} 1 `,
		`weir_counted_addresses 1 `,
		`weir_quota_filled_counters{limit="daily",share="0.8"} 2 `,
		`weir_quota_filled_counters{limit="daily",share="1"} 1 `,
		`weir_orders{kind="override"} 1 `,
		`weir_policy_reloads_total{result="failed"} 1 `,
		`weir_policy_current 0 `,
		`weir_store_healthy 1 `)
	logged := s.AwaitLog("penalty", 1)
	expect(t, "the penalty's log line", []any{logged["address"], logged["threshold"]}, []any{offender, "burst"})
}

func TestCommandsAndMetricsShowWhatXDPDoes(t *testing.T) {
	e := newEdge(t, fedex(t)).start()
	offender, flooder, blocked := lab.Client4(1), lab.Client4(2), lab.Client4(3)
	e.offend(offender, false)
	e.offend(flooder, true)
	expect(t, "the box", e.columns("penalties", "address", "state", "xdp"), [][]any{
		{flooder.String(), "shed", "shed"}, {offender.String(), "penalised", "pass"},
	})
	e.run("block", blocked.String())
	weirtest.Eventually(t, "XDP drops both", func() bool {
		e.knock(flooder, 50)
		e.knock(blocked, 1)
		return e.Metric("weir_xdp_packets_total", `action="drop"`, `reason="shed"`) > 0 &&
			e.Metric("weir_xdp_packets_total", `action="drop"`, `reason="blocked"`) > 0
	})
	e.says("status", "XDP edge0: native mode", "packets: drop, shed", "table of penalties: 2 of 262,144", "2 in force, 1 of them flooding")
	contains(t, e.Metrics(), `weir_xdp_attached{interface="edge0",mode="native"} 1 `, `weir_xdp_table_entries{table="penalties"} 2 `, "weir_xdp_exempt_ratio 0 ")
	weirtest.Eventually(t, "the dashboard's timeline has the drops", func() bool {
		e.knock(blocked, 1)
		overview, err := admin.Get[admin.Overview](t.Context(), admin.NewClient(e.stateDir), "overview")
		check(t, err)
		return slices.Max(append(overview.Timeline.Rates["xdp_drop"], 0)) > 0
	})

	e.run("pardon", flooder.String())
	weirtest.Eventually(t, "XDP has the pardon", func() bool { return e.Metric("weir_xdp_table_entries", `table="penalties"`) == 1 })
	expect(t, "pardoned", weirtest.AskToken(t, e.from(flooder), edgeURL, "app").Status, 200)
}
