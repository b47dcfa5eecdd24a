//go:build bench

// scripts/bench-xdp.sh runs these. They fail on a wrong verdict, never on speed.

package loader

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cilium/ebpf"

	"weir/userspace/address"
	"weir/userspace/clock"
	"weir/userspace/lab"
	"weir/userspace/lab/labtest"
	"weir/userspace/threshold"
)

const (
	rounds  = 21
	repeats = 100_000
)

// command runs a program in the edge host.
func (r *rig) command(name string, args ...string) string {
	r.t.Helper()
	var output []byte
	err := r.pair.Edge.Do(func() (err error) {
		output, err = exec.Command(name, args...).CombinedOutput()
		return err
	})
	if err != nil {
		r.t.Fatalf("%s %s: %v\n%s", name, strings.Join(args, " "), err, output)
	}
	return string(output)
}

// xdpFilter returns the program of xdp-filter, set to drop the given sources.
func xdpFilter(t *testing.T, sources ...netip.Addr) *ebpf.Program {
	r := newRig(t)
	t.Setenv("LIBXDP_SKIP_DISPATCHER", "1") // which would only slow it down
	r.command("xdp-filter", "load", lab.EdgeInterface, "--features", "ipv4,ipv6,tcp")
	t.Cleanup(func() { r.command("xdp-filter", "unload", lab.EdgeInterface) })
	for _, source := range sources {
		r.command("xdp-filter", "ip", "--mode", "src", source.String())
	}
	program := must(ebpf.NewProgramFromID(ebpf.ProgramID(r.programOn(lab.EdgeInterface))))
	t.Cleanup(func() { program.Close() })
	return program
}

// timeRun returns the kernel's own measure of nanoseconds a frame, and the last frame's action.
func (r *rig) timeRun(core int, program *ebpf.Program, frame []byte, repeats int) (nanos float64, action uint32) {
	labtest.OnCore(r.t, core, func() {
		check(r.t, r.pair.Edge.Do(func() (err error) {
			var took time.Duration
			action, took, err = program.Benchmark(frame, repeats, nil)
			nanos = float64(took)
			return err
		}))
	})
	return nanos, action
}

// timer times a program other than the guard.
func (r *rig) timer(program *ebpf.Program, frame []byte, want uint32) func() float64 {
	return func() float64 {
		nanos, action := r.timeRun(labtest.Cores(r.t)[0], program, frame, repeats)
		equal(r.t, "the action", action, want)
		return nanos
	}
}

// guardTimer times a program that is the guard or calls it. All frames but a share must get the verdict.
func (r *rig) guardTimer(program *ebpf.Program, frame []byte, want Verdict, share float64) func() float64 {
	return func() (nanos float64) {
		moved := r.during(func() { nanos, _ = r.timeRun(labtest.Cores(r.t)[0], program, frame, repeats) })
		if float64(moved[want]) < (1-share)*repeats {
			r.t.Fatalf("of %d frames that should be %v: %v", repeats, want, moved)
		}
		return nanos
	}
}

// lessRewriting takes off what it costs to rewrite a frame and hand it on.
func (r *rig) lessRewriting(timer func() float64, rewriter func(next *ebpf.Program) *ebpf.Program, frame []byte) func() float64 {
	pass := probeProgram(r.t, probeProgPass, nil, nil)
	rewritten, bare := r.timer(rewriter(pass), frame, xdpPass), r.timer(pass, frame, xdpPass)
	return func() float64 { return timer() - rewritten() + bare() }
}

// allowed is the share of a shed sender's frames that may pass: ten connections a second, for a slow run.
const allowed = 0.005

func TestSpeedOfOneSource(t *testing.T) {
	config := testConfig()
	config.Blocked = []netip.Prefix{only(ipv4.client(1)), only(ipv6.client(1))}
	r := loaded(t, config)
	peer := xdpFilter(t, ipv4.client(0), ipv6.client(0), ipv4.client(1), ipv6.client(1))
	labtest.Heading("One source, ns a SYN", "weir", "xdp-filter")
	for _, f := range families {
		r.penalise(f.client(0), true)
		for n, c := range []struct {
			name    string
			verdict Verdict
			share   float64
			action  uint32
		}{{"drop when shed", shed, allowed, xdpDrop}, {"drop when blocked", blocked, 0, xdpDrop}, {"pass when clear", unhindered, 0, xdpPass}} {
			frame := f.syn(f.client(n), agentPort).frame()
			labtest.Compare(rounds, r.guardTimer(r.program.WeirGuard, frame, c.verdict, c.share), r.timer(peer, frame, c.action)).
				Print(f.name+", "+c.name, "%.0f", labtest.AtMost(0.5))
		}
	}
	frame := ipv4.syn(ipv4.client(2), agentPort).frame()
	labtest.Compare(rounds, r.timer(probeProgram(t, probeProgPass, nil, nil), frame, xdpPass), r.timer(peer, frame, xdpPass)).
		Print("(an empty program: the test run itself)", "%.0f", labtest.NoTarget)
}

// liveSegments opens connections, and returns a frame and a program that makes it each one's next segment in turn.
func (r *rig) liveSegments(f family, port uint16, data string) (frame []byte, rewriter func(*ebpf.Program) *ebpf.Program) {
	var connections [128]probeConnection
	for n := range connections {
		next := r.nextSegment(r.dial(f.client(0), f.at(port), plain))
		connections[n], frame = probeConnection{Sequence: next.seq, Port: uint32(next.from.Port())}, next.with(data).frame()
	}
	return frame, func(next *ebpf.Program) *ebpf.Program {
		return probeProgram(r.t, probeProgRotate, next, map[string]any{probeVarConnections: &connections})
	}
}

