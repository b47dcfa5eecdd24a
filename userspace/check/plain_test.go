package check

import (
	"bufio"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/valyala/fasthttp"
)

const plainCheck = "GET /check HTTP/1.1\r\nHost: weir\r\nX-Forwarded-Method: POST\r\nx-forwarded-uri:/a?b \r\n" +
	"X-Forwarded-For: 192.0.2.1\r\nX-Forwarded-For: 192.0.2.2\r\nAuthorization: Bearer é\r\nX-Api-Key:\r\n\r\n"

func (c *call) describe() string {
	r := &c.request
	return fmt.Sprintf("%q %q %q %v %v %q %q %q", r.Method, r.Target, r.Host, c.isWhole(), c.hasSender,
		c.header.Values("X-Forwarded-For"), c.header.Values("Authorization"), c.header.Values("X-Api-Key"))
}

// agree fails if text is taken for plain, and fasthttp reads it otherwise.
func agree(t *testing.T, text string) (isPlain bool) {
	var plain, parsed call
	path, isPlain := plain.readPlain(text)
	if !isPlain {
		return false
	}
	var request fasthttp.Request
	request.Header.DisableNormalizing()
	source := bufio.NewReaderSize(strings.NewReader(text), len(text))
	if err := request.Read(source); err != nil || source.Buffered() > 0 || string(request.RequestURI()) != path {
		t.Fatalf("%q is not one check: %v", text, err)
	}
	if parsed.read(&request); plain.describe() != parsed.describe() {
		t.Fatalf("%q reads as\n%s, and by fasthttp as\n%s", text, plain.describe(), parsed.describe())
	}
	return true
}

func TestAPlainCheckReadsAsFasthttpReadsIt(t *testing.T) {
	if !agree(t, plainCheck) {
		t.Fatal("the usual check is not plain")
	}
	pieces := []string{"", " ", "\t", ":", "\r", "\n", "\r\n", "\r\n\r\n", "\x00", "x", "\r\nHost: other", "\r\nX-Forwarded-Host: api",
		"\r\ncontent-length: 1", "\r\nTransfer-Encoding: chunked", "\r\nX-Forwarded-Uri: /", plainCheck}
	random, plain := rand.New(rand.NewPCG(1, 1)), 0
	for range 50_000 {
		text := []byte(plainCheck)
		for range 1 + random.IntN(2) {
			at := random.IntN(len(text))
			text = slices.Replace(text, at, at+random.IntN(2), []byte(pieces[random.IntN(len(pieces))])...)
		}
		if agree(t, string(text)) {
			plain++
		}
	}
	if plain < 1000 {
		t.Errorf("only %d were plain", plain)
	}
}

func FuzzPlain(f *testing.F) {
	f.Add(plainCheck)
	f.Fuzz(func(t *testing.T, text string) { agree(t, text) })
}
