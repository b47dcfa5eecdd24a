package fleet

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/valkey-io/valkey-go"

	"weir/userspace/clock"
)

const (
	beatEvery = time.Second
	// attendance is how long a silent node still counts as one of the fleet.
	attendance = 30 * time.Second
	// pullEvery is the least time between two reads of the box, so that a flood of changes is read in batches.
	pullEvery = 5 * time.Millisecond

	shortestRetry, longestRetry = 20 * time.Millisecond, 500 * time.Millisecond
	// restoreGrace lets every node put back the usage that it knew before any adds to it. It exceeds longestRetry.
	restoreGrace = 2 * time.Second
)

var errReplaced = errors.New("the store was restarted, emptied or failed over")

// unfit is a policy that the store cannot serve.
type unfit struct{ error }

// isMisconfigured reports whether waiting would not help.
func isMisconfigured(err error) bool {
	if err == nil {
		return false
	}
	for _, refusal := range []string{"WRONGPASS", "NOAUTH", "NOPERM", "DB index is out of range"} {
		if strings.Contains(err.Error(), refusal) {
			return true
		}
	}
	return errors.As(err, new(unfit)) || errors.As(err, new(*tls.CertificateVerificationError))
}

// stayConnected runs one session after another until ctx ends. first gets the outcome of the first attempt.
func (s *Store) stayConnected(ctx context.Context, first chan<- error) {
	var once sync.Once
	var logged time.Time
	for retry := shortestRetry; ; retry = min(2*retry, longestRetry) {
		began := time.Now()
		err := s.session(ctx, func() { once.Do(func() { first <- nil }) })
		s.trouble.Store(&err)
		wasOnline := s.link.Swap(nil) != nil
		if ctx.Err() != nil {
			return
		}
		if wasOnline {
			s.tally.outages.Add(1)
		}
		if wasOnline && time.Since(began) > beatEvery {
			retry = shortestRetry
		}
		if wasOnline || time.Since(logged) > time.Minute {
			logged = time.Now()
			s.log.Error("cut off from the store", "error", err, "meanwhile", s.conduct())
		}
		once.Do(func() { first <- err })
		if sleep(ctx, retry/2+mathrand.N(retry/2)) != nil {
			return
		}
	}
}

func sleep(ctx context.Context, span time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(span):
		return nil
	}
}

// session connects, catches up, and follows the store until something fails.
func (s *Store) session(ctx context.Context, connected func()) (err error) {
	l, err := dial(ctx, s.target, &s.clocks, s.patience())
	if err != nil {
		return err
	}
	defer func() { err = l.broken(err) }()
	s.cluster.Store(l.cluster)
	if err := s.Check(s.policy.Load()); err != nil {
		return unfit{err}
	}
	shards, err := l.shards(s.patience(), s.keys)
	if err != nil {
		return err
	}
	news, err := s.subscribe(l)
	if err != nil {
		return err
	}
	identity, err := s.identify(l, shards)
	if err != nil {
		return err
	}
	began := time.Now()
	if err := s.countNodes(l, began); err != nil {
		return err
	}
	s.warn(l, shards)
	if err := s.catchUp(l, identity); err != nil {
		return err
	}
	s.link.Store(l)
	// What was admitted while the node caught up.
	if err := s.report(l); err != nil {
		return err
	}
	s.log.Info("connected to the store", "mode", string(l.client.Mode()), "nodes", s.nodes())
	connected()

	beat := time.NewTicker(beatEvery)
	defer beat.Stop()
	for err == nil {
		select {
		case <-l.ctx.Done():
			return nil
		case <-news:
		case <-beat.C:
			err = s.beat(l, shards, identity, began)
		}
		if err == nil {
			err = s.pull(l, false)
		}
		if err == nil {
			err = sleep(l.ctx, pullEvery)
		}
	}
	return err
}

// subscribe returns once the node will hear of every later change to the box.
func (s *Store) subscribe(l *link) (<-chan struct{}, error) {
	news := make(chan struct{}, 1)
	wake := func() {
		select {
		case news <- struct{}{}:
		default:
		}
	}
	go func() {
		ctx := valkey.WithOnSubscriptionHook(l.ctx, func(valkey.PubSubSubscription) { wake() })
		err := l.client.Receive(ctx, l.client.B().Subscribe().Channel(s.keys.channel()).Build(), func(valkey.PubSubMessage) { wake() })
		if err == nil {
			err = errors.New("unsubscribed")
		}
		l.fail(fmt.Errorf("listening for changes: %w", err))
	}()
	select {
	case <-news:
		return news, nil
	case <-l.ctx.Done():
		return nil, context.Cause(l.ctx)
	case <-time.After(s.patience()):
		return nil, errNoAnswer
	}
}

// identify returns a number, not 0, that changes whenever the store may have lost writes. It also shows that every
// shard takes writes.
func (s *Store) identify(l *link, shards []string) (uint64, error) {
	calls := make([]call, len(shards))
	for i := range shards {
		calls[i] = identifyScript.with(shards[i:i+1], rand.Text())
	}
	replies, err := l.runAll(s.patience(), calls)
	var names strings.Builder
	for _, answer := range replies {
		names.WriteString(answer.text(0))
	}
	return xxhash.Sum64String(names.String()) | 1, err
}

// attend counts id as present in a roll for span. The reply has the number of all present.
func (s *Store) attend(l *link, patience time.Duration, roll, id string, span time.Duration) (reply, error) {
	return l.run(patience, boxScript.with(s.keys.box(roll, "senders"), "attend", id, digits(clock.Span(span))))
}

// countNodes believes a lower count only once the others have had time to return too.
func (s *Store) countNodes(l *link, began time.Time) error {
	answer, err := s.attend(l, s.patience(), nodesRoll, s.node, attendance)
	if err == nil {
		s.ledger.amend(func(standing *standing) {
			if nodes := answer.number(0); nodes > standing.nodes || time.Since(began) > attendance {
				standing.nodes = nodes
			}
		})
	}
	return err
}

func (s *Store) beat(l *link, shards []string, identity uint64, began time.Time) error {
	if current, err := s.identify(l, shards); err != nil {
		return err
	} else if current != identity {
		return errReplaced
	}
	if err := s.countNodes(l, began); err != nil {
		return err
	}
	return s.report(l) // of a request that saw the outage just as it ended
}

// catchUp exchanges with the store what either has missed. Every step can be repeated.
func (s *Store) catchUp(l *link, identity uint64) error {
	known := s.ledger.standing().identity
	if err := s.syncBox(l, identity); err != nil {
		return err
	}
	if identity != known {
		if err := s.offerKnownTokens(l); err != nil {
			return err
		}
	}
	// A new node's mirror holds its own usage, which is among its debts.
	if identity != known && known != neverJoined {
		s.log.Warn("the store may have lost writes: putting back the usage that this node knows")
		if err := s.restoreCounters(l); err != nil {
			return err
		}
		if err := sleep(l.ctx, restoreGrace); err != nil {
			return err
		}
	}
	if err := s.repay(l); err != nil {
		return err
	}
	s.ledger.amend(func(standing *standing) { standing.identity = identity })
	return nil
}

// report tells the store what the node did without it, if anything, and ends the node's shares.
func (s *Store) report(l *link) error {
	if err := s.offerBox(l); err != nil || !s.ledger.written.Swap(false) {
		return err
	}
	if err := errors.Join(s.repay(l), s.offerNewTokens(l)); err != nil {
		s.ledger.written.Store(true)
		return err
	}
	s.ledger.endShares()
	return nil
}
