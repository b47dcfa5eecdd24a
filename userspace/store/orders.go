package store

import (
	"weir/userspace/clock"
	"weir/userspace/slots"
)

// All orders share a group, so listing them scans one shard.
func orderKey(id string) slots.Key {
	return append(append(slots.NewKey(nil), kindOrder).EndGroup(), id...)
}

// PutOrder implements Store.
func (s *Local) PutOrder(_ clock.Instant, order Order) error {
	key := orderKey(order.ID)
	shard := s.table.Lock(key)
	err := shard.Put(key, order.Text, &slots.Value{Expires: order.Expires})
	shard.Unlock()
	if err != nil {
		return err
	}
	s.Tell(Event{Kind: OrdersChanged})
	return s.Sync()
}

// DeleteOrder implements Store.
func (s *Local) DeleteOrder(now clock.Instant, id string) (bool, error) {
	key := orderKey(id)
	shard := s.table.Lock(key)
	ref := shard.Find(key)
	existed := ref != 0 && now.Steady < shard.Slot(ref).Value().Expires
	if existed {
		shard.Delete(ref)
	}
	shard.Unlock()
	if !existed {
		return false, nil
	}
	s.Tell(Event{Kind: OrdersChanged})
	return true, s.Sync()
}

// Orders implements Store.
func (s *Local) Orders(now clock.Instant) ([]Order, error) {
	var orders []Order
	s.table.Shard(slots.ShardOf(orderKey(""))).Scan(func(_ slots.Ref, slot *slots.Slot) {
		if expires := slot.Value().Expires; kindOf(slot) == kindOrder && now.Steady < expires {
			_, id := slot.Key().Split()
			orders = append(orders, Order{ID: string(id), Text: string(slot.Note()), Expires: expires})
		}
	}, carryOn)
	return orders, nil
}
