package route

import (
	"strings"
	"unsafe"
)

// An entry is a route at the node where its path ends.
type entry struct {
	method string
	rank   string // of two paths that match one request, the more specific has the greater rank
	value  int
}

func rankOf(pattern Pattern) string {
	const end = "1" // "/a" beats "/a/*"
	var rank strings.Builder
	for _, segment := range pattern.Segments {
		rank.WriteByte([...]byte{Literal: '3', Parameter: '2', Rest: '0'}[segment.Kind])
	}
	return rank.String() + end
}

// beats compares the routes that two readings of one request lead to.
func (e *entry) beats(other *entry, method string) bool {
	switch {
	case e == nil || other == nil:
		return e != nil
	case e.rank != other.rank:
		return e.rank > other.rank
	}
	return e.fit(method) > other.fit(method)
}

// fit says how closely the entry names a request's method; 0 is not at all.
func (e *entry) fit(method string) int {
	switch {
	case e.method == "":
		return 1
	case e.method == method || strings.EqualFold(e.method, method):
		return 3
	case e.method == "GET" && strings.EqualFold(method, "HEAD"):
		return 2
	}
	return 0
}

// A node stands for the segments that lead to it. Each search tries its literals, its parameter and its rest in that
// order, so the first route found is the most specific, and no node is visited twice.
type node struct {
	literals        index
	parameter, rest *node
	entries         []entry
}

// descend returns the node for segments, making the way there. spell gives a literal's text in this trie.
func (n *node) descend(segments []Segment, spell func(string) string) *node {
	for _, segment := range segments {
		switch segment.Kind {
		case Literal:
			n = n.literals.getOrPut(spell(segment.Text), new(node))
		case Parameter:
			n.parameter = orNew(n.parameter)
			n = n.parameter
		case Rest:
			n.rest = orNew(n.rest)
			n = n.rest
		}
	}
	return n
}

func orNew(n *node) *node {
	if n == nil {
		return new(node)
	}
	return n
}

func (n *node) add(route entry) (stored entry, added bool) {
	for _, existing := range n.entries {
		if existing.method == route.method {
			return existing, false
		}
	}
	n.entries = append(n.entries, route)
	return route, true
}

func (n *node) generously(method string) (best *entry) {
	if n == nil {
		return nil
	}
	bestFit := 0
	for i := range n.entries {
		if fit := n.entries[i].fit(method); fit > bestFit {
			best, bestFit = &n.entries[i], fit
		}
	}
	return best
}

func (n *node) exactly(method string) (best *entry) {
	if n == nil {
		return nil
	}
	for i := range n.entries {
		switch n.entries[i].method {
		case method:
			return &n.entries[i]
		case "":
			best = &n.entries[i]
		}
	}
	return best
}

// cutSegment splits path before its first slash.
func cutSegment(path string) (segment, rest string) {
	end := 0
	for end < len(path) && path[end] != '/' {
		end++
	}
	return path[:end], path[end:]
}

// matchPlain searches for a path whose segments are canonical as they stand.
func (n *node) matchPlain(method, path string) (route *entry) {
	for path != "" && path[0] == '/' {
		path = path[1:]
	}
	if path == "" {
		route = n.generously(method)
	} else if !n.literals.empty() || n.parameter != nil {
		segment, rest := cutSegment(path)
		if child := n.literals.get(segment); child != nil {
			route = child.matchPlain(method, rest)
		}
		if route == nil && n.parameter != nil {
			route = n.parameter.matchPlain(method, rest)
		}
	}
	if route == nil {
		route = n.rest.generously(method)
	}
	return route
}

func (n *node) matchRespelled(method, path string, reading traits, buffer *scratch) (route *entry) {
	if n.entries == nil && n.literals.empty() && n.parameter == nil {
		return n.rest.generously(method) // whatever follows
	}
	if segment, rest, ok := buffer.next(path, reading); !ok {
		route = n.generously(method)
	} else {
		if child := n.literals.get(unsafe.String(unsafe.SliceData(segment), len(segment))); child != nil {
			route = child.matchRespelled(method, rest, reading, buffer)
		}
		if route == nil && n.parameter != nil {
			route = n.parameter.matchRespelled(method, rest, reading, buffer)
		}
	}
	if route == nil {
		route = n.rest.generously(method)
	}
	return route
}

// matchRaw takes a path that is empty or starts with a slash. A trailing slash is an empty literal.
func (n *node) matchRaw(method, path string) (route *entry) {
	if path == "" {
		route = n.exactly(method)
	} else {
		segment, rest := cutSegment(path[1:])
		if child := n.literals.get(segment); child != nil {
			route = child.matchRaw(method, rest)
		}
		if route == nil && n.parameter != nil && segment != "" && !hasDelimiter(segment) {
			route = n.parameter.matchRaw(method, rest)
		}
	}
	if route == nil {
		route = n.rest.exactly(method)
	}
	return route
}
