// Package trace reads recorded requests: traces, weir's decision log, and web servers' access logs. Its errors quote
// nothing from a line that could be a secret.
package trace

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"strings"

	"weir/userspace/address"
	"weir/userspace/clock"
	"weir/userspace/engine"
	"weir/userspace/limit"
	"weir/userspace/runtask"
)

// Record is one line. Its strings, but for File, are views of a buffer that the next line overwrites.
type Record struct {
	File string
	Line int64
	At   clock.Instant
	// Event, if not nil, is what the line holds in place of a request.
	Event *Event

	// Request has the peer for its address, and its principal as the line spells it.
	Request      engine.Request
	ForwardedFor string
	ClientField  *Field // where Request.Principal.Client is from; nil if the line names no client
	Body         string
	// Priced: Request.Cost is known. Served: a server wrote the line, so a missing body may just not be logged.
	Priced, Served bool
	// Verdict is the one that weir gave, on a line of its decision log.
	Verdict string
}

// errNoRequest marks a line that rightly holds no request, such as a server's own message.
var errNoRequest = errors.New("no request")

// parser reads the lines of one file.
type parser struct {
	*Fields
	found  [parts]found
	times  timeParser
	sawKey bool // some line has the field that was named for the client
}

// found is the best field that a line has for one part.
type found struct {
	text  string
	field *Field
}

// offer takes a field's value unless a better field has given one. Servers write "-" for none.
func (p *parser) offer(name *name, text string) {
	for _, field := range name.fields {
		p.sawKey = p.sawKey || field.part == clientPart
		best := &p.found[field.part]
		if text != "" && (text != "-" || field.Name == "client" || field.part == pathPart) && (best.field == nil || field.rank < best.field.rank) {
			*best = found{text, field}
		}
	}
}

func (p *parser) text(of part) string {
	if p.found[of].field == nil {
		return ""
	}
	return strings.TrimSpace(p.found[of].text)
}

// parse fills r from a line that is trimmed and not empty.
func (p *parser) parse(line string, r *Record) (err error) {
	p.found, *r = [parts]found{}, Record{}
	if line[0] == '{' {
		err = p.scanJSON(line)
	} else {
		err = p.scanCombined(line)
	}
	if err != nil {
		return err
	}
	if p.found[messagePart].field != nil && p.found[pathPart].field == nil && p.found[statusPart].field == nil {
		return errNoRequest
	}
	if r.At, err = p.instant(); err != nil {
		return err
	}
	if p.found[pathPart].field == nil && p.found[requestPart].field == nil {
		if r.Event, err = p.event(r.At); r.Event != nil || err != nil {
			return err
		}
	}
	r.Verdict = p.verdict()
	r.Served = r.Verdict != "" || p.found[statusPart].field != nil
	if err := p.target(r); err != nil {
		return err
	}
	if err := p.sender(r); err != nil {
		return err
	}
	if err := p.principal(r); err != nil {
		return err
	}
	return p.cost(r)
}

// verdict is "" but on a line of weir's own: a firewall's log can have that key too.
func (p *parser) verdict() string {
	if p.found[verdictPart].field == nil {
		return ""
	}
	for _, of := range [...]part{timePart, ipPart, methodPart, pathPart, requestPart} {
		if field := p.found[of].field; field != nil && (field.Name != usual[of][0] || of == requestPart) {
			return ""
		}
	}
	return p.text(verdictPart)
}

