package agent

import (
	"fmt"
	"log/slog"

	"weir/userspace/fleet"
	"weir/userspace/identity"
	"weir/userspace/listen"
	"weir/userspace/policy"
	"weir/userspace/proxy"
)

// CheckFiles reads the keys and certificates that a policy names, as a start would. It opens no connection.
func CheckFiles(rules *policy.Policy) error {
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
	if run.TLSCert != "" || run.TLSKey != "" {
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
