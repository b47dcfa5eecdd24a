package proxy

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"sync"
)

// inline sends a small request to a plain HTTP/1 upstream in one write, and reads the reply, all on the caller's
// goroutine. http.Transport hands each request to two others, which a stream needs; it still gets those.
type inline struct {
	pool
	streams *http.Transport
}

var requestBuffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// RoundTrip implements http.RoundTripper.
func (t *inline) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.ContentLength < 0 || r.ContentLength > smallBody || r.Header["Upgrade"] != nil || r.Header["Expect"] != nil {
		return t.streams.RoundTrip(r)
	}
	text := requestBuffers.Get().(*bytes.Buffer)
	defer requestBuffers.Put(text)
	text.Reset()
	if err := r.Write(text); err != nil {
		return nil, err
	}
	if used := t.take(); used != nil {
		// The upstream may have closed it just as the request left.
		reply, err := t.exchange(used, r, text.Bytes())
		if err == nil || used.source.N < maxReplyHead || !isRepeatable(r) || r.Context().Err() != nil {
			return reply, err
		}
	}
	fresh, err := t.open(r.Context())
	if err != nil {
		return nil, err
	}
	return t.exchange(fresh, r, text.Bytes())
}

func isRepeatable(r *http.Request) bool {
	return r.ContentLength == 0 && (r.Method == http.MethodGet || r.Method == http.MethodHead || r.Method == http.MethodOptions)
}

func (t *inline) exchange(to *link, r *http.Request, text []byte) (*http.Response, error) {
	body := &replyBody{pool: &t.pool, link: to, unwatch: context.AfterFunc(r.Context(), to.close)}
	reply, err := to.ask(r, text)
	if err != nil {
		body.release(false)
		return nil, err
	}
	if reply.Body == http.NoBody {
		body.release(!reply.Close)
	} else {
		body.source, body.isLast, reply.Body = reply.Body, reply.Close, body
	}
	return reply, nil
}

func (l *link) ask(r *http.Request, text []byte) (*http.Response, error) {
	l.source.N = maxReplyHead
	if _, err := l.conn.Write(text); err != nil {
		return nil, err
	}
	for {
		reply, err := http.ReadResponse(l.reader, r)
		switch {
		case err != nil:
			return nil, err
		case reply.StatusCode >= http.StatusOK:
			l.source.N = math.MaxInt64
			return reply, nil
		case reply.StatusCode == http.StatusSwitchingProtocols || reply.StatusCode < http.StatusContinue:
			return nil, errors.New("it answered " + reply.Status)
		}
		// ReverseProxy passes an interim reply on through this hook.
		if err := httptrace.ContextClientTrace(r.Context()).Got1xxResponse(reply.StatusCode, textproto.MIMEHeader(reply.Header)); err != nil {
			return nil, err
		}
	}
}

// replyBody returns its connection to the pool once it has been read to the end.
type replyBody struct {
	source  io.Reader
	isLast  bool // on its connection
	pool    *pool
	link    *link // nil once released
	unwatch func() bool
	err     error
}

func (b *replyBody) Read(into []byte) (n int, _ error) {
	if b.err == nil {
		if n, b.err = b.source.Read(into); b.err != nil {
			b.release(errors.Is(b.err, io.EOF) && !b.isLast)
		}
	}
	return n, b.err
}

func (b *replyBody) Close() error {
	b.err = http.ErrBodyReadAfterClose
	b.release(false)
	return nil
}

func (b *replyBody) release(isReusable bool) {
	switch {
	case b.link == nil:
	case b.unwatch() && isReusable:
		b.pool.put(b.link)
	default:
		b.link.close()
	}
	b.link = nil
}
