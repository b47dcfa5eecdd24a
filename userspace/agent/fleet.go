package agent

import (
	"errors"

	"weir/userspace/policy"
)

func (a *Agent) joinFleet(*policy.Policy) error {
	if a.run.Store != "" {
		return errors.New("--store is not supported yet")
	}
	a.needs(a.local.Health)
	return nil
}
