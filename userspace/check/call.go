package check

import (
	"unsafe"

	"github.com/valyala/fasthttp"

	"weir/userspace/fields"
	"weir/userspace/gate"
)

// call is one check. Its strings are views of fasthttp's buffers, and end with the handler.
type call struct {
	header  fields.List
	body    body
	request gate.Request
	ruling  gate.Ruling
	scratch []byte
}

type body []byte

// ReadAll implements gate.Body.
func (b *body) ReadAll(most int) ([]byte, error) {
	if len(*b) > most {
		return nil, gate.ErrBodyTooLarge
	}
	return *b, nil
}

func view(text []byte) string { return unsafe.String(unsafe.SliceData(text), len(text)) }

// read describes the client's request from the proxy's. It reports whether the proxy gave exactly one method and one
// target, and whether it named a sender.
func (c *call) read(from *fasthttp.Request) (isWhole, hasSender bool) {
	r := &c.request
	r.Method, r.Target, r.Host, r.Body = "", "", view(from.Header.Host()), nil
	c.header.Reset()
	methods, targets := 0, 0
	for rawName, rawValue := range from.Header.All() {
		switch name, value := view(rawName), view(rawValue); {
		case fields.Same(name, "X-Forwarded-Method"):
			r.Method, methods = value, methods+1
		case fields.Same(name, "X-Forwarded-Uri"):
			r.Target, targets = value, targets+1
		case fields.Same(name, "X-Forwarded-Host"):
			r.Host = value
		case name == fasthttp.HeaderHost, name == fasthttp.HeaderContentLength: // the proxy's own
		default:
			hasSender = hasSender || fields.Same(name, "X-Forwarded-For")
			c.header.Add(name, value)
		}
	}
	// An empty body cannot be told from one that the proxy kept back.
	if c.body = from.Body(); len(c.body) > 0 {
		r.Body = &c.body
	}
	return methods == 1 && targets == 1 && r.Method != "" && r.Target != "", hasSender
}
