package proxy

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
)

func TestWhatIsTooLargeIsRefusedBeforeItIsCharged(t *testing.T) {
	r := newRig(t, "server: {max_header: 4KiB, max_body: 100KiB}", nil)
	r.dial().get("/", "X-Large: "+strings.Repeat("a", 9000)).expect(431)
	r.dial().send("POST / HTTP/1.1\r\n" + keyed + "Content-Length: 1000000000\r\n\r\n").expect(413)
	r.dial().askToken("client_id=" + strings.Repeat("a", 70_000)).expect(400)
	r.tally(0, 0)
}

func TestABodyOfUnknownLengthIsCutAtTheBound(t *testing.T) {
	r := newRig(t, "server: {max_body: 10}", hang)
	client := r.dial().send("POST / HTTP/1.1\r\n" + keyed + "Transfer-Encoding: chunked\r\n\r\nb\r\n0123456789a\r\n")
	if got := client.expect(413); got.header.Get("Connection") != "close" {
		t.Errorf("got %+v", got)
	}
}

func TestSlowClientsAreLetGo(t *testing.T) {
	r := newRig(t, "server: {header_timeout: 50ms}", nil)
	r.dial().expectClosed()
	r.dial().send("GET / HTTP/1.1\r\n").expectClosed()

	r = newRig(t, "server: {idle_timeout: 50ms}", nil)
	idle := r.dial().get("/")
	idle.expect(200)
	idle.expectClosed()

	r = newRig(t, "server: {stall_timeout: 300ms}", hang)
	for head, status := range map[string]int{
		"POST / HTTP/1.1\r\n" + keyed: 408, "POST /token HTTP/1.1\r\nHost: api\r\n": 408, "POST / HTTP/1.1\r\nHost: api\r\n": 401,
	} {
		stalled := r.dial().send(head + "Content-Length: 10\r\n\r\nhalf")
		stalled.expect(status)
		stalled.expectClosed()
	}
	r.counted(bodyStalled)
}

func TestAClientThatStopsReadingFreesTheUpstream(t *testing.T) {
	var freed atomic.Int64
	r := newRig(t, "server: {stall_timeout: 1s}", func(w http.ResponseWriter, _ *http.Request) {
		defer freed.Add(1)
		for chunk, err := make([]byte, 64<<10), error(nil); err == nil; {
			_, err = w.Write(chunk)
		}
	})
	r.dial().get("/")
	r.eventually("the HTTP/1 reply is given up", func() bool { return freed.Load() == 1 })
	client := r.http2()
	client.Timeout = 0
	response, err := client.Do(r.request(t.Context(), "GET", "/", nil))
	r.must(err)
	defer response.Body.Close()
	r.eventually("the HTTP/2 reply is given up", func() bool { return freed.Load() == 2 })
}

func TestConnectionsAreBoundedForEachAddressAndInAll(t *testing.T) {
	r := newRig(t, "server: {max_address_connections: 2, max_connections: 6}\naddresses: {trusted_proxies: [127.0.0.9]}", nil)
	var open []*wire
	for _, source := range []string{"127.0.0.2", "127.0.0.2", "127.0.0.9", "127.0.0.9", "127.0.0.9"} {
		open = append(open, r.dialFrom(source).get("/"))
		open[len(open)-1].expect(200)
	}
	r.dialFrom("127.0.0.2").expectClosed()
	r.counted(addressConnections)
	r.dialFrom("127.0.0.3").get("/").expect(200)
	r.dialFrom("127.0.0.4").expectClosed()
	r.counted(allConnections)
	open[0].Close()
	r.eventually("the place is free again", func() bool {
		_, err := r.dialFrom("127.0.0.2").get("/").reader.Peek(1)
		return err == nil
	})
}

func TestADeadOrSlowUpstreamPilesNothingUp(t *testing.T) {
	r := newRig(t, "", nil)
	r.upstream.Close()
	r.dial().get("/").expect(502)
	r.counted(upstreamDown)

	r = newRig(t, "server: {upstream_timeout: 50ms}", hang)
	r.dial().get("/").expect(504)
	r.counted(upstreamSlow)

	r = newRig(t, "server: {max_in_flight: 3}", hang)
	waiting := []*wire{r.dial().get("/"), r.dial().get("/"), r.dial().get("/")}
	r.eventually("three wait", func() bool { return r.reached.Load() == 3 })
	r.dial().get("/").expect(503)
	r.tally(3, 3)
	for _, client := range waiting {
		client.Close()
	}
	r.eventually("their places are free", func() bool { return r.proxy.Upstreams().all[0].inFlight.Load() == 0 })
}

