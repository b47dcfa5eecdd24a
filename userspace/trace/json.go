package trace

import (
	"errors"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"
)

// MaxDepth is how deep a line's JSON may nest.
const MaxDepth = 100

// scanner checks a line of JSON and offers its wanted fields, in one pass. A server's line is mostly keys that came in
// the same order on the line before, and strings without escapes; a general parser can use neither, and takes three
// times as long. Unlike one, this lets control characters stand in a string, as some servers write them.
//
// Each method takes the offset at which its value starts, and returns the one after it, or a negative one on failure.
type scanner struct {
	*parser
	line    string
	escapes bool // the line has a backslash
	err     error
}

func (p *parser) scanJSON(line string) error {
	s := scanner{parser: p, line: line, escapes: strings.IndexByte(line, '\\') >= 0}
	if end := s.object(0, p.root, 1); end >= 0 && end < len(line) {
		s.fail(end)
	}
	return s.err
}

func (s *scanner) fail(at int) int {
	if s.err = errors.New("not valid JSON: a line must be one whole object"); at < len(s.line) {
		s.err = fmt.Errorf("not valid JSON at byte %d: a line must be one object", at+1)
	}
	return -1
}

// peek skips white space. It returns 0 at the end of the line.
func (s *scanner) peek(at int) (byte, int) {
	for ; at < len(s.line); at++ {
		if c := s.line[at]; c > ' ' || c != ' ' && c != '\t' {
			return c, at
		}
	}
	return 0, at
}

func (s *scanner) object(at int, of *name, depth int) int {
	c, at := s.peek(at + 1)
	if c == '}' {
		return at + 1
	}
	for expected := &of.first; ; {
		if c != '"' {
			return s.fail(at)
		}
		member := unwanted
		if known := *expected; known != nil && strings.HasPrefix(s.line[at:], known.quoted) {
			member, expected, at = known.name, &known.next, at+len(known.quoted)
		} else if end := s.text(at); end < 0 {
			return end
		} else if quoted := s.line[at:end]; of == unwanted {
			at = end
		} else {
			known = s.key(of, quoted)
			member, *expected, expected, at = known.name, known, &known.next, end
		}
		if c, at = s.peek(at); c != ':' {
			return s.fail(at)
		}
		if at = s.value(at+1, member, depth); at < 0 {
			return at
		}
		if c, at = s.peek(at); c == '}' {
			return at + 1
		} else if c != ',' {
			return s.fail(at)
		}
		c, at = s.peek(at + 1)
	}
}

func (s *scanner) value(at int, member *name, depth int) (end int) {
	c, at := s.peek(at)
	switch {
	case c == '"':
		end = s.text(at)
	case c != '{' && c != '[':
		end = s.word(at)
	case depth == MaxDepth:
		s.err = fmt.Errorf("the JSON is nested over %d deep", MaxDepth)
		return -1
	case c == '[':
		end = s.array(at, depth+1)
	case member.isParent:
		return s.object(at, member, depth+1)
	default:
		end = s.object(at, unwanted, depth+1)
	}
	if end < 0 || len(member.fields) == 0 {
		return end
	}
	if s.err = s.offerJSON(member, s.line[at:end]); s.err != nil {
		return -1
	}
	return end
}

func (s *scanner) array(at, depth int) int {
	c, at := s.peek(at + 1)
	for c != ']' {
		if at = s.value(at, unwanted, depth); at < 0 {
			return at
		}
		if c, at = s.peek(at); c == ',' {
			at++
		} else if c != ']' {
			return s.fail(at)
		}
	}
	return at + 1
}

func (s *scanner) text(at int) int {
	if !s.escapes {
		if length := strings.IndexByte(s.line[at+1:], '"'); length >= 0 {
			return at + length + 2
		}
		return s.fail(len(s.line))
	}
	for at++; at < len(s.line); at++ {
		if c := s.line[at]; c == '"' {
			return at + 1
		} else if c != '\\' {
			continue
		}
		switch at++; {
		case at == len(s.line), strings.IndexByte(`"\/bfnrt`, s.line[at]) >= 0:
		case s.line[at] == 'x':
			s.err = errors.New(`not valid JSON: it has a \x escape; give nginx's log_format escape=json`)
			return -1
		case s.line[at] != 'u' || strings.Trim(s.line[at+1:min(at+5, len(s.line))], "0123456789abcdefABCDEF") != "":
			return s.fail(at)
		}
	}
	return s.fail(len(s.line))
}

// word takes a number, true, false or null. A number may have zeros in front, as nginx's $status can.
func (s *scanner) word(at int) int {
	rest := s.line[at:]
	if rest != "" && rest[0] > '9' {
		for _, word := range [...]string{"true", "false", "null"} {
			if strings.HasPrefix(rest, word) {
				return at + len(word)
			}
		}
	}
	if strings.HasPrefix(rest, "-") {
		at++
	}
	if at = s.digits(at); at >= 0 && at < len(s.line) && s.line[at] == '.' {
		at = s.digits(at + 1)
	}
	if at >= 0 && at < len(s.line) && s.line[at]|' ' == 'e' {
		if at++; at < len(s.line) && (s.line[at] == '+' || s.line[at] == '-') {
			at++
		}
		at = s.digits(at)
	}
	return at
}

func (s *scanner) digits(at int) int {
	end := at
	for end < len(s.line) && s.line[end]-'0' <= 9 {
		end++
	}
	if end == at {
		return s.fail(at)
	}
	return end
}

func unquote(quoted string) string {
	if strings.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1]
	}
	return gjson.Parse(quoted).Str
}

// offerJSON takes a list for the lines of a header.
func (p *parser) offerJSON(member *name, raw string) error {
	switch of := member.fields[0].part; {
	case raw[0] == '"':
		p.offer(member, unquote(raw))
	case raw == "null":
		p.offer(member, "")
	case raw[0] != '{' && raw[0] != '[' || of == ordersPart || of == bodyPart:
		p.offer(member, raw)
	case raw[0] == '[' && raw[1] == '"' && strings.IndexByte(raw[2:], '"') == len(raw)-4:
		p.offer(member, unquote(raw[1:len(raw)-1]))
	case raw[0] == '[':
		var lines []string
		for _, line := range gjson.Parse(raw).ForEach {
			lines = append(lines, line.String())
		}
		p.offer(member, strings.Join(lines, ", "))
	case of <= pathPart || of == clientPart && member.fields[0].rank == 0:
		return fmt.Errorf("%s is an object: name one of its members with --field %s=%[1]s.MEMBER", member.path, usual[of][0])
	}
	return nil
}
