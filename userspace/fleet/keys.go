package fleet

import (
	"encoding/binary"

	"github.com/cespare/xxhash/v2"

	"weir/userspace/limit"
)

// A key is PREFIX:FORMAT:{TAG}KIND:NAME. The tag is a number and comes before any name, so no tenant can choose it.
// All of this is part of the store's format; nodes with different formats share nothing.
const (
	format = "1"

	// parts is how many tags organizations, clients and tokens are spread over. A batch needs one script call for
	// each part that it touches on a Cluster.
	parts = 1024
	// commonPart holds the box, and the counters that belong to no organization.
	commonPart part = 0

	counterKind = "counter:"
	receiptKind = "receipt:"
	historyKind = "history:"
	tokenKind   = "token:"
	clientKind  = "client:"

	nodesRoll   = "nodes"
	readersRoll = "readers"
)

type part uint16

func partOf(name string) part { return part(xxhash.Sum64String(name) % parts) }

func counterPart(subject *limit.Subject, by limit.By) part {
	if by&limit.ByOrg == 0 {
		return commonPart
	}
	return partOf(subject.Org.Text)
}

// keyspace is the start of all of a fleet's keys.
type keyspace string

func newKeyspace(prefix string) keyspace { return keyspace(prefix + ":" + format + ":") }

func (k keyspace) appendKey(buf []byte, in part, kind string) []byte {
	const hex = "0123456789abcdef"
	buf = append(append(buf, k...), '{', hex[in>>8], hex[in>>4&15], hex[in&15], '}')
	return append(buf, kind...)
}

func (k keyspace) key(in part, kind, name string) string {
	return string(append(k.appendKey(nil, in, kind), name...))
}

func (k keyspace) appendCounter(buf []byte, key *limit.Key) []byte {
	return appendCounterName(k.appendKey(buf, counterPart(&key.Subject, key.By), counterKind), key)
}

func (k keyspace) counter(key *limit.Key) string { return string(k.appendCounter(nil, key)) }

// receipt is the key that says that one generation of a node's debt has been added to a counter.
func (k keyspace) receipt(key *limit.Key, generation uint64) string {
	buf := binary.LittleEndian.AppendUint64(k.appendKey(nil, counterPart(&key.Subject, key.By), receiptKind), generation)
	return string(appendCounterName(buf, key))
}

// counterNamed undoes counter.
func (k keyspace) counterNamed(key string) (limit.Key, bool) {
	return parseCounterName(key[len(k)+len("{000}")+len(counterKind):])
}

// box returns the keys that every call of the box's script has, and then more of its part.
func (k keyspace) box(more ...string) []string {
	keys := append([]string{"records", "versions", "ends", "latest"}, more...)
	for i, name := range keys {
		keys[i] = k.key(commonPart, name, "")
	}
	return keys
}

// channel is where changes to the box are announced.
func (k keyspace) channel() string { return k.key(commonPart, "latest", "") }

// appendCounterName gives every part its length, so no two counters share a name.
func appendCounterName(buf []byte, key *limit.Key) []byte {
	owner := &key.Subject
	if key.By&limit.ByOrg == 0 {
		owner = &nobody
	}
	return key.AppendCounter(owner.AppendOwner(buf), key.Limit, key.By)
}

var nobody limit.Subject

// parseCounterName reports false for a name that weir did not write.
func parseCounterName(name string) (key limit.Key, ok bool) {
	// DecodeKey trusts the lengths in a name. Padding keeps it inside a foreign one, which then fails the comparison.
	padded := name + padding
	end := 2 + int(padded[1])
	key = limit.DecodeKey(padded[:end], padded[end:])
	if key.By&limit.ByAddress == 0 {
		key.Address = nobody.Address
	}
	return key, string(appendCounterName(nil, &key)) == name
}

var padding = string(make([]byte, 6*(limit.MaxNameLength+2)))
