package fleet

import (
	"fmt"

	"weir/userspace/clock"
	"weir/userspace/slots"
	"weir/userspace/store"
)

// command makes an operator's change, which holds on this node on return. It needs the store: made on one node
// alone, it could not be ordered against the other nodes' changes.
func (s *Store) command(change call) (reply, error) {
	l := s.online()
	if l == nil {
		return reply{}, fmt.Errorf("%w; nothing was changed: until it is back, edit the policy's addresses or overrides and reload", s.outage())
	}
	answer, err := l.run(s.patience(), change)
	if err == nil {
		err = s.pull(l, false)
	}
	if err != nil {
		return answer, fmt.Errorf("%w; the change may have been made: repeat it when the store is back", s.outage())
	}
	return answer, nil
}

func (s *Store) orderCall(op string, now clock.Instant, order store.Order) call {
	span := order.Expires
	if span != store.Never {
		span -= now.Steady
	}
	return boxScript.with(s.keys.box(), op, recordOrder+order.ID, order.Text, digits(span))
}

// PutOrder implements store.Store.
func (s *Store) PutOrder(now clock.Instant, order store.Order) error {
	const keyOverhead = 3
	if keyOverhead+len(order.ID)+len(order.Text) > slots.MaxText {
		return slots.ErrTooLong // for the mirrors
	}
	_, err := s.command(s.orderCall("put", now, order))
	return err
}

// DeleteOrder implements store.Store.
func (s *Store) DeleteOrder(_ clock.Instant, id string) (bool, error) {
	answer, err := s.command(boxScript.with(s.keys.box(), "withdraw", recordOrder+id))
	return err == nil && answer.number(0) == 1, err
}

// Orders implements store.Store from the mirror.
func (s *Store) Orders(now clock.Instant) ([]store.Order, error) { return s.mirror.Orders(now) }
