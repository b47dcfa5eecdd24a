// Package check answers a front proxy that asks, before it forwards a request, whether it may.
package check

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"math"
	"net"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/valyala/fasthttp"
	"golang.org/x/time/rate"

	"weir/userspace/address"
	"weir/userspace/gate"
	"weir/userspace/listen"
	"weir/userspace/runtask"
)

const (
	// headerSlack is room beyond server.max_header for the lines that a front proxy adds.
	headerSlack = 16 << 10
	// lastCalls is how long open connections are still served, each to be closed after its reply, once a stop begins.
	lastCalls = 250 * time.Millisecond
	linger    = 2 * time.Second
)

// Server is the check endpoint. It speaks HTTP/1 only, and hears only front proxies.
type Server struct {
	gate     *gate.Gate
	counted  func(reason string)
	server   fasthttp.Server
	listener atomic.Pointer[listener]
	stopping atomic.Bool
	calling  context.Context // ends with the last calls
	endCalls context.CancelFunc

	strangerWarning, callWarning, senderWarning rate.Sometimes
}

// NewServer returns a server. counted hears of each failure, by a label fit for a metric. The bound on headers is that
// of the policy in force now.
func NewServer(admitting *gate.Gate, counted func(reason string)) *Server {
	s := &Server{gate: admitting, counted: counted}
	s.calling, s.endCalls = context.WithCancel(context.Background())
	for _, warning := range []*rate.Sometimes{&s.strangerWarning, &s.callWarning, &s.senderWarning} {
		warning.Interval = time.Minute
	}
	s.server = fasthttp.Server{
		Handler: s.handle, ErrorHandler: s.refuseUnreadable,
		ReadBufferSize: int(admitting.Rules().Policy.Server.MaxHeader) + headerSlack, MaxRequestBodySize: runtask.MaxBody,
		Concurrency:           math.MaxInt32, // the listener bounds it
		NoDefaultServerHeader: true, NoDefaultDate: true, NoDefaultContentType: true,
		DisableHeaderNamesNormalizing: true, DisablePreParseMultipartForm: true, CloseOnShutdown: true,
		SecureErrorLogMessage: true, Logger: slog.NewLogLogger(admitting.Log.Handler(), slog.LevelDebug),
	}
	return s
}

// Serve accepts connections until Shutdown.
func (s *Server) Serve(open net.Listener) error {
	accepting := &listener{server: s, Listener: listen.ForFronts(open, func() (address.List, int64) {
		rules := s.gate.Rules().Policy
		return rules.FrontProxies, rules.Server.MaxConnections
	}, func() { s.counted("check_too_many_connections") })}
	s.listener.Store(accepting)
	return s.server.Serve(accepting)
}

// Shutdown stops accepting, and waits for checks in flight until ctx ends.
func (s *Server) Shutdown(ctx context.Context) error {
	// fasthttp's own Shutdown closes a kept-alive connection under the feet of a proxy that is about to use it.
	s.stopping.Store(true)
	if accepting := s.listener.Load(); accepting != nil {
		accepting.Close()
	}
	select {
	case <-ctx.Done():
	case <-time.After(lastCalls):
	}
	s.endCalls()
	if err := s.server.ShutdownWithContext(ctx); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}

type listener struct {
	net.Listener
	server *Server
}

func (l *listener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if errno, ok := errors.AsType[syscall.Errno](err); ok && errno.Temporary() {
			time.Sleep(50 * time.Millisecond) // out of descriptors, which fasthttp would take for the end
			continue
		} else if err != nil {
			return nil, err
		}
		_ = conn.SetDeadline(time.Now().Add(l.server.gate.Rules().Policy.Server.HeaderTimeout.Std())) // fails only if it is closed
		return &connection{Conn: conn.(*listen.Conn), server: l.server, opened: time.Now()}, nil
	}
}

// connection carries the memory that its checks reuse.
type connection struct {
	*listen.Conn
	call
	server   *Server
	isParsed bool // by fasthttp, from now on
	out      []byte
	rules    *gate.Rules // under which isFront was found
	isFront  bool
	opened   time.Time
	renewal  time.Duration // after opened
	unread   atomic.Bool   // the peer may still be sending a request that was refused
}

// keepAlive moves the deadline only now and then, since doing so for each check costs as much as deciding it.
func (c *connection) keepAlive(idle time.Duration) {
	if age, slack := time.Since(c.opened), idle/16; age >= c.renewal {
		c.renewal = age + slack
		_ = c.SetDeadline(c.opened.Add(c.renewal + idle)) // fails only if it is closed
	}
}

// Close first takes the rest of a refused request. Otherwise the proxy would get a reset in place of the refusal, take
// weir for down, and perhaps admit the request.
func (c *connection) Close() error {
	if c.unread.Swap(false) && c.CloseWrite() == nil && c.SetDeadline(time.Now().Add(linger)) == nil {
		_, _ = io.Copy(io.Discard, c.Conn) // it ends with the peer's close, or with the deadline
	}
	return c.Conn.Close()
}
