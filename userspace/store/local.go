package store

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sys/unix"

	"weir/userspace/clock"
	"weir/userspace/limit"
	"weir/userspace/slots"
)

// FileName is the state file in a state folder.
const FileName = "state.weir"

// The first byte of a key's group says what kind of record it is; for groupSender, the first byte after the group.
// These are part of the state format.
const (
	groupSender = 's'

	kindCounter       = 'c'
	kindHistory       = 'h'
	kindOlderHistory  = 'H'
	kindPenalty       = 'p'
	kindShadowPenalty = 'P'
	kindToken         = 't'
	kindOrder         = 'o'
	kindClock         = 'k'
)

const (
	syncEvery  = 500 * time.Millisecond
	sweepEvery = 30 * time.Second
	// A machine can boot with a wrong date. Until it has had time to mend that, no quota is dropped as stale.
	dateTrustedAfter = time.Hour
)

// ErrInUse means that another process has the state folder open.
var ErrInUse = errors.New("in use by another weir agent")

// Local is the embedded store.
type Local struct {
	Watchers
	table  *slots.Table
	folder *os.File // holds the lock; nil in memory
	boot   uint64
	origin clock.Micros

	tokens    *liveTokens
	penalised senderSet
	senders   atomic.Int64
	uncounted atomic.Int64
	syncErr   atomic.Pointer[error] // of the latest sync
}

// InMemory returns a store that saves nothing.
func InMemory() *Local { return &Local{table: slots.InMemory(), tokens: newLiveTokens()} }

// Machine is what the store needs to know of the host to carry steady time over a reboot.
type Machine struct {
	BootID string
	Boot   clock.Micros // the boot clock
	Wall   clock.Micros
}

// ThisMachine reads the host.
func ThisMachine() (Machine, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return Machine{BootID: string(id), Boot: clock.Boot(), Wall: clock.At(time.Now()).Wall}, err
}

// Open opens the state in dir, which it creates if need be, and locks the folder.
func Open(dir string, machine Machine) (*Local, error) {
	folder, err := lockFolder(dir)
	if err != nil {
		return nil, err
	}
	s := &Local{folder: folder, tokens: newLiveTokens(), boot: xxhash.Sum64String(machine.BootID) | 1}
	if s.table, err = slots.Open(filepath.Join(dir, FileName), s.boot); err != nil {
		folder.Close()
		switch {
		case errors.Is(err, slots.ErrDamaged):
			return nil, fmt.Errorf("%w; it was left untouched: restore a copy, or move it away to start with no usage", err)
		case errors.Is(err, slots.ErrNewer):
			return nil, fmt.Errorf("%w; it was left untouched: run the newer weir, or use another state folder", err)
		}
		return nil, err
	}
	s.origin = s.resumeClock(machine)
	if err := s.markClock(clock.Instant{Steady: s.origin + machine.Boot, Wall: machine.Wall}); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	s.takeCensus()
	return s, nil
}

func lockFolder(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("state folder: %w", err)
	}
	folder, err := os.Open(dir)
	if err != nil {
		return nil, fmt.Errorf("state folder: %w", err)
	}
	if err := unix.Flock(int(folder.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		folder.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			return nil, fmt.Errorf("state folder %s is %w: stop that one, or give this one its own --state-dir", dir, ErrInUse)
		}
		return nil, fmt.Errorf("locking state folder %s: %w", dir, err)
	}
	return folder, nil
}

// Origin is what to add to the boot clock to get the steady time that this state uses.
func (s *Local) Origin() clock.Micros { return s.origin }

// The words of the clock record.
const (
	clockBoot = iota
	clockOrigin
	clockSteady
	clockWall
)

var clockKey = append(slots.NewKey(nil), kindClock).EndGroup()

// resumeClock keeps the origin within a boot. Across one, steady time goes on from its last mark by as much as wall
// time has.
func (s *Local) resumeClock(machine Machine) clock.Micros {
	shard := s.table.Lock(clockKey)
	defer shard.Unlock()
	last := shard.Get(clockKey).Words
	if uint64(last[clockBoot]) == s.boot {
		return clock.Micros(last[clockOrigin])
	}
	return clock.Micros(last[clockSteady]) + max(machine.Wall-clock.Micros(last[clockWall]), 0) - machine.Boot
}

