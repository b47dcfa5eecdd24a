package main

import (
	"errors"
	"fmt"
	"io"
	"net"

	"weir/loader"
	"weir/userspace/guard"
	"weir/userspace/policy"
)

// checkGuard checks the policy against the kernel's caps and, if it names interfaces, the host.
func checkGuard(out io.Writer, rules *policy.Policy) error {
	var proxy net.Addr
	// A Unix socket has no port, and one from systemd is not known until the agent runs.
	if listener, err := net.ResolveTCPAddr("tcp", rules.Run.Listen); err == nil && listener.Port != 0 {
		proxy = listener
	}
	config, err := guard.Config(rules, proxy)
	if err != nil || len(rules.Run.Interface) == 0 {
		return err
	}
	var faults []error
	for _, finding := range loader.CheckHost(guard.Options(rules), config) {
		switch {
		case finding.Err != nil:
			faults = append(faults, finding.Err)
		case finding.Warning != "":
			fmt.Fprintf(out, "warning: %s: %s\n", finding.Subject, finding.Warning)
		default:
			fmt.Fprintf(out, "ok: %s: %s\n", finding.Subject, finding.Detail)
		}
	}
	return errors.Join(faults...)
}
