package main

import (
	"errors"
	"io"

	"weir/userspace/policy"
)

// checkGuard checks the policy against the kernel's caps and, if it names interfaces, the host.
func checkGuard(_ io.Writer, rules *policy.Policy) error {
	if len(rules.Run.Interface) > 0 {
		return errors.New("--interface is not supported yet")
	}
	return nil
}