func (s *Local) markClock(now clock.Instant) error {
	shard := s.table.Lock(clockKey)
	defer shard.Unlock()
	return shard.Put(clockKey, "", &slots.Value{Expires: Never, Words: [5]int64{
		clockBoot: int64(s.boot), clockOrigin: int64(s.origin), clockSteady: int64(now.Steady), clockWall: int64(now.Wall),
	}})
}

// takeCensus rebuilds the tallies that live on the heap.
func (s *Local) takeCensus() {
	s.scan(func(_ *slots.Shard, _ slots.Ref, slot *slots.Slot) {
		switch kindOf(slot) {
		case kindHistory:
			s.senders.Add(1)
		case kindPenalty, kindShadowPenalty:
			s.penalised.add(decodePenalty(slot, nil).Sender)
		case kindToken:
			s.tokens.load(slot.Note(), slot.Value().Expires)
		}
	}, carryOn)
	s.tokens.sortAll()
}

func kindOf(slot *slots.Slot) byte {
	group, rest := slot.Key().Split()
	if group[0] == groupSender {
		return rest[0]
	}
	return group[0]
}

func carryOn() bool { return true }

func (s *Local) scan(visit func(*slots.Shard, slots.Ref, *slots.Slot), pause func() bool) {
	for number := range slots.Shards {
		shard := s.table.Shard(number)
		if !shard.Scan(func(ref slots.Ref, slot *slots.Slot) { visit(shard, ref, slot) }, pause) {
			return
		}
	}
}

// drain yields what was gathered under a lock, now that it is released.
func drain[T any](page *[]T, yield func(T) bool) bool {
	for _, item := range *page {
		if !yield(item) {
			return false
		}
	}
	*page = (*page)[:0]
	return true
}

// Maintain syncs the state to disk and drops what is idle, until ctx ends.
func (s *Local) Maintain(ctx context.Context, now func() clock.Instant) {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	started := time.Now()
	tasks.Go(func() {
		clock.Every(ctx, sweepEvery, func() { s.sweep(now(), time.Since(started) > dateTrustedAfter) })
	})
	marked := now()
	clock.Every(ctx, syncEvery, func() {
		// The mark only relates the two clocks, so an idle agent need not write it until one steps.
		if at := now(); (at.Wall-at.Steady-(marked.Wall-marked.Steady)).Duration().Abs() > time.Millisecond ||
			at.Steady-marked.Steady > clock.Span(sweepEvery) {
			marked = at
			_ = s.markClock(at) // the record exists, so this allocates nothing that could fail
		}
		_, _ = s.Sync(), s.table.MakeRoom() // Health reports a failure
	})
}

// Sync puts everything on disk.
func (s *Local) Sync() error {
	err := s.table.Sync()
	s.syncErr.Store(&err)
	return err
}

// Sweep drops whatever holds nothing at now.
func (s *Local) Sweep(now clock.Instant) { s.sweep(now, true) }

func (s *Local) sweep(now clock.Instant, quotasToo bool) {
	s.scan(func(shard *slots.Shard, ref slots.Ref, slot *slots.Slot) {
		value := slot.Value()
		if now.Steady < value.Expires {
			return
		}
		switch kindOf(slot) {
		case kindCounter:
			if counter := limit.Counter(value); !counter.Idle(now) || counter.Shape().IsQuota() && !quotasToo {
				return
			}
		case kindHistory:
			s.senders.Add(-1)
		}
		shard.Delete(ref)
	}, carryOn)
	s.tokens.sweep(now.Steady)
	s.forgetFreed()
}

// Health implements Store.
func (s *Local) Health() error {
	if err := s.syncErr.Load(); err != nil && *err != nil {
		return *err
	}
	return s.table.NoRoom()
}

// Stats are a store's figures for metrics and logs.
type Stats struct {
	Bytes     int64
	Senders   int64 // addresses with a history of token requests
	Uncounted int64 // token requests let through uncounted, as there was no room for their history
	Torn      int   // records found half written after a power loss
}

// Stats returns the store's figures.
func (s *Local) Stats() Stats {
	return Stats{Bytes: s.table.Bytes(), Senders: s.senders.Load(), Uncounted: s.uncounted.Load(), Torn: s.table.Torn}
}

// Close syncs the state and releases the folder. Maintain must have returned.
func (s *Local) Close() error {
	if s.folder == nil {
		return nil
	}
	return errors.Join(s.table.Close(), s.folder.Close())
}
