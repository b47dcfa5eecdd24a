// Package fleettest runs real Valkey and Redis servers for tests. scripts/interop/fleet.sh installs them.
package fleettest

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/valkey-io/valkey-go"

	"weir/cmd/weir/weirtest"
	"weir/userspace/lab"
)

// Program is a server's executable.
type Program string

// Redis is Debian's server.
const Redis Program = "redis-server"

// Valkey is conda-forge's server.
var Valkey = Program(weirtest.Tool("valkey-server", "valkey-server"))

// Each runs a test with either server.
func Each(t *testing.T, test func(*testing.T, Program)) {
	t.Run("redis", func(t *testing.T) { test(t, Redis) })
	t.Run("valkey", func(t *testing.T) { test(t, Valkey) })
}

const loopback = "127.0.0.1"

// Site is where servers run: in a host of a lab, at its address, or else on loopback.
type Site struct {
	Program Program
	Host    *lab.Host
	IP      string
	// Password is the default user's, on servers and sentinels alike.
	Password string
	// TLS has servers speak only TLS, and ask for this certificate of their clients too.
	TLS *weirtest.Certificate
}

// Server is one process. It is killed when its test ends, and its log is shown if the test failed.
type Server struct {
	Site
	Port string
	Dir  string

	t    testing.TB
	args []string
	cmd  *exec.Cmd
}

func (s Site) freePort(t testing.TB) string {
	t.Helper()
	listen := net.Listen
	if s.Host != nil {
		listen = s.Host.Listen
	}
	listener, err := listen("tcp", net.JoinHostPort(cmp.Or(s.IP, loopback), "0"))
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	return fmt.Sprint(listener.Addr().(*net.TCPAddr).Port)
}

// Start runs a server that saves nothing, unless config's lines say otherwise.
func (s Site) Start(t testing.TB, config ...string) *Server {
	t.Helper()
	return s.start(t, nil, append([]string{`save ""`, "repl-diskless-sync-delay 0"}, config...))
}

func (s Site) start(t testing.TB, args, config []string) *Server {
	t.Helper()
	s.IP = cmp.Or(s.IP, loopback)
	server := &Server{Site: s, Port: s.freePort(t), Dir: t.TempDir(), t: t}
	lines := []string{"bind " + s.IP, "port " + server.Port, "protected-mode no", "dir " + server.Dir, "logfile log"}
	if s.Password != "" {
		lines = append(lines, fmt.Sprintf("requirepass %q", s.Password))
	}
	if s.TLS != nil {
		lines = append(lines, "port 0", "tls-port "+server.Port, "tls-replication yes", "tls-cluster yes",
			"tls-cert-file "+s.TLS.CertFile, "tls-key-file "+s.TLS.KeyFile, "tls-ca-cert-file "+s.TLS.CertFile)
	}
	path := filepath.Join(server.Dir, "server.conf")
	weirtest.Rewrite(t, path, strings.Join(append(lines, config...), "\n")+"\n")
	server.args = append([]string{path}, args...)
	t.Cleanup(func() {
		server.Kill()
		if log, _ := os.ReadFile(filepath.Join(server.Dir, "log")); t.Failed() {
			t.Logf("the end of the log of server %s:\n%s", server.Address(), log[max(len(log)-1000, 0):])
		}
	})
	server.Restart()
	return server
}

// Restart starts the server again, killing it first if need be.
func (s *Server) Restart() {
	s.t.Helper()
	s.Kill()
	command := exec.Command(string(s.Program), s.args...)
	start := (*exec.Cmd).Start
	if s.Host != nil {
		start = s.Host.Start
	}
	if err := start(command); err != nil {
		s.t.Fatalf("%v; run scripts/interop/fleet.sh", err)
	}
	s.cmd = command
	weirtest.Eventually(s.t, "the server answers", func() bool { return s.Try("PING") == "PONG" })
}

// Kill sends SIGKILL and waits.
func (s *Server) Kill() {
	if s.cmd != nil {
		_, _ = s.cmd.Process.Kill(), s.cmd.Wait() // it may have exited, and never succeeds
		s.cmd = nil
	}
}

// Signal sends a signal, such as SIGSTOP.
func (s *Server) Signal(signal syscall.Signal) {
	s.t.Helper()
	if err := s.cmd.Process.Signal(signal); err != nil {
		s.t.Fatal(err)
	}
}

// PID is the server's process.
func (s *Server) PID() int { return s.cmd.Process.Pid }

// Address is HOST:PORT.
func (s *Server) Address() string { return net.JoinHostPort(s.IP, s.Port) }

// URL reaches a server that has no password and no TLS.
func (s *Server) URL() string { return "redis://" + s.Address() }

func (s *Server) send(words []string) (string, error) {
	options := valkey.ClientOption{
		InitAddress: []string{s.Address()}, Password: s.Password, ForceSingleClient: true, DisableCache: true, DisableRetry: true,
		ReadBufferEachConn: 4096, WriteBufferEachConn: 4096, RingScaleEachConn: 2, PipelineMultiplex: -1, ConnWriteTimeout: time.Minute,
	}
	if s.Host != nil {
		options.DialCtxFn = func(ctx context.Context, address string, _ *net.Dialer, _ *tls.Config) (net.Conn, error) {
			return s.Host.DialContext(ctx, "tcp", address)
		}
	} else if s.TLS != nil {
		pair, err := tls.LoadX509KeyPair(s.TLS.CertFile, s.TLS.KeyFile)
		if err != nil {
			return "", err
		}
		options.TLSConfig = &tls.Config{RootCAs: s.TLS.Pool, Certificates: []tls.Certificate{pair}}
	}
	client, err := valkey.NewClient(options)
	if err != nil {
		return "", err
	}
	defer client.Close()
	answer, err := client.Do(context.Background(), client.B().Arbitrary(words...).Build()).ToAny()
	return fmt.Sprint(answer), err
}

// Try sends a command, and returns its answer or its error as text.
func (s *Server) Try(words ...string) string {
	answer, err := s.send(words)
	if err != nil {
		return err.Error()
	}
	return answer
}

// Do sends a command that must succeed.
func (s *Server) Do(words ...string) string {
	s.t.Helper()
	answer, err := s.send(words)
	if err != nil {
		s.t.Fatalf("%v: %v", words, err)
	}
	return answer
}

// Await waits until a command's answer has the text.
func (s *Server) Await(text string, words ...string) {
	s.t.Helper()
	weirtest.Eventually(s.t, fmt.Sprintf("%v says %s", words, text), func() bool {
		time.Sleep(20 * time.Millisecond)
		return strings.Contains(s.Try(words...), text)
	})
}
