package engine

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"weir/userspace/clock"
	"weir/userspace/policy"
	"weir/userspace/store"
)

const tokenService = `
token_service:
  routes: [POST /oauth/token]
  thresholds: {burst: {max: 14, per: 5s}, average: {max: 119, per: 2m}}
`

const acme = `
organizations:
  acme: {projects: {a: {clients: [a]}, b: {clients: [b]}}}
`

var noon = clock.At(time.Date(2030, 3, 5, 12, 0, 0, 0, time.UTC))

// rig is an engine with a clock of its own.
type rig struct {
	*Engine
	t   testing.TB
	now clock.Instant
}

func parse(t testing.TB, text string) *policy.Policy {
	t.Helper()
	rules, err := policy.Parse("policy.yaml", []byte("version: 1\n"+text))
	if err != nil {
		t.Fatal(err)
	}
	return rules
}

func newRig(t testing.TB, text string) *rig {
	t.Helper()
	return &rig{Engine: New(parse(t, text), store.InMemory(), nil), t: t, now: noon}
}

func durableStore(t testing.TB) *store.Local {
	t.Helper()
	state, err := store.Open(t.TempDir(), store.Machine{BootID: "boot"})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { state.Close() })
	return state
}

func (r *rig) reload(text string) { r.Engine = New(parse(r.t, text), r.Store, nil) }

func (r *rig) wait(span time.Duration) { r.now = r.now.Add(clock.Span(span)) }

func call(client, path string) Request {
	return Request{Address: netip.MustParseAddr("192.0.2.1"), Method: "GET", Target: path, Principal: policy.Principal{Client: client}}
}

func token(from string) Request {
	return Request{Address: netip.MustParseAddr(from), Method: "POST", Target: "/oauth/token"}
}

func describe(d *Decision) string {
	words := func(o Outcome) string {
		text := o.Verdict.String()
		if o.Limit != "" {
			text += " " + o.Limit
		}
		if o.RetryAfter() > 0 {
			text += fmt.Sprintf(" %ds", o.RetryAfter())
		}
		return text
	}
	if d.Shadowed.Verdict != Allow {
		return words(d.Outcome) + ", not " + words(d.Shadowed)
	}
	return words(d.Outcome)
}

// expect sends a request count times at one instant.
func (r *rig) expect(count int, request Request, want string) {
	r.t.Helper()
	var d Decision
	for i := range count {
		if r.Decide(r.now, &request, &d); describe(&d) != want {
			r.t.Fatalf("request %d of %d to %s: got %q, want %q", i+1, count, request.Target, describe(&d), want)
		}
	}
}
