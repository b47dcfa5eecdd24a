package fleet

import (
	"log/slog"
	"strings"
	"sync"
	"testing"

	"weir/userspace/clock"
	"weir/userspace/limit"
	"weir/userspace/policy"
	"weir/userspace/store"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// patient is a fleet section under which a busy machine causes no outage.
const patient = "deadline: 60s"

func rules(fleet string) *policy.Policy {
	return must(policy.Parse("test.yaml", []byte("version: 1\nfleet: {"+fleet+"}\n")))
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(line)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

// node is a state folder that can be in a fleet or not.
type node struct {
	*Store
	t       testing.TB
	options Options
	logged  logBuffer
}

// newNode runs on simulated time if it is given one.
func newNode(t testing.TB, simulated func() clock.Instant) *node {
	n := &node{t: t, options: Options{StateDir: t.TempDir(), Now: simulated, DictateTime: simulated != nil}}
	n.options.Mirror = must(store.Open(n.options.StateDir, must(store.ThisMachine())))
	n.options.Log = slog.New(slog.NewTextHandler(&n.logged, nil))
	if simulated == nil {
		n.options.Now = clock.NewLive(0).Now
	}
	t.Cleanup(func() {
		n.quit()
		check(t, n.options.Mirror.Close())
		if t.Failed() {
			t.Log(&n.logged)
		}
	})
	return n
}

func (n *node) try(url string, under *policy.Policy) (err error) {
	n.quit()
	n.options.Target, n.options.Policy = must(ParseTarget(url)), under
	n.Store, err = Join(n.options)
	return err
}

// join also restarts a node that is running.
func (n *node) join(url, fleet string) *node {
	n.t.Helper()
	check(n.t, n.try(url, rules(fleet)))
	return n
}

func (n *node) quit() {
	if n.Store != nil {
		check(n.t, n.Close())
		n.Store = nil
	}
}

func (n *node) now() clock.Instant { return n.options.Now() }

// admit sends a demand many times, to the fleet's store or else the embedded one, and counts the admissions.
func (n *node) admit(sent int, demand *limit.Demand) (admitted int) {
	n.t.Helper()
	var to store.Store = n.options.Mirror
	if n.Store != nil {
		to = n.Store
	}
	for range sent {
		check(n.t, to.Settle(n.now(), demand))
		admitted += int(flag(demand.Admitted()))
	}
	return admitted
}

func (n *node) expectAdmitted(want, sent int, demand *limit.Demand) {
	n.t.Helper()
	if got := n.admit(sent, demand); got != want {
		n.t.Fatalf("%d of %d admitted, want %d: %+v", got, sent, want, demand.Charges)
	}
}
