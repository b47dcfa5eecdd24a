//go:build interop

package front_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"weir/cmd/weir/weirtest"
)

// proxy is a real front proxy with its recipe.
type proxy struct {
	recipes   []string // the first has the flags of weir
	command   func(dir string) *exec.Cmd
	whileDown int // the status, where it refuses
	quirks
}

const nginxMain = `daemon off; master_process off; pid nginx.pid; error_log stderr info;
events {}
http {
	access_log off;
	client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
	include /etc/nginx/mime.types;
	include weir.conf;
}`

var proxies = map[string]proxy{
	"nginx": {recipes: []string{"nginx/weir.conf"}, whileDown: 503, command: func(dir string) *exec.Cmd {
		must(0, os.WriteFile(dir+"/nginx.conf", []byte(nginxMain), 0o644))
		return exec.Command("/usr/sbin/nginx", "-e", "stderr", "-p", dir, "-c", dir+"/nginx.conf")
	}},
	"haproxy": {recipes: []string{"haproxy/haproxy.cfg"}, whileDown: 503, command: func(string) *exec.Cmd {
		return exec.Command("/usr/sbin/haproxy", "-db", "-n", "256", "-f", "haproxy.cfg")
	}},
	// A site that is only a port gets no automatic HTTPS.
	"caddy": {recipes: []string{"caddy/Caddyfile"}, whileDown: 503, command: func(string) *exec.Cmd {
		return exec.Command(weirtest.Tool("caddy", "caddy"), "run")
	}},
	"traefik": {
		recipes: []string{"traefik/weir.yaml", "traefik/traefik.yaml"}, whileDown: 500, quirks: quirks{dropsAllowances: true},
		command: func(string) *exec.Cmd {
			return exec.Command(weirtest.Tool("traefik", "traefik"), "--configFile", "traefik.yaml")
		},
	},
}

func (s *site) startProxy(front proxy, choices ...string) {
	t, dir := s.t, s.t.TempDir()
	for _, name := range front.recipes {
		weirtest.Rewrite(t, filepath.Join(dir, filepath.Base(name)), recipe(name, choices...))
	}
	command, output := front.command(dir), new(strings.Builder)
	command.Dir, command.Env, command.Stdout, command.Stderr = dir, []string{"HOME=" + dir}, output, output
	must(0, s.Edge.Start(command))
	t.Cleanup(func() {
		_ = command.Process.Kill()
		if _ = command.Wait(); t.Failed() {
			t.Logf("%s said:\n%s", command.Path, output)
		}
	})
	client := s.from(14)
	weirtest.Eventually(t, "the proxy serves", func() bool {
		reply, _ := weirtest.Try(client, "GET", siteURL+"/health", "")
		return reply.Status == 200 && strings.Contains(reply.Body, `"Server":"api"`)
	})
}

func TestInteropProxiesPlayTheScenario(t *testing.T) {
	for name, front := range proxies {
		for choice, whileDown := range map[string]int{refuseWhileDown: front.whileDown, admitWhileDown: 200} {
			t.Run(name+" "+choice, func(t *testing.T) {
				s := newSite(t, scenarioPolicy, recipeFlags(front.recipes[0])...)
				s.startProxy(front, choice, behindCDN)
				s.play(front.quirks)
				s.playOutage(whileDown)
			})
		}
	}
}

func TestInteropUneditedRecipesBelieveNoForwardedFor(t *testing.T) {
	for name, front := range proxies {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, scenarioPolicy, recipeFlags(front.recipes[0])...)
			s.startProxy(front)
			s.playPenalty(t, siteURL, 2, 3)
		})
	}
}

func TestInteropNginxChargesOnceOverAnInternalRedirect(t *testing.T) {
	s := newSite(t, scenarioPolicy, recipeFlags("nginx/weir.conf")...)
	s.startProxy(proxies["nginx"])
	client := s.from(0)
	bearer := weirtest.Bearer(t, client, siteURL, "web")
	checks := s.agent.Metric("weir_requests_total")
	for left := 4; left >= 0; left-- {
		reply := weirtest.Do(t, client, "POST", siteURL+"/track/v1?redirect=/track/v2", "", "Authorization", bearer)
		if seen := arrived(t, reply, "acme/web"); seen.Target != "/track/v2" || !strings.Contains(reply.Header.Get("RateLimit"), fmt.Sprintf(";r=%d;", left)) {
			t.Errorf("%s was served with %v", seen.Target, reply.Header)
		}
	}
	if checks = s.agent.Metric("weir_requests_total") - checks; checks != 5 {
		t.Errorf("5 requests were checked %v times", checks)
	}
	expectWait(t, weirtest.Do(t, client, "POST", siteURL+"/track/label.png", "", "Authorization", bearer), 429, "track-hourly")
}

func TestInteropRunTaskNeedsAProxyThatSendsTheBody(t *testing.T) {
	for name, front := range proxies {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, launchPolicy(t)+"addresses: {trusted_proxies: [127.0.0.1]}", recipeFlags(front.recipes[0])...)
			s.startProxy(front, withBodies)
			launch := func(count int) weirtest.Reply {
				body := runTask(count)
				return weirtest.Do(t, s.from(0), "POST", siteURL+"/", body, signed(siteURL, body)...)
			}
			if name == "nginx" || name == "caddy" {
				expect(t, launch(1), 400, "did not send weir the request's whole body")
				return
			}
			arrived(t, launch(10), "client:example-ci/client:example-ci")
			expect(t, launch(3), 400, "ThrottlingException")
			expect(t, launch(2), 200)
		})
	}
}
