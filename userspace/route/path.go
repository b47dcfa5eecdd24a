package route

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// traits is the set of things in a path that need more than splitting at slashes.
type traits uint8

const (
	// Servers disagree on whether these three are delimiters or text. A subset of them is a reading of the path:
	// those in it delimit.
	escapedSlash traits = 1 << iota
	backslash
	fragment

	respelled // an escape, a capital, a ;parameter or a byte outside ASCII
	suspect   // a dot or an escape, without which a path is valid

)

var traitsOfByte = func() (table [256]traits) {
	for c := range table {
		if c >= utf8.RuneSelf || 'A' <= c && c <= 'Z' || c == ';' {
			table[c] = respelled
		}
	}
	table['.'] = suspect
	table['%'] = respelled | suspect | escapedSlash // perhaps: disputesIn tells
	table['\\'] = respelled | backslash
	table['#'] = respelled | fragment
	return table
}()

func traitsOf(path string) traits {
	var found traits
	for i := range len(path) {
		found |= traitsOfByte[path[i]]
	}
	return found
}

// disputesIn returns the delimiters in path on which servers disagree.
func disputesIn(path string) traits {
	var found traits
	for i := 0; i < len(path); {
		c, width := decode(path, i)
		switch {
		case c == '/' && width > 1:
			found |= escapedSlash
		case c == '\\':
			found |= backslash
		case c == '#' && width == 1:
			found |= fragment
		}
		i += width
	}
	return found
}

// hasDelimiter reports whether some server would end the segment early.
func hasDelimiter(segment string) bool {
	return disputesIn(segment) != 0 || strings.Contains(segment, ";") ||
		strings.Contains(segment, "%3b") || strings.Contains(segment, "%3B")
}

// pathOf drops the query, and the scheme and authority of a target in absolute form.
func pathOf(target string) string {
	if query := strings.IndexByte(target, '?'); query >= 0 {
		target = target[:query]
	}
	if target == "" || target[0] == '/' {
		return target
	}
	scheme, rest, ok := strings.Cut(target, ":")
	if !ok || strings.ContainsAny(scheme, `/\%#;`) {
		return target
	}
	authority, ok := strings.CutPrefix(rest, "//")
	if !ok {
		return rest
	}
	if end := strings.IndexAny(authority, `/\#`); end >= 0 {
		return authority[end:]
	}
	return "/"
}

// Valid reports whether the path of a request target is free of broken escapes, and of dot segments however a server
// might split it.
func Valid(target string) bool {
	path := pathOf(target)
	return traitsOf(path)&suspect == 0 || validPath(path)
}

func validPath(path string) bool {
	const ordinary = 3 // a segment of more than two dots, or of anything else
	dots := 0
	for i := 0; i < len(path); {
		c, width := decode(path, i)
		i += width
		switch {
		case c == '%' && width == 1:
			return false
		case c == '.':
			dots++
		case c == '/' || c == '\\' || c == ';' || c == '#' && width == 1:
			if dots == 1 || dots == 2 {
				return false
			}
			if dots = 0; c == ';' || c == '#' {
				dots = ordinary
			}
		default:
			dots = ordinary
		}
	}
	return dots != 1 && dots != 2
}

// decode returns the byte spelled at path[i]. A broken escape stands for itself.
func decode(path string, i int) (c byte, width int) {
	if path[i] == '%' && i+2 < len(path) {
		if high, low := hexValue[path[i+1]], hexValue[path[i+2]]; high|low < 16 {
			return high<<4 | low, 3
		}
	}
	return path[i], 1
}

var hexValue = func() (table [256]byte) {
	for c := range table {
		table[c] = byte(strings.IndexRune("0123456789abcdef", unicode.ToLower(rune(c))))
	}
	return table
}()

// A scratch holds one segment. Folding shrinks text to a third at most, so what does not fit is no literal.
type scratch struct {
	decoded [3*maxLiteral + 1]byte
	folded  [maxLiteral + utf8.UTFMax]byte
}

// next returns the first segment of path that is not empty: decoded, folded and without its ;parameters.
// A segment too long to be a literal comes back empty.
func (s *scratch) next(path string, reading traits) (segment []byte, rest string, ok bool) {
	var length, i int
	var inParameters bool
	var all byte
	for i < len(path) {
		c, width := decode(path, i)
		if c == '#' && width == 1 && reading&fragment != 0 {
			i = len(path)
			break
		}
		i += width
		if c == '/' && (width == 1 || reading&escapedSlash != 0) || c == '\\' && reading&backslash != 0 {
			if length > 0 {
				break
			}
			inParameters = false
		} else if inParameters = inParameters || c == ';'; !inParameters && length < len(s.decoded) {
			if 'A' <= c && c <= 'Z' {
				c += 'a' - 'A'
			}
			s.decoded[length] = c
			all |= c
			length++
		}
	}
	if segment = s.decoded[:length]; all >= utf8.RuneSelf {
		segment = s.fold(segment)
	}
	if len(segment) > maxLiteral {
		segment = nil
	}
	return segment, path[i:], length > 0
}

// ligatures are the letters whose upper case is several ASCII letters.
var ligatures = map[rune]string{'ß': "ss", 'ﬀ': "ff", 'ﬁ': "fi", 'ﬂ': "fl", 'ﬃ': "ffi", 'ﬄ': "ffl", 'ﬅ': "st", 'ﬆ': "st"}

// fold goes through upper case, as Java and .NET do, so that the Kelvin sign is a k and the long s an s.
func (s *scratch) fold(text []byte) []byte {
	folded := s.folded[:0]
	for len(text) > 0 && len(folded) <= maxLiteral {
		r, width := utf8.DecodeRune(text)
		r = unicode.ToLower(unicode.ToUpper(r))
		if width == 1 {
			folded = append(folded, text[0])
		} else if letters, ok := ligatures[r]; ok {
			folded = append(folded, letters...)
		} else {
			folded = utf8.AppendRune(folded, r)
		}
		text = text[width:]
	}
	return folded
}

// canonical returns what a request's segment must come to in order to match literal, or "" if that is too long.
func canonical(literal string) string {
	segment, _, _ := new(scratch).next(literal, 0)
	return string(segment)
}
