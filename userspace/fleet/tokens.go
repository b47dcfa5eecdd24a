package fleet

import (
	"iter"
	"math"
	"slices"
	"strings"
	"time"

	"weir/userspace/clock"
	"weir/userspace/policy"
	"weir/userspace/slots"
	"weir/userspace/store"
)

// uncapped is for a token that has already been held to its client's cap.
const uncapped = math.MaxInt32

func (s *Store) tokenCall(token store.TokenHash, args ...string) call {
	hash := string(token[:])
	return tokenScript.with([]string{s.keys.key(partOf(hash), tokenKind, hash)}, args...)
}

func (s *Store) clientCall(client, op string, token store.TokenHash, args ...string) call {
	return tokenScript.with([]string{s.keys.key(partOf(client), clientKind, client)}, append([]string{op, string(token[:])}, args...)...)
}

// Learn implements store.Store.
func (s *Store) Learn(now clock.Instant, token store.TokenHash, client string, lifetime time.Duration, most int) error {
	client = strings.Clone(client) // a call can outlive its deadline
	span := digits(clock.Span(lifetime))
	answer, err := s.ask(s.clientCall(client, "reserve", token, span, digits(most)))
	if err == nil && answer.number(0) > 0 {
		return &store.TooManyTokens{Wait: clock.Micros(answer.number(0))}
	} else if err == nil {
		answer, err = s.ask(s.tokenCall(token, "put", client, span))
	}
	if err == nil {
		if former := answer.text(0); former != "" && former != client {
			_, _ = s.ask(s.clientCall(former, "release", token)) // otherwise the place is free when it expires
		}
		_ = s.mirror.Learn(now, token, client, lifetime, uncapped) // without room there, the store is asked each time
		return nil
	} else if s.onOutage() == policy.OutageClosed {
		return err
	}
	if err := s.mirror.Learn(now, token, client, lifetime, most); err != nil {
		return err
	}
	defer s.ledger.written.Store(true)
	return s.ledger.put(entryKey(entryToken, token[:]), client, slots.Value{Expires: now.Steady + clock.Span(lifetime)})
}

// Recall implements store.Store. It asks the store only for a token that the node has not met. In an outage such a
// token may be good, so it is an error and not unknown.
func (s *Store) Recall(now clock.Instant, token store.TokenHash) (string, error) {
	if client, err := s.mirror.Recall(now, token); client != "" {
		return client, err
	}
	client, err, _ := s.recalling.Do(string(token[:]), func() (any, error) { return s.fetchToken(token) })
	return client.(string), err
}

func (s *Store) fetchToken(token store.TokenHash) (string, error) {
	now := s.clocks.now()
	answer, err := s.ask(s.tokenCall(token, "get"))
	if err != nil || answer.number(1) <= 0 {
		return "", err
	}
	_ = s.mirror.Learn(now, token, answer.text(0), clock.Micros(answer.number(1)).Duration(), uncapped)
	return answer.text(0), nil
}

func (s *Store) offerTokens(l *link, tokens iter.Seq[store.Token]) error {
	return s.runPages(l, func(yield func(call) bool) {
		for token := range tokens {
			left := token.Expires - s.clocks.now().Steady
			if left > 0 && (!yield(s.clientCall(token.Client, "reserve", token.Hash, digits(left), digits(uncapped))) ||
				!yield(s.tokenCall(token.Hash, "offer", token.Client, digits(left)))) {
				return
			}
		}
	})
}

// offerKnownTokens gives the store every token of the mirror.
func (s *Store) offerKnownTokens(l *link) error {
	return s.offerTokens(l, func(yield func(store.Token) bool) { s.mirror.Tokens(s.clocks.now(), yield) })
}

// offerNewTokens gives the store the tokens that were learned in an outage.
func (s *Store) offerNewTokens(l *link) error {
	var tokens []store.Token
	for one := range s.ledger.entries(entryToken) {
		tokens = append(tokens, store.Token{Hash: store.TokenHash([]byte(one.name)), Client: one.note, Expires: one.value.Expires})
	}
	if err := s.offerTokens(l, slices.Values(tokens)); err != nil {
		return err
	}
	for _, token := range tokens {
		s.ledger.delete(entryKey(entryToken, token.Hash[:]))
	}
	return nil
}
