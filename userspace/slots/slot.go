// Package slots is a hash table whose records live in a memory-mapped file. A write is in the kernel's page cache
// when it returns, with no system call, so it survives the death of the process.
//
// The file is a run of pages. The first ones hold the header and a journal entry for each shard; every other page
// belongs to one shard and holds whole slots. Only the index is on the heap, and it is rebuilt by Open.
package slots

import (
	"hash/crc32"
	"math/bits"
	"sync/atomic"
	"unsafe"

	"weir/userspace/clock"
)

const (
	lineSize  = 64 // a cache line: slots are multiples of it, so a value is never split over two
	pageLines = 64
	pageSize  = pageLines * lineSize
	// MaxText is the most bytes that a key and its note can take together.
	MaxText = (pageLines - 2) * lineSize
)

// Value is the part of a record that changes.
type Value struct {
	Expires clock.Micros
	Words   [5]int64
	Form    uint32
}

// Slot is one record: this line, then its key and its note, which never change. It is valid only while its shard
// is locked.
type Slot struct {
	// tag is stored last and at once, so a slot is always either free or whole:
	// checksum of key and note (32 bits), note length (12), key length (12), lines (8). A free slot has only lines.
	tag     atomic.Uint64
	expires clock.Micros
	words   [5]int64
	form    uint32
	check   uint32
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func (s *Slot) lines() uint32 { return uint32(s.tag.Load() & 0xff) }
func (s *Slot) keyLen() int   { return int(s.tag.Load() >> 8 & 0xfff) }
func (s *Slot) noteLen() int  { return int(s.tag.Load() >> 20 & 0xfff) }
func (s *Slot) free() bool    { return s.tag.Load()>>8 == 0 }

func (s *Slot) text(length int) []byte {
	return unsafe.Slice((*byte)(unsafe.Add(unsafe.Pointer(s), lineSize)), length)
}

// Key returns the record's key, in place.
func (s *Slot) Key() Key { return s.text(s.keyLen()) }

// Note returns the bytes stored with the key, in place.
func (s *Slot) Note() []byte { return s.text(s.keyLen() + s.noteLen())[s.keyLen():] }

// Value returns a copy of the record's value.
func (s *Slot) Value() Value { return Value{Expires: s.expires, Words: s.words, Form: s.form} }

// Read is Value without a copy on the way.
func (s *Slot) Read(into *Value) {
	into.Expires, into.Form = s.expires, s.form
	copyWords(&into.Words, &s.words)
}

// copyWords goes word by word: a wider load would stall on words that have just been stored.
func copyWords(to, from *[5]int64) {
	to[0], to[1], to[2], to[3], to[4] = from[0], from[1], from[2], from[3], from[4]
}

// write is not inlined, so that the compiler keeps the stores around it, and in order. A killed process needs no more:
// every store that it has made reaches the page cache.
//
//go:noinline
func (s *Slot) write(value *Value, check uint32) {
	s.expires, s.form, s.check = value.Expires, value.Form, check
	copyWords(&s.words, &value.Words)
}

func (s *Slot) textIsWhole() bool {
	length := s.keyLen() + s.noteLen()
	return linesFor(length) == s.lines() && crc32.Checksum(s.text(length), castagnoli) == uint32(s.tag.Load()>>32)
}

func (s *Slot) valueIsWhole() bool {
	value := s.Value()
	return value.checksum() == s.check
}

func linesFor(textLength int) uint32 { return uint32(1 + (textLength+lineSize-1)/lineSize) }

// checksum is a few multiplications rather than a CRC, since every charge pays for it.
func (v *Value) checksum() uint32 {
	const odd = 0x9e3779b97f4a7c15
	mix := func(word uint64, turn int) uint64 { return bits.RotateLeft64(word*odd, turn) }
	w := &v.Words
	sum := mix(uint64(v.Expires)+odd, 17) ^ mix(uint64(w[0]), 52) ^ mix(uint64(w[1]), 23) ^
		mix(uint64(w[2]), 58) ^ mix(uint64(w[3]), 29) ^ mix(uint64(w[4]), 0)
	return uint32((sum ^ sum>>32 ^ uint64(v.Form)) * odd >> 32)
}

// Key is a record's key: the length of its group in two bytes, the group, and the rest. The records of one group
// share a shard, so one lock covers them.
type Key []byte

// NewKey starts a key in buf. Append the group, call EndGroup, then append the rest.
func NewKey(buf []byte) Key { return append(buf[:0], 0, 0) }

// EndGroup marks what was appended so far as the group.
func (k Key) EndGroup() Key {
	k[0], k[1] = byte(len(k)-2), byte((len(k)-2)>>8)
	return k
}

// Split returns the group and the rest.
func (k Key) Split() (group, rest []byte) {
	end := 2 + int(k[0]) + int(k[1])<<8
	return k[2:end], k[end:]
}
