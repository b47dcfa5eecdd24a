package trace

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// part is one thing that a line can tell.
type part uint8

const (
	timePart part = iota
	ipPart
	forwardedPart
	methodPart
	pathPart
	requestPart // the request line, for a log without the two above
	statusPart
	clientPart
	orgPart
	projectPart
	planPart
	regionPart
	actionPart
	bodyPart
	podPart // this and the rest have one name only
	messagePart
	verdictPart
	stepPart
	flawedPart
	unverifiablePart
	callsPart
	onDemandPart
	spotPart
	pardonPart
	ordersPart
	lostPart
	parts
)

// usual has each part's own name, then the fields that give it, best first: weir's, nginx's variables, Caddy's and
// Traefik's keys. nginx's $uri comes last, as it is decoded and rewritten.
var usual = [parts][]string{
	timePart: {"time", "msec", "startutc", "ts", "time", "timestamp", "@timestamp", "time_iso8601", "time_local"},
	ipPart: {
		"ip", "ip", "remote_addr", "request.client_ip", "request.remote_ip", "request.remote_addr", "clientaddr", "clienthost",
		"client_ip", "remote_ip",
	},
	forwardedPart: {
		"forwarded_for", "http_x_forwarded_for", "x_forwarded_for", "request.headers.x_forwarded_for", "request_x_forwarded_for",
		"headers.x_forwarded_for", "extra1",
	},
	methodPart:  {"method", "method", "request_method", "request.method", "requestmethod"},
	pathPart:    {"path", "request_uri", "request.uri", "requestpath", "path", "uri", "url"},
	requestPart: {"request", "request"},
	statusPart:  {"status", "status", "downstreamstatus"},
	clientPart:  {"client", "client", "client_id", "remote_user", "user_id", "clientusername", "user"},
	orgPart:     {"org", "org"},
	projectPart: {"project", "project"},
	planPart:    {"plan", "plan"},
	regionPart:  {"region", "region"},
	actionPart: {
		"action", "headers.x_amz_target", "http_x_amz_target", "request.headers.x_amz_target", "request_x_amz_target",
	},
	bodyPart:         {"body", "body", "request_body"},
	podPart:          {"pod", "pod"},
	messagePart:      {"level", "level"},
	verdictPart:      {"verdict", "verdict"},
	stepPart:         {"clock_step", "clock_step"},
	flawedPart:       {"flawed", "flawed"},
	unverifiablePart: {"unverifiable", "unverifiable"},
	callsPart:        {"cost.calls", "cost.calls"},
	onDemandPart:     {"cost.ondemand", "cost.ondemand"},
	spotPart:         {"cost.spot", "cost.spot"},
	pardonPart:       {"pardon", "pardon"},
	ordersPart:       {"orders", "orders"},
	lostPart:         {"lost_lines", "lost_lines"},
}

// Field is a named value of a line.
type Field struct {
	Name    string // as Fold spells it
	Secrecy Secrecy
	part    part
	rank    int
}

// Fold gives a field's name one spelling.
func Fold(name string) string {
	return strings.ReplaceAll(strings.ToLower(strings.TrimSpace(name)), "-", "_")
}

// Fields says which fields give which parts of a request. It is for one Reader at a time.
type Fields struct {
	// ClientIsAddress: every address counts as a client.
	ClientIsAddress bool

	byPath map[string]*name
	root   *name
	query  *Field // the query parameter that is the client
	chosen [parts]string
	// combined are the columns of the combined format, then its first extra ones.
	combined [combinedColumns + maxExtras]*name
}

// name is a field, or an object on the way to one.
type name struct {
	path     string
	fields   []*Field
	isParent bool
	keys     map[string]*key // of its object, as met so far
	first    *key            // on the last line
}

// key is one spelling of a member of an object.
type key struct {
	quoted string
	name   *name
	next   *key // the one that followed it last time
}

// Clients choose the names of headers, so what is remembered of keys is bounded.
const (
	maxKeys      = 1024
	maxKeyLength = 128
)

