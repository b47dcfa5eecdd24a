package trace

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"unsafe"

	"github.com/klauspost/compress/gzip"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// MaxLine is the length of the longest line: room for the largest RunTask body with every byte escaped.
	MaxLine = 8 << 20
	// MaxExpansion is how many times its size a gzipped file may unpack to, past its first freeExpansion bytes. A log
	// that repeats one line stays under it.
	MaxExpansion  = 500
	freeExpansion = 16 << 20

	bufferSize = 64 << 10
)

var (
	errLongLine  = fmt.Errorf("the line is longer than %d MiB", MaxLine>>20)
	errExpansion = fmt.Errorf("it unpacks to over %d times its size, which no log does; if you trust it, pipe it through zcat", MaxExpansion)
)

// packers are the formats that are not read, by their first bytes.
var packers = map[string]string{"\x28\xb5\x2f\xfd": "zstdcat", "\xfd7zX": "xzcat", "BZh9": "bzcat", "PK\x03\x04": "unzip -p"}

// source is one file, with its next record read.
type source struct {
	name   string
	lines  *bufio.Scanner
	number int64
	parser parser
	next   Record
	failed error // why the text ended early
}

// readerFunc is an io.Reader.
type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(buf []byte) (int, error) { return f(buf) }

func (s *source) open(file io.Reader, progress func(bytes int)) error {
	var packed, unpacked int64
	raw := bufio.NewReaderSize(readerFunc(func(buf []byte) (int, error) {
		progress(0)
		n, err := file.Read(buf)
		packed += int64(n)
		progress(n)
		return n, err
	}), bufferSize)
	head, err := raw.Peek(4)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if tool := packers[string(head)]; tool != "" {
		return fmt.Errorf("it is packed, and not with gzip: pipe it through %s", tool)
	}
	var text io.Reader = raw
	if bytes.HasPrefix(head, []byte{0x1f, 0x8b}) {
		unpacker, err := gzip.NewReader(raw)
		if err != nil {
			return damaged(err)
		}
		text = readerFunc(func(buf []byte) (int, error) {
			n, err := unpacker.Read(buf)
			if unpacked += int64(n); unpacked > freeExpansion+packed*MaxExpansion {
				return 0, errExpansion
			}
			return n, damaged(err)
		})
	}
	decoded := transform.NewReader(text, unicode.BOMOverride(transform.Nop))
	s.lines = bufio.NewScanner(readerFunc(func(buf []byte) (int, error) {
		n, err := decoded.Read(buf)
		if err != nil && !errors.Is(err, io.EOF) {
			s.failed = err
		}
		return n, err
	}))
	s.lines.Buffer(make([]byte, bufferSize), MaxLine+len("\n\r")) // the end of the line before, and the start of this one's
	s.lines.Split(s.splitter())
	return nil
}

func damaged(err error) error {
	if err == nil || errors.Is(err, io.EOF) {
		return err
	}
	return fmt.Errorf("the gzip data is damaged or cut short: %w", err)
}

// splitter ends lines at LF, CRLF or a lone CR, and looks at each byte of a long line once.
func (s *source) splitter() bufio.SplitFunc {
	searched, afterCR := 0, false
	return func(data []byte, atEOF bool) (int, []byte, error) {
		start := 0
		if afterCR && len(data) > 0 && data[0] == '\n' {
			start = 1
		}
		switch end := lineEnd(data, max(searched, start)); {
		case end < len(data):
			searched, afterCR = 0, data[end] == '\r'
			return end + 1, data[start:end], nil
		case atEOF && len(data) > start && s.failed == nil:
			searched = 0
			return end, data[start:], nil
		}
		searched = len(data)
		return 0, nil, nil
	}
}

// lineEnd returns where the next CR or LF is, or len(data). It looks a stretch at a time, or a file with no LF would
// have its whole buffer searched for each line.
func lineEnd(data []byte, from int) int {
	const stretch = 1024
	for ; from < len(data); from += stretch {
		line, _, hasLF := bytes.Cut(data[from:min(from+stretch, len(data))], []byte{'\n'})
		if line, _, hasCR := bytes.Cut(line, []byte{'\r'}); hasCR || hasLF {
			return from + len(line)
		}
	}
	return len(data)
}

// LineError is a line that cannot be read.
type LineError struct {
	File string
	Line int64
	Err  error
}

func (e *LineError) Error() string { return fmt.Sprintf("%s: line %d: %v", e.File, e.Line, e.Err) }

// advance reads a line into s.next. It may be called again after errNoRequest or a *LineError.
func (s *source) advance() error {
	for s.lines.Scan() {
		s.number++
		// A view of the buffer, which is why a record lasts only until the next.
		line := unsafe.String(unsafe.SliceData(s.lines.Bytes()), len(s.lines.Bytes()))
		// Joined files have a byte order mark inside, and one truncated under its writer has zeros in front.
		line = strings.TrimSpace(strings.TrimPrefix(strings.TrimLeft(line, "\x00"), "\ufeff"))
		if line == "" || line[0] == '#' || line == "\x1a" {
			continue
		}
		err := s.parser.parse(line, &s.next)
		s.next.File, s.next.Line = s.name, s.number
		if err != nil && !errors.Is(err, errNoRequest) {
			return &LineError{File: s.name, Line: s.number, Err: err}
		}
		return err
	}
	err := s.lines.Err()
	if err == nil {
		return io.EOF
	}
	if errors.Is(err, bufio.ErrTooLong) {
		err = errLongLine
	}
	return fmt.Errorf("%s: line %d: %w", s.name, s.number+1, err)
}
