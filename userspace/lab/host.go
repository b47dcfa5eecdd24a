package lab

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// Host is a network namespace with its loopback up.
type Host struct {
	lab       *Lab
	namespace netns.NsHandle
	// Netlink changes the host's links, addresses and routes.
	Netlink *netlink.Handle
}

// AddHost creates a host with no links.
func (l *Lab) AddHost() (*Host, error) {
	host := &Host{lab: l}
	err := onBorrowedThread(func() (err error) {
		if host.namespace, err = netns.New(); err != nil {
			return fmt.Errorf("create a network namespace, which needs root: %w", err)
		}
		l.onClose(host.namespace.Close)
		if host.Netlink, err = netlink.NewHandle(unix.NETLINK_ROUTE); err != nil {
			return err
		}
		l.onClose(func() error { host.Netlink.Close(); return nil })
		return nil
	})
	if err != nil {
		return nil, err
	}
	// Addresses work at once, and a reply may leave by another link than its request came in on.
	for _, setting := range []string{"ipv6.conf.default.accept_dad", "ipv4.conf.all.rp_filter", "ipv4.conf.default.rp_filter"} {
		if err := host.Sysctl("net."+setting, "0"); err != nil {
			return nil, err
		}
	}
	return host, host.setUp("lo")
}

// onBorrowedThread runs f, which may change its thread's network namespace, and then changes it back.
func onBorrowedThread(f func() error) error {
	runtime.LockOSThread()
	home, err := netns.Get()
	if err != nil {
		runtime.UnlockOSThread()
		return err
	}
	defer func() {
		// A thread that cannot go home stays locked, and so ends with its goroutine.
		if netns.Set(home) == nil {
			runtime.UnlockOSThread()
		}
		home.Close()
	}()
	return f()
}

// Do runs f inside the host. Sockets that f opens stay there; goroutines that it starts run outside.
func (h *Host) Do(f func() error) error {
	return onBorrowedThread(func() error {
		if err := netns.Set(h.namespace); err != nil {
			return fmt.Errorf("enter a network namespace: %w", err)
		}
		return f()
	})
}

// DialFunc has the shape of http.Transport's DialContext. Its address must be an IP address and a port.
type DialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// DialFrom returns a function that opens TCP connections from one of the host's addresses.
func (h *Host) DialFrom(source netip.Addr) DialFunc {
	return h.DialWith(&net.Dialer{LocalAddr: &net.TCPAddr{IP: source.AsSlice()}})
}

// DialWith returns a function that uses dialer inside the host.
func (h *Host) DialWith(dialer *net.Dialer) DialFunc {
	return func(ctx context.Context, network, address string) (conn net.Conn, err error) {
		// A name would be resolved and dialled on other goroutines, outside the host.
		if _, err := netip.ParseAddrPort(address); err != nil {
			return nil, fmt.Errorf("a lab has no names, so dial an IP address and a port: %w", err)
		}
		err = h.Do(func() (err error) {
			conn, err = dialer.DialContext(ctx, network, address)
			return err
		})
		return conn, err
	}
}

// DialContext connects from whichever address the host's kernel picks.
func (h *Host) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	return h.DialWith(new(net.Dialer))(ctx, network, address)
}

// Listen is net.Listen inside the host.
func (h *Host) Listen(network, address string) (listener net.Listener, err error) {
	err = h.Do(func() (err error) {
		listener, err = net.Listen(network, address)
		return err
	})
	return listener, err
}

// Start starts cmd inside the host. The kernel kills it if this process dies first.
func (h *Host) Start(cmd *exec.Cmd) error {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = new(syscall.SysProcAttr)
	}
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	return h.Do(cmd.Start)
}

// Sysctl sets one of the host's kernel parameters, such as net.ipv4.tcp_syncookies.
func (h *Host) Sysctl(name, value string) error {
	if !strings.HasPrefix(name, "net.") {
		return fmt.Errorf("sysctl %s belongs to the machine, not to a network namespace", name)
	}
	return h.Do(func() error {
		return os.WriteFile("/proc/sys/"+strings.ReplaceAll(name, ".", "/"), []byte(value), 0)
	})
}

// Path names the host for `nsenter --net=PATH`, for as long as this process holds it.
func (h *Host) Path() string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), int(h.namespace)) }

// Publish names the host for `ip netns exec NAME` until the lab is closed. It refuses a name that is taken.
func (h *Host) Publish(name string) error {
	path := filepath.Join("/run/netns", name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	mountPoint, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL, 0o444)
	if err != nil {
		return fmt.Errorf("name a namespace (`ip netns delete %s` removes an old one): %w", name, err)
	}
	mountPoint.Close()
	h.lab.onClose(func() error { return os.Remove(path) })
	if err := unix.Mount(fmt.Sprintf("/proc/self/fd/%d", int(h.namespace)), path, "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("mount a namespace on %s: %w", path, err)
	}
	h.lab.onClose(func() error { return unix.Unmount(path, unix.MNT_DETACH) })
	return nil
}
