package loader

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"weir/userspace/address"
)

func TestAllowBeatsBlockAndPenalty(t *testing.T) {
	config := testConfig()
	config.DropPenalised, config.SYNCeiling = true, 1
	config.Blocked = prefixes("198.51.100.0/24", "2001:db8::/32")
	config.Exempt = []netip.Prefix{only(ipv4.client(0)), only(ipv6.client(0))}
	r := loaded(t, config)
	for _, f := range families {
		r.penalise(f.client(0), true)
		for range 3 {
			r.expect("the allowed address", f.syn(f.client(0), httpPort).frame(), exempt)
		}
		r.expect("the address after it", f.syn(f.client(0).Next(), httpPort).frame(), blocked)
		r.expect("the address before it", f.syn(f.client(0).Prev(), httpPort).frame(), blocked)
	}
}

func randomAddress(random *rand.Rand, near netip.Addr, keptBits int) netip.Addr {
	bytes := near.AsSlice()
	for bit := keptBits; bit < near.BitLen(); bit++ {
		bytes[bit/8] ^= byte(random.IntN(2)) << (7 - bit%8)
	}
	addr, _ := netip.AddrFromSlice(bytes)
	return addr
}

func lastOf(prefix netip.Prefix) netip.Addr {
	bytes := prefix.Addr().AsSlice()
	for bit := prefix.Bits(); bit < 8*len(bytes); bit++ {
		bytes[bit/8] |= 1 << (7 - bit%8)
	}
	addr, _ := netip.AddrFromSlice(bytes)
	return addr
}

func TestListsAgreeWithTheAgent(t *testing.T) {
	config := testConfig()
	config.Ports = config.Ports[:1]
	r := loaded(t, config)
	random := rand.New(rand.NewPCG(3, 4))
	cases := [][2][]netip.Prefix{
		{nil, prefixes("0.0.0.0/0")},
		{nil, prefixes("::/0")},
		{prefixes("0.0.0.0/1", "8000::/1"), prefixes("0.0.0.0/0", "::/0")},
		{prefixes("255.255.255.255", "::"), prefixes("0.0.0.0", "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff")},
		{nil, prefixes("2001:db8::ffff:ffff:ffff:ffff", "10.0.0.0/16")},
	}
	for range 12 {
		var lists [2][]netip.Prefix
		for _, f := range families {
			// From lists spread over all addresses to those crowded into a few.
			kept := random.IntN(f.edge.BitLen())
			for range random.IntN(40) {
				prefix := must(randomAddress(random, f.edge, kept).Prefix(kept + 1 + random.IntN(f.edge.BitLen()-kept)))
				which := min(1, random.IntN(3))
				lists[which] = append(lists[which], prefix)
			}
		}
		cases = append(cases, lists)
	}
	for _, lists := range cases {
		config.Exempt, config.Blocked = lists[0], lists[1]
		check(t, r.configure(config))
		allow, block := address.NewList(config.Exempt...), address.NewList(config.Blocked...)
		for _, prefix := range slices.Concat(config.Exempt, config.Blocked, prefixes("0.0.0.0/0", "::/0")) {
			first, last := prefix.Addr(), lastOf(prefix)
			for _, addr := range []netip.Addr{first.Prev(), first, randomAddress(random, first, prefix.Bits()), last, last.Next()} {
				if !addr.IsValid() {
					continue
				}
				want := unhindered
				if allow.Contains(addr) {
					want = exempt
				} else if block.Contains(addr) {
					want = blocked
				}
				r.expect(addr.String()+" by "+prefix.String(), map[bool]family{true: ipv4, false: ipv6}[addr.Is4()].syn(addr, agentPort).frame(), want)
			}
		}
	}
}
