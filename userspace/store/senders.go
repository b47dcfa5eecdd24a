package store

import (
	"encoding/binary"
	"maps"
	"slices"
	"sync"

	"weir/userspace/address"
	"weir/userspace/clock"
	"weir/userspace/slots"
	"weir/userspace/threshold"
)

// A sender's history is a head record with its count of token requests and the latest few times, and behind it
// numbered records of earlier ones. Most senders never need more than the head.
const (
	timesPerRecord = 4
	historyCount   = timesPerRecord // the word after the times
)

// The words of a penalty, which expires at its end.
const (
	penaltySince = iota
	penaltyShedUntil
)

// sender is one address's records, with their shard locked.
type sender struct {
	shard   *slots.Shard
	address address.Key
	buf     [32]byte
}

// key puts the kind after the group, so that all of a sender's records share a shard.
func (s *sender) key(kind byte) slots.Key {
	return append(append(append(slots.NewKey(s.buf[:]), groupSender), s.address[:]...).EndGroup(), kind)
}

func (s *sender) olderKey(number int64) slots.Key {
	return binary.LittleEndian.AppendUint64(s.key(kindOlderHistory), uint64(number))
}

func (s *sender) lock(table *slots.Table) { s.shard = table.Lock(s.key(kindHistory)) }

func penaltyKind(shadow bool) byte {
	if shadow {
		return kindShadowPenalty
	}
	return kindPenalty
}

// penalty returns the penalty in force, or the zero Penalty. Its threshold is named without allocating if rule has it.
func (s *sender) penalty(now clock.Micros, shadow bool, rule *threshold.Rule) threshold.Penalty {
	ref := s.shard.Find(s.key(penaltyKind(shadow)))
	if ref == 0 || s.shard.Slot(ref).Value().Expires <= now {
		return threshold.Penalty{}
	}
	return decodePenalty(s.shard.Slot(ref), rule)
}

func decodePenalty(slot *slots.Slot, rule *threshold.Rule) threshold.Penalty {
	group, _ := slot.Key().Split()
	value := slot.Value()
	return threshold.Penalty{
		Sender:    address.Key(group[1:]),
		Threshold: thresholdName(slot.Note(), rule),
		Since:     clock.Micros(value.Words[penaltySince]),
		Until:     value.Expires,
		ShedUntil: clock.Micros(value.Words[penaltyShedUntil]),
		Shadow:    kindOf(slot) == kindShadowPenalty,
	}
}

func thresholdName(stored []byte, rule *threshold.Rule) string {
	if rule != nil {
		for _, known := range rule.Thresholds {
			if known.Name == string(stored) {
				return known.Name
			}
		}
	}
	return string(stored)
}

func (s *Local) putPenalty(of *sender, now clock.Micros, before, penalty threshold.Penalty) error {
	if !before.InForce(now) {
		s.penalised.add(of.address)
	}
	return of.shard.Put(of.key(penaltyKind(penalty.Shadow)), penalty.Threshold, &slots.Value{
		Expires: penalty.Until,
		Words:   [5]int64{penaltySince: int64(penalty.Since), penaltyShedUntil: int64(penalty.ShedUntil)},
	})
}

// earlier returns the time of the n-th latest request.
func (s *sender) earlier(head *slots.Value, n int64) (clock.Micros, bool) {
	count := head.Words[historyCount]
	if n > count {
		return 0, false
	}
	position := count - n
	if position/timesPerRecord == (count-1)/timesPerRecord {
		return clock.Micros(head.Words[position%timesPerRecord]), true
	}
	older := s.shard.Get(s.olderKey(position / timesPerRecord))
	return clock.Micros(older.Words[position%timesPerRecord]), older.Expires != 0
}

// remember adds a request to the history, and drops the record that no threshold can reach any more.
func (s *sender) remember(now clock.Micros, head slots.Value, rule *threshold.Rule) error {
	count := head.Words[historyCount]
	if count > 0 && count%timesPerRecord == 0 {
		full := count/timesPerRecord - 1
		if ref := s.shard.Find(s.olderKey(full - rule.Depth()/timesPerRecord - 1)); ref != 0 {
			s.shard.Delete(ref)
		}
		if err := s.shard.Put(s.olderKey(full), "", &head); err != nil {
			return err
		}
	}
	head.Words[count%timesPerRecord] = int64(now)
	head.Words[historyCount]++
	head.Expires = now + rule.Memory()
	return s.shard.Put(s.key(kindHistory), "", &head)
}

// CountToken implements Store.
func (s *Local) CountToken(now clock.Instant, key address.Key, rule *threshold.Rule) (threshold.Penalty, error) {
	before, after := s.judge(now.Steady, key, rule, true)
	if event, changed := Change(now.Steady, before, after); changed {
		s.Tell(event)
	}
	return after, nil
}

