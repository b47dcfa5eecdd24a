package listen

import (
	"net"
	"net/netip"
	"sync"
	"sync/atomic"

	"weir/userspace/address"
)

// Bounds says how many connections may be open, in all and of a peer's address; 0 for an address is no bound.
type Bounds func(peer netip.Addr) (inAll, ofAddress int64)

// Bounded is a listener that closes a connection past its bounds at once, so that its client learns quickly and
// nothing queues.
type Bounded struct {
	net.Listener
	Bounds  Bounds
	Refused func(ofAddress bool)

	mu      sync.Mutex
	open    int64
	holders map[address.Key]*Holder
}

// Holder is an address with open connections.
type Holder struct {
	// Requests is for the server to count the address's requests in flight, as one connection can carry many.
	Requests atomic.Int64
	open     int64
}

// Conn is a connection that a Bounded accepted.
type Conn struct {
	net.Conn
	Holder  *Holder
	release func()
}

// Close implements net.Conn.
func (c *Conn) Close() error {
	defer c.release()
	return c.Conn.Close()
}

// CloseWrite lets net/http finish a reply to a client that is still sending, without resetting it.
func (c *Conn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return nil
}

// Accept implements net.Listener.
func (b *Bounded) Accept() (net.Conn, error) {
	for {
		conn, err := b.Listener.Accept()
		if err != nil {
			return nil, err
		}
		peer, _ := Peer(conn.RemoteAddr())
		key := address.KeyOf(peer)
		if holder := b.hold(peer, key); holder != nil {
			return &Conn{Conn: conn, Holder: holder, release: sync.OnceFunc(func() { b.release(key, holder) })}, nil
		}
		conn.Close()
	}
}

func (b *Bounded) hold(peer netip.Addr, key address.Key) *Holder {
	inAll, ofAddress := b.Bounds(peer)
	b.mu.Lock()
	defer b.mu.Unlock()
	holder := b.holders[key]
	if isGreedy := ofAddress > 0 && holder != nil && holder.open >= ofAddress; isGreedy || b.open >= inAll {
		b.Refused(isGreedy)
		return nil
	}
	if holder == nil {
		if b.holders == nil {
			b.holders = map[address.Key]*Holder{}
		}
		holder = new(Holder)
		b.holders[key] = holder
	}
	b.open++
	holder.open++
	return holder
}

func (b *Bounded) release(key address.Key, holder *Holder) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.open--
	if holder.open--; holder.open == 0 {
		delete(b.holders, key)
	}
}
