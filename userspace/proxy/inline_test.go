package proxy

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

// say answers with exactly these bytes, and keeps the connection open until the proxy closes it.
func say(text string, closed *atomic.Int64) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		_, _ = io.WriteString(conn, text)
		_, _ = io.Copy(io.Discard, conn)
		closed.Add(1)
	}
}

func TestNoClientGetsWhatIsLeftOfAnothersReply(t *testing.T) {
	const reply = "HTTP/1.1 200 OK\r\nContent-Length: 4\r\n"
	for _, text := range []string{reply + "\r\nmine" + reply + "\r\nleft", reply + "Connection: close\r\n\r\nmine"} {
		r := newRig(t, "", say(text, new(atomic.Int64)))
		for range 3 {
			if got := r.dial().get("/").expect(200).body; got != "mine" {
				t.Errorf("got %q", got)
			}
		}
		r.tally(3, 3)
	}
}

func TestAReplyThatIsNotHTTPGives502(t *testing.T) {
	for _, text := range []string{
		"hello\r\n", "HTTP/1.1 099 Odd\r\n\r\n", "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n",
		"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab", "HTTP/1.1 200 OK\r\nX: " + strings.Repeat("x", maxReplyHead),
	} {
		var closed atomic.Int64
		r := newRig(t, "", say(text, &closed))
		r.dial().get("/").expect(502)
		r.eventually("the connection is closed", func() bool { return closed.Load() == 1 })
	}
}

func TestInterimRepliesPassAndAnIdleConnectionEnds(t *testing.T) {
	var closed atomic.Int64
	r := newRig(t, "", say("HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 204 No Content\r\n\r\n", &closed))
	client := r.dial().get("/")
	if hint, got := client.expect(103), client.expect(204); hint.header.Get("Link") != "</a>" || got.header.Get("Ratelimit") == "" {
		t.Errorf("got %v, then %v", hint, got)
	}
	r.eventually("the idle connection is closed", func() bool { return closed.Load() == 1 })
}

func TestAPostIsNotSentOnAConnectionThatTheUpstreamHasClosed(t *testing.T) {
	r := newRig(t, "", nil)
	client := r.dial()
	for range 20 {
		client.send("POST / HTTP/1.1\r\nContent-Length: 2\r\n" + keyed + "\r\nhi").expect(200)
		r.upstream.CloseClientConnections()
		idle := &r.proxy.Upstreams().all[0].sender.(*inline).pool
		r.eventually("the close has arrived", func() bool {
			idle.mu.Lock()
			defer idle.mu.Unlock()
			return len(idle.idle) == 0 || !idle.idle[0].isSilent()
		})
	}
	r.tally(20, 20)
}

func TestEachReplyReachesItsOwnClientWhileOthersHangUp(t *testing.T) {
	r := newRig(t, "limits: {}", func(w http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		_, _ = w.Write(body)
	})
	var clients sync.WaitGroup
	for seed := range uint64(8) {
		clients.Go(func() {
			random, client := rand.New(rand.NewPCG(seed, 0)), &http.Client{Transport: new(http.Transport), Timeout: patience}
			for i := range 60 {
				sent := strings.Repeat(fmt.Sprintf("%d.%02d ", seed, i), random.IntN(smallBody/4))
				response, err := client.Do(r.request(t.Context(), "POST", "/", strings.NewReader(sent)))
				if err != nil {
					t.Error(err)
					return
				}
				if random.IntN(4) > 0 {
					if got, err := io.ReadAll(response.Body); string(got) != sent {
						t.Errorf("%.20q was answered %.20q, %v", sent, got, err)
					}
				}
				response.Body.Close()
			}
		})
	}
	clients.Wait()
}
