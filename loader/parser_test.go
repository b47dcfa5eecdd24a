package loader

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/gopacket/gopacket/layers"
)

const (
	dot1Q  = layers.EthernetTypeDot1Q
	dot1AD = layers.EthernetTypeQinQ
)

func TestParserBranches(t *testing.T) {
	config := testConfig()
	config.Blocked = []netip.Prefix{only(ipv4.client(0)), only(ipv6.client(0))}
	config.Exempt = []netip.Prefix{only(ipv4.client(2)), only(ipv6.client(2))}
	r := loaded(t, config)

	blocked4, blocked6 := ipv4.syn(ipv4.client(0), agentPort).frame(), ipv6.syn(ipv6.client(0), agentPort).frame()
	clear4, clear6 := ipv4.syn(ipv4.client(1), agentPort).frame(), ipv6.syn(ipv6.client(1), agentPort).frame()
	exempt4, exempt6 := ipv4.syn(ipv4.client(2), agentPort).frame(), ipv6.syn(ipv6.client(2), agentPort).frame()
	other4, other6 := ipv4.syn(ipv4.client(0), otherPort).frame(), ipv6.syn(ipv6.client(0), otherPort).frame()
	hop := optionsHeader(layers.IPProtocolIPv6HopByHop, 8)
	destination := optionsHeader(layers.IPProtocolIPv6Destination, 24)
	huge := optionsHeader(layers.IPProtocolIPv6Destination, 2048)
	authentication := extension{layers.IPProtocolAH, patched(make([]byte, 24), 1, 4)}
	eight := slices.Repeat([]extension{destination}, 8)
	jumbo := strings.Repeat("x", 8900)

	for _, c := range []struct {
		name  string
		frame []byte
		want  Verdict
	}{
		{"IPv4", blocked4, blocked},
		{"IPv6", blocked6, blocked},
		{"clear IPv4", clear4, unhindered},
		{"clear IPv6", clear6, unhindered},
		{"another port, IPv4", other4, unguarded},
		{"another port, IPv6", other6, unguarded},
		{"ARP", patched(blocked4, 12, 0x08, 0x06), unguarded},
		{"ICMP", patched(blocked4, ipAt+9, 1), unguarded},
		{"UDP to the same port", patched(blocked4, ipAt+9, 17), unguarded},
		{"neighbour discovery", patched(blocked6, ipAt+6, 58), unguarded},
		{"multicast listener report", extended(patched(blocked6, ipAt+6, 58), hop), unguarded},
		{"ESP", patched(blocked6, ipAt+6, 50), unguarded},

		{"one tag", tagged(blocked4, dot1Q), blocked},
		{"two tags", tagged(blocked4, dot1AD, dot1Q), blocked},
		{"two tags, IPv6", tagged(blocked6, dot1Q, dot1Q), blocked},
		{"two tags, clear", tagged(clear4, dot1AD, dot1Q), unhindered},
		{"three tags", tagged(blocked4, dot1AD, dot1Q, dot1Q), unguarded},
		{"cut tag", tagged(blocked4, dot1Q)[:16], unguarded},

		{"IPv4 options", withOptions(blocked4, 1), blocked},
		{"all IPv4 options, tagged", tagged(withOptions(blocked4, 10), dot1Q), blocked},
		{"IPv4 options, clear", withOptions(clear4, 10), unhindered},
		{"IPv4 options, another port", withOptions(other4, 3), unguarded},
		{"IPv4 header length below 5", patched(blocked4, ipAt, 0x44), unguarded},
		{"cut IPv4 header", blocked4[:ipAt+19], unguarded},
		{"first IPv4 fragment", patched(blocked4, ipAt+6, 0x20, 0), blocked},
		{"later IPv4 fragment", patched(blocked4, ipAt+6, 0x20, 1), fragment},
		{"last IPv4 fragment", patched(blocked4, ipAt+6, 0x10, 0), fragment},
		{"don't fragment", patched(blocked4, ipAt+6, 0x40, 0), blocked},
		{"IPv4 length 0, as after merging", patched(clear4, ipAt+2, 0, 0), unhindered},

		{"cut IPv6 header", blocked6[:ipAt+39], unguarded},
		{"hop-by-hop", extended(blocked6, hop), blocked},
		{"routing", extended(blocked6, optionsHeader(layers.IPProtocolIPv6Routing, 40)), blocked},
		{"authentication", extended(blocked6, authentication), blocked},
		{"a chain, tagged", tagged(extended(blocked6, hop, destination, fragmentHeader(0), authentication), dot1Q), blocked},
		{"a chain, clear", extended(clear6, hop, destination, fragmentHeader(0), authentication), unhindered},
		{"a chain, another port", extended(other6, hop, destination), unguarded},
		{"eight headers", extended(clear6, eight...), unhindered},
		{"nine headers", extended(clear6, append(eight, destination)...), malformed},
		{"nine headers, exempt", extended(exempt6, append(eight, destination)...), exempt},
		{"later IPv6 fragment", extended(blocked6, hop, fragmentHeader(8)), fragment},
		{"cut extension header", extended(clear6, hop)[:ipAt+44], malformed},
		{"TCP header past the first buffer", extended(blocked6, huge, huge), malformed},
		{"IPv6 length 0, as after merging", patched(clear6, ipAt+4, 0, 0), unhindered},

		{"no ports", blocked4[:ipAt+20+3], unguarded},
		{"only ports", clear4[:ipAt+20+8], malformed},
		{"only ports, blocked", blocked4[:ipAt+20+8], blocked},
		{"only ports, exempt", exempt4[:ipAt+20+8], exempt},
		{"only ports, another port", other4[:ipAt+20+8], unguarded},
		{"a tiny first fragment, padded", patched(clear4, ipAt+2, 0, 28, 0, 0, 0x20, 0), malformed},
		{"TCP header length below 5", patched(clear4, ipAt+20+12, 0x40), malformed},
		{"TCP options past the end", patched(clear6, ipAt+40+12, 0xf0), malformed},

		{"padding is not data", ipv4.ack(ipv4.client(1), connectionsPort).frame(), unhindered},
		{"one byte is data", ipv4.ack(ipv4.client(1), connectionsPort).with("x").frame(), unverified},
		{"jumbo", ipv4.ack(ipv4.client(0), agentPort).with(jumbo).frame(), blocked},
		{"jumbo token request", ipv6.ack(ipv6.client(1), httpPort).with(tokenRequest + jumbo).frame(), unverified},
		{"token request behind tags and options", tagged(withOptions(ipv4.ack(ipv4.client(1), httpPort).with(tokenRequest).frame(), 4), dot1Q), unverified},
		{"token request in a later buffer", extended(ipv6.ack(ipv6.client(1), httpPort).with("POST "+strings.Repeat("/", 400)+"oauth/token "+jumbo).frame(),
			huge, optionsHeader(layers.IPProtocolIPv6Destination, 1200)), unverified},
	} {
		r.expect(c.name, c.frame, c.want)
	}
}

