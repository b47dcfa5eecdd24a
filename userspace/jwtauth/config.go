package jwtauth

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"
)

// Config says which tokens to believe and how they name a tenant. It has exactly one source of keys.
type Config struct {
	JWKSURL    string
	KeyFile    string // PEM public keys or certificates, or a JWKS
	SecretFile string // an HMAC secret

	Issuer, Audience string
	// Algorithms defaults to HS256 with a secret, and otherwise to RS256, PS256, ES256 and EdDSA.
	Algorithms []string
	// ClientClaim defaults to the first of client_id, azp and sub that a token has; the others are read only if named.
	// Dots lead into nested objects, unless a claim has the whole name.
	ClientClaim, OrgClaim, ProjectClaim, PlanClaim string
	// Leeway is allowed on exp and nbf, for clocks that differ.
	Leeway time.Duration
}

var (
	secretAlgorithms = []string{"HS256", "HS384", "HS512"}
	publicAlgorithms = []string{"RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"}
)

// Validate checks what can be checked without reading a file or the network.
func (c Config) Validate() error {
	sources := slices.DeleteFunc([]string{c.JWKSURL, c.KeyFile, c.SecretFile}, func(s string) bool { return s == "" })
	switch {
	case len(sources) != 1:
		return errors.New("give exactly one source of keys: a JWKS URL, a key file or a secret file")
	case c.Issuer == "":
		return errors.New("the issuer is missing: give the iss claim of your provider's tokens")
	case c.Audience == "":
		return errors.New("the audience is missing: give the aud claim of this API's tokens, so that tokens for other APIs are refused")
	case c.Leeway < 0:
		return errors.New("the leeway is negative: give 0 or more")
	}
	if c.JWKSURL != "" {
		if err := checkURL(c.JWKSURL); err != nil {
			return err
		}
	}
	_, err := c.algorithms()
	return err
}

func checkURL(text string) error {
	location, err := url.Parse(text)
	if err != nil || location.Hostname() == "" || location.Scheme != "https" && location.Scheme != "http" {
		return errors.New("the JWKS URL must look like https://idp.example.com/.well-known/jwks.json")
	}
	addr, _ := netip.ParseAddr(location.Hostname())
	if location.Scheme == "http" && !addr.IsLoopback() && !strings.EqualFold(location.Hostname(), "localhost") {
		return errors.New("the JWKS URL must use https, unless it is on loopback: whoever can alter the keys can forge tokens")
	}
	return nil
}

// algorithms returns the pinned algorithms as tokens spell them. Secrets and public keys never mix, or a public key
// could serve as an HMAC secret.
func (c Config) algorithms() ([]string, error) {
	source, possible, pinned := "public keys", publicAlgorithms, []string{"RS256", "PS256", "ES256", "EdDSA"}
	if c.SecretFile != "" {
		source, possible, pinned = "a secret", secretAlgorithms, []string{"HS256"}
	}
	if len(c.Algorithms) > 0 {
		pinned = nil
	}
	for _, name := range c.Algorithms {
		i := slices.IndexFunc(possible, func(known string) bool { return strings.EqualFold(known, name) })
		if i < 0 {
			return nil, fmt.Errorf("algorithm %q cannot be used with %s: choose from %s", name, source, strings.Join(possible, ", "))
		}
		pinned = append(pinned, possible[i])
	}
	return pinned, nil
}
