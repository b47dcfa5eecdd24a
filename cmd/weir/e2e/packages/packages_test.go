// Package packages_test runs weir in the forms in which it is shipped.
package packages_test

import (
	"net/http"
	"os"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
	"sigs.k8s.io/yaml"

	"weir/cmd/weir/weirtest"
	"weir/userspace/lab"
	"weir/userspace/lab/labtest"
	"weir/userspace/sample"
)

func TestMain(m *testing.M) { weirtest.Main(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func shipped(name string) string { return string(must(os.ReadFile(weirtest.Repository(name)))) }

// edge is a host with the sample FedEx API on 127.0.0.1:9000, for a weir on its port 8080.
type edge struct{ *lab.Pair }

const edgeURL = "http://198.51.100.1:8080"

func newEdge(t *testing.T) edge {
	pair, server := labtest.Pair(t), &http.Server{Handler: sample.NewFedEx()}
	listener := must(pair.Edge.Listen("tcp", "127.0.0.1:9000"))
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })
	return edge{pair}
}

func (e edge) from(n int) *http.Client {
	return &http.Client{Timeout: weirtest.Patience, Transport: &http.Transport{DialContext: e.Client.DialFrom(lab.Client4(n)), DisableKeepAlives: true}}
}

func (e edge) isGuarded() bool {
	return must(e.Edge.Netlink.LinkByName(lab.EdgeInterface)).Attrs().Xdp.Attached
}

func (e edge) track(t *testing.T, bearer string) {
	t.Helper()
	reply := weirtest.Do(t, e.from(0), "POST", edgeURL+"/track/v1/trackingnumbers", "{}", "Authorization", bearer)
	if reply.Status != http.StatusOK || !strings.Contains(reply.Header.Get("RateLimit-Policy"), `"track-daily";q=100000`) {
		t.Fatalf("tracking got %d %v\n%s", reply.Status, reply.Header, reply.Body)
	}
}

// meetFedExPreset gets a token, which it returns, uses it, and has another address earn a penalty.
func (e edge) meetFedExPreset(t *testing.T) string {
	t.Helper()
	bearer := weirtest.Bearer(t, e.from(0), edgeURL, "web")
	e.track(t, bearer)
	weirtest.Eventually(t, "a greedy client is penalised", func() bool {
		return weirtest.AskToken(t, e.from(1), edgeURL, "greedy").Status == http.StatusForbidden
	})
	return bearer
}

func TestVersionAndSchema(t *testing.T) {
	if got := weirtest.Output(t, "version"); !regexp.MustCompile(`^weir (devel|\d\S+) linux/` + runtime.GOARCH + ` go1\.`).MatchString(got) {
		t.Errorf("weir version says %q", got)
	}
	if weirtest.Output(t, "schema") != shipped("configs/policy.schema.json") {
		t.Error("weir schema does not print configs/policy.schema.json")
	}
}

func TestModuleNeedsNothingOutsideAClone(t *testing.T) {
	if regexp.MustCompile(`(?m)^replace\b`).MatchString(shipped("go.mod")) {
		t.Error("go.mod has a replace directive")
	}
}

func TestDaemonSetsCommandGuardsANode(t *testing.T) {
	e := newEdge(t)
	container := gjson.GetBytes(must(yaml.YAMLToJSONStrict([]byte(shipped("configs/kubernetes/daemonset.yaml")))), "spec.template.spec.containers.0")
	onThisHost := strings.NewReplacer(
		"/etc/weir/policy.yaml", weirtest.Repository("configs/fedex.yaml"), "api.default.svc", "127.0.0.1",
		"eth0", lab.EdgeInterface, "/bpf/", labtest.PinDir(t)+"/",
	)
	var args []string
	for _, arg := range container.Get("args").Array() {
		args = append(args, onThisHost.Replace(arg.Str))
	}
	weirtest.StartWith(t, e.Edge.Start, args[1:]...)
	e.meetFedExPreset(t)
	kubelet := &http.Client{Transport: &http.Transport{DialContext: e.Edge.DialContext, DisableKeepAlives: true}}
	for _, kind := range []string{"readinessProbe", "livenessProbe"} {
		probe := container.Get(kind + ".httpGet").Map()
		if reply := weirtest.Do(t, kubelet, "GET", "http://"+probe["host"].Str+":"+probe["port"].Raw+probe["path"].Str, ""); reply.Status != http.StatusOK {
			t.Errorf("the %s got %d", kind, reply.Status)
		}
	}
	if args[0] != "run" || !e.isGuarded() {
		t.Errorf("%q does not guard the node", args)
	}
}
