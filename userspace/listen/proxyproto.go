package listen

import (
	"errors"
	"net"
	"net/netip"
	"time"

	"github.com/pires/go-proxyproto"
)

// WithProxyProtocol demands a PROXY header, version 1 or 2, of trusted peers, and reads none from the others. It never
// guesses: a client that reached a trusted peer could otherwise supply the header itself.
func WithProxyProtocol(listener net.Listener, isTrusted func(netip.Addr) bool, patience time.Duration) net.Listener {
	return &proxyproto.Listener{
		Listener:          listener,
		ReadHeaderTimeout: patience,
		ValidateHeader:    namesTCPSource,
		ConnPolicy: func(conn proxyproto.ConnPolicyOptions) (proxyproto.Policy, error) {
			if peer, _ := Peer(conn.Upstream); isTrusted(peer) {
				return proxyproto.REQUIRE, nil
			}
			return proxyproto.SKIP, nil
		},
	}
}

// namesTCPSource keeps a source of another kind from being taken for this host. A LOCAL header, as of a health check,
// names none.
func namesTCPSource(header *proxyproto.Header) error {
	if _, isTCP := header.SourceAddr.(*net.TCPAddr); !isTCP && header.SourceAddr != nil && !header.Command.IsLocal() {
		return errors.New("the PROXY header's source is not a TCP address")
	}
	return nil
}