func (p *parser) target(r *Record) (err error) {
	request := &r.Request
	if request.Pod, err = p.flag(podPart); err != nil || request.Pod {
		return err
	}
	request.Action = p.found[actionPart].text
	if r.Verdict != "" { // exactly as the engine saw them
		request.Method, request.Target = p.found[methodPart].text, p.found[pathPart].text
		return nil
	}
	method, target, _ := strings.Cut(p.text(requestPart), " ")
	target = strings.TrimLeft(target, " ")
	if space := strings.LastIndexByte(target, ' '); space >= 0 {
		target = strings.TrimRight(target[:space], " ")
	}
	request.Method, request.Target = strings.ToUpper(cmp.Or(p.text(methodPart), method)), cmp.Or(p.text(pathPart), target)
	switch isPath := strings.HasPrefix(request.Target, "/") || request.Target == "*" || strings.Contains(request.Target, "://"); {
	case isPath && request.Method != "":
		return nil
	case p.text(statusPart) == "400" || p.text(statusPart) == "408" || r.Served && request.Method != "" && request.Target != "":
		return errNoRequest // TLS on a plain port, a timeout or a CONNECT, which weir would not have decided either
	case request.Target == "":
		return p.missing(pathPart)
	case request.Method == "":
		return p.missing(methodPart)
	}
	return errors.New("the path does not begin with /")
}

func (p *parser) sender(r *Record) error {
	text := p.text(ipPart)
	r.ForwardedFor = p.text(forwardedPart)
	if host, port, _ := strings.Cut(text, ":"); len(port) <= len("65535") && strings.Count(host, ".") == 3 {
		text = host // as Traefik writes it, and much quicker than the last case below
	}
	addr, err := netip.ParseAddr(text)
	switch {
	case err == nil:
		addr = address.Plain(addr)
	case text == "" && (r.Request.Pod || r.Verdict != ""):
	case text == "":
		return p.missing(ipPart)
	case strings.HasPrefix(text, "unix:") || text == "@":
		addr = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	default: // with a port or brackets, or the last of a list
		if addr = address.Forwarded(netip.Addr{}, []string{text}, address.List{}); !addr.IsValid() {
			return fmt.Errorf("%s is not an IP address", p.found[ipPart].field.Name)
		}
	}
	r.Request.Address = addr
	return nil
}

func (p *parser) principal(r *Record) (err error) {
	request := &r.Request
	if request.Region = p.text(regionPart); r.Verdict == "" {
		request.Region = strings.ToLower(request.Region)
	}
	if len(request.Region) > limit.MaxNameLength {
		return fmt.Errorf("the region is longer than %d bytes", limit.MaxNameLength)
	}
	if request.Unverifiable, err = p.flag(unverifiablePart); err != nil {
		return err
	}
	client, field := p.text(clientPart), p.found[clientPart].field
	if p.query != nil {
		client, field = parameter(request.Target, p.query.Name), p.query
		p.sawKey = p.sawKey || client != ""
	}
	if client == "REDACTED" && r.Verdict == "" {
		return fmt.Errorf("the server has redacted %s: have it log that field, or name another with --client", field.Name)
	}
	// A server logs the user that a request claims, and a claim that it turned down must spend nobody's allowance.
	if r.Verdict == "" && p.text(statusPart) == "401" {
		return nil
	}
	if client != "" {
		request.Principal.Client, r.ClientField = client, field
	}
	request.Principal.Org, request.Principal.Project, request.Principal.Plan = p.text(orgPart), p.text(projectPart), p.text(planPart)
	return nil
}

func parameter(target, name string) string {
	_, query, _ := strings.Cut(target, "?")
	for pair := range strings.SplitSeq(query, "&") {
		if key, value, _ := strings.Cut(pair, "="); strings.EqualFold(key, name) {
			if plain, err := url.QueryUnescape(value); err == nil {
				return plain
			}
			return value
		}
	}
	return ""
}

func (p *parser) cost(r *Record) error {
	r.Body = p.found[bodyPart].text
	if flawed, err := p.flag(flawedPart); err != nil {
		return err
	} else if flawed {
		r.Request.Flaw = "The request was invalid when it was logged."
	}
	if r.Priced = p.found[callsPart].field != nil; !r.Priced {
		return nil
	}
	const most = 1000 // far above any real cost, and far below an overflow
	calls, callsErr := p.integer(callsPart, 0, most)
	onDemand, onDemandErr := p.integer(onDemandPart, 0, most)
	spot, spotErr := p.integer(spotPart, 0, most)
	r.Request.Cost = runtask.Cost{Calls: calls, OnDemand: onDemand, Spot: spot}
	return cmp.Or(callsErr, onDemandErr, spotErr)
}
