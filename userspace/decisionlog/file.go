package decisionlog

import (
	"bytes"
	"fmt"
	"os"
	"syscall"
)

// file is a path that is followed through rotations, and gets whole lines only.
type file struct {
	path   string
	handle *os.File // nil if the path could not be opened again
	info   os.FileInfo
	torn   bool // the file ends inside a line
}

func (f *file) open() (err error) {
	defer func() {
		if err != nil {
			f.close()
			err = fmt.Errorf("decision log: %w", err)
		}
	}()
	// Without O_NONBLOCK, a named pipe that nobody reads would hang here.
	if f.handle, err = os.OpenFile(f.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE|syscall.O_NONBLOCK, 0o600); err != nil {
		return err
	}
	if f.info, err = f.handle.Stat(); err != nil || !f.info.Mode().IsRegular() {
		return err
	}
	f.torn = f.info.Size() > 0 && !f.endsLine()
	if f.info.Mode()&0o007 != 0 { // a group that the operator chose may stay, but not everyone
		return f.handle.Chmod(0o600)
	}
	return nil
}

func (f *file) endsLine() bool {
	reader, err := os.Open(f.path)
	if err != nil {
		return false
	}
	defer reader.Close()
	last := make([]byte, 1)
	_, err = reader.ReadAt(last, f.info.Size()-1)
	return err == nil && last[0] == '\n'
}

// follow opens the path anew if it has been renamed or removed.
func (f *file) follow() (reopened bool, err error) {
	if now, err := os.Stat(f.path); err == nil && f.handle != nil && os.SameFile(now, f.info) {
		return false, nil
	}
	f.close()
	err = f.open()
	return err == nil, err
}

// append returns how many bytes were written. If the disk fills in the middle of a line, that line is taken back.
func (f *file) append(lines []byte) (int, error) {
	if f.torn {
		if _, err := f.handle.Write(newline); err != nil {
			return 0, err
		}
		f.torn = false
	}
	n, err := f.handle.Write(lines)
	if excess := int64(n - 1 - bytes.LastIndexByte(lines[:n], '\n')); excess > 0 {
		info, statErr := f.handle.Stat()
		f.torn = statErr != nil || f.handle.Truncate(info.Size()-excess) != nil
	}
	return n, err
}

func (f *file) close() {
	if f.handle != nil {
		f.handle.Close()
		f.handle = nil
	}
}
