package slots

import (
	"bytes"
	"errors"
	"hash/crc32"
	"hash/maphash"
	"math/bits"
	"sync"
)

// ErrTooLong means that a key and its note exceed MaxText.
var ErrTooLong = errors.New("record too long")

// line is the number of a 64-byte line in the file. No slot is at 0.
type line = uint32

// journal makes the overwriting of a value atomic: while target is set, pending is what that slot must hold.
type journal struct {
	pending Slot
	target  uint64
	_       [lineSize - 8]byte
}

// Shard is a part of a table with a lock of its own. Hold the lock for every method but Scan.
type Shard struct {
	sync.Mutex
	table   *Table
	journal *journal
	number  int
	index   []uint64 // open addressing: the key's hash (32 bits), then its line; 0 is empty
	records int
	pages   []uint32
	next    line              // the first unused line of the last page, or a page boundary
	free    map[uint32][]line // by size
	_       [lineSize]byte    // keeps two shards' locks off one cache line
}

// Ref points at a record until it is deleted. The zero Ref points at nothing.
type Ref line

// Slot returns the record that ref points at.
func (s *Shard) Slot(ref Ref) *Slot { return s.table.slot(line(ref)) }

func (s *Shard) hash(key Key) uint32 { return uint32(maphash.Bytes(s.table.seed, key)) }

// Find looks a key up.
func (s *Shard) Find(key Key) Ref {
	hash, mask := s.hash(key), uint32(len(s.index)-1)
	for at := hash & mask; s.index[at] != 0; at = (at + 1) & mask {
		if entry := s.index[at]; uint32(entry>>32) == hash && bytes.Equal(s.table.slot(line(entry)).Key(), key) {
			return Ref(entry)
		}
	}
	return 0
}

// FindAfter is Find for a key that was likely inserted right after previous, which may be 0. A right guess spares
// the hash and a cache miss in the index.
func (s *Shard) FindAfter(previous Ref, key Key) Ref {
	if previous != 0 {
		next := previous + Ref(s.Slot(previous).lines())
		if next%pageLines != 0 && bytes.Equal(s.Slot(next).Key(), key) {
			return next
		}
	}
	return s.Find(key)
}

// Get returns a key's value, or the zero Value.
func (s *Shard) Get(key Key) Value {
	if ref := s.Find(key); ref != 0 {
		return s.Slot(ref).Value()
	}
	return Value{}
}

// Set overwrites a record's value.
func (s *Shard) Set(ref Ref, value *Value) {
	check := value.checksum()
	s.journal.pending.write(value, check)
	s.journal.target = uint64(ref)
	s.Slot(ref).write(value, check)
	s.journal.target = 0
}

// Put stores a record, in place of any with the same key.
func (s *Shard) Put(key Key, note string, value *Value) error {
	old := s.Find(key)
	if old != 0 && string(s.Slot(old).Note()) == note {
		s.Set(old, value)
		return nil
	}
	if _, err := s.Insert(key, note, value); err != nil {
		return err
	}
	if old != 0 {
		s.Delete(old)
	}
	return nil
}

// Insert stores a record whose key is not in the table.
func (s *Shard) Insert(key Key, note string, value *Value) (Ref, error) {
	length := len(key) + len(note)
	if length > MaxText {
		return 0, ErrTooLong
	}
	lines := linesFor(length)
	at, err := s.allocate(lines)
	if err != nil {
		return 0, err
	}
	slot := s.table.slot(at)
	text := slot.text(length)
	copy(text[copy(text, key):], note)
	slot.write(value, value.checksum())
	slot.tag.Store(uint64(crc32.Checksum(text, castagnoli))<<32 | uint64(len(note))<<20 | uint64(len(key))<<8 | uint64(lines))
	s.link(at)
	return Ref(at), nil
}

// Delete removes a record.
func (s *Shard) Delete(ref Ref) {
	s.unlink(line(ref))
	s.release(line(ref))
}

// Scan calls visit for each record, which it may delete. It takes the lock for a page at a time, so decisions go on
// meanwhile; after each page it calls pause, unlocked, and stops if that returns false.
func (s *Shard) Scan(visit func(Ref, *Slot), pause func() bool) bool {
	for i := 0; s.scanPage(i, visit); i++ {
		if !pause() {
			return false
		}
	}
	return true
}

func (s *Shard) scanPage(i int, visit func(Ref, *Slot)) bool {
	s.Lock()
	defer s.Unlock()
	if i >= len(s.pages) {
		return false
	}
	first := s.pages[i] * pageLines
	for at := first + 1; at < first+pageLines; {
		slot := s.table.slot(at)
		if slot.lines() == 0 {
			break
		}
		if !slot.free() {
			visit(Ref(at), slot)
		}
		at += slot.lines()
	}
	return true
}

func (s *Shard) allocate(lines uint32) (line, error) {
	if free := s.free[lines]; len(free) > 0 {
		s.free[lines] = free[:len(free)-1]
		return free[len(free)-1], nil
	}
	if used := s.next % pageLines; used == 0 || used+lines > pageLines {
		page, err := s.table.newPage(s.number)
		if err != nil {
			return 0, err
		}
		s.pages = append(s.pages, page)
		s.next = page*pageLines + 1
	}
	at := s.next
	s.next += lines
	s.table.slot(at).tag.Store(uint64(lines))
	return at, nil
}

func (s *Shard) release(at line) {
	slot := s.table.slot(at)
	slot.tag.Store(uint64(slot.lines()))
	s.free[slot.lines()] = append(s.free[slot.lines()], at)
}

func (s *Shard) link(at line) {
	s.records++
	s.reserve(s.records)
	s.place(uint64(s.hash(s.table.slot(at).Key()))<<32 | uint64(at))
}

// reserve grows the index until records fill at most three quarters of it.
func (s *Shard) reserve(records int) {
	if records*4 <= len(s.index)*3 {
		return
	}
	old := s.index
	s.index = make([]uint64, 1<<bits.Len(uint(records*4/3)))
	for _, entry := range old {
		if entry != 0 {
			s.place(entry)
		}
	}
}

func (s *Shard) place(entry uint64) {
	mask := uint32(len(s.index) - 1)
	at := uint32(entry>>32) & mask
	for s.index[at] != 0 {
		at = (at + 1) & mask
	}
	s.index[at] = entry
}

// unlink closes the gap by moving later entries back, so the index needs no tombstones.
func (s *Shard) unlink(target line) {
	mask := uint32(len(s.index) - 1)
	gap := s.hash(s.table.slot(target).Key()) & mask
	for line(s.index[gap]) != target {
		gap = (gap + 1) & mask
	}
	for at := (gap + 1) & mask; s.index[at] != 0; at = (at + 1) & mask {
		if home := uint32(s.index[at]>>32) & mask; (at-home)&mask >= (at-gap)&mask {
			s.index[gap], gap = s.index[at], at
		}
	}
	s.index[gap] = 0
	s.records--
}
