package lab

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// End is one end of a link: an interface of a host.
type End struct {
	Host      *Host
	Name      string
	Addresses []netip.Prefix // each an address with the length of its subnet, as in 198.51.100.1/24
}

// Link is a veth pair.
type Link struct{ A, B End }

// Join links two hosts, and returns once the link carries packets.
func Join(a, b End) (*Link, error) {
	link := &Link{a, b}
	return link, link.Create()
}

// Create makes the link's interfaces, also again after Delete.
func (l *Link) Create() error {
	veth := netlink.NewVeth(netlink.NewLinkAttrs())
	veth.Name, veth.PeerName, veth.PeerNamespace = l.A.Name, l.B.Name, netlink.NsFd(l.B.Host.namespace)
	if err := l.A.Host.Netlink.LinkAdd(veth); err != nil {
		return fmt.Errorf("create the veth pair %s, %s: %w", l.A.Name, l.B.Name, err)
	}
	for _, end := range []End{l.A, l.B} {
		if err := errors.Join(end.computeChecksums(), end.Host.AddAddresses(end.Name, end.Addresses...), end.Host.setUp(end.Name)); err != nil {
			return fmt.Errorf("set up %s: %w", end.Name, err)
		}
	}
	return errors.Join(l.A.awaitCarrier(), l.B.awaitCarrier())
}

// Delete removes both interfaces.
func (l *Link) Delete() error { return l.A.Host.withLink(l.A.Name, l.A.Host.Netlink.LinkDel) }

// SetMTU changes both ends.
func (l *Link) SetMTU(mtu int) error {
	set := func(e End) error {
		return e.Host.withLink(e.Name, func(link netlink.Link) error { return e.Host.Netlink.LinkSetMTU(link, mtu) })
	}
	return errors.Join(set(l.A), set(l.B))
}

// AddAddresses gives an interface more addresses.
func (h *Host) AddAddresses(name string, addresses ...netip.Prefix) error {
	return h.withLink(name, func(link netlink.Link) error {
		for _, prefix := range addresses {
			subnet := &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
			if err := h.Netlink.AddrAdd(link, &netlink.Addr{IPNet: subnet, Flags: unix.IFA_F_NODAD}); err != nil {
				return fmt.Errorf("add %s: %w", prefix, err)
			}
		}
		return nil
	})
}

func (h *Host) withLink(name string, f func(netlink.Link) error) error {
	link, err := h.Netlink.LinkByName(name)
	if err != nil {
		return fmt.Errorf("interface %s: %w", name, err)
	}
	return f(link)
}

func (h *Host) setUp(name string) error { return h.withLink(name, h.Netlink.LinkSetUp) }

// awaitCarrier waits out the kernel's link watcher, which may take a second to let an interface send.
func (e End) awaitCarrier() error {
	return await(e.Name+" to come up", func() (bool, error) {
		link, err := e.Host.Netlink.LinkByName(e.Name)
		return err == nil && link.Attrs().OperState == netlink.OperUp, err
	})
}

func await(what string, done func() (bool, error)) error {
	for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		if ok, err := done(); ok || err != nil {
			return err
		}
	}
	return fmt.Errorf("timed out waiting for %s", what)
}

// computeChecksums turns off checksum offload, and with it segmentation offload. Left on, veth hands over
// unfinished checksums and 64 KiB frames, which no wire carries.
func (e End) computeChecksums() error {
	return e.Host.Do(func() error {
		socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(socket)
		request := struct {
			name  [unix.IFNAMSIZ]byte
			value *[2]uint32 // struct ethtool_value
			_     [16]byte
		}{value: &[2]uint32{unix.ETHTOOL_STXCSUM, 0}}
		copy(request.name[:], e.Name)
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(socket), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&request))); errno != 0 {
			return fmt.Errorf("turn off checksum offload: %w", errno)
		}
		return nil
	})
}

// Switch is a bridge in a namespace of its own, which joins any number of hosts.
type Switch struct {
	host   *Host
	bridge *netlink.Bridge
	ports  atomic.Int32
}

// AddSwitch creates a switch with nothing plugged in.
func (l *Lab) AddSwitch() (*Switch, error) {
	host, err := l.AddHost()
	if err != nil {
		return nil, err
	}
	bridge := &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs(), MulticastSnooping: new(false)}
	bridge.Name = "switch"
	if err := host.Netlink.LinkAdd(bridge); err != nil {
		return nil, fmt.Errorf("create a bridge: %w", err)
	}
	return &Switch{host: host, bridge: bridge}, host.setUp(bridge.Name)
}

// Cable joins a host to a switch.
type Cable struct {
	to   *Switch
	port string
}

// Plug gives a host an interface on the switch.
func (s *Switch) Plug(end End) (*Cable, error) {
	cable := &Cable{to: s, port: fmt.Sprintf("port%d", s.ports.Add(1))}
	if _, err := Join(end, End{Host: s.host, Name: cable.port}); err != nil {
		return nil, err
	}
	return cable, cable.Mend()
}

// Cut loses every packet in both directions. As in a real partition, the host sees no change of carrier.
func (c *Cable) Cut() error { return c.to.host.withLink(c.port, c.to.host.Netlink.LinkSetNoMaster) }

// Mend undoes Cut.
func (c *Cable) Mend() error {
	handle := c.to.host.Netlink
	if err := c.to.host.withLink(c.port, func(port netlink.Link) error { return handle.LinkSetMaster(port, c.to.bridge) }); err != nil {
		return err
	}
	return End{Host: c.to.host, Name: c.to.bridge.Name}.awaitCarrier()
}
