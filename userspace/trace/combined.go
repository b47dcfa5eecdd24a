package trace

import (
	"errors"
	"strconv"
	"strings"
)

// The columns of the combined format that matter, by nginx's names for them.
const (
	addressColumn = iota
	userColumn
	timeColumn
	requestColumn
	statusColumn
	sizeColumn
	refererColumn
	agentColumn
	combinedColumns

	maxExtras = 32
)

var columnNames = [combinedColumns]string{
	"remote_addr", "remote_user", "time_local", "request", "status", "body_bytes_sent", "http_referer", "http_user_agent",
}

var errUnknownFormat = errors.New(`neither a JSON object nor in the combined log format, ADDRESS - USER [TIME] "REQUEST" STATUS SIZE`)

// scanCombined also reads the common format, which ends at the size, and any columns after the user agent.
func (p *parser) scanCombined(line string) error {
	// A client chooses its user, spaces and brackets included, but servers escape its quotes.
	end := strings.Index(line, `] "`)
	start := strings.LastIndex(line[:max(end, 0)], " [")
	switch {
	case line[0] == '[' && start < 0:
		return errors.New("a JSON array, not one object a line: convert it with jq -c '.[]'")
	case start < 0 && strings.IndexByte(line, 0) >= 0:
		return errors.New("not text, or UTF-16 without a byte order mark: save it as UTF-8")
	case start < 0:
		return errUnknownFormat
	}
	peer, rest, _ := strings.Cut(line[:start], " ")
	ident, user, _ := strings.Cut(strings.TrimLeft(rest, " "), " ")
	if ident != "-" && strings.HasPrefix(user, "- ") { // Apache's vhost_combined, or grep's file name, comes first
		peer, user = ident, user[len("- "):]
	}
	p.offer(p.combined[addressColumn], peer)
	if user != `""` {
		p.offer(p.combined[userColumn], unescape(user))
	}
	p.offer(p.combined[timeColumn], line[start+len(" ["):end])

	column := requestColumn
	for rest = line[end+len("] "):]; rest != "" && column < len(p.combined); column++ {
		key, value, after, whole := cutColumn(rest)
		if !whole {
			return errors.New("a quote is not closed: the line is cut short")
		}
		if rest = strings.TrimLeft(after, " \t"); key != "" {
			p.offer(p.member(p.root, key), unescape(value))
		}
		if name := p.combined[column]; name != unwanted {
			p.offer(name, unescape(value))
		}
	}
	if column <= sizeColumn {
		return errors.New("the status or the size is missing: the line is cut short")
	}
	if p.found[requestPart].field == nil {
		return errNoRequest
	}
	return nil
}

// cutColumn takes value, "value", key=value or key="value" from the start of text.
func cutColumn(text string) (key, value, rest string, whole bool) {
	if text[0] != '"' {
		value, rest, _ = strings.Cut(text, " ")
		before, after, isPair := strings.Cut(value, "=")
		if !isPair {
			return "", value, rest, true
		}
		if !strings.HasPrefix(after, `"`) {
			return before, after, rest, true
		}
		key, text = before, text[len(before)+1:]
	}
	for end := 1; ; end++ {
		quote := strings.IndexByte(text[end:], '"')
		if quote < 0 {
			return "", "", "", false
		}
		end += quote
		if backslashes := end - len(strings.TrimRight(text[:end], `\`)); backslashes%2 == 0 {
			return key, text[1:end], text[end+1:], true
		}
	}
}

// unescape undoes nginx's \xHH, and Apache's \" and \\ too.
func unescape(text string) string {
	if strings.IndexByte(text, '\\') < 0 {
		return text
	}
	plain := make([]byte, 0, len(text))
	for text != "" {
		if text[0] == '\\' {
			if c, isRune, rest, err := strconv.UnquoteChar(text, '"'); err == nil && !isRune {
				plain, text = append(plain, byte(c)), rest
				continue
			}
		}
		plain, text = append(plain, text[0]), text[1:]
	}
	return string(plain)
}
