package fleet

import (
	"encoding/binary"
	"iter"

	"github.com/valkey-io/valkey-go"

	"weir/userspace/clock"
	"weir/userspace/limit"
)

// A stored counter is its Form and its Words, little-endian. A window and a bucket have no use for the last word.
const (
	quotaSize, timedSize = 4 + 5*8, 4 + 4*8

	sinceWord, perWord, tokensWord = 1, 2, 3

	// quotaGrace keeps a finished period for daily history.
	quotaGrace = 2 * clock.Day
	// page is how many records go in one round trip of bulk work.
	page = 256
)

// encodeCounter gives a counter's times from now, as merge.lua takes them.
func encodeCounter(counter limit.Counter, now clock.Micros) string {
	words := counter.Words[:]
	if !counter.Shape().IsQuota() {
		words[sinceWord] -= int64(now)
		words = words[:4]
	}
	buf := binary.LittleEndian.AppendUint32(make([]byte, 0, quotaSize), counter.Form)
	for _, word := range words {
		buf = binary.LittleEndian.AppendUint64(buf, uint64(word))
	}
	return string(buf)
}

// decodeCounter reads a stored counter onto the steady clock; now.Wall is the store's time. What is no counter reads
// as the zero Counter.
func decodeCounter(stored string, now clock.Instant) (counter limit.Counter) {
	if len(stored) != quotaSize && len(stored) != timedSize {
		return counter
	}
	counter.Form = binary.LittleEndian.Uint32([]byte(stored[:4]))
	for i := range (len(stored) - 4) / 8 {
		counter.Words[i] = int64(binary.LittleEndian.Uint64([]byte(stored[4+8*i:][:8])))
	}
	switch shape := counter.Shape(); {
	case len(stored) == quotaSize && shape.IsQuota():
		counter.Expires = now.Steady + counter.Reset(now) + quotaGrace
	case len(stored) == timedSize && (shape == limit.Window || shape == limit.Bucket && counter.Words[perWord] > 0 && counter.Words[tokensWord] > 0):
		// A time after now means that the store's clock has stepped back.
		counter.Words[sinceWord] = min(counter.Words[sinceWord], int64(now.Wall)) + int64(now.Steady-now.Wall)
		counter.Expires = now.Steady + counter.Reset(now)
	default:
		return limit.Counter{}
	}
	return counter
}

// remember keeps what the store has said of a counter. The mirror's Health tells if it has no room.
func (s *Store) remember(key limit.Key, counter limit.Counter) {
	if counter.Shape() != 0 {
		_ = s.mirror.SetCounter(key, counter)
	}
}

// pages passes items to send a page at a time, until that fails.
func pages[T any](items iter.Seq[T], send func([]T) error) error {
	var some []T
	for item := range items {
		if some = append(some, item); len(some) == page {
			if err := send(some); err != nil {
				return err
			}
			some = some[:0]
		}
	}
	if len(some) == 0 {
		return nil
	}
	return send(some)
}

// runPages makes calls whose replies do not matter.
func (s *Store) runPages(l *link, calls iter.Seq[call]) error {
	return pages(calls, func(some []call) error {
		_, err := l.runAll(s.patience(), some)
		return err
	})
}

// restoreCounters raises the store's counters to the mirror's.
func (s *Store) restoreCounters(l *link) error {
	return s.runPages(l, func(yield func(call) bool) {
		_ = s.mirror.Counters(s.clocks.now(), nil, func(key limit.Key, counter limit.Counter) bool { // never fails
			now := s.clocks.now()
			return counter.Idle(now) || yield(mergeScript.with([]string{s.keys.counter(&key)}, encodeCounter(counter, now.Steady)))
		})
	})
}

// repay adds the node's debts to the store's counters. A debt leaves a receipt there until it is off the node's disk,
// so no lost reply and no crash can have it added twice.
func (s *Store) repay(l *link) error {
	return pages(s.ledger.sealDebts(), func(debts []debt) error {
		calls, now := make([]call, len(debts)), s.clocks.now()
		for i, one := range debts {
			calls[i] = mergeScript.with([]string{s.keys.counter(&one.key), s.keys.receipt(&one.key, one.generation)}, encodeCounter(one.counter, now.Steady))
		}
		replies, err := l.runAll(s.patience(), calls)
		if err != nil {
			return err
		}
		for i, answer := range replies {
			s.remember(debts[i].key, decodeCounter(answer.text(0), answer.instant()))
		}
		if s.ledger.strike(debts) != nil {
			return nil //nolint:nilerr // Health tells of the disk, and the receipts stay for what a crash brings back
		}
		deletions := make([]valkey.Completed, 0, len(calls))
		for _, one := range calls {
			deletions = append(deletions, l.client.B().Del().Key(one.keys[1]).Build())
		}
		_, err = l.send(s.patience(), deletions...)
		return err
	})
}
