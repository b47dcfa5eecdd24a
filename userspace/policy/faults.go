package policy

import (
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v3"
)

// Faults is everything that is wrong with a policy, up to maxFaults.
type Faults struct {
	File string
	List []Fault
}

// Fault is one thing to mend.
type Fault struct {
	Line    int
	Message string
}

const maxFaults = 20

func (f *Faults) full() bool { return len(f.List) >= maxFaults }

func (f *Faults) add(line int, message string) {
	if !f.full() {
		f.List = append(f.List, Fault{Line: line, Message: message})
	}
}

func (f *Faults) Error() string {
	lines := make([]string, len(f.List))
	for i, fault := range f.List {
		lines[i] = fmt.Sprintf("%s: line %d: %s", f.File, fault.Line, fault.Message)
	}
	return strings.Join(lines, "\n")
}

// Suggest ends a message about an unknown name: with the likely one, or else with what there is to choose from.
func Suggest(name string, known []string) string {
	const mostListed, longestCompared = 24, 64
	best, least := "", max(2, len(name)/3)+1
	for _, candidate := range known {
		if len(name) > longestCompared {
			break
		}
		distance := levenshtein.ComputeDistance(strings.ToLower(name), strings.ToLower(candidate))
		if distance < least && distance < len(candidate) {
			best, least = candidate, distance
		}
	}
	switch {
	case best != "":
		return fmt.Sprintf(": did you mean %q?", best)
	case len(known) == 0:
		return ": there are none"
	case len(known) > mostListed:
		return ""
	}
	return ": choose from " + strings.Join(known, ", ")
}

// place is a way down from the top of the file: keys, and positions in lists.
type place []any

func (p place) in(steps ...any) place { return append(p[:len(p):len(p)], steps...) }

// line follows the way as far as it leads.
func (p place) line(node *yaml.Node) int {
	line := node.Line
	for _, step := range p {
		if node.Kind == yaml.AliasNode {
			node = node.Alias
		}
		next, nextLine := child(node, step)
		if next == nil {
			break
		}
		node, line = next, nextLine
	}
	return line
}

func child(node *yaml.Node, step any) (*yaml.Node, int) {
	switch step := step.(type) {
	case int:
		if node.Kind == yaml.SequenceNode && step < len(node.Content) {
			return node.Content[step], node.Content[step].Line
		}
	case string:
		for i := 0; node.Kind == yaml.MappingNode && i+1 < len(node.Content); i += 2 {
			if key := node.Content[i]; key.Value == step || foldKey(key.Value) == step {
				return node.Content[i+1], key.Line
			}
		}
	}
	return nil, 0
}
