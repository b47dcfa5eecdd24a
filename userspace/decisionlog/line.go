package decisionlog

import (
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"weir/userspace/engine"
	"weir/userspace/gate"
	"weir/userspace/trace"
)

// appendText appends nothing for an empty text. key has its comma, quotes and colon.
func appendText(line []byte, key, text string) []byte {
	if text == "" {
		return line
	}
	return gjson.AppendJSONString(append(line, key...), text)
}

// appendRequest appends all that the engine reads of a request. For a body, that is its cost.
func appendRequest(line []byte, r *engine.Request, rules *gate.Rules) []byte {
	if r.Address.IsValid() {
		line = append(r.Address.WithZone("").AppendTo(append(line, `,"ip":"`...)), '"')
	}
	if r.Pod {
		line = append(line, `,"pod":true`...)
	} else {
		line = appendText(appendText(line, `,"method":`, r.Method), `,"path":`, safePath(r, rules))
	}
	if r.Action != "" {
		line = append(appendText(line, `,"headers":{"X-Amz-Target":`, r.Action), '}')
	}
	line = appendText(line, `,"client":`, r.Principal.Client)
	line = appendText(line, `,"org":`, r.Principal.Org)
	line = appendText(line, `,"project":`, r.Principal.Project)
	line = appendText(line, `,"plan":`, r.Principal.Plan)
	line = appendText(line, `,"region":`, r.Region)
	if rules.NeedsPrice(r) && r.Principal.Client != "" {
		line = strconv.AppendInt(append(line, `,"cost":{"calls":`...), r.Cost.Calls, 10)
		line = strconv.AppendInt(append(line, `,"ondemand":`...), r.Cost.OnDemand, 10)
		line = append(strconv.AppendInt(append(line, `,"spot":`...), r.Cost.Spot, 10), '}')
	}
	if r.Flaw != "" { // not its text, which may quote the body
		line = append(line, `,"flawed":true`...)
	}
	return line
}

// safePath returns the target without what may be a secret, in a form that the policy takes for the same route.
func safePath(r *engine.Request, rules *gate.Rules) string {
	path, _, _ := strings.Cut(r.Target, "?")
	if scheme, rest, isAbsolute := strings.Cut(path, "://"); isAbsolute && !strings.ContainsAny(scheme, `/\%#;:`) {
		if path = "/"; strings.ContainsAny(rest, `/\#`) { // the authority can hold a password
			path = rest[strings.IndexAny(rest, `/\#`):]
		}
	}
	class := rules.Classify(r)
	for _, hide := range [...]func(string) string{hideParameters, hideKeys} {
		if hidden := hide(path); hidden != path && rules.Policy.Classify(r.Method, hidden, r.Action) == class {
			path = hidden
		}
	}
	return path
}

// hideParameters puts an x for each run of letters and digits in a ;parameter or a #fragment. Escapes stay, since they
// can delimit, or make the path invalid.
func hideParameters(path string) string {
	if !strings.ContainsAny(path, ";#") {
		return path
	}
	hidden, hiding := make([]byte, 0, len(path)), false
	for i := 0; i < len(path); i++ {
		switch c := path[i]; {
		case c == '%':
			escape := path[i:min(i+3, len(path))]
			hiding = hiding && !strings.EqualFold(escape, "%2f") && !strings.EqualFold(escape, "%5c")
			hidden = append(hidden, escape...)
			i += len(escape) - 1
		case c == '/' || c == '\\' || c == ';' || c == '#':
			hidden, hiding = append(hidden, c), c == ';' || c == '#'
		case !hiding || c == '.':
			hidden = append(hidden, c)
		case hidden[len(hidden)-1] != 'x':
			hidden = append(hidden, 'x')
		}
	}
	return string(hidden)
}

// hideKeys puts an x for each segment that looks generated, as a key or a signed link does.
func hideKeys(path string) string {
	for segment := range strings.SplitSeq(path, "/") {
		if !trace.LooksSecret(segment) {
			continue
		}
		segments := strings.Split(path, "/")
		for i := range segments {
			if trace.LooksSecret(segments[i]) {
				segments[i] = "x"
			}
		}
		return strings.Join(segments, "/")
	}
	return path
}
