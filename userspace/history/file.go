package history

import (
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"
)

// A day's file is gzipped JSON lines: a header, then a row for each counter. Gzip's checksum finds any damage.
const (
	format = 1
	suffix = ".jsonl.gz"
)

type header struct {
	Format int    `json:"format"`
	Day    string `json:"day"`
}

type line struct {
	Key
	Used int64 `json:"used"`
}

func date(day int64) string { return time.Unix(day*86_400, 0).UTC().Format(time.DateOnly) }

func (a *Archive) path(day int64) string { return filepath.Join(a.dir, date(day)+suffix) }

// read visits a day's rows. A day with no file has none.
func (a *Archive) read(day int64, visit func(line)) error {
	file, err := os.Open(a.path(day))
	if errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	damaged := func(err error) error {
		return fmt.Errorf("%s is damaged (%w); it was left untouched: restore a copy, or move it away to go on without that day", file.Name(), err)
	}
	unzipped, err := gzip.NewReader(file)
	if err != nil {
		return damaged(err)
	}
	decoder := json.NewDecoder(unzipped)
	var head header
	switch err := decoder.Decode(&head); {
	case err != nil:
		return damaged(err)
	case head.Format > format:
		return fmt.Errorf("%s has format %d, from a newer weir; it was left untouched: run the newer weir, or move it away", file.Name(), head.Format)
	case head != header{format, date(day)}:
		return damaged(errors.New("its header is not that day's"))
	}
	for {
		var row line
		if err := decoder.Decode(&row); err == io.EOF {
			return nil
		} else if err != nil {
			return damaged(err)
		}
		visit(row)
	}
}

// write replaces a day's file, wholly or not at all, with the rows that fill adds.
func (a *Archive) write(day int64, fill func(add func(line)) error) error {
	if err := os.MkdirAll(a.dir, 0o700); err != nil {
		return err
	}
	file, err := renameio.NewPendingFile(a.path(day), renameio.WithTempDir(a.dir), renameio.WithPermissions(0o600))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }() // prune removes what this cannot
	zipped, _ := gzip.NewWriterLevel(file, gzip.BestSpeed)
	// The gzip writer keeps its first error for Close.
	encoder := json.NewEncoder(zipped)
	_ = encoder.Encode(header{format, date(day)})
	if err := errors.Join(fill(func(row line) { _ = encoder.Encode(row) }), zipped.Close()); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}
