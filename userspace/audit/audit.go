// Package audit keeps the record of who changed what: one JSON object a line, only ever appended.
package audit

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"time"
)

// FileName is the audit log in a state folder.
const FileName = "audit.jsonl"

const format = 1

// Unreadable is the action of an entry that stands for a line which cannot be read.
const Unreadable = "unreadable"

// Entry is one change. A change that then fails has a second entry, with Error.
type Entry struct {
	Format int       `json:"format"`
	Time   time.Time `json:"time,omitzero"`
	Actor  string    `json:"actor,omitempty"`
	Action string    `json:"action"`
	Target string    `json:"target,omitempty"`
	Detail string    `json:"detail,omitempty"`
	Reason string    `json:"reason,omitempty"`
	Error  string    `json:"error,omitempty"`
}

// Log is the audit log of a state folder. It opens the file for each entry, so the file may be rotated at any time.
type Log struct {
	path string
	mu   sync.Mutex
}

// In returns the log of a state folder.
func In(stateDir string) *Log { return &Log{path: filepath.Join(stateDir, FileName)} }

// Append returns once the entry is on disk.
func (l *Log) Append(entry Entry) error {
	entry.Format = format
	line, err := json.Marshal(entry)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	file, err := os.OpenFile(l.path, os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	var last [1]byte
	if info.Size() == 0 {
		err = syncFolder(filepath.Dir(l.path))
	} else if _, err = file.ReadAt(last[:], info.Size()-1); last[0] != '\n' {
		line = append([]byte{'\n'}, line...) // a line that a crash cut short must not spoil this one
	}
	if err != nil {
		return err
	}
	if _, err := file.Write(append(line, '\n')); err != nil {
		return err
	}
	return file.Sync()
}

func syncFolder(path string) error {
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

// Entries calls yield for each entry, oldest first, until it returns false. A bad line hides no other.
func (l *Log) Entries(yield func(Entry) bool) error {
	file, err := os.Open(l.path)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	lines := bufio.NewReader(file)
	for number := 1; ; number++ {
		line, err := lines.ReadBytes('\n')
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\uFEFF"))); len(line) > 0 && !yield(l.decode(line, number)) {
			return nil
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
	}
}

func (l *Log) decode(line []byte, number int) Entry {
	var entry Entry
	fault := "is damaged"
	if err := json.Unmarshal(line, &entry); err == nil && entry.Format == format {
		return entry
	} else if entry.Format > format {
		fault = fmt.Sprintf("has format %d, from a newer weir", entry.Format)
	}
	return Entry{Format: format, Action: Unreadable, Error: fmt.Sprintf("%s: line %d %s", l.path, number, fault)}
}
