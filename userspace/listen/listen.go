// Package listen opens the agent's sockets and bounds who may hold them.
package listen

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/activation"
	"golang.org/x/sys/unix"

	"weir/userspace/address"
)

// inherited reads the environment once, as reading it takes the sockets over.
var inherited = sync.OnceValues(activation.ListenersWithNames)

// Open listens on HOST:PORT, unix:PATH or systemd:NAME. If systemd passed a socket for that address, it is used, so
// that connections queue while weir restarts.
func Open(where string) (net.Listener, error) {
	passed, err := inherited()
	if err != nil {
		return nil, fmt.Errorf("sockets from systemd: %w", err)
	}
	if name, ok := strings.CutPrefix(where, "systemd:"); ok {
		if len(passed[name]) != 1 {
			return nil, fmt.Errorf("%s: systemd passed %d sockets with FileDescriptorName=%s, and weir needs one", where, len(passed[name]), name)
		}
		return passed[name][0], nil
	}
	for _, listeners := range passed {
		for _, listener := range listeners {
			if serves(listener.Addr(), where) {
				return listener, nil
			}
		}
	}
	if path, ok := strings.CutPrefix(where, "unix:"); ok {
		return openUnix(path)
	}
	if _, _, err := net.SplitHostPort(where); err != nil {
		return nil, fmt.Errorf("%q is not an address to listen on: write :8080, 127.0.0.1:8080, unix:PATH or systemd:NAME", where)
	}
	// Multipath TCP is Go's default, but its subflows would let one client speak from many addresses.
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	return config.Listen(context.Background(), "tcp", where)
}

func serves(bound net.Addr, where string) bool {
	tcp, isTCP := bound.(*net.TCPAddr)
	if !isTCP {
		return "unix:"+bound.String() == where
	}
	wanted, err := net.ResolveTCPAddr("tcp", where)
	if err != nil || wanted.Port != tcp.Port {
		return false
	}
	return wanted.IP.Equal(tcp.IP) || tcp.IP.IsUnspecified() && (wanted.IP == nil || wanted.IP.IsUnspecified())
}

// openUnix replaces the socket file of a process that died, and nothing else.
func openUnix(path string) (net.Listener, error) {
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
		if conn, err := net.Dial("unix", path); err == nil {
			conn.Close()
		} else if errors.Is(err, syscall.ECONNREFUSED) {
			_ = os.Remove(path) // Listen says so if it is still there
		}
	}
	return net.Listen("unix", path)
}

// DropStalled has the kernel end a TCP connection whose peer takes none of what was sent for stall.
func DropStalled(listener net.Listener, stall func() time.Duration) net.Listener {
	return stallDropper{listener, stall}
}

type stallDropper struct {
	net.Listener
	stall func() time.Duration
}

// Accept sets the option on each connection: one that was queued before weir started has inherited nothing.
func (s stallDropper) Accept() (net.Conn, error) {
	conn, err := s.Listener.Accept()
	if tcp, isTCP := conn.(*net.TCPConn); isTCP {
		raw, _ := tcp.SyscallConn() // these calls fail only on a connection that has ended
		_ = raw.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(s.stall().Milliseconds()))
		})
	}
	return conn, err
}

// Peer returns the address at the other end of a connection. The peer of a Unix socket is on this host, and counts
// as loopback.
func Peer(remote net.Addr) (peer netip.Addr, isUnix bool) {
	if tcp, ok := remote.(*net.TCPAddr); ok {
		return address.Plain(tcp.AddrPort().Addr()), false
	}
	return netip.AddrFrom4([4]byte{127, 0, 0, 1}), true
}
