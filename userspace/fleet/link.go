package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/valkey-io/valkey-go"

	"weir/userspace/clock"
)

var errNoAnswer = errors.New("no answer within the deadline")

// link is one connection to the store. Its first failure ends it, and no call is ever sent twice unless the store
// has said that it did not run: one that got no answer may have.
type link struct {
	client  valkey.Client
	clocks  *clocks
	cluster bool
	ctx     context.Context
	fail    context.CancelCauseFunc
}

// clocks relates the node's clock to the store's, which is the one that the fleet goes by.
type clocks struct {
	now      func() clock.Instant
	dictated bool         // the store takes the node's wall time for its own
	offset   atomic.Int64 // steady time less the store's; unknown before the first reply
}

const unknownOffset = 1 << 62

// observe learns from a time that the store read between sent and received. The offset moves only as far as it
// must, so one stored time keeps giving one steady time.
func (c *clocks) observe(at, sent, received clock.Micros) clock.Micros {
	offset := min(max(clock.Micros(c.offset.Load()), sent-at), received-at)
	c.offset.Store(int64(offset))
	return offset
}

// align gives an instant the store's date.
func (c *clocks) align(now clock.Instant) clock.Instant {
	if offset := c.offset.Load(); offset != unknownOffset {
		now.Wall = now.Steady - clock.Micros(offset)
	}
	return now
}

// reply is what a script returned after the time.
type reply struct {
	at     clock.Micros // on the store's clock
	offset clock.Micros // to add for steady time
	values []valkey.ValkeyMessage
}

// instant is when the script ran, as the node tells time.
func (r *reply) instant() clock.Instant { return clock.Instant{Steady: r.at + r.offset, Wall: r.at} }

// The scripts fix their replies' types, so these need no errors. What is absent reads as empty.

func (r *reply) number(i int) int64 {
	number, _ := r.values[i].AsInt64()
	return number
}

func (r *reply) text(i int) string { return textOf(&r.values[i]) }

func (r *reply) list(i int) []valkey.ValkeyMessage {
	list, _ := r.values[i].ToArray()
	return list
}

func textOf(message *valkey.ValkeyMessage) string {
	text, _ := message.ToString()
	return text
}

func dial(ctx context.Context, target *Target, clocks *clocks, patience time.Duration) (*link, error) {
	options, err := target.options()
	if err != nil {
		return nil, err
	}
	options.Dialer.Timeout, options.Sentinel.Dialer.Timeout, options.ConnWriteTimeout = patience, patience, 5*patience
	type outcome struct {
		client valkey.Client
		err    error
	}
	dialled := make(chan outcome)
	go func() { // NewClient takes no context
		client, err := valkey.NewClient(options)
		select {
		case dialled <- outcome{client, err}:
		case <-ctx.Done():
			if err == nil {
				client.Close()
			}
		}
	}()
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case result := <-dialled:
		if result.err != nil {
			return nil, result.err
		}
		l := &link{client: result.client, clocks: clocks, cluster: result.client.Mode() == valkey.ClientModeCluster}
		l.ctx, l.fail = context.WithCancelCause(ctx)
		context.AfterFunc(l.ctx, l.client.Close)
		return l, nil
	}
}

// broken ends the link, and returns the first cause.
func (l *link) broken(err error) error {
	l.fail(err)
	return context.Cause(l.ctx)
}

// send makes one round trip.
func (l *link) send(patience time.Duration, commands ...valkey.Completed) ([]valkey.ValkeyResult, error) {
	return l.exchange(&patience, commands)
}

// exchange spends patience on a round trip, and gives up even where the client would not, as while it reconnects.
// It counts ticks, which a node that is short of CPU misses: its own delays must not pass for the store's, or a burst
// of requests would cause an outage.
func (l *link) exchange(patience *time.Duration, commands []valkey.Completed) ([]valkey.ValkeyResult, error) {
	const ticks = 16
	done := make(chan []valkey.ValkeyResult, 1)
	go func() { done <- l.client.DoMulti(l.ctx, commands...) }()
	step := max(*patience/ticks, time.Millisecond)
	ticker := time.NewTicker(step)
	defer ticker.Stop()
	for ; *patience > 0; *patience -= step {
		select {
		case results := <-done:
			return results, nil
		case <-l.ctx.Done():
			return nil, context.Cause(l.ctx)
		case <-ticker.C:
		}
	}
	return nil, l.broken(errNoAnswer)
}

