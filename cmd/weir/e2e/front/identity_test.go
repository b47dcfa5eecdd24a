package front_test

import (
	"crypto/ed25519"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"weir/cmd/weir/weirtest"
)

// signingKey is named by its kid.
type signingKey string

func (k signingKey) private() ed25519.PrivateKey {
	seed := sha256.Sum256([]byte(k))
	return ed25519.NewKeyFromSeed(seed[:])
}

func (k signingKey) jwk() string {
	public := base64.RawURLEncoding.EncodeToString(k.private().Public().(ed25519.PublicKey))
	return fmt.Sprintf(`{"kty":"OKP","crv":"Ed25519","kid":%q,"x":%q}`, k, public)
}

func (k signingKey) pem() string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: must(x509.MarshalPKIXPublicKey(k.private().Public()))}))
}

func claimsWith(changes jwt.MapClaims) jwt.MapClaims {
	claims := jwt.MapClaims{"iss": "https://idp.example.com", "aud": "api", "sub": "web", "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(claims, changes)
	return claims
}

func (k signingKey) sign(changes jwt.MapClaims) string {
	token := jwt.NewWithClaims(jwt.SigningMethodEdDSA, claimsWith(changes))
	token.Header["kid"] = string(k)
	return must(token.SignedString(k.private()))
}

func jwtPolicy(source string) string {
	return `
version: 1
identity:
  jwt: {` + source + `, issuer: "https://idp.example.com", audience: api, org_claim: tenant.org, project_claim: app, plan_claim: plan}
limits:
  hourly: {by: [org], window: {max: 1000000, per: 1h}}
plans:
  small: {hourly: {max: 2}}
organizations:
  acme:
    projects:
      batch: {clients: [listed]}
`
}

func withToken(t *testing.T, agent *weirtest.Agent, token string) weirtest.Reply {
	t.Helper()
	return weirtest.Do(t, agent.Client, "GET", agent.URL("proxy")+"/a", "", "Authorization", "Bearer "+token)
}

func TestJWKSRotatesAndOutlivesItsServer(t *testing.T) {
	const old, next, never = signingKey("old"), signingKey("next"), signingKey("never")
	var published atomic.Value // "" during an outage
	published.Store("")
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if keys := published.Load(); keys == "" {
			w.WriteHeader(http.StatusBadGateway)
		} else {
			fmt.Fprintf(w, `{"keys":[%s]}`, keys)
		}
	}))
	defer provider.Close()
	agent := startProxy(t, jwtPolicy(fmt.Sprintf("jwks_url: %q", provider.URL)))
	readiness := func() weirtest.Reply { return weirtest.Do(t, agent.Client, "GET", agent.URL("admin")+"/readyz", "") }

	// A 401 would have clients throw good tokens away.
	cached := old.sign(nil)
	expect(t, withToken(t, agent, cached), 503)
	expect(t, readiness(), 503)
	published.Store(old.jwk())
	weirtest.Eventually(t, "the keys arrive", func() bool { return readiness().Status == 200 })
	arrived(t, withToken(t, agent, cached), "client:web/client:web")

	published.Store(next.jwk())
	weirtest.Eventually(t, "the next key is known", func() bool { return withToken(t, agent, next.sign(nil)).Status == 200 })
	expect(t, withToken(t, agent, cached), 401)

	provider.Close()
	expect(t, withToken(t, agent, never.sign(nil)), 401)
	if !agent.Reload() {
		t.Error("the outage failed a reload")
	}
	arrived(t, withToken(t, agent, next.sign(jwt.MapClaims{"sub": "unseen"})), "client:unseen/client:unseen")
	expect(t, readiness(), 200)
	if strings.Contains(agent.Log(), cached) {
		t.Error("a token was logged")
	}
}

