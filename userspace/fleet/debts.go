package fleet

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"

	"weir/userspace/clock"
	"weir/userspace/limit"
	"weir/userspace/slots"
	"weir/userspace/store"
)

// debt is usage of one counter that the store has not been told of.
type debt struct {
	key        limit.Key
	generation uint64
	counter    limit.Counter
}

func debtKey(key *limit.Key, generation uint64) slots.Key {
	return entryKey(entryDebt, appendCounterName(binary.LittleEndian.AppendUint64(nil, generation), key))
}

// carry makes debts of the usage that a node had before it first joined. Done again after a crash, it writes the
// same records.
func (l *ledger) carry(now clock.Instant, mirror *store.Local) (err error) {
	if l.standing().carried {
		return nil
	}
	l.amend(func(standing *standing) {
		if standing.carrying == 0 {
			standing.carrying = rand.Uint64() | 1
		}
	})
	if err := errors.Join(l.table.NoRoom(), l.sync()); err != nil {
		return err
	}
	generation := l.standing().carrying
	_ = mirror.Counters(now, nil, func(key limit.Key, counter limit.Counter) bool { // never fails
		if !counter.Idle(now) {
			err = l.put(debtKey(&key, generation), "", slots.Value(counter))
		}
		return err == nil
	})
	if err = errors.Join(err, l.sync()); err != nil {
		return fmt.Errorf("carrying this node's usage into the fleet: %w", err)
	}
	l.amend(func(standing *standing) { standing.carried = true })
	return l.sync()
}

// sealDebts starts a new generation, and yields the debts of all earlier ones.
func (l *ledger) sealDebts() iter.Seq[debt] {
	open := rand.Uint64()
	l.mu.Lock()
	l.generation = open
	l.mu.Unlock()
	return func(yield func(debt) bool) {
		for one := range l.entries(entryDebt) {
			generation := binary.LittleEndian.Uint64([]byte(one.name))
			if key, _ := parseCounterName(one.name[8:]); generation != open && !yield(debt{key, generation, limit.Counter(one.value)}) {
				return
			}
		}
	}
}

// strike removes debts that have been paid, for good.
func (l *ledger) strike(paid []debt) error {
	for _, one := range paid {
		l.delete(debtKey(&one.key, one.generation))
	}
	return l.sync()
}

// endShares has the next outage start from the mirror again.
func (l *ledger) endShares() {
	for one := range l.entries(entryUsed) {
		l.mu.Lock()
		l.delete(entryKey(entryUsed, []byte(one.name)))
		l.delete(entryKey(entryShare, []byte(one.name)))
		l.mu.Unlock()
	}
}
