package engine

import (
	"fmt"
	"testing"

	"golang.org/x/time/rate"

	"weir/userspace/clock"
)

// threeLimits has the shapes of the FedEx preset.
func threeLimits(most int64) string {
	return fmt.Sprintf(`
capabilities: {track: [/track/v1/trackingnumbers, /track/v1/tcn]}
limits:
  org-daily: {by: [org], quota: {max: %[1]d, per: day}}
  track-daily: {by: [project], only: [track], quota: {max: %[1]d, per: day}}
  project-rate: {by: [project], window: {max: %[1]d, per: 10s}}
`, most)
}

func BenchmarkAllow(b *testing.B) {
	limiter := rate.NewLimiter(1e12, 1e9)
	for b.Loop() {
		limiter.Allow()
	}
}

func BenchmarkDecide(b *testing.B) {
	decider, live := New(parse(b, threeLimits(1e12)), durableStore(b), nil), clock.NewLive(0)
	request := call("client", "/track/v1/trackingnumbers")
	var d Decision
	for b.Loop() {
		decider.Decide(live.Now(), &request, &d)
	}
}
