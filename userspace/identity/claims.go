package identity

import (
	"fmt"
	"reflect"
	"strings"

	"weir/userspace/limit"
	"weir/userspace/policy"
)

func (v *Verifier) assertion(client string, header Header) (policy.Principal, error) {
	var claims [3]string
	for i, name := range [...]string{v.asserted.Org, v.asserted.Project, v.asserted.Plan} {
		if name == "" {
			continue
		}
		switch lines := header.Values(name); len(lines) {
		case 0:
		case 1:
			claims[i] = lines[0]
		default:
			return policy.Principal{}, ErrTwo
		}
	}
	return policy.Principal{Client: client, Org: claims[0], Project: claims[1], Plan: claims[2]}, nil
}

func (v *Verifier) fetchesLike(config *policy.JWT) bool {
	return config.JWKSURL != "" && reflect.DeepEqual(v.config.JWT, config)
}

// Tidy gives a principal's names their one spelling, and says what is wrong with them.
func Tidy(config *policy.Identity, who *policy.Principal) error {
	if err := policy.CheckName(strings.TrimSpace(who.Client)); err != nil {
		return fmt.Errorf("the credential's client: %w", err)
	}
	who.Client = config.ClientID(who.Client)
	if len(who.Client) > limit.MaxNameLength { // a few letters are longer in lower case
		return fmt.Errorf("the credential's client: %w", policy.CheckName(who.Client))
	}
	who.Org, who.Project, who.Plan = strings.TrimSpace(who.Org), strings.TrimSpace(who.Project), strings.TrimSpace(who.Plan)
	for _, name := range [...]string{who.Org, who.Project} {
		if name == "" {
			continue
		}
		if err := policy.CheckTenantName(name); err != nil {
			return fmt.Errorf("the credential's tenant: %w", err)
		}
	}
	return nil
}
