package proxy

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"syscall"
	"time"
)

// pool keeps an upstream's idle connections, the latest last.
type pool struct {
	dial func(context.Context) (net.Conn, error)

	mu        sync.Mutex
	idle      []*link
	untouched int // of the first ones, since the last sweep
	isSwept   bool
}

// link is a connection to an upstream.
type link struct {
	conn   net.Conn
	socket syscall.RawConn
	source io.LimitedReader
	reader *bufio.Reader
}

func (l *link) close() { l.conn.Close() }

// isSilent is false once the upstream has closed the connection, or sent bytes that would pass for the next reply.
func (l *link) isSilent() bool {
	var heard error
	err := l.socket.Control(func(fd uintptr) { _, heard = syscall.Read(int(fd), make([]byte, 1)) })
	return err == nil && errors.Is(heard, syscall.EAGAIN) && l.reader.Buffered() == 0
}

func (p *pool) open(ctx context.Context) (*link, error) {
	conn, err := p.dial(ctx)
	if err != nil {
		return nil, err
	}
	l := &link{conn: conn, source: io.LimitedReader{R: conn}}
	l.reader = bufio.NewReader(&l.source)
	l.socket, _ = conn.(syscall.Conn).SyscallConn() // fails only for a nil connection
	return l, nil
}

// take returns an idle connection, or nil.
func (p *pool) take() *link {
	for {
		p.mu.Lock()
		last := len(p.idle) - 1
		if last < 0 {
			p.mu.Unlock()
			return nil
		}
		l := p.idle[last]
		p.idle, p.untouched = p.idle[:last], min(p.untouched, last)
		p.mu.Unlock()
		if l.isSilent() {
			return l
		}
		l.close()
	}
}

func (p *pool) put(l *link) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.idle = append(p.idle, l); !p.isSwept {
		p.isSwept, p.untouched = true, 1
		time.AfterFunc(idleUpstream/2, p.sweep)
	}
}

func (p *pool) sweep() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, l := range p.idle[:p.untouched] {
		l.close()
	}
	p.idle = slices.Delete(p.idle, 0, p.untouched)
	if p.untouched, p.isSwept = len(p.idle), len(p.idle) > 0; p.isSwept {
		time.AfterFunc(idleUpstream/2, p.sweep)
	}
}
