// Package jwtauth verifies JSON Web Tokens and reads the tenant that they name.
package jwtauth

import (
	"crypto/sha256"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/golang-jwt/jwt/v5"
	lru "github.com/hashicorp/golang-lru/v2"
)

const (
	maxTokenBytes = 16 << 10
	// cachedTokens bounds memory. A token that falls out of the cache is only verified again.
	cachedTokens = 1 << 16
)

// ErrNoKeys means that a token cannot be judged, as the keys for it have not arrived. It is no fault of the client.
var ErrNoKeys = errors.New("the identity provider's signing keys are not available yet")

var (
	errMalformed  = errors.New("the token is not a well-formed JWT")
	errAlgorithm  = errors.New("the token's signing algorithm is not accepted")
	errUnknownKey = errors.New("the token is signed with an unknown key")
	errSignature  = errors.New("the token's signature is wrong")
	errNoExpiry   = errors.New("the token has no expiry")
	errExpired    = errors.New("the token has expired")
	errEarly      = errors.New("the token is not valid yet")
	errIssuer     = errors.New("the token is from another issuer")
	errAudience   = errors.New("the token is for another audience")
)

// Verifier checks tokens. It is safe for concurrent use.
type Verifier struct {
	cfg        Config
	algorithms []string
	parser     *jwt.Parser
	ring       atomic.Pointer[keyRing] // nil until the first keys arrive
	fetcher    *fetcher                // nil if the keys come from a file
}

// A keyRing holds the tokens that it verified, so that they are forgotten with a key that is withdrawn.
type keyRing struct {
	keys     []key
	verified *lru.Cache[[sha256.Size]byte, grant]
}

// A grant is what a genuine token says, whatever the time.
type grant struct {
	claims             Claims
	notBefore, expires time.Time
}

// New reads the key file, or starts to follow the JWKS URL. It waits briefly for the first fetch, and succeeds without it.
func New(cfg Config, log *slog.Logger) (*Verifier, error) {
	return newVerifier(cfg, log, http.DefaultTransport)
}

func newVerifier(cfg Config, log *slog.Logger, transport http.RoundTripper) (*Verifier, error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	if log == nil {
		log = slog.Default()
	}
	v := &Verifier{cfg: cfg, parser: jwt.NewParser(jwt.WithJSONNumber(), jwt.WithStrictDecoding(), jwt.WithoutClaimsValidation())}
	v.algorithms, _ = cfg.algorithms()
	if cfg.JWKSURL != "" {
		v.fetcher = startFetcher(cfg.JWKSURL, transport, log, v.installJWKS)
		v.fetcher.await()
		return v, nil
	}
	keys, err := loadKeys(cfg, v.algorithms)
	if err != nil {
		return nil, err
	}
	return v, v.install(keys)
}

func (v *Verifier) installJWKS(jwks []byte) error {
	keys, err := parseJWKS(jwks)
	if err != nil {
		return err
	}
	if keys, err = usable(keys, v.algorithms); err != nil {
		return err
	}
	return v.install(keys)
}

func (v *Verifier) install(keys []key) (err error) {
	ring := &keyRing{keys: keys}
	withdrawn := func(old key) bool { return !slices.ContainsFunc(keys, old.equal) }
	if old := v.ring.Load(); old != nil && !slices.ContainsFunc(old.keys, withdrawn) {
		ring.verified = old.verified
	} else if ring.verified, err = lru.New[[sha256.Size]byte, grant](cachedTokens); err != nil {
		return err
	}
	v.ring.Store(ring)
	return nil
}

// Ready reports whether there are keys to verify with.
func (v *Verifier) Ready() bool { return v.ring.Load() != nil }

// Close stops following the JWKS URL. Verify goes on with the keys that it has.
func (v *Verifier) Close() {
	if v.fetcher != nil {
		v.fetcher.stop()
	}
}