func TestJWTWithAStaticKey(t *testing.T) {
	const key, other = signingKey("key"), signingKey("other")
	keyFile := weirtest.Write(t, "key.pem", key.pem())
	agent := startProxy(t, jwtPolicy(fmt.Sprintf("key_file: %q", keyFile)))
	for name, token := range map[string]string{
		"another key":          other.sign(nil),
		"another issuer":       key.sign(jwt.MapClaims{"iss": "https://other.example.com"}),
		"another audience":     key.sign(jwt.MapClaims{"aud": "other"}),
		"an expiry past":       key.sign(jwt.MapClaims{"exp": time.Now().Add(-time.Hour).Unix()}),
		"no expiry":            key.sign(jwt.MapClaims{"exp": nil}),
		"a start to come":      key.sign(jwt.MapClaims{"nbf": time.Now().Add(time.Hour).Unix()}),
		"a line in its name":   key.sign(jwt.MapClaims{"sub": "a\r\nX-Weir-Org: b"}),
		"a client's own org":   key.sign(jwt.MapClaims{"tenant.org": "client:web"}),
		"no signature":         must(jwt.NewWithClaims(jwt.SigningMethodNone, claimsWith(nil)).SignedString(jwt.UnsafeAllowNoneSignatureType)),
		"the public key's MAC": must(jwt.NewWithClaims(jwt.SigningMethodHS256, claimsWith(nil)).SignedString([]byte(key.pem()))),
	} {
		if reply := withToken(t, agent, token); reply.Status != 401 {
			t.Errorf("a token with %s got %d", name, reply.Status)
		}
	}

	signedUp := func(client, app string) string {
		return key.sign(jwt.MapClaims{"client_id": client, "tenant": map[string]string{"org": "globex"}, "app": app, "plan": "small"})
	}
	arrived(t, withToken(t, agent, signedUp("one", "shop")), "globex/shop")
	arrived(t, withToken(t, agent, signedUp("two", "")), "globex/client:two")
	expect(t, withToken(t, agent, signedUp("three", "other")), 429, "hourly")
	arrived(t, withToken(t, agent, signedUp("listed", "shop")), "acme/batch")

	brief := key.sign(jwt.MapClaims{"exp": time.Now().Add(2 * time.Second).Unix()})
	weirtest.Eventually(t, "a cached token expires", func() bool { return withToken(t, agent, brief).Status == 401 })

	weirtest.Rewrite(t, keyFile, other.pem())
	weirtest.Eventually(t, "the new file is read", func() bool { return withToken(t, agent, other.sign(nil)).Status == 200 })
	expect(t, withToken(t, agent, signedUp("listed", "shop")), 401)
}

func TestOnlyFrontProxiesAssertAnIdentity(t *testing.T) {
	agent := startProxy(t, assertedPolicy+"addresses: {front_proxies: [127.0.0.2], trusted_proxies: [127.0.0.3]}")
	front, cdn, target := clientFrom(t, "127.0.0.2"), clientFrom(t, "127.0.0.3"), agent.URL("proxy")+"/a"
	tenant := []string{"X-Weir-Client", "web", "X-Weir-Org", "globex", "X-Weir-Project", "shop", "X-Weir-Plan", "small"}
	expect(t, weirtest.Do(t, cdn, "GET", target, "", tenant...), 401)
	expect(t, weirtest.Do(t, front, "GET", target, "", append(tenant, "X-Weir-Client", "other")...), 401, "More than one")
	expect(t, weirtest.Do(t, front, "GET", target, "", append(tenant, "X-Weir-Org", "other")...), 401, "More than one")
	expect(t, weirtest.Do(t, front, "GET", target, "", "X-Weir-Client", ""), 401)
	arrived(t, weirtest.Do(t, front, "GET", target, "", tenant...), "globex/shop")
	expect(t, weirtest.Do(t, front, "GET", target, "", tenant...), 429)
	arrived(t, weirtest.Do(t, front, "GET", target, "", append(tenant[:6], "X-Weir-Plan", "large")...), "globex/shop")
}

func TestAPIKeys(t *testing.T) {
	for header, prefix := range map[string]string{"X-Api-Key": "", "Authorization": "Bearer "} {
		agent := startProxy(t, fmt.Sprintf("version: 1\nidentity:\n  api_key: {header: %s, keys: {web: [%x, %x]}}",
			header, sha256.Sum256([]byte("old")), sha256.Sum256([]byte("next"))))
		call := func(headers ...string) weirtest.Reply {
			return weirtest.Do(t, agent.Client, "GET", agent.URL("proxy")+"/a", "", headers...)
		}
		arrived(t, call(header, prefix+"old"), "client:web/client:web")
		arrived(t, call(header, prefix+"next"), "client:web/client:web")
		expect(t, call(header, prefix+"other"), 401)
		expect(t, call(header, prefix), 401)
		expect(t, call(header, prefix+"old", header, prefix+"next"), 401)
		expect(t, call("X-Weir-Client", "web"), 401)
	}
}
