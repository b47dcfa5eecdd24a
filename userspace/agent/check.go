package agent

import (
	"errors"
	"fmt"
	"log/slog"

	"weir/userspace/fleet"
	"weir/userspace/identity"
	"weir/userspace/listen"
	"weir/userspace/policy"
	"weir/userspace/proxy"
)

// checkRun says why an agent cannot start with these settings.
func checkRun(rules *policy.Policy) error {
	switch run := &rules.Run; {
	case run.Upstream != "" && run.Listen == "":
		return errors.New("--upstream needs --listen, the address on which clients reach weir")
	case run.Listen+run.CheckListen+run.EnvoyListen+run.WebhookListen == "" && len(run.Interface) == 0:
		return errors.New("nothing to do: give --listen and --upstream, --check-listen, --envoy-listen, --webhook-listen or --interface")
	}
	return checkNeeds(rules)
}

// checkNeeds says which setting lacks another.
func checkNeeds(rules *policy.Policy) error {
	switch run := &rules.Run; {
	case (run.TLSCert == "") != (run.TLSKey == ""):
		return errors.New("TLS needs both --tls-cert and --tls-key")
	case run.ProxyProtocol && len(rules.Addresses.TrustedProxies) == 0:
		return errors.New("--proxy-protocol needs addresses.trusted_proxies, the peers that will send a PROXY header")
	case run.WebhookListen != "" && run.TLSCert == "":
		return errors.New("--webhook-listen needs --tls-cert and --tls-key: Kubernetes calls webhooks over TLS only")
	case run.WebhookListen != "" && len(rules.Kubernetes.Clusters) == 0:
		return errors.New("--webhook-listen needs kubernetes.clusters in the policy, to know whose pods they are")
	}
	return nil
}

// Check checks the settings, and reads the keys and certificates that they name, as a start would. It opens no
// connection.
func Check(rules *policy.Policy) error {
	if err := checkNeeds(rules); err != nil {
		return err
	}
	offline := rules.Identity
	if offline.JWT != nil && offline.JWT.JWKSURL != "" {
		offline.JWT = nil
	}
	verifier, err := identity.New(&offline, nil, nil, slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	verifier.Release(nil)
	run := &rules.Run
	if run.Store != "" {
		if _, err := fleet.ParseTarget(run.Store); err != nil {
			return err
		}
	}
	if run.TLSCert != "" {
		if _, err := listen.LoadCertificate(string(run.TLSCert), string(run.TLSKey)); err != nil {
			return err
		}
	}
	if path := rules.Kubernetes.ClientCA; path != "" {
		if _, err := listen.LoadAuthorities(string(path)); err != nil {
			return fmt.Errorf("kubernetes.client_ca: %w", err)
		}
	}
	if run.Listen != "" || run.Upstream != "" {
		_, err = proxy.NewUpstreams(rules, nil)
	}
	return err
}
