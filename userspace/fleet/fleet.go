// Package fleet is the store that nodes share, on Valkey or Redis.
//
// Limits and thresholds are decided by scripts, on the store's clock. The node's embedded store is its mirror: it has
// every penalty and order, and the tokens and counters that the node has met. A node that is cut off goes on from the
// mirror, and notes in a ledger what it must tell the store on its return.
package fleet

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sync/singleflight"

	"weir/userspace/clock"
	"weir/userspace/policy"
	"weir/userspace/store"
)

// Options say which fleet a node joins, and with what.
type Options struct {
	Target   *Target
	Policy   *policy.Policy
	Mirror   *store.Local
	StateDir string // the mirror's
	Now      func() clock.Instant
	Log      *slog.Logger
	// DictateTime has the store go by Now and not by its own clock, so that one node can be run on simulated time.
	DictateTime bool
}

// Store implements store.Store.
type Store struct {
	target *Target
	keys   keyspace
	node   string
	mirror *store.Local
	ledger *ledger
	log    *slog.Logger
	clocks clocks
	policy atomic.Pointer[policy.Policy]

	link    atomic.Pointer[link]  // the latest that the node has caught up on
	trouble atomic.Pointer[error] // why the latest attempt failed
	cluster atomic.Bool

	asking    *semaphore.Weighted
	recalling singleflight.Group // by token
	queue     queue
	refusals  refusals
	box       box
	tally     tally

	stop  context.CancelFunc
	tasks sync.WaitGroup
}

var _ store.Store = (*Store)(nil)

// startPatience is how long a start waits for the store before it serves without.
const startPatience = 5 * time.Second

// Join starts a node, and carries in what its mirror holds from before it first joined. A store that is down is no
// error, but one that turns the node away is.
func Join(options Options) (*Store, error) {
	s := &Store{
		target: options.Target, keys: newKeyspace(options.Target.prefix), node: rand.Text(),
		mirror: options.Mirror, log: options.Log.With("store", options.Target.String()),
		clocks: clocks{now: options.Now, dictated: options.DictateTime},
		asking: semaphore.NewWeighted(mostAsking),
		queue:  queue{filled: make(chan struct{}, 1)},
		box:    box{unsent: map[string]bool{}},
	}
	s.clocks.offset.Store(unknownOffset)
	s.policy.Store(options.Policy)
	s.trouble.Store(new(errors.New("still connecting")))
	var err error
	if s.ledger, err = openLedger(options.StateDir); err != nil {
		return nil, err
	}
	if err := s.ledger.carry(options.Now(), s.mirror); err != nil {
		return nil, errors.Join(err, s.ledger.close())
	}

	var ctx context.Context
	ctx, s.stop = context.WithCancel(context.Background())
	first := make(chan error, 1)
	s.tasks.Go(func() { s.stayConnected(ctx, first) })
	s.tasks.Go(func() { s.settleBatches(ctx) })
	s.tasks.Go(func() { s.ledger.maintain(ctx, options.Now) })
	select {
	case err = <-first:
	case <-time.After(max(startPatience, s.deadline())):
	}
	if isMisconfigured(err) {
		return nil, errors.Join(fmt.Errorf("store %s: %w", s, err), s.Close())
	}
	return s, nil
}

// Close takes the node out of the fleet's count, and ends its work. The mirror stays open.
func (s *Store) Close() error {
	if l := s.online(); l != nil {
		_, _ = s.attend(l, min(s.deadline(), time.Second), nodesRoll, s.node, 0) // otherwise its place lapses
	}
	s.stop()
	s.tasks.Wait()
	return s.ledger.close()
}

// Check says why the node cannot use a policy.
func (s *Store) Check(rules *policy.Policy) error {
	if s.cluster.Load() {
		return rules.FitsCluster()
	}
	return nil
}

// Use puts a policy's fleet section in force.
func (s *Store) Use(rules *policy.Policy) { s.policy.Store(rules) }

// String names the store without its password.
func (s *Store) String() string { return s.target.String() }

func (s *Store) onOutage() string { return s.policy.Load().Fleet.OnOutage }

func (s *Store) deadline() time.Duration { return s.policy.Load().Fleet.Deadline.Std() }

// patience is the deadline of work that no request waits for.
func (s *Store) patience() time.Duration { return max(s.deadline(), 2*time.Second) }

// online returns the link, or nil in an outage.
func (s *Store) online() *link {
	if l := s.link.Load(); l != nil && l.ctx.Err() == nil {
		return l
	}
	return nil
}

// mostAsking is how many calls about senders and tokens a node has on their way at once. Anyone can cause those, and
// a flood of them must not make decisions on limits miss their deadline.
const mostAsking = 32

var errBusy = errors.New("too many token requests and unknown tokens wait for the fleet's store")

// ask makes one call, unless the node is too busy, there is an outage, or the call starts one.
func (s *Store) ask(one call) (reply, error) {
	l := s.online()
	if l == nil {
		return reply{}, s.outage()
	}
	ctx, cancel := context.WithTimeout(l.ctx, s.deadline())
	defer cancel()
	if s.asking.Acquire(ctx, 1) == nil {
		defer s.asking.Release(1)
		if answer, err := l.run(s.deadline(), one); err == nil {
			return answer, nil
		}
	}
	if l.ctx.Err() == nil {
		return reply{}, errBusy
	}
	return reply{}, s.outage()
}

// ErrOutage is in every error that comes of being cut off from the store.
var ErrOutage = errors.New("cut off from the fleet's store")

func (s *Store) outage() error {
	cause := *s.trouble.Load()
	if l := s.link.Load(); l != nil && l.ctx.Err() != nil {
		cause = context.Cause(l.ctx)
	}
	return fmt.Errorf("%w %s: %w", ErrOutage, s, cause)
}

// nodes is how many nodes a limit is divided among.
func (s *Store) nodes() int64 { return max(s.ledger.standing().nodes, s.policy.Load().Fleet.Nodes) }

// conduct says what the node does in an outage.
func (s *Store) conduct() string {
	switch s.onOutage() {
	case policy.OutageOpen:
		return "admitting past every limit"
	case policy.OutageClosed:
		return "refusing what needs the store"
	}
	return fmt.Sprintf("admitting 1/%d of what each limit has left", s.nodes())
}

// Health implements store.Store.
func (s *Store) Health() error {
	var outage error
	if s.online() == nil {
		outage = fmt.Errorf("%w; %s", s.outage(), s.conduct())
	}
	return errors.Join(outage, s.mirror.Health(), s.ledger.health())
}

// Ready says why the node should get no traffic. One that goes on through an outage still should.
func (s *Store) Ready() error {
	if s.online() == nil && s.onOutage() == policy.OutageClosed {
		return s.outage()
	}
	return nil
}

// Watch implements store.Store. Whatever changes, on any node, changes the mirror.
func (s *Store) Watch(watcher func(store.Event)) { s.mirror.Watch(watcher) }
