package agent

import (
	"errors"

	"weir/userspace/policy"
)

func (a *Agent) startDecisionLog(*policy.Policy) error {
	if a.run.DecisionLog != "" {
		return errors.New("--decision-log is not supported yet")
	}
	return nil
}
