package check_test

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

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

func dial(t *testing.T) net.Conn {
	rules, state, log := must(policy.Parse("policy.yaml", []byte(twoTenants))), store.InMemory(), slog.New(slog.DiscardHandler)
	verifier := must(identity.New(&rules.Identity, state, nil, log))
	server := check.NewServer(gate.New(gate.NewRules(engine.New(rules, state, nil), verifier), func() clock.Instant { return clock.Instant{} }, log), func(string) {})
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { must(0, server.Shutdown(context.Background())) })
	conn := must(net.Dial("tcp", listener.Addr().String()))
	t.Cleanup(func() { conn.Close() })
	must(0, conn.SetDeadline(time.Now().Add(time.Minute)))
	return conn
}

func call(path, client, lines string) string {
	return "GET " + path + " HTTP/1.1\r\nHost: weir\r\nUser-Agent: test\r\nX-Forwarded-Method: POST\r\n" +
		"X-Forwarded-Uri: /track\r\nX-Forwarded-For: 192.0.2.1\r\nX-Weir-Client: " + client + "\r\n" + lines + "\r\n"
}

func TestChecksAreAnsweredOnceAndInOrderHoweverTheyArrive(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	for range 10 {
		conn, one, sent := dial(t), call("/check", "web", ""), 0
		replies := bufio.NewReader(conn)
		for round := range 20 {
			count, cut := 1, 0
			if round > random.IntN(30) {
				count, cut = 1+random.IntN(3), random.IntN(len(one))
			}
			text := strings.Repeat(one, count)
			must(io.WriteString(conn, text[:cut]))
			must(io.WriteString(conn, text[cut:]))
			for range count {
				sent++
				reply, err := http.ReadResponse(replies, nil)
				must(0, err)
				reply.Body.Close()
				if got := reply.Header.Get("RateLimit"); !strings.Contains(got, fmt.Sprintf(";r=%d;", 1_000_000_000-sent)) {
					t.Fatalf("check %d got %s with %s", sent, reply.Status, got)
				}
			}
		}
	}
}

func TestChecksAllocateNothing(t *testing.T) {
	if testing.Short() {
		t.Skip("the race detector allocates")
	}
	for _, lines := range []string{"", "Connection: keep-alive\r\n"} { // plain, and through fasthttp
		allocateNothing(t, dial(t), lines)
	}
}

func allocateNothing(t *testing.T, conn net.Conn, lines string) {
	for _, c := range []struct{ path, client, status string }{
		{"/check", "web", "200"}, {"/check", "spent", "429"}, {"/check/nginx", "web", "200"}, {"/check/nginx", "spent", "403"},
	} {
		request := []byte(call(c.path, c.client, lines))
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
