package jwtauth

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/MicahParks/jwkset"
)

const (
	minSecretBytes = 32
	minRSABits     = 2048
)

var byteOrderMark = []byte("\uFEFF")

type key struct {
	id        string // "" answers to any kid
	algorithm string // "" allows any that fits the key's type
	material  any
}

func (k key) verifies(algorithm string) bool {
	if k.algorithm != "" && k.algorithm != algorithm {
		return false
	}
	switch material := k.material.(type) {
	case []byte:
		return strings.HasPrefix(algorithm, "HS")
	case *rsa.PublicKey:
		return material.N.BitLen() >= minRSABits && (strings.HasPrefix(algorithm, "RS") || strings.HasPrefix(algorithm, "PS"))
	case *ecdsa.PublicKey:
		return algorithm == map[string]string{"P-256": "ES256", "P-384": "ES384", "P-521": "ES512"}[material.Params().Name]
	case ed25519.PublicKey:
		return algorithm == "EdDSA"
	}
	return false
}

func (k key) equal(other key) bool {
	public, ok := k.material.(interface{ Equal(crypto.PublicKey) bool })
	return ok && k.id == other.id && k.algorithm == other.algorithm && public.Equal(other.material)
}

// usable keeps the keys that can verify a pinned algorithm.
func usable(keys []key, algorithms []string) ([]key, error) {
	keys = slices.DeleteFunc(keys, func(k key) bool { return !slices.ContainsFunc(algorithms, k.verifies) })
	if len(keys) == 0 {
		return nil, fmt.Errorf("it holds no signing key for %s (an RSA key needs %d bits)", strings.Join(algorithms, ", "), minRSABits)
	}
	return keys, nil
}

// loadKeys reads the configured key file or secret file.
func loadKeys(cfg Config, algorithms []string) ([]key, error) {
	what, path, parse := "key file", cfg.KeyFile, parseKeyFile
	if cfg.SecretFile != "" {
		what, path, parse = "secret file", cfg.SecretFile, parseSecret
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", what, err)
	}
	keys, err := parse(bytes.TrimPrefix(data, byteOrderMark))
	if err == nil {
		keys, err = usable(keys, algorithms)
	}
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w", what, path, err)
	}
	return keys, nil
}

func parseSecret(data []byte) ([]key, error) {
	secret := bytes.TrimRight(data, "\r\n")
	if block, _ := pem.Decode(data); block != nil {
		return nil, errors.New("it holds a PEM block, not an HMAC secret: give a public key as the key file")
	}
	if len(secret) < minSecretBytes {
		return nil, fmt.Errorf("a secret of fewer than %d bytes can be guessed from one token: make a longer one", minSecretBytes)
	}
	return []key{{material: secret}}, nil
}

func parseKeyFile(data []byte) ([]key, error) {
	if bytes.HasPrefix(bytes.TrimSpace(data), []byte("{")) {
		return parseJWKS(data)
	}
	var keys []key
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		material, err := parseBlock(block)
		if err != nil {
			return nil, err
		}
		keys = append(keys, key{material: material})
	}
	if len(keys) == 0 {
		return nil, errors.New("it is neither a PEM public key or certificate, nor a JWKS")
	}
	return keys, nil
}

func parseBlock(block *pem.Block) (any, error) {
	switch {
	case strings.Contains(block.Type, "PRIVATE"):
		return nil, errors.New("it holds a private key: give only the public one, from openssl pkey -pubout")
	case block.Type == "CERTIFICATE":
		certificate, err := jwkset.LoadCertificate(block.Bytes)
		if err != nil {
			return nil, err
		}
		return certificate.PublicKey, nil
	}
	return jwkset.LoadX509KeyInfer(block)
}

// parseJWKS passes over the keys that it cannot read or that are not for signatures, as RFC 7517 asks.
func parseJWKS(data []byte) ([]key, error) {
	var set struct{ Keys []json.RawMessage }
	if err := json.Unmarshal(bytes.TrimPrefix(data, byteOrderMark), &set); err != nil || set.Keys == nil {
		return nil, errors.New(`it is not a JWKS, a JSON object with a list of "keys"`)
	}
	var keys []key
	for _, raw := range set.Keys {
		jwk, err := jwkset.NewJWKFromRawJSON(raw, jwkset.JWKMarshalOptions{}, jwkset.JWKValidateOptions{SkipAll: true})
		if err != nil {
			continue
		}
		about := jwk.Marshal()
		if about.USE != "" && about.USE != jwkset.UseSig || len(about.KEYOPS) > 0 && !slices.Contains(about.KEYOPS, jwkset.KeyOpsVerify) {
			continue
		}
		keys = append(keys, key{id: about.KID, algorithm: string(about.ALG), material: jwk.Key()})
	}
	return keys, nil
}
