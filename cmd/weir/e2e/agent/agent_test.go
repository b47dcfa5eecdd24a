// Package agent_test runs the agent on the FedEx preset, as an operator would.
package agent_test

import (
	"crypto/tls"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"weir/cmd/weir/weirtest"
	"weir/userspace/sample"
)

func TestMain(m *testing.M) { weirtest.Main(m) }

const track = "/track/v1/trackingnumbers"

// preset returns the shipped policy with edits, and with windows so long that no pause of the machine ends one.
func preset(t *testing.T, edits ...string) string {
	t.Helper()
	text, err := os.ReadFile(weirtest.Repository("configs/fedex.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	edits = append(edits, "per: 10s", "per: 1h", "per: 5s", "per: 1h")
	return weirtest.Write(t, "fedex.yaml", strings.NewReplacer(edits...).Replace(string(text)))
}

func proxying(t *testing.T, config string, more ...string) (*sample.FedEx, []string) {
	api := sample.NewFedEx()
	upstream := httptest.NewServer(api)
	t.Cleanup(upstream.Close)
	return api, append([]string{"--config", config, "--listen", "127.0.0.1:0", "--upstream", upstream.URL}, more...)
}

func TestExactly1400Of2000ParallelRequestsReachTheUpstream(t *testing.T) {
	api, args := proxying(t, preset(t))
	agent := weirtest.Start(t, args...)
	base := agent.URL("proxy")
	bearer := weirtest.Bearer(t, agent.Client, base, "web")
	var sent, throttled atomic.Int64
	var clients sync.WaitGroup
	for range 64 {
		clients.Go(func() {
			client := &http.Client{Transport: new(http.Transport), Timeout: weirtest.Patience}
			defer client.CloseIdleConnections()
			for sent.Add(1) <= 2000 {
				reply, err := weirtest.Try(client, "POST", base+track, "{}", "Authorization", bearer)
				if reply.Status == http.StatusTooManyRequests && strings.Contains(reply.Body, "in a short duration") {
					throttled.Add(1)
				} else if reply.Status != http.StatusOK {
					t.Errorf("got %+v, %v", reply, err)
				}
			}
		})
	}
	clients.Wait()
	if api.Served() != 1400 || throttled.Load() != 600 {
		t.Errorf("%d were served and %d throttled", api.Served(), throttled.Load())
	}
	allowed := agent.Metric("weir_requests_total", `verdict="allow"`, `capability="track"`)
	refused := agent.Metric("weir_requests_total", `verdict="throttle"`, `limit="project-rate"`, `capability="track"`)
	if allowed != 1400 || refused != 600 {
		t.Errorf("the metrics show %v and %v", allowed, refused)
	}
	agent.Stop()

	state, err := exec.Command("grep", "-rlF", "-e", strings.TrimPrefix(bearer, "Bearer "), agent.StateDir).Output()
	if len(state) > 0 || err == nil || strings.Contains(agent.Log(), strings.TrimPrefix(bearer, "Bearer ")) {
		t.Errorf("the token is in the log or in %s", state)
	}
}

func TestTheDayEndsInUTCInShanghai(t *testing.T) {
	t.Setenv("TZ", "Asia/Shanghai")
	_, args := proxying(t, preset(t, "max: 500000", "max: 1"))
	agent := weirtest.Start(t, args...)
	bearer := weirtest.Bearer(t, agent.Client, agent.URL("proxy"), "web")
	weirtest.Do(t, agent.Client, "POST", agent.URL("proxy")+track, "{}", "Authorization", bearer)
	left := func() int { return 86400 - int(time.Now().Unix()%86400) }
	most := left() + 1
	reply := weirtest.Do(t, agent.Client, "POST", agent.URL("proxy")+track, "{}", "Authorization", bearer)
	if wait, _ := strconv.Atoi(reply.Header.Get("Retry-After")); wait > most || wait < left()-1 || !strings.Contains(reply.Body, "12:00AM GMT") {
		t.Errorf("%d s before midnight: %+v", left(), reply)
	}
}

func TestThe15thTokenRequestOfAnHTTP2ConnectionIsRefusedAndLogged(t *testing.T) {
	certificate := weirtest.NewCertificate(t, "api")
	api, args := proxying(t, preset(t), "--tls-cert", certificate.CertFile, "--tls-key", certificate.KeyFile)
	agent := weirtest.Start(t, args...)
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: certificate.Pool}, ForceAttemptHTTP2: true}}
	base := "https://" + agent.Address("proxy")
	var bearer string
	for range 14 {
		bearer = weirtest.Bearer(t, client, base, "web")
	}
	reply := weirtest.AskToken(t, client, base, "another")
	if reply.Status != http.StatusForbidden || reply.Proto != "HTTP/2.0" || reply.Header.Get("Retry-After") != "600" || api.TokenRequests() != 14 {
		t.Errorf("got %+v, and the service had %d", reply, api.TokenRequests())
	}
	if reply := weirtest.Do(t, client, "POST", base+track, "{}", "Authorization", bearer); reply.Status != http.StatusOK {
		t.Errorf("an API call got %+v", reply)
	}
	if record := agent.AwaitLog("penalty", 1); record["address"] != "127.0.0.1" || record["threshold"] != "burst" {
		t.Errorf("the log has %v", record)
	}
}

