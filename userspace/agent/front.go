package agent

import (
	"net"
	"net/netip"

	"weir/userspace/check"
	"weir/userspace/envoy"
	"weir/userspace/listen"
	"weir/userspace/policy"
)

func (a *Agent) startFrontDoors(*policy.Policy) (err error) {
	counted := func(reason string) { a.metrics.Failures.WithLabelValues(reason).Inc() }
	if a.run.CheckListen != "" {
		_, err = a.listen("check", a.run.CheckListen, check.NewServer(a.gate, counted))
	}
	if a.run.EnvoyListen != "" && err == nil {
		_, err = a.listen("envoy", a.run.EnvoyListen, envoy.NewServer(a.gate, counted))
	}
	return err
}

func (a *Agent) proxyProtocol(rules *policy.Policy) func(net.Listener) net.Listener {
	isTrusted := func(peer netip.Addr) bool { return a.policy().TrustedProxies.Contains(peer) }
	return func(listener net.Listener) net.Listener {
		return listen.WithProxyProtocol(listener, isTrusted, rules.Server.HeaderTimeout.Std())
	}
}
