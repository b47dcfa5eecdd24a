package fleet

import (
	"encoding/binary"
	"fmt"

	"weir/userspace/limit"
)

// groupCharges bounds one script call, during which the server does nothing else, to about a millisecond.
const groupCharges = 512

// The modes of a demand in settle.lua.
const (
	modeCharge byte = iota
	modeDoomed
	modePeek
)

// batch is the demands of one round trip. It is reused.
type batch struct {
	keys    keyspace
	cluster bool
	groups  []*group
	filling map[part]*group
	buf     []byte
}

// group is the demands of one script call, with each counter and each kind of charge listed once.
type group struct {
	demands  []*limit.Demand
	places   []uint16 // of each charge's counter, demand after demand
	keys     []string
	owners   []owner
	keyAt    map[string]uint16
	chargeAt map[chargeKind]uint16

	charges, encoded []byte
	counters, drafts []limit.Counter
}

// owner is a charge that leads to a counter's key.
type owner struct {
	demand *limit.Demand
	charge *limit.Charge
}

type chargeKind struct {
	max, cost, per, tokens int64
	form                   uint32
	shadow, always, drawn  bool
}

func kindOf(charge *limit.Charge) chargeKind {
	terms := &charge.Terms
	kind := chargeKind{
		max: terms.Max, cost: charge.Cost, form: terms.Plan<<8 | uint32(terms.Shape),
		shadow: charge.Shadow, always: charge.Always && !charge.Shadow, drawn: terms.Shape != limit.Bucket || terms.Max != limit.Unlimited,
	}
	switch terms.Shape {
	case limit.Window:
		kind.per = int64(terms.Per)
	case limit.Bucket:
		kind.per, kind.tokens = int64(terms.Refill.Per), terms.Refill.Tokens
	}
	return kind
}

func (k *chargeKind) appendTo(buf []byte) []byte {
	buf = binary.LittleEndian.AppendUint32(buf, k.form)
	for _, number := range [...]int64{k.max, k.cost, k.per, k.tokens} {
		buf = binary.LittleEndian.AppendUint64(buf, uint64(number))
	}
	return append(buf, flag(k.shadow), flag(k.always), flag(k.drawn))
}

func (b *batch) reset(keys keyspace, cluster bool) {
	if b.filling == nil {
		b.filling = map[part]*group{}
	}
	clear(b.filling)
	b.keys, b.cluster, b.groups = keys, cluster, b.groups[:0]
}

// groupFor returns a group with room for more.
func (b *batch) groupFor(in part) *group {
	if g := b.filling[in]; g != nil && len(g.places) < groupCharges {
		return g
	}
	var g *group
	if len(b.groups) < cap(b.groups) {
		g = b.groups[:len(b.groups)+1][len(b.groups)]
	}
	if g == nil {
		g = &group{keyAt: map[string]uint16{}, chargeAt: map[chargeKind]uint16{}}
	}
	clear(g.keyAt)
	clear(g.chargeAt)
	g.demands, g.places, g.keys, g.owners = g.demands[:0], g.places[:0], g.keys[:0], g.owners[:0]
	g.charges, g.encoded = g.charges[:0], g.encoded[:0]
	b.groups, b.filling[in] = append(b.groups, g), g
	return g
}

func (b *batch) add(demand *limit.Demand) error {
	home := commonPart
	if b.cluster {
		home = counterPart(&demand.Subject, limit.ByOrg)
	}
	g, mode := b.groupFor(home), modeCharge
	if demand.Peek {
		mode = modePeek
	} else if demand.Doomed {
		mode = modeDoomed
	}
	g.demands, g.encoded = append(g.demands, demand), append(g.encoded, mode, byte(len(demand.Charges)))
	for i := range demand.Charges {
		charge := &demand.Charges[i]
		if b.cluster && charge.By&limit.ByOrg == 0 {
			return fmt.Errorf("limit %q is keyed by neither org nor project, which a Cluster needs", charge.Limit)
		}
		key := keyOf(demand, charge)
		b.buf = b.keys.appendCounter(b.buf[:0], &key)
		place, listed := g.keyAt[string(b.buf)]
		if !listed {
			name := string(b.buf)
			place, g.keys, g.owners = uint16(len(g.keys)), append(g.keys, name), append(g.owners, owner{demand, charge})
			g.keyAt[name] = place
		}
		kind := kindOf(charge)
		kindPlace, listed := g.chargeAt[kind]
		if !listed {
			kindPlace, g.charges = uint16(len(g.chargeAt)), kind.appendTo(g.charges)
			g.chargeAt[kind] = kindPlace
		}
		g.places = append(g.places, place)
		g.encoded = binary.LittleEndian.AppendUint16(binary.LittleEndian.AppendUint16(g.encoded, place+1), kindPlace+1)
	}
	return nil
}

func (b *batch) calls() []call {
	calls := make([]call, len(b.groups))
	for i, g := range b.groups {
		calls[i] = settleScript.with(g.keys, string(g.charges), string(g.encoded))
	}
	return calls
}

// answer settles the demands again, on the counters that the script started from and at its time. That gives the
// script's verdicts with every figure, at a fraction of what Lua would take to work them out.
func (g *group) answer(from *reply, remember func(limit.Key, limit.Counter)) {
	now, stored := from.instant(), from.list(0)
	g.counters = g.counters[:0]
	for i := range stored {
		g.counters = append(g.counters, decodeCounter(textOf(&stored[i]), now))
	}
	places := g.places
	for _, demand := range g.demands {
		own := places[:len(demand.Charges)]
		places, g.drafts = places[len(own):], g.drafts[:0]
		for _, place := range own {
			g.drafts = append(g.drafts, g.counters[place])
		}
		changed := demand.Settle(now, g.drafts)
		for i, place := range own {
			if changed&(1<<i) != 0 {
				g.counters[place] = g.drafts[i]
			}
		}
	}
	for i, one := range g.owners {
		remember(keyOf(one.demand, one.charge), g.counters[i])
	}
}
