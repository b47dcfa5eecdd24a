package trace

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
)

// Stdin is the file name that stands for standard input.
const Stdin = "-"

// Options say how to read.
type Options struct {
	Fields *Fields
	Stdin  io.Reader
	// Skip, if not nil, hears of each bad line, which then does not end the reading.
	Skip func(*LineError)
	// Progress, if not nil, is called around each read, which may block. total is 0 if it is unknown.
	Progress func(done, total int64)
}

// Reader gives the records of several files in the order of their times, so rotated files and the logs of several
// servers can be named in any order. Each file's own order is kept.
type Reader struct {
	Names     []string // of the files, as records have them
	Skipped   int64    // bad lines
	NoRequest int64    // lines that rightly hold none

	options     Options
	files       []*os.File
	all         []*source // in the order of their first times
	waiting     []int     // indexes of all, in the order of their next times
	started     bool
	done, total int64
}

// Open opens the files, plain or gzipped.
func Open(names []string, options Options) (*Reader, error) {
	r := &Reader{options: options}
	if err := r.open(names); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

func (r *Reader) open(names []string) error {
	inputs := make([]io.Reader, len(names))
	var seen []os.FileInfo
	sized := true
	for i, name := range names {
		if name == Stdin {
			if inputs[i], sized = r.options.Stdin, false; slices.Index(names, Stdin) < i {
				return errors.New("standard input is named twice")
			}
			continue
		}
		file, err := os.Open(name)
		if err != nil {
			return err
		}
		inputs[i], r.files = file, append(r.files, file)
		info, err := file.Stat()
		if err != nil {
			return err
		}
		if slices.ContainsFunc(seen, func(other os.FileInfo) bool { return os.SameFile(info, other) }) {
			return fmt.Errorf("%s is named twice, so its requests would count twice", name)
		}
		seen, sized = append(seen, info), sized && info.Mode().IsRegular()
		r.total += info.Size()
	}
	if !sized {
		r.total = 0
	}
	for i, name := range names {
		if name == Stdin {
			name = "standard input"
		}
		r.Names = append(r.Names, name)
		from := &source{name: name, parser: parser{Fields: r.options.Fields}}
		if err := from.open(inputs[i], r.progress); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		if more, err := r.advance(from); err != nil {
			return err
		} else if more {
			r.all, r.waiting = append(r.all, from), append(r.waiting, len(r.all))
		}
	}
	slices.SortStableFunc(r.all, func(a, b *source) int { return cmp.Compare(a.next.At.Steady, b.next.At.Steady) })
	return nil
}

func (r *Reader) progress(bytes int) {
	if r.done += int64(bytes); r.options.Progress != nil {
		r.options.Progress(r.done, r.total)
	}
}

func (r *Reader) advance(from *source) (more bool, err error) {
	for {
		if err = from.advance(); err == nil {
			return true, nil
		}
		switch bad, isLine := errors.AsType[*LineError](err); {
		case errors.Is(err, errNoRequest):
			r.NoRequest++
		case errors.Is(err, io.EOF):
			return false, nil
		case isLine && r.options.Skip != nil:
			r.Skipped++
			r.options.Skip(bad)
		default:
			return false, err
		}
	}
}

// Next returns the next record, which is valid until the next call, or io.EOF.
func (r *Reader) Next() (*Record, error) {
	if r.started && len(r.waiting) > 0 {
		if more, err := r.advance(r.all[r.waiting[0]]); err != nil {
			return nil, err
		} else if more {
			r.requeue()
		} else {
			r.waiting = r.waiting[1:]
		}
	}
	if r.started = true; len(r.waiting) == 0 {
		return nil, cmp.Or(r.checkClient(), io.EOF)
	}
	return &r.all[r.waiting[0]].next, nil
}

// requeue moves the first source to its place. On a tie, the file that began earlier goes first.
func (r *Reader) requeue() {
	for i := 1; i < len(r.waiting); i++ {
		a, b := r.waiting[i-1], r.waiting[i]
		if cmp.Or(cmp.Compare(r.all[a].next.At.Steady, r.all[b].next.At.Steady), a-b) < 0 {
			return
		}
		r.waiting[i-1], r.waiting[i] = b, a
	}
}

// checkClient catches a misspelled field, under which every request would seem to have no credential.
func (r *Reader) checkClient() error {
	fields := r.options.Fields
	if fields.chosen[clientPart] == "" || fields.ClientIsAddress || len(r.all) == 0 ||
		slices.ContainsFunc(r.all, func(from *source) bool { return from.parser.sawKey }) {
		return nil
	}
	return fmt.Errorf("no line has the client's field, %s: name a JSON key such as request.headers.X-Api-Key, "+
		"or user, ip, query:NAME or extra1", fields.chosen[clientPart])
}

// Close closes the files.
func (r *Reader) Close() {
	for _, file := range r.files {
		file.Close()
	}
}
