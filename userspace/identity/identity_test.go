package identity

import (
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"time"

	"weir/userspace/clock"
	"weir/userspace/policy"
	"weir/userspace/store"
)

func header(lines ...string) http.Header {
	all := http.Header{}
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ": ")
		all.Add(name, value)
	}
	return all
}

func TestARequestNeedsExactlyOneGoodCredential(t *testing.T) {
	rules, err := policy.Parse("policy.yaml", fmt.Appendf(nil, `version: 1
token_service: {routes: [/token]}
identity:
  oauth: {}
  api_key: {keys: {Keyed: %x}}
  header: {client: x-client, org: x-org}`, Hash("key")))
	if err != nil {
		t.Fatal(err)
	}
	tokens, start := store.InMemory(), clock.Instant{Steady: clock.Day}
	for token, lifetime := range map[string]time.Duration{"live": time.Hour + time.Microsecond, "old": time.Hour} {
		if err := tokens.Learn(start, Hash(token), "learned", lifetime, 10); err != nil {
			t.Fatal(err)
		}
	}
	verifier, err := New(&rules.Identity, tokens, nil, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		header    http.Header
		fromFront bool
		want      string
	}{
		{header("Authorization: Bearer live"), false, "{learned   }"},
		{header("Authorization: bearer   live"), false, "{learned   }"},
		{header("X-Api-Key: key"), false, "{keyed   }"},
		{header("X-Client:  Web ", "X-Org: acme"), true, "{web acme  }"},
		{header("X-Client: web", "Authorization: Bearer live"), false, "{learned   }"},
		{header(), false, ErrNone.Error()},
		{header("X-Client: web"), false, ErrNone.Error()},
		{header("Authorization: "), false, ErrNone.Error()},
		{header("Authorization: Bearer "), false, ErrNone.Error()},
		{header("Authorization: Bearer old"), false, ErrUnknownToken.Error()},
		{header("Authorization: Bearer LIVE"), false, ErrUnknownToken.Error()},
		{header("Authorization: Bearer key"), false, ErrUnknownToken.Error()},
		{header("X-Api-Key: "), false, ErrUnknownKey.Error()},
		{header("X-Api-Key: live"), false, ErrUnknownKey.Error()},
		{header("X-Api-Key: key", "X-Api-Key: key"), false, ErrTwo.Error()},
		{header("X-Api-Key: key", "Authorization: Bearer live"), false, ErrTwo.Error()},
		{header("Authorization: Bearer live", "Authorization: Bearer live"), false, ErrTwo.Error()},
		{header("X-Client: web", "X-Org: a", "X-Org: b"), true, ErrTwo.Error()},
		{header("X-Client: "), true, "cannot be empty"},
		{header("X-Client: " + strings.Repeat("a", 256)), true, "at most 255 bytes"},
		{header("X-Client: web", "X-Org: Client:victim"), true, "kept for unlisted clients"},
	} {
		who, err := verifier.Identify(start.Add(clock.Span(time.Hour)), &Request{Header: c.header, FromFront: c.fromFront})
		got := fmt.Sprint(who.Principal)
		if err != nil && who == (Identity{}) {
			got = err.Error()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%v: got %q, want %q", c.header, got, c.want)
		}
	}
}

