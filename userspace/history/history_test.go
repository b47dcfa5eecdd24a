package history

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"weir/userspace/clock"
	"weir/userspace/limit"
	"weir/userspace/store"
)

type rig struct {
	*Archive
	t        *testing.T
	stateDir string
	state    *store.Local
	at       clock.Instant
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, stateDir: t.TempDir(), state: store.InMemory(), at: clock.At(time.Date(2027, 1, 5, 12, 0, 0, 0, time.UTC))}
	r.restart()
	return r
}

func (r *rig) restart() { r.Archive = New(r.stateDir, r.state, func() clock.Instant { return r.at }) }

func (r *rig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) charge(org string, shape limit.Shape, cost int64) {
	r.check(r.state.Settle(r.now(), &limit.Demand{
		Subject: limit.Subject{Org: limit.Name{Text: org}},
		Charges: []limit.Charge{{Limit: "quota", By: limit.ByOrg, Cost: cost, Terms: limit.Terms{Shape: shape, Max: limit.Unlimited}}},
	}))
}

func (r *rig) recordFinished() error { return r.Record(r.t.Context(), r.today()-1) }

// rows gives the history by "day org".
func (r *rig) rows() (map[string]int64, error) {
	rows := map[string]int64{}
	return rows, r.Rows(r.t.Context(), Days, func(*Key) bool { return true }, func(row Row) bool {
		rows[row.Day+" "+row.Org] += row.Used
		return true
	})
}

func (r *rig) expect(want map[string]int64) {
	r.t.Helper()
	got, err := r.rows()
	r.check(err)
	if diff := cmp.Diff(want, got); diff != "" {
		r.t.Fatalf("on %s (-want +got):\n%s", date(r.today()), diff)
	}
}

func TestHistoryMatchesALedgerThroughDowntimeAndSweeps(t *testing.T) {
	r, random := newRig(t), rand.New(rand.NewPCG(1, 2))
	type entry struct {
		day int64
		org string
	}
	ledger := map[entry]int64{}
	for step := range 300 {
		pause := random.Int64N(int64(clock.Day))
		if random.IntN(15) == 0 {
			pause *= 12
			r.restart()
		}
		r.at = r.at.Add(clock.Micros(pause))
		r.check(r.Record(t.Context(), r.today()-random.Int64N(2)))
		r.state.Sweep(r.at)
		for range random.IntN(4) {
			number, cost := random.IntN(6), 1+random.Int64N(9)
			r.charge(fmt.Sprint("org", number), []limit.Shape{limit.Daily, limit.Monthly}[number%2], cost)
			ledger[entry{r.today(), fmt.Sprint("org", number)}] += cost
		}
		if step%20 == 19 {
			want := map[string]int64{}
			for at, used := range ledger {
				if at.day > r.today()-Days {
					want[date(at.day)+" "+at.org] = used
				}
			}
			r.expect(want)
		}
	}
	if files, _ := os.ReadDir(r.dir); len(files) != Days {
		t.Errorf("%d files are kept", len(files))
	}
}

func TestRunFilesEachDayAndTodayHourly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.Archive = New(r.stateDir, r.state, func() clock.Instant { return clock.At(time.Now()) })
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go r.Run(ctx, slog.New(slog.DiscardHandler))
		time.Sleep(24*time.Hour - time.Second)
		r.charge("late", limit.Daily, 1)
		time.Sleep(2 * time.Second)
		r.charge("early", limit.Daily, 2)
		time.Sleep(time.Hour)
		// A store that has lost everything leaves the files.
		r.Archive = New(r.stateDir, store.InMemory(), r.now)
		r.expect(map[string]int64{"2000-01-01 late": 1, "2000-01-02 early": 2})
	})
}

func TestAWrongClockLosesNothing(t *testing.T) {
	r := newRig(t)
	r.charge("a", limit.Daily, 5)
	r.charge("b", limit.Daily, 1)
	truth := r.at
	for _, ahead := range []clock.Micros{clock.Day, 4000 * clock.Day} {
		r.at.Wall = truth.Wall + ahead
		r.check(r.recordFinished())
	}
	r.at, r.state = truth, store.InMemory()
	r.restart()
	r.charge("a", limit.Daily, 9)
	r.at = r.at.Add(clock.Day)
	r.check(r.recordFinished())
	r.state = store.InMemory()
	r.restart()
	r.expect(map[string]int64{"2027-01-05 a": 9, "2027-01-05 b": 1})
}

func TestBadFilesAreNamedAndLeftAlone(t *testing.T) {
	zip := func(text string) []byte {
		var zipped bytes.Buffer
		writer := gzip.NewWriter(&zipped)
		fmt.Fprint(writer, text)
		writer.Close()
		return zipped.Bytes()
	}
	whole := zip(`{"format":1,"day":"2027-01-05"} {"limit":"quota","org":"a","used":1}`)
	flipped := bytes.Clone(whole)
	flipped[len(flipped)-6] ^= 1
	for _, bad := range []struct {
		content []byte
		want    string
	}{
		{nil, "damaged"}, {whole[:len(whole)-3], "damaged"}, {flipped, "damaged"},
		{zip(`{"format":1,"day":"2027-01-04"}`), "damaged"}, {zip(`{"format":2}`), "newer weir"},
	} {
		r := newRig(t)
		path := r.path(r.today())
		r.check(os.Mkdir(r.dir, 0o700))
		r.check(os.WriteFile(path, bad.content, 0o600))
		for range 2 {
			r.charge("a", limit.Daily, 7)
			r.at = r.at.Add(clock.Day)
		}
		_, reading := r.rows()
		for _, err := range []error{reading, r.recordFinished()} {
			if err == nil || !strings.Contains(err.Error(), path) || !strings.Contains(err.Error(), bad.want) {
				t.Errorf("%q: got %v, want %s", bad.content, err, bad.want)
			}
		}
		if after, _ := os.ReadFile(path); !bytes.Equal(after, bad.content) {
			t.Errorf("%q was changed", bad.content)
		}
		if info, err := os.Stat(r.path(r.today() - 1)); err != nil || info.Mode() != 0o600 {
			t.Errorf("the next day has no private file: %v, %v", info, err)
		}
	}
}

func TestOnlyHalfWrittenFilesAreCleared(t *testing.T) {
	r := newRig(t)
	r.check(os.Mkdir(r.dir, 0o700))
	for _, name := range []string{".2027-01-04.jsonl.gz123", "2020-01-04.jsonl.gz.bad", "notes.txt"} {
		r.check(os.WriteFile(filepath.Join(r.dir, name), nil, 0o600))
	}
	r.check(r.recordFinished())
	if files, _ := os.ReadDir(r.dir); len(files) != 2 || files[0].Name() != "2020-01-04.jsonl.gz.bad" {
		t.Errorf("left: %v", files)
	}
}

func TestWhatFollowsTheLossOfTheStoreIsFiledToo(t *testing.T) {
	for _, cost := range []int64{4, 100} {
		r := newRig(t)
		r.charge("before", limit.Daily, 100)
		r.check(r.Record(t.Context(), r.today()))
		r.state = store.InMemory()
		r.restart()
		for _, org := range []string{"after", "later"} {
			r.charge(org, limit.Daily, cost)
			r.check(r.Record(t.Context(), r.today()))
			r.store = store.InMemory()
			if rows, err := r.rows(); err != nil || rows["2027-01-05 before"] != 100 || rows["2027-01-05 "+org] != cost {
				t.Errorf("after %s used %d, the file has %v, %v", org, cost, rows, err)
			}
			r.store = r.state
		}
	}
}
