package fleet

import (
	"weir/userspace/address"
	"weir/userspace/clock"
	"weir/userspace/policy"
	"weir/userspace/threshold"
)

// CountToken implements store.Store.
func (s *Store) CountToken(now clock.Instant, sender address.Key, rule *threshold.Rule) (threshold.Penalty, error) {
	id := penaltyID(sender, rule.Shadow)
	answer, err := s.judge(id, rule, true)
	if err == nil {
		s.tally.uncounted.Add(1 - answer.number(1))
		s.adopt(id, &answer)
		return verdict(now, id, &answer), nil
	} else if s.onOutage() == policy.OutageClosed {
		return threshold.Penalty{}, err
	}
	// Dividing a threshold among the nodes would penalise a sender that keeps to it.
	penalty, err := s.mirror.CountToken(now, sender, rule)
	if penalty.InForce(now.Steady) {
		s.noteUnsent(id)
	}
	return penalty, err
}

// PeekToken implements store.Store.
func (s *Store) PeekToken(now clock.Instant, sender address.Key, rule *threshold.Rule) (threshold.Penalty, error) {
	id := penaltyID(sender, rule.Shadow)
	answer, err := s.judge(id, rule, false)
	if err == nil {
		return verdict(now, id, &answer), nil
	} else if s.onOutage() == policy.OutageClosed {
		return threshold.Penalty{}, err
	}
	return s.mirror.PeekToken(now, sender, rule)
}

func (s *Store) senderKeys(sender address.Key) []string {
	return s.keys.box(historyKind+sender.String(), "senders")
}

func (s *Store) judge(id string, rule *threshold.Rule, counts bool) (reply, error) {
	args := []string{
		"judge", id, digits(int(flag(counts))), digits(rule.Penalty), digits(rule.ShedAbove), digits(rule.ShedQuiet),
		digits(rule.Depth()), digits(rule.Memory()), digits(rule.MaxSenders),
	}
	for _, one := range rule.Thresholds {
		args = append(args, one.Name, digits(one.Max), digits(one.Per))
	}
	return s.ask(boxScript.with(s.senderKeys(senderOf(id)), args...))
}

// verdict takes the store's time for the request's, so that the round trip is not added to the wait.
func verdict(now clock.Instant, id string, answer *reply) threshold.Penalty {
	if met, ok := decodeRecord(answer.text(0), clock.Instant{Steady: now.Steady, Wall: answer.at}); ok {
		return met.penalty(id)
	}
	return threshold.Penalty{}
}

// Penalty implements store.Store from the mirror.
func (s *Store) Penalty(now clock.Instant, sender address.Key, withShadow bool) (threshold.Penalty, error) {
	return s.mirror.Penalty(now, sender, withShadow)
}

// Penalties implements store.Store from the mirror.
func (s *Store) Penalties(now clock.Instant, yield func(threshold.Penalty) bool) error {
	return s.mirror.Penalties(now, yield)
}

func (s *Store) imposeCall(now clock.Instant, penalty threshold.Penalty) call {
	shedEnds := ""
	if penalty.ShedUntil != 0 {
		shedEnds = digits(penalty.ShedUntil - now.Steady)
	}
	return boxScript.with(s.keys.box(), "impose", penaltyID(penalty.Sender, penalty.Shadow), penalty.Threshold,
		digits(penalty.Since-now.Steady), digits(penalty.Until-now.Steady), shedEnds)
}

// Impose implements store.Store. In an outage the penalty holds here, and reaches the others afterwards.
func (s *Store) Impose(now clock.Instant, penalty threshold.Penalty) error {
	id := penaltyID(penalty.Sender, penalty.Shadow)
	if answer, err := s.ask(s.imposeCall(now, penalty)); err == nil {
		s.adopt(id, &answer)
		return nil
	}
	defer s.noteUnsent(id)
	return s.mirror.Impose(now, penalty)
}

// Pardon implements store.Store.
func (s *Store) Pardon(_ clock.Instant, sender address.Key) (bool, error) {
	answer, err := s.command(boxScript.with(s.senderKeys(sender), "pardon", string(sender[:])))
	return err == nil && answer.number(0) == 1, err
}
