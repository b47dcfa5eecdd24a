package replay

import (
	"cmp"
	"encoding/base64"
	"encoding/hex"
	"strings"

	"github.com/tidwall/gjson"

	"weir/userspace/identity"
	"weir/userspace/limit"
	"weir/userspace/policy"
	"weir/userspace/trace"
)

// HashPrefix starts the name of a client that is known by the first digits of its SHA-256.
const HashPrefix = "sha256:"

const (
	hashBytes = 8
	// The most spellings that are remembered, and the longest.
	maxRemembered    = 1 << 15
	maxRememberedLen = 2048
)

// clients turns what a log says of a client into a principal under one policy. A secret goes no further than this,
// so no report can show one.
type clients struct {
	rules *policy.Policy
	show  bool
	keys  map[policy.Digest]string
	known map[spelling]policy.Principal
	hid   bool
}

type spelling struct {
	field *trace.Field
	text  string
}

func newClients(rules *policy.Policy, show bool) clients {
	c := clients{rules: rules, show: show, keys: map[policy.Digest]string{}, known: map[spelling]policy.Principal{}}
	if apiKey := rules.Identity.APIKey; apiKey != nil {
		for _, client := range apiKey.Keys {
			for _, digest := range client.Value {
				c.keys[digest] = client.Name
			}
		}
	}
	return c
}

// identify returns the zero Principal for a name that the agent would not accept either.
func (c *clients) identify(record *trace.Record) policy.Principal {
	who := record.Request.Principal
	// The decision log's clients are names that the agent verified.
	if field := record.ClientField; field != nil && (record.Verdict == "" || field.Name != "client") {
		named := c.recall(spelling{field, who.Client})
		if who.Org == "" && who.Project == "" && who.Plan == "" {
			return named
		}
		who.Client = named.Client
	}
	// A cluster's pods have an account and no client.
	if record.Request.Pod && who.Client == "" &&
		policy.CheckName(limit.ParseName(who.Org).Text) == nil && (who.Project == "" || policy.CheckName(who.Project) == nil) {
		return who
	}
	return c.tidy(who)
}

func (c *clients) tidy(who policy.Principal) policy.Principal {
	if who.Client == "" || identity.Tidy(&c.rules.Identity, &who) != nil {
		return policy.Principal{}
	}
	return who
}

func (c *clients) recall(key spelling) policy.Principal {
	who, ok := c.known[key]
	if ok {
		return who
	}
	key.text = strings.Clone(key.text)
	who = c.tidy(c.read(key.field, key.text))
	if len(c.known) == maxRemembered {
		clear(c.known)
	}
	if len(key.text) <= maxRememberedLen {
		c.known[key] = who
	}
	return who
}

func (c *clients) read(field *trace.Field, text string) policy.Principal {
	secrecy := field.Secrecy
	switch scheme, rest, _ := strings.Cut(text, " "); {
	case strings.EqualFold(scheme, "Bearer"):
		text, secrecy = strings.TrimSpace(rest), trace.Secret
	case strings.EqualFold(scheme, "Basic"):
		// The user alone: a password must not even be hashed, and some APIs take the key for the user.
		if plain, err := base64.StdEncoding.DecodeString(strings.TrimSpace(rest)); err == nil {
			text, _, _ = strings.Cut(string(plain), ":")
			secrecy = trace.Secret
		}
	case strings.HasPrefix(scheme, "AWS4-"):
		_, scope, _ := strings.Cut(rest, "Credential=")
		accessKey, _, _ := strings.Cut(scope, "/")
		return policy.Principal{Client: accessKey}
	}
	if client := c.keys[identity.Hash(text)]; client != "" {
		return policy.Principal{Client: client}
	}
	if who, isJWT := c.claims(text); isJWT {
		return who
	}
	if text == "" || c.isKeyHeader(field) {
		return policy.Principal{}
	}
	who := policy.Principal{Client: c.rules.Identity.ClientID(text)}
	var tenant policy.Tenant
	c.rules.Resolve(&who, &tenant)
	switch {
	case tenant.Known || secrecy == trace.Public || secrecy == trace.Named && !trace.LooksSecret(text):
		return who
	case c.show && policy.CheckName(who.Client) == nil:
		return who
	case secrecy == trace.Named:
		text = who.Client
	}
	c.hid = true
	hash := identity.Hash(text)
	return policy.Principal{Client: HashPrefix + hex.EncodeToString(hash[:hashBytes])}
}

// isKeyHeader reports whether the field holds API keys alone, so that one which the policy lacks is no credential.
func (c *clients) isKeyHeader(field *trace.Field) bool {
	accepted := &c.rules.Identity
	if accepted.APIKey == nil || !strings.HasSuffix(field.Name, trace.Fold(accepted.APIKey.Header)) {
		return false
	}
	return !strings.EqualFold(accepted.APIKey.Header, "Authorization") || accepted.OAuth == nil && accepted.JWT == nil
}

// claims reads a JWT without verifying it, as a log's clients are taken for verified. Otherwise each token of a client
// would be a tenant of its own.
func (c *clients) claims(token string) (who policy.Principal, isJWT bool) {
	if !strings.HasPrefix(token, "ey") || strings.Count(token, ".") != 2 {
		return who, false
	}
	payload, err := base64.RawURLEncoding.DecodeString(strings.Split(token, ".")[1])
	if err != nil {
		return who, false
	}
	claims := gjson.ParseBytes(payload).Map()
	names := cmp.Or(c.rules.Identity.JWT, new(policy.JWT))
	claim := func(name string) string {
		if value, ok := claims[name]; ok || name == "" {
			return value.String()
		}
		return gjson.GetBytes(payload, name).String() // a path into nested objects
	}
	who = policy.Principal{Client: claim(names.ClientClaim), Org: claim(names.OrgClaim), Project: claim(names.ProjectClaim), Plan: claim(names.PlanClaim)}
	if names.ClientClaim == "" {
		who.Client = cmp.Or(claim("client_id"), claim("azp"), claim("sub"))
	}
	return who, who.Client != ""
}
