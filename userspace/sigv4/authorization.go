package sigv4

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
)

const (
	algorithm = "AWS4-HMAC-SHA256"

	maxAuthorization = 4096
	maxScopePart     = 128
)

// authorization is a parsed Authorization header.
type authorization struct {
	accessKey             string
	scope                 string // DATE/REGION/SERVICE/aws4_request
	date, region, service string
	signedHeaders         string // in lower case and ascending order, joined by semicolons
	signature             [sha256.Size]byte
}

// Claimed returns who an Authorization header says signed the request, and verifies nothing.
func Claimed(authorization string) (Signer, error) {
	parsed, err := parseAuthorization(authorization)
	if err != nil {
		return Signer{}, err
	}
	return Signer{AccessKey: strings.Clone(parsed.accessKey), Region: strings.Clone(parsed.region)}, nil
}

var (
	errComponents    = badSignature("The Authorization header must have Credential, SignedHeaders and Signature, once each.")
	errCredential    = badSignature("Credential must have the form KEY/DATE/REGION/SERVICE/aws4_request.")
	errSignedHeaders = badSignature("SignedHeaders must list header names in lower case and in order, once each.")
	errSignatureForm = badSignature("Signature must be 64 hexadecimal digits.")
)

func parseAuthorization(header string) (authorization, error) {
	var parsed authorization
	components, ok := strings.CutPrefix(strings.TrimSpace(header), algorithm+" ")
	if !ok {
		return parsed, ErrMissing
	}
	if len(header) > maxAuthorization {
		return parsed, badSignature("The Authorization header is longer than %d bytes.", maxAuthorization)
	}
	var credential, signature string
	for component := range strings.SplitSeq(components, ",") {
		name, value, _ := strings.Cut(strings.Trim(component, " \t"), "=")
		var field *string
		switch name {
		case "Credential":
			field = &credential
		case "SignedHeaders":
			field = &parsed.signedHeaders
		case "Signature":
			field = &signature
		}
		if field == nil || *field != "" || value == "" {
			return parsed, errComponents
		}
		*field = value
	}
	switch {
	case credential == "" || parsed.signedHeaders == "" || signature == "":
		return parsed, errComponents
	case !parsed.readCredential(credential):
		return parsed, errCredential
	case !ascendingNames(parsed.signedHeaders):
		return parsed, errSignedHeaders
	case len(signature) != hex.EncodedLen(sha256.Size):
		return parsed, errSignatureForm
	}
	if _, err := hex.Decode(parsed.signature[:], []byte(signature)); err != nil {
		return parsed, errSignatureForm
	}
	return parsed, nil
}

func (a *authorization) readCredential(credential string) bool {
	a.accessKey, a.scope, _ = strings.Cut(credential, "/")
	rest := a.scope
	a.date, rest, _ = strings.Cut(rest, "/")
	a.region, rest, _ = strings.Cut(rest, "/")
	a.service, rest, _ = strings.Cut(rest, "/")
	return rest == "aws4_request" && len(a.date) == len("20060102") && strings.Trim(a.date, "0123456789") == "" &&
		isScopePart(a.accessKey) && isScopePart(a.region) && isScopePart(a.service)
}

func isScopePart(text string) bool {
	return text != "" && len(text) <= maxScopePart &&
		!strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' || r == '/' || r == ',' })
}

// ascendingNames also rules out a name given twice, by which a small request could make a large text to hash.
func ascendingNames(list string) bool {
	previous := ""
	for name := range strings.SplitSeq(list, ";") {
		if name <= previous || strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' || r == ':' || 'A' <= r && r <= 'Z' }) {
			return false
		}
		previous = name
	}
	return true
}

func (a *authorization) signs(header string) bool {
	for name := range strings.SplitSeq(a.signedHeaders, ";") {
		if name == header {
			return true
		}
	}
	return false
}