// Verify returns the tenant that a token names, if it is genuine and current. It keeps only the token's hash, and its
// errors, which quote nothing of the token, may be shown to the client. A token of an unknown key may wait up to
// two seconds for the JWKS.
func (v *Verifier) Verify(token string, now time.Time) (Claims, error) {
	if len(token) > maxTokenBytes {
		return Claims{}, errMalformed
	}
	ring := v.ring.Load()
	granted, err := v.lookUp(ring, token)
	// Some providers give a new key the old one's id, or none, so a wrong signature may be a rotation too.
	if v.fetcher != nil && (errors.Is(err, ErrNoKeys) || errors.Is(err, errUnknownKey) || errors.Is(err, errSignature)) {
		pending := v.fetcher.refresh()
		if fresh := v.ring.Load(); fresh != ring {
			granted, err = v.lookUp(fresh, token)
		} else if pending && errors.Is(err, errUnknownKey) {
			err = ErrNoKeys
		}
	}
	switch {
	case err != nil:
		return Claims{}, err
	case !now.Add(-v.cfg.Leeway).Before(granted.expires):
		return Claims{}, errExpired
	case now.Add(v.cfg.Leeway).Before(granted.notBefore):
		return Claims{}, errEarly
	}
	return granted.claims, nil
}

func (v *Verifier) lookUp(ring *keyRing, token string) (grant, error) {
	hash := sha256.Sum256(unsafe.Slice(unsafe.StringData(token), len(token)))
	if ring != nil {
		if granted, ok := ring.verified.Get(hash); ok {
			return granted, nil
		}
	}
	payload, err := v.checkSignature(ring, token)
	if err != nil {
		return grant{}, err
	}
	granted, err := v.readGrant(payload)
	if err == nil {
		ring.verified.Add(hash, granted)
	}
	return granted, err
}

func (v *Verifier) checkSignature(ring *keyRing, token string) (jwt.MapClaims, error) {
	payload := jwt.MapClaims{}
	var keyErr error
	_, err := v.parser.ParseWithClaims(token, payload, func(parsed *jwt.Token) (keys any, _ error) {
		keys, keyErr = v.keysFor(ring, parsed)
		return keys, keyErr
	})
	switch {
	case err == nil:
		return payload, nil
	case keyErr != nil:
		return nil, keyErr
	case errors.Is(err, jwt.ErrTokenSignatureInvalid):
		return nil, errSignature
	}
	return nil, errMalformed
}

func (v *Verifier) keysFor(ring *keyRing, token *jwt.Token) (set jwt.VerificationKeySet, err error) {
	algorithm := token.Method.Alg()
	id, _ := token.Header["kid"].(string)
	switch {
	case !slices.Contains(v.algorithms, algorithm):
		return set, errAlgorithm
	case token.Header["crit"] != nil: // RFC 7515: extensions that must be understood, and none is
		return set, errMalformed
	case ring == nil:
		return set, ErrNoKeys
	}
	for _, key := range ring.keys {
		if (id == "" || key.id == "" || key.id == id) && key.verifies(algorithm) {
			set.Keys = append(set.Keys, key.material)
		}
	}
	if len(set.Keys) == 0 {
		return set, errUnknownKey
	}
	return set, nil
}

func (v *Verifier) readGrant(payload jwt.MapClaims) (granted grant, err error) {
	expires, expiresErr := payload.GetExpirationTime()
	notBefore, notBeforeErr := payload.GetNotBefore()
	issuer, _ := payload.GetIssuer()
	audience, _ := payload.GetAudience()
	switch {
	case expiresErr != nil || notBeforeErr != nil:
		return grant{}, errMalformed
	case expires == nil:
		return grant{}, errNoExpiry
	case issuer != v.cfg.Issuer:
		return grant{}, errIssuer
	case !slices.Contains(audience, v.cfg.Audience):
		return grant{}, errAudience
	}
	granted.expires = expires.Time
	if notBefore != nil {
		granted.notBefore = notBefore.Time
	}
	granted.claims, err = v.cfg.readClaims(payload)
	return granted, err
}
