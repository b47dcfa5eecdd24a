package engine

import (
	"fmt"
	"net/netip"
	"testing"
	"time"
)

func TestTheFirstStepThatAppliesDecides(t *testing.T) {
	r := newRig(t, tokenService+acme+tenADay+`
public: [GET /health]
addresses: {block: [198.51.100.0/24], allow: [198.51.100.7]}`)
	from := func(address string, request Request) Request {
		request.Address = netip.MustParseAddr(address)
		return request
	}
	r.expect(1, from("198.51.100.1", call("a", "/health")), "blocked")
	r.expect(1, from("::ffff:198.51.100.1", call("a", "/x/../y")), "blocked")
	r.expect(200, token("198.51.100.7"), "allow")
	for _, path := range []string{"/x/../oauth/token", "/x/%2e%2E/health", "/./a", "/a/..;/b", "/a%zz"} {
		r.expect(1, call("a", path), "invalid")
	}
	r.expect(20, call("a", "/health?x=1"), "allow")
	for _, path := range []string{"/", "//health", "/HEALTH", "/health/"} {
		r.expect(1, call("", path), "unauthenticated")
	}
	r.expect(10, from("198.51.100.7", call("a", "/")), "allow")
	r.expect(1, from("198.51.100.7", call("a", "/")), "throttle daily 43200s")
}

func TestStrangersCanBePassedOrRefused(t *testing.T) {
	r := newRig(t, acme+tenADay+"unauthenticated: pass\nunlisted: refuse")
	r.expect(20, call("", "/"), "allow")
	r.expect(1, call("stranger", "/"), "unauthenticated")
	r.expect(1, call("a", "/"), "allow")
}

func TestAPenaltyEndsTenMinutesAfterTheLastViolation(t *testing.T) {
	r, request := newRig(t, tokenService), token("192.0.2.1")
	r.expect(14, request, "allow")
	r.expect(1, request, "penalty burst 600s")
	r.wait(4 * time.Second)
	r.expect(1, request, "penalty burst 600s")
	r.wait(time.Minute)
	r.expect(1, request, "penalty burst 540s")
	r.expect(1, call("a", "/"), "allow")
	r.expect(1, token("192.0.2.2"), "allow")
	r.wait(9*time.Minute - time.Microsecond)
	r.expect(1, request, "penalty burst 1s")
	r.wait(time.Microsecond)
	r.expect(1, request, "allow")
}

func TestOneRequestASecondViolatesTheAverage(t *testing.T) {
	r := newRig(t, tokenService)
	for range 119 {
		r.expect(1, token("192.0.2.1"), "allow")
		r.wait(time.Second)
	}
	r.expect(1, token("192.0.2.1"), "penalty average 600s")
}

func TestNoSpellingOfATokenRouteOrAnAddressEscapesTheCount(t *testing.T) {
	r := newRig(t, tokenService)
	spellings := []string{"//oauth/token", "/oauth/%74oken", "/OAuth/Token/", "/oauth;a/token;b", "/oauth%2Ftoken", "/oauth/token?x=/"}
	for i := range 14 {
		rotating, mapped := token(fmt.Sprintf("2001:db8:0:1:%x::1", i)), token([]string{"192.0.2.1", "::ffff:192.0.2.1"}[i%2])
		mapped.Target = spellings[i%len(spellings)]
		r.expect(1, rotating, "allow")
		r.expect(1, mapped, "allow")
	}
	r.expect(1, token("192.0.2.1"), "penalty burst 600s")
	r.expect(1, token("2001:db8:0:1:ffff::"), "penalty burst 600s")
	r.expect(1, token("2001:db8:0:2::1"), "allow")
}

func TestAPenaltyCanCoverEveryRoute(t *testing.T) {
	r := newRig(t, tokenService+"  penalty_covers: all\npublic: [/health]\n"+tenADay)
	r.expect(14, token("192.0.2.1"), "allow")
	r.expect(1, token("192.0.2.1"), "penalty burst 600s")
	r.wait(time.Minute)
	r.expect(200, call("a", "/"), "penalty burst 540s")
	r.expect(1, call("", "/health"), "penalty burst 540s")
	r.wait(9 * time.Minute)
	r.expect(10, call("a", "/"), "allow")
}

func TestAShadowPenaltyNeverBecomesReal(t *testing.T) {
	r := newRig(t, tokenService+"  shadow: true")
	r.expect(14, token("192.0.2.1"), "allow")
	r.expect(1, token("192.0.2.1"), "allow, not penalty burst 600s")
	r.wait(time.Minute)
	r.reload(tokenService)
	r.expect(1, token("192.0.2.1"), "allow")
}

func TestShadowModeRefusesNothing(t *testing.T) {
	r := newRig(t, "run: {shadow: true}\naddresses: {block: [198.51.100.1]}")
	r.expect(1, token("198.51.100.1"), "allow, not blocked")
	r.expect(1, call("a", "/../"), "allow, not invalid")
	r.expect(1, call("", "/"), "allow, not unauthenticated")
}

func TestADecisionAllocatesNothing(t *testing.T) {
	r := newRig(t, tokenService+acme+threeLimits(1000))
	r.Store = durableStore(t)
	for name, request := range map[string]Request{
		"listed": call("a", "/track/v1/trackingnumbers"), "unlisted": call("stranger", "/TRACK//v1/%74cn?x=1"),
		"anonymous": call("", "/"), "token": token("2001:db8::1"),
	} {
		var d Decision
		for _, stage := range []string{"at first", "once refused"} {
			r.Decide(r.now, &request, &d)
			if allocations := testing.AllocsPerRun(500, func() { r.Decide(r.now, &request, &d) }); allocations > 0 {
				t.Errorf("%s, %s: %v allocations", name, stage, allocations)
			}
			for range 1000 {
				r.Decide(r.now, &request, &d)
			}
		}
	}
}
