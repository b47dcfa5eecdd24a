//go:build bench

package speed_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"weir/userspace/lab/labtest"
)

// inFlight is how many requests a load keeps open.
const inFlight = 64

// speaker is a client's side of one connection.
type speaker interface {
	// greet returns what opens the connection.
	greet() []byte
	// ask appends a request of a project.
	ask(out []byte, project int) []byte
	// hear takes whole messages off the front of in, calls answered for each reply, and appends what it owes the server.
	hear(in, out []byte, answered func(stream int, status int)) (rest, owed []byte)
}

// load drives one server from one thread. It is written for this, as wrk speaks no gRPC, checks no status, and slows
// to a scripted pace when each request is another project's.
type load struct {
	*bench
	address     netip.AddrPort
	connections int
	speak       func() speaker
	projects    int
}

type link struct {
	speaker
	fd      int
	in, out []byte
	asked   int
	due     [1024]time.Duration // of its latest requests, by their number
}

// result is one run of a load.
type result struct {
	statuses  map[int]int
	answers   int
	took      time.Duration
	latencies labtest.Samples // in microseconds, from when each request was due
}

func (l *load) connect(poll int) (links []*link) {
	for i := range l.connections {
		one := &link{speaker: l.speak(), in: make([]byte, 0, 256<<10)}
		one.out = one.greet()
		l.must(l.host.Do(func() (err error) {
			one.fd, err = unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
			return err
		}))
		l.must(unix.SetsockoptInt(one.fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1))
		l.must(unix.Connect(one.fd, &unix.SockaddrInet4{Port: int(l.address.Port()), Addr: l.address.Addr().As4()}))
		l.must(unix.EpollCtl(poll, unix.EPOLL_CTL_ADD, one.fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(i)}))
		links = append(links, one)
	}
	return links
}

// run sends requests until span has passed and each project has had one, if everyProject. With a rate of 0 it sends
// them as fast as they are answered.
func (l *load) run(span time.Duration, rate float64, everyProject bool) (r result) {
	labtest.OnCore(l.t, l.clientCore, func() {
		l.must(unix.Prctl(unix.PR_SET_TIMERSLACK, 1, 0, 0, 0))
		poll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
		l.must(err)
		defer unix.Close(poll)
		links := l.connect(poll)
		defer func() {
			for _, one := range links {
				unix.Close(one.fd)
			}
		}()
		runtime.GC() // now, and not on the server's core during the run
		r = l.drive(poll, links, span, rate, everyProject)
	})
	return r
}

func (l *load) drive(poll int, links []*link, span time.Duration, rate float64, everyProject bool) result {
	r := result{statuses: map[int]int{}, latencies: make(labtest.Samples, 0, int(rate*span.Seconds())+1)}
	free, events := make(chan *link, inFlight), make([]unix.EpollEvent, inFlight)
	for i := range inFlight {
		free <- links[i%len(links)]
	}
	began, sent := time.Now(), 0
	for {
		now := time.Since(began)
		isOver := now > span && (!everyProject || sent >= l.projects)
		if isOver && sent == r.answers {
			r.took = now
			return r
		}
		wait := time.Minute
		for !isOver && len(free) > 0 {
			due, project := now, sent%l.projects
			if rate > 0 {
				due = time.Duration(float64(sent) / rate * float64(time.Second))
			}
			if due > now {
				wait = due - now
				break
			}
			if !everyProject {
				project = rand.IntN(l.projects)
			}
			one := <-free
			one.out, one.due[one.asked%len(one.due)] = one.ask(one.out, project), due
			one.asked, sent = one.asked+1, sent+1
		}
		for _, one := range links {
			for len(one.out) > 0 {
				n, err := unix.Write(one.fd, one.out)
				l.must(err)
				one.out = one.out[:copy(one.out, one.out[n:])]
			}
		}
		for _, event := range events[:l.await(poll, events, wait)] {
			one := links[event.Fd]
			n, err := unix.Read(one.fd, one.in[len(one.in):cap(one.in)])
			if n <= 0 {
				l.must(fmt.Errorf("%s closed a connection: %w", l.address, err))
			}
			var rest []byte
			rest, one.out = one.hear(one.in[:len(one.in)+n], one.out, func(stream, status int) {
				r.statuses[status]++
				r.answers++
				free <- one
				if rate > 0 {
					r.latencies = append(r.latencies, (time.Since(began)-one.due[stream%len(one.due)]).Seconds()*1e6)
				}
			})
			one.in = one.in[:copy(one.in, rest)]
		}
	}
}

// await waits by ppoll, which unlike epoll_wait takes less than a millisecond.
func (l *load) await(poll int, events []unix.EpollEvent, wait time.Duration) int {
	ready, _ := unix.EpollWait(poll, events, 0) // an interrupted call has no events
	if ready <= 0 {
		ready, _ = unix.Ppoll([]unix.PollFd{{Fd: int32(poll), Events: unix.POLLIN}}, new(unix.NsecToTimespec(int64(wait))), nil)
		if ready == 0 && wait == time.Minute {
			l.t.Fatalf("%s has stopped answering", l.address)
		}
		ready, _ = unix.EpollWait(poll, events, 0)
	}
	return max(ready, 0)
}
