//go:build bench || soak

package labtest

import (
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// Samples are one figure, measured again and again.
type Samples []float64

// Quantile returns the sample that a share of the others do not exceed.
func (s Samples) Quantile(share float64) float64 {
	return slices.Sorted(slices.Values(s))[min(int(share*float64(len(s))), len(s)-1)]
}

// Median is the middle sample.
func (s Samples) Median() float64 { return s.Quantile(0.5) }

// Format gives the median and the quartiles, each in format.
func (s Samples) Format(format string) string {
	return fmt.Sprintf(format+" ("+format+"-"+format+")", s.Median(), s.Quantile(0.25), s.Quantile(0.75))
}

// Rounds is how often to measure: once under -short, which only shows that a benchmark works.
func Rounds(full int) int {
	if testing.Short() {
		return 1
	}
	return full
}

// Comparison is two figures, and their ratio within each round, which a change in the machine's speed leaves alone.
type Comparison struct{ Own, Other, Ratio Samples }

// Compare measures two things in turn, each going first in half of the rounds.
func Compare(rounds int, own, other func() float64) (c Comparison) {
	for round := range Rounds(rounds) {
		var a, b float64
		if round%2 == 0 {
			a, b = own(), other()
		} else {
			b, a = other(), own()
		}
		c.Own, c.Other, c.Ratio = append(c.Own, a), append(c.Other, b), append(c.Ratio, a/b)
	}
	return c
}

// Target judges a figure.
type Target func(figure float64) string

// AtMost is a ceiling.
func AtMost(limit float64) Target {
	return func(figure float64) string { return fmt.Sprintf("<= %g %s", limit, outcome(figure <= limit)) }
}

// AtLeast is a floor.
func AtLeast(limit float64) Target {
	return func(figure float64) string { return fmt.Sprintf(">= %g %s", limit, outcome(figure >= limit)) }
}

// NoTarget is for a figure that is only reported.
func NoTarget(float64) string { return "" }

func outcome(met bool) string {
	switch {
	case testing.Short():
		return "not judged"
	case met:
		return "met"
	}
	return "MISSED"
}

const row = "%-44s %-22s %-22s %-22s %s\n"

// Heading begins a table of comparisons.
func Heading(title, own, other string) { fmt.Printf("\n"+row, title, own, other, "ratio", "target") }

// Print adds a row to the table, with the two figures in format.
func (c Comparison) Print(name, format string, target Target) {
	fmt.Printf(row, "  "+name, c.Own.Format(format), c.Other.Format(format), c.Ratio.Format("%.3f"), target(c.Ratio.Median()))
}

// Cores returns those that this process may use.
func Cores(t testing.TB) (cores []int) {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		t.Fatal(err)
	}
	for core := 0; len(cores) < allowed.Count(); core++ {
		if allowed.IsSet(core) {
			cores = append(cores, core)
		}
	}
	return cores
}

// OnCore runs f on one core. A process that f starts stays there.
func OnCore(t testing.TB, core int, f func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var before, only unix.CPUSet
	only.Set(core)
	must := func(err error) {
		if err != nil {
			t.Errorf("move to core %d and back: %v", core, err)
		}
	}
	must(unix.SchedGetaffinity(0, &before))
	must(unix.SchedSetaffinity(0, &only))
	defer func() { must(unix.SchedSetaffinity(0, &before)) }()
	f()
}

// CPU returns the time that a process has run, over all its threads.
func CPU(t testing.TB, pid int) time.Duration {
	const processClock = 2 // CPUCLOCK_SCHED
	var spent unix.Timespec
	if err := unix.ClockGettime(int32(^pid<<3|processClock), &spent); err != nil {
		t.Fatal(err)
	}
	return time.Duration(spent.Nano())
}
