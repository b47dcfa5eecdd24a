package guard

import (
	"fmt"
	"net"
	"net/netip"
	"slices"

	"weir/loader"
	"weir/userspace/address"
	"weir/userspace/policy"
)

var counts = map[string]loader.Count{
	policy.CountAgent: loader.CountAgent, policy.CountHTTP: loader.CountHTTP, policy.CountConnections: loader.CountConnections,
}

// Options returns where a policy has the guard run.
func Options(rules *policy.Policy) loader.Options {
	return loader.Options{Interfaces: rules.Run.Interface, Mode: loader.Mode(rules.Run.XDPMode), PinDir: string(rules.Run.PinDir)}
}

// Config returns what a policy has the kernel enforce. proxy is the agent's own listener, or nil.
func Config(rules *policy.Policy, proxy net.Addr) (loader.Config, error) {
	if rules.Run.Shadow {
		rules = rules.ShadowEverything()
	}
	settings := &rules.Guard
	config := loader.Config{
		Rule:             rules.Rule,
		Exempt:           slices.Concat(rules.Allow.Prefixes(), rules.TrustedProxies.Prefixes()),
		Blocked:          rules.Block.Prefixes(),
		DropPenalised:    settings.OnPenalty == policy.OnPenaltyDrop,
		PenaltyCoversAll: rules.TokenService.PenaltyCovers == policy.CoversAll,
		ShedConnections:  int(settings.Shed.Connections),
		ShedPackets:      int(settings.Shed.Packets),
		SYNCeiling:       int(settings.SYNCeiling),
		Shadow:           settings.Shadow,
		Penalties:        int(settings.MaxPenalties),
		Senders:          int(settings.MaxAddresses),
	}
	for _, tokenRoute := range rules.TokenService.Routes {
		config.TokenRoutes = append(config.TokenRoutes, tokenRoute.Pattern)
	}
	for _, listed := range settings.Ports {
		port := loader.Port{Number: uint16(listed.Port), Count: counts[listed.Count]}
		for _, destination := range listed.Addresses {
			if !slices.Contains(port.Destinations, destination.Prefix) {
				port.Destinations = append(port.Destinations, destination.Prefix)
			}
		}
		config.Ports = append(config.Ports, port)
	}
	var err error
	if listener, isTCP := proxy.(*net.TCPAddr); isTCP {
		config.Ports, err = withProxy(config.Ports, listener.AddrPort())
	}
	if err == nil {
		err = config.Validate()
	}
	return config, err
}

// withProxy guards the proxy's port, unless the policy does so itself.
func withProxy(ports []loader.Port, proxy netip.AddrPort) ([]loader.Port, error) {
	own := loader.Port{Number: proxy.Port(), Count: loader.CountAgent}
	addr := address.Plain(proxy.Addr())
	everywhere := !addr.IsValid() || addr.IsUnspecified()
	if !everywhere {
		own.Destinations = []netip.Prefix{netip.PrefixFrom(addr, addr.BitLen())}
	}
	listed := false
	for _, port := range ports {
		// A server may have the port on the interface's addresses while the proxy has it on loopback.
		shared := everywhere || len(port.Destinations) == 0 && !addr.IsLoopback() || address.NewList(port.Destinations...).Contains(addr)
		if port.Number != own.Number || !shared {
			continue
		}
		if port.Count != loader.CountAgent {
			return nil, fmt.Errorf("guard.ports has XDP count port %d, where weir's own proxy counts too: remove that entry, or move the proxy", own.Number)
		}
		listed = true
	}
	if listed {
		return ports, nil
	}
	return append(ports, own), nil
}
