package fleet

import (
	"errors"

	"weir/userspace/clock"
	"weir/userspace/limit"
	"weir/userspace/policy"
	"weir/userspace/slots"
)

// account is one counter during an outage.
//
// A node keeps to its share by charging each request once for every node, to a counter that starts from the last
// known usage. So it admits its part of what was left, and of each new period, window and refill.
type account struct {
	key         limit.Key
	name        []byte
	used, share limit.Counter
}

func (s *Store) account(now clock.Instant, demand *limit.Demand, charge *limit.Charge) account {
	a := account{key: keyOf(demand, charge)}
	a.name = appendCounterName(nil, &a.key)
	a.used = limit.Counter(s.ledger.get(entryKey(entryUsed, a.name)))
	a.share = limit.Counter(s.ledger.get(entryKey(entryShare, a.name)))
	if a.used.Shape() == 0 {
		a.used = s.mirror.Counter(a.key)
	}
	if a.share.Shape() == 0 {
		a.share = a.used
	}
	a.used.Advance(now, &charge.Terms)
	a.share.Advance(now, &charge.Terms)
	return a
}

// wait is the time until the node's share has room. The share is never less than one request.
func (a *account) wait(now clock.Instant, charge *limit.Charge, nodes int64) clock.Micros {
	allowed := charge.Terms.Max
	wait := a.used.Wait(now, allowed, charge.Cost)
	if charge.Terms.Shape != limit.Bucket && a.share.Used(now) == a.used.Used(now) {
		return wait
	}
	return max(wait, a.share.Wait(now, allowed, min(charge.Cost*nodes, allowed)))
}

// settleAlone answers a demand without the store.
func (s *Store) settleAlone(now clock.Instant, demand *limit.Demand) error {
	conduct, nodes := s.onOutage(), s.nodes()
	switch conduct {
	case policy.OutageClosed:
		return s.outage()
	case policy.OutageOpen:
		nodes = 1
	}
	s.ledger.mu.Lock()
	defer s.ledger.mu.Unlock()
	accounts := make([]account, len(demand.Charges))
	for i := range demand.Charges {
		charge := &demand.Charges[i]
		accounts[i], charge.Wait = s.account(now, demand, charge), 0
		if !charge.Impossible() && (conduct == policy.OutageShare || charge.Shadow) {
			charge.Wait = accounts[i].wait(now, charge, nodes)
		}
	}
	admitted := demand.Admitted()
	var err error
	for i := range demand.Charges {
		charge, a := &demand.Charges[i], &accounts[i]
		if !demand.Peek && charge.Collects(admitted) {
			err = errors.Join(err, s.owe(now, a, charge, nodes))
		}
		charge.Used, charge.Reset = a.used.Used(now), a.used.Reset(now)
	}
	if conduct == policy.OutageOpen {
		return nil // even on a full disk
	}
	return err
}

// owe charges an account, and notes the debt.
func (s *Store) owe(now clock.Instant, a *account, charge *limit.Charge, nodes int64) error {
	terms := charge.Terms
	if terms.Shape == limit.Bucket {
		// Drawn past empty by an open node, a bucket would refuse for long after the outage.
		if a.used.Wait(now, terms.Max, charge.Cost) > 0 {
			return nil
		}
		// Only the node's share of the refill pays its debt off.
		if terms.Max <= limit.MaxParts/int64(terms.Refill.Per)/nodes {
			terms.Refill.Per *= clock.Micros(nodes)
		}
	}
	key := debtKey(&a.key, s.ledger.generation)
	owed := limit.Counter(s.ledger.get(key))
	owed.Advance(now, &terms)
	a.used.Take(now, charge.Cost)
	a.share.Take(now, charge.Cost*nodes)
	owed.Take(now, charge.Cost)
	if terms.Shape == limit.Window {
		// The debt ends with the window that it was run up in, which may have opened before the outage.
		owed.Words[sinceWord], owed.Expires = a.used.Words[sinceWord], a.used.Expires
	}
	defer s.ledger.written.Store(true)
	return errors.Join(
		s.ledger.put(key, "", slots.Value(owed)),
		s.ledger.put(entryKey(entryUsed, a.name), "", slots.Value(a.used)),
		s.ledger.put(entryKey(entryShare, a.name), "", slots.Value(a.share)),
	)
}
