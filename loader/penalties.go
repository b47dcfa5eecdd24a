package loader

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/ringbuf"

	"weir/userspace/address"
	"weir/userspace/clock"
	"weir/userspace/threshold"
)

// ErrNoRoom means that the penalty table is full, or the share of it that one IPv6 /48 may have.
var ErrNoRoom = errors.New("no room in XDP's penalty table")

// Entry is a penalty in the kernel's table. It may have ended.
type Entry struct {
	threshold.Penalty
	// IsNews is set from when XDP gives or changes the penalty until that is acknowledged.
	IsNews  bool
	version uint32
}

func senderOf(key address.Key) uint64 {
	addr := key.Prefix().Addr()
	if addr.Is4() {
		return math.MaxUint32<<32 | kernelAddress(addr).High
	}
	return kernelAddress(addr).High
}

func penaltyKeyOf(sender uint64, shadow bool) bpfPenaltyKey {
	return bpfPenaltyKey{SenderHigh: uint32(sender >> 32), SenderLow: uint32(sender), Shadow: flag(shadow)}
}

func (k bpfPenaltyKey) sender() address.Key {
	if k.SenderHigh == math.MaxUint32 {
		key := address.Key{4}
		binary.BigEndian.PutUint32(key[1:], k.SenderLow)
		return key
	}
	key := address.Key{6}
	binary.BigEndian.PutUint64(key[1:], uint64(k.SenderHigh)<<32|uint64(k.SenderLow))
	return key
}

func (g *Guard) entryOf(key bpfPenaltyKey, value *bpfPenalty) Entry {
	entry := Entry{IsNews: value.Term.Version != value.Reported, version: value.Term.Version, Penalty: threshold.Penalty{
		Sender:    key.sender(),
		Since:     micros(value.Term.Since),
		Until:     micros(value.Term.Until),
		ShedUntil: micros(value.Term.ShedUntil),
		Shadow:    key.Shadow != 0,
	}}
	g.programMu.RLock()
	defer g.programMu.RUnlock()
	for _, t := range g.program.config.Rule.Thresholds {
		if thresholdID(t.Name) == value.Term.Threshold {
			entry.Threshold = t.Name
		}
	}
	return entry
}

// command has the kernel carry out a change, atomically with respect to packets.
func (g *Guard) command(verb bpfVerb, key bpfPenaltyKey, term bpfTerm) error {
	frame, err := binary.Append(nil, binary.NativeEndian, bpfCommand{Verb: verb, Key: key, Term: term})
	if err != nil {
		return err
	}
	g.programMu.RLock()
	defer g.programMu.RUnlock()
	outcome, err := g.program.WeirCommand.Run(&ebpf.RunOptions{Data: frame})
	switch {
	case err != nil:
		return fmt.Errorf("change XDP's tables: %w", err)
	case bpfOutcome(outcome) == bpfOutcomeOUTCOME_NO_ROOM:
		return ErrNoRoom
	case bpfOutcome(outcome) != bpfOutcomeOUTCOME_DONE:
		return fmt.Errorf("change XDP's tables: command %d was not understood", verb)
	}
	return nil
}

// Impose enters a penalty that the agent knows of. It shortens none, and is no news.
func (g *Guard) Impose(p threshold.Penalty) error {
	return g.command(bpfVerbVERB_IMPOSE, penaltyKeyOf(senderOf(p.Sender), p.Shadow), bpfTerm{
		Since: nanos(p.Since), Until: nanos(p.Until), ShedUntil: nanos(p.ShedUntil), Threshold: thresholdID(p.Threshold),
	})
}

// Acknowledge says that the agent has stored an entry. If XDP has changed it since, that is news at once.
func (g *Guard) Acknowledge(e Entry) error {
	return g.command(bpfVerbVERB_ACKNOWLEDGE, penaltyKeyOf(senderOf(e.Sender), e.Shadow), bpfTerm{Version: e.version})
}

