package route

// An index finds a node by text. Few routes share a length, so comparing with those that do is quicker than hashing.
type index struct {
	byLength [][]edge
	byText   map[string]*node // for lengths that many share
}

type edge struct {
	text string
	to   *node
}

const mostToCompare = 6

func (x *index) empty() bool { return x.byLength == nil }

func (x *index) get(text string) *node {
	if len(text) >= len(x.byLength) {
		return nil
	}
	edges := x.byLength[len(text)]
	if len(edges) > mostToCompare {
		return x.byText[text]
	}
	for _, edge := range edges {
		if edge.text == text {
			return edge.to
		}
	}
	return nil
}

// getOrPut returns the node under text, which is fresh if there was none.
func (x *index) getOrPut(text string, fresh *node) *node {
	if existing := x.get(text); existing != nil {
		return existing
	}
	if x.empty() {
		x.byText = map[string]*node{}
	}
	for len(x.byLength) <= len(text) {
		x.byLength = append(x.byLength, nil)
	}
	x.byLength[len(text)] = append(x.byLength[len(text)], edge{text, fresh})
	x.byText[text] = fresh
	return fresh
}
