package guard

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"

	"weir/loader"
)

func TestTheProxysPortIsGuarded(t *testing.T) {
	const service = "version: 1\ntoken_service: {routes: [POST /token], thresholds: {burst: {max: 2, per: 1h}}}\n"
	names := map[loader.Count]string{loader.CountAgent: "agent", loader.CountHTTP: "http"}
	for _, c := range []struct{ proxy, ports, want string }{
		{"[::]:443", "", "443 agent []"},
		{"192.0.2.1:443", "", "443 agent [192.0.2.1/32]"},
		{"[::ffff:192.0.2.1]:443", "", "443 agent [192.0.2.1/32]"},
		{"0.0.0.0:443", "{port: 443}", "443 agent []"},
		{"0.0.0.0:443", "{port: 80, count: http}", "80 http []; 443 agent []"},
		{"0.0.0.0:443", "{port: 443, count: http}", "refused"},
		{"192.0.2.1:443", "{port: 443, count: http}", "refused"},
		{"192.0.2.1:443", "{port: 443, count: http, addresses: [192.0.2.0/24]}", "refused"},
		{"192.0.2.1:443", "{port: 443, count: http, addresses: [192.0.2.2, 192.0.2.2]}", "443 http [192.0.2.2/32]; 443 agent [192.0.2.1/32]"},
		{"127.0.0.1:443", "{port: 443, count: http}", "443 http []; 443 agent [127.0.0.1/32]"},
	} {
		config, err := Config(parse(t, service+"guard: {ports: ["+c.ports+"]}"), net.TCPAddrFromAddrPort(netip.MustParseAddrPort(c.proxy)))
		var ports []string
		for _, port := range config.Ports {
			ports = append(ports, fmt.Sprint(port.Number, " ", names[port.Count], " ", port.Destinations))
		}
		got := strings.Join(ports, "; ")
		if err != nil && strings.Contains(err.Error(), "weir's own proxy") {
			got = "refused"
		}
		if got != c.want {
			t.Errorf("the proxy on %s with %q: got %q and %v, want %q", c.proxy, c.ports, got, err, c.want)
		}
	}
}
