package webhook

import (
	"crypto/x509"
	"fmt"
	"net/http"

	"weir/userspace/identity"
	"weir/userspace/limit"
	"weir/userspace/listen"
	"weir/userspace/policy"
)

// Clusters are the API servers that one policy lets call.
type Clusters struct {
	authorities *x509.CertPool // nil if certificates are not accepted
	byToken     map[policy.Digest]*identity.Identity
	byName      map[string]*identity.Identity
}

// NewClusters reads the authorities that the policy names.
func NewClusters(rules *policy.Policy) (*Clusters, error) {
	c := &Clusters{byToken: map[policy.Digest]*identity.Identity{}, byName: map[string]*identity.Identity{}}
	if path := rules.Kubernetes.ClientCA; path != "" {
		var err error
		if c.authorities, err = listen.LoadAuthorities(string(path)); err != nil {
			return nil, fmt.Errorf("kubernetes.client_ca: %w", err)
		}
	}
	for _, entry := range rules.Kubernetes.Clusters {
		cluster := entry.Value
		account := limit.ParseName(cluster.Account)
		if account.OfClient { // an unlisted access key, which must be spelled as its tasks are charged
			account.Text = rules.Identity.ClientID(account.Text)
		}
		who := &identity.Identity{Principal: policy.Principal{Org: account.String(), Project: cluster.Project}, Region: cluster.Region}
		if cluster.Token != nil {
			c.byToken[*cluster.Token] = who
		} else {
			c.byName[cluster.CommonName] = who
		}
	}
	return c, nil
}

// caller returns the cluster whose one credential the request has, or nil.
func (c *Clusters) caller(r *http.Request) *identity.Identity {
	lines := r.Header.Values("Authorization")
	hasCertificate := c.authorities != nil && r.TLS != nil && len(r.TLS.PeerCertificates) > 0
	switch {
	case hasCertificate && len(lines) == 0:
		return c.certified(r.TLS.PeerCertificates)
	case !hasCertificate && len(lines) == 1 && identity.Bearer(lines[0]) != "":
		return c.byToken[identity.Hash(identity.Bearer(lines[0]))]
	}
	return nil
}

// certified verifies the chain for each request, as an API server's connection outlives reloads and expiry dates.
func (c *Clusters) certified(chain []*x509.Certificate) *identity.Identity {
	who := c.byName[chain[0].Subject.CommonName]
	if who == nil {
		return nil
	}
	options := x509.VerifyOptions{Roots: c.authorities, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	if _, err := chain[0].Verify(options); err != nil {
		return nil
	}
	return who
}
