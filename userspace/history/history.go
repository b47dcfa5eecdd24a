// Package history keeps each quota's daily counts for longer than its counter does, in a file a day.
//
// A counter holds the last three days on which it was charged, so nothing need happen at midnight exactly: whenever
// the agent next runs, it copies what the files lack. Copying only ever raises a count, so it is safe to repeat.
package history

import (
	"cmp"
	"context"
	"errors"
	"hash/maphash"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"weir/userspace/clock"
	"weir/userspace/limit"
	"weir/userspace/store"
)

const (
	// Folder is the archive's place in a state folder.
	Folder = "history"
	// Days is how many finished days are kept.
	Days = 90
	// recentDays is as far back as a fleet's store remembers.
	recentDays = 3
)

// Key names a counter for people. The parts that do not key its limit are empty.
type Key struct {
	Limit      string `json:"limit"`
	Org        string `json:"org,omitempty"`
	Project    string `json:"project,omitempty"`
	Capability string `json:"capability,omitempty"`
	Region     string `json:"region,omitempty"`
	Address    string `json:"address,omitempty"`
}

// KeyOf spells a counter's key.
func KeyOf(key *limit.Key) Key {
	return Key{key.Limit, key.Org.String(), key.Project.String(), key.Capability, key.Region, key.Address.String()}
}

// Compare orders keys by tenant.
func (k *Key) Compare(other *Key) int {
	if k.Org != other.Org {
		return strings.Compare(k.Org, other.Org)
	}
	return cmp.Or(strings.Compare(k.Project, other.Project), strings.Compare(k.Limit, other.Limit),
		strings.Compare(k.Capability, other.Capability), strings.Compare(k.Region, other.Region), strings.Compare(k.Address, other.Address))
}

// Row is what one counter was charged on one UTC day.
type Row struct {
	Day string `json:"day"`
	Key
	Used int64 `json:"used"`
}

// Archive is the history of one store.
type Archive struct {
	dir   string
	store store.Store
	now   func() clock.Instant

	recording sync.Mutex
	totals    map[int64]int64 // of the files, by day, as far as they have been read
	merged    map[int64]int64 // the store's totals, by day, when they were last copied
	failure   atomic.Pointer[error]
}

// New returns the archive in a state folder.
func New(stateDir string, from store.Store, now func() clock.Instant) *Archive {
	return &Archive{dir: filepath.Join(stateDir, Folder), store: from, now: now, totals: map[int64]int64{}, merged: map[int64]int64{}}
}

func (a *Archive) today() int64 { return limit.Daily.Period(a.now().Wall) }