// judge itself checks each frame: one counter, the matching action, and no change.
func TestDamagedFramesPenaliseNobody(t *testing.T) {
	r := loaded(t, testConfig())
	random := rand.New(rand.NewPCG(1, 2))
	whole := [][]byte{
		tagged(withOptions(ipv4.ack(ipv4.client(0), httpPort).with(tokenRequest).frame(), 2), dot1Q),
		extended(ipv6.ack(ipv6.client(0), connectionsPort).with("hello").frame(), fragmentHeader(0)),
	}
	for range 2000 {
		frame := whole[random.IntN(len(whole))]
		for range random.IntN(4) {
			frame = patched(frame, random.IntN(min(len(frame), 80)), byte(random.Uint32()))
		}
		r.judge(frame[:ipAt+random.IntN(len(frame)-ipAt+1)])
	}
	stats := must(r.Stats())
	equal(t, "entries", stats.Penalties.Entries+stats.Senders.Entries, 0)
}

func TestPortsWithDestinations(t *testing.T) {
	config := testConfig()
	config.Ports = []Port{
		{Number: 80, Count: CountConnections, Destinations: []netip.Prefix{only(ipv4.edge), only(ipv6.edge)}},
		{Number: 81, Count: CountAgent},
		{Number: 81, Count: CountConnections, Destinations: prefixes("198.51.100.0/31", "2001:db8::/127")},
	}
	r := loaded(t, config)
	for _, f := range families {
		elsewhere := family{edge: f.edge.Next()}
		r.expect("the named address", f.ack(f.client(0), 80).with("x").frame(), unverified)
		r.expect("another address", elsewhere.ack(f.client(0), 80).with("x").frame(), unguarded)
		r.expect("the named address comes first", f.ack(f.client(0), 81).with("x").frame(), unverified)
		r.expect("the rule for the rest", elsewhere.ack(f.client(0), 81).with("x").frame(), unhindered)
	}
}
