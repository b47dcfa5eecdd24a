package proxy

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"weir/userspace/listen"
)

// maxStreams bounds the requests of one HTTP/2 connection.
const maxStreams = 128

// Server serves a Proxy on one listener.
type Server struct {
	proxy  *Proxy
	server http.Server
	// Wrap, if set, goes between the bounded listener and TLS; the PROXY protocol does.
	Wrap func(net.Listener) net.Listener

	listener net.Listener
	stopped  chan struct{}
	mu       sync.Mutex
	fresh    map[net.Conn]struct{} // accepted, with no request read yet
}

// connection is what the proxy knows of a connection.
type connection struct {
	conn   net.Conn
	holder *listen.Holder
	peer   netip.Addr // at the other end of the socket
	isUnix bool

	once       sync.Once
	sender     netip.Addr // the peer, or the source in its PROXY header
	senderText string
}

type connectionKey struct{}

// NewServer returns a server for p, with TLS if secure is not nil. The bounds on headers and idle connections are
// those of the policy in force now.
func NewServer(p *Proxy, secure *tls.Config) *Server {
	bounds := p.gate.Rules().Policy.Server
	s := &Server{proxy: p, fresh: map[net.Conn]struct{}{}, stopped: make(chan struct{})}
	s.server = http.Server{
		Handler: p, TLSConfig: secure, Protocols: new(http.Protocols), ConnContext: describe, ConnState: s.track,
		MaxHeaderBytes: int(bounds.MaxHeader), ReadHeaderTimeout: bounds.HeaderTimeout.Std(), IdleTimeout: bounds.IdleTimeout.Std(),
		HTTP2:    &http.HTTP2Config{MaxConcurrentStreams: maxStreams, WriteByteTimeout: bounds.StallTimeout.Std()},
		ErrorLog: p.errorLog,
	}
	s.server.Protocols.SetHTTP1(true)
	s.server.Protocols.SetHTTP2(true)
	s.server.Protocols.SetUnencryptedHTTP2(true)
	return s
}

// describe runs in the accepting goroutine, so it must not wait for a PROXY header.
func describe(ctx context.Context, conn net.Conn) context.Context {
	info := &connection{conn: conn}
	for inner := conn; info.holder == nil; {
		switch wrapper := inner.(type) {
		case *listen.Conn:
			info.holder = wrapper.Holder
			info.peer, info.isUnix = listen.Peer(wrapper.RemoteAddr())
		case *tls.Conn:
			inner = wrapper.NetConn()
		case interface{ Raw() net.Conn }:
			inner = wrapper.Raw()
		default:
			panic("proxy: Server.Wrap hid the accepted connection")
		}
	}
	return context.WithValue(ctx, connectionKey{}, info)
}

func connectionOf(r *http.Request) *connection {
	info := r.Context().Value(connectionKey{}).(*connection)
	info.once.Do(func() {
		info.sender, _ = listen.Peer(info.conn.RemoteAddr())
		info.senderText = info.sender.String()
	})
	return info
}

// Serve accepts connections until Shutdown.
func (s *Server) Serve(listener net.Listener) error {
	defer close(s.stopped)
	p := s.proxy
	s.mu.Lock()
	s.listener = listener
	s.mu.Unlock()
	listener = &listen.Bounded{
		Listener: listen.DropStalled(listener, func() time.Duration { return p.gate.Rules().Policy.Server.StallTimeout.Std() }),
		Bounds: func(peer netip.Addr) (int64, int64) {
			rules := p.gate.Rules().Policy
			return rules.Server.MaxConnections, addressBound(rules, peer)
		},
		Refused: func(ofAddress bool) {
			if ofAddress {
				p.count(addressConnections)
			} else {
				p.count(allConnections)
			}
		},
	}
	if s.Wrap != nil {
		listener = s.Wrap(listener)
	}
	if s.server.TLSConfig != nil {
		return s.server.ServeTLS(listener, "", "")
	}
	return s.server.Serve(listener)
}

func (s *Server) track(conn net.Conn, state http.ConnState) {
	if state == http.StateIdle {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if state == http.StateNew {
		s.fresh[conn] = struct{}{}
	} else {
		delete(s.fresh, conn)
	}
}

// Shutdown stops accepting, and waits for requests in flight until ctx ends.
func (s *Server) Shutdown(ctx context.Context) error {
	// net/http's own Shutdown drops a request that it reads from then on, and closes kept-alive connections under
	// their clients' feet. So first let the accepted connections speak, and tell each to close after its reply.
	s.proxy.stopping.Store(true)
	s.mu.Lock()
	listener := s.listener
	s.mu.Unlock()
	if listener != nil {
		listener.Close()
		<-s.stopped
	}
	for began := time.Now(); ctx.Err() == nil && s.isBusy(time.Since(began)); {
		time.Sleep(10 * time.Millisecond)
	}
	defer s.proxy.upstreams.Load().release(nil)
	if err := s.server.Shutdown(ctx); err != nil {
		s.server.Close()
		return err
	}
	return nil
}

// isBusy reports whether a request is likely to arrive on a connection that is already open.
func (s *Server) isBusy(waited time.Duration) bool {
	const quiet, patience = 250 * time.Millisecond, 3 * time.Second
	s.mu.Lock()
	defer s.mu.Unlock()
	sinceLast := min(waited, time.Since(time.Unix(0, s.proxy.lastWhileStopping.Load())))
	return waited < patience && (len(s.fresh) > 0 || sinceLast < quiet)
}
