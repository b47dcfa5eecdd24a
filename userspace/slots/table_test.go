package slots

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"weir/userspace/clock"
)

const thisBoot, nextBoot = 1, 2

type record struct {
	note  string
	value Value
}

func keyOf(n int) Key {
	return fmt.Appendf(Key(fmt.Appendf(NewKey(nil), "group%d", n%7)).EndGroup(), "key%d", n)
}

func open(t *testing.T, path string, boot uint64) *Table {
	t.Helper()
	table, err := Open(path, boot)
	if err != nil {
		t.Fatal(err)
	}
	return table
}

// crash lets go of the table as a killed process would.
func crash(t *testing.T, table *Table) {
	t.Helper()
	if err := table.unmap(); err != nil {
		t.Fatal(err)
	}
}

func put(t *testing.T, table *Table, key Key, r record) {
	t.Helper()
	shard := table.Lock(key)
	defer shard.Unlock()
	if err := shard.Put(key, r.note, &r.value); err != nil {
		t.Fatal(err)
	}
}

// contents also checks that the index finds each record.
func contents(t *testing.T, table *Table) map[string]record {
	t.Helper()
	all := map[string]record{}
	for number := range Shards {
		shard := table.Shard(number)
		shard.Scan(func(ref Ref, slot *Slot) {
			if shard.Find(slot.Key()) != ref {
				t.Errorf("the index does not find %q", slot.Key())
			}
			all[string(slot.Key())] = record{string(slot.Note()), slot.Value()}
		}, func() bool { return true })
	}
	return all
}

func TestATableActsLikeAMapAcrossCrashes(t *testing.T) {
	path, random := filepath.Join(t.TempDir(), "table"), rand.New(rand.NewPCG(1, 1))
	table, model := open(t, path, thisBoot), map[string]record{}
	for round := range 6 {
		for range 20_000 {
			key := keyOf(random.IntN(40_000))
			if random.IntN(3) > 0 {
				r := record{strings.Repeat("n", random.IntN(3)*random.IntN(500)), Value{Expires: clock.Micros(random.Int64()), Form: random.Uint32()}}
				put(t, table, key, r)
				model[string(key)] = r
				continue
			}
			shard := table.Lock(key)
			_, present := model[string(key)]
			if ref := shard.Find(key); ref != 0 != present {
				t.Fatalf("%q: found %v, want %v", key, ref != 0, present)
			} else if present {
				shard.Delete(ref)
				delete(model, string(key))
			}
			shard.Unlock()
		}
		if round%2 == 0 {
			crash(t, table)
		} else if err := table.Close(); err != nil {
			t.Fatal(err)
		}
		if table = open(t, path, thisBoot); !maps.Equal(contents(t, table), model) {
			t.Fatalf("round %d: the records differ after reopening", round)
		}
	}
	if table.Bytes() <= chunkSize {
		t.Error("the table never grew past its first chunk")
	}
	crash(t, table)
}

func TestFreedSlotsAreReused(t *testing.T) {
	table := InMemory()
	for n := range 100_000 {
		key := keyOf(n)
		put(t, table, key, record{})
		shard := table.Lock(key)
		shard.Delete(shard.Find(key))
		shard.Unlock()
	}
	if pages := table.Bytes() / pageSize; pages > int64(headPages)+7 {
		t.Errorf("%d pages for no records", pages)
	}
}

func TestACrashInsideSetLeavesTheNewValue(t *testing.T) {
	path := filepath.Join(t.TempDir(), "table")
	table, key, next := open(t, path, thisBoot), keyOf(1), Value{Expires: 2, Words: [5]int64{2, 2, 2, 2, 2}}
	put(t, table, key, record{value: Value{Expires: 1}})
	shard := table.Lock(key)
	shard.journal.pending.write(&next, next.checksum())
	shard.journal.target = uint64(shard.Find(key))
	shard.Slot(shard.Find(key)).words[0] = 2
	crash(t, table)

	table = open(t, path, thisBoot)
	defer crash(t, table)
	if got := contents(t, table)[string(key)].value; got != next {
		t.Errorf("got %+v", got)
	}
}

func TestACrashInsidePutLeavesOneRecord(t *testing.T) {
	path := filepath.Join(t.TempDir(), "table")
	table, key := open(t, path, thisBoot), keyOf(1)
	put(t, table, key, record{"old", Value{Expires: 1}})
	if _, err := table.Lock(key).Insert(key, "new", &Value{Expires: 2}); err != nil {
		t.Fatal(err)
	}
	crash(t, table)

	table = open(t, path, thisBoot)
	defer crash(t, table)
	if got := contents(t, table); len(got) != 1 || got[string(key)].note != "new" {
		t.Errorf("got %+v", got)
	}
}

