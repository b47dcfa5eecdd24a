//go:build soak

package durable_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"weir/cmd/weir/weirtest"
	"weir/userspace/lab"
	"weir/userspace/lab/labtest"
)

// mix is the soak's traffic, each kind from an address of its own and at a bounded pace.
type mix struct {
	*site
	pair    *lab.Pair
	ctx     context.Context
	running sync.WaitGroup
	mu      sync.Mutex
	tally   map[string]int // by kind and status; 0 is no answer
}

const soakBase = "http://198.51.100.1:8080"

func (m *mix) send(kind string, from int, pause time.Duration, transport *http.Transport, request func(*http.Client) (weirtest.Reply, error)) {
	transport.DialContext = m.pair.Client.DialFrom(lab.Client4(from))
	client := &http.Client{Transport: transport, Timeout: 2 * time.Second}
	m.running.Go(func() {
		defer client.CloseIdleConnections()
		for ; m.ctx.Err() == nil; time.Sleep(pause) {
			reply, _ := request(client)
			m.mu.Lock()
			m.tally[fmt.Sprint(kind, " ", reply.Status)]++
			m.mu.Unlock()
		}
	})
}

func (m *mix) start() {
	api := func(headers ...string) func(*http.Client) (weirtest.Reply, error) {
		return func(client *http.Client) (weirtest.Reply, error) {
			return weirtest.Try(client, "POST", soakBase+track, "{}", headers...)
		}
	}
	askToken := func(client *http.Client) (weirtest.Reply, error) {
		return weirtest.Try(client, "POST", soakBase+"/oauth/token", fmt.Sprint("client_id=project-", rand.IntN(1000)),
			"Content-Type", "application/x-www-form-urlencoded")
	}
	var token atomic.Value
	token.Store("")
	h2 := &http.Transport{Protocols: new(http.Protocols)}
	h2.Protocols.SetUnencryptedHTTP2(true)
	m.send("keyed", 1, time.Millisecond, new(http.Transport), api("X-Api-Key", "key"))
	m.send("keyed", 2, time.Millisecond, h2, api("X-Api-Key", "key"))
	m.send("keyed", 3, 5*time.Millisecond, &http.Transport{DisableKeepAlives: true}, api("X-Api-Key", "key"))
	m.send("anonymous", 4, 2*time.Millisecond, new(http.Transport), api())
	m.send("token", 0, 50*time.Millisecond, new(http.Transport), func(client *http.Client) (weirtest.Reply, error) {
		reply, err := askToken(client)
		if _, rest, found := strings.Cut(reply.Body, `"access_token":"`); found {
			token.Store(rest[:strings.IndexByte(rest, '"')])
		}
		return reply, err
	})
	m.send("bearer", 5, time.Millisecond, new(http.Transport), func(client *http.Client) (weirtest.Reply, error) {
		return api("Authorization", fmt.Sprint("Bearer ", token.Load()))(client)
	})
	for range 64 {
		m.send("flood", 6, 10*time.Millisecond, new(http.Transport), askToken)
	}
}

// TestSoak kills the agent throughout the first fifth of its time, and then watches one agent for growth.
func TestSoak(t *testing.T) {
	span := 10 * time.Minute
	if testing.Short() {
		span = 40 * time.Second
	}
	if time.Until(time.Now().Truncate(24*time.Hour).Add(24*time.Hour)) < span+3*time.Minute {
		time.Sleep(span + 3*time.Minute) // the daily count must not reset on the way
	}
	s, pair, pins := newSite(t, 0), labtest.Pair(t), labtest.PinDir(t)
	listener, err := pair.Edge.Listen("tcp", "127.0.0.1:0")
	s.must(err)
	upstream := &http.Server{Handler: s.api}
	go func() { _ = upstream.Serve(listener) }()
	defer upstream.Close()
	edit := func(version int64) {
		weirtest.Rewrite(t, s.config, policyText(1e9+version)+"  tight: {by: [project], window: {max: 400, per: 1s}}\n"+
			fmt.Sprintf("addresses: {allow: [%s], block: [192.0.2.%d]}\n", lab.Client4(0), version%256))
	}
	start := func() {
		s.agent = weirtest.StartWith(t, pair.Edge.Start, append(s.args(), "--listen", ":8080", "--upstream", "http://"+listener.Addr().String(),
			"--interface", lab.EdgeInterface, "--pin-dir", pins, "--decision-log", os.DevNull)...)
		s.agent.Client.Transport = &http.Transport{DialContext: pair.Edge.DialContext}
	}
	edit(0)
	start()
	ctx, stop := context.WithCancel(t.Context())
	traffic := &mix{site: s, pair: pair, ctx: ctx, tally: map[string]int{}}
	traffic.start()
	defer func() { stop(); traffic.running.Wait() }()

	gauges := []struct {
		name  string
		slack float64
		read  func() float64
		seen  []float64
	}{
		{name: "memory, MiB", slack: 16, read: func() float64 { return s.agent.Memory("VmRSS") }},
		{name: "descriptors", slack: 32, read: func() float64 { return s.agent.Metric("process_open_fds") }},
		{name: "goroutines", slack: 64, read: func() float64 { return s.agent.Metric("go_goroutines") }},
	}
	var kills, reloads int64
	for began := time.Now(); time.Since(began) < span; reloads++ {
		time.Sleep(time.Duration(rand.IntN(2000)) * time.Millisecond)
		if edit(reloads); !s.agent.Reload() {
			t.Fatal("a reload failed")
		}
		if time.Since(began) < span/5 || kills == 0 {
			s.agent.Kill()
			kills++
			start()
			continue
		}
		for i := range gauges {
			gauges[i].seen = append(gauges[i].seen, gauges[i].read())
		}
	}
	stop()
	traffic.running.Wait()

	for _, gauge := range gauges {
		var quarters [4]float64
		for i := range quarters {
			quarters[i] = labtest.Samples(gauge.seen[i*len(gauge.seen)/4 : (i+1)*len(gauge.seen)/4]).Median()
		}
		if t.Logf("%s, the median of each quarter: %.0f", gauge.name, quarters); quarters[3] > quarters[1]+gauge.slack {
			t.Errorf("%s grew", gauge.name)
		}
	}
	served, used, dropped := s.api.Served(), s.used("daily"), s.agent.Metric("weir_xdp_packets_total", `action="drop"`)
	t.Logf("%d kills, %d reloads; %d served, %d charged; %.0f packets dropped; answers: %v", kills, reloads, served, used, dropped, traffic.tally)
	unanswered := int64(traffic.tally["keyed 0"] + traffic.tally["bearer 0"])
	if used < served || used > served+unanswered || dropped == 0 || traffic.tally["flood 200"] > 14 || traffic.tally["anonymous 200"] > 0 {
		t.Error("the counts are wrong")
	}
}
