package slots

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Version is the format that this program writes, and the latest that it reads.
const Version = 1

var magic = [8]byte{'w', 'e', 'i', 'r', 's', 't', 'a', 't'}

// Errors of Open, which leaves the file as it found it.
var (
	ErrDamaged = errors.New("damaged")
	ErrNewer   = errors.New("written by a newer weir")
)

// Open opens or creates the table in path; the caller keeps other processes away. boot is a number, not 0, that
// identifies this boot of the machine: a file left open in another one has been through a power loss.
func Open(path string, boot uint64) (*Table, error) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) {
		if err = create(path); err != nil {
			return nil, fmt.Errorf("creating %s: %w", path, err)
		}
		file, err = os.OpenFile(path, os.O_RDWR, 0)
	}
	if err != nil {
		return nil, err
	}
	t := &Table{file: file}
	if err := t.load(boot); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), t.unmap())
	}
	return t, nil
}

// create renames a complete file into place, so that a crash here cannot leave one that looks truncated.
func create(path string) error {
	file, err := os.OpenFile(path+".new", os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	var pages sealed
	pages.set(headPages)
	start := magic[:]
	for _, word := range []uint64{Version, pages.word.Load(), pages.word.Load()} {
		start = binary.LittleEndian.AppendUint64(start, word)
	}
	if err := reserve(file, 0); err != nil {
		return err
	}
	if _, err := file.Write(start); err != nil {
		return err
	}
	if err := file.Sync(); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

// reserve claims a chunk's disk space at once: a store into a hole of a full disk would kill the process.
func reserve(file *os.File, chunk uint32) error {
	for {
		err := unix.Fallocate(int(file.Fd()), 0, int64(chunk)*chunkSize, chunkSize)
		if err == nil {
			return nil
		}
		if !errors.Is(err, unix.EINTR) {
			return fmt.Errorf("reserving %d MiB for %s: %w", chunkSize>>20, file.Name(), err)
		}
	}
}

func (t *Table) addChunk(chunk uint32) error {
	if t.file == nil {
		t.chunks[chunk] = new([chunkSize]byte)
		return nil
	}
	if err := reserve(t.file, chunk); err != nil {
		return err
	}
	return t.mapChunk(chunk)
}

func (t *Table) mapChunk(chunk uint32) error {
	data, err := unix.Mmap(int(t.file.Fd()), int64(chunk)*chunkSize, chunkSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return fmt.Errorf("mapping %s: %w", t.file.Name(), err)
	}
	// Only a hint. Read-ahead would cache the file in large units, each of which is slower to dirty and is synced whole.
	_ = unix.Madvise(data, unix.MADV_RANDOM)
	t.chunks[chunk] = (*[chunkSize]byte)(data)
	return nil
}

// Sync puts everything written so far on disk.
func (t *Table) Sync() error {
	if t.file == nil {
		return nil
	}
	pages := uint32(t.Bytes() / pageSize)
	if err := unix.Fdatasync(int(t.file.Fd())); err != nil {
		return fmt.Errorf("syncing %s: %w", t.file.Name(), err)
	}
	if synced, _ := t.header().synced.get(); synced < pages {
		t.header().synced.set(pages)
	}
	return nil
}

// Close syncs and releases the table. It keeps every shard locked: a decision that outlives a shutdown waits for the
// process to end instead of touching unmapped memory.
func (t *Table) Close() error {
	if t.file == nil {
		return nil
	}
	for i := range t.shards {
		t.shards[i].Lock()
	}
	err := t.Sync()
	if err == nil {
		t.header().boot.Store(0)
		err = t.Sync()
	}
	return errors.Join(err, t.unmap())
}

func (t *Table) unmap() error {
	var errs []error
	for _, chunk := range &t.chunks {
		if chunk != nil {
			errs = append(errs, unix.Munmap(chunk[:]))
		}
	}
	return errors.Join(append(errs, t.file.Close())...)
}

// syncHeader leaves the other pages alone: after a crash they may all be dirty, and start-up should not wait.
func (t *Table) syncHeader() error { return unix.Msync(t.page(0), unix.MS_SYNC) }
