package dialect

import (
	"net/http"
	"strconv"
)

// Reply is what weir itself says to a client: a whole response, or with Status 0 only fields to add to the
// upstream's. Reuse one, and building it allocates nothing.
type Reply struct {
	Status int
	Fields []Field
	Body   []byte
	text   []byte // holds the fields' values
}

// Field is one header line. Its name is in net/http's canonical case.
type Field struct {
	Name  string
	Value []byte
}

// Reset empties the reply and keeps its memory.
func (r *Reply) Reset() { r.Status, r.Fields, r.Body, r.text = 0, r.Fields[:0], r.Body[:0], r.text[:0] }

// Add adds a field.
func (r *Reply) Add(name, value string) { r.endField(name, append(r.text, value...)) }

func (r *Reply) addNumber(name string, value int64) {
	r.endField(name, strconv.AppendInt(r.text, value, 10))
}

// endField makes a field of what text has beyond r.text.
func (r *Reply) endField(name string, text []byte) {
	r.Fields = append(r.Fields, Field{Name: name, Value: text[len(r.text):len(text):len(text)]})
	r.text = text
}

// CopyFields adds the fields to header, beside any of the same name.
func (r *Reply) CopyFields(header http.Header) {
	text, values := string(r.text), make([]string, len(r.Fields))
	for i, field := range r.Fields {
		values[i], text = text[:len(field.Value)], text[len(field.Value):]
		if present := header[field.Name]; present != nil {
			header[field.Name] = append(present, values[i])
		} else {
			header[field.Name] = values[i : i+1 : i+1]
		}
	}
}

// Send writes a whole response.
func (r *Reply) Send(w http.ResponseWriter) {
	r.CopyFields(w.Header())
	w.WriteHeader(r.Status)
	_, _ = w.Write(r.Body) // the client has gone
}
