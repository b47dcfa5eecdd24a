// Package identity verifies who a request is from. Nothing that it returns rests on the client's word alone.
package identity

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"

	"weir/userspace/clock"
	"weir/userspace/jwtauth"
	"weir/userspace/policy"
	"weir/userspace/sigv4"
	"weir/userspace/store"
)

// Header gives a request's header lines by name. A result stays valid until the request is answered.
type Header interface {
	Values(name string) []string
}

// Request is the part of a request that can carry a credential.
type Request struct {
	Method, Target, Host string
	Header               Header
	Body                 []byte // only if NeedsBody
	FromFront            bool   // the peer is a front proxy
}

// Identity is a verified client, and the region that it signed for.
type Identity struct {
	policy.Principal
	Region string
}

// Why a request has no identity, in words for its client.
var (
	ErrNone         = errors.New("no credential was given")
	ErrTwo          = errors.New("more than one credential was given")
	ErrUnknownToken = errors.New("the access token is unknown or has expired")
	ErrUnknownKey   = errors.New("the API key is unknown")
)

// Outage is an error that is not the client's: its credential could not be checked.
type Outage struct{ error }

func (o Outage) Unwrap() error { return o.error }

// Source is whatever can identify a request.
type Source interface {
	// NeedsBody reports whether Identify must be given the request's body.
	NeedsBody(Header) bool
	Identify(now clock.Instant, r *Request) (Identity, error)
}

// Verifier checks the credentials that one policy accepts.
type Verifier struct {
	config    *policy.Identity
	tokens    store.Store
	keyHeader string // "" if keys are bearer tokens, or not accepted
	keys      map[policy.Digest]string
	signature *sigv4.Verifier
	jwt       *jwtauth.Verifier
	asserted  policy.Header // in canonical case
}

const authorization = "Authorization"

// New reads the files that the policy's identities name. previous, if not nil, is the Verifier that this one will
// replace: keys fetched from an issuer carry over, so that a reload during its outage locks nobody out.
func New(config *policy.Identity, tokens store.Store, previous *Verifier, log *slog.Logger) (*Verifier, error) {
	v := &Verifier{config: config, tokens: tokens, keys: map[policy.Digest]string{}}
	if apiKey := config.APIKey; apiKey != nil {
		if !strings.EqualFold(apiKey.Header, authorization) {
			v.keyHeader = http.CanonicalHeaderKey(apiKey.Header)
		}
		for _, client := range apiKey.Keys {
			for _, digest := range client.Value {
				v.keys[digest] = client.Name
			}
		}
	}
	if header := config.Header; header != nil {
		canonical := http.CanonicalHeaderKey
		v.asserted = policy.Header{
			Client: canonical(header.Client), Org: canonical(header.Org), Project: canonical(header.Project), Plan: canonical(header.Plan),
		}
	}
	if signed := config.SigV4; signed != nil {
		keys, err := sigv4.LoadKeys(string(signed.CredentialsFile))
		if err != nil {
			return nil, fmt.Errorf("identity.sigv4.credentials_file: %w", err)
		}
		v.signature = &sigv4.Verifier{Keys: keys, Services: signed.Services, Regions: signed.Regions, MaxSkew: signed.MaxSkew.Std()}
	}
	if config.JWT != nil {
		if previous != nil && previous.fetchesLike(config.JWT) {
			v.jwt = previous.jwt
			return v, nil
		}
		var err error
		if v.jwt, err = jwtauth.New(config.JWT.Config(), log); err != nil {
			return nil, fmt.Errorf("identity.jwt: %w", err)
		}
	}
	return v, nil
}

// Release stops whatever the verifier runs, unless kept, which may be nil, shares it.
func (v *Verifier) Release(kept *Verifier) {
	if v.jwt != nil && (kept == nil || kept.jwt != v.jwt) {
		v.jwt.Close()
	}
}

// Ready returns why some credentials cannot be checked yet.
func (v *Verifier) Ready() error {
	if v.jwt != nil && !v.jwt.Ready() {
		return jwtauth.ErrNoKeys
	}
	return nil
}

// NeedsBody implements Source: a signature covers the body.
func (v *Verifier) NeedsBody(header Header) bool {
	if v.signature == nil {
		return false
	}
	lines := header.Values(authorization)
	return len(lines) == 1 && isSignature(lines[0])
}

func isSignature(line string) bool { return strings.HasPrefix(line, "AWS4-") }

// Identify implements Source. A request must carry exactly one of the credentials that the policy accepts.
func (v *Verifier) Identify(now clock.Instant, r *Request) (Identity, error) {
	var authorizations, keys, asserted []string
	if c := v.config; c.OAuth != nil || c.JWT != nil || c.SigV4 != nil || c.APIKey != nil && v.keyHeader == "" {
		authorizations = r.Header.Values(authorization)
	}
	if v.keyHeader != "" {
		keys = r.Header.Values(v.keyHeader)
	}
	if v.asserted.Client != "" && r.FromFront {
		asserted = r.Header.Values(v.asserted.Client)
	}
	var who Identity
	var err error
	switch given := len(authorizations) + len(keys) + len(asserted); {
	case given == 0:
		err = ErrNone
	case given > 1:
		err = ErrTwo
	case len(keys) == 1:
		if who.Client = v.keys[Hash(keys[0])]; who.Client == "" {
			err = ErrUnknownKey
		}
	case len(asserted) == 1:
		who.Principal, err = v.assertion(asserted[0], r.Header)
	case v.signature != nil && isSignature(authorizations[0]):
		who, err = v.signer(now, r)
	default:
		who.Principal, err = v.bearer(now, authorizations[0])
	}
	if err == nil {
		err = Tidy(v.config, &who.Principal)
	}
	if err != nil {
		return Identity{}, err
	}
	return who, nil
}

// Hash is how a token or a key is known.
func Hash(secret string) store.TokenHash {
	var buf [128]byte
	return sha256.Sum256(append(buf[:0], secret...))
}

func (v *Verifier) signer(now clock.Instant, r *Request) (Identity, error) {
	signer, err := v.signature.Verify(sigv4.Request{
		Method: r.Method, Target: r.Target, Host: r.Host, Header: r.Header.Values, Body: r.Body,
	}, now.Time())
	return Identity{Principal: policy.Principal{Client: signer.AccessKey}, Region: signer.Region}, err
}

// Bearer returns the token of an Authorization line, or "".
func Bearer(line string) string {
	if scheme, token, _ := strings.Cut(line, " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token)
	}
	return ""
}

func (v *Verifier) bearer(now clock.Instant, line string) (policy.Principal, error) {
	token := Bearer(line)
	if token == "" {
		return policy.Principal{}, ErrNone
	}
	err := ErrUnknownToken
	if v.jwt != nil && strings.Count(token, ".") == 2 {
		var claims jwtauth.Claims
		if claims, err = v.jwt.Verify(token, now.Time()); err == nil {
			return policy.Principal(claims), nil
		} else if errors.Is(err, jwtauth.ErrNoKeys) {
			err = Outage{err}
		}
	}
	hash := Hash(token)
	if v.keyHeader == "" && v.keys[hash] != "" {
		return policy.Principal{Client: v.keys[hash]}, nil
	}
	if v.config.OAuth != nil {
		if client, failure := v.tokens.Recall(now, hash); failure != nil {
			return policy.Principal{}, Outage{failure}
		} else if client != "" {
			return policy.Principal{Client: client}, nil
		}
	}
	return policy.Principal{}, err
}
