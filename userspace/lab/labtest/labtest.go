// Package labtest gives tests a lab that ends with them.
package labtest

import (
	"os"
	"testing"

	"weir/userspace/lab"
)

// Require skips a test that needs root when there is none. In CI it fails instead, so that nothing goes untested.
func Require(t testing.TB) {
	t.Helper()
	switch {
	case os.Geteuid() == 0:
	case os.Getenv("CI") == "true":
		t.Fatal("this test needs root, and CI may not skip it")
	default:
		t.Skip("this test needs root: run `make test`")
	}
}

// New returns an empty lab.
func New(t testing.TB) *lab.Lab {
	t.Helper()
	Require(t)
	l := new(lab.Lab)
	closeAfter(t, l)
	return l
}

// Pair returns a client host linked to an edge host.
func Pair(t testing.TB) *lab.Pair {
	t.Helper()
	Require(t)
	pair, err := lab.NewPair()
	if err != nil {
		t.Fatal(err)
	}
	closeAfter(t, &pair.Lab)
	return pair
}

// PinDir returns an empty folder on a BPF file system of its own.
func PinDir(t testing.TB) string {
	t.Helper()
	pins, err := New(t).AddPins()
	if err != nil {
		t.Fatal(err)
	}
	return pins.Path()
}

func closeAfter(t testing.TB, l *lab.Lab) {
	t.Cleanup(func() {
		if err := l.Close(); err != nil {
			t.Errorf("close the lab: %v", err)
		}
	})
}
