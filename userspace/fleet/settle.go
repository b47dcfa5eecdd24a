package fleet

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

	"weir/userspace/clock"
	"weir/userspace/limit"
)

// Settle implements store.Store.
func (s *Store) Settle(now clock.Instant, demand *limit.Demand) error {
	if s.online() != nil {
		if s.refusals.isRecent(now.Steady, &demand.Subject) && s.mirrorRefuses(s.clocks.align(now), demand) {
			s.tally.byMemory.Add(1)
			return nil
		}
		if s.queue.submit(demand) {
			if !demand.Peek && !demand.Admitted() {
				s.refusals.note(now.Steady, &demand.Subject)
			}
			return nil
		}
		now = s.clocks.now()
	}
	s.tally.inOutage.Add(1)
	return s.settleAlone(s.clocks.align(now), demand)
}

func keyOf(demand *limit.Demand, charge *limit.Charge) limit.Key {
	return limit.Key{Limit: charge.Limit, By: charge.By, Subject: demand.Subject}
}

// mirrorRefuses answers a demand that the last known usage already refuses, as other nodes can only have added to
// it. It leaves to the store one that would change a counter: by charge: always, or by bringing new terms.
func (s *Store) mirrorRefuses(now clock.Instant, demand *limit.Demand) bool {
	if demand.Peek {
		return false
	}
	counters := make([]limit.Counter, 0, 8)
	for i := range demand.Charges {
		counters = append(counters, s.mirror.Counter(keyOf(demand, &demand.Charges[i])))
	}
	return demand.Settle(now, counters) == 0 && !demand.Admitted()
}

// refusals remembers whom the store has just refused. The mirror alone decides whether to refuse again, so a
// collision costs nothing but freshness.
type refusals [1 << 14]atomic.Int64

// trustRefusal is how long the mirror speaks for the store. Meanwhile other nodes may spend a limit with a longer
// wait, which the refusal should name.
const trustRefusal = clock.Second

func (r *refusals) of(subject *limit.Subject) *atomic.Int64 {
	hash := xxhash.Sum64String(subject.Org.Text)*31 + xxhash.Sum64String(subject.Project.Text)
	return &r[hash%uint64(len(r))]
}

func (r *refusals) note(now clock.Micros, subject *limit.Subject) {
	r.of(subject).Store(int64(now + trustRefusal))
}

func (r *refusals) isRecent(now clock.Micros, subject *limit.Subject) bool {
	return int64(now) < r.of(subject).Load()
}

// ticket is a demand that waits for its batch.
type ticket struct {
	demand   *limit.Demand
	answered chan bool
}

var tickets = sync.Pool{New: func() any { return &ticket{answered: make(chan bool, 1)} }}

// queue gathers demands while a batch is on its way, so batches grow with the load and an idle node adds no wait.
type queue struct {
	mu      sync.Mutex
	waiting []*ticket
	closed  bool
	filled  chan struct{}
}

// submit reports whether the store answered the demand.
func (q *queue) submit(demand *limit.Demand) bool {
	t := tickets.Get().(*ticket)
	defer tickets.Put(t)
	t.demand = demand
	q.mu.Lock()
	if q.closed {
		q.mu.Unlock()
		return false
	}
	q.waiting = append(q.waiting, t)
	isFirst := len(q.waiting) == 1
	q.mu.Unlock()
	if isFirst {
		q.filled <- struct{}{}
	}
	return <-t.answered
}

// take returns all that waits, and keeps spare for what comes next.
func (q *queue) take(spare []*ticket, closing bool) []*ticket {
	q.mu.Lock()
	defer q.mu.Unlock()
	taken := q.waiting
	q.waiting, q.closed = spare[:0], closing
	return taken
}

func (s *Store) settleBatches(ctx context.Context) {
	var taken []*ticket
	var work batch
	for closing := false; !closing; {
		select {
		case <-s.queue.filled:
			runtime.Gosched() // requests that are ready to run join this batch
		case <-ctx.Done():
			closing = true
		}
		taken = s.queue.take(taken, closing)
		answered := len(taken) > 0 && s.settleBatch(&work, taken)
		for _, t := range taken {
			t.answered <- answered
		}
	}
}

func (s *Store) settleBatch(work *batch, taken []*ticket) bool {
	l := s.online()
	if l == nil {
		return false
	}
	work.reset(s.keys, l.cluster)
	for _, t := range taken {
		if err := work.add(t.demand); err != nil {
			l.fail(unfit{err})
			return false
		}
	}
	replies, err := l.runAll(s.deadline(), work.calls())
	if err != nil {
		return false
	}
	s.tally.roundTrips.Add(1)
	s.tally.byStore.Add(int64(len(taken)))
	for i := range replies {
		work.groups[i].answer(&replies[i], s.remember)
	}
	return true
}
