//go:build bonding

// Not every kernel has the bonding driver. scripts/test-oldest-kernel.sh runs this on one that has.

package loader

import (
	"errors"
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"

	"weir/userspace/lab"
)

// bonded returns a rig whose hosts send their packets over two links in turn.
func bonded(t *testing.T, guarded ...string) *rig {
	r := newRig(t)
	r.options.Interfaces = guarded
	check(t, r.pair.Link.Delete())
	members := []string{"member0", "member1"}
	for _, name := range members {
		must(lab.Join(lab.End{Host: r.pair.Client, Name: name}, lab.End{Host: r.pair.Edge, Name: name}))
	}
	for host, addr := range map[*lab.Host]netip.Addr{r.pair.Client: ipv4.client(0), r.pair.Edge: ipv4.edge} {
		bond := netlink.NewLinkBond(netlink.LinkAttrs{Name: "bond0"})
		bond.Mode = netlink.BOND_MODE_BALANCE_RR
		check(t, host.Netlink.LinkAdd(bond))
		for _, name := range members {
			member := must(host.Netlink.LinkByName(name))
			check(t, errors.Join(host.Netlink.LinkSetDown(member), host.Netlink.LinkSetMaster(member, bond)))
		}
		check(t, errors.Join(host.Netlink.LinkSetUp(bond), host.AddAddresses(bond.Name, netip.PrefixFrom(addr, 24))))
	}
	return r
}

func TestABondHasOneCount(t *testing.T) {
	for _, guarded := range [][]string{{"bond0"}, {"member0", "member1"}} {
		r := bonded(t, guarded...)
		check(t, r.start(testConfig()))
		s := r.serve(httpPort, plain)
		for range 2 {
			for range burst / 2 {
				check(t, s.ask(ipv4.client(0), ipv4.edge))
			}
			check(t, r.configure(testConfig()))
			equal(t, "the state after a reload", r.states()[0], Interface{Name: guarded[0], Mode: Native})
		}
		r.expectReset("one too many", s.ask(ipv4.client(0), ipv4.edge))
	}
}
