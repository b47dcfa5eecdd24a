package slots

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"

	"golang.org/x/sys/unix"
)

// loader checks a whole file before it writes a byte, so that a damaged one stays as it was found.
type loader struct {
	*Table
	// afterPowerLoss: the disk got each page at its own moment, so a slot may be half written. After a mere crash
	// the page cache is whole, and any wrong checksum is damage.
	afterPowerLoss bool
	synced         uint32
	repairs        []func()
}

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}

func (t *Table) load(boot uint64) error {
	l := loader{Table: t}
	if err := l.mapFile(boot); err != nil {
		return err
	}
	t.makeShards()
	for page := headPages; page < t.pages; page++ {
		if err := l.assignPage(page); err != nil {
			return err
		}
	}
	// A shard at a time, so that its index stays in the processor's cache.
	for i := range t.shards {
		shard := &t.shards[i]
		shard.reserve(len(shard.pages) * pageLines / 2)
		for _, page := range shard.pages {
			if err := l.loadPage(shard, page); err != nil {
				return err
			}
		}
	}
	// A copy of the file may have holes where the original had reserved space.
	for chunk := (t.pages - 1) / chunkPages; chunk < maxChunks && t.chunks[chunk] != nil; chunk++ {
		if err := reserve(t.file, chunk); err != nil {
			return err
		}
	}
	for _, repair := range l.repairs {
		repair()
	}
	for i := range t.shards {
		t.shards[i].journal.target = 0
	}
	t.header().pages.set(t.pages)
	if err := t.file.Chmod(0o600); err != nil {
		return err
	}
	// The repairs must be on disk before the mark that makes the next Open strict.
	if len(l.repairs) > 0 {
		if err := t.Sync(); err != nil {
			return err
		}
	}
	t.header().boot.Store(boot)
	return t.syncHeader()
}

func (l *loader) mapFile(boot uint64) error {
	var start [16]byte
	if _, err := io.ReadFull(l.file, start[:]); err != nil {
		return damaged("truncated before the end of its header")
	}
	if [8]byte(start[:]) != magic {
		return damaged("it does not begin like a weir state file")
	}
	if version := binary.LittleEndian.Uint64(start[8:]); version > Version {
		return fmt.Errorf("%w: format %d, and this one reads up to %d", ErrNewer, version, Version)
	} else if version == 0 {
		return damaged("its format version is 0")
	}
	info, err := l.file.Stat()
	if err != nil {
		return err
	}
	chunks := uint32(min(info.Size()/chunkSize, maxChunks))
	if chunks == 0 {
		return damaged("truncated to %d bytes", info.Size())
	}
	for chunk := range chunks {
		if err := l.mapChunk(chunk); err != nil {
			return err
		}
		_ = unix.Madvise(l.chunks[chunk][:], unix.MADV_WILLNEED) // only a hint: every page is about to be read
	}
	head := l.header()
	l.afterPowerLoss = head.boot.Load() != 0 && head.boot.Load() != boot
	pages, pagesWhole := head.pages.get()
	synced, syncedWhole := head.synced.get()
	if !pagesWhole || !syncedWhole {
		return damaged("its header fails its check")
	}
	if l.afterPowerLoss {
		pages = max(min(pages, chunks*chunkPages), synced)
	}
	if pages > chunks*chunkPages {
		return damaged("truncated to %d bytes", info.Size())
	}
	l.pages, l.synced = pages, synced
	return nil
}

func (l *loader) assignPage(page uint32) error {
	mark := l.slot(page * pageLines).tag.Load()
	// A page whose mark never reached the disk goes to shard 0, empty.
	if isLost := l.afterPowerLoss && page >= l.synced && mark == 0; !isLost && mark != pageMark(page, int(mark%Shards)) {
		return damaged("page %d is not a state page", page)
	}
	shard := &l.shards[mark%Shards]
	shard.pages = append(shard.pages, page)
	return nil
}

func (l *loader) loadPage(shard *Shard, page uint32) error {
	first := page * pageLines
	at := first + 1
	if l.slot(first).tag.Load() == 0 {
		l.repairs = append(l.repairs, func() {
			clear(l.page(page))
			l.slot(first).tag.Store(pageMark(page, shard.number))
		})
		shard.next = at
		return nil
	}
	for ; at < first+pageLines && l.slot(at).tag.Load() != 0; at += l.slot(at).lines() {
		if lines := l.slot(at).lines(); lines < 2 || at+lines > first+pageLines {
			return damaged("the record at byte %d has an impossible size", int64(at)*lineSize)
		}
		if err := l.loadSlot(shard, at); err != nil {
			return err
		}
	}
	shard.next = at
	if unused := l.page(page)[(at-first)*lineSize:]; bytes.Count(unused, []byte{0}) != len(unused) {
		if !l.afterPowerLoss {
			return damaged("the record at byte %d has lost its head", int64(at)*lineSize)
		}
		l.repairs = append(l.repairs, func() { clear(unused) })
	}
	return nil
}

func (l *loader) loadSlot(shard *Shard, at line) error {
	slot := l.slot(at)
	if slot.free() {
		shard.free[slot.lines()] = append(shard.free[slot.lines()], at)
		return nil
	}
	value, textIsWhole := slot.Value(), slot.textIsWhole()
	overwrite := func() { slot.write(&value, value.checksum()) }
	switch journal := shard.journal; {
	case textIsWhole && !l.afterPowerLoss && journal.target == uint64(at) && journal.pending.valueIsWhole():
		value = journal.pending.Value()
		l.repairs = append(l.repairs, overwrite)
	case textIsWhole && slot.valueIsWhole():
	case !l.afterPowerLoss:
		return damaged("the record at byte %d fails its checksum", int64(at)*lineSize)
	case textIsWhole: // each word is the old one or the new one
		l.Torn++
		l.repairs = append(l.repairs, overwrite)
	default:
		l.Torn++
		l.repairs = append(l.repairs, func() { shard.release(at) })
		return nil
	}
	// Put writes a replacement before it deletes the original, so a crash can leave both.
	if twin := shard.Find(slot.Key()); twin != 0 {
		loser := at
		if shard.Slot(twin).expires < value.Expires {
			loser = line(twin)
			shard.unlink(loser)
			shard.link(at)
		}
		l.repairs = append(l.repairs, func() { shard.release(loser) })
		return nil
	}
	shard.link(at)
	return nil
}