// Pardon removes a sender's penalties and its history.
func (g *Guard) Pardon(sender address.Key) error {
	return g.command(bpfVerbVERB_PARDON, penaltyKeyOf(senderOf(sender), false), bpfTerm{})
}

// Entry returns a sender's real or shadow penalty; the zero Entry if it has none.
func (g *Guard) Entry(sender address.Key, shadow bool) (Entry, error) {
	key := penaltyKeyOf(senderOf(sender), shadow)
	var value bpfPenalty
	if err := g.tables.byName[bpfMapPenalties].LookupWithFlags(key, &value, ebpf.LookupLock); errors.Is(err, ebpf.ErrKeyNotExist) {
		return Entry{}, nil
	} else if err != nil {
		return Entry{}, err
	}
	return g.entryOf(key, &value), nil
}

// Entries returns every penalty.
func (g *Guard) Entries() (entries []Entry, err error) {
	err = scan(g.tables, bpfMapPenalties, bpfTableTABLE_PENALTIES, func(key bpfPenaltyKey, value *bpfPenalty) error {
		entries = append(entries, g.entryOf(key, value))
		return nil
	})
	return entries, err
}

// AwaitNews waits until XDP gives or changes a penalty, and returns whose. There is no more news of that penalty until
// it is acknowledged. Only one goroutine may wait.
func (g *Guard) AwaitNews(ctx context.Context) (address.Key, error) {
	defer context.AfterFunc(ctx, func() { _ = g.news.Flush() })()
	for ctx.Err() == nil {
		record, err := g.news.Read()
		if errors.Is(err, ringbuf.ErrFlushed) {
			continue
		} else if err != nil {
			return address.Key{}, err
		}
		var key bpfPenaltyKey
		_, err = binary.Decode(record.RawSample, binary.NativeEndian, &key)
		return key.sender(), err
	}
	return address.Key{}, ctx.Err()
}

// Sweep frees the room of penalties that have ended and of histories that no threshold looks at any more.
func (g *Guard) Sweep() error {
	g.programMu.RLock()
	memory := g.program.config.Rule.Memory()
	g.programMu.RUnlock()
	now := clock.Boot()
	return errors.Join(
		scan(g.tables, bpfMapPenalties, bpfTableTABLE_PENALTIES, func(key bpfPenaltyKey, value *bpfPenalty) error {
			if micros(value.Term.Until) > now {
				return nil
			}
			return g.command(bpfVerbVERB_EXPIRE_PENALTY, key, bpfTerm{})
		}),
		scan(g.tables, bpfMapHistories, bpfTableTABLE_SENDERS, func(sender uint64, value *bpfHistory) error {
			if micros(value.Latest)+memory > now {
				return nil
			}
			return g.command(bpfVerbVERB_EXPIRE_HISTORY, penaltyKeyOf(sender, false), bpfTerm{})
		}),
		g.command(bpfVerbVERB_END_SWEEP, bpfPenaltyKey{}, bpfTerm{}))
}

// scan visits a table's entries in batches, which unlike a walk from key to key is not thrown back by a removal.
func scan[K, V any](t *tables, name string, table bpfTable, visit func(K, *V) error) error {
	if ledger, err := t.ledger(); err != nil || ledger.Entries[table] == 0 {
		return err
	}
	const batch = 256
	keys, values := make([]K, batch), make([]V, batch)
	var cursor ebpf.MapBatchCursor
	for done := false; !done; {
		n, err := t.byName[name].BatchLookup(&cursor, keys, values, &ebpf.BatchOptions{ElemFlags: uint64(ebpf.LookupLock)})
		if done = errors.Is(err, ebpf.ErrKeyNotExist); err != nil && !done {
			return fmt.Errorf("read XDP's table of %s: %w", name, err)
		}
		for i := range n {
			if err := visit(keys[i], &values[i]); err != nil {
				return err
			}
		}
	}
	return nil
}
