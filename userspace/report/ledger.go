package report

import (
	"cmp"
	"slices"

	"weir/userspace/limit"
)

// MaxRows bounds each of a tally's tables, and so its memory. A full table forgets its lesser half.
const MaxRows = 200_000

// ledger holds rows by their counter's key. It copies the key, so no row keeps a line of the log alive.
type ledger[Row any] struct {
	rows    map[string]*Row
	weigh   func(*Row) weight
	key     []byte
	dropped int
}

// weight orders rows, the greatest first.
type weight struct {
	size float64
	tie  int64
}

func newLedger[Row any](weigh func(*Row) weight) ledger[Row] {
	return ledger[Row]{rows: map[string]*Row{}, weigh: weigh}
}

// row returns the row for the parts of subject that by names, which is the zero Row if it is new.
func (l *ledger[Row]) row(tag byte, name string, by limit.By, subject *limit.Subject) *Row {
	l.key = append(l.key[:0], tag)
	if by&limit.ByOrg != 0 {
		l.key = subject.AppendOwner(l.key)
	} else {
		l.key = append(l.key, 0, 0) // the length of a nameless owner
	}
	l.key = subject.AppendCounter(l.key, name, by)
	row := l.rows[string(l.key)]
	if row == nil {
		if len(l.rows) == MaxRows {
			l.halve()
		}
		row = new(Row)
		l.rows[string(l.key)] = row
	}
	return row
}

type entry[Row any] struct {
	weight // kept here, so that sorting need not visit the rows
	key    string
	row    *Row
}

func (l *ledger[Row]) sorted() []entry[Row] {
	entries := make([]entry[Row], 0, len(l.rows))
	for key, row := range l.rows {
		entries = append(entries, entry[Row]{l.weigh(row), key, row})
	}
	slices.SortFunc(entries, func(a, b entry[Row]) int {
		if order := cmp.Or(cmp.Compare(b.size, a.size), cmp.Compare(b.tie, a.tie)); order != 0 {
			return order
		}
		return cmp.Compare(a.key, b.key)
	})
	return entries
}

func (l *ledger[Row]) halve() {
	for _, lesser := range l.sorted()[MaxRows/2:] {
		delete(l.rows, lesser.key)
		l.dropped++
	}
}

// list words the top rows, or all if top is 0.
func list[Row, Worded any](l *ledger[Row], top int, word func(*limit.Key, *Row) Worded) List[Worded] {
	entries := l.sorted()
	shown := min(cmp.Or(top, len(entries)), len(entries))
	worded := List[Worded]{Rows: make([]Worded, shown), More: len(entries) - shown}
	for i, entry := range entries[:shown] {
		owner := entry.key[1:]
		key := limit.DecodeKey(owner, owner[2+int(owner[1]):])
		worded.Rows[i] = word(&key, entry.row)
	}
	return worded
}