// do sends one plain command.
func (l *link) do(patience time.Duration, command valkey.Completed) (valkey.ValkeyResult, error) {
	results, err := l.send(patience, command)
	if err != nil {
		return valkey.ValkeyResult{}, err
	}
	return results[0], results[0].Error()
}

// mostTries bounds how often a call is sent that the store keeps finding late.
const mostTries = 8

// attempt is a call that has not run yet.
type attempt struct {
	index      int
	offset     clock.Micros
	withSource bool
}

// runAll makes calls in one round trip; in more only if a server lacks a script or its clock has jumped.
func (l *link) runAll(patience time.Duration, calls []call) ([]reply, error) {
	replies, pending := make([]reply, len(calls)), make([]attempt, len(calls))
	for i := range pending {
		pending[i] = attempt{index: i, offset: clock.Micros(l.clocks.offset.Load())}
	}
	for tries := 0; len(pending) > 0; tries++ {
		if tries == mostTries {
			return nil, l.broken(errNoAnswer)
		}
		sent := l.clocks.now()
		commands := make([]valkey.Completed, len(pending))
		for i, one := range pending {
			commands[i] = l.command(&calls[one.index], one, sent, patience)
		}
		results, err := l.exchange(&patience, commands)
		if err != nil {
			return nil, err
		}
		received, again := l.clocks.now(), pending[:0]
		for i, one := range pending {
			values, err := results[i].ToArray()
			if refusal, ok := valkey.IsValkeyErr(err); ok && refusal.IsNoScript() && !one.withSource {
				one.withSource = true
				again = append(again, one)
				continue
			} else if err != nil {
				return nil, l.broken(err)
			}
			at, _ := values[0].AsInt64()
			one.offset = l.clocks.observe(clock.Micros(max(at, -at)), sent.Steady, received.Steady)
			if at < 0 {
				again = append(again, one)
			}
			replies[one.index] = reply{at: clock.Micros(at), offset: one.offset, values: values[1:]}
		}
		pending = again
	}
	return replies, nil
}

func (l *link) run(patience time.Duration, one call) (reply, error) {
	replies, err := l.runAll(patience, []call{one})
	if err != nil {
		return reply{}, err
	}
	return replies[0], nil
}

// command tells the script when the node gives up. A call that a stalled server or a mended network delivers after
// that has been decided without the store, and must not be charged again.
func (l *link) command(c *call, how attempt, now clock.Instant, left time.Duration) valkey.Completed {
	dictated, notAfter := "", endless
	if l.clocks.dictated {
		dictated = digits(now.Wall)
	} else if how.offset != unknownOffset {
		notAfter = now.Steady - how.offset + clock.Span(left)
	}
	verb, name := "EVALSHA", c.script.digest
	if how.withSource {
		verb, name = "EVAL", c.script.source
	}
	return l.client.B().Arbitrary(verb, name, digits(len(c.keys))).Keys(c.keys...).Args(dictated, digits(notAfter)).Args(c.args...).Build()
}

// shards returns a key on each primary, by which a command can be routed there.
func (l *link) shards(patience time.Duration, keys keyspace) ([]string, error) {
	if !l.cluster {
		return []string{keys.key(commonPart, "identity", "")}, nil
	}
	result, err := l.do(patience, l.client.B().ClusterSlots().Build())
	if err != nil {
		return nil, err
	}
	type slotRange struct {
		first, last int64
		primary     string
	}
	var ranges []slotRange
	rows, _ := result.ToArray()
	for _, row := range rows {
		fields, _ := row.ToArray()
		if len(fields) < 3 {
			return nil, fmt.Errorf("CLUSTER SLOTS gave %s", row.String())
		}
		columns := reply{values: fields}
		ranges = append(ranges, slotRange{columns.number(0), columns.number(1), fields[2].String()})
	}
	var shards []string
	seen := map[string]bool{}
	for in := range part(parts) {
		key := keys.key(in, "identity", "")
		probe := l.client.B().Get().Key(key).Build()
		slot := int64(probe.Slot())
		at := slices.IndexFunc(ranges, func(r slotRange) bool { return r.first <= slot && slot <= r.last })
		if at < 0 {
			return nil, fmt.Errorf("no node of the Cluster serves slot %d", slot)
		}
		if !seen[ranges[at].primary] {
			seen[ranges[at].primary], shards = true, append(shards, key)
		}
	}
	return shards, nil
}
