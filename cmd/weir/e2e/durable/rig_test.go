// Package durable_test kills, reloads and overloads the agent, and checks that it loses nothing.
package durable_test

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"weir/cmd/weir/weirtest"
	"weir/userspace/sample"
)

func TestMain(m *testing.M) { weirtest.Main(m) }

const track = "/track/v1/trackingnumbers"

func policyText(quota int64) string {
	return fmt.Sprintf(`version: 1
identity: {oauth: {}, api_key: {keys: {acme: %x}}}
token_service: {routes: [POST /oauth/token], thresholds: {burst: {max: 14, per: 1h}}}
limits:
  daily: {by: [org], quota: {max: %d, per: day}}
  rate: {by: [project], window: {max: 1000000000, per: 1h}}
`, sha256.Sum256([]byte("key")), quota)
}

// site is what outlives an agent: its upstream, policy and state.
type site struct {
	t                       *testing.T
	api                     *sample.FedEx
	upstream, config, state string
	agent                   *weirtest.Agent
	base                    atomic.Pointer[string]
}

func newSite(t *testing.T, quota int64) *site {
	api := sample.NewFedEx()
	upstream := httptest.NewServer(api)
	t.Cleanup(upstream.Close)
	return &site{t: t, api: api, upstream: upstream.URL, config: weirtest.Write(t, "policy.yaml", policyText(quota)), state: t.TempDir()}
}

func (s *site) args() []string {
	return []string{"--config", s.config, "--state-dir", s.state, "--upstream", s.upstream, "--listen", "127.0.0.1:0"}
}

func (s *site) start() {
	s.t.Helper()
	s.use(weirtest.Start(s.t, s.args()...))
}

func (s *site) use(agent *weirtest.Agent) {
	s.agent = agent
	s.base.Store(new(agent.URL("proxy")))
}

func (s *site) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// socket holds a listening socket as systemd does. The returned function starts an agent on it.
func (s *site) socket() (start func()) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	s.must(err)
	defer listener.Close()
	file, err := listener.File()
	s.must(err)
	s.t.Cleanup(func() { file.Close() })
	return func() {
		s.use(weirtest.StartWith(s.t, func(command *exec.Cmd) error {
			command.Path, command.Args = "/bin/sh", append([]string{"sh", "-c", `LISTEN_PID=$$ exec "$@"`, "sh"}, command.Args...)
			command.Env, command.ExtraFiles = append(command.Env, "LISTEN_FDS=1", "LISTEN_FDNAMES=proxy"), []*os.File{file}
			return command.Start()
		}, append(s.args(), "--listen", "systemd:proxy")...))
	}
}

func (s *site) call(client *http.Client) (weirtest.Reply, error) {
	return weirtest.Try(client, "POST", *s.base.Load()+track, "{}", "X-Api-Key", "key")
}

func (s *site) expect(count, status int) {
	s.t.Helper()
	for i := range count {
		if reply, err := s.call(s.agent.Client); reply.Status != status {
			s.t.Fatalf("request %d: got %+v, %v, want %d", i+1, reply, err, status)
		}
	}
}

// used returns the sum of a limit's counters.
func (s *site) used(limit string) (used int64) {
	s.t.Helper()
	var rows []struct {
		Limit string
		Used  int64
	}
	s.must(json.Unmarshal([]byte(weirtest.Output(s.t, "usage", "--state-dir", s.state, "--output", "json")), &rows))
	for _, row := range rows {
		if row.Limit == limit {
			used += row.Used
		}
	}
	return used
}

// load is clients that each have one request in flight.
type load struct {
	admitted, throttled, failed atomic.Int64
	firstFailure                atomic.Pointer[string]
	stop                        func()
}

const clients = 8

func (s *site) load() *load {
	l := new(load)
	ctx, cancel := context.WithCancel(s.t.Context())
	var running sync.WaitGroup
	l.stop = func() { cancel(); running.Wait() }
	s.t.Cleanup(l.stop)
	for range clients {
		running.Go(func() {
			client := &http.Client{Transport: new(http.Transport), Timeout: weirtest.Patience}
			defer client.CloseIdleConnections()
			for ctx.Err() == nil {
				switch reply, err := s.call(client); {
				case err == nil && reply.Status == http.StatusOK:
					l.admitted.Add(1)
				case err == nil && reply.Status == http.StatusTooManyRequests:
					l.throttled.Add(1)
				default:
					l.failed.Add(1)
					l.firstFailure.CompareAndSwap(nil, new(fmt.Sprint(reply, err)))
					time.Sleep(5 * time.Millisecond)
				}
			}
		})
	}
	return l
}

// await waits until count more requests are answered.
func (l *load) await(t *testing.T, count int64) {
	t.Helper()
	answered := func() int64 { return l.admitted.Load() + l.throttled.Load() }
	goal := answered() + count
	weirtest.Eventually(t, "requests are answered", func() bool { return answered() >= goal })
}