func TestARenewedCertificateIsServedAndHalfOfOneIsNot(t *testing.T) {
	old, renewed := weirtest.NewCertificate(t, "old"), weirtest.NewCertificate(t, "renewed")
	_, args := proxying(t, preset(t), "--tls-cert", old.CertFile, "--tls-key", old.KeyFile)
	agent := weirtest.Start(t, args...)
	expect := func(served weirtest.Certificate) {
		t.Helper()
		client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: served.Pool}, DisableKeepAlives: true}}
		if reply := weirtest.Do(t, client, "GET", "https://"+agent.Address("proxy")+"/health", ""); reply.Status != http.StatusOK {
			t.Errorf("got %+v", reply)
		}
	}
	weirtest.Rewrite(t, old.CertFile, renewed.CertPEM)
	agent.AwaitLog("the previous certificate stays", 1)
	expect(old)
	weirtest.Rewrite(t, old.KeyFile, renewed.KeyPEM)
	agent.AwaitLog("certificate reloaded", 1)
	expect(renewed)
}

func TestAFlagOutranksTheEnvironmentWhichOutranksTheFile(t *testing.T) {
	config := weirtest.Write(t, "policy.yaml", "version: 1\nrun: {listen: '127.0.0.2:0', upstream: 'http://127.0.0.1:9'}")
	for _, c := range []struct{ variable, flag, want string }{
		{"", "", "127.0.0.2:"}, {"127.0.0.3:0", "", "127.0.0.3:"}, {"127.0.0.3:0", "127.0.0.4:0", "127.0.0.4:"},
	} {
		var args []string
		if c.flag != "" {
			args = []string{"--listen", c.flag}
		}
		agent := weirtest.StartWith(t, func(command *exec.Cmd) error {
			command.Env = append(command.Env, "WEIR_CONFIG="+config, "WEIR_LISTEN="+c.variable)
			return command.Start()
		}, args...)
		if got := agent.Address("proxy"); !strings.HasPrefix(got, c.want) {
			t.Errorf("%+v: it listens on %s", c, got)
		}
		agent.AwaitLog("XDP is off", 1)
	}
}

func TestAMistakeOnTheCommandLineNamesItsCause(t *testing.T) {
	config, taken := preset(t), httptest.NewServer(nil)
	defer taken.Close()
	run := func(args ...string) []string {
		return append([]string{"run", "--config", config, "--state-dir", t.TempDir()}, args...)
	}
	const upstream = "--upstream=http://127.0.0.1:9"
	for want, args := range map[string][]string{
		"give --config":                     {"run"},
		"no such file":                      {"check", "--config", "missing.yaml"},
		`unknown key "limts"`:               {"check", "--config", preset(t, "limits:", "limts:")},
		"--webhook-listen needs --tls-cert": {"check", "--config", config, "--webhook-listen", ":8443"},
		"nothing to do":                     run(),
		"--upstream needs --listen":         run(upstream),
		"--listen needs --upstream":         run("--listen", "127.0.0.1:0"),
		`"8080" is not an address`:          run(upstream, "--listen", "8080"),
		`"api:9000" is not an upstream`:     run("--upstream", "api:9000", "--listen", "127.0.0.1:0"),
		"address already in use":            run(upstream, "--listen", taken.Listener.Addr().String()),
		"needs both --tls-cert":             run(upstream, "--listen", "127.0.0.1:0", "--tls-cert", config),
		`--xdp-mode: unknown value "nativ"`: run("--xdp-mode", "nativ"),
	} {
		weirtest.Fails(t, args, want)
	}
}
