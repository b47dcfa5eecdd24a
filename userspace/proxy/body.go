package proxy

import (
	"errors"
	"io"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"weir/userspace/gate"
	"weir/userspace/policy"
)

const (
	// Bodies that are read before a decision, and so for anyone, share maxBuffered once they pass smallBody.
	smallBody   = 16 << 10
	maxBuffered = 256 << 20
)

var (
	errNoRoom       = errors.New("too many large requests are being read; try again shortly")
	errBodyNotWhole = errors.New("the request's body did not arrive whole and in time")
)

// requestBody bounds a body's size and its pauses. The gate may read it whole first; the upstream still gets every byte.
type requestBody struct {
	source   io.Reader
	control  *http.ResponseController
	stall    time.Duration
	length   int64 // -1 if unknown
	buffered *atomic.Int64
	held     int64
	unsent   []byte
	ended    atomic.Bool
	// The server fills the one when the body ends. Only the names that the other already has go on to the upstream.
	gotTrailer, sentTrailer http.Header
	wait                    *upstreamWait // once it is forwarded
	wasCrowdedOut           bool

	// The transport may go on reading after the handler has returned, when the response must not be touched.
	mu       sync.Mutex
	finished bool
	err      error
}

func newRequestBody(x *exchange, rules *policy.Policy) *requestBody {
	b := &requestBody{
		source: http.MaxBytesReader(nil, x.r.Body, bodyBound(rules)), control: http.NewResponseController(x.w),
		stall: rules.Server.StallTimeout.Std(), length: x.r.ContentLength, buffered: &x.buffered,
	}
	// This first deadline covers all of ReadAll, and net/http's draining of a refused request.
	b.setDeadline(time.Now().Add(b.stall))
	return b
}

func (b *requestBody) setDeadline(deadline time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	// Past the body's end, a deadline would hit net/http's watch for a closed connection and cancel the request.
	if !b.finished && (!b.ended.Load() || deadline.IsZero()) {
		_ = b.control.SetReadDeadline(deadline) // fails only on a closed connection
	}
}

func (b *requestBody) readSource(into []byte) (int, error) {
	n, err := b.source.Read(into)
	if errors.Is(err, io.EOF) {
		for name := range b.sentTrailer {
			b.sentTrailer[name] = b.gotTrailer[name]
		}
		b.ended.Store(true)
		b.setDeadline(time.Time{})
	} else if err != nil {
		b.mu.Lock()
		b.err = err
		b.mu.Unlock()
	}
	return n, err
}

// ReadAll implements gate.Body, also for a nil body.
func (b *requestBody) ReadAll(most int) ([]byte, error) {
	if b == nil {
		return nil, nil
	}
	if b.length > int64(most) {
		return nil, gate.ErrBodyTooLarge
	}
	for !b.ended.Load() {
		if len(b.unsent) == cap(b.unsent) {
			// Memory follows the bytes that have come, not the length that was promised.
			if b.unsent = slices.Grow(b.unsent, max(512, len(b.unsent))); cap(b.unsent) > smallBody {
				more := int64(cap(b.unsent)) - b.held
				if b.held += more; b.buffered.Add(more) > maxBuffered {
					b.wasCrowdedOut = true
					return nil, errNoRoom
				}
			}
		}
		n, err := b.readSource(b.unsent[len(b.unsent):cap(b.unsent)])
		b.unsent = b.unsent[:len(b.unsent)+n]
		if len(b.unsent) > most || errors.As(err, new(*http.MaxBytesError)) {
			return nil, gate.ErrBodyTooLarge
		}
		if err != nil && !b.ended.Load() {
			return nil, errBodyNotWhole
		}
	}
	return b.unsent, nil
}

func (b *requestBody) Read(into []byte) (int, error) {
	if len(b.unsent) > 0 {
		n := copy(into, b.unsent)
		b.unsent = b.unsent[n:]
		return n, nil
	}
	if b.ended.Load() {
		return 0, io.EOF
	}
	// The deadline runs only while weir waits for the client, not while the upstream is slow to take the bytes.
	b.setDeadline(time.Now().Add(b.stall))
	b.wait.pause()
	n, err := b.readSource(into)
	b.wait.resume()
	if err == nil {
		b.setDeadline(time.Time{})
	}
	return n, err
}

// Close leaves the source to the server, which owns it.
func (b *requestBody) Close() error { return nil }

// failure returns what went wrong on the client's side, if anything; b may be nil.
func (b *requestBody) failure() error {
	if b == nil {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.err
}

func (b *requestBody) finish() {
	if b.failure() == nil {
		b.setDeadline(time.Now().Add(b.stall))
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.finished = true
	b.buffered.Add(-b.held)
}

// stallWriter ends an HTTP/2 stream whose client stops taking the reply. Its connection may be healthy, so the
// kernel's timeout, which serves HTTP/1, would never notice.
type stallWriter struct {
	http.ResponseWriter
	control *http.ResponseController
	stall   time.Duration
}

func (w *stallWriter) arm()    { _ = w.control.SetWriteDeadline(time.Now().Add(w.stall)) }
func (w *stallWriter) disarm() { _ = w.control.SetWriteDeadline(time.Time{}) }

func (w *stallWriter) Write(data []byte) (int, error) {
	w.arm()
	defer w.disarm()
	return w.ResponseWriter.Write(data)
}

func (w *stallWriter) FlushError() error {
	w.arm()
	defer w.disarm()
	return w.control.Flush()
}

func (w *stallWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
