package replay_test

import (
	"fmt"
	"testing"
	"time"
)

const (
	ms     = time.Millisecond
	second = time.Second
	minute = time.Minute
	hour   = time.Hour
	tick   = time.Microsecond

	token = `"path":"/oauth/token"`
)

func call(client, path string) string { return fmt.Sprintf(`"client":%q,"path":%q`, client, path) }

func from(ip, line string) string { return fmt.Sprintf(`"ip":%q,%s`, ip, line) }

func TestAnOrganizationsDay(t *testing.T) {
	if testing.Short() {
		t.Skip("half a million requests")
	}
	ship := call("north", "/ship/v1/shipments")
	play(t, preset("fedex"),
		many(500_000, 0, 10*ms, "allow", ship, call("north", "/location/v1/locations")),
		one(2*hour, "throttle 429 org-daily 7200", ship),
		one(2*hour, "allow", call("south", "/ship/v1/shipments")),
		one(4*hour-tick, "throttle 429 org-daily 1", ship),
		one(4*hour, "allow", ship))
}

func TestTracksEndpointsShareADay(t *testing.T) {
	var track []string
	for _, endpoint := range []string{"tcn", "notifications", "trackingdocuments", "referencenumbers", "associatedshipments", "trackingnumbers"} {
		track = append(track, call("north", "/track/v1/"+endpoint))
	}
	play(t, preset("fedex"),
		many(100_000, 0, 20*ms, "allow", track...),
		many(len(track), hour, 0, "throttle 429 track-daily 10800", track...),
		one(hour, "allow", call("north", "/pickup/v1/pickups")),
		many(len(track), 4*hour, 0, "allow", track...))
}

func TestTheWindowOpensWithItsFirstRequest(t *testing.T) {
	calls := []string{call("north", "/track/v1/tcn"), call("NORTH", "/unlisted/route")}
	const opens = 7250 * ms
	play(t, preset("fedex"),
		many(1400, opens, 2*ms, "allow", calls...),
		one(opens+3*second, "throttle 429 project-rate 7", calls[0]),
		one(opens+10*second-tick, "throttle 429 project-rate 1", calls[0]),
		many(1400, opens+10*second, 0, "allow", calls...),
		one(0, "throttle 429 project-rate 10", calls[1])) // an earlier time counts as the latest
}

func TestThresholds(t *testing.T) {
	const burst, average = "penalty 403 burst ", "penalty 403 average "
	for name, steps := range map[string][]step{
		"a short spurt is fine": {many(9, 0, 300*ms, "allow", token), many(30, 4*second, second, "allow", token)},
		"the window slides":     {many(14, 0, 0, "allow", token), many(14, 5*second, 0, "allow", token), one(10*second-tick, burst+"600", token)},
		"a penalty is one address's, on token routes": {
			many(14, 0, 280*ms, "allow", token), one(4*second, burst+"600", token),
			one(5*second, "allow", from("198.51.100.21", token)), one(5*second, "allow", call("north", "/track/v1/tcn")),
			one(184*second, burst+"420", token), one(604*second-tick, burst+"1", token), one(604*second, "allow", token),
		},
		"the average": {
			many(119, 0, 900*ms, "allow", token), one(110*second, average+"600", token),
			many(500, 3*minute, 1009*ms, "allow", from("198.51.100.21", token)),
		},
		"only a violation extends": {
			many(14, 0, 0, "allow", token), one(0, burst+"600", token),
			many(14, 7*minute, 0, burst+"180", token), one(7*minute, burst+"600", token),
			one(15*minute, burst+"120", token), one(17*minute, "allow", token),
		},
		"clients of one address count together": {
			many(14, 0, 0, "allow", call("a", "/oauth/token"), call("b", "/oauth/token"), from("::ffff:198.51.100.20", token)),
			one(0, burst+"600", call("c", "/oauth/token")),
		},
		"and so does a /64": {
			many(14, 0, 0, "allow", from("2001:db8:a:b::", token), from("2001:db8:a:b:1:2:3:4", token)),
			one(0, burst+"600", from("2001:db8:a:b:ffff::9", token)), one(0, "allow", from("2001:db8:a:c::", token)),
		},
	} {
		t.Run(name, func(t *testing.T) { play(t, preset("fedex"), steps...) })
	}
}

const tenants = `{
  mill: {overrides: {org-daily: {max: 8}, project-rate: {max: 4}}, projects: {
    east: {clients: [east-1, east-2]}, west: {clients: [west], overrides: {track-daily: {max: 1}}}}},
  forge: {overrides: {track-daily: {max: 0}}, projects: {main: {clients: [forge]}}},
  trial: {shadow: true, overrides: {org-daily: {max: 1}}, projects: {main: {clients: [trial]}}}}`

func TestProjectsShareTheirOrganizationAndRefusalsAreFree(t *testing.T) {
	const rates = "/rate/v1/rates/quotes"
	play(t, preset("fedex", withTenants(tenants)...),
		many(4, 0, 0, "allow", call("east-1", rates), call("east-2", rates)),
		many(20, 2*second, 0, "throttle 429 project-rate 8", call("east-2", rates)),
		many(4, 2*second, 0, "allow", call("west", rates)),
		one(2*second, "throttle 429 org-daily 14398", call("west", rates)),
		one(2*second, "allow", call("mill", rates)), // an unlisted client is not the organization of its name
		one(3*second, "allow", call("trial", rates)),
		one(4*second, "allow map[limit:org-daily retry_after:14396 status:429 verdict:throttle]", call("trial", rates)))
}

func TestTheOrderOfTheSteps(t *testing.T) {
	rules := preset("fedex", append(withTenants(tenants), "allow: []", "allow: [203.0.113.65]", "block: []", "block: [203.0.113.64/26]")...)
	play(t, rules,
		one(0, "allow", call("west", "/track/v1/notifications")),
		many(4, 0, 0, "throttle 429 track-daily 14400",
			call("west", "/TRACK//v1/tcn"), call("west", "/track/v%31/tcn/"), call("west", "/track/v1/tcn;a=b"), call("west", "/track/v1/tcn?a=/b")),
		many(2, 0, 0, "invalid 400", call("west", "/track/./v1/tcn"), `"path":"/oauth/%zz"`),
		one(0, "blocked 403 track-daily", call("forge", "/track/v1/tcn")),
		many(2, 0, 0, "unauthenticated 401", `"path":"/ship/v1/endofday"`, `"path":"/health"`),
		one(0, "allow", `"method":"GET","path":"/health"`),
		many(2, 0, 0, "blocked 403", from("203.0.113.66", token), from("203.0.113.127", `"path":"/../"`)),
		many(150, 0, 0, "allow", from("203.0.113.65", token)))
}
