package agent

import (
	"crypto/tls"

	"weir/userspace/listen"
	"weir/userspace/policy"
	"weir/userspace/proxy"
)

func (a *Agent) loadCertificate(*policy.Policy) (err error) {
	if a.run.TLSCert != "" {
		a.certificate, err = listen.LoadCertificate(string(a.run.TLSCert), string(a.run.TLSKey))
	}
	return err
}

func (a *Agent) reloadCertificate() {
	if err := a.certificate.Reload(); err != nil {
		a.Log.Error("the previous certificate stays in use", "error", err)
	} else {
		a.Log.Info("certificate reloaded")
	}
}

func (a *Agent) startProxy(rules *policy.Policy) error {
	if a.run.Listen == "" {
		return nil
	}
	upstreams, err := proxy.NewUpstreams(rules, nil)
	if err != nil {
		return err
	}
	handler := proxy.New(a.gate, upstreams, func(reason string) { a.metrics.Failures.WithLabelValues(reason).Inc() })
	a.onReload(func(rules *policy.Policy) (change, error) {
		next, err := proxy.NewUpstreams(rules, handler.Upstreams())
		return change{commit: func() { handler.Use(next) }}, err
	})
	var secure *tls.Config
	if a.certificate != nil {
		secure = a.certificate.Config()
	}
	server := proxy.NewServer(handler, secure)
	if a.run.ProxyProtocol {
		server.Wrap = a.proxyProtocol(rules)
	}
	a.proxyAddr, err = a.listen("proxy", a.run.Listen, server)
	return err
}
