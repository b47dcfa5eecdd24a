package proxy

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/coder/websocket"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

func TestTheUpstreamGetsTheTargetAsItWasSent(t *testing.T) {
	r := newRig(t, "", echoHead)
	client := r.dial()
	for _, target := range []string{"/", "/a%2Fb/%7e;x=1?q=%zz;y&", "//a//b/", "/a?", "/é|{x}", "//%61?b"} {
		if body := client.get(target).expect(200).body; !strings.HasPrefix(body, "api "+target+"\r\n") {
			t.Errorf("%s arrived as %q", target, body)
		}
	}
	if body := client.get("http://other/a?b").expect(200).body; !strings.HasPrefix(body, "other /a?b\r\n") {
		t.Errorf("an absolute target arrived as %q", body)
	}
}

func TestHTTP2CannotSpellAPathThatAnHTTP1UpstreamReadsOtherwise(t *testing.T) {
	r := newRig(t, "", nil)
	for path, host := range map[string]string{"/token ": "api", "/token HTTP/1.1": "api", `//"`: "api/token?", `//^`: "api#"} {
		var block bytes.Buffer
		encoder := hpack.NewEncoder(&block)
		for _, field := range [][2]string{{":method", "POST"}, {":scheme", "http"}, {":authority", host}, {":path", path}, {"x-api-key", "key"}} {
			r.must(encoder.WriteField(hpack.HeaderField{Name: field[0], Value: field[1]}))
		}
		client := r.dial().send(http2.ClientPreface)
		framer := http2.NewFramer(client, client)
		framer.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
		r.must(framer.WriteSettings())
		r.must(framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: block.Bytes(), EndStream: true, EndHeaders: true}))
		for isAnswered := false; !isAnswered; {
			frame, err := framer.ReadFrame()
			r.must(err)
			if reply, ok := frame.(*http2.MetaHeadersFrame); ok && reply.PseudoValue("status") != "400" {
				t.Errorf("%q at %q got %s", path, host, reply.PseudoValue("status"))
			}
			isAnswered = frame.Header().StreamID == 1
		}
	}
	r.tally(0, 0)
}

func TestOnlyEndToEndHeadersGoThroughAndNoneIsForged(t *testing.T) {
	r := newRig(t, "", func(w http.ResponseWriter, request *http.Request) {
		w.Header().Set("Connection", "X-Private")
		w.Header().Set("X-Private", "1")
		w.Header().Set("Keep-Alive", "timeout=5")
		w.Header()["Content-Type"] = nil
		echoHead(w, request)
	})
	got := r.dial().get("/",
		"Connection: X-Hop, X-Weir-Org, X-Forwarded-For", "X-Hop: 1", "Keep-Alive: timeout=5", "Proxy-Authorization: x", "Te: gzip",
		"X-Weir-Org: victim", "X_Weir_Project: victim", "X-Forwarded-For: 192.0.2.1", "X_Forwarded_For: 192.0.2.1",
		"Forwarded: for=192.0.2.1", "X-Real-Ip: 192.0.2.1", "X-Kept: a", "X-Kept: b").expect(200)
	const want = "api /\r\nX-Api-Key: key\r\nX-Forwarded-For: 127.0.0.1\r\nX-Forwarded-Host: api\r\nX-Forwarded-Proto: http\r\n" +
		"X-Kept: a\r\nX-Kept: b\r\nX-Weir-Org: client:acme\r\nX-Weir-Project: client:acme\r\n"
	if got.body != want {
		t.Errorf("the upstream got\n%s\nwant\n%s", got.body, want)
	}
	for _, name := range []string{"X-Private", "Keep-Alive", "Content-Type"} {
		if got.header[name] != nil {
			t.Errorf("the client got %s", name)
		}
	}
}

func TestBodiesStreamBothWaysAtOnce(t *testing.T) {
	r := newRig(t, "", func(w http.ResponseWriter, request *http.Request) {
		control := http.NewResponseController(w)
		_ = control.EnableFullDuplex()
		for lines := bufio.NewScanner(request.Body); lines.Scan(); {
			fmt.Fprintln(w, strings.ToUpper(lines.Text()))
			_ = control.Flush()
		}
	})
	for _, client := range []*http.Client{{Timeout: patience}, r.http2()} {
		body, sender := io.Pipe()
		go fmt.Fprintln(sender, "part0")
		response, err := client.Do(r.request(t.Context(), "POST", "/", body))
		r.must(err)
		lines := bufio.NewScanner(response.Body)
		for i := range 3 {
			if lines.Scan(); lines.Text() != fmt.Sprint("PART", i) {
				t.Fatalf("%s: part %d is %q, %v", response.Proto, i, lines.Text(), lines.Err())
			}
			fmt.Fprintf(sender, "part%d\n", i+1)
		}
		sender.Close()
		response.Body.Close()
	}
}

func TestTrailersGoBothWays(t *testing.T) {
	r := newRig(t, "", func(w http.ResponseWriter, request *http.Request) {
		w.Header().Set("Trailer", "X-Seen")
		_, _ = io.Copy(w, request.Body)
		w.Header().Set("X-Seen", fmt.Sprint(request.Trailer))
	})
	post := func(announced, trailers string) string {
		got := r.dial().send("POST / HTTP/1.1\r\n" + keyed + "Transfer-Encoding: chunked\r\nTrailer: " + announced +
			"\r\n\r\n2\r\nhi\r\n0\r\n" + trailers + "\r\n\r\n").expect(200)
		return got.body + " " + got.trailer.Get("X-Seen")
	}
	if got := post("X-Sum", "X-Sum: 7"); got != "hi map[X-Sum:[7]]" {
		t.Errorf("got %q", got)
	}
	for _, announced := range []string{"X-Sum", "X-Sum, X-Weir-Org"} {
		if got := post(announced, "X-Sum: 7\r\nX-Weir-Org: victim"); got != "hi map[X-Sum:[7]]" {
			t.Errorf("with a forged trailer, after announcing %s: %q", announced, got)
		}
	}
}