func TestSpeedOfDataSegments(t *testing.T) {
	const headers = " HTTP/1.1\r\nHost: apis.example.com\r\nUser-Agent: curl/8.5.0\r\nAccept: */*\r\n" +
		"Content-Type: application/x-www-form-urlencoded\r\nContent-Length: 66\r\n\r\n"
	body := strings.Repeat("x", 66)
	config := testConfig()
	// Windows so short that no run violates them, with the work of real ones.
	config.Rule.Thresholds = []threshold.Threshold{{Name: "burst", Max: 199, Per: 1}, {Name: "average", Max: 200, Per: 1}}
	r := loaded(t, config)
	peer := xdpFilter(t, ipv4.client(1), ipv6.client(1))
	r.listen(httpPort, plain)
	listener := r.listen(connectionsPort, plain)

	labtest.Heading("Data of a live connection, ns a segment", "weir", "xdp-filter's pass")
	var later [][]byte
	for _, f := range families {
		conn := r.dial(f.client(0), f.at(connectionsPort), plain)
		accepted := must(listener.Accept())
		defer accepted.Close()
		must(conn.Write([]byte("x")))
		must(accepted.Read(make([]byte, 1)))
		later = append(later, r.nextSegment(conn).with(body).frame())
	}
	for n, f := range families {
		call := r.nextSegment(r.dial(f.client(0), f.at(httpPort), plain)).with("POST /track/v1/trackingnumbers" + headers + body).frame()
		for _, c := range []struct {
			name      string
			port      uint16
			uncounted []byte
		}{{"http", httpPort, call}, {"connections", connectionsPort, later[n]}} {
			name := f.name + ", " + c.name
			labtest.Compare(rounds, r.guardTimer(r.program.WeirGuard, c.uncounted, unhindered, 0), r.timer(peer, c.uncounted, xdpPass)).
				Print(name+", not counted", "%.0f", labtest.AtMost(1))
			frame, rewriter := r.liveSegments(f, c.port, "POST /oauth/token"+headers+body)
			own := r.lessRewriting(r.guardTimer(rewriter(r.program.WeirGuard), frame, counted, 0), rewriter, frame)
			labtest.Compare(rounds, own, r.timer(peer, frame, xdpPass)).Print(name+", counted", "%.0f", labtest.AtMost(3))
		}
	}
}

func TestSpeedOfRandomSources(t *testing.T) {
	const penalties, blocks = 100_000, 10_000
	random := rand.New(rand.NewPCG(3, 4))
	labtest.Heading("Random-source SYNs, ns each", "random sources", "one clear source")
	for _, f := range families {
		randomAddress := func() netip.Addr {
			bytes := f.edge.AsSlice()
			for i := range bytes {
				bytes[i] = byte(random.Uint32())
			}
			if f.edge.Is6() {
				bytes[0] = 0x20 | bytes[0]>>3
			}
			addr, _ := netip.AddrFromSlice(bytes)
			return addr
		}
		config := testConfig()
		plainGuard := loaded(t, config)
		config.SYNCeiling = 100
		for range blocks {
			config.Blocked = append(config.Blocked, must(randomAddress().Prefix(map[bool]int{true: 24, false: 48}[f.edge.Is4()])))
		}
		r := loaded(t, config)
		for range penalties {
			now := clock.Boot()
			check(t, r.Impose(threshold.Penalty{Sender: address.KeyOf(randomAddress()), Since: now, Until: now + hour}))
		}
		frame := f.syn(f.client(0), agentPort).frame()
		rewriter := func(next *ebpf.Program) *ebpf.Program { return probeProgram(t, probeProgScramble, next, nil) }
		// One random IPv4 address in 1,700 is blocked.
		own := r.lessRewriting(r.guardTimer(rewriter(r.program.WeirGuard), frame, unhindered, 0.002), rewriter, frame)
		labtest.Compare(rounds, own, plainGuard.guardTimer(plainGuard.program.WeirGuard, frame, unhindered, 0)).
			Print(f.name+", 100,000 penalties, 10,000 blocks", "%.0f", labtest.AtMost(2.5))
	}
}

func TestSpeedOfTwoCores(t *testing.T) {
	cores := labtest.Cores(t)
	if len(cores) < 2 {
		fmt.Println("\nOne shed source on two cores: there is only one core.")
		return
	}
	r := loaded(t, testConfig())
	r.penalise(ipv4.client(0), true)
	frame := ipv4.syn(ipv4.client(0), agentPort).frame()
	const run = 400 * time.Millisecond
	frames := int(float64(run) / r.guardTimer(r.program.WeirGuard, frame, shed, allowed)())

	// By the wall clock and the guard's own counters, in the middle of the runs, so that the cores truly overlap.
	rate := func(cores []int) func() float64 {
		return func() float64 {
			var runs sync.WaitGroup
			defer runs.Wait()
			for _, core := range cores {
				runs.Go(func() { r.timeRun(core, r.program.WeirGuard, frame, frames) })
			}
			time.Sleep(run / 3)
			before, began := r.packets()[shed], time.Now()
			time.Sleep(run / 3)
			return float64(r.packets()[shed]-before) / time.Since(began).Seconds() / 1e6
		}
	}
	labtest.Heading("One shed source, million drops a second", "two cores", "one core")
	labtest.Compare(11, rate(cores[:2]), rate(cores[:1])).Print("IPv4", "%.1f", labtest.AtLeast(1.7))
}
