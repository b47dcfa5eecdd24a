//go:build bench

package speed_test

import (
	"fmt"
	"net/http"
	"os/exec"
	"slices"
	"testing"
	"time"

	"weir/cmd/weir/weirtest"
	"weir/userspace/fleet/fleettest"
	"weir/userspace/lab/labtest"
)

const (
	ample = 1_000_000_000          // a max that no run reaches
	round = 500 * time.Millisecond // the time between two syncs of the state
)

var projectCounts = []int{1, 100_000}

// contender is a server under a load, and what has been measured of it.
type contender struct {
	load
	name   string
	pids   []int
	status int
	strays int // answers of another status that a run may have

	rates, busy labtest.Samples
}

func (b *bench) peer(name string, request template, status int, config string, args []string) *contender {
	c := &contender{name: name, status: status, load: load{b, b.newAddress(), inFlight, request.http1, 1}}
	c.pids = []int{b.serve(b.serverCore, c.address.String(), config, args...)}
	return c
}

// door starts an agent with one front door, and charges each project once.
func (b *bench) door(name, flag string, speak func() speaker, projects int, config string, more ...string) *contender {
	c := &contender{name: fmt.Sprintf("%s, %d", name, projects), status: http.StatusOK, load: load{b, b.newAddress(), inFlight, speak, projects}}
	if flag == "--envoy-listen" {
		c.connections = 4 // Envoy keeps one for each of its workers
	}
	agent := b.weir(projects, config, append(more, flag, c.address.String())...)
	if slices.Contains(more, "--store") {
		weirtest.Eventually(b.t, "the agent has joined", func() bool { return agent.Metric("weir_fleet_connected") == 1 })
		b.t.Cleanup(func() {
			if decided := agent.Metric("weir_fleet_decisions_total", `by="outage"`); decided > 0 {
				fmt.Printf("%s: %v decisions were made without the store\n", c.name, decided)
			}
		})
	}
	c.pids = []int{agent.Cmd.Process.Pid}
	c.run(0, 0, true)
	return c
}

func (c *contender) cpu() (spent time.Duration) {
	for _, pid := range c.pids {
		spent += labtest.CPU(c.t, pid)
	}
	return spent
}

func (c *contender) measure(span time.Duration, rate float64) result {
	r := c.run(span, rate, false)
	if r.answers-r.statuses[c.status] > c.strays {
		c.t.Fatalf("%s answered %v, want only %d", c.name, r.statuses, c.status)
	}
	return r
}

// topRate is in thousands of requests a second.
func (c *contender) topRate() float64 {
	before := c.cpu()
	r := c.measure(round, 0)
	c.rates = append(c.rates, float64(r.answers)/r.took.Seconds()/1000)
	c.busy = append(c.busy, (c.cpu()-before).Seconds()/r.took.Seconds())
	return c.rates[len(c.rates)-1]
}

func (c *contender) against(peer *contender, target labtest.Target) {
	labtest.Compare(15, c.topRate, peer.topRate).Print(c.name, "%.1f", target)
}

func printLatencies(all ...*contender) {
	const row = "%-44s %-22s %-22s %s\n"
	fmt.Printf("\n"+row, "At half of the top rate, µs", "p50", "p99", "core busy at the top rate")
	for _, c := range all {
		var p50, p99 labtest.Samples
		for range labtest.Rounds(5) {
			latencies := c.measure(round, c.rates.Median()*1000/2).latencies
			p50, p99 = append(p50, latencies.Median()), append(p99, latencies.Quantile(0.99))
		}
		fmt.Printf(row, "  "+c.name, p50.Format("%.0f"), p99.Format("%.0f"), fmt.Sprintf("%.0f%%", 100*c.busy.Median()))
	}
}

// besideRefusals compares one kind of check, for each number of projects, with nginx's refusals.
func besideRefusals(t *testing.T, target float64, start func(b *bench, projects int) *contender) {
	b := newBench(t)
	config, args := nginx("limit_req zone=strict; limit_req_status 429; empty_gif;")
	peer := b.peer("nginx limit_req, refusing", checkRequest, http.StatusTooManyRequests, config, args)
	peer.strays = 1 // its lowest rate is one a minute
	labtest.Heading("Thousands a second, by projects", "weir", "nginx refusing")
	var all []*contender
	for _, projects := range projectCounts {
		all = append(all, start(b, projects))
		all[len(all)-1].against(peer, labtest.AtLeast(target))
	}
	printLatencies(append(all, peer)...)
}

func TestSpeedOfChecksThatAdmit(t *testing.T) {
	besideRefusals(t, 0.85, func(b *bench, projects int) *contender {
		return b.door("check, admitting", "--check-listen", checkRequest.http1, projects, preset(t, ample))
	})
}

func TestSpeedOfChecksThatRefuse(t *testing.T) {
	besideRefusals(t, 0.85, func(b *bench, projects int) *contender {
		c := b.door("check, refusing", "--check-listen", checkRequest.http1, projects, preset(t, 1))
		c.status = http.StatusTooManyRequests
		return c
	})
}

func TestSpeedOfEnvoyChecks(t *testing.T) {
	besideRefusals(t, 0.2, func(b *bench, projects int) *contender {
		return b.door("Envoy gRPC", "--envoy-listen", newEnvoy, projects, preset(t, ample))
	})
}

func TestSpeedOfChecksOnValkey(t *testing.T) {
	besideRefusals(t, 0.25, func(b *bench, projects int) *contender {
		valkey := fleettest.Site{Program: fleettest.Valkey, Host: b.host}.Start(t, "appendonly yes")
		b.must(exec.Command("taskset", "-apc", fmt.Sprint(b.serverCore), fmt.Sprint(valkey.PID())).Run())
		c := b.door("check on Valkey", "--check-listen", checkRequest.http1, projects, preset(t, ample), "--store", valkey.URL())
		c.pids = append(c.pids, valkey.PID())
		return c
	})
}

func TestSpeedOfTheProxy(t *testing.T) {
	b := newBench(t)
	config, args := nginx(`default_type application/json; return 200 '{"status":"ok"}';`)
	b.serve(b.clientCore, upstream, config, args...)
	var all []*contender
	for _, projects := range projectCounts {
		all = append(all, b.door("proxy", "--listen", apiRequest.http1, projects, preset(t, ample), "--upstream", "http://"+upstream))
	}
	for _, rival := range []struct {
		name   string
		target labtest.Target
		setUp  func() (string, []string)
	}{
		{"Traefik rateLimit", labtest.AtLeast(1.3), traefik},
		{"bare ReverseProxy", labtest.AtLeast(0.9), bareProxy},
		{"nginx limit_req", labtest.NoTarget, func() (string, []string) {
			return nginx(`limit_req zone=ample burst=1000000 nodelay; proxy_pass http://api; proxy_http_version 1.1; proxy_set_header Connection "";`)
		}},
		{"HAProxy stick table", labtest.NoTarget, haproxy},
	} {
		config, args := rival.setUp()
		peer := b.peer(rival.name, apiRequest, http.StatusOK, config, args)
		labtest.Heading("Thousands a second, by projects", "weir", rival.name)
		for _, c := range all[:len(projectCounts)] {
			c.against(peer, rival.target)
		}
		all = append(all, peer)
	}
	printLatencies(all...)
}
