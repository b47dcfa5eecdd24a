package jwtauth

import (
	"encoding/json"
	"fmt"
	"strings"
	"unicode"
)

const maxClaimBytes = 256

// Claims is the tenant that a token names. Only Client is always set.
type Claims struct{ Client, Org, Project, Plan string }

var defaultClientClaims = []string{"client_id", "azp", "sub"}

func (c Config) readClaims(payload map[string]any) (claims Claims, err error) {
	clientClaims := defaultClientClaims
	if c.ClientClaim != "" {
		clientClaims = []string{c.ClientClaim}
	}
	for _, name := range clientClaims {
		if claims.Client, err = readClaim(payload, name); err != nil {
			return Claims{}, err
		}
		if claims.Client != "" {
			break
		}
	}
	if claims.Client == "" {
		return Claims{}, fmt.Errorf("the token names no client in %s", strings.Join(clientClaims, " or "))
	}
	if claims.Org, err = readClaim(payload, c.OrgClaim); err != nil {
		return Claims{}, err
	}
	if claims.Project, err = readClaim(payload, c.ProjectClaim); err != nil {
		return Claims{}, err
	}
	if claims.Plan, err = readClaim(payload, c.PlanClaim); err != nil {
		return Claims{}, err
	}
	return claims, nil
}

// readClaim returns "" for a claim that is absent. Names end up in headers and logs, so they must be short, plain text.
func readClaim(payload map[string]any, name string) (string, error) {
	if name == "" {
		return "", nil
	}
	value, ok := payload[name]
	if !ok {
		value = payload
		for step := range strings.SplitSeq(name, ".") {
			object, _ := value.(map[string]any)
			value = object[step]
		}
	}
	var text string
	switch value := value.(type) {
	case nil:
	case string:
		text = value
	case json.Number:
		text = value.String()
	default:
		return "", fmt.Errorf("the token's %s claim must be a string or a number", name)
	}
	if len(text) > maxClaimBytes || strings.ContainsFunc(text, unicode.IsControl) {
		return "", fmt.Errorf("the token's %s claim must have at most %d bytes and no control characters", name, maxClaimBytes)
	}
	return text, nil
}
