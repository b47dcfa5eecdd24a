package store

import (
	"hash/maphash"
	"maps"
	"slices"
	"sync"
	"time"

	"weir/userspace/clock"
	"weir/userspace/slots"
)

// liveTokens holds when each client's tokens expire, in order, to enforce its cap. Clients are known by a seeded hash,
// and the many that have one token are kept apart, in a map that the garbage collector need not read.
type liveTokens struct {
	mu      sync.Mutex
	single  map[uint64]clock.Micros
	several map[uint64][]clock.Micros
}

var clientSeed = maphash.MakeSeed()

func newLiveTokens() *liveTokens {
	return &liveTokens{single: map[uint64]clock.Micros{}, several: map[uint64][]clock.Micros{}}
}

func (l *liveTokens) of(client uint64) []clock.Micros {
	if only, ok := l.single[client]; ok {
		return []clock.Micros{only}
	}
	return l.several[client]
}

func (l *liveTokens) set(client uint64, expiries []clock.Micros) {
	if len(expiries) == 1 {
		l.single[client] = expiries[0]
	} else {
		delete(l.single, client)
	}
	if len(expiries) > 1 {
		l.several[client] = expiries
	} else {
		delete(l.several, client)
	}
}

// load adds an expiry out of order; sortAll must follow.
func (l *liveTokens) load(name []byte, expires clock.Micros) {
	client := maphash.Bytes(clientSeed, name)
	l.set(client, append(l.of(client), expires))
}

func (l *liveTokens) sortAll() {
	for _, expiries := range l.several {
		slices.Sort(expiries)
	}
}

func (l *liveTokens) add(name string, expires clock.Micros) {
	client := maphash.String(clientSeed, name)
	at, _ := slices.BinarySearch(l.of(client), expires)
	l.set(client, slices.Insert(l.of(client), at, expires))
}

func (l *liveTokens) remove(name string, expires clock.Micros) {
	client := maphash.String(clientSeed, name)
	if at, found := slices.BinarySearch(l.of(client), expires); found {
		l.set(client, slices.Delete(l.of(client), at, at+1))
	}
}

func unexpired(expiries []clock.Micros, now clock.Micros) []clock.Micros {
	first, _ := slices.BinarySearch(expiries, now+1)
	return expiries[first:]
}

func (l *liveTokens) sweep(now clock.Micros) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for client, expiries := range l.several {
		l.set(client, unexpired(expiries, now))
	}
	maps.DeleteFunc(l.single, func(_ uint64, expires clock.Micros) bool { return expires <= now })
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
	if live := unexpired(s.tokens.of(maphash.String(clientSeed, client)), now.Steady); !isRenewal && len(live) >= most {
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
