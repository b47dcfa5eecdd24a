//go:build bench

package loader

import (
	"fmt"
	"net/netip"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"weir/userspace/lab"
	"weir/userspace/lab/labtest"
)

// tap gives the edge a device whose driver, like a NIC's and unlike veth's, runs XDP before it builds a socket buffer.
func (r *rig) tap(name string) func(frame []byte) {
	device := &netlink.Tuntap{
		LinkAttrs: netlink.LinkAttrs{Name: name}, Mode: netlink.TUNTAP_MODE_TAP, Flags: netlink.TUNTAP_NO_PI, Queues: 1, NonPersist: true,
	}
	check(r.t, r.pair.Edge.Do(func() error { return netlink.LinkAdd(device) }))
	r.t.Cleanup(func() { device.Fds[0].Close() })
	check(r.t, r.pair.Edge.Netlink.LinkSetUp(device))
	own, fd := must(r.pair.Edge.Netlink.LinkByName(name)).Attrs().HardwareAddr, int(device.Fds[0].Fd())
	return func(frame []byte) { must(unix.Write(fd, patched(frame, 0, own...))) }
}

func TestSpeedBesideNftables(t *testing.T) {
	const frames = 20_000
	source := ipv4.client(0)
	frame := ipv4.syn(source, agentPort).frame()
	config := testConfig()
	config.Blocked = []netip.Prefix{only(source)}
	labtest.Heading("A dropped SYN and its sending, ns", "weir", "nftables")
	for _, device := range []string{lab.EdgeInterface, "tap0"} {
		kind, connect := "veth", (*rig).wire
		if device != lab.EdgeInterface {
			kind, connect = "tap", func(r *rig) func([]byte) { return r.tap(device) }
		}
		timer := func(send func([]byte), dropped func() uint64) func() float64 {
			return func() (nanos float64) {
				before := dropped()
				labtest.OnCore(t, labtest.Cores(t)[0], func() {
					began := time.Now()
					for range frames {
						send(frame)
					}
					nanos = float64(time.Since(began)) / frames
				})
				eventually(t, "every frame is dropped", func() bool { return dropped() == before+frames })
				return nanos
			}
		}
		guarded := newRig(t)
		guarded.options.Interfaces, guarded.options.Mode = []string{device}, Native
		own := timer(connect(guarded), func() uint64 { return guarded.packets()[blocked] })
		check(t, guarded.start(config))

		for _, hook := range []struct{ name, family, place string }{
			{"ingress", "netdev", "ingress device " + device},
			{"input", "inet", "input"},
		} {
			filtered := newRig(t)
			send := connect(filtered)
			filtered.command("nft", fmt.Sprintf("table %s bench { set banned { type ipv4_addr; elements = { %s }; }; "+
				"chain drops { type filter hook %s priority 0; tcp dport %d ip saddr @banned counter drop; }; }",
				hook.family, source, hook.place, agentPort))
			other := timer(send, func() uint64 {
				count := regexp.MustCompile(`packets (\d+)`).FindStringSubmatch(filtered.command("nft", "list", "ruleset"))
				return must(strconv.ParseUint(count[1], 10, 64))
			})
			labtest.Compare(rounds, own, other).Print(kind+", nftables at "+hook.name, "%.0f", labtest.NoTarget)
		}
	}
}
