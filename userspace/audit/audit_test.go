package audit

import (
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func read(t *testing.T, log *Log) (lines []string) {
	if err := log.Entries(func(entry Entry) bool {
		lines = append(lines, entry.Action+strings.TrimPrefix(entry.Error, log.path)+entry.Reason)
		return true
	}); err != nil {
		t.Fatal(err)
	}
	return lines
}

func TestBadLinesHideNoOthers(t *testing.T) {
	log := In(t.TempDir())
	edited := "\uFEFF{\"format\":1,\"action\":\"block\"}\r\n\r\n{\"format\":2,\"action\":{}}\n{\"format\":1,\"act"
	if err := os.WriteFile(log.path, []byte(edited), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := log.Append(Entry{Action: "pardon", Reason: "\n{\"format\":1}"}); err != nil {
		t.Fatal(err)
	}
	want := []string{"block", "unreadable: line 3 has format 2, from a newer weir", "unreadable: line 4 is damaged", "pardon\n{\"format\":1}"}
	if diff := cmp.Diff(want, read(t, log)); diff != "" {
		t.Error(diff)
	}
}

func TestTheLogMayBeRotated(t *testing.T) {
	log := In(t.TempDir())
	for _, action := range []string{"block", "unblock"} {
		if err := log.Append(Entry{Action: action}); err != nil {
			t.Fatal(err)
		}
		if info, err := os.Stat(log.path); err != nil || info.Mode() != 0o600 || !cmp.Equal(read(t, log), []string{action}) {
			t.Errorf("%v, %v, %q", info, err, read(t, log))
		}
		if err := os.Rename(log.path, log.path+".1"); err != nil {
			t.Fatal(err)
		}
	}
}
