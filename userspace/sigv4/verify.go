// Package sigv4 verifies AWS Signature Version 4, as clients of JSON services such as ECS send it.
package sigv4

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"
)

// DefaultMaxSkew is how far a request's date may be from the clock unless the Verifier says otherwise.
const DefaultMaxSkew = 5 * time.Minute

const dateLayout = "20060102T150405Z"

// Request is a request as it arrived. Target is the raw path and query; Header returns every line of one header.
type Request struct {
	Method, Target, Host string
	Header               func(lowerName string) []string
	Body                 []byte
}

// Signer is the access key that signed a request, and the region that it signed for.
type Signer struct{ AccessKey, Region string }

// Verifier checks signatures. It is safe for concurrent use.
type Verifier struct {
	Keys     Keys
	Services []string      // ecs if empty
	Regions  []string      // those of ValidRegion if empty
	MaxSkew  time.Duration // DefaultMaxSkew if 0
}

var defaultServices = []string{"ecs"}

// Verify returns who signed the request's method, target, host, date, action and body. It keeps nothing of r.
func (v *Verifier) Verify(r Request, now time.Time) (Signer, error) {
	lines := r.Header("authorization")
	if len(lines) != 1 {
		return Signer{}, ErrMissing
	}
	auth, err := parseAuthorization(lines[0])
	if err != nil {
		return Signer{}, err
	}
	region, err := v.checkScope(&auth)
	if err != nil {
		return Signer{}, err
	}
	if err := checkCoverage(r, &auth); err != nil {
		return Signer{}, err
	}
	date := strings.TrimSpace(r.Header("x-amz-date")[0])
	if err := v.checkDate(date, &auth, now); err != nil {
		return Signer{}, err
	}
	key := v.Keys.byID[auth.accessKey]
	if key == nil || !key.hasSessionToken(r.Header("x-amz-security-token")) {
		return Signer{}, ErrUnknownKey
	}
	bodyHash := hexHash(r.Body)
	if claimed := r.Header("x-amz-content-sha256"); len(claimed) > 1 || len(claimed) == 1 && claimed[0] != bodyHash {
		return Signer{}, badSignature("X-Amz-Content-Sha256 must be the hash of the body: unsigned and streamed payloads are not accepted.")
	}
	canonical, err := canonicalRequest(r, auth.signedHeaders, bodyHash)
	if err != nil {
		return Signer{}, err
	}
	if !key.signed(&auth, algorithm+"\n"+date+"\n"+auth.scope+"\n"+hexHash(canonical)) {
		return Signer{}, ErrSignature
	}
	return Signer{AccessKey: key.id, Region: region}, nil
}

// checkScope returns the Verifier's own copy of the region's name.
func (v *Verifier) checkScope(auth *authorization) (string, error) {
	services, regions := v.Services, v.Regions
	if len(services) == 0 {
		services = defaultServices
	}
	if len(regions) == 0 {
		regions = awsRegions
	}
	if !slices.Contains(services, auth.service) {
		return "", badSignature("Credential should be scoped to correct service: '%s'.", strings.Join(services, "' or '"))
	}
	i := slices.Index(regions, auth.region)
	if i < 0 {
		return "", badSignature("Credential should be scoped to a valid region, not '%s'.", auth.region)
	}
	return regions[i], nil
}

// checkCoverage makes sure that whatever decides a request's cost is signed and has one reading.
func checkCoverage(r Request, auth *authorization) error {
	if r.Host == "" || len(r.Header("host")) > 1 || !auth.signs("host") {
		return badSignature("The host header must be given once and be among the SignedHeaders.")
	}
	for _, name := range []string{"x-amz-date", "x-amz-target"} {
		// A proxy on the way may have joined two lines with a comma.
		if lines := r.Header(name); len(lines) != 1 || strings.Contains(lines[0], ",") || !auth.signs(name) {
			return badSignature("The %s header must be given once and be among the SignedHeaders.", name)
		}
	}
	return nil
}

func (v *Verifier) checkDate(date string, auth *authorization, now time.Time) error {
	signedAt, err := time.Parse(dateLayout, date)
	if err != nil || len(date) != len(dateLayout) {
		return badSignature("X-Amz-Date must have the form YYYYMMDDTHHMMSSZ.")
	}
	if !strings.HasPrefix(date, auth.date) {
		return badSignature("The date in the credential scope does not match X-Amz-Date.")
	}
	skew := cmp.Or(v.MaxSkew, DefaultMaxSkew)
	stamp := func(t time.Time) string { return t.UTC().Format(dateLayout) }
	if earliest := now.Add(-skew); signedAt.Before(earliest) {
		return &refusal{ErrSkew, fmt.Sprintf("Signature expired: %s is now earlier than %s (%s - %g min.)",
			date, stamp(earliest), stamp(now), skew.Minutes())}
	}
	if latest := now.Add(skew); signedAt.After(latest) {
		return &refusal{ErrSkew, fmt.Sprintf("Signature not yet current: %s is still later than %s (%s + %g min.)",
			date, stamp(latest), stamp(now), skew.Minutes())}
	}
	return nil
}

func (c *credential) hasSessionToken(lines []string) bool {
	if len(lines) == 0 {
		return c.sessionToken == ""
	}
	return len(lines) == 1 && subtle.ConstantTimeCompare([]byte(lines[0]), []byte(c.sessionToken)) == 1
}

type signingKey struct {
	scope string
	key   []byte
}

func (c *credential) signed(auth *authorization, text string) bool {
	latest := c.latest.Load()
	if latest != nil && latest.scope == auth.scope {
		return hmac.Equal(mac(latest.key, text), auth.signature[:])
	}
	key := []byte("AWS4" + c.secret)
	for part := range strings.SplitSeq(auth.scope, "/") {
		key = mac(key, part)
	}
	if !hmac.Equal(mac(key, text), auth.signature[:]) {
		return false
	}
	c.latest.Store(&signingKey{strings.Clone(auth.scope), key})
	return true
}

func mac(key []byte, text string) []byte {
	hash := hmac.New(sha256.New, key)
	hash.Write([]byte(text))
	return hash.Sum(nil)
}

func hexHash(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}
