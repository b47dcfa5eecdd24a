package policy

import "fmt"

// Warnings lists what is valid but unlikely to be meant.
func (p *Policy) Warnings() (warnings []string) {
	warn := func(format string, args ...any) { warnings = append(warnings, fmt.Sprintf(format, args...)) }
	if (p.Identity == Identity{CaseSensitive: p.Identity.CaseSensitive}) && len(p.Limits) > 0 && len(p.Kubernetes.Clusters) == 0 {
		warn("the policy has limits but no identity, so no request has a client to charge")
	}
	if len(p.TokenService.Routes) > 0 && len(p.Rule.Thresholds) == 0 {
		warn("token_service has routes but no thresholds, so token requests are not limited")
	}
	for _, prefix := range p.Addresses.TrustedProxies {
		if prefix.Bits() == 0 {
			warn("trusted_proxies has %s, so any client can choose its own address", prefix)
		}
	}
	return warnings
}