func TestAnUpstreamThatStopsHalfWayGives504(t *testing.T) {
	r := newRig(t, "server: {upstream_timeout: 300ms}", func(w http.ResponseWriter, request *http.Request) {
		if request.URL.Path == "/token" {
			_ = http.NewResponseController(w).Flush()
		}
		<-t.Context().Done()
	})
	r.dial().askToken("client_id=web").expect(504)
	uploader := r.dial()
	go uploader.send("POST / HTTP/1.1\r\n" + keyed + "Content-Length: 50000000\r\n\r\n" + strings.Repeat("x", 50_000_000))
	uploader.expect(504)
	r.eventually("its place is free", func() bool { return r.proxy.Upstreams().all[0].inFlight.Load() == 0 })
}

func TestSlowSendersTakeNoPlaceAtTheUpstream(t *testing.T) {
	r := newRig(t, "server: {max_in_flight: 1}", func(w http.ResponseWriter, request *http.Request) { _, _ = io.Copy(w, request.Body) })
	var senders []*wire
	for i := range int64(3) {
		senders = append(senders, r.dial().send("POST / HTTP/1.1\r\n"+keyed+"Transfer-Encoding: chunked\r\n\r\n"))
		r.eventually("it waits for its client", func() bool {
			return r.reached.Load() == i+1 && r.proxy.Upstreams().all[0].inFlight.Load() == 0
		})
	}
	r.dial().get("/").expect(200)
	for _, sender := range senders {
		sender.send("2\r\nhi\r\n0\r\n\r\n").expect(200)
	}
}

func TestShadowModeLiftsTheBoundsThatOrdinaryTrafficCouldMeet(t *testing.T) {
	r := newRig(t, "  shadow: true\nserver: {max_body: 1, max_address_connections: 1}", nil)
	for range 3 {
		r.dial().send("POST / HTTP/1.1\r\nHost: api\r\nContent-Length: 2\r\n\r\nhi").expect(200)
	}
}

func TestCancellingStreamsGainsNothing(t *testing.T) {
	arrived := make(chan struct{}, 200)
	r := newRig(t, "limits: {daily: {by: [org], quota: {max: 20, per: day}}}", func(w http.ResponseWriter, request *http.Request) {
		arrived <- struct{}{}
		hang(w, request)
	})
	client, throttled := r.http2(), 0
	for range 50 {
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			select {
			case <-arrived:
				cancel()
			case <-ctx.Done():
			}
		}()
		if response, err := client.Do(r.request(ctx, "GET", "/", nil)); err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusTooManyRequests {
			throttled++
		}
		cancel()
	}
	if r.tally(20, 20); throttled != 30 {
		t.Errorf("%d were throttled", throttled)
	}
	r.eventually("the upstream hears of it", func() bool { return r.proxy.Upstreams().all[0].inFlight.Load() == 0 })
}

func TestOneConnectionsStreamsCountAsTheAddresssRequests(t *testing.T) {
	r := newRig(t, "server: {max_address_connections: 4}", hang)
	client, statuses := r.http2(), make(chan int, 10)
	for range 10 {
		go func() {
			if response, err := client.Do(r.request(t.Context(), "GET", "/", nil)); err == nil && response.Body.Close() == nil {
				statuses <- response.StatusCode
			}
		}()
	}
	r.eventually("all are decided", func() bool { return len(statuses) == 6 && r.reached.Load() == 4 })
	if r.tally(4, 4); <-statuses != http.StatusServiceUnavailable {
		t.Error("the refusal is not a 503")
	}
}

func TestPipeliningGainsNothing(t *testing.T) {
	r := newRig(t, "", nil)
	client := r.dial().send(strings.Repeat("GET / HTTP/1.1\r\n"+keyed+"\r\n", 120) + strings.Repeat("POST /token HTTP/1.1\r\nHost: api\r\n\r\n", 20))
	for _, run := range [][2]int{{100, 200}, {20, 429}, {14, 200}, {6, 403}} {
		for range run[0] {
			client.expect(run[1])
		}
	}
	r.tally(100, 114)
}

func TestAStopFinishesWhatIsInFlight(t *testing.T) {
	proceed := make(chan struct{})
	r := newRig(t, "", func(http.ResponseWriter, *http.Request) { <-proceed })
	client := r.dial().get("/")
	r.eventually("it is in flight", func() bool { return r.reached.Load() == 1 })
	stopped := make(chan error)
	go func() { stopped <- r.server.Shutdown(t.Context()) }()
	<-r.server.stopped
	close(proceed)
	if got := client.expect(200); got.header.Get("Connection") != "close" {
		t.Errorf("the client is not told to reconnect: %v", got.header)
	}
	r.must(<-stopped)
}
