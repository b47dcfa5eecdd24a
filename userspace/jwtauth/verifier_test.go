package jwtauth

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"log/slog"
	"maps"
	"math/big"
	mathrand "math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/MicahParks/jwkset"
	"github.com/golang-jwt/jwt/v5"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// An issuer signs tokens with one key.
type issuer struct {
	id     string
	method jwt.SigningMethod
	key    any
}

const secret = "0123456789abcdef0123456789abcdef"

var (
	noon  = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	quiet = slog.New(slog.DiscardHandler)

	byRSA    = issuer{"rsa", jwt.SigningMethodRS256, must(rsa.GenerateKey(rand.Reader, 2048))}
	byECDSA  = issuer{"ec", jwt.SigningMethodES256, must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))}
	bySecret = issuer{"", jwt.SigningMethodHS256, []byte(secret)}
)

func byEdDSA(id string, seed byte) issuer {
	return issuer{id, jwt.SigningMethodEdDSA, ed25519.NewKeyFromSeed(append(make([]byte, 31), seed))}
}

// sign makes a token that is good until an hour past noon. A change to nil removes a claim.
func (i issuer) sign(changes jwt.MapClaims) string {
	claims := jwt.MapClaims{"iss": "idp", "aud": "api", "sub": "web", "exp": noon.Add(time.Hour).Unix()}
	maps.Copy(claims, changes)
	maps.DeleteFunc(claims, func(_ string, value any) bool { return value == nil })
	token := jwt.NewWithClaims(i.method, claims)
	if i.id != "" {
		token.Header["kid"] = i.id
	}
	return must(token.SignedString(i.key))
}

func (i issuer) public() crypto.PublicKey { return i.key.(crypto.Signer).Public() }

func (i issuer) pem() string { return pemOf("PUBLIC KEY", must(x509.MarshalPKIXPublicKey(i.public()))) }

