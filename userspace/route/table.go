package route

import (
	"slices"
	"strings"
)

// Table maps patterns to values. The zero Table is empty. Once filled it may be read from many goroutines;
// reading allocates nothing and keeps none of its arguments.
type Table[T any] struct {
	values   []T
	generous node
	raw      node
	// whole finds a route without wildcards in one step when it is spelled the usual way. Nothing is more specific.
	whole index
}

// Add stores value under pattern, unless a pattern with the same Key is there: then it returns that one's value,
// which MatchRaw gives for either spelling.
func (t *Table[T]) Add(pattern Pattern, value T) (existing T, added bool) {
	end := t.generous.descend(pattern.Segments, canonical)
	route, added := end.add(entry{method: pattern.Method, rank: rankOf(pattern), value: len(t.values)})
	if added {
		t.values = append(t.values, value)
	} else {
		existing = t.values[route.value]
	}

	spelled := pattern.Segments
	if pattern.TrailingSlash || len(spelled) == 0 {
		spelled = append(slices.Clone(spelled), Segment{})
	}
	t.raw.descend(spelled, strings.Clone).add(route)

	if !slices.ContainsFunc(pattern.Segments, func(s Segment) bool { return s.Kind != Literal }) {
		t.whole.getOrPut(pattern.Path(), end)
	}
	return existing, added
}

// Match returns the value of the most specific route that any server might take the request for: after one
// percent-decoding, in any letter case, ignoring repeated and trailing slashes and ;parameters, and with HEAD as GET.
// An escaped slash, a backslash and a # are each tried as a delimiter and as text.
func (t *Table[T]) Match(method, target string) (T, bool) {
	value, found, _ := t.Classify(method, target)
	return value, found
}

// Classify is Match and Valid in one pass.
func (t *Table[T]) Classify(method, target string) (value T, found, valid bool) {
	route, valid := classify(&t.generous, &t.whole, method, target)
	if route == nil {
		return value, false, valid
	}
	return t.values[route.value], true, valid
}

func classify(root *node, whole *index, method, target string) (route *entry, valid bool) {
	path := pathOf(target)
	if route = whole.get(path).generously(method); route != nil {
		return route, true
	}
	found := traitsOf(path)
	valid = found&suspect == 0 || validPath(path)
	if found&respelled == 0 {
		return root.matchPlain(method, path), valid
	}
	var buffer scratch
	var disputes traits
	if found&(escapedSlash|backslash|fragment) != 0 {
		disputes = disputesIn(path)
	}
	for reading := disputes; ; reading = (reading - 1) & disputes {
		if other := root.matchRespelled(method, path, reading, &buffer); other.beats(route, method) {
			route = other
		}
		if reading == 0 {
			return route, valid
		}
	}
}

// MatchRaw matches the method and the path exactly as spelled, for routes that grant something. It never matches a
// path that is not Valid, nor gives a {name} text that a server might split.
func (t *Table[T]) MatchRaw(method, target string) (value T, found bool) {
	path := pathOf(target)
	if !strings.HasPrefix(path, "/") {
		return value, false
	}
	route := t.raw.matchRaw(method, path)
	if route == nil || !Valid(path) {
		return value, false
	}
	return t.values[route.value], true
}
