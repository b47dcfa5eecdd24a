package operate_test

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"weir/cmd/weir/weirtest"
	"weir/userspace/admin"
	"weir/userspace/audit"
)

func TestAnOverrideHoldsAtOnceAndOutlastsACrashAndAReload(t *testing.T) {
	s := startSite(t, shop)
	expect(t, "at first", s.calls(11, "acme-web"), map[int]int{200: 10, 429: 1})
	s.says("override daily --org acme --max 12 --reason launch", `daily of "acme" has max 12 until removed.`)
	expect(t, "raised", s.calls(3, "acme-web"), map[int]int{200: 2, 429: 1})
	expect(t, "a neighbour", s.calls(11, "solo"), map[int]int{200: 10, 429: 1})

	s.says("override DAILY --client Acme-Web --max 15 --for 7d", "it replaces max 12 until removed")
	s.Kill()
	s.start()
	s.reload(shop+"# edited\n", "policy reloaded")
	expect(t, "after a crash and a reload", s.calls(4, "acme-web"), map[int]int{200: 3, 429: 1})
	listed := ask[[]admin.Override](s, "override")
	if len(listed) != 1 || (time.Until(*listed[0].Expires)-7*day).Abs() > 10*time.Minute {
		t.Errorf("want one override for a week: %+v", listed)
	}

	s.run("override", "daily", "--client", "SOLO", "--max", "unlimited")
	expect(t, "unlimited", s.calls(5, "solo"), map[int]int{200: 5})
	expect(t, "the list", s.columns("overrides", "limit", "org", "max"), [][]any{{"daily", "acme", 15.0}, {"daily", "client:solo", "unlimited"}})
	expect(t, "usage", s.columns("usage --limit daily", "used", "max"), [][]any{{15.0, 15.0}, {15.0, nil}})

	s.says("override daily --org client:solo --remove", "Removed")
	expect(t, "removed, with nothing forgotten", s.calls(1, "solo"), map[int]int{429: 1})
	s.refuses("override daily --client solo --remove", "no operator has overridden")

	s.reload(edit(t, shop, "daily:", "renamed:"), "policy reloaded")
	s.says("override", "the policy no longer has this limit")
	s.says("override daily --org acme --remove", "Removed")
}

func TestRaisingAnOrganizationKeepsItsProjectsOwnFigures(t *testing.T) {
	s := startSite(t, shop)
	s.says("override tracking --org acme --max 500", "projects with figures of their own for this limit keep them")
	expect(t, "a project without the capability", s.calls(1, "acme-batch"), map[int]int{403: 1})
	s.says("override tracking --client acme-batch --max 2", `tracking of project "batch" of "acme" has max 2`)
	expect(t, "given it", s.calls(3, "acme-batch"), map[int]int{200: 2, 429: 1})
	s.says("explain "+track+" --client acme-web", "tracking 0 500 1 yes")
}

func TestOverridesAndBlocksExpire(t *testing.T) {
	s := startSite(t, shop)
	s.run("override", "daily", "--org", "acme", "--max", "0", "--for", "300ms")
	s.run("block", innocent, "--for", "300ms")
	weirtest.Eventually(t, "both have ended", func() bool { return s.Metric("weir_orders") == 0 })
	expect(t, "afterwards", s.calls(1, "acme-web"), map[int]int{200: 1})
	s.says("override", "No operator has overridden a limit.")
}

func TestMistakenOrdersAreRefusedAndChangeNothing(t *testing.T) {
	s := startSite(t, shop)
	for command, want := range map[string]string{
		"override dayly --org acme --max 5":                  `did you mean "daily"`,
		"override daily --org Acme --max 5":                  `did you mean "acme"`,
		"override tracking --org acme --project wbe --max 5": `did you mean "web"`,
		"override daily --org acme --project web --max 5":    "not keyed by project",
		"override daily --org client:acme-web --max 5":       `belongs to organization "acme"`,
		"override daily --org acme --client x --max 5":       "not both",
		"override daily --max 5":                             "needs an organization or a client",
		"override daily --org acme":                          "changes nothing",
		"override daily --org acme --max -1":                 "not a max",
		"override daily --org acme --refill 5/s":             "not a bucket",
		"override daily --org acme --max 5 --for soon":       "not a duration",
		"override daily --org acme --max 5 --remove":         "--remove takes no",
		"override --org acme --max 5":                        "name the limit",
		"block example.com":                                  "neither an IP address nor",
		"block 192.0.2.7/24":                                 "write 192.0.2.0/24",
		"block 192.0.2.7 --for=":                             "--for is empty",
		"block --for 1h":                                     "give the address",
		"unblock 192.0.2.200":                                "the policy blocks 192.0.2.128/25",
		"pardon 192.0.2.0/24":                                "is a range",
		"pardon":                                             "weir pardon ADDRESS",
	} {
		s.refuses(command, want)
	}
	expect(t, "orders", s.Metric("weir_orders"), 0)
	s.says("audit", "Nothing has been changed.")
	s.says("override daily --client newcomer --max 5", "check its spelling")
}

