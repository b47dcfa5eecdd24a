//go:build bench

package guard_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"weir/cmd/weir/weirtest"
	"weir/userspace/lab"
	"weir/userspace/lab/labtest"
)

const (
	floodRate = 5000 // token requests a second
	// The flooder gives up a request once it has begun this many more, before its SYN would be sent again.
	floodBacklog = floodRate / 2
)

// attempt is one request of a flood.
type attempt struct {
	socket     int // 0 once closed
	hasWritten bool
}

// flood offers floodRate requests a second whatever comes back, each on a new connection, as the agent closes a
// shed address's after each reply. It counts them by status, under 0 if there was none. A goroutine for each would
// cost more than the agent does, and delay the second client in this process.
func flood(ctx context.Context, from netip.Addr, statuses map[int]int) error {
	poller, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return err
	}
	defer unix.Close(poller)
	var attempts [floodBacklog]attempt
	finish := func(a *attempt, status int) {
		if a.socket != 0 {
			unix.Close(a.socket)
			statuses[status]++
		}
		*a = attempt{}
	}
	defer func() {
		for i := range attempts {
			finish(&attempts[i], 0)
		}
	}()

	events, reply := make([]unix.EpollEvent, 256), make([]byte, 4096)
	for began, offered := time.Now(), 0; ctx.Err() == nil; {
		// After a stall, in bursts small enough to leave time for the replies.
		for due := min(offered+50, int(time.Since(began).Seconds()*floodRate)); offered < due; offered++ {
			a := &attempts[offered%floodBacklog]
			finish(a, 0)
			if a.socket, err = connect(from); err != nil {
				return err
			}
			event := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLOUT | unix.EPOLLET, Fd: int32(offered % floodBacklog)}
			if err := unix.EpollCtl(poller, unix.EPOLL_CTL_ADD, a.socket, &event); err != nil {
				return err
			}
		}
		ready, err := unix.EpollWait(poller, events, 1)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return err
		}
		for _, event := range events[:max(0, ready)] {
			a := &attempts[event.Fd]
			if !a.hasWritten {
				_, _ = unix.Write(a.socket, []byte(rawTokenRequest)) // a failure leaves it with no status
				a.hasWritten = true
			} else if n, _ := unix.Read(a.socket, reply); n >= len("HTTP/1.1 403") {
				status, _ := strconv.Atoi(string(reply[len("HTTP/1.1 "):][:3]))
				finish(a, status)
			}
		}
	}
	return nil
}

// connect begins a connection to the proxy.
func connect(from netip.Addr) (socket int, err error) {
	if socket, err = unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0); err != nil {
		return 0, err
	}
	if err := errors.Join(
		unix.SetsockoptInt(socket, unix.SOL_IP, unix.IP_BIND_ADDRESS_NO_PORT, 1),
		unix.Bind(socket, &unix.SockaddrInet4{Addr: from.As4()}),
	); err != nil {
		return socket, err
	}
	if err := unix.Connect(socket, &unix.SockaddrInet4{Addr: lab.Edge4.As4(), Port: proxyPort}); !errors.Is(err, unix.EINPROGRESS) {
		return socket, err
	}
	return socket, nil
}

// flooded is an agent on the FedEx preset, on a core of its own, and what floods have shown of it.
type flooded struct {
	*edge
	latencies labtest.Samples // of a second client, in ms
	statuses  map[int]int
	seconds   float64
}

func newFlooded(t *testing.T, interfaces ...string) *flooded {
	preset, err := os.ReadFile(weirtest.Repository("configs/fedex.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	// A longer window makes the answers the same however slow the machine is.
	f := &flooded{edge: newEdge(t, strings.Replace(string(preset), "per: 5s", "per: 1h", 1)), statuses: map[int]int{}}
	f.interfaces = interfaces
	f.startWith(func(command *exec.Cmd) (err error) {
		labtest.OnCore(t, labtest.Cores(t)[0], func() { err = f.Edge.Start(command) })
		return err
	}, withProxy...)
	return f
}

// round floods once, and returns the percentage of a core that the agent spent on the flood alone.
func (f *flooded) round() float64 {
	span := time.Second
	if testing.Short() {
		span /= 4
	}
	second := f.from(lab.Client4(1))
	second.keepAlive = true
	token := weirtest.Bearer(f.t, second.Client, second.url(proxyPort), "second")

	ctx, stop := context.WithTimeout(f.t.Context(), weirtest.Patience)
	var flooding sync.WaitGroup
	defer flooding.Wait()
	defer stop()
	flooding.Go(func() {
		began := time.Now()
		cores := labtest.Cores(f.t)
		labtest.OnCore(f.t, cores[len(cores)-1], func() {
			if err := f.Client.Do(func() error { return flood(ctx, lab.Client4(0), f.statuses) }); err != nil {
				f.t.Errorf("the flood: %v", err)
			}
		})
		f.seconds += time.Since(began).Seconds()
	})
	f.agent.AwaitLog("shedding", 1)
	weirtest.Eventually(f.t, "XDP sheds the flood", func() bool { return f.interfaces == nil || f.packets("drop", "shed") > 0 })
	time.Sleep(span / 2) // for the allowance that was saved up to go

	spent, began := labtest.CPU(f.t, f.agent.Cmd.Process.Pid), time.Now()
	time.Sleep(span)
	share := 100 * (labtest.CPU(f.t, f.agent.Cmd.Process.Pid) - spent).Seconds() / time.Since(began).Seconds()

	for end := time.Now().Add(span); time.Now().Before(end); time.Sleep(8 * time.Millisecond) { // within the preset's window
		began := time.Now()
		status := second.status(http.MethodPost, second.url(proxyPort)+"/track/v1/trackingnumbers", "{}", "Authorization", token)
		f.latencies = append(f.latencies, milliseconds(time.Since(began)))
		expect(f.t, "the second client's call", status, http.StatusOK)
	}
	return share
}

func TestSpeedUnderAFlood(t *testing.T) {
	on, off := newFlooded(t, lab.EdgeInterface), newFlooded(t)
	cpu := labtest.Compare(7, on.round, off.round)
	labtest.Heading(fmt.Sprintf("One address floods, %d requests a second", floodRate), "XDP on", "XDP off")
	cpu.Print("the agent's CPU, % of a core", "%.2f", labtest.AtMost(0.05))
	row := func(name, format string, figure func(*flooded) float64) {
		fmt.Printf("  %-42s %-22s %s\n", name, fmt.Sprintf(format, figure(on)), fmt.Sprintf(format, figure(off)))
	}
	row("its requests sent, a second", "%.0f", func(f *flooded) float64 {
		return float64(f.statuses[0]+f.statuses[http.StatusOK]+f.statuses[http.StatusForbidden]) / f.seconds
	})
	row("its requests answered, a second", "%.0f", func(f *flooded) float64 { return float64(f.statuses[http.StatusForbidden]) / f.seconds })
	row("a second client's p50, ms", "%.2f", func(f *flooded) float64 { return f.latencies.Median() })
	row("a second client's p99, ms", "%.2f", func(f *flooded) float64 { return f.latencies.Quantile(0.99) })

	for _, f := range []*flooded{on, off} {
		refused, served := f.statuses[http.StatusForbidden], f.statuses[http.StatusOK]
		delete(f.statuses, 0)
		if refused == 0 || served > burst || len(f.statuses) > 2 {
			t.Errorf("the flood was answered with %v", f.statuses)
		}
	}
}
