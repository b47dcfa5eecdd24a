package lab

import (
	"errors"
	"net/netip"
)

// The edge's interfaces and addresses in a Pair. All addresses are from ranges set aside for documentation.
const (
	EdgeInterface       = "edge0"
	ClientInterface     = "client0"
	SecondEdgeInterface = "edge1"
	// Clients is how many addresses of each family the client host has.
	Clients = 16
)

// The edge's addresses on the first link, and on the second.
var (
	Edge4       = netip.MustParseAddr("198.51.100.1")
	Edge6       = netip.MustParseAddr("2001:db8::1")
	SecondEdge4 = netip.MustParseAddr("203.0.113.1")
)

// Client4 is the client host's nth IPv4 address, from 198.51.100.10. From Clients on, nobody in the subnet has it.
func Client4(n int) netip.Addr { return netip.AddrFrom4([4]byte{198, 51, 100, byte(10 + n)}) }

// Client6 is the client host's nth IPv6 address, each in a /64 of its own, from 2001:db8:0:10::1.
func Client6(n int) netip.Addr {
	return netip.AddrFrom16([16]byte{0x20, 0x01, 0x0d, 0xb8, 7: byte(0x10 + n), 15: 1})
}

// Pair is the usual lab: a client host with many addresses, linked to an edge host.
type Pair struct {
	Lab
	Client, Edge *Host
	Link         *Link
}

// NewPair builds a Pair.
func NewPair() (_ *Pair, err error) {
	p := new(Pair)
	defer func() {
		if err != nil {
			err = errors.Join(err, p.Close())
		}
	}()
	if p.Client, err = p.AddHost(); err != nil {
		return nil, err
	}
	if p.Edge, err = p.AddHost(); err != nil {
		return nil, err
	}
	client := End{Host: p.Client, Name: ClientInterface}
	for n := range Clients {
		client.Addresses = append(client.Addresses, netip.PrefixFrom(Client4(n), 24), netip.PrefixFrom(Client6(n), 32))
	}
	p.Link, err = Join(client, End{p.Edge, EdgeInterface, []netip.Prefix{netip.PrefixFrom(Edge4, 24), netip.PrefixFrom(Edge6, 32)}})
	if err != nil {
		return nil, err
	}
	return p, nil
}

// AddSecondLink joins the hosts again. Whatever the client sends to SecondEdge4 arrives on SecondEdgeInterface.
func (p *Pair) AddSecondLink() (*Link, error) {
	return Join(
		End{p.Client, "client1", []netip.Prefix{netip.PrefixFrom(SecondEdge4.Next(), 24)}},
		End{p.Edge, SecondEdgeInterface, []netip.Prefix{netip.PrefixFrom(SecondEdge4, 24)}})
}
