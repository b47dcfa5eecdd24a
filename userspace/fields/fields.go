// Package fields holds the header lines of a request that a front proxy describes.
package fields

import "strings"

// Line is one header line.
type Line struct{ Name, Value string }

// List finds lines by name, in any letter case. Reuse one, and it allocates nothing.
type List struct {
	Lines []Line
	found []string // holds the results of Values
}

// Reset empties the list, and ends the life of all that Values returned.
func (l *List) Reset() { l.Lines, l.found = l.Lines[:0], l.found[:0] }

// Add appends a line.
func (l *List) Add(name, value string) { l.Lines = append(l.Lines, Line{name, value}) }

// Values implements identity.Header.
func (l *List) Values(name string) []string {
	start := len(l.found)
	for _, line := range l.Lines {
		if Same(line.Name, name) {
			l.found = append(l.found, line.Value)
		}
	}
	return l.found[start:len(l.found):len(l.found)]
}

// Same reports whether two spellings are of one name.
func Same(one, other string) bool {
	return len(one) == len(other) && (one == other || strings.EqualFold(one, other))
}
