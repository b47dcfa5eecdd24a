//go:build interop

package fleet

import (
	"bytes"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"weir/cmd/weir/weirtest"
	"weir/userspace/fleet/fleettest"
)

// relay stands between one node and its store, to lose what a network can.
type relay struct {
	url string
	// While a request with this text is on its way, the relay goes down and loses the reply.
	failAfter atomic.Pointer[string]

	mu    sync.Mutex
	down  bool
	conns []net.Conn
}

func newRelay(t *testing.T, to *fleettest.Server) *relay {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	r := &relay{url: "redis://" + listener.Addr().String()}
	t.Cleanup(func() { listener.Close(); r.setDown(true) })
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			r.mu.Lock()
			if far, err := net.Dial("tcp", to.Address()); err != nil {
				near.Close()
			} else if r.down {
				near.Close()
				far.Close()
			} else {
				r.conns = append(r.conns, near)
				go r.carry(near, far)
			}
			r.mu.Unlock()
		}
	}()
	return r
}

func (r *relay) carry(near, far net.Conn) {
	go func() {
		_, _ = io.Copy(near, far)
		near.Close()
		_, _ = io.Copy(io.Discard, far) // closing on unread replies would reset the connection before the server ran all
		far.Close()
	}()
	defer func() { _ = far.(*net.TCPConn).CloseWrite() }()
	for buf := make([]byte, 1<<20); ; {
		size, err := near.Read(buf)
		if err != nil {
			return
		}
		if text := r.failAfter.Load(); text != nil && bytes.Contains(buf[:size], []byte(*text)) {
			r.failAfter.Store(nil)
			r.setDown(true)
		}
		_, _ = far.Write(buf[:size]) // the other direction notices a break
	}
}

func (r *relay) setDown(down bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.down = down; down {
		for _, conn := range r.conns {
			conn.Close()
		}
	}
}

func (r *relay) cut(n *node) {
	r.setDown(true)
	weirtest.Eventually(n.t, "the node is cut off", func() bool { return n.link.Load() == nil })
}

func (r *relay) mend(n *node) {
	r.setDown(false)
	n.awaitOnline()
}
