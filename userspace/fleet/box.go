package fleet

import (
	"encoding/binary"
	"maps"
	"sync"

	"weir/userspace/address"
	"weir/userspace/clock"
	"weir/userspace/store"
	"weir/userspace/threshold"
)

// The first byte of a record's ID in box.lua. An address, or an order's ID, follows.
const (
	recordPenalty = "p"
	recordShadow  = "P"
	recordPardon  = "x"
	recordOrder   = "o"
)

// box is how far the mirror has followed the store's penalties, pardons and orders.
type box struct {
	pulling  sync.Mutex
	identity uint64 // of the store that version is of

	mu      sync.Mutex // held while the mirror changes
	version int64
	unsent  map[string]bool // records of the mirror that the store may lack
}

type record struct {
	version               int64
	since, ends, shedEnds clock.Micros
	text                  string
}

// decodeRecord reads a record onto the steady clock; now.Wall is the store's time.
func decodeRecord(stored string, now clock.Instant) (r record, ok bool) {
	const head = 5 * 8
	if len(stored) < head {
		return r, false
	}
	word := func(i int) clock.Micros { return clock.Micros(binary.LittleEndian.Uint64([]byte(stored[8*i:][:8]))) }
	// A record written after now means that the store's clock has stepped back.
	offset := now.Steady - max(now.Wall, word(1))
	steady := func(at clock.Micros) clock.Micros {
		if at == 0 || at >= store.Never {
			return at
		}
		return at + offset
	}
	return record{version: int64(word(0)), since: steady(word(2)), ends: steady(word(3)), shedEnds: steady(word(4)), text: stored[head:]}, true
}

func penaltyID(sender address.Key, shadow bool) string {
	if shadow {
		return recordShadow + string(sender[:])
	}
	return recordPenalty + string(sender[:])
}

func senderOf(id string) (sender address.Key) {
	copy(sender[:], id[1:])
	return sender
}

func (r *record) penalty(id string) threshold.Penalty {
	return threshold.Penalty{
		Sender: senderOf(id), Threshold: r.text, Since: r.since, Until: r.ends, ShedUntil: r.shedEnds, Shadow: id[:1] == recordShadow,
	}
}

// syncBox brings the mirror and the store into agreement. Only with a store that it has not followed so far must
// the node compare every record.
func (s *Store) syncBox(l *link, identity uint64) error {
	afresh := identity != s.box.identity
	if afresh {
		now := s.clocks.now()
		s.box.pulling.Lock()
		s.box.mu.Lock()
		s.box.version = 0
		orders, _ := s.mirror.Orders(now) // reading the mirror never fails
		for _, order := range orders {
			s.box.unsent[recordOrder+order.ID] = true
		}
		_ = s.mirror.Penalties(now, func(penalty threshold.Penalty) bool {
			s.box.unsent[penaltyID(penalty.Sender, penalty.Shadow)] = true
			return true
		})
		s.box.mu.Unlock()
		s.box.pulling.Unlock()
	}
	if err := s.pull(l, afresh); err != nil {
		return err
	}
	s.box.identity = identity
	return s.offerBox(l)
}

// pull applies the store's changes to the mirror.
func (s *Store) pull(l *link, afresh bool) error {
	s.box.pulling.Lock()
	defer s.box.pulling.Unlock()
	for {
		answer, err := l.run(s.patience(), boxScript.with(s.keys.box(), "changes", digits(s.box.version), digits(page)))
		if err != nil {
			return err
		}
		before := s.box.version
		if s.applyChanges(&answer, afresh); len(answer.list(0)) < page || s.box.version == before {
			return nil
		}
	}
}

// applyChanges goes on when the mirror has no room, which its Health tells of.
func (s *Store) applyChanges(answer *reply, afresh bool) {
	s.box.mu.Lock()
	defer s.box.mu.Unlock()
	ids, stored, now := answer.list(0), answer.list(1), s.clocks.now()
	now.Wall = now.Steady - answer.offset
	var orders []store.Order
	for i := range ids {
		id := textOf(&ids[i])
		changed, ok := decodeRecord(textOf(&stored[i]), now)
		if !ok || id == "" {
			continue
		}
		s.box.version = changed.version
		switch id[:1] {
		case recordOrder:
			orders = append(orders, store.Order{ID: id[1:], Text: changed.text, Expires: changed.ends})
			delete(s.box.unsent, id)
		case recordPardon:
			s.applyPardon(now, senderOf(id), changed.since, afresh)
		case recordPenalty, recordShadow:
			if changed.ends <= now.Steady {
				continue // it would lend its shedding to a later penalty
			}
			if held, _ := s.mirror.Penalty(now, senderOf(id), id[:1] == recordShadow); held.Until <= changed.ends+clock.Second {
				delete(s.box.unsent, id)
			}
			_ = s.mirror.Impose(now, changed.penalty(id))
		}
	}
	if orders != nil {
		_ = s.mirror.SetOrders(now, orders)
	}
}

// applyPardon spares a penalty that the node gave after the pardon, and does not repeat an old pardon that ends nothing.
func (s *Store) applyPardon(now clock.Instant, sender address.Key, at clock.Micros, afresh bool) {
	held, _ := s.mirror.Penalty(now, sender, true)
	if !held.InForce(now.Steady) && afresh || s.box.unsent[penaltyID(sender, held.Shadow)] && held.Since > at {
		return
	}
	s.mirror.Forget(now, sender)
}

// adopt puts a penalty that a call has returned into the mirror, so that it holds here at once. One that a pull has
// already passed is left out: a pardon may have followed it.
func (s *Store) adopt(id string, answer *reply) {
	changed, ok := decodeRecord(answer.text(0), answer.instant())
	if !ok {
		return
	}
	s.box.mu.Lock()
	defer s.box.mu.Unlock()
	if changed.version > s.box.version {
		_ = s.mirror.Impose(answer.instant(), changed.penalty(id))
	}
}

func (s *Store) noteUnsent(id string) {
	s.box.mu.Lock()
	defer s.box.mu.Unlock()
	s.box.unsent[id] = true
}

// offerBox gives the store the penalties and orders that it may lack.
func (s *Store) offerBox(l *link) error {
	s.box.mu.Lock()
	unsent := s.box.unsent
	s.box.unsent = map[string]bool{}
	s.box.mu.Unlock()
	if len(unsent) == 0 {
		return nil
	}
	err := s.runPages(l, func(yield func(call) bool) {
		orders, _ := s.mirror.Orders(s.clocks.now())
		for _, order := range orders {
			if unsent[recordOrder+order.ID] && !yield(s.orderCall("offer", s.clocks.now(), order)) {
				return
			}
		}
		_ = s.mirror.Penalties(s.clocks.now(), func(penalty threshold.Penalty) bool {
			return !unsent[penaltyID(penalty.Sender, penalty.Shadow)] || yield(s.imposeCall(s.clocks.now(), penalty))
		})
	})
	if err != nil {
		s.box.mu.Lock()
		defer s.box.mu.Unlock()
		maps.Copy(s.box.unsent, unsent)
	}
	return err
}