func pemOf(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

func jwksOf(issuers ...issuer) string {
	keys := []any{map[string]string{"kty": "unheard-of"}, map[string]string{"kty": "oct", "k": "c2VjcmV0"}}
	for _, i := range issuers {
		about := jwkset.JWKMetadataOptions{KID: i.id, ALG: jwkset.ALG(i.method.Alg()), USE: jwkset.UseSig}
		keys = append(keys, must(jwkset.NewJWKFromKey(i.public(), jwkset.JWKOptions{Metadata: about})).Marshal())
	}
	return string(must(json.Marshal(map[string]any{"keys": keys})))
}

func fileOf(t testing.TB, content string) string {
	path := filepath.Join(t.TempDir(), "keys")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func open(cfg Config) (*Verifier, error) {
	cfg.Issuer, cfg.Audience = "idp", "api"
	return New(cfg, quiet)
}

func expect(t *testing.T, v *Verifier, what, token string, want error) {
	t.Helper()
	if claims, err := v.Verify(token, noon); !errors.Is(err, want) || (claims == Claims{}) != (want != nil) {
		t.Errorf("%s: %+v, %v; want %v", what, claims, err, want)
	}
}

func TestEveryKindOfKeyFile(t *testing.T) {
	template := &x509.Certificate{SerialNumber: big.NewInt(1)}
	certificate := must(x509.CreateCertificate(rand.Reader, template, template, byRSA.public(), byRSA.key))
	for name, c := range map[string]struct {
		content string
		issuer  issuer
	}{
		"RSA":         {byRSA.pem(), byRSA},
		"RSA-PSS":     {byRSA.pem(), issuer{"", jwt.SigningMethodPS256, byRSA.key}},
		"PKCS 1":      {pemOf("RSA PUBLIC KEY", x509.MarshalPKCS1PublicKey(byRSA.public().(*rsa.PublicKey))), byRSA},
		"certificate": {pemOf("CERTIFICATE", certificate), byRSA},
		"ECDSA":       {byECDSA.pem(), byECDSA},
		"two keys":    {byEdDSA("", 1).pem() + byEdDSA("", 2).pem(), byEdDSA("any", 2)},
		"JWKS":        {"\n" + jwksOf(byRSA, byECDSA), byECDSA},
	} {
		for _, content := range []string{c.content, "\uFEFF" + strings.ReplaceAll(c.content, "\n", "\r\n")} {
			expect(t, must(open(Config{KeyFile: fileOf(t, content)})), name, c.issuer.sign(nil), nil)
		}
	}
	for _, content := range []string{secret, secret + "\n", "\uFEFF" + secret + "\r\n"} {
		expect(t, must(open(Config{SecretFile: fileOf(t, content), Algorithms: []string{"hs256"}})), "secret", bySecret.sign(nil), nil)
	}
}

func TestABadConfigNamesTheCause(t *testing.T) {
	weak := issuer{key: must(rsa.GenerateKey(rand.Reader, 1024))}
	for want, cfg := range map[string]Config{
		"exactly one source":      {},
		"a key file or a secret":  {KeyFile: "a", SecretFile: "b"},
		"must use https":          {JWKSURL: "http://idp.test/keys"},
		"must look like":          {JWKSURL: "idp.test/keys"},
		`"none" cannot`:           {KeyFile: "a", Algorithms: []string{"none"}},
		`"HS256" cannot`:          {KeyFile: "a", Algorithms: []string{"RS256", "HS256"}},
		`"RS256" cannot`:          {SecretFile: "a", Algorithms: []string{"RS256"}},
		"negative":                {KeyFile: "a", Leeway: -1},
		"no such file":            {KeyFile: filepath.Join(t.TempDir(), "absent")},
		"neither a PEM":           {KeyFile: fileOf(t, secret)},
		"not a JWKS":              {KeyFile: fileOf(t, `{"issuer":"idp"}`)},
		"private key":             {KeyFile: fileOf(t, pemOf("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(byECDSA.key))))},
		"2048 bits":               {KeyFile: fileOf(t, weak.pem())},
		"no signing key for ES38": {KeyFile: fileOf(t, byECDSA.pem()), Algorithms: []string{"ES384"}},
		"no signing key for RS25": {KeyFile: fileOf(t, strings.ReplaceAll(jwksOf(byRSA), `"sig"`, `"enc"`))},
		"fewer than 32":           {SecretFile: fileOf(t, secret[:31]+"\n")},
		"not an HMAC secret":      {SecretFile: fileOf(t, byRSA.pem())},
	} {
		if _, err := open(cfg); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), secret[:31]) {
			t.Errorf("%+v: %v, want an error with %q", cfg, err, want)
		}
	}
	for want, cfg := range map[string]Config{"issuer": {KeyFile: "a", Audience: "api"}, "audience": {KeyFile: "a", Issuer: "idp"}} {
		if err := cfg.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("without an %s: %v", want, err)
		}
	}
	for _, location := range []string{"https://idp.test/keys", "http://localhost:1/", "http://127.0.0.2/", "http://[::1]:1/"} {
		if err := (Config{JWKSURL: location, Issuer: "idp", Audience: "api"}).Validate(); err != nil {
			t.Errorf("%s: %v", location, err)
		}
	}
}

func TestRefusals(t *testing.T) {
	v := must(open(Config{KeyFile: fileOf(t, jwksOf(byRSA, byEdDSA("ed", 1)))}))
	critical := jwt.New(byRSA.method)
	critical.Header["crit"] = []string{"b64"}
	for name, c := range map[string]struct {
		token string
		want  error
	}{
		"empty":                  {"", errMalformed},
		"opaque":                 {"abc", errMalformed},
		"huge":                   {byRSA.sign(jwt.MapClaims{"pad": strings.Repeat("x", maxTokenBytes)}), errMalformed},
		"critical extension":     {must(critical.SignedString(byRSA.key)), errMalformed},
		"unsigned":               {issuer{"rsa", jwt.SigningMethodNone, jwt.UnsafeAllowNoneSignatureType}.sign(nil), errAlgorithm},
		"public key as a secret": {issuer{"rsa", jwt.SigningMethodHS256, []byte(byRSA.pem())}.sign(nil), errAlgorithm},
		"unpinned algorithm":     {issuer{"rsa", jwt.SigningMethodRS512, byRSA.key}.sign(nil), errAlgorithm},
		"not the key's own":      {issuer{"rsa", jwt.SigningMethodPS256, byRSA.key}.sign(nil), errUnknownKey},
		"unknown key":            {byEdDSA("other", 1).sign(nil), errUnknownKey},
		"forged":                 {byEdDSA("ed", 2).sign(nil), errSignature},
		"no expiry":              {byRSA.sign(jwt.MapClaims{"exp": nil}), errNoExpiry},
		"expiry as text":         {byRSA.sign(jwt.MapClaims{"exp": "9999999999"}), errMalformed},
		"expired":                {byRSA.sign(jwt.MapClaims{"exp": noon.Unix()}), errExpired},
		"early":                  {byRSA.sign(jwt.MapClaims{"nbf": noon.Unix() + 1}), errEarly},
		"no issuer":              {byRSA.sign(jwt.MapClaims{"iss": nil}), errIssuer},
		"other issuer":           {byRSA.sign(jwt.MapClaims{"iss": "idp/"}), errIssuer},
		"no audience":            {byRSA.sign(jwt.MapClaims{"aud": nil}), errAudience},
		"other audiences":        {byRSA.sign(jwt.MapClaims{"aud": []string{"a", "b"}}), errAudience},
		"among audiences":        {byRSA.sign(jwt.MapClaims{"aud": []string{"a", "api"}}), nil},
	} {
		expect(t, v, name, c.token, c.want)
		expect(t, v, name+", again", c.token, c.want)
	}
}

func TestNoAlteredTokenVerifies(t *testing.T) {
	v, token := must(open(Config{SecretFile: fileOf(t, secret)})), bySecret.sign(nil)
	expect(t, v, "genuine", token, nil)
	random := mathrand.New(mathrand.NewPCG(11, 12))
	for range 5000 {
		altered := []byte(token)
		altered[random.IntN(len(altered))] ^= 1 << random.IntN(8)
		if claims, err := v.Verify(string(altered), noon); err == nil {
			t.Fatalf("%q verified as %+v", altered, claims)
		}
	}
}

func TestACachedTokenKeepsItsTimes(t *testing.T) {
	v := must(open(Config{SecretFile: fileOf(t, secret), Leeway: time.Minute}))
	token := bySecret.sign(jwt.MapClaims{"nbf": noon.Unix()})
	for _, c := range []struct {
		after time.Duration
		want  error
	}{{0, nil}, {-time.Minute, nil}, {-time.Minute - 1, errEarly}, {61*time.Minute - 1, nil}, {61 * time.Minute, errExpired}} {
		if _, err := v.Verify(token, noon.Add(c.after)); !errors.Is(err, c.want) {
			t.Errorf("after %v: %v, want %v", c.after, err, c.want)
		}
	}
	if n := testing.AllocsPerRun(100, func() { _, _ = v.Verify(token, noon) }); n != 0 {
		t.Errorf("a cached token takes %v allocations", n)
	}
}

func TestTheCacheIsBounded(t *testing.T) {
	v := must(open(Config{SecretFile: fileOf(t, secret)}))
	cache := v.ring.Load().verified
	for i := range cachedTokens {
		cache.Add([32]byte{byte(i), byte(i >> 8), byte(i >> 16)}, grant{})
	}
	for i := range 10 {
		expect(t, v, "one more", bySecret.sign(jwt.MapClaims{"jti": strconv.Itoa(i)}), nil)
	}
	if cache.Len() != cachedTokens {
		t.Errorf("%d tokens are cached", cache.Len())
	}
}

func TestClaims(t *testing.T) {
	named := Config{ClientClaim: "cid", OrgClaim: "https://idp.test/org", ProjectClaim: "tenant.project", PlanClaim: "plan"}
	for _, c := range []struct {
		cfg     Config
		payload jwt.MapClaims
		want    Claims // zero for a refusal
	}{
		{Config{}, jwt.MapClaims{"org": "unasked", "": "x"}, Claims{Client: "web"}},
		{Config{}, jwt.MapClaims{"azp": "app"}, Claims{Client: "app"}},
		{Config{}, jwt.MapClaims{"azp": "app", "client_id": "id"}, Claims{Client: "id"}},
		{Config{}, jwt.MapClaims{"sub": ""}, Claims{}},
		{Config{}, jwt.MapClaims{"sub": "a\r\nX-Weir-Org: b"}, Claims{}},
		{Config{}, jwt.MapClaims{"sub": strings.Repeat("x", 257)}, Claims{}},
		{named, nil, Claims{}},
		{named, jwt.MapClaims{"cid": "c", "tenant": "flat"}, Claims{Client: "c"}},
		{named, jwt.MapClaims{"cid": "c", "plan": []string{"gold"}}, Claims{}},
		{
			named, jwt.MapClaims{"cid": "c", "https://idp.test/org": 9007199254740993, "tenant": map[string]string{"project": "p"}, "plan": "gold"},
			Claims{"c", "9007199254740993", "p", "gold"},
		},
	} {
		c.cfg.SecretFile = fileOf(t, secret)
		if got, err := must(open(c.cfg)).Verify(bySecret.sign(c.payload), noon); got != c.want || (err != nil) != (got == Claims{}) {
			t.Errorf("%v: %+v, %v; want %+v", c.payload, got, err, c.want)
		}
	}
}

func BenchmarkVerifyCached(b *testing.B) {
	v, token := must(open(Config{KeyFile: fileOf(b, byRSA.pem())})), byRSA.sign(nil)
	for b.Loop() {
		must(v.Verify(token, noon))
	}
}
