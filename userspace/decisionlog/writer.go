package decisionlog

import (
	"bytes"
	"fmt"
	"time"

	"golang.org/x/time/rate"
)

var newline = []byte("\n")

// writer is the state of the one goroutine that touches the file.
type writer struct {
	*Log
	batch     []byte
	confessed int64 // lost lines that the file tells of
	warning   rate.Sometimes
}

func (l *Log) write() {
	defer close(l.stopped)
	defer l.file.close()
	w := writer{Log: l, warning: rate.Sometimes{Interval: 30 * time.Second}}
	ticker := time.NewTicker(flushEvery)
	defer ticker.Stop()
	for {
		select {
		case <-l.stop:
			w.flush()
			return
		case <-ticker.C:
		case <-l.wake:
		}
		w.flush()
	}
}

func (w *writer) flush() {
	reopened, err := w.file.follow()
	if reopened {
		w.recordOrders(true) // so that the new file can be replayed alone
	}
	w.deciding.Lock()
	w.mu.Lock()
	w.batch, w.pending = w.pending, w.batch[:0]
	size, lost := len(w.batch), w.Lost()
	if lost > w.confessed {
		w.batch = fmt.Appendf(w.appendTime(w.batch, w.options.Now()), `,"lost_lines":%d}`+"\n", lost-w.confessed)
	}
	w.mu.Unlock()
	w.deciding.Unlock()
	if len(w.batch) == 0 {
		return
	}
	lines, kept := int64(bytes.Count(w.batch[:size], newline)), int64(0)
	if err == nil {
		var n int
		n, err = w.file.append(w.batch)
		kept = min(int64(bytes.Count(w.batch[:n], newline)), lines)
	}
	w.written.Add(kept)
	w.lost.Add(lines - kept)
	if err != nil || lost > w.confessed {
		w.warning.Do(func() { w.warn(err) })
	}
	if err == nil {
		w.confessed = lost
	}
}

func (w *writer) warn(err error) {
	cause := "it is written too slowly"
	if err != nil {
		cause = err.Error()
	}
	w.options.Log.Error("the decision log is losing lines; requests go on", "path", w.file.path, "lost", w.Lost(), "cause", cause)
}
