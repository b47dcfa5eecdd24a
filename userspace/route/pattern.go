// Package route matches request targets against the policy's routes.
package route

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// Kind says what a Segment matches.
type Kind uint8

const (
	Literal   Kind = iota // its own text
	Parameter             // {name}: any one segment
	Rest                  // a last *: any number of segments, or none
)

// Segment is the part of a pattern between two slashes.
type Segment struct {
	Kind Kind
	Text string // a literal as a client sends it, escapes included, or a parameter's name
}

// Pattern is a parsed route, "[METHOD ]/path".
type Pattern struct {
	Method        string // in upper case; "" matches any
	Segments      []Segment
	TrailingSlash bool // only MatchRaw tells "/a/" from "/a"
}

// maxLiteral bounds a literal segment, so that a request's segment can be decoded on the stack.
const maxLiteral = 255

// A misspelt method would leave its route unguarded without a word, so only known ones are taken.
var methods = []string{
	"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "CONNECT", "QUERY", "PURGE", "SEARCH",
	"REPORT", "LINK", "UNLINK", "PROPFIND", "PROPPATCH", "MKCOL", "MKCALENDAR", "COPY", "MOVE", "LOCK", "UNLOCK",
}

// Parse reads a route. Its errors quote the route and say how to mend it.
func Parse(text string) (Pattern, error) {
	pattern, err := parse(strings.Fields(text))
	if err != nil {
		return Pattern{}, fmt.Errorf("route %q: %w", text, err)
	}
	return pattern, nil
}

func parse(words []string) (Pattern, error) {
	var pattern Pattern
	if len(words) == 2 && !strings.Contains(words[0], "/") {
		pattern.Method, words = strings.ToUpper(words[0]), words[1:]
		if !slices.Contains(methods, pattern.Method) {
			return pattern, fmt.Errorf("%s is not an HTTP method: name one, such as GET or POST, or none to match all", pattern.Method)
		}
	}
	if len(words) != 1 {
		return pattern, errors.New("write [METHOD ]/path, such as POST /oauth/token, with %20 for a space in the path")
	}
	path := words[0]
	switch {
	case slices.Contains(methods, strings.ToUpper(path)):
		return pattern, fmt.Errorf("the path is missing: write %s /* to match every path", path)
	case strings.Contains(path, "://"):
		return pattern, errors.New("leave out the scheme and the host: a route starts at the path")
	case path[0] != '/':
		return pattern, fmt.Errorf("a path starts with a slash: write /%s", path)
	case strings.ContainsAny(path, "?#"):
		return pattern, errors.New("the query and the fragment are never matched: end the route before ? or #")
	case strings.Contains(path, "//"):
		return pattern, errors.New("write one slash between segments")
	}
	parts := strings.FieldsFunc(path, func(r rune) bool { return r == '/' })
	pattern.TrailingSlash = len(parts) > 0 && strings.HasSuffix(path, "/")
	for i, part := range parts {
		segment, err := parseSegment(part, i == len(parts)-1 && !pattern.TrailingSlash)
		if err != nil {
			return pattern, err
		}
		pattern.Segments = append(pattern.Segments, segment)
	}
	return pattern, nil
}

func parseSegment(text string, last bool) (Segment, error) {
	name := strings.TrimSuffix(strings.TrimPrefix(text, "{"), "}")
	braced := len(name) == len(text)-2
	switch {
	case text == "*" && last:
		return Segment{Kind: Rest}, nil
	case strings.Contains(text, "*"), braced && strings.HasSuffix(name, "..."):
		return Segment{}, errors.New("write a lone * as the last segment to match the rest, or {name} to match one segment")
	case braced && strings.Contains(name, ":"):
		return Segment{}, fmt.Errorf("%s: a parameter matches any one segment and takes no type or expression: write {name}", text)
	case braced && name != "" && !strings.ContainsAny(name, "{}"):
		return Segment{Kind: Parameter, Text: name}, nil
	case strings.ContainsAny(text, "{}"):
		return Segment{}, fmt.Errorf("%s: a parameter has a name and fills its segment, as in /orders/{id}", text)
	case text[0] == ':' && len(text) > 1:
		return Segment{}, fmt.Errorf("write {%s} for a parameter", text[1:])
	case !validPath(text):
		return Segment{}, fmt.Errorf("%s: requests with a dot segment or a broken escape are refused: write the final path, with %%25 for a percent sign", text)
	case hasDelimiter(text):
		return Segment{}, fmt.Errorf("%s: separate segments with a plain slash, and leave out ;parameters, which are ignored", text)
	case canonical(text) == "":
		return Segment{}, fmt.Errorf("a segment is longer than %d bytes: write {name} in its place", maxLiteral)
	}
	return Segment{Kind: Literal, Text: escapeUnprintable(text)}, nil
}

// escapeUnprintable spells a literal as it travels, for MatchRaw.
func escapeUnprintable(text string) string {
	var escaped strings.Builder
	for _, c := range []byte(text) {
		if c < ' ' || c >= utf8.RuneSelf-1 {
			fmt.Fprintf(&escaped, "%%%02X", c)
		} else {
			escaped.WriteByte(c)
		}
	}
	return escaped.String()
}

// String returns the route in the form that Parse reads.
func (p Pattern) String() string { return strings.TrimPrefix(p.Method+" "+p.Path(), " ") }

// Path returns the route without its method.
func (p Pattern) Path() string {
	var path strings.Builder
	for _, segment := range p.Segments {
		switch segment.Kind {
		case Literal:
			path.WriteString("/" + segment.Text)
		case Parameter:
			path.WriteString("/{" + segment.Text + "}")
		case Rest:
			path.WriteString("/*")
		}
	}
	if p.TrailingSlash || len(p.Segments) == 0 {
		path.WriteByte('/')
	}
	return path.String()
}

// Key is equal for two patterns exactly when Match cannot tell them apart.
func (p Pattern) Key() string {
	folded := Pattern{Method: p.Method, Segments: make([]Segment, len(p.Segments))}
	for i, segment := range p.Segments {
		folded.Segments[i].Kind = segment.Kind
		if segment.Kind == Literal {
			folded.Segments[i].Text = escapeSyntax.Replace(canonical(segment.Text))
		}
	}
	return folded.String()
}

var escapeSyntax = strings.NewReplacer("%", "%25", "*", "%2a", "{", "%7b", "?", "%3f", "#", "%23")
