package policy

import (
	"strings"

	"weir/userspace/jwtauth"
	"weir/userspace/sigv4"
)

// Identity lists the kinds of credential that are accepted.
type Identity struct {
	CaseSensitive bool    `yaml:"case_sensitive" doc:"Tell client ids apart by letter case."`
	OAuth         *OAuth  `yaml:"oauth" doc:"Learn each token's client from the token service's replies."`
	APIKey        *APIKey `yaml:"api_key" doc:"Keys whose hashes the policy lists."`
	SigV4         *SigV4  `yaml:"sigv4" doc:"AWS Signature Version 4."`
	JWT           *JWT    `yaml:"jwt" doc:"Signed bearer tokens."`
	Header        *Header `yaml:"header" doc:"Headers that a front proxy sets."`
}

// ClientID returns the one spelling of a client's id: any other would mint a fresh quota.
func (i *Identity) ClientID(spelled string) string {
	// Some clients form-encode their id and some do not, and a token service may take either.
	if i.OAuth != nil {
		spelled = strings.ReplaceAll(strings.TrimSpace(strings.ReplaceAll(spelled, "+", " ")), " ", "+")
	}
	if spelled = strings.TrimSpace(spelled); i.CaseSensitive {
		return spelled
	}
	return strings.ToLower(spelled)
}

// OAuth is the oauth identity.
type OAuth struct {
	MaxTokens int64 `yaml:"max_tokens" min:"1" max:"10000000" doc:"Live tokens of one client; further ones are refused."`
}

func (o *OAuth) setDefaults() { o.MaxTokens = 100_000 }

// APIKey is the api_key identity.
type APIKey struct {
	Header string          `yaml:"header" doc:"The header that carries the key; Authorization takes it as a bearer token."`
	Keys   Named[[]Digest] `yaml:"keys" doc:"By client: the SHA-256 of each of its keys."`
}

func (a *APIKey) setDefaults() { a.Header = "X-Api-Key" }

// SigV4 is the sigv4 identity.
type SigV4 struct {
	CredentialsFile Path     `yaml:"credentials_file" required:"" doc:"Access keys, in AWS's credentials format."`
	Services        []string `yaml:"services" doc:"The services that a credential scope may name."`
	Regions         []string `yaml:"regions" doc:"The regions that it may name; any AWS region if absent."`
	MaxSkew         Duration `yaml:"max_skew" doc:"How far a signature's date may be from now."`
}

func (s *SigV4) setDefaults() {
	s.Services, s.MaxSkew = []string{"ecs"}, Duration(sigv4.DefaultMaxSkew)
}

// JWT is the jwt identity.
type JWT struct {
	JWKSURL      string   `yaml:"jwks_url" doc:"Where the issuer publishes its keys."`
	KeyFile      Path     `yaml:"key_file" doc:"A PEM public key or a JWKS file, instead."`
	SecretFile   Path     `yaml:"secret_file" doc:"An HMAC secret, instead."`
	Issuer       string   `yaml:"issuer" required:"" doc:"The iss that a token must have."`
	Audience     string   `yaml:"audience" required:"" doc:"An aud that a token must have."`
	Algorithms   []string `yaml:"algorithms" doc:"The only algorithms accepted; if absent, HS256 for a secret, else RS256, PS256, ES256 and EdDSA."`
	ClientClaim  string   `yaml:"client_claim" doc:"The claim that names the client; if absent, the first of client_id, azp and sub."`
	OrgClaim     string   `yaml:"org_claim" doc:"The claim that names the organization."`
	ProjectClaim string   `yaml:"project_claim" doc:"The claim that names the project."`
	PlanClaim    string   `yaml:"plan_claim" doc:"The claim that names the plan."`
	Leeway       Duration `yaml:"leeway" doc:"Slack for the issuer's clock."`
}

// Config converts to the verifier's settings.
func (j *JWT) Config() jwtauth.Config {
	return jwtauth.Config{
		JWKSURL: j.JWKSURL, KeyFile: string(j.KeyFile), SecretFile: string(j.SecretFile),
		Issuer: j.Issuer, Audience: j.Audience, Algorithms: j.Algorithms, Leeway: j.Leeway.Std(),
		ClientClaim: j.ClientClaim, OrgClaim: j.OrgClaim, ProjectClaim: j.ProjectClaim, PlanClaim: j.PlanClaim,
	}
}

// Header is the header identity.
type Header struct {
	Client  string `yaml:"client" required:"" doc:"The header that names the client."`
	Org     string `yaml:"org" doc:"The header that names the organization."`
	Project string `yaml:"project" doc:"The header that names the project."`
	Plan    string `yaml:"plan" doc:"The header that names the plan."`
}