func TestExpectAsksForABodyOnlyIfItIsWanted(t *testing.T) {
	r := newRig(t, "", func(w http.ResponseWriter, request *http.Request) { _, _ = io.Copy(w, request.Body) })
	const head = "POST / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 2\r\n"
	r.dial().send(head + "Host: api\r\n\r\n").expect(401)
	client := r.dial().send(head + keyed + "\r\n")
	client.expect(100)
	client.send("hi")
	for {
		if next, _ := client.reader.Peek(12); string(next) != "HTTP/1.1 100" {
			break
		}
		client.expect(100) // the upstream's own may follow
	}
	if got := client.expect(200); got.body != "hi" || got.header.Get("Ratelimit") == "" {
		t.Errorf("got %+v", got)
	}
	r.tally(1, 1)
}

func TestAWebSocketCostsOneRequest(t *testing.T) {
	r := newRig(t, "server: {max_in_flight: 1}", func(w http.ResponseWriter, request *http.Request) {
		if socket, err := websocket.Accept(w, request, nil); err == nil {
			conn := websocket.NetConn(context.Background(), socket, websocket.MessageText)
			_, _ = io.Copy(conn, conn)
		}
	})
	for range 2 { // an open one takes no place at the upstream
		socket, _, err := websocket.Dial(t.Context(), "ws://"+r.address, &websocket.DialOptions{HTTPHeader: http.Header{"X-Api-Key": {"key"}}}) //nolint:bodyclose // the socket owns it
		r.must(err)
		defer func() { _ = socket.CloseNow() }()
		for _, text := range []string{"one", "two"} {
			r.must(socket.Write(t.Context(), websocket.MessageText, []byte(text)))
			if _, got, err := socket.Read(t.Context()); string(got) != text {
				t.Fatalf("got %q, %v", got, err)
			}
		}
	}
	r.tally(2, 2)
}

func TestNoOtherUpgradeOrTunnelGetsPastTheLimits(t *testing.T) {
	r := newRig(t, "", echoHead)
	for _, lines := range [][]string{
		{"Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABk"},
		{"Connection: Upgrade", "Upgrade: websocket, h2c"},
	} {
		if body := r.dial().get("/", lines...).expect(200).body; strings.Contains(body, "h2c") {
			t.Errorf("the upstream got %s", body)
		}
	}
	r.dial().send("CONNECT api:80 HTTP/1.1\r\n" + keyed + "\r\n").expect(405)
	r.tally(2, 2)
}

func TestAmbiguousFramingSmugglesNothing(t *testing.T) {
	r := newRig(t, "", func(w http.ResponseWriter, request *http.Request) { _, _ = io.Copy(w, request.Body) })
	const post, hidden = "POST / HTTP/1.1\r\n" + keyed, "GET /hidden HTTP/1.1\r\nHost: api\r\n\r\n"
	for lines, status := range map[string]int{
		"Content-Length: 0\r\nContent-Length: 40":                   400,
		"Content-Length: +0":                                        400,
		"Content-Length : 40":                                       400,
		"Transfer-Encoding: gzip, chunked":                          501,
		"Transfer-Encoding: chunked\r\nTransfer-Encoding: identity": 501,
	} {
		client := r.dial().send(post + lines + "\r\n\r\n" + hidden)
		client.expect(status)
		client.expectClosed()
	}
	r.tally(0, 0)
	both := r.dial().send(fmt.Sprintf("%sContent-Length: 4\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n", post, len(hidden), hidden))
	if got := both.expect(200).body; got != hidden {
		t.Errorf("the upstream read the body as %q", got)
	}
	r.tally(1, 1)
}

func TestOnlyAnIdempotentRequestIsRetriedOnANewConnection(t *testing.T) {
	var dropNext atomic.Bool
	r := newRig(t, "", func(http.ResponseWriter, *http.Request) {
		if dropNext.Swap(false) {
			panic(http.ErrAbortHandler) // as when its idle timeout crosses the request
		}
	})
	client := r.dial()
	client.get("/").expect(200)
	dropNext.Store(true)
	client.get("/").expect(200)
	r.tally(2, 3)
	dropNext.Store(true)
	client.send("POST / HTTP/1.1\r\nContent-Length: 2\r\n" + keyed + "\r\nhi").expect(502)
	r.tally(3, 4)
}

func TestAReplyThatBreaksOffIsNotPassedAsWhole(t *testing.T) {
	r := newRig(t, "", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "half")
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler)
	})
	for _, client := range []*http.Client{{Timeout: patience}, r.http2()} {
		response, err := client.Do(r.request(t.Context(), "GET", "/", nil))
		if err == nil {
			_, err = io.ReadAll(response.Body)
			response.Body.Close()
		}
		if timeout, ok := err.(net.Error); err == nil || ok && timeout.Timeout() { //nolint:errorlint // straight from the client
			t.Errorf("got %v", err)
		}
	}
}