func TestATokenRequestNamesOneClient(t *testing.T) {
	encode := base64.RawURLEncoding.EncodeToString
	basic := func(id string) string {
		return "Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(id+":secret"))
	}
	assertion := "client_assertion=" + encode([]byte(`{"alg":"RS256"}`)) + "." + encode([]byte(`{"sub":"acme"}`)) + ".c2ln"
	const json, parts = "Content-Type: application/json", "Content-Type: multipart/form-data; boundary=B"
	const part = "--B\r\nContent-Disposition: form-data; name=client_id\r\n\r\nacme\r\n--B--\r\n"
	for _, c := range []struct {
		query, body string
		header      http.Header
		want        error
	}{
		{"", "client_id=acme", nil, nil},
		{"", "client_id=+%41CME%20", nil, nil},
		{"?client_id=acme", "", nil, nil},
		{"", "client_id=&grant_type=x", header(basic("Acme")), nil},
		{"", "client_id=ACME", header(basic("%61cme")), nil},
		{"", "\ufeff" + `{"client_id":"\u0061cme"}`, header(json), nil},
		{"", part, header(parts), nil},
		{"", assertion, nil, nil},
		{"", "client_id=acme&client_assertion=", nil, nil},
		{"", `{"client_id":"acme","client_assertion":null}`, header("Content-Type: text/plain"), nil},
		{"?client_id=victim", strings.Replace(part, "form-data", "attachment", 1), header(parts), errUnreadable},
		{"?client_id=victim", part, header("Content-Type: multipart/mixed; boundary=B"), errUnknownBody},
		{"?client_id=victim", part, header(parts, "Content-Type: text/plain"), errUnreadable},
		{"?client_id=victim", "\xff\xfe{\x00", nil, errUnreadable},
		{"?client_id=victim", `{client_id:'acme'}`, nil, errUnreadable},
		{"?client_id=victim", "<client_id>acme</client_id>", nil, errUnknownBody},
		{"", "client_id=victim", header(basic("acme")), ErrTwoClients},
		{"?client_id=victim", "client_id=acme", nil, ErrTwoClients},
		{"", "client_id=acme&client%5Fid=victim", nil, ErrTwoClients},
		{"", "client_id=acme;Client.Id[]=victim", nil, ErrTwoClients},
		{"", `{"client_id":"acme","clientId":"victim"}`, header(json), ErrTwoClients},
		{"", `{"client_id":"acme","client_id":"victim"}`, nil, ErrTwoClients},
		{"", `{"client_id":"acme","x":"&client_id=victim&"}`, header(json), ErrTwoClients},
		{"", "client_id=victim&" + assertion, nil, ErrTwoClients},
		{"?client_id=victim", part, header(parts), ErrTwoClients},
		{"?client_id=victim", "\x1f\x8b", header("Content-Encoding: gzip"), ErrEncodedBody},
		{"?client_id=victim", `{'client_id':'acme'}`, header(json), errUnreadable},
		{"?client_id=victim", "{\x00\"\x00", header(json), errUnreadable},
	} {
		client, err := NamedClient(&policy.Identity{}, "/token"+c.query, c.header, []byte(c.body))
		if !errors.Is(err, c.want) || (client == "acme") != (c.want == nil) {
			t.Errorf("%q, %q, %v: got %q and %v, want %v", c.query, c.body, c.header, client, err, c.want)
		}
	}
	if client, err := NamedClient(&policy.Identity{OAuth: new(policy.OAuth)}, "/token", header(basic("a+b")), []byte("client_id=a%2Bb")); client != "a+b" {
		t.Errorf("an id with a plus became %q, %v", client, err)
	}
	if client, _ := NamedClient(&policy.Identity{CaseSensitive: true}, "/token", header(), []byte("client_id=Acme")); client != "Acme" {
		t.Errorf("a case-sensitive id became %q", client)
	}
}

func TestAGrantLastsAsLongAsItSays(t *testing.T) {
	for body, want := range map[string]time.Duration{
		`{"access_token":"t","expires_in":60}`:    time.Minute,
		`{"access_token":"t","expires_in":"60"}`:  time.Minute,
		`{"access_token":"t","expires_in":59.5}`:  59500 * time.Millisecond,
		`{"access_token":"t"}`:                    time.Hour,
		`{"access_token":"t","expires_in":"NaN"}`: time.Hour,
		`{"access_token":"t","expires_in":1e30}`:  maxLifetime,
	} {
		if grant, ok := ParseGrant("application/json", []byte(body)); !ok || grant != (Grant{"t", want}) {
			t.Errorf("%s: got %+v, want %v", body, grant, want)
		}
	}
	if grant, _ := ParseGrant("application/x-www-form-urlencoded", []byte("access_token=t&expires_in=60")); grant != (Grant{"t", time.Minute}) {
		t.Errorf("a form gives %+v", grant)
	}
	for _, body := range []string{"", "<html>", `{"error":"no"}`, `{"access_token":7}`} {
		if grant, ok := ParseGrant("application/json", []byte(body)); ok {
			t.Errorf("%s gives %+v", body, grant)
		}
	}
}
