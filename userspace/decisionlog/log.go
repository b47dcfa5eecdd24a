// Package decisionlog writes every decision to a file that `weir replay` reads. Requests never wait for the disk.
package decisionlog

import (
	"encoding/json"
	"log/slog"
	"reflect"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"weir/userspace/address"
	"weir/userspace/clock"
	"weir/userspace/engine"
	"weir/userspace/gate"
	"weir/userspace/orders"
	"weir/userspace/store"
	"weir/userspace/trace"
)

const (
	// MaxPending is how many bytes of lines may wait for the disk. Further lines are lost, and counted.
	MaxPending = 16 << 20
	flushAt    = 256 << 10
	flushEvery = 100 * time.Millisecond
	// closePatience bounds the wait for a disk that hangs.
	closePatience = 5 * time.Second
)

// Options are what a Log needs of the agent.
type Options struct {
	Rules func() *gate.Rules
	Now   func() clock.Instant
	Log   *slog.Logger
	// Unordered lets decisions overlap, for a store across a network. The log's order is then only nearly theirs.
	Unordered bool
}

// Log is a gate.Recorder.
type Log struct {
	options Options
	offset  clock.Micros // of the wall clock from the steady one, at the start

	deciding sync.Mutex     // makes the order of the lines that of the decisions, and of their times
	orders   []orders.Order // as last recorded

	mu      sync.Mutex
	pending []byte
	second  clock.Micros // of the latest line, and that spelled out
	spelled []byte

	file          file
	written, lost atomic.Int64
	wake, stop    chan struct{}
	stopped       chan struct{}
}

// Open opens or creates the file, and writes to it until Close.
func Open(path string, options Options) (*Log, error) {
	now := options.Now()
	l := &Log{
		options: options, offset: now.Wall - now.Steady, file: file{path: path},
		wake: make(chan struct{}, 1), stop: make(chan struct{}), stopped: make(chan struct{}),
	}
	if err := l.file.open(); err != nil {
		return nil, err
	}
	go l.write()
	return l, nil
}

// Written counts the lines that reached the file.
func (l *Log) Written() int64 { return l.written.Load() }

// Lost counts the lines that did not.
func (l *Log) Lost() int64 { return l.lost.Load() }

// Record implements gate.Recorder.
func (l *Log) Record(r *engine.Request, d *engine.Decision, decide func()) {
	var buf [512]byte
	rules := l.options.Rules()
	members := appendRequest(buf[:0], r, rules)
	if !l.options.Unordered {
		l.deciding.Lock()
		defer l.deciding.Unlock()
	}
	decide()
	if r.Unverifiable || d.Err != nil {
		members = append(members, `,"unverifiable":true`...)
	}
	l.add(d.At, AppendVerdict(append(members, ','), d, rules.Dialect))
}

// Pardoned records a pardon, without which a replay would go on refusing the sender.
func (l *Log) Pardoned(sender address.Key) {
	l.deciding.Lock()
	defer l.deciding.Unlock()
	l.add(l.options.Now(), appendText(nil, `,"pardon":`, sender.String()))
}

// OrdersChanged records the blocks and overrides in force, if they are not the ones last recorded.
func (l *Log) OrdersChanged() { l.recordOrders(false) }

func (l *Log) recordOrders(inNewFile bool) {
	l.deciding.Lock()
	defer l.deciding.Unlock()
	all, now := l.options.Rules().Book.Current().All, l.options.Now()
	if inNewFile {
		l.orders = nil
	}
	if len(all)+len(l.orders) == 0 || reflect.DeepEqual(all, l.orders) {
		return
	}
	l.orders = all
	logged := []trace.Order{}
	for _, order := range all {
		entry := trace.Order{Order: order}
		if entry.Reason = ""; order.Expires != store.Never {
			entry.Lasts = order.Expires - now.Steady
		}
		if order.Expires > now.Steady {
			logged = append(logged, entry)
		}
	}
	list, _ := json.Marshal(logged) // they were read from JSON
	l.add(now, append([]byte(`,"orders":`), list...))
}

func (l *Log) add(at clock.Instant, members []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.pending)+len(members) > MaxPending {
		l.lost.Add(1)
		return
	}
	l.pending = append(append(l.appendTime(l.pending, at), members...), "}\n"...)
	if len(l.pending) >= flushAt {
		select {
		case l.wake <- struct{}{}:
		default:
		}
	}
}

// appendTime begins a line. Windows run on the steady clock, so it also says how far the wall clock has been set.
func (l *Log) appendTime(line []byte, at clock.Instant) []byte {
	micros := at.Wall % clock.Second
	if second := at.Wall - micros; second != l.second || l.spelled == nil {
		l.second, l.spelled = second, at.Time().AppendFormat(l.spelled[:0], `{"time":"2006-01-02T15:04:05`)
	}
	line = append(line, l.spelled...)
	point := len(line)
	line = append(strconv.AppendInt(line, int64(clock.Second+micros), 10), `Z"`...)
	line[point] = '.' // in place of the 1 that kept the zeros in front
	if step := at.Wall - at.Steady - l.offset; step != 0 {
		line = strconv.AppendInt(append(line, `,"clock_step":`...), int64(step), 10)
	}
	return line
}

// Close writes what is pending. A log that cannot be written is no failure of the agent's: it has been reported.
func (l *Log) Close() {
	close(l.stop)
	select {
	case <-l.stopped:
	case <-time.After(closePatience):
		l.options.Log.Error("the decision log hangs, and its last lines are lost", "path", l.file.path)
	}
}
