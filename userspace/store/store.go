// Package store keeps everything that outlives a request: counters, penalties, learned tokens and operators' orders.
package store

import (
	"crypto/sha256"
	"fmt"
	"time"

	"weir/userspace/address"
	"weir/userspace/clock"
	"weir/userspace/limit"
	"weir/userspace/threshold"
)

// Store is implemented by Local, for one node, and by the fleet's store. It is safe for concurrent use, keeps no
// string or slice that it is given, and takes and returns times on the caller's steady clock.
type Store interface {
	// Settle answers and charges a demand, all or nothing.
	Settle(now clock.Instant, demand *limit.Demand) error
	// Counters calls yield for each counter, or for those of one organization, until it returns false.
	Counters(now clock.Instant, org *limit.Name, yield func(limit.Key, limit.Counter) bool) error

	// CountToken counts a token request and returns the penalty that it meets: the zero Penalty if none.
	CountToken(now clock.Instant, sender address.Key, rule *threshold.Rule) (threshold.Penalty, error)
	// PeekToken is CountToken without the counting.
	PeekToken(now clock.Instant, sender address.Key, rule *threshold.Rule) (threshold.Penalty, error)
	// Penalty returns a sender's penalty, or the zero Penalty. Shadow ones count only if withShadow.
	Penalty(now clock.Instant, sender address.Key, withShadow bool) (threshold.Penalty, error)
	// Penalties calls yield for each penalty in force, shadow ones too, until it returns false.
	Penalties(now clock.Instant, yield func(threshold.Penalty) bool) error
	// Impose records a penalty that XDP gave. It never shortens one, and tells watchers only of a change.
	Impose(now clock.Instant, penalty threshold.Penalty) error
	// Pardon ends a sender's penalty and clears its history. It reports whether there was a penalty.
	Pardon(now clock.Instant, sender address.Key) (bool, error)

	// Learn remembers a token's client for its lifetime, or returns *TooManyTokens if the client holds most already.
	Learn(now clock.Instant, token TokenHash, client string, lifetime time.Duration, most int) error
	// Recall returns a live token's client, or "".
	Recall(now clock.Instant, token TokenHash) (string, error)

	// PutOrder stores an operator's order durably, in place of any with its ID.
	PutOrder(now clock.Instant, order Order) error
	// DeleteOrder reports whether the order existed.
	DeleteOrder(now clock.Instant, id string) (bool, error)
	// Orders returns the orders in force.
	Orders(now clock.Instant) ([]Order, error)

	// Watch registers a function that hears of changes. It is called on the request's path and must not block.
	Watch(func(Event))
	// Health returns what keeps the store from working fully, if anything.
	Health() error
}

// TokenHash is all that is kept of a token.
type TokenHash = [sha256.Size]byte

// TooManyTokens refuses a new token to a client at its cap.
type TooManyTokens struct {
	Wait clock.Micros // until one of its tokens expires
}

func (e *TooManyTokens) Error() string {
	return fmt.Sprintf("the client holds too many live tokens; the next expires in %d s", e.Wait.CeilSeconds())
}

// Never is the expiry of what stays until it is deleted.
const Never clock.Micros = 1 << 62

// Order is a block or an override. The store does not read its Text.
type Order struct {
	ID      string
	Text    string
	Expires clock.Micros
}

// Event is a change that others must act on.
type Event struct {
	Kind    EventKind
	Penalty threshold.Penalty // of Pardoned, only its Sender
}

// EventKind says what changed.
type EventKind uint8

// The kinds of event.
const (
	Penalised EventKind = iota + 1
	Extended            // the end of a penalty, or of its shedding, moved
	Shed                // a penalised sender began to flood
	Pardoned
	OrdersChanged
)

// Change returns the event that tells of a penalty going from before to after, if it changed.
func Change(now clock.Micros, before, after threshold.Penalty) (Event, bool) {
	event := Event{Kind: Extended, Penalty: after}
	switch {
	case !after.InForce(now):
		return Event{}, false
	case !before.InForce(now):
		event.Kind = Penalised
	case after.Shedding(now) && !before.Shedding(now):
		event.Kind = Shed
	case after.Until == before.Until && after.ShedUntil == before.ShedUntil:
		return Event{}, false
	}
	return event, true
}
