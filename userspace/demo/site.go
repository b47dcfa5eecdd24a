package demo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"weir/userspace/lab"
)

// The edge's ports in the lab. On loopback, the kernel picks free ones.
const (
	fedexPort, fargatePort, barePort = 8080, 8081, 8082
	fedexAPIPort, ecsAPIPort         = 9000, 9001
)

var loopback = netip.MustParseAddr("127.0.0.1")

// site is where the demo runs: a lab or, without the right to make one, this machine's loopback.
type site struct {
	pair     *lab.Pair // nil on loopback
	pins     *lab.Pins
	whyNoXDP string
	edge     netip.Addr
	sources  atomic.Int64 // client addresses handed out; the first is the reader's

	mu       sync.Mutex
	cleanups []func() error
}

func newSite() (*site, error) {
	if os.Geteuid() != 0 {
		return &site{edge: loopback, whyNoXDP: "XDP needs root"}, nil
	}
	s, err := newLab()
	if errors.Is(err, syscall.EPERM) { // as in most containers
		return &site{edge: loopback, whyNoXDP: "Root lacks the capabilities for XDP"}, nil
	}
	return s, err
}

func newLab() (*site, error) {
	pair, err := lab.NewPair()
	if err != nil {
		return nil, err
	}
	pins, err := pair.AddPins()
	if err != nil {
		return nil, errors.Join(err, pair.Close())
	}
	return &site{pair: pair, pins: pins, edge: lab.Edge4, cleanups: []func() error{pair.Close}}, nil
}

func (s *site) hasXDP() bool { return s.pair != nil }

func (s *site) onClose(cleanup func() error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, cleanup)
}

func (s *site) close() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, cleanup := range slices.Backward(s.cleanups) {
		err = errors.Join(err, cleanup())
	}
	return err
}

// at is where to listen on the edge.
func (s *site) at(host netip.Addr, port uint16) string {
	if !s.hasXDP() {
		port = 0
	}
	return netip.AddrPortFrom(host, port).String()
}

// serve runs handler on the edge, and returns its URL.
func (s *site) serve(where string, handler http.Handler) (string, error) {
	listen := net.Listen
	if s.hasXDP() {
		listen = s.pair.Edge.Listen
	}
	listener, err := listen("tcp", where)
	if err != nil {
		return "", err
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
	go server.Serve(listener) //nolint:errcheck // it ends when it is closed
	s.onClose(server.Close)
	return "http://" + listener.Addr().String(), nil
}

// start runs a program on the edge. The terminal's Ctrl-C does not reach it, and it cannot outlive this process.
func (s *site) start(command *exec.Cmd) error {
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if s.hasXDP() {
		return s.pair.Edge.Start(command)
	}
	return command.Start()
}

// dialOnEdge connects from the edge itself, past XDP.
func (s *site) dialOnEdge(ctx context.Context, network, address string) (net.Conn, error) {
	if s.hasXDP() {
		return s.pair.Edge.DialContext(ctx, network, address)
	}
	return new(net.Dialer).DialContext(ctx, network, address)
}

// newSource returns an address that has sent nothing, and a way to connect from it.
func (s *site) newSource() (netip.Addr, lab.DialFunc, error) {
	n := int(s.sources.Add(1))
	if !s.hasXDP() {
		source := netip.AddrFrom4([4]byte{127, 0, 0, byte(10 + n)})
		return source, (&net.Dialer{LocalAddr: &net.TCPAddr{IP: source.AsSlice()}}).DialContext, nil
	}
	source := lab.Client4(n)
	if n >= lab.Clients {
		if err := s.pair.Client.AddAddresses(lab.ClientInterface, netip.PrefixFrom(source, 24)); err != nil {
			return source, nil, err
		}
	}
	return source, s.pair.Client.DialFrom(source), nil
}

// knock begins count connections from source to a port of the lab, and waits for none of them.
func (s *site) knock(ctx context.Context, source netip.Addr, target netip.AddrPort, count int64) error {
	return s.pair.Client.Do(func() error {
		for range count {
			socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_NONBLOCK|syscall.SOCK_CLOEXEC, 0)
			if err != nil {
				return err
			}
			err = cmp.Or(
				// One that gets through is reset, or its port would be taken for a minute and the host would run out.
				syscall.SetsockoptLinger(socket, syscall.SOL_SOCKET, syscall.SO_LINGER, &syscall.Linger{Onoff: 1}),
				syscall.Bind(socket, &syscall.SockaddrInet4{Addr: source.As4()}),
				syscall.Connect(socket, &syscall.SockaddrInet4{Addr: target.Addr().As4(), Port: int(target.Port())}))
			syscall.Close(socket)
			if err != nil && !errors.Is(err, syscall.EINPROGRESS) {
				return fmt.Errorf("connecting to %s: %w", target, err)
			}
			if ctx.Err() != nil {
				break
			}
		}
		return ctx.Err()
	})
}