// filled returns the bytes of a file with 500 records, and the records.
func filled(t *testing.T, finish func(*Table)) ([]byte, map[string]record) {
	path := filepath.Join(t.TempDir(), "table")
	table := open(t, path, thisBoot)
	for n := range 500 {
		put(t, table, keyOf(n), record{"note", Value{Expires: clock.Micros(n), Words: [5]int64{int64(n)}}})
	}
	records := contents(t, table)
	finish(table)
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data, records
}

func saved(t *testing.T, path string, data []byte) string {
	t.Helper()
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestABadFileIsRefusedAndLeftAlone(t *testing.T) {
	whole, _ := filled(t, func(table *Table) { _ = table.Close() })
	const firstSlot = headPages*pageSize + lineSize
	for name, test := range map[string]struct {
		spoil func([]byte) []byte
		want  error
	}{
		"empty":           {func([]byte) []byte { return nil }, ErrDamaged},
		"cut in half":     {func(data []byte) []byte { return data[:len(data)/2] }, ErrDamaged},
		"another file":    {func([]byte) []byte { return []byte(strings.Repeat("not state\n", 9)) }, ErrDamaged},
		"newer":           {func(data []byte) []byte { data[8]++; return data }, ErrNewer},
		"page count":      {func(data []byte) []byte { data[16]--; return data }, ErrDamaged},
		"a count":         {func(data []byte) []byte { data[firstSlot+16] ^= 1; return data }, ErrDamaged},
		"a key":           {func(data []byte) []byte { data[firstSlot+lineSize+4] ^= 1; return data }, ErrDamaged},
		"a zeroed record": {func(data []byte) []byte { clear(data[firstSlot:][:2*lineSize]); return data }, ErrDamaged},
		"a zeroed page":   {func(data []byte) []byte { clear(data[headPages*pageSize:][:pageSize]); return data }, ErrDamaged},
	} {
		data := test.spoil(bytes.Clone(whole))
		path := saved(t, filepath.Join(t.TempDir(), "table"), data)
		if _, err := Open(path, nextBoot); !errors.Is(err, test.want) {
			t.Errorf("%s: got %v, want %v", name, err, test.want)
		}
		if after, _ := os.ReadFile(path); !bytes.Equal(after, data) {
			t.Errorf("%s: the file was changed", name)
		}
	}
}

func TestNoFlippedBitGoesUnnoticed(t *testing.T) {
	data, records := filled(t, func(table *Table) { _ = table.Close() })
	path, random, refused := saved(t, filepath.Join(t.TempDir(), "table"), data), rand.New(rand.NewPCG(2, 2)), 0
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	for range 300 {
		spoiled := bytes.Clone(data[:(headPages+2)*pageSize])
		at := int(headPages*pageSize) + random.IntN(pageSize)
		if random.IntN(4) == 0 { // a page's mark or a slot's tag
			at = int(headPages*pageSize) + random.IntN(2)*lineSize + random.IntN(8)
		}
		spoiled[at] ^= 1 << random.IntN(8)
		if _, err := file.WriteAt(spoiled, 0); err != nil {
			t.Fatal(err)
		}
		table, err := Open(path, thisBoot)
		if errors.Is(err, ErrDamaged) {
			refused++
			continue
		} else if err != nil {
			t.Fatal(err)
		}
		for key, want := range records { // the bit was padding
			shard := table.Lock(Key(key))
			if got := shard.Get(Key(key)); got != want.value {
				t.Fatalf("a flip in byte %d changed %q to %+v", at, key, got)
			}
			shard.Unlock()
		}
		crash(t, table)
	}
	if refused < 100 {
		t.Errorf("only %d flips were refused", refused)
	}
}

// After a power loss each sector on disk is from the last sync, or from some later moment.
func TestAPowerLossKeepsAllThatWasSynced(t *testing.T) {
	path, random := filepath.Join(t.TempDir(), "table"), rand.New(rand.NewPCG(3, 3))
	table := open(t, path, thisBoot)
	write := func(count int, expires clock.Micros) []byte {
		for n := range count {
			put(t, table, keyOf(n), record{strings.Repeat("n", n%5*40), Value{Expires: expires}})
		}
		return bytes.Clone(table.chunks[0][:])
	}
	write(500, 1)
	if err := table.Sync(); err != nil {
		t.Fatal(err)
	}
	synced, later := write(0, 0), write(1000, 2)
	used := int(table.Bytes())
	crash(t, table)
	for range 20 {
		disk := bytes.Clone(synced)
		for at := 0; at < used; at += 512 {
			if random.IntN(2) == 0 {
				copy(disk[at:at+512], later[at:])
			}
		}
		table = open(t, saved(t, path, disk), nextBoot)
		found := contents(t, table)
		for n := range 500 {
			if found[string(keyOf(n))].value.Expires < 1 {
				t.Fatalf("record %d is lost", n)
			}
		}
		write(1000, 3)
		want := contents(t, table)
		crash(t, table)
		if table = open(t, path, nextBoot); len(want) != 1000 || !maps.Equal(contents(t, table), want) {
			t.Fatal("the mended table does not hold what was then written")
		}
		crash(t, table)
	}
}
