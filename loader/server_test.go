package loader

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"weir/userspace/lab"
)

// handshake is a way for a connection's first data to find the server.
type handshake struct {
	name      string
	multipath bool // as Go's listeners are by default
	deferred  bool // the server keeps a request socket until data comes
	cookies   bool
	lateACK   bool // the client's ACK comes with its data, as it seems to when the two share a batch
}

var plain = handshake{name: "established"}

var handshakes = []handshake{
	plain,
	{name: "deferred accept", deferred: true},
	{name: "deferred accept, MPTCP listener", deferred: true, multipath: true},
	{name: "ACK with the data", lateACK: true},
	{name: "SYN cookies", cookies: true},
	{name: "SYN cookies, ACK with the data", cookies: true, lateACK: true},
	{name: "SYN cookies, ACK with the data, MPTCP listener", cookies: true, lateACK: true, multipath: true},
}

// deferIf sets TCP_DEFER_ACCEPT, which on a client holds back the handshake's ACK.
func deferIf(wanted bool) func(_, _ string, raw syscall.RawConn) error {
	return func(_, _ string, raw syscall.RawConn) (err error) {
		if !wanted {
			return nil
		}
		return errors.Join(raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_TCP, unix.TCP_DEFER_ACCEPT, 30) }), err)
	}
}

// server is a web server in the edge host, with TLS on connectionsPort.
type server struct {
	*httptest.Server
	r        *rig
	port     uint16
	how      handshake
	requests atomic.Int64
	open     atomic.Int64 // connections
}

func (r *rig) listen(port uint16, how handshake) (listener net.Listener) {
	check(r.t, r.pair.Edge.Sysctl("net.ipv4.tcp_syncookies", map[bool]string{true: "2", false: "0"}[how.cookies]))
	config := net.ListenConfig{Control: deferIf(how.deferred)}
	config.SetMultipathTCP(how.multipath)
	check(r.t, r.pair.Edge.Do(func() (err error) {
		listener, err = config.Listen(context.Background(), "tcp", fmt.Sprint(":", port))
		return err
	}))
	r.t.Cleanup(func() { listener.Close() })
	return listener
}

func (r *rig) serve(port uint16, how handshake) *server {
	s := &server{r: r, port: port, how: how}
	s.Server = &httptest.Server{Listener: r.listen(port, how), Config: &http.Server{
		Handler:  http.HandlerFunc(func(http.ResponseWriter, *http.Request) { s.requests.Add(1) }),
		ErrorLog: log.New(io.Discard, "", 0),
		ConnState: func(_ net.Conn, state http.ConnState) {
			s.open.Add(map[http.ConnState]int64{http.StateNew: 1, http.StateClosed: -1}[state])
		},
	}}
	if port == connectionsPort {
		s.StartTLS()
	} else {
		s.Start()
	}
	r.t.Cleanup(s.Close)
	return s
}

func (r *rig) dial(source netip.Addr, to netip.AddrPort, how handshake) net.Conn {
	r.t.Helper()
	dialer := &net.Dialer{LocalAddr: &net.TCPAddr{IP: source.AsSlice()}, Control: deferIf(how.lateACK), Timeout: time.Minute}
	conn, err := r.pair.Client.DialWith(dialer)(context.Background(), "tcp", to.String())
	check(r.t, err)
	r.t.Cleanup(func() { conn.Close() })
	check(r.t, conn.SetDeadline(time.Now().Add(time.Minute)))
	return conn
}

func (s *server) dial(source, edge netip.Addr) net.Conn {
	conn := s.r.dial(source, netip.AddrPortFrom(edge, s.port), s.how)
	if s.TLS == nil {
		return conn
	}
	config := s.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
	config.ServerName = "example.com"
	return tls.Client(conn, config)
}

func exchange(conn net.Conn, request string) error {
	if _, err := io.WriteString(conn, request); err != nil {
		return err
	}
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

// ask sends a token request on a connection of its own.
func (s *server) ask(source, edge netip.Addr) error {
	conn := s.dial(source, edge)
	defer conn.Close()
	return exchange(conn, tokenRequest)
}

func (r *rig) expectReset(what string, err error) {
	r.t.Helper()
	if !errors.Is(err, unix.ECONNRESET) && !errors.Is(err, unix.EPIPE) {
		r.t.Errorf("%s: got %v, want a reset", what, err)
	}
}

// nextSegment describes what an idle client connection would send next.
func (r *rig) nextSegment(conn net.Conn) segment {
	const receiveQueue, sendQueue = 1, 2
	s := segment{from: conn.LocalAddr().(*net.TCPAddr).AddrPort(), to: conn.RemoteAddr().(*net.TCPAddr).AddrPort()}
	check(r.t, must(conn.(*net.TCPConn).SyscallConn()).Control(func(fd uintptr) {
		check(r.t, unix.SetsockoptInt(int(fd), unix.SOL_TCP, unix.TCP_REPAIR, unix.TCP_REPAIR_ON))
		for queue, number := range map[int]*uint32{receiveQueue: &s.ack, sendQueue: &s.seq} {
			check(r.t, unix.SetsockoptInt(int(fd), unix.SOL_TCP, unix.TCP_REPAIR_QUEUE, queue))
			*number = uint32(must(unix.GetsockoptInt(int(fd), unix.SOL_TCP, unix.TCP_QUEUE_SEQ)))
		}
		check(r.t, unix.SetsockoptInt(int(fd), unix.SOL_TCP, unix.TCP_REPAIR, unix.TCP_REPAIR_OFF_NO_WP))
	}))
	return s
}

// wire returns a function that sends frames from the client's interface to the edge's.
func (r *rig) wire() func(frame []byte) {
	edge := must(r.pair.Edge.Netlink.LinkByName(lab.EdgeInterface)).Attrs()
	client := must(r.pair.Client.Netlink.LinkByName(lab.ClientInterface)).Attrs()
	var socket int
	check(r.t, r.pair.Client.Do(func() (err error) {
		socket, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
		return err
	}))
	r.t.Cleanup(func() { unix.Close(socket) })
	return func(frame []byte) {
		// ENOBUFS means that the link's queue is full, and that this frame was not sent.
		for err := error(unix.ENOBUFS); err != nil; {
			err = unix.Sendto(socket, patched(frame, 0, edge.HardwareAddr...), 0, &unix.SockaddrLinklayer{Ifindex: client.Index})
			if err != nil && !errors.Is(err, unix.ENOBUFS) {
				r.t.Errorf("send a frame: %v", err)
				return
			}
		}
	}
}
