package agent

import (
	"errors"

	"weir/userspace/policy"
	"weir/userspace/webhook"
)

func (a *Agent) startWebhook(rules *policy.Policy) error {
	switch {
	case a.run.WebhookListen == "":
		return nil
	case a.certificate == nil:
		return errors.New("--webhook-listen needs --tls-cert and --tls-key: Kubernetes calls webhooks over TLS only")
	case len(rules.Kubernetes.Clusters) == 0:
		return errors.New("--webhook-listen needs kubernetes.clusters in the policy, to know whose pods they are")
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
