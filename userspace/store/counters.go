package store

import (
	"math/bits"

	"weir/userspace/clock"
	"weir/userspace/limit"
	"weir/userspace/slots"
)

// usualCharges is how many charges fit in Settle's stack frame without clearing room for the most.
const usualCharges = 4

// place is where a charge's counter is.
type place struct {
	shard *slots.Shard
	ref   slots.Ref
}

// counterKeys builds a demand's keys. An organization's counters form one group, so the usual demand takes one lock.
type counterKeys struct {
	subject *limit.Subject
	owner   slots.Key
}

func ownerKey(buf []byte, subject *limit.Subject) slots.Key {
	return slots.Key(subject.AppendOwner(append(slots.NewKey(buf), kindCounter))).EndGroup()
}

// of returns a key that is valid until the next call.
func (k *counterKeys) of(charge *limit.Charge) slots.Key {
	if charge.By&limit.ByOrg != 0 {
		return k.subject.AppendCounter(k.owner, charge.Limit, charge.By)
	}
	group := append(slots.NewKey(k.owner[len(k.owner):]), kindCounter)
	return slots.Key(k.subject.AppendCounter(group, charge.Limit, charge.By)).EndGroup()
}

// Settle implements Store.
func (s *Local) Settle(now clock.Instant, demand *limit.Demand) error {
	if len(demand.Charges) <= usualCharges && len(demand.Subject.Org.Text)+len(demand.Subject.Project.Text) < 96 {
		var keys [256]byte
		var places [usualCharges]place
		var counters [usualCharges]limit.Counter
		return s.settle(now, demand, keys[:], places[:], counters[:])
	}
	return s.settleLarge(now, demand)
}

func (s *Local) settleLarge(now clock.Instant, demand *limit.Demand) error {
	var keys [1024]byte
	var places [limit.MaxCharges]place
	var counters [limit.MaxCharges]limit.Counter
	return s.settle(now, demand, keys[:], places[:], counters[:])
}

func (s *Local) settle(now clock.Instant, demand *limit.Demand, buf []byte, places []place, counters []limit.Counter) error {
	keys := counterKeys{subject: &demand.Subject, owner: ownerKey(buf, &demand.Subject)}
	ownerShard := slots.ShardOf(keys.owner)
	var shards uint64
	for i := range demand.Charges {
		number := ownerShard
		if charge := &demand.Charges[i]; charge.By&limit.ByOrg == 0 {
			number = slots.ShardOf(keys.of(charge))
		}
		places[i].shard = s.table.Shard(number)
		shards |= 1 << number
	}
	for rest := shards; rest != 0; rest &= rest - 1 {
		s.table.Shard(bits.TrailingZeros64(rest)).Lock()
	}
	defer s.unlock(shards)

	var missing uint64
	for i := range demand.Charges {
		at, previous := &places[i], slots.Ref(0)
		if i > 0 && places[i-1].shard == at.shard {
			previous = places[i-1].ref
		}
		if at.ref = at.shard.FindAfter(previous, keys.of(&demand.Charges[i])); at.ref != 0 {
			at.shard.Slot(at.ref).Read((*slots.Value)(&counters[i]))
		} else {
			missing |= 1 << i
		}
	}
	changed := demand.Settle(now, counters)
	// Room for every new counter comes first, so that a full disk charges none.
	for rest := changed & missing; rest != 0; rest &= rest - 1 {
		i := bits.TrailingZeros64(rest)
		var err error
		if places[i].ref, err = places[i].shard.Insert(keys.of(&demand.Charges[i]), "", &slots.Value{}); err != nil {
			return err
		}
	}
	for rest := changed; rest != 0; rest &= rest - 1 {
		i := bits.TrailingZeros64(rest)
		places[i].shard.Set(places[i].ref, (*slots.Value)(&counters[i]))
	}
	return nil
}

func (s *Local) unlock(shards uint64) {
	for ; shards != 0; shards &= shards - 1 {
		s.table.Shard(bits.TrailingZeros64(shards)).Unlock()
	}
}

// Counters implements Store.
func (s *Local) Counters(_ clock.Instant, org *limit.Name, yield func(limit.Key, limit.Counter) bool) error {
	type found struct {
		key     limit.Key
		counter limit.Counter
	}
	var page []found
	visit := func(_ slots.Ref, slot *slots.Slot) {
		counter := limit.Counter(slot.Value())
		if kindOf(slot) != kindCounter || counter.Shape() == 0 {
			return
		}
		group, rest := slot.Key().Split()
		text := string(slot.Key()[3:])
		owner, name := text[:len(group)-1], text[len(group)-1:]
		if len(rest) == 0 {
			name = owner
		}
		if key := limit.DecodeKey(owner, name); org == nil || key.Org == *org {
			page = append(page, found{key, counter})
		}
	}
	flush := func() bool { return drain(&page, func(one found) bool { return yield(one.key, one.counter) }) }
	if org != nil {
		s.table.Shard(slots.ShardOf(ownerKey(nil, &limit.Subject{Org: *org}))).Scan(visit, flush)
	} else {
		s.scan(func(_ *slots.Shard, ref slots.Ref, slot *slots.Slot) { visit(ref, slot) }, flush)
	}
	return nil
}
