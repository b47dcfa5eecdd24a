package store

import (
	"slices"
	"strings"
	"sync"
	"time"

	"weir/userspace/clock"
	"weir/userspace/slots"
)

// liveTokens holds when each client's tokens expire, in order, to enforce its cap.
type liveTokens struct {
	mu       sync.Mutex
	expiries map[string][]clock.Micros
}

// load adds an expiry out of order; sortAll must follow.
func (l *liveTokens) load(client string, expires clock.Micros) {
	if l.expiries == nil {
		l.expiries = map[string][]clock.Micros{}
	}
	l.expiries[client] = append(l.expiries[client], expires)
}

func (l *liveTokens) sortAll() {
	for _, expiries := range l.expiries {
		slices.Sort(expiries)
	}
}

func (l *liveTokens) add(client string, expires clock.Micros) {
	l.load(strings.Clone(client), expires)
	expiries := l.expiries[client]
	for i := len(expiries) - 1; i > 0 && expiries[i-1] > expires; i-- {
		expiries[i-1], expiries[i] = expires, expiries[i-1]
	}
}

func (l *liveTokens) remove(client string, expires clock.Micros) {
	if at, found := slices.BinarySearch(l.expiries[client], expires); found {
		l.expiries[client] = slices.Delete(l.expiries[client], at, at+1)
	}
}

func unexpired(expiries []clock.Micros, now clock.Micros) []clock.Micros {
	first, _ := slices.BinarySearch(expiries, now+1)
	return expiries[first:]
}

func (l *liveTokens) sweep(now clock.Micros) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for client, expiries := range l.expiries {
		if live := unexpired(expiries, now); len(live) == 0 {
			delete(l.expiries, client)
		} else if len(live) < len(expiries) {
			l.expiries[client] = live
		}
	}
}

func tokenKey(buf []byte, token TokenHash) slots.Key {
	return append(append(slots.NewKey(buf), kindToken), token[:]...).EndGroup()
}

// Learn implements Store.
func (s *Local) Learn(now clock.Instant, token TokenHash, client string, lifetime time.Duration, most int) error {
	s.tokens.mu.Lock()
	defer s.tokens.mu.Unlock()
	key := tokenKey(nil, token)
	shard := s.table.Lock(key)
	defer shard.Unlock()

	// Some token services hand out the same token until it expires, which takes no new place.
	var oldClient string
	var oldExpiry clock.Micros
	if ref := shard.Find(key); ref != 0 {
		oldClient, oldExpiry = string(shard.Slot(ref).Note()), shard.Slot(ref).Value().Expires
	}
	isRenewal := oldClient == client && oldExpiry > now.Steady
	if live := unexpired(s.tokens.expiries[client], now.Steady); !isRenewal && len(live) >= most {
		return &TooManyTokens{Wait: live[len(live)-most] - now.Steady}
	}
	expires := now.Steady + clock.Span(lifetime)
	if err := shard.Put(key, client, &slots.Value{Expires: expires}); err != nil {
		return err
	}
	s.tokens.remove(oldClient, oldExpiry)
	s.tokens.add(client, expires)
	return nil
}

// Recall implements Store.
func (s *Local) Recall(now clock.Instant, token TokenHash) (string, error) {
	var buf [40]byte
	key := tokenKey(buf[:], token)
	shard := s.table.Lock(key)
	defer shard.Unlock()
	if ref := shard.Find(key); ref != 0 && now.Steady < shard.Slot(ref).Value().Expires {
		return string(shard.Slot(ref).Note()), nil
	}
	return "", nil
}

// Token is a learned token.
type Token struct {
	Hash    TokenHash
	Client  string
	Expires clock.Micros
}

// Tokens calls yield for each live token until it returns false.
func (s *Local) Tokens(now clock.Instant, yield func(Token) bool) {
	var page []Token
	s.scan(func(_ *slots.Shard, _ slots.Ref, slot *slots.Slot) {
		if expires := slot.Value().Expires; kindOf(slot) == kindToken && now.Steady < expires {
			group, _ := slot.Key().Split()
			page = append(page, Token{Hash: TokenHash(group[1:]), Client: string(slot.Note()), Expires: expires})
		}
	}, func() bool { return drain(&page, yield) })
}