func TestBlockAndUnblock(t *testing.T) {
	s := startSite(t, shop+"  allow: [198.51.100.9]\n")
	status := func(sender string) int { return s.request(http.MethodGet, "/health", sender).Status }
	s.says("block 198.51.100.0/24 --reason scraping", "Blocked 198.51.100.0/24 until removed.", "addresses.allow")
	s.run("block", "::ffff:198.51.100.7", "--for", "1h")
	s.run("block", "2001:DB8::/32")
	s.Kill()
	s.start()
	expect(t, "statuses", []int{status("198.51.100.1"), status("2001:db8::1"), status("198.51.100.9"), status(innocent)}, []int{403, 403, 200, 200})
	expect(t, "the list", s.columns("block", "address", "source", "reason"), [][]any{
		{"198.51.100.0/24", "operator", "scraping"}, {"198.51.100.7", "operator", nil}, {"2001:db8::/32", "operator", nil}, {"192.0.2.128/25", "policy", nil},
	})
	s.says("unblock 198.51.100.7", "an operator blocked 198.51.100.0/24 until removed: scraping")
	s.run("unblock", "198.51.100.0/24")
	expect(t, "unblocked", status("198.51.100.7"), 200)
	s.refuses("unblock 198.51.100.0/24", "no operator has blocked")
}

func TestPenaltiesAndPardon(t *testing.T) {
	s := startSite(t, shop)
	s.says("penalties", "No address is penalised.")
	expect(t, "IPv4", s.tokens(4, offender), map[int]int{200: 3, 403: 1})
	expect(t, "IPv6", s.tokens(4, "2001:db8:1:2::7"), map[int]int{200: 3, 403: 1})
	expect(t, "the box", s.columns("penalties", "address", "threshold", "why", "state", "xdp"), [][]any{
		{"2001:db8:1:2::/64", "burst", "over 3 token requests in 3600s", "penalised", "off"},
		{offender, "burst", "over 3 token requests in 3600s", "penalised", "off"},
	})
	found := ask[[]admin.Penalty](s, "penalties --find 2001:db8:1:2::99")
	if len(found) != 1 || (found[0].Until.Sub(found[0].Since)-time.Hour).Abs() > time.Second || time.Since(found[0].Since).Abs() > 10*time.Minute {
		t.Errorf("want one penalty of an hour from now: %+v", found)
	}

	s.says("pardon "+offender, "Pardoned "+offender)
	s.says("pardon 2001:db8:1:2::1", "Pardoned 2001:db8:1:2::/64")
	s.says("pardon "+innocent, "had no penalty")
	s.Kill()
	s.start()
	expect(t, "with its history cleared", s.tokens(4, offender), map[int]int{200: 3, 403: 1})
}

func TestEveryChangeIsAudited(t *testing.T) {
	t.Setenv("SUDO_USER", "oncall")
	s := startSite(t, shop)
	s.run("pardon", offender, "--reason", "ticket 12")
	s.run("block", offender)
	s.run("unblock", offender)
	s.run("override", "daily", "--org", "acme", "--max", "20")
	s.run("override", "daily", "--org", "acme", "--remove")
	s.reload(shop+"# edited\n", "policy reloaded")
	s.Kill()
	s.start()
	expect(t, "the log", s.columns("audit", "action", "target", "detail", "reason"), [][]any{
		{"pardon", offender, nil, "ticket 12"},
		{"block", offender, "until removed", nil},
		{"unblock", offender, nil, nil},
		{"override", `daily of "acme"`, "max 20 until removed", nil},
		{"remove-override", `daily of "acme"`, "was max 20", nil},
		{"reload", s.policy, nil, nil},
	})
	s.says("audit", "(sudo by oncall) pardon")

	path := filepath.Join(s.stateDir, audit.FileName)
	check(t, os.Remove(path))
	check(t, os.Mkdir(path, 0o700))
	s.refuses("block "+innocent, "nothing was changed", "audit log")
	expect(t, "not blocked", s.calls(1, "solo"), map[int]int{200: 1})
}
