package check

import (
	"cmp"
	"unsafe"

	"github.com/valyala/fasthttp"

	"weir/userspace/fields"
	"weir/userspace/gate"
)

// call is one check. Its strings are views of the connection's buffers, and end with its answer.
type call struct {
	header  fields.List
	body    body
	request gate.Request
	ruling  gate.Ruling
	scratch []byte

	methods, targets int
	hasSender        bool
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

// begin starts to describe a client's request from the proxy's.
func (c *call) begin() {
	r := &c.request
	r.Method, r.Target, r.Host, r.Body, c.methods, c.targets, c.hasSender = "", "", "", nil, 0, 0, false
	c.header.Reset()
}

func (c *call) add(name, value string) {
	switch r := &c.request; {
	case fields.Same(name, "X-Forwarded-Method"):
		r.Method, c.methods = value, c.methods+1
	case fields.Same(name, "X-Forwarded-Uri"):
		r.Target, c.targets = value, c.targets+1
	case fields.Same(name, "X-Forwarded-Host"):
		r.Host = value
	case fields.Same(name, "Host"):
		r.Host = cmp.Or(r.Host, value)
	case fields.Same(name, "Content-Length"): // the proxy's own
	default:
		c.hasSender = c.hasSender || fields.Same(name, "X-Forwarded-For")
		c.header.Add(name, value)
	}
}

// isWhole reports whether the proxy gave exactly one method and one target.
func (c *call) isWhole() bool {
	return c.methods == 1 && c.targets == 1 && c.request.Method != "" && c.request.Target != ""
}

func (c *call) read(from *fasthttp.Request) {
	c.begin()
	for name, value := range from.Header.All() {
		c.add(view(name), view(value))
	}
	// An empty body cannot be told from one that the proxy kept back.
	if c.body = from.Body(); len(c.body) > 0 {
		c.request.Body = &c.body
	}
}
