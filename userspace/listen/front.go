package listen

import (
	"net"
	"net/netip"

	"weir/userspace/address"
)

// maxStrangers is how many connections may be open before those of peers other than front proxies are closed unheard.
// Up to then they are told why they are refused, as one may be a front proxy that the policy forgot.
const maxStrangers = 64

// IsFront reports whether the peer at remote is one of fronts, or on a Unix socket.
func IsFront(remote net.Addr, fronts address.List) bool {
	peer, isUnix := Peer(remote)
	return isUnix || fronts.Contains(peer)
}

// ForFronts bounds a listener so that other peers cannot crowd out the front proxies. current returns those, and how
// many connections may be open.
func ForFronts(listener net.Listener, current func() (address.List, int64), refused func()) *Bounded {
	_, isUnix := Peer(listener.Addr())
	return &Bounded{
		Listener: listener,
		Refused:  func(bool) { refused() },
		Bounds: func(peer netip.Addr) (int64, int64) {
			fronts, most := current()
			if !isUnix && !fronts.Contains(peer) {
				most = min(maxStrangers, most/2)
			}
			return most, 0
		},
	}
}
