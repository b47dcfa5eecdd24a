package engine

import (
	"testing"
	"time"

	"weir/userspace/clock"
	"weir/userspace/limit"
	"weir/userspace/runtask"
)

const tenADay = "limits: {daily: {by: [org], quota: {max: 10, per: day}}}\n"

func TestRefusalsDrainNoSharedLimit(t *testing.T) {
	r := newRig(t, acme+`
limits:
  daily: {by: [org], quota: {max: 10, per: day}}
  rate: {by: [project], window: {max: 5, per: 10s}}`)
	r.expect(5, call("a", "/"), "allow")
	r.expect(3, call("a", "/"), "throttle rate 10s")
	r.expect(5, call("b", "/"), "allow")
	r.expect(1, call("b", "/"), "throttle daily 43200s") // both are spent, and the longer wait is named
	r.expect(5, call("acme", "/"), "allow")              // an unlisted client is not the organization of that name
}

func TestOnATieTheFirstLimitInTheFileIsNamed(t *testing.T) {
	r := newRig(t, "limits: {z: {by: [org], window: {max: 1, per: 5s}}, a: {by: [org], window: {max: 1, per: 5s}}}")
	r.expect(1, call("a", "/"), "allow")
	r.expect(1, call("a", "/"), "throttle z 5s")
}

func TestAWindowOpensWithItsFirstChargedRequest(t *testing.T) {
	r := newRig(t, "limits: {rate: {by: [project], window: {max: 1400, per: 10s}}}")
	r.wait(3 * time.Second)
	r.expect(1, call("a", "/"), "allow")
	r.wait(10*time.Second - time.Microsecond)
	r.expect(1399, call("a", "/"), "allow")
	r.expect(1, call("a", "/"), "throttle rate 1s")
	r.wait(time.Microsecond)
	r.expect(1400, call("a", "/"), "allow")
	r.expect(1, call("a", "/"), "throttle rate 10s")
}

func TestTheDayEndsInUTCWhateverTheZone(t *testing.T) {
	defer func(zone *time.Location) { time.Local = zone }(time.Local)
	time.Local = time.FixedZone("Shanghai", 8*3600)
	r := newRig(t, tenADay)
	r.expect(10, call("a", "/"), "allow")
	r.wait(4 * time.Hour)
	r.expect(1, call("a", "/"), "throttle daily 28800s")
	r.wait(8*time.Hour - time.Second)
	r.expect(1, call("a", "/"), "throttle daily 1s")
	r.wait(time.Second)
	r.expect(10, call("a", "/"), "allow")
}

func TestAStepOfTheWallClockGivesNothingAndTakesNothing(t *testing.T) {
	r := newRig(t, tokenService+`
capabilities: {track: [/track], ship: [/ship]}
limits:
  daily: {by: [org], only: [track], quota: {max: 10, per: day}}
  rate: {by: [org], only: [ship], bucket: {max: 1, refill: 1/m}}`)
	r.expect(10, call("a", "/track"), "allow")
	r.expect(1, call("a", "/ship"), "allow")
	r.expect(14, token("192.0.2.1"), "allow")
	r.expect(1, token("192.0.2.1"), "penalty burst 600s")
	r.wait(10 * time.Second)
	date := r.now.Wall
	for _, step := range []clock.Micros{30 * 365 * clock.Day, -clock.Day} {
		r.now.Wall = date + step
		r.expect(1, call("a", "/ship"), "throttle rate 50s")
		r.expect(1, token("192.0.2.1"), "penalty burst 590s")
		r.expect(1, call("a", "/track"), "allow") // of another day
		r.now.Wall = date
		r.expect(1, call("a", "/track"), "throttle daily 43190s")
	}
}

func TestAStepBackOverMidnightGivesNoSecondReset(t *testing.T) {
	r := newRig(t, tenADay)
	r.expect(10, call("a", "/"), "allow")
	r.wait(12*time.Hour + 10*time.Second)
	r.expect(10, call("a", "/"), "allow")
	r.now.Wall -= 20 * clock.Second
	r.expect(1, call("a", "/"), "throttle daily 10s")
	r.wait(10 * time.Second)
	r.expect(1, call("a", "/"), "throttle daily 86400s")
}

