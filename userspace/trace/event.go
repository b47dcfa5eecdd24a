package trace

import (
	"encoding/json"
	"errors"
	"math"

	"weir/userspace/address"
	"weir/userspace/clock"
	"weir/userspace/limit"
	"weir/userspace/orders"
	"weir/userspace/store"
)

// Event is a line of the decision log that is no request. One of its fields is set.
type Event struct {
	Pardon address.Key
	Orders []orders.Order // all that are in force from now on
	Lost   int64          // lines that could not be written before this one
}

// Order is a block or an override as the decision log has it.
type Order struct {
	orders.Order
	Lasts clock.Micros `json:"lasts_us,omitempty"` // from the line's time; 0 is for ever
}

var errOrders = errors.New("orders must be a list of blocks and overrides")

// event returns nil for a line that is none.
func (p *parser) event(at clock.Instant) (*Event, error) {
	switch {
	case p.found[lostPart].field != nil:
		lost, err := p.integer(lostPart, 1, math.MaxInt64>>16)
		return &Event{Lost: lost}, err
	case p.found[pardonPart].field != nil:
		sender, err := address.ParseKey(p.text(pardonPart))
		if err != nil {
			return nil, errors.New("pardon must be an address or an IPv6 /64")
		}
		return &Event{Pardon: sender}, nil
	case p.found[ordersPart].field == nil:
		return nil, nil
	}
	var logged []Order
	if json.Unmarshal([]byte(p.text(ordersPart)), &logged) != nil {
		return nil, errOrders
	}
	event := &Event{Orders: []orders.Order{}}
	for _, order := range logged {
		if !order.valid() {
			return nil, errOrders
		}
		if order.Expires = store.Never; order.Lasts > 0 {
			order.Expires = at.Steady + min(order.Lasts, latest)
		}
		event.Orders = append(event.Orders, order.Order)
	}
	return event, nil
}

func (o *Order) valid() bool {
	if o.Override == nil {
		return o.Block.IsValid()
	}
	return len(o.Override.Org) <= len(limit.ClientPrefix)+limit.MaxNameLength && o.Override.Org != ""
}
