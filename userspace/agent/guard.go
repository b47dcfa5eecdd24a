package agent

import (
	"errors"

	"weir/userspace/policy"
)

type guardPart struct{}

func (a *Agent) startGuard(*policy.Policy) error {
	if len(a.run.Interface) > 0 {
		return errors.New("--interface is not supported yet")
	}
	a.Log.Info("XDP is off: no --interface was given")
	return nil
}