func TestAnEditForgetsNoUsage(t *testing.T) {
	r := newRig(t, "limits: {daily: {by: [org], quota: {max: 100, per: day}}}")
	r.expect(35, call("a", "/"), "allow")
	r.reload(tenADay)
	r.expect(1, call("a", "/"), "throttle daily 43200s")
	r.reload("limits: {first: {by: [org], quota: {max: 99, per: day}}, DAILY: {by: [org], quota: {max: 40, per: day}}}")
	r.expect(5, call("a", "/"), "allow")
	r.expect(1, call("a", "/"), "throttle DAILY 43200s")
}

func TestAMaxOfZeroMeansNoSuchCapability(t *testing.T) {
	r := newRig(t, `
capabilities: {track: [/track/*]}
limits:
  rate: {by: [org], window: {max: 1, per: 10s}}
  track: {by: [project], only: [track], quota: {max: 0, per: day}}`)
	r.expect(2, call("a", "/track/1"), "blocked track")
	r.expect(1, call("a", "/other"), "allow")
	r.expect(1, call("a", "//TRACK;v=1/%31"), "blocked track")
}

func TestEachKeyHasItsOwnCounter(t *testing.T) {
	elsewhere := func(change func(*Request)) Request {
		request := call("a", "/track")
		change(&request)
		return request
	}
	others := map[string]Request{
		"org":        call("stranger", "/track"),
		"project":    call("b", "/track"),
		"capability": call("a", "/ship"),
		"region":     elsewhere(func(r *Request) { r.Region = "eu-west-1" }),
		"address":    elsewhere(func(r *Request) { r.Address = r.Address.Next() }),
	}
	for _, by := range []string{"", "org", "project", "capability", "region", "address"} {
		for differs, other := range others {
			r := newRig(t, acme+"capabilities: {track: [/track], ship: [/ship]}\nlimits: {one: {by: ["+by+"], window: {max: 1, per: 1s}}}")
			r.expect(1, call("a", "/track"), "allow")
			if differs == by || differs == "org" && by == "project" {
				r.expect(1, other, "allow")
			}
			r.expect(1, other, "throttle one 1s")
		}
	}
}

func TestLaunchesGoTogetherAndTheCallIsAlwaysCharged(t *testing.T) {
	r := newRig(t, `
limits:
  calls: {by: [org], counts: runtask-calls, charge: always, bucket: {max: 5, refill: 1/m}}
  tasks: {by: [org], counts: ondemand-launches, bucket: {max: 8, refill: 1/s}}`)
	launch := func(count int64, flaw string) Request {
		request := call("a", "/")
		request.Cost, request.Flaw = runtask.Cost{Calls: 1, OnDemand: count}, flaw
		return request
	}
	r.expect(1, launch(5, ""), "allow")
	r.expect(1, launch(6, ""), "throttle tasks 3s")
	r.expect(1, launch(9, ""), "invalid tasks")
	r.expect(1, launch(0, "a broken body"), "invalid")
	r.expect(1, launch(3, ""), "allow")
	r.expect(1, launch(0, "a broken body"), "throttle calls 60s")
	r.expect(9, call("a", "/"), "allow")
}

func TestAShadowLimitReportsAndNeverRefuses(t *testing.T) {
	for _, text := range []string{
		"limits: {daily: {by: [org], shadow: true, quota: {max: 10, per: day}}}",
		tenADay + "organizations: {acme: {shadow: true, projects: {a: {clients: [a]}}}}",
		tenADay + "run: {shadow: true}",
	} {
		r := newRig(t, text)
		r.expect(10, call("a", "/"), "allow")
		r.expect(5, call("a", "/"), "allow, not throttle daily 43200s")
		if err := r.Usage(r.now, nil, func(u Usage) bool {
			if u.Used != 10 {
				t.Errorf("%d were charged under %s", u.Used, text)
			}
			return true
		}); err != nil {
			t.Fatal(err)
		}
	}
}

func TestReadingUsageSpendsNone(t *testing.T) {
	r, request := newRig(t, tenADay), call("a", "/")
	r.expect(7, request, "allow")
	for range 100 {
		var d Decision
		var remaining, used int64
		r.Explain(r.now, &request, &d)
		_ = r.Allowances(r.now, &request, func(_ *limit.Subject, charge *limit.Charge) { remaining = charge.Remaining() })
		_ = r.Usage(r.now, nil, func(u Usage) bool { used = u.Used; return true })
		if d.Verdict != Allow || remaining != 3 || used != 7 {
			t.Fatalf("%s, with %d used and %d left", describe(&d), used, remaining)
		}
	}
	r.expect(3, request, "allow")
	r.expect(1, request, "throttle daily 43200s")
}
