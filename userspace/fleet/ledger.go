package fleet

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"weir/userspace/clock"
	"weir/userspace/limit"
	"weir/userspace/slots"
	"weir/userspace/store"
)

// LedgerName is the ledger's file in a state folder.
const LedgerName = "fleet.weir"

// The first byte of a ledger's key says what kind of record it is. These are part of the state format.
const (
	entryStanding = 's'
	entryDebt     = 'd' // usage that the store has not been told of; the key goes on with its generation
	entryUsed     = 'u' // a counter as last known, plus what this node has admitted since
	entryShare    = 'w' // the same, had every node admitted as much
	entryToken    = 't' // a token that the store has not been told of; the note is its client
)

// ledger is the durable record of what a node did without the store.
type ledger struct {
	table   *slots.Table
	debts   atomic.Int64
	written atomic.Bool // since the last report
	syncErr atomic.Pointer[error]

	mu sync.Mutex // held over a decision
	// generation is the one that new debts join. Once a debt may have been sent it never changes, so its generation
	// and its counter name it for good.
	generation uint64
}

// standing is what the node knows of its fleet.
type standing struct {
	identity uint64 // of the store, when the node last caught up
	nodes    int64
	carrying uint64 // the generation of the usage from before the node joined
	carried  bool
}

// Identities that no store has.
const (
	neverJoined = 0
	hasLeft     = 2
)

func entryKey(kind byte, name []byte) slots.Key {
	return append(append(slots.NewKey(make([]byte, 0, 3+len(name))), kind), name...).EndGroup()
}

func openLedger(dir string) (*ledger, error) {
	machine, err := store.ThisMachine()
	if err != nil {
		return nil, err
	}
	table, err := slots.Open(filepath.Join(dir, LedgerName), xxhash.Sum64String(machine.BootID)|1)
	if err != nil {
		return nil, fmt.Errorf("the fleet's ledger: %w", err)
	}
	l := &ledger{table: table, generation: rand.Uint64()}
	l.written.Store(true)
	for range l.entries(entryDebt) {
		l.debts.Add(1)
	}
	return l, nil
}

// Leave notes, in a state folder that has been part of a fleet, that its node now runs alone. If it joins again, it
// raises the fleet's counters to its own; adding them would count the fleet's usage twice.
func Leave(dir string) error {
	if _, err := os.Stat(filepath.Join(dir, LedgerName)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	l, err := openLedger(dir)
	if err != nil {
		return err
	}
	l.amend(func(standing *standing) {
		if standing.identity == neverJoined {
			standing.carried = false // the mirror is still all its own
		} else {
			standing.identity = hasLeft
		}
	})
	return l.close()
}

func (l *ledger) get(key slots.Key) slots.Value {
	shard := l.table.Lock(key)
	defer shard.Unlock()
	return shard.Get(key)
}

func (l *ledger) put(key slots.Key, note string, value slots.Value) error {
	shard := l.table.Lock(key)
	defer shard.Unlock()
	isNewDebt := key[2] == entryDebt && shard.Find(key) == 0
	if err := shard.Put(key, note, &value); err != nil {
		return err
	}
	l.debts.Add(int64(flag(isNewDebt)))
	return nil
}

func (l *ledger) delete(key slots.Key) {
	shard := l.table.Lock(key)
	defer shard.Unlock()
	if ref := shard.Find(key); ref != 0 {
		shard.Delete(ref)
		l.debts.Add(-int64(flag(key[2] == entryDebt)))
	}
}

type entry struct {
	name, note string
	value      slots.Value
}

// entries yields the records of one kind, with no lock held.
func (l *ledger) entries(kind byte) iter.Seq[entry] {
	return func(yield func(entry) bool) {
		var found []entry
		gather := func(_ slots.Ref, slot *slots.Slot) {
			if group, _ := slot.Key().Split(); group[0] == kind {
				found = append(found, entry{string(group[1:]), string(slot.Note()), slot.Value()})
			}
		}
		flush := func() bool {
			for _, one := range found {
				if !yield(one) {
					return false
				}
			}
			found = found[:0]
			return true
		}
		for number := range slots.Shards {
			if !l.table.Shard(number).Scan(gather, flush) {
				return
			}
		}
	}
}

var standingKey = entryKey(entryStanding, nil)

func (l *ledger) standing() standing {
	words := l.get(standingKey).Words
	return standing{identity: uint64(words[0]), nodes: words[1], carrying: uint64(words[2]), carried: words[3] != 0}
}

// amend has one caller at a time. Health tells if it finds no room.
func (l *ledger) amend(change func(*standing)) {
	before := l.standing()
	after := before
	if change(&after); after != before {
		_ = l.put(standingKey, "", slots.Value{
			Expires: store.Never,
			Words:   [5]int64{int64(after.identity), after.nodes, int64(after.carrying), int64(flag(after.carried))},
		})
	}
}

// maintain syncs the ledger and drops what has lapsed, until ctx ends.
func (l *ledger) maintain(ctx context.Context, now func() clock.Instant) {
	const syncEvery, syncsPerSweep = 500 * time.Millisecond, 60
	for turn := 1; sleep(ctx, syncEvery) == nil; turn++ {
		_, _ = l.sync(), l.table.MakeRoom() // health reports a failure
		if turn%syncsPerSweep == 0 {
			l.sweep(now())
		}
	}
}

func (l *ledger) sweep(now clock.Instant) {
	for _, kind := range []byte{entryDebt, entryUsed, entryShare, entryToken} {
		for one := range l.entries(kind) {
			key := entryKey(kind, []byte(one.name))
			l.mu.Lock()
			if counter := limit.Counter(l.get(key)); counter.Idle(now) {
				l.delete(key)
			}
			l.mu.Unlock()
		}
	}
}

func (l *ledger) sync() error {
	err := l.table.Sync()
	l.syncErr.Store(&err)
	return err
}

func (l *ledger) health() error {
	if err := l.syncErr.Load(); err != nil && *err != nil {
		return *err
	}
	return l.table.NoRoom()
}

func (l *ledger) close() error { return l.table.Close() }