// Run records finished days at the start and as the day changes, until ctx ends. Each hour it also records today so
// far, for a fleet's store forgets its counters even while every agent is down.
func (a *Archive) Run(ctx context.Context, log *slog.Logger) {
	ticker := time.NewTicker(time.Minute)
	defer ticker.Stop()
	for minutes, recorded := 0, int64(0); ; minutes++ {
		today := a.today()
		if hourly := minutes%60 == 59; hourly || today != recorded {
			through := today - 1
			if hourly {
				through = today
			}
			err := a.Record(ctx, through)
			if ctx.Err() != nil {
				return
			}
			if recorded = today; err != nil {
				recorded = 0
				log.Error("the daily history cannot be recorded", "error", err)
			}
			a.failure.Store(&err)
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

// Health returns why Run's latest recording failed, if it did.
func (a *Archive) Health() error {
	if err := a.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// counts visits every day of every quota's counter, whether or not the policy still has its limit.
func (a *Archive) counts(ctx context.Context, visit func(key *limit.Key, day, used int64)) error {
	var current limit.Key
	err := a.store.Counters(a.now(), nil, func(key limit.Key, counter limit.Counter) bool {
		current = key
		for day, used := range counter.Days {
			visit(&current, day, used)
		}
		return ctx.Err() == nil
	})
	return cmp.Or(err, ctx.Err())
}

// Record copies into the files what they lack of the days up to through, and removes old ones.
func (a *Archive) Record(ctx context.Context, through int64) error {
	a.recording.Lock()
	defer a.recording.Unlock()
	oldest, counted := a.today()-Days, map[int64]int64{}
	if err := a.counts(ctx, func(_ *limit.Key, day, used int64) { counted[day] += used }); err != nil {
		return err
	}
	var errs []error
	for day, total := range counted {
		if oldest <= day && day <= through {
			errs = append(errs, a.recordDay(ctx, day, total))
		}
	}
	return errors.Join(append(errs, a.prune(oldest))...)
}

func (a *Archive) recordDay(ctx context.Context, day, counted int64) error {
	total, known := a.totals[day]
	if !known {
		if err := a.read(day, func(row line) { total += row.Used }); err != nil {
			return err
		}
	}
	// A store that has lost its counters can hold less than the file, and yet have counts that the file lacks.
	if counted > total || day >= a.today()-recentDays && counted != a.merged[day] {
		total = 0
		err := a.write(day, func(add func(line)) error {
			return a.merge(ctx, day, func(row line) { total += row.Used; add(row) })
		})
		if err != nil {
			return err
		}
	}
	a.totals[day], a.merged[day] = total, counted
	return nil
}

// merge visits a day's rows from its file and the store together, each once with the larger count. It holds only a
// hash of each of the file's keys, as there may be millions.
func (a *Archive) merge(ctx context.Context, day int64, visit func(line)) error {
	seed, filed := maphash.MakeSeed(), map[uint64]int64{}
	if err := a.read(day, func(row line) { filed[maphash.Comparable(seed, row.Key)] = row.Used }); err != nil {
		return err
	}
	err := a.counts(ctx, func(key *limit.Key, of, used int64) {
		if of == day {
			spelled := KeyOf(key)
			hash := maphash.Comparable(seed, spelled)
			visit(line{spelled, max(used, filed[hash])})
			delete(filed, hash)
		}
	})
	if err != nil || len(filed) == 0 {
		return err
	}
	return a.read(day, func(row line) {
		if _, left := filed[maphash.Comparable(seed, row.Key)]; left {
			visit(row)
		}
	})
}

// prune removes half-written files and old days. It always spares the latest Days files, so that a wall clock set
// years ahead erases nothing.
func (a *Archive) prune(oldest int64) error {
	files, err := os.ReadDir(a.dir)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	later := 0
	for _, file := range slices.Backward(files) {
		name := file.Name()
		day, notADay := time.Parse(time.DateOnly+suffix, name)
		if notADay == nil {
			later++
		}
		if notADay == nil && later > Days && day.Unix()/86_400 < oldest || name[0] == '.' && strings.Contains(name, suffix) {
			err = errors.Join(err, os.Remove(filepath.Join(a.dir, name)))
		}
	}
	return err
}

// Rows calls yield for each wanted row of the latest days, today included, by day and tenant, until it returns false.
// It writes nothing, so it also works on a full disk.
func (a *Archive) Rows(ctx context.Context, days int, wanted func(*Key) bool, yield func(Row) bool) error {
	today := a.today()
	first, live := today-int64(days)+1, map[int64][]line{}
	err := a.counts(ctx, func(key *limit.Key, day, used int64) {
		if spelled := KeyOf(key); day >= first && wanted(&spelled) {
			live[day] = append(live[day], line{spelled, used})
		}
	})
	if err != nil {
		return err
	}
	for day := first; day <= today && ctx.Err() == nil; day++ {
		rows, spelled := live[day], date(day)
		err := a.read(day, func(row line) {
			if wanted(&row.Key) {
				rows = append(rows, row)
			}
		})
		if err != nil {
			return err
		}
		slices.SortFunc(rows, func(a, b line) int { return cmp.Or(a.Compare(&b.Key), cmp.Compare(b.Used, a.Used)) })
		for _, row := range slices.CompactFunc(rows, func(a, b line) bool { return a.Key == b.Key }) {
			if !yield(Row{spelled, row.Key, row.Used}) {
				return nil
			}
		}
	}
	return ctx.Err()
}
