package trace

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"
)

// shortLine is a length at which no nesting can trouble gjson, whose check is the faster but has no bound on depth.
const shortLine = 8 << 10

func (p *parser) scanJSON(line string) error {
	if len(line) <= shortLine && gjson.Valid(line) || json.Valid([]byte(line)) {
		return p.scanObject(p.root, gjson.Parse(line))
	}
	if strings.Contains(line, `\x`) {
		return errors.New(`not valid JSON: it has a \x escape; give nginx's log_format escape=json`)
	}
	var syntax *json.SyntaxError
	if errors.As(json.Unmarshal([]byte(line), new(struct{})), &syntax) && syntax.Offset < int64(len(line)) {
		return fmt.Errorf("not valid JSON at byte %d: a line must be one object, nested at most 10,000 deep", syntax.Offset)
	}
	return errors.New("not valid JSON: a line must be one whole object, with nothing after it")
}

func (p *parser) scanObject(of *name, object gjson.Result) (err error) {
	object.ForEach(func(key, value gjson.Result) bool {
		switch member := p.member(of, key.Str); {
		case member == unwanted:
		case value.Type == gjson.String:
			p.offer(member, value.Str)
		case value.Type == gjson.Null:
			p.offer(member, "")
		case value.Type != gjson.JSON:
			p.offer(member, value.Raw)
		case member.isParent && value.IsObject():
			err = p.scanObject(member, value)
		case len(member.fields) > 0:
			err = p.offerComposite(member, value)
		}
		return err == nil
	})
	return err
}

// offerComposite takes a list for the lines of a header.
func (p *parser) offerComposite(member *name, value gjson.Result) error {
	switch of := member.fields[0].part; {
	case of == ordersPart || of == bodyPart:
		p.offer(member, value.Raw)
	case value.IsArray():
		var joined string
		var lines []string
		value.ForEach(func(_, line gjson.Result) bool {
			if joined == "" {
				joined = line.String()
			} else {
				lines = append(lines, line.String())
			}
			return true
		})
		if lines != nil {
			joined += ", " + strings.Join(lines, ", ")
		}
		p.offer(member, joined)
	case of <= pathPart || of == clientPart && member.fields[0].rank == 0:
		return fmt.Errorf("%s is an object: name one of its members with --field %s=%[1]s.MEMBER", member.path, usual[of][0])
	}
	return nil
}
