package agent

import (
	"errors"

	"weir/userspace/policy"
)

func (a *Agent) startWebhook(*policy.Policy) error {
	if a.run.WebhookListen != "" {
		return errors.New("--webhook-listen is not supported yet")
	}
	return nil
}
