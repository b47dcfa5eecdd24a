package fleet

import (
	"crypto/rand"
	"fmt"
	"iter"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/valkey-io/valkey-go"

	"weir/userspace/clock"
	"weir/userspace/limit"
)

// Counters implements store.Store. It scans the store's keys.
func (s *Store) Counters(_ clock.Instant, org *limit.Name, yield func(limit.Key, limit.Counter) bool) error {
	l := s.online()
	if l == nil {
		return s.outage()
	}
	if err := s.readCounters(l, org, yield); err != nil {
		return fmt.Errorf("reading usage from %s: %w", s, err)
	}
	return nil
}

func (s *Store) readCounters(l *link, org *limit.Name, yield func(limit.Key, limit.Counter) bool) error {
	pattern := string(s.keys) + "{???}" + counterKind + "*"
	if org != nil {
		pattern = s.keys.key(partOf(org.Text), counterKind, "*")
	}
	seen := map[uint64]bool{} // SCAN may give a key twice
	turn := readingTurn{Store: s, link: l, id: rand.Text()}
	defer turn.end()
	for names, err := range s.scan(l, pattern) {
		if err != nil {
			return err
		}
		var keys []limit.Key
		var reads []valkey.Completed
		for _, name := range names {
			key, ok := s.keys.counterNamed(name)
			if hash := xxhash.Sum64String(name); ok && !seen[hash] && (org == nil || key.By&limit.ByOrg != 0 && key.Org == *org) {
				seen[hash], keys, reads = true, append(keys, key), append(reads, l.client.B().Get().Key(name).Build())
			}
		}
		if len(reads) == 0 {
			continue
		}
		if org == nil && len(seen) > len(reads) {
			if err := turn.await(); err != nil {
				return err
			}
		}
		began := time.Now()
		results, err := l.send(s.patience(), reads...)
		if err != nil {
			return err
		}
		turn.took = time.Since(began)
		now := s.clocks.align(s.clocks.now())
		for i, result := range results {
			stored, err := result.ToString()
			if err != nil && !valkey.IsValkeyNil(err) {
				return err
			}
			if counter := decodeCounter(stored, now); counter.Shape() != 0 && !yield(keys[i], counter) {
				return nil
			}
		}
	}
	return nil
}

// readingTurn paces a reader of all counters by how many others there are. Every node reads them for its metrics and
// its history, and together they would leave the store no time for decisions.
type readingTurn struct {
	*Store
	link  *link
	id    string
	took  time.Duration // by the last page
	begun bool
}

func (t *readingTurn) await() error {
	const restPerReader, longestRest = 4, 5 * time.Second
	t.begun = true
	answer, err := t.attend(t.link, t.patience(), readersRoll, t.id, 2*longestRest)
	if err != nil {
		return err
	}
	return sleep(t.link.ctx, min(restPerReader*t.took*time.Duration(answer.number(0)-1), longestRest))
}

func (t *readingTurn) end() {
	if t.begun {
		_, _ = t.attend(t.link, t.patience(), readersRoll, t.id, 0) // otherwise its place lapses
	}
}

// scan yields the keys that match, some at a time, from every primary.
func (s *Store) scan(l *link, pattern string) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		shards, err := l.shards(s.patience(), s.keys)
		if err != nil {
			yield(nil, err)
			return
		}
		for _, shard := range shards {
			for entry, first := (valkey.ScanEntry{}), true; first || entry.Cursor != 0; first = false {
				result, err := l.do(s.patience(), l.client.B().Scan().Cursor(entry.Cursor).Match(pattern).Count(4*page).Build().SetSlot(shard))
				if err == nil {
					entry, err = result.AsScanEntry()
				}
				if !yield(entry.Elements, err) || err != nil {
					return
				}
			}
		}
	}
}
