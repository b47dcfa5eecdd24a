package check_test

import (
	"bytes"
	"context"
	"log/slog"
	"net"
	"testing"

	"weir/userspace/check"
	"weir/userspace/clock"
	"weir/userspace/engine"
	"weir/userspace/gate"
	"weir/userspace/identity"
	"weir/userspace/policy"
	"weir/userspace/store"
)

const twoTenants = `
version: 1
dialect: fedex
identity:
  header: {client: X-Weir-Client}
limits:
  daily: {by: [org], quota: {max: 1000000000, per: day}}
  rate: {by: [project], window: {max: 1000000000, per: 1h}}
organizations:
  spent:
    overrides: {rate: {max: 1}}
    projects: {web: {clients: [spent]}}
`

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestChecksAllocateNothing(t *testing.T) {
	if testing.Short() {
		t.Skip("the race detector allocates")
	}
	rules, state, log := must(policy.Parse("policy.yaml", []byte(twoTenants))), store.InMemory(), slog.New(slog.DiscardHandler)
	verifier := must(identity.New(&rules.Identity, state, nil, log))
	server := check.NewServer(gate.New(gate.NewRules(engine.New(rules, state, nil), verifier), clock.NewLive(0).Now, log), func(string) {})
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go func() { _ = server.Serve(listener) }()
	defer func() { must(0, server.Shutdown(context.Background())) }()
	conn := must(net.Dial("tcp", listener.Addr().String()))
	defer conn.Close()

	for _, c := range []struct{ path, client, status string }{
		{"/check", "web", "200"}, {"/check", "spent", "429"}, {"/check/nginx", "web", "200"}, {"/check/nginx", "spent", "403"},
	} {
		request := []byte("GET " + c.path + " HTTP/1.1\r\nHost: weir\r\nUser-Agent: test\r\nX-Forwarded-Method: POST\r\n" +
			"X-Forwarded-Uri: /track\r\nX-Forwarded-For: 192.0.2.1\r\nX-Weir-Client: " + c.client + "\r\n\r\n")
		reply := make([]byte, 4096)
		allocations := testing.AllocsPerRun(200, func() {
			must(conn.Write(request))
			must(conn.Read(reply)) // it comes in one write
		})
		if allocations > 0 || !bytes.HasPrefix(reply, []byte("HTTP/1.1 "+c.status)) {
			t.Errorf("%s for %s: %v allocations, and %.12s", c.path, c.client, allocations, reply)
		}
	}
}
