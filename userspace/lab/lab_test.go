package lab_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"weir/userspace/lab"
	"weir/userspace/lab/labtest"
)

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func TestEdgeSeesTheChosenSource(t *testing.T) {
	pair := labtest.Pair(t)
	must(pair.AddSecondLink())(t)
	listener := must(pair.Edge.Listen("tcp", ":80"))(t)
	defer listener.Close()
	for source, edge := range map[netip.Addr]netip.Addr{lab.Client4(3): lab.Edge4, lab.Client6(5): lab.Edge6, lab.Client4(0): lab.SecondEdge4} {
		defer must(pair.Client.DialFrom(source)(t.Context(), "tcp", netip.AddrPortFrom(edge, 80).String()))(t).Close()
		conn := must(listener.Accept())(t)
		defer conn.Close()
		if got := conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap(); got != source {
			t.Errorf("the edge saw %s, want %s", got, source)
		}
	}
	if routes, err := pair.Client.Netlink.RouteGet(net.ParseIP("192.0.2.1")); !errors.Is(err, unix.ENETUNREACH) {
		t.Errorf("a route leads out of the lab: %v, %v", routes, err)
	}
}

func TestCommandRunsInsideTheHost(t *testing.T) {
	pair := labtest.Pair(t)
	var output strings.Builder
	cmd := exec.Command("cat", "/proc/net/dev")
	cmd.Stdout = &output
	must(0, pair.Edge.Start(cmd))(t)
	must(0, cmd.Wait())(t)
	if !strings.Contains(output.String(), lab.EdgeInterface) {
		t.Errorf("the command saw these interfaces:\n%s", &output)
	}
}

func TestCutCableLosesPacketsUntilMended(t *testing.T) {
	l := labtest.New(t)
	hub := must(l.AddSwitch())(t)
	var hosts [3]*lab.Host
	var cables [3]*lab.Cable
	for i := range hosts {
		hosts[i] = must(l.AddHost())(t)
		cables[i] = must(hub.Plug(lab.End{Host: hosts[i], Name: "eth0", Addresses: []netip.Prefix{netip.PrefixFrom(lab.Client4(i), 24)}}))(t)
	}
	defer must(hosts[0].Listen("tcp", ":80"))(t).Close()
	reaches := func(host *lab.Host, patience time.Duration) bool {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		conn, err := host.DialContext(ctx, "tcp", netip.AddrPortFrom(lab.Client4(0), 80).String())
		return err == nil && conn.Close() == nil
	}
	must(0, cables[1].Cut())(t)
	if reaches(hosts[1], 100*time.Millisecond) || !reaches(hosts[2], time.Minute) {
		t.Error("the cut must stop its own host and no other")
	}
	must(0, cables[1].Mend())(t)
	if !reaches(hosts[1], time.Minute) {
		t.Error("the mended cable carries nothing")
	}
}

func TestPublishedNameEndsWithTheLab(t *testing.T) {
	pair := labtest.Pair(t)
	name := fmt.Sprintf("weir-test-%d", os.Getpid())
	must(0, pair.Edge.Publish(name))(t)
	if pair.Client.Publish(name) == nil {
		t.Error("a name was given twice")
	}
	must(0, pair.Close())(t)
	if _, err := os.Stat("/run/netns/" + name); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the name is still there: %v", err)
	}
}

func TestPinDirIsABPFFileSystem(t *testing.T) {
	var stat unix.Statfs_t
	must(0, unix.Statfs(labtest.PinDir(t), &stat))(t)
	if stat.Type != unix.BPF_FS_MAGIC {
		t.Errorf("file system type %#x", stat.Type)
	}
}