var unwanted = new(name)

// NewFields returns the usual fields, but for the parts that chosen gives a field of their own.
func NewFields(chosen map[string]string) (*Fields, error) {
	f := &Fields{byPath: map[string]*name{}, root: &name{keys: map[string]*key{}}}
	var known []string
	for _, names := range usual[:podPart] {
		known = append(known, names[0])
	}
	for of, field := range chosen {
		at := slices.Index(known, Fold(of))
		if at < 0 || Fold(field) == "" {
			return nil, fmt.Errorf("%s=%s: give PART=FIELD, where PART is one of %s", of, field, strings.Join(known, ", "))
		}
		f.chosen[at] = strings.TrimSpace(field)
	}
	for of, names := range usual {
		of, field := part(of), Fold(f.chosen[of])
		switch {
		case field == "":
			f.add(of, names[1:]...)
		case of == clientPart && field == "ip":
			f.ClientIsAddress = true
		case of == clientPart && strings.HasPrefix(field, "query:"):
			field = f.chosen[of][len("query:"):]
			f.query = &Field{Name: field, Secrecy: secrecyOf(Fold(field))}
		case of == clientPart && field == "user":
			f.add(of, "remote_user", "user_id", "clientusername", "user")
		default:
			f.add(of, strings.TrimPrefix(field, "$"))
		}
	}
	for i := range f.combined {
		column := "extra" + strconv.Itoa(i-combinedColumns+1)
		if i < combinedColumns {
			column = columnNames[i]
		}
		f.combined[i] = f.member(f.root, column)
	}
	return f, nil
}

func (f *Fields) add(of part, paths ...string) {
	for rank, path := range paths {
		leaf := f.name(path)
		leaf.fields = append(leaf.fields, &Field{Name: path, Secrecy: secrecyOf(path), part: of, rank: rank})
		for i := range len(path) {
			if path[i] == '.' {
				f.name(path[:i]).isParent = true
			}
		}
	}
}

func (f *Fields) name(path string) *name {
	if f.byPath[path] == nil {
		f.byPath[path] = &name{path: path, keys: map[string]*key{}}
	}
	return f.byPath[path]
}

// member returns what a key of an object stands for, or unwanted.
func (f *Fields) member(of *name, key string) *name {
	path := Fold(key)
	if of != f.root {
		path = of.path + "." + path
	}
	return cmp.Or(f.byPath[path], unwanted)
}

// key is member for a JSON string, remembered.
func (f *Fields) key(of *name, quoted string) *key {
	known := of.keys[quoted]
	if known != nil {
		return known
	}
	member := f.member(of, unquote(quoted))
	if len(quoted) > maxKeyLength {
		return &key{name: member, quoted: "\n"} // which no line has
	}
	if len(of.keys) == maxKeys {
		of.first, of.keys = nil, map[string]*key{}
	}
	known = &key{quoted: strings.Clone(quoted), name: member}
	of.keys[known.quoted] = known
	return known
}

func (p *parser) missing(of part) error {
	if p.chosen[of] != "" {
		return fmt.Errorf("there is no field %s", p.chosen[of])
	}
	return fmt.Errorf("there is no %[1]s: if it has another name, give --field %[1]s=NAME", usual[of][0])
}

func (p *parser) flag(of part) (bool, error) {
	if p.found[of].field == nil {
		return false, nil
	}
	value, err := strconv.ParseBool(p.text(of))
	// In a server's log, "pod" is more likely the name of the one that served the request.
	if err != nil && p.found[statusPart].field == nil {
		return false, fmt.Errorf("%s must be true or false", usual[of][0])
	}
	return value, nil
}

func (p *parser) integer(of part, least, most int64) (int64, error) {
	if p.found[of].field == nil {
		return 0, nil
	}
	value, err := strconv.ParseInt(p.text(of), 10, 64)
	if err != nil || value < least || value > most {
		return 0, fmt.Errorf("%s must be an integer from %d to %d", usual[of][0], least, most)
	}
	return value, nil
}
