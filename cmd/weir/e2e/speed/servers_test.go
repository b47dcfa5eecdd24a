//go:build bench

// Package speed_test measures the agent beside its peers. scripts/bench-agent.sh runs it. It fails on a wrong answer,
// never on speed.
package speed_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"weir/cmd/weir/weirtest"
	"weir/userspace/clock"
	"weir/userspace/identity"
	"weir/userspace/lab"
	"weir/userspace/lab/labtest"
	"weir/userspace/store"
)

const upstream = "127.0.0.1:9000"

func TestMain(m *testing.M) {
	if address := os.Getenv("BARE_PROXY"); address != "" {
		bare := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: upstream})
		bare.Transport = &http.Transport{MaxIdleConnsPerHost: 1024}
		log.Fatal(http.ListenAndServe(address, bare))
	}
	weirtest.Main(m)
}

// bench is a host with no route out. Servers under test get one core; the load and the upstream get another.
type bench struct {
	t                      *testing.T
	host                   *lab.Host
	serverCore, clientCore int
	ports                  uint16
}

func newBench(t *testing.T) *bench {
	cores := labtest.Cores(t)
	b := &bench{t: t, serverCore: cores[0], clientCore: cores[len(cores)-1]}
	var err error
	b.host, err = labtest.New(t).AddHost()
	b.must(err)
	return b
}

func (b *bench) must(err error) {
	if err != nil {
		b.t.Helper()
		b.t.Fatal(err)
	}
}

func (b *bench) newAddress() netip.AddrPort {
	b.ports++
	return netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), 8000+b.ports)
}

func (b *bench) startOn(core int, command *exec.Cmd) (err error) {
	command.Args = append([]string{"taskset", "-c", fmt.Sprint(core), command.Path}, command.Args[1:]...)
	if command.Path, err = exec.LookPath("taskset"); err != nil {
		return err
	}
	return b.host.Start(command)
}

// serve runs a peer in a folder that holds its configuration, as config.yaml, until the test ends.
func (b *bench) serve(core int, address, config string, args ...string) (pid int) {
	command, output := exec.Command(args[0], args[1:]...), new(strings.Builder)
	command.Dir = filepath.Dir(weirtest.Write(b.t, "config.yaml", strings.ReplaceAll(config, "ADDRESS", address)))
	command.Env, command.Stdout, command.Stderr = []string{"BARE_PROXY=" + address}, output, output
	b.must(b.startOn(core, command))
	b.t.Cleanup(func() {
		_ = command.Process.Kill()
		if _ = command.Wait(); b.t.Failed() {
			b.t.Logf("%s said:\n%s", args[0], output)
		}
	})
	client := &http.Client{Transport: &http.Transport{DialContext: b.host.DialContext, DisableKeepAlives: true}}
	weirtest.Eventually(b.t, args[0]+" serves", func() bool {
		reply, _ := weirtest.Try(client, "GET", "http://"+address+track, "")
		return reply.Status == http.StatusOK
	})
	return command.Process.Pid
}

func nginx(location string) (config string, args []string) {
	return `daemon off; master_process off; pid nginx.pid; error_log stderr crit;
events { worker_connections 4096; }
http {
	access_log off; keepalive_requests 1000000000;
	client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
	limit_req_zone $binary_remote_addr zone=strict:1m rate=1r/m;
	limit_req_zone $binary_remote_addr zone=ample:1m rate=1000000r/s;
	upstream api { server ` + upstream + `; keepalive 128; keepalive_requests 1000000000; }
	server { listen ADDRESS; location / { ` + location + ` } }
}`, []string{"/usr/sbin/nginx", "-e", "stderr", "-p", ".", "-c", "config.yaml"}
}

func haproxy() (config string, args []string) {
	return `global
	nbthread 1
	maxconn 1024
defaults
	mode http
	http-reuse always
	timeout connect 1m
	timeout client 1m
	timeout server 1m
listen api
	bind ADDRESS
	stick-table type ip size 1k expire 1m store http_req_rate(10s)
	http-request track-sc0 src
	http-request deny deny_status 429 if { sc_http_req_rate(0) gt 1000000000 }
	server api ` + upstream + "\n", []string{"/usr/sbin/haproxy", "-db", "-f", "config.yaml"}
}

// traefik finds its static and its dynamic configuration in the one file.
func traefik() (config string, args []string) {
	return `global: {checkNewVersion: false, sendAnonymousUsage: false}
entryPoints: {api: {address: "ADDRESS"}}
providers: {file: {filename: config.yaml}}
http:
  routers: {api: {rule: "PathPrefix(` + "`/`" + `)", service: api, middlewares: [rate]}}
  middlewares: {rate: {rateLimit: {average: 1000000, burst: 1000000}}}
  services: {api: {loadBalancer: {servers: [{url: "http://` + upstream + `"}]}}}
`, []string{weirtest.Tool("traefik", "traefik"), "--configFile", "config.yaml"}
}

func bareProxy() (config string, args []string) {
	self, _ := os.Executable()
	return "", []string{self}
}

// preset is the FedEx policy with each limit's max replaced.
func preset(t *testing.T, most int64) string {
	text, err := os.ReadFile(weirtest.Repository("configs/fedex.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	to := fmt.Sprint("max: ", most, ",")
	return weirtest.Write(t, "fedex.yaml", strings.NewReplacer("max: 500000,", to, "max: 100000,", to, "max: 1400,", to).Replace(string(text)))
}

// openState returns a state in dir, with its clock.
func openState(t *testing.T, dir string) (*store.Local, *clock.Live) {
	machine, err := store.ThisMachine()
	if err != nil {
		t.Fatal(err)
	}
	state, err := store.Open(dir, machine)
	if err != nil {
		t.Fatal(err)
	}
	return state, clock.NewLive(state.Origin())
}

func clientOf(project int) string { return fmt.Sprintf("client-%07d", project) }

// weir starts an agent that has learned a token for each project.
func (b *bench) weir(projects int, config string, args ...string) *weirtest.Agent {
	dir := b.t.TempDir()
	state, live := openState(b.t, dir)
	for project := range projects {
		b.must(state.Learn(live.Now(), identity.Hash(tokenOf(project)), clientOf(project), time.Hour, 1))
	}
	b.must(state.Close())
	agent := weirtest.StartWith(b.t, func(command *exec.Cmd) error { return b.startOn(b.serverCore, command) },
		append(args, "--config", config, "--state-dir", dir)...)
	agent.Client.Transport = &http.Transport{DialContext: b.host.DialContext}
	return agent
}