// PeekToken implements Store.
func (s *Local) PeekToken(now clock.Instant, key address.Key, rule *threshold.Rule) (threshold.Penalty, error) {
	_, after := s.judge(now.Steady, key, rule, false)
	return after, nil
}

// judge never fails for want of room, since that would refuse an innocent sender; Stats and Health tell of it.
func (s *Local) judge(now clock.Micros, key address.Key, rule *threshold.Rule, count bool) (before, after threshold.Penalty) {
	from := sender{address: key}
	from.lock(s.table)
	defer from.shard.Unlock()

	head := from.shard.Get(from.key(kindHistory))
	isNew := head.Expires == 0
	if latest, known := from.earlier(&head, 1); known {
		now = max(now, latest) // two requests may reach the lock in the other order than they read the clock
	}
	before = from.penalty(now, rule.Shadow, rule)
	after = rule.Judge(now, key, before, func(n int64) (clock.Micros, bool) { return from.earlier(&head, n) })
	if !count {
		return before, after
	}
	if after.InForce(now) && after != before {
		_ = s.putPenalty(&from, now, before, after)
	}
	if isNew && s.senders.Load() >= rule.MaxSenders {
		s.uncounted.Add(1)
	} else if err := from.remember(now, head, rule); err != nil {
		s.uncounted.Add(1)
	} else if isNew {
		s.senders.Add(1)
	}
	return before, after
}

// Penalty implements Store.
func (s *Local) Penalty(now clock.Instant, key address.Key, withShadow bool) (threshold.Penalty, error) {
	from := sender{address: key}
	from.lock(s.table)
	defer from.shard.Unlock()
	penalty := from.penalty(now.Steady, false, nil)
	if withShadow && !penalty.InForce(now.Steady) {
		penalty = from.penalty(now.Steady, true, nil)
	}
	return penalty, nil
}

// Penalties implements Store.
func (s *Local) Penalties(now clock.Instant, yield func(threshold.Penalty) bool) error {
	for _, key := range s.penalised.list() {
		from := sender{address: key}
		from.lock(s.table)
		penalties := [...]threshold.Penalty{from.penalty(now.Steady, false, nil), from.penalty(now.Steady, true, nil)}
		from.shard.Unlock()
		for _, penalty := range penalties {
			if penalty.InForce(now.Steady) && !yield(penalty) {
				return nil
			}
		}
	}
	return nil
}

// Impose implements Store.
func (s *Local) Impose(now clock.Instant, penalty threshold.Penalty) error {
	from := sender{address: penalty.Sender}
	from.lock(s.table)
	before := from.penalty(now.Steady, penalty.Shadow, nil)
	event, changed := Change(now.Steady, before, before.Merge(now.Steady, penalty))
	var err error
	if changed {
		err = s.putPenalty(&from, now.Steady, before, event.Penalty)
	}
	from.shard.Unlock()
	if changed && err == nil {
		s.Tell(event)
	}
	return err
}

// Pardon implements Store.
func (s *Local) Pardon(now clock.Instant, key address.Key) (bool, error) {
	return s.Forget(now, key), s.Sync()
}

// Forget is Pardon without the wait for the disk.
func (s *Local) Forget(now clock.Instant, key address.Key) bool {
	from := sender{address: key}
	from.lock(s.table)
	wasPenalised := false
	// Older history is out of reach without its head, and is overwritten or swept.
	for _, kind := range []byte{kindHistory, kindPenalty, kindShadowPenalty} {
		ref := from.shard.Find(from.key(kind))
		if ref == 0 {
			continue
		}
		if kind == kindHistory {
			s.senders.Add(-1)
		} else if now.Steady < from.shard.Slot(ref).Value().Expires {
			wasPenalised = true
		}
		from.shard.Delete(ref)
	}
	from.shard.Unlock()
	s.Tell(Event{Kind: Pardoned, Penalty: threshold.Penalty{Sender: key}})
	return wasPenalised
}

// senderSet holds every sender that may have a penalty, so that listing them need not scan the whole state.
type senderSet struct {
	mu   sync.Mutex
	keys map[address.Key]struct{}
}

func (s *senderSet) add(key address.Key) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.keys == nil {
		s.keys = map[address.Key]struct{}{}
	}
	s.keys[key] = struct{}{}
}

func (s *senderSet) remove(key address.Key) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.keys, key)
}

func (s *senderSet) list() []address.Key {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.AppendSeq(make([]address.Key, 0, len(s.keys)), maps.Keys(s.keys))
}

// forgetFreed takes the senders whose penalties are gone out of the set.
func (s *Local) forgetFreed() {
	for _, key := range s.penalised.list() {
		from := sender{address: key}
		from.lock(s.table)
		if from.shard.Find(from.key(kindPenalty)) == 0 && from.shard.Find(from.key(kindShadowPenalty)) == 0 {
			s.penalised.remove(key)
		}
		from.shard.Unlock()
	}
}
