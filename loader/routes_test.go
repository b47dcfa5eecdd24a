package loader

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"weir/userspace/route"
)

const tokenRequest = "POST /oauth/token HTTP/1.1\r\nHost: edge\r\nContent-Length: 0\r\n\r\n"

// matches tells by the verdict: with no connection behind it, only a token request gets as far as being unverified.
func (r *rig) matches(data string) bool {
	verdict, _ := r.judge(ipv4.ack(ipv4.client(0), httpPort).with(data).frame())
	return verdict == unverified
}

func TestRequestLineSpellings(t *testing.T) {
	r := loaded(t, testConfig())
	for line, want := range map[string]bool{
		"POST /oauth/token HTTP/1.1":                             true,
		"post /OAuth/TOKEN HTTP/1.0":                             true,
		"POST /oauth/token?grant_type=x":                         true,
		"POST /oauth/token#x":                                    true,
		"POST //oauth///token// HTTP/1.1":                        true,
		"POST /oauth/%74oken HTTP/1.1":                           true,
		"POST /%4Fauth%2f%54%4fken HTTP/1.1":                     true,
		"POST /oauth;a=b/;/token;jsessionid=1 HTTP/1.1":          true,
		`POST \oauth\token HTTP/1.1`:                             true,
		"POST http://edge:8080/oauth/token HTTP/1.1":             true,
		"\r\nPOST \t /oauth/token\tHTTP/1.1":                     true,
		"POST /x/../oauth/token HTTP/1.1":                        true,
		"POST /x-y/%2e%2e/oauth/token HTTP/1.1":                  true,
		"POST /oauth/tokens/../token HTTP/1.1":                   true,
		"POST /" + strings.Repeat("x", 200) + "/../oauth/token ": true,
		"POST /oauth/./token HTTP/1.1":                           true,
		"POST /oauth/token/x/%2e%2E HTTP/1.1":                    true,
		"POST /oauth/x/..;/token HTTP/1.1":                       true,
		"POST " + strings.Repeat("/", 494) + "oauth/token ":      true,

		"GET /oauth/token HTTP/1.1":           false,
		"POSTS /oauth/token HTTP/1.1":         false,
		"POST /oauth/tokens HTTP/1.1":         false,
		"POST /oauth/token/info HTTP/1.1":     false,
		"POST /v2/oauth/token HTTP/1.1":       false,
		"POST /oauthtoken HTTP/1.1":           false,
		"POST /;oauth/token HTTP/1.1":         false,
		"POST /oauth/%2574oken HTTP/1.1":      false,
		"POST /track?next=/oauth/token HTTP":  false,
		"POST /x/../track HTTP/1.1":           false,
		"POST /oauth/token/../track HTTP/1.1": false,
		"POST /oauth/%zztoken HTTP/1.1":       false,
		"x=POST /oauth/token HTTP/1.1":        false,
		"\x16\x03\x01\x02\x00":                false,
		// Undecided, by the end of the segment or of what is read.
		"POST /oauth/token": false,
		"POST " + strings.Repeat("/", 495) + "oauth/token ": false,
	} {
		if got := r.matches(line); got != want {
			t.Errorf("%q: matched is %v", line, got)
		}
	}
}

func TestRoutesAgreeWithTheAgent(t *testing.T) {
	config := testConfig()
	r := loaded(t, config)
	random := rand.New(rand.NewPCG(5, 6))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	for _, routes := range [][]string{
		{"POST /a/bc", "GET /bc"},
		{"/a/{realm}/bc"},
		{"POST /a/*", "PUT /"},
		{"POST /*"},
		{"/a%20b/{x}"},
		{"MKCALENDAR /a/a", "POST /A/b.c", "/bc/x"},
	} {
		config.TokenRoutes = patterns(routes...)
		check(t, r.configure(config))
		var agent route.Table[bool]
		for _, pattern := range config.TokenRoutes {
			agent.Add(pattern, true)
		}
		matched := 0
		for range 1500 {
			method, target := pick("POST", "POST", "GET", "HEAD", "PUT", "MKCALENDAR", "MKCALENDARS"), pick("", "", "", "http://edge")+"/"
			for range random.IntN(4) {
				target += pick("a", "a", "A", "%61", "bc", "bc", "B%43", "x", "a%20b", "b.c", "ab", "") + pick("", "", "", ";p") + pick("/", "/", "/", "//", "")
			}
			target += pick("", "", "?a/bc")
			_, want := agent.Match(method, target)
			if got := r.matches(method + " " + target + " HTTP/1.1\r\n"); got != want {
				t.Fatalf("%q on %s %s: XDP says %v, the agent %v", routes, method, target, got, want)
			} else if got {
				matched++
			}
		}
		if matched == 0 {
			t.Errorf("%q: no request matched", routes)
		}
	}
}

func TestLargestConfigurationLoads(t *testing.T) {
	config := testConfig()
	config.TokenRoutes, config.SYNCeiling, config.Shadow = nil, 5, true
	config.Blocked, config.Ports[0].Destinations = prefixes("192.0.2.0/24"), prefixes("198.51.100.1")
	config.Rule.Thresholds = slices.Repeat(config.Rule.Thresholds, MaxThresholds/2)
	deep := strings.Repeat("/a", 15)
	for i := range MaxRoutes {
		config.TokenRoutes = append(config.TokenRoutes, patterns(fmt.Sprintf("POST %s/%d/*", deep, i))...)
	}
	if r := loaded(t, config); !r.matches("POST "+deep+"/31/x/y ") || r.matches("POST "+deep+"/32/x/y ") {
		t.Error("the last word of the last route does not decide")
	}
	config.TokenRoutes[0] = patterns("GET /x")[0]
	expectError(t, config.Validate(), "there are 33 token routes")
	config.TokenRoutes = patterns(deep + "/a/{b}")
	expectError(t, config.Validate(), "has over 16 segments")
}
