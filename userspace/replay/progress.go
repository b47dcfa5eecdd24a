package replay

import (
	"fmt"
	"io"
	"time"

	"weir/userspace/console"
)

// Progress tells how far a replay has come. One that ends soon shows nothing.
type Progress struct {
	out      io.Writer
	terminal bool
	replay   *Replay
	started  time.Time
	shown    time.Time
	onScreen bool
}

// NewProgress returns a Progress that redraws one line of a terminal, or else adds a line now and then.
func NewProgress(of *Replay, out io.Writer, terminal bool) *Progress {
	now := time.Now()
	return &Progress{out: out, terminal: terminal, replay: of, started: now, shown: now}
}

// Show takes the bytes read, and their total, or 0 if that is unknown.
func (p *Progress) Show(done, total int64) {
	every := 5 * time.Second
	if p.terminal {
		every = 200 * time.Millisecond
	}
	now, requests := time.Now(), p.replay.Requests
	if now.Sub(p.shown) < every || requests == 0 {
		return
	}
	p.shown = now
	elapsed := now.Sub(p.started)
	text := fmt.Sprintf("%s requests, %s/s, at %s", console.Count(requests),
		console.Count(int64(float64(requests)/elapsed.Seconds())), p.replay.Now.Time().Format(time.DateTime))
	if total >= done && done > 0 {
		left := time.Duration(float64(elapsed) * float64(total-done) / float64(done))
		text = fmt.Sprintf("%d%%: %s, %s left", 100*done/total, text, console.Span(left))
	}
	if p.Clear(); !p.terminal {
		text += "\n"
	}
	fmt.Fprint(p.out, text)
	p.onScreen = p.terminal
}

// Clear takes the line off a terminal, to make way for other output.
func (p *Progress) Clear() {
	if p.onScreen {
		fmt.Fprint(p.out, "\r\x1b[K")
		p.onScreen = false
	}
}
