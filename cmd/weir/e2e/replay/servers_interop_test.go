//go:build interop

package replay_test

import (
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"weir/cmd/weir/weirtest"
)

const serverPolicy = `
version: 1
identity: {api_key: {keys: {ann: [f52fbd32b2b3b86ff88ef6c490628285f482af15ddcb29541f94bcf526a3f6c7]}}} # of hunter2
token_service: {routes: [POST /oauth/token], thresholds: {burst: {max: 4, per: 1h}}}
public: [GET /health]
capabilities: {track: [/track/*]}
limits: {track-daily: {by: [org], only: [track], quota: {max: 3, per: day}}}
addresses: {trusted_proxies: [127.0.0.1]}
`

// server is a real one. PORT stands for its port, and logs has the --client for each file that it writes.
type server struct {
	program, file, config string
	args                  []string
	logs                  map[string][]string
}

var servers = map[string]server{
	"nginx": {
		program: "/usr/sbin/nginx", file: "nginx.conf", args: []string{"-e", "stderr", "-p", ".", "-c", "nginx.conf"},
		logs: map[string][]string{"main.log": {"", "extra2"}, "json.log": {"", "http_x_api_key"}},
		config: `daemon off; master_process off; pid nginx.pid; events {}
http {
	client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
	log_format main '$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent "$http_referer" '
		'"$http_user_agent" "$http_x_forwarded_for" "$http_x_api_key"';
	log_format json escape=json '{"msec":$msec,"remote_addr":"$remote_addr","remote_user":"$remote_user","request":"$request",'
		'"status":$status,"http_user_agent":"$http_user_agent","http_x_forwarded_for":"$http_x_forwarded_for","http_x_api_key":"$http_x_api_key"}';
	access_log main.log main; access_log json.log json; access_log combined.log combined;
	server { listen 127.0.0.1:PORT; return 200; }
}`,
	},
	"caddy": {
		program: weirtest.Tool("caddy", "caddy"), file: "Caddyfile", args: []string{"run", "--config", "Caddyfile"},
		logs: map[string][]string{"access.log": {"request.headers.X-Api-Key"}},
		config: `{
	admin off
	auto_https off
}
:PORT {
	bind 127.0.0.1
	log {
		output file access.log
	}
	respond 200
}`,
	},
	"traefik": {
		program: weirtest.Tool("traefik", "traefik"), file: "config.yaml", logs: map[string][]string{"access.log": {"request_X-Api-Key"}},
		args: []string{
			"--global.checkNewVersion=false", "--global.sendAnonymousUsage=false", "--entryPoints.web.address=127.0.0.1:PORT",
			"--entryPoints.web.forwardedHeaders.trustedIPs=127.0.0.1", "--accessLog.filePath=access.log", "--accessLog.format=json",
			"--accessLog.fields.headers.defaultMode=keep", "--accessLog.addInternals=true",
			"--ping.manualRouting=true", "--providers.file.filename=config.yaml",
		},
		config: "http: {routers: {all: {rule: 'PathPrefix(`/`)', service: ping@internal}}}",
	},
}

// start returns the server's address, and a function that stops it.
func (s server) start(t *testing.T, dir string) (string, func()) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	address := listener.Addr().String()
	listener.Close()
	fill := strings.NewReplacer("127.0.0.1:PORT", address, ":PORT", address[strings.IndexByte(address, ':'):]).Replace
	weirtest.Rewrite(t, filepath.Join(dir, s.file), fill(s.config))
	command, output := exec.Command(s.program, strings.Fields(fill(strings.Join(s.args, " ")))...), new(strings.Builder)
	command.Dir, command.Env, command.Stdout, command.Stderr = dir, []string{"HOME=" + dir, "TZ=Asia/Kolkata"}, output, output
	must(0, command.Start())
	stop := func() {
		_ = command.Process.Signal(syscall.SIGTERM)
		_ = command.Wait()
	}
	t.Cleanup(func() {
		if stop(); t.Failed() {
			t.Logf("%s said:\n%s", s.program, output)
		}
	})
	weirtest.Eventually(t, "the server answers", func() bool {
		reply, _ := weirtest.Try(http.DefaultClient, "GET", "http://"+address+"/health", "")
		return reply.Status == http.StatusOK
	})
	return address, stop
}

func TestInteropRealServersLogsReplay(t *testing.T) {
	rules := weirtest.Write(t, "policy.yaml", serverPolicy)
	for name, server := range servers {
		t.Run(name, func(t *testing.T) {
			weirtest.AvoidMidnight()
			dir := t.TempDir()
			address, stop := server.start(t, dir)
			send := func(count int, method, path string, headers ...string) {
				for range count {
					weirtest.Do(t, http.DefaultClient, method, "http://"+address+path, "", append(headers, "User-Agent", "a \"quoted\\\" ] \"agent é\xff")...)
				}
			}
			ann := []string{"X-Api-Key", "hunter2", "Authorization", "Basic " + base64.StdEncoding.EncodeToString([]byte("Ann:hunter2"))}
			send(4, "GET", "/track/1?key=hunter2", ann...)
			send(2, "GET", `//Track/%32;a="b"`, ann...)
			send(5, "POST", "/rates", ann...)
			send(6, "POST", "/oauth/token", "X-Forwarded-For", "192.0.2.99, 192.0.2.1")
			send(4, "POST", "/oauth/token", "X-Forwarded-For", "2001:db8::1")
			send(1, "GET", "/rates")
			_, _ = weirtest.Try(http.DefaultClient, "GET", "https://"+address, "") // TLS on the plain port
			stop()

			want := "[{client:ann  throttle track-daily 3} { 192.0.2.1 penalty burst 2} { 127.0.0.1 unauthenticated  1}]"
			for log, clients := range server.logs {
				text := string(must(os.ReadFile(filepath.Join(dir, log))))
				for _, client := range clients {
					got := summarise(t, "--config", rules, "--client", client, filepath.Join(dir, log))
					if got.Requests != 22+strings.Count(text, "/health") || got.refusals() != want || strings.Contains(fmt.Sprint(got), "hunter2") {
						t.Errorf("%s, client %q: %+v\n%s", log, client, got, text)
					}
				}
			}
			if name == "nginx" { // its default format has no X-Forwarded-For, so the token requests are all the proxy's
				want = "[{ 127.0.0.1 penalty burst 6} {client:ann  throttle track-daily 3} { 127.0.0.1 unauthenticated  1}]"
				if got := summarise(t, "--config", rules, filepath.Join(dir, "combined.log")); got.Requests != 23 || got.refusals() != want {
					t.Errorf("combined.log: %+v", got)
				}
			}
		})
	}
}
