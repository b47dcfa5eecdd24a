// Package mock serves a sample API behind the real engine, for testing clients. It keeps its state in memory, takes
// any credentials, and has control calls that the agent must never have.
package mock

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"time"

	"weir/userspace/engine"
	"weir/userspace/gate"
	"weir/userspace/policy"
	"weir/userspace/runtask"
	"weir/userspace/store"
)

// API is a stand-in from package sample.
type API interface {
	http.Handler
	Reset()
}

// Mock is an http.Handler.
type Mock struct {
	api      API
	rules    *policy.Policy
	clock    simulated
	anyone   *anyone
	gate     *gate.Gate
	controls *http.ServeMux

	mu    sync.RWMutex // requests share it; a control call holds it alone
	state *store.Local
}

// New returns a mock of api under a policy, whose identity section it ignores.
func New(api API, rules *policy.Policy, log *slog.Logger) *Mock {
	own := *rules
	own.Identity = policy.Identity{CaseSensitive: rules.Identity.CaseSensitive, OAuth: new(policy.OAuth)}
	m := &Mock{api: api, rules: &own, anyone: newAnyone(&own.Identity)}
	m.gate = gate.New(m.freshRules(), m.clock.now, log)
	m.controls = m.controlRoutes()
	return m
}

// freshRules starts over with an empty store.
func (m *Mock) freshRules() *gate.Rules {
	m.state = store.InMemory()
	return gate.NewRules(engine.New(m.rules, tokenKeeper{m.state, m.anyone}, nil), m.anyone)
}

// Maintain drops idle state until ctx ends.
func (m *Mock) Maintain(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Minute):
		}
		m.mu.RLock()
		m.state.Sweep(m.clock.now())
		m.mu.RUnlock()
	}
}

// heldBody is a body that has been read.
type heldBody []byte

func (b heldBody) ReadAll(most int) ([]byte, error) {
	if len(b) > most {
		return nil, gate.ErrBodyTooLarge
	}
	return b, nil
}

func peerOf(r *http.Request) netip.Addr {
	peer, _ := netip.ParseAddrPort(r.RemoteAddr) // a mock listens on TCP only
	return peer.Addr().WithZone("")
}

func (m *Mock) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if strings.HasPrefix(r.URL.Path, ControlPrefix) {
		m.controls.ServeHTTP(w, r)
		return
	}
	ruling := gate.Ruling{Rules: m.gate.Rules()}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, runtask.MaxBody))
	switch {
	case errors.As(err, new(*http.MaxBytesError)):
		ruling.Fail(r.Header, http.StatusRequestEntityTooLarge, fmt.Sprintf("The request's body is larger than %d MiB.", runtask.MaxBody>>20))
	case err != nil:
		ruling.Fail(r.Header, http.StatusBadRequest, "The request's body was cut short.")
	default:
		m.mu.RLock()
		m.gate.Admit(&gate.Request{
			Peer: peerOf(r), Method: r.Method, Target: r.URL.RequestURI(), Host: r.Host, Header: r.Header, Body: heldBody(body),
		}, &ruling)
		m.mu.RUnlock()
	}
	if !ruling.Forward {
		ruling.Reply.Send(w)
		return
	}
	ruling.Reply.CopyFields(w.Header())
	r.Body = io.NopCloser(bytes.NewReader(body))
	if ruling.LearnsToken() {
		w = &grantReader{ResponseWriter: w, learn: func(reply []byte) { m.gate.Learn(&ruling, r.Header, "application/json", reply) }}
	}
	m.api.ServeHTTP(w, r)
}

// grantReader shows learn a successful reply before the client sees it. The samples write a body in one piece.
type grantReader struct {
	http.ResponseWriter
	learn  func(reply []byte)
	status int
}

func (g *grantReader) WriteHeader(status int) {
	g.status = status
	g.ResponseWriter.WriteHeader(status)
}

func (g *grantReader) Write(reply []byte) (int, error) {
	if g.status == http.StatusOK {
		g.learn(reply)
	}
	return g.ResponseWriter.Write(reply)
}
