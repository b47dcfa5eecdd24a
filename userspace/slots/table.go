package slots

import (
	"errors"
	"hash/maphash"
	"os"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/cespare/xxhash/v2"
)

const (
	// Shards is the number of shards. It and the hash that picks one are part of the file format.
	Shards     = 64
	chunkPages = 1024
	chunkSize  = chunkPages * pageSize // the file grows, and is mapped, a chunk at a time
	chunkLines = chunkPages * pageLines
	maxChunks  = 4096
	headPages  = 1 + Shards*uint32(unsafe.Sizeof(journal{}))/pageSize
)

// ErrFull means that the table has reached its largest size, 16 GiB.
var ErrFull = errors.New("the state has reached its largest size, 16 GiB")

// Table is a set of records, in a file or only in memory.
type Table struct {
	chunks [maxChunks]*[chunkSize]byte
	seed   maphash.Seed
	shards [Shards]Shard

	growing sync.Mutex
	pages   uint32
	noRoom  error
	file    *os.File // nil in memory

	// Torn counts the records that Open found half written by a power loss.
	Torn int
}

// header is the start of the file. Numbers are little-endian, as both supported architectures are.
type header struct {
	magic   [8]byte
	version uint64
	pages   sealed        // in use
	synced  sealed        // known to be on disk
	boot    atomic.Uint64 // identifies the boot in which the file is open; 0 after Close
}

// sealed is a count stored beside its complement, so that damage shows.
type sealed struct{ word atomic.Uint64 }

func (s *sealed) set(count uint32) { s.word.Store(uint64(^count)<<32 | uint64(count)) }

func (s *sealed) get() (count uint32, whole bool) {
	word := s.word.Load()
	return uint32(word), uint32(word>>32) == ^uint32(word)
}

// pageMark is the first word of a page in use. It has the shard's number twice, so that damage shows.
func pageMark(page uint32, shard int) uint64 {
	return 0x7765<<48 | uint64(page)<<16 | uint64(^uint8(shard))<<8 | uint64(shard)
}

// InMemory returns a table that is not saved.
func InMemory() *Table {
	t := &Table{pages: headPages}
	t.chunks[0] = new([chunkSize]byte)
	t.makeShards()
	return t
}

func (t *Table) makeShards() {
	t.seed = maphash.MakeSeed()
	journals := (*[Shards]journal)(unsafe.Pointer(&t.chunks[0][pageSize]))
	for i := range t.shards {
		t.shards[i] = Shard{table: t, journal: &journals[i], number: i, index: make([]uint64, 16), free: map[uint32][]line{}}
	}
}

func (t *Table) header() *header { return (*header)(unsafe.Pointer(t.chunks[0])) }

func (t *Table) slot(at line) *Slot {
	return (*Slot)(unsafe.Add(unsafe.Pointer(t.chunks[at/chunkLines%maxChunks]), at%chunkLines*lineSize))
}

// ShardOf returns the number of the shard that holds a key's group.
func ShardOf(key Key) int {
	group, _ := key.Split()
	return int(xxhash.Sum64(group) % Shards)
}

// Shard returns a shard by number. Lock several in ascending order.
func (t *Table) Shard(number int) *Shard { return &t.shards[number] }

// Lock locks and returns the shard that holds key.
func (t *Table) Lock(key Key) *Shard {
	shard := &t.shards[ShardOf(key)]
	shard.Lock()
	return shard
}

// Bytes is the size of the pages in use.
func (t *Table) Bytes() int64 {
	t.growing.Lock()
	defer t.growing.Unlock()
	return int64(t.pages) * pageSize
}

// NoRoom returns why the table cannot grow, if it has tried and failed.
func (t *Table) NoRoom() error {
	t.growing.Lock()
	defer t.growing.Unlock()
	return t.noRoom
}

// MakeRoom tries again to grow a table that could not.
func (t *Table) MakeRoom() error {
	t.growing.Lock()
	defer t.growing.Unlock()
	if t.noRoom != nil {
		t.noRoom = t.reach(t.pages)
	}
	return t.noRoom
}

// reach sees to it that page is mapped.
func (t *Table) reach(page uint32) error {
	switch chunk := page / chunkPages; {
	case chunk == maxChunks:
		return ErrFull
	case t.chunks[chunk] == nil:
		return t.addChunk(chunk)
	}
	return nil
}

func (t *Table) newPage(shard int) (uint32, error) {
	t.growing.Lock()
	defer t.growing.Unlock()
	page := t.pages
	if t.noRoom != nil { // until MakeRoom finds some: a full disk is not asked again for each request
		return 0, t.noRoom
	}
	if t.noRoom = t.reach(page); t.noRoom != nil {
		return 0, t.noRoom
	}
	// After a power loss, a page past the recorded end may hold an earlier life's slots.
	clear(t.page(page))
	t.slot(page * pageLines).tag.Store(pageMark(page, shard))
	t.pages++
	t.header().pages.set(t.pages)
	return page, nil
}

func (t *Table) page(page uint32) []byte {
	return t.chunks[page/chunkPages][page%chunkPages*pageSize:][:pageSize]
}
