package admin

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// SocketFile is the commands' way to the agent, in its state folder.
const SocketFile = "admin.sock"

// throughFolder calls use with a short name for the socket, as a socket's own path may have only 107 bytes.
func throughFolder(stateDir string, use func(path string) error) error {
	folder, err := unix.Open(stateDir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(folder)
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", folder, SocketFile))
}

type socket struct {
	*net.UnixListener
	path string
}

// Listen opens the socket of a state folder. The caller holds the folder's lock, so any socket there is a dead agent's.
func Listen(stateDir string) (net.Listener, error) {
	opened := &socket{path: filepath.Join(stateDir, SocketFile)}
	err := throughFolder(stateDir, func(path string) (err error) {
		_ = os.Remove(path) // listening fails if it is still there
		if opened.UnixListener, err = net.ListenUnix("unix", &net.UnixAddr{Name: path}); err != nil {
			return err
		}
		opened.SetUnlinkOnClose(false)
		return os.Chmod(path, 0o600)
	})
	if err != nil {
		return nil, fmt.Errorf("the commands' socket %s: %w", opened.path, err)
	}
	return opened, nil
}

func (s *socket) Addr() net.Addr { return &net.UnixAddr{Net: "unix", Name: s.path} }

func (s *socket) Close() error {
	if err := s.UnixListener.Close(); err != nil {
		return err
	}
	return os.Remove(s.path)
}

func dial(ctx context.Context, stateDir string) (conn net.Conn, err error) {
	err = throughFolder(stateDir, func(path string) (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", path)
		return err
	})
	switch {
	case errors.Is(err, os.ErrPermission):
		return nil, fmt.Errorf("permission denied on the agent in %s: run this as its user, or with sudo", stateDir)
	case errors.Is(err, os.ErrNotExist), errors.Is(err, unix.ECONNREFUSED):
		return nil, fmt.Errorf("no agent is running in %s: start one with `weir run`, or give its --state-dir (and use sudo if it runs as root)", stateDir)
	case err != nil:
		return nil, fmt.Errorf("reaching the agent in %s: %w", stateDir, err)
	}
	return conn, nil
}

type peerKey struct{}

// WithPeer is the ConnContext of the socket's server. It notes who connected, as the kernel tells it.
func WithPeer(ctx context.Context, conn net.Conn) context.Context {
	var peer *unix.Ucred
	if raw, err := conn.(*net.UnixConn).SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // an unknown peer is refused
			if known, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				peer = known
			}
		})
	}
	return context.WithValue(ctx, peerKey{}, peer)
}
