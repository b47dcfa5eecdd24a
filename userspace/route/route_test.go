package route_test

import (
	"fmt"
	"strings"
	"testing"

	"weir/userspace/route"
)

func mustParse(t testing.TB, text string) route.Pattern {
	t.Helper()
	pattern, err := route.Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return pattern
}

// tableOf maps each route to its own text.
func tableOf(t testing.TB, routes ...string) *route.Table[string] {
	t.Helper()
	table := new(route.Table[string])
	for _, text := range routes {
		if existing, added := table.Add(mustParse(t, text), text); !added {
			t.Fatalf("%s clashes with %s", text, existing)
		}
	}
	return table
}

func TestParseTidiesARoute(t *testing.T) {
	for text, want := range map[string]string{
		"/":                       "/",
		"/*":                      "/*",
		" post\t/oauth/token\r\n": "POST /oauth/token",
		"/Orders/{id}/*":          "/Orders/{id}/*",
		"GET /health/":            "GET /health/",
		"/v1/things:batch":        "/v1/things:batch",
		"/.well-known/...":        "/.well-known/...",
		"/café/a%20b":             "/caf%C3%A9/a%20b",
	} {
		if got := mustParse(t, text).String(); got != want {
			t.Errorf("Parse(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestParseErrorsSayTheFix(t *testing.T) {
	for text, want := range map[string]string{
		"":                             "write [METHOD ]/path",
		"POST":                         "write POST /*",
		"PSOT /oauth/token":            "not an HTTP method",
		"* /a":                         "none to match all",
		"oauth/token":                  "write /oauth/token",
		"/a b":                         "%20",
		"https://example.com/a":        "leave out the scheme",
		"/a?b=1":                       "query",
		"/a//b":                        "one slash",
		"/a/*/b":                       "last segment",
		"/a/*/":                        "last segment",
		"/a/**":                        "lone *",
		"/a/{rest...}":                 "lone *",
		"/a/{id:[0-9]+}":               "write {name}",
		"/a/{}":                        "has a name",
		"/a/{id}.json":                 "fills its segment",
		"/a/:id":                       "write {id}",
		"/a/../b":                      "dot segment",
		"/100%":                        "%25",
		"/a%2Fb":                       "plain slash",
		"/a;v=1":                       ";parameters",
		"/" + strings.Repeat("a", 256): "longer than 255",
	} {
		if _, err := route.Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Parse(%q): %v, want an error with %q", text, err, want)
		}
	}
}

func TestKeyJoinsOnlyRoutesThatMatchAlike(t *testing.T) {
	groups := [][]string{
		{"/a/{x}", "/A/{y}/", "/%61/{z}"}, {"GET /a/{x}", "get /a/{y}"}, {"/a/*"}, {"/a/%2A"}, {"/a/%252a"}, {"/a/%7B%7D"}, {"/a"}, {"/"},
	}
	var table route.Table[int]
	owners := map[string]int{}
	for group, routes := range groups {
		for i, text := range routes {
			pattern := mustParse(t, text)
			if owner, seen := owners[pattern.Key()]; seen != (i > 0) || seen && owner != group {
				t.Errorf("%s has the wrong key %q", text, pattern.Key())
			}
			owners[pattern.Key()] = group
			if existing, added := table.Add(pattern, group); added != (i == 0) || !added && existing != group {
				t.Errorf("Add(%s) = %d, %t", text, existing, added)
			}
		}
	}
}

var tokenSpellings = []string{
	"/oauth/token", "//oauth/token", "/oauth///token//", "/oauth/%74oken", "/OAuth/TOKEN", "/oauth/%54oken",
	"/oauth/token?x=/../%", "/oauth;a=1/token;b", "/oauth/token%3Bx", "/;x/oauth/token", "/oauth%2Ftoken", "/oauth%2ftoken%2F",
	`/oauth\token`, "/oauth%5Ctoken", "/oauth/token#x", "/oauth/token#/x", "/oauth;a%2Fb/token", `/oauth;a\b%2Ftoken`, "/oauth;#/token",
	"http://example.com/oauth/token", "HTTPS://u@[::1]:8/oauth/token?a", "http:/oauth/token", "oauth/token",
	"/oauth/to\u212Aen", "/oauth/to%E2%84%AAen", "/oauth/token;" + strings.Repeat("x", 5000), strings.Repeat("/", 5000) + "oauth/token",
}

func TestNoSpellingAvoidsARoute(t *testing.T) {
	table := tableOf(t, "POST /oauth/token", "/*")
	for _, target := range tokenSpellings {
		for _, method := range []string{"POST", "post", "PO\u017FT"} {
			if got, _, valid := table.Classify(method, target); got != "POST /oauth/token" || !valid {
				t.Errorf("%s %.40q matched %q, valid %t", method, target, got, valid)
			}
		}
	}
	for _, target := range []string{"/oauth/tokens", "/oauth/token/x", "/oauth/%2574oken", "/oauth/token%3Fx", "/oauth/token%23", "/?/oauth/token", "*", ""} {
		if got, _ := table.Match("POST", target); got != "/*" {
			t.Errorf("%q matched %q", target, got)
		}
	}
}

func TestTheMostSpecificRouteWins(t *testing.T) {
	long := strings.Repeat("k", 255)
	table := tableOf(t, "/a/*", "POST /a/*", "/a", "/a/{x}", "/a/b", "GET /a/b", "/a/b/c", "/a/{x}/d", "/{x}/b/e",
		"DELETE /a/only", "GET /h", "HEAD /h", "/class/file", "/"+long)
	for _, c := range [][3]string{
		{"POST", "/a", "/a"},
		{"PUT", "/a/b", "/a/b"},
		{"GET", "/a/b", "GET /a/b"},
		{"HEAD", "/a/b", "GET /a/b"},
		{"HEAD", "/h", "HEAD /h"},
		{"POST", "/h", ""},
		{"POST", "/a/z", "/a/{x}"},
		{"GET", "/a/only", "/a/{x}"},
		{"GET", "/a/b/d", "/a/{x}/d"},
		{"GET", "/a/b/e", "/a/*"},
		{"POST", "/a/b/e", "POST /a/*"},
		{"GET", "/z/b/e", "/{x}/b/e"},
		{"GET", "/a/y%2Fz/d", "/a/{x}/d"},
		{"GET", "/a/y#z/d", "/a/{x}/d"},
		{"GET", "/a/" + strings.Repeat("Y", 5000) + "/d", "/a/{x}/d"},
		{"GET", "/claß/ﬁle", "/class/file"},
		{"GET", "/CLASS/FİLE", "/class/file"},
		{"GET", "/" + strings.Repeat("\u212A", 255), "/" + long},
		{"GET", "/" + strings.Repeat("\u212A", 256), ""},
		{"GET", "/K" + long, ""},
	} {
		if got, found := table.Match(c[0], c[1]); got != c[2] || found != (c[2] != "") {
			t.Errorf("%s %.40s matched %q, want %q", c[0], c[1], got, c[2])
		}
	}
}

func TestManyRoutesOfOneLength(t *testing.T) {
	var routes []string
	for i := range 1000 {
		routes = append(routes, fmt.Sprintf("/r%03d", i))
	}
	table := tableOf(t, routes...)
	for _, want := range routes {
		for _, target := range []string{want, want + "/", strings.ToUpper(want)} {
			if got, _ := table.Match("GET", target); got != want {
				t.Fatalf("%s matched %q", target, got)
			}
		}
	}
}

func TestMatchRawTakesOneSpelling(t *testing.T) {
	table := tableOf(t, "GET /health", "/docs/", "/static/*", "/{tenant}/status", "/")
	for want, targets := range map[bool][]string{
		true: {"/health", "/health?x", "http://h/health", "/docs/", "/static", "/static/", "/static/a/B%20c", "/acme/status", "/", "http://h"},
		false: {"/Health", "//health", "/health/", "/%68ealth", "/health;x", "/health#", "health", "/docs", "", "*", "//",
			"/static/../secret", "/static/..%2Fsecret", "/static/%", "//status", "/a%2Fb/status", "/secret#/status", "/;/status", `/a\b/status`},
	} {
		for _, target := range targets {
			if _, got := table.MatchRaw("GET", target); got != want {
				t.Errorf("MatchRaw(%q) = %t", target, got)
			}
		}
	}
	for _, method := range []string{"get", "HEAD", "POST"} {
		if _, found := table.MatchRaw(method, "/health"); found {
			t.Errorf("%s passed for GET", method)
		}
	}
	table.Add(mustParse(t, "GET /health/"), "second")
	if got, _ := table.MatchRaw("GET", "/health/"); got != "GET /health" {
		t.Errorf("a second spelling gave %q", got)
	}
}

var invalidTargets = []string{
	"/.", "/..", "..", "/x/../oauth/token", "/a/./b", "/a/%2e%2E/b", "/a/.%2e", "/a/..;x/b", "/a/.%3B", "/a%2F..%2Fb", `/a\..\b`,
	"/a%5c..", "/a/..#", "/a/..?x", "/a;x/../b", "/a#/../b", "http://h/../a", "/%", "/%2", "/%zz", "/a%2?f", "/%u002e", "/a;%",
}

func TestValid(t *testing.T) {
	for _, target := range invalidTargets {
		if route.Valid(target) {
			t.Errorf("%q passed", target)
		}
	}
	for _, target := range []string{"", "*", "/", "/...", "/.a/a./a..b", "/.well-known", "/%252e%252e/", "/a;..", "/a?/../%", "/100%25", "host:443"} {
		if !route.Valid(target) {
			t.Errorf("%q was refused", target)
		}
	}
}

func fedExTable(t testing.TB) *route.Table[string] {
	return tableOf(t, "POST /oauth/token", "/track/v1/trackingnumbers", "/track/v1/associatedshipments", "/track/v1/notifications",
		"/track/v1/referencenumbers", "/track/v1/tcn", "/track/v1/trackingdocuments", "/address/v1/addresses/resolve",
		"/rate/v1/rates/quotes", "/ship/v1/*", "/ship/v1/freight/*", "/rate/v1/freight/*", "/pickup/v1/freight/*",
		"/location/v1/locations", "/availability/v1/*", "/country/v1/postal/validate", "/globaltrade/v1/*", "/documents/v1/*")
}

func TestMatchingAllocatesNothing(t *testing.T) {
	table := fedExTable(t)
	for _, target := range append(append([]string{"/ship/v1/" + strings.Repeat("É", 900)}, tokenSpellings...), invalidTargets...) {
		if n := testing.AllocsPerRun(10, func() {
			table.Classify("POST", target)
			table.MatchRaw("POST", target)
			route.Valid(target)
		}); n != 0 {
			t.Errorf("%.40q: %v allocations", target, n)
		}
	}
}

func BenchmarkClassify(b *testing.B) {
	table := fedExTable(b)
	for _, c := range [][2]string{
		{"literal", "/track/v1/trackingnumbers"}, {"wildcard", "/ship/v1/shipments/cancel"},
		{"unknown", "/nothing/here"}, {"capitals", "/ship/v1/shipments/AB12CD34"}, {"respelled", "//Track/v1/%74cn;x/"},
	} {
		b.Run(c[0], func(b *testing.B) {
			for b.Loop() {
				table.Classify("POST", c[1])
			}
		})
	}
}

func BenchmarkMatchRawMiss(b *testing.B) {
	table := tableOf(b, "GET /health")
	for b.Loop() {
		table.MatchRaw("POST", "/track/v1/trackingnumbers")
	}
}
