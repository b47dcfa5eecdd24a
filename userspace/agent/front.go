package agent

import (
	"errors"
	"net"

	"weir/userspace/policy"
)

func (a *Agent) startFrontDoors(*policy.Policy) error {
	if a.run.CheckListen+a.run.EnvoyListen != "" {
		return errors.New("--check-listen and --envoy-listen are not supported yet")
	}
	return nil
}

func (a *Agent) proxyProtocol(*policy.Policy) (func(net.Listener) net.Listener, error) {
	return nil, errors.New("--proxy-protocol is not supported yet")
}
