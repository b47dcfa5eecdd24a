package loader

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"

	"github.com/cilium/ebpf"
)

// layout versions the pinned tables, since the kernel compares only their sizes. Raise it when the fields or the
// meaning of one change: an agent then starts new tables, and fills them from its store before it takes over.
const layout = 1

const tablesPrefix = "tables-"

// pinnedMaps are the maps that outlive a program.
var pinnedMaps = []string{bpfMapCpus, bpfMapFilter, bpfMapHistories, bpfMapLedger, bpfMapMarks, bpfMapNews, bpfMapPenalties, bpfMapSites}

// tables is the guard's state, which every program and every interface shares.
type tables struct {
	byName map[string]*ebpf.Map
	seed   uint64
}

func tablesPath(folder string) string { return filepath.Join(folder, fmt.Sprint(tablesPrefix, layout)) }

// openTables adopts the tables pinned in folder, or else pins new ones.
func openTables(folder string) (*tables, error) {
	path := tablesPath(folder)
	if _, err := os.Stat(path); errors.Is(err, os.ErrNotExist) {
		if err := pinNewTables(path); err != nil {
			return nil, err
		}
	}
	t, err := adoptTables(path)
	if err != nil {
		return nil, fmt.Errorf("adopt the tables in %s (`weir unload` clears them, and the agent's state refills them): %w", path, err)
	}
	return t, nil
}

func adoptTables(path string) (*tables, error) {
	t := &tables{byName: map[string]*ebpf.Map{}}
	for _, name := range pinnedMaps {
		pinned, err := ebpf.LoadPinnedMap(filepath.Join(path, name), nil)
		if err != nil {
			return nil, errors.Join(err, t.close())
		}
		t.byName[name] = pinned
	}
	ledger, err := t.ledger()
	if err != nil {
		return nil, errors.Join(err, t.close())
	}
	t.seed = ledger.Seed
	return t, nil
}

// pinNewTables fills a draft folder and renames it, so that a crash leaves all of the tables or none.
func pinNewTables(path string) error {
	draft := path + "-draft"
	if err := errors.Join(os.RemoveAll(draft), os.Mkdir(draft, 0o700)); err != nil {
		return err
	}
	t, err := newTables()
	if err != nil {
		return err
	}
	defer t.close()
	for name, table := range t.byName {
		if err := table.Pin(filepath.Join(draft, name)); err != nil {
			return fmt.Errorf("pin the table %s: %w", name, err)
		}
	}
	return os.Rename(draft, path)
}

func newTables() (*tables, error) {
	spec, err := loadBpf()
	if err != nil {
		return nil, err
	}
	t := &tables{byName: map[string]*ebpf.Map{}, seed: rand.Uint64()}
	spec.Maps[bpfMapLedger].Contents = arrayContents([]bpfLedger{{Seed: t.seed}})
	for _, name := range pinnedMaps {
		table, err := ebpf.NewMap(spec.Maps[name])
		if err != nil {
			return nil, errors.Join(fmt.Errorf("create the table %s: %w", name, explainLoad(err)), t.close())
		}
		t.byName[name] = table
	}
	return t, nil
}

// removeOtherTables unpins the tables of other layouts, once no attached program uses them.
func removeOtherTables(folder string) error {
	paths, err := entriesOf(folder, tablesPrefix)
	for _, path := range paths {
		if path != tablesPath(folder) {
			err = errors.Join(err, os.RemoveAll(path))
		}
	}
	return err
}

func (t *tables) ledger() (ledger bpfLedger, err error) {
	err = t.byName[bpfMapLedger].Lookup(uint32(0), &ledger)
	return ledger, err
}

func (t *tables) close() (err error) {
	for _, table := range t.byName {
		err = errors.Join(err, table.Close())
	}
	return err
}
