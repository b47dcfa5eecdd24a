package proxy

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

// grant issues a token for the right secret, and otherwise answers with the organization that it was told.
func grant(w http.ResponseWriter, r *http.Request) {
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	switch {
	case r.URL.Path != "/token":
		fmt.Fprint(w, r.Header.Get("X-Weir-Org"), " ", r.Header.Get("X-Forwarded-For"))
	case r.Header.Get("Accept-Encoding") != "identity":
		w.WriteHeader(http.StatusNotAcceptable)
	case r.FormValue("client_secret") != "right":
		w.WriteHeader(http.StatusUnauthorized)
		fmt.Fprint(w, `{"access_token":"refused"}`)
	default:
		fmt.Fprintf(w, `{"access_token":%q,"expires_in":"60"}`, rand.Text())
	}
}

func (w *wire) bear(token string, lines ...string) *wire {
	return w.send("GET / HTTP/1.1\r\nHost: api\r\nAuthorization: Bearer " + token + "\r\n" + strings.Join(append(lines, "\r\n"), "\r\n"))
}

func TestOnlyAGrantedTokenIsLearned(t *testing.T) {
	r := newRig(t, "", grant)
	client := r.dial()
	token := gjson.Get(client.askToken("client_id=Web&client_secret=right", "Accept-Encoding: gzip").expect(200).body, "access_token").Str
	if got := client.bear(token).expect(200).body; got != "client:web 127.0.0.1" {
		t.Errorf("the upstream was told %q", got)
	}
	client.askToken("client_id=victim&client_secret=wrong").expect(401)
	client.bear("refused").expect(401)
	client.bear(token, "X-Api-Key: key").expect(401)
	client.askToken("client_id=victim&client_id=web&client_secret=right").expect(400)
	r.tally(1, 3)
}

func TestAtItsCapAClientKeepsItsTokensAndGetsNoMore(t *testing.T) {
	client := newRig(t, "", grant).dial()
	var tokens []string
	for range 3 {
		tokens = append(tokens, gjson.Get(client.askToken("client_id=web&client_secret=right").expect(200).body, "access_token").Str)
	}
	if got := client.askToken("client_id=web&client_secret=right").expect(429); got.header.Get("Retry-After") != "60" || strings.Contains(got.body, "access_token") {
		t.Errorf("got %+v", got)
	}
	for _, token := range tokens {
		client.bear(token).expect(200)
	}
	client.askToken("client_id=other&client_secret=right").expect(200)
}

func TestAStrangersForwardedForIsNotBelieved(t *testing.T) {
	r := newRig(t, "", nil)
	liar := r.dialFrom("127.0.0.2")
	for i := range 14 {
		liar.askToken("", fmt.Sprint("X-Forwarded-For: 127.0.0.", 3+i)).expect(200)
	}
	liar.askToken("", "X-Forwarded-For: 127.0.0.3").expect(403)
	r.dialFrom("127.0.0.3").askToken("").expect(200)
}

func TestBehindATrustedProxyOnlyTheOffenderIsPenalised(t *testing.T) {
	r := newRig(t, "addresses: {trusted_proxies: [127.0.0.2, 10.0.0.0/8]}", grant)
	balancer := r.dialFrom("127.0.0.2")
	for i := range 100 {
		status := map[bool]int{true: 401, false: 403}[i < 14]
		got := balancer.askToken("", fmt.Sprint("X-Forwarded-For: 192.0.2.", i), "X-Forwarded-For: 198.51.100.1, 10.0.0.1").expect(status)
		if got.header.Get("Connection") != "" {
			t.Fatal("the balancer's connection was closed for its client's flood")
		}
	}
	balancer.askToken("", "X-Forwarded-For: 198.51.100.2").expect(401)
	balancer.askToken("").expect(401)
	if got := balancer.get("/", "X-Forwarded-For: 198.51.100.1").expect(200).body; got != "client:acme 198.51.100.1, 127.0.0.2" {
		t.Errorf("the upstream was told %q", got)
	}
}

func TestAFloodersConnectionIsClosedAfterEachRefusal(t *testing.T) {
	client := newRig(t, "", nil).dial()
	for i := range 65 { // 14 allowed, the violation, and 50 more within the second
		if got := client.askToken("").expect(map[bool]int{true: 200, false: 403}[i < 14]); (got.header.Get("Connection") == "close") != (i == 64) {
			t.Fatalf("request %d: %v", i+1, got.header)
		}
	}
	client.expectClosed()
}
