package replay_test

import (
	"bufio"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"strings"
	"testing"

	"weir/userspace/policy"
	"weir/userspace/trace"
)

func TestWhoALoggedCredentialIs(t *testing.T) {
	hashed := func(text string) string { return fmt.Sprintf("client:sha256:%.8x", sha256.Sum256([]byte(text))) }
	jwt := func(claims string) string {
		return "Bearer eyJhbGciOiJIUzI1NiJ9." + base64.RawURLEncoding.EncodeToString([]byte(claims)) + ".c2ln"
	}
	const generated = "l7a1b2c3d4e5f6a7b8c9d0"
	rules := must(policy.Parse("policy", fmt.Appendf(nil, `
version: 1
identity:
  api_key: {keys: {keyed: ["%x"]}}
  jwt: {secret_file: unread, issuer: i, audience: a, org_claim: tenant.id}
organizations: {mill: {projects: {main: {clients: [listed, %s-listed]}}}}`, sha256.Sum256([]byte("Open-Sesame")), generated)))
	for _, c := range []struct{ field, value, want string }{
		{"remote_user", "Ann", "client:ann"},
		{"remote_user", generated, hashed(generated)},
		{"remote_user", strings.ToUpper(generated), hashed(generated)},
		{"remote_user", generated + "-listed", "mill"},
		{"remote_user", "a\x1b[2J", ""},
		{"client_id", generated, "client:" + generated},
		{"http_x_api_key", "Open-Sesame", "client:keyed"},
		{"http_x_api_key", "open-sesame", ""},
		{"http_x_api_key", "listed", ""},
		{"anything", "Short", hashed("Short")},
		{"anything", "listed", "mill"},
		{"authorization", "bearer  Opaque", hashed("Opaque")},
		{"client", "Bearer Opaque", hashed("Opaque")},
		{"authorization", "Basic " + base64.StdEncoding.EncodeToString([]byte("ann:password")), hashed("ann")},
		{"authorization", "AWS4-HMAC-SHA256 Credential=LISTED/20280228/us-west-2/ecs/aws4_request, Signature=00", "mill"},
		{"authorization", jwt(`{"sub":"person","azp":"App"}`), "client:app"},
		{"authorization", jwt(`{"sub":"app","tenant":{"id":42}}`), "42"},
	} {
		value := strings.ReplaceAll(c.value, "\x1b", `\u001b`)
		run, records := start(rules, strings.NewReader(fmt.Sprintf(`{"ts":1835380800,"ip":"::1","request":"GET / HTTP/1.1","verdict":"allow",%q:"%s"}`, c.field, value)), c.field)
		if err := run.Run(records, func(*trace.Record) error { return nil }); err != nil {
			t.Fatal(err)
		}
		if got := run.Trials[0].Decision.Tenant.Org.String(); got != c.want {
			t.Errorf("%s %q is %q, want %q", c.field, c.value, got, c.want)
		}
	}
}

func TestOnlyATrustedProxyVouchesForAnAddress(t *testing.T) {
	via := func(peer, sender string) string {
		return from(peer, token+`,"http_x_forwarded_for":"192.0.2.200, `+sender+`"`)
	}
	play(t, preset("fedex", "trusted_proxies: []", "trusted_proxies: [10.0.0.0/8]"),
		many(28, 0, 0, "allow", via("10.0.0.1", "192.0.2.1"), via("10.0.0.1", "192.0.2.2")),
		one(0, "penalty 403 burst 600", from("192.0.2.1", token)),
		many(14, 0, 0, "allow", via("192.0.2.9", "192.0.2.3"), via("192.0.2.9", "192.0.2.4")),
		one(0, "penalty 403 burst 600", via("192.0.2.9", "192.0.2.5")))
}

func TestIdleStateIsDroppedAndAQuotaIsNot(t *testing.T) {
	const addresses = 300_000 // which would take over 30 MiB at once
	log, feed := io.Pipe()
	go func() {
		lines := bufio.NewWriter(feed)
		const api = `{"time":%d,"ip":"10.0.0.0","method":"GET","path":"/","client":"steady"}` + "\n"
		fmt.Fprintf(lines, api, evening.Unix())
		for i := range addresses {
			fmt.Fprintf(lines, `{"time":%d,"ip":"10.%d.%d.%d","method":"POST","path":"/oauth/token"}`+"\n", evening.Unix()+int64(i/50), i>>16, i>>8&255, i&255)
		}
		fmt.Fprintf(lines, api, evening.Unix()+addresses/50)
		feed.CloseWithError(lines.Flush())
	}()
	run, records := start(preset("fedex", "max: 500000", "max: 1"), log, "")
	if err := run.Run(records, func(*trace.Record) error { return nil }); err != nil {
		t.Fatal(err)
	}
	trial := run.Trials[0]
	if trial.StateBytes() > 6<<20 || trial.Decision.Limit != "org-daily" || run.Requests != addresses+2 {
		t.Errorf("%d bytes of state after %d requests; the last met %+v", trial.StateBytes(), run.Requests, trial.Decision.Outcome)
	}
}
