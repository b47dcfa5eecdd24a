//go:build interop

package fleet_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"

	"weir/cmd/weir/weirtest"
	"weir/userspace/fleet/fleettest"
	"weir/userspace/lab"
	"weir/userspace/lab/labtest"
	"weir/userspace/sample"
)

const size = 3

// rig is three edges, each with XDP, between a client host and a store host. One sample API answers behind all.
type rig struct {
	t       testing.TB
	client  *lab.Host
	site    fleettest.Site
	edges   []*edge
	reached atomic.Int64 // API calls that the upstream got
	clients map[int]*http.Client
}

type edge struct {
	*weirtest.Agent
	host   *lab.Host
	cable  *lab.Cable // to the store
	ip     string
	config string
	flags  []string
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func end(host *lab.Host, name string, addresses ...string) lab.End {
	end := lab.End{Host: host, Name: name}
	for _, address := range addresses {
		end.Addresses = append(end.Addresses, netip.MustParsePrefix(address+"/24"))
	}
	return end
}

func newRig(t testing.TB, program fleettest.Program) *rig {
	network := labtest.New(t)
	front, back := must(network.AddSwitch()), must(network.AddSwitch())
	r := &rig{t: t, client: must(network.AddHost()), clients: map[int]*http.Client{}}
	r.site = fleettest.Site{Program: program, Host: must(network.AddHost()), IP: "192.0.2.100"}
	must(front.Plug(end(r.client, "client0", address(0), address(1), address(2), address(3))))
	must(back.Plug(end(r.site.Host, "store0", r.site.IP)))

	api := sample.NewFedEx()
	upstream := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.URL.Path == trackPath {
			r.reached.Add(1)
		}
		api.ServeHTTP(w, request)
	})}
	t.Cleanup(func() { upstream.Close() })
	for n := range size {
		e := &edge{host: must(network.AddHost()), ip: fmt.Sprint("198.51.100.", n+1), config: weirtest.Write(t, "policy.yaml", policy(patient))}
		must(front.Plug(end(e.host, "edge0", e.ip)))
		e.cable = must(back.Plug(end(e.host, "back0", fmt.Sprint("192.0.2.", n+1))))
		for _, where := range []string{"127.0.0.1:9000", ":8080"} {
			listener := must(e.host.Listen("tcp", where))
			go func() { _ = upstream.Serve(listener) }()
		}
		e.flags = []string{
			"--config", e.config, "--state-dir", t.TempDir(), "--pin-dir", labtest.PinDir(t), "--interface", "edge0",
			"--listen", ":80", "--upstream", "http://127.0.0.1:9000",
		}
		r.edges = append(r.edges, e)
	}
	return r
}

// address is the client host's nth.
func address(n int) string { return lab.Client4(n).String() }

func (r *rig) clientWith(dial lab.DialFunc) *http.Client {
	transport := &http.Transport{DialContext: dial, MaxIdleConnsPerHost: 2000}
	r.t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: 3 * weirtest.Patience}
}

func (r *rig) from(n int) *http.Client {
	if r.clients[n] == nil {
		r.clients[n] = r.clientWith(r.client.DialFrom(lab.Client4(n)))
	}
	return r.clients[n]
}

func (r *rig) start(e *edge) {
	e.Agent = weirtest.StartWith(r.t, e.host.Start, e.flags...)
	e.Client = r.clientWith(e.host.DialContext)
}

func (r *rig) join(url string) {
	for _, e := range r.edges {
		e.flags = append(e.flags, "--store", url)
		r.start(e)
	}
	r.awaitHealed(0)
	r.awaitAll("weir_fleet_nodes", size)
}

func (r *rig) awaitAll(metric string, want float64, labels ...string) {
	r.t.Helper()
	for n, e := range r.edges {
		weirtest.Eventually(r.t, fmt.Sprint("edge ", n, " has ", metric, labels, " ", want), func() bool { return e.Metric(metric, labels...) == want })
	}
}

// awaitHealed waits until every edge has had so many outages, is connected, and has reported what it admitted.
func (r *rig) awaitHealed(outages float64) {
	r.t.Helper()
	for _, e := range r.edges {
		weirtest.Eventually(r.t, "the edge notices", func() bool { return e.Metric("weir_fleet_outages_total") >= outages })
	}
	r.awaitAll("weir_store_healthy", 1)
	r.awaitAll("weir_fleet_unreported_counters", 0)
}

func (e *edge) url() string { return "http://" + e.ip }

func (r *rig) use(e *edge, fleet string) {
	reloads := len(e.Logged("policy reloaded"))
	weirtest.Rewrite(r.t, e.config, policy(fleet))
	e.AwaitLog("policy reloaded", reloads+1)
}

func (r *rig) bearer(client string) string {
	return weirtest.Bearer(r.t, r.from(0), r.edges[0].url(), client)
}

// send has callers share API calls, which go to the edges in turn, and returns how many were admitted. All others
// must be throttled.
func (r *rig) send(bearer string, requests, callers int, to ...*edge) int {
	r.t.Helper()
	var sent, admitted atomic.Int64
	var group sync.WaitGroup
	client := r.from(0)
	for range callers {
		group.Go(func() {
			for n := int(sent.Add(1)) - 1; n < requests; n = int(sent.Add(1)) - 1 {
				reply, err := weirtest.Try(client, http.MethodPost, to[n%len(to)].url()+trackPath, "{}", "Authorization", bearer)
				if reply.Status == http.StatusOK {
					admitted.Add(1)
				} else if reply.Status != http.StatusTooManyRequests {
					r.t.Errorf("request %d: %d %s %v", n, reply.Status, reply.Body, err)
					return
				}
			}
		})
	}
	group.Wait()
	return int(admitted.Load())
}

func (r *rig) command(e *edge, args ...string) string {
	r.t.Helper()
	return weirtest.Output(r.t, append(args, "--state-dir", e.StateDir)...)
}

// expectUsed reads both of a client's limits through every edge.
func (r *rig) expectUsed(client string, want int) {
	r.t.Helper()
	for _, e := range r.edges {
		var rows []struct{ Used int }
		err := json.Unmarshal([]byte(r.command(e, "usage", "--client", client, "--output", "json")), &rows)
		if err != nil || len(rows) != 2 || rows[0].Used != want || rows[1].Used != want {
			r.t.Fatalf("usage is %+v, want %d; %v", rows, want, err)
		}
	}
}
