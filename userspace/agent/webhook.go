package agent

import (
	"weir/userspace/policy"
	"weir/userspace/webhook"
)

func (a *Agent) startWebhook(rules *policy.Policy) error {
	if a.run.WebhookListen == "" {
		return nil
	}
	clusters, err := webhook.NewClusters(rules)
	if err != nil {
		return err
	}
	server := webhook.NewServer(a.gate, clusters, a.certificate.Config())
	a.onReload(func(rules *policy.Policy) (change, error) {
		next, err := webhook.NewClusters(rules)
		return change{commit: func() { server.Use(next) }}, err
	})
	_, err = a.listen("webhook", a.run.WebhookListen, server)
	return err
}
