package store

import (
	"weir/userspace/clock"
	"weir/userspace/limit"
	"weir/userspace/slots"
)

// In a fleet, the embedded store is the node's copy of the shared one. These methods keep it so.

func counterKey(buf []byte, key *limit.Key) slots.Key {
	keys := counterKeys{subject: &key.Subject, owner: ownerKey(buf, &key.Subject)}
	return keys.of(&limit.Charge{Limit: key.Limit, By: key.By})
}

// Counter returns one counter, or the zero Counter.
func (s *Local) Counter(key limit.Key) limit.Counter {
	var buf [256]byte
	encoded := counterKey(buf[:], &key)
	shard := s.table.Lock(encoded)
	defer shard.Unlock()
	return limit.Counter(shard.Get(encoded))
}

// SetCounter overwrites one counter.
func (s *Local) SetCounter(key limit.Key, counter limit.Counter) error {
	var buf [256]byte
	encoded := counterKey(buf[:], &key)
	shard := s.table.Lock(encoded)
	defer shard.Unlock()
	return shard.Put(encoded, "", (*slots.Value)(&counter))
}

// SetOrders stores orders and drops those that have expired, with one event and no wait for the disk.
func (s *Local) SetOrders(now clock.Instant, orders []Order) error {
	defer s.Tell(Event{Kind: OrdersChanged})
	shard := s.table.Lock(orderKey(""))
	defer shard.Unlock()
	for _, order := range orders {
		key := orderKey(order.ID)
		if now.Steady < order.Expires {
			if err := shard.Put(key, order.Text, &slots.Value{Expires: order.Expires}); err != nil {
				return err
			}
		} else if ref := shard.Find(key); ref != 0 {
			shard.Delete(ref)
		}
	}
	return nil
}
