package trace

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/tidwall/gjson"
	"golang.org/x/text/encoding/unicode"
)

func describe(r *Record) string {
	return fmt.Sprintf("%s %s %s %s %q", r.At.Time().Format(time.RFC3339Nano), r.Request.Address, r.Request.Method, r.Request.Target, r.Request.Principal.Client)
}

func readFiles(names []string, stdin io.Reader, chosen map[string]string) (described []string, reader *Reader, err error) {
	fields, err := NewFields(chosen)
	if err != nil {
		return nil, nil, err
	}
	if reader, err = Open(names, Options{Fields: fields, Stdin: stdin}); err != nil {
		return nil, nil, err
	}
	defer reader.Close()
	for {
		record, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return described, reader, nil
		} else if err != nil {
			return described, reader, err
		}
		described = append(described, describe(record))
	}
}

// read takes parts and their fields in turn.
func read(text string, chosen ...string) ([]string, error) {
	fields := map[string]string{}
	for pair := range slices.Chunk(chosen, 2) {
		fields[pair[0]] = pair[1]
	}
	described, _, err := readFiles([]string{Stdin}, strings.NewReader(text), fields)
	return described, err
}

func gzipped(text string) string {
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, _ = io.WriteString(packer, text)
	packer.Close()
	return packed.String()
}

func utf16(text string, order unicode.Endianness, mark unicode.BOMPolicy) string {
	encoded, _ := unicode.UTF16(order, mark).NewEncoder().String(text)
	return encoded
}

const (
	traceLine    = `{"time":"2027-01-05T12:00:00Z","ip":"203.0.113.7","method":"POST","path":"/a?k=v","client":"zoë"}`
	combinedLine = `203.0.113.7 - zoë [05/Jan/2027:12:00:00 +0000] "POST /a?k=v HTTP/1.1" 200 5 "-" "curl/8"`
	meaning      = `2027-01-05T12:00:00Z 203.0.113.7 POST /a?k=v "zoë"`
)

var shapes = map[string]string{
	"trace":            traceLine,
	"trace, respelled": `{ "Client" : " zoë ", "PATH": "\/a?k=v", "Method": "post", "IP": "::ffff:203.0.113.7", "region": null, "Time": "2027-01-05t12:00:00z", "note": {"ip": 1} }`,
	"combined":         combinedLine,
	"common":           `203.0.113.7 - zo\xC3\xAB [05/Jan/2027:04:00:00 -0800] "POST /a?k=v HTTP/1.0" 200 -`,
	"virtual host":     `api.example:443 203.0.113.7 - zoë [05/JAN/2027:12:00:00 +0000] "POST /a?k=v HTTP/2.0" 200 5 "-" "say \"hi\" \\"`,
	"Traefik's common": `203.0.113.7 - zoë [05/Jan/2027:12:00:00 +0000] "POST /a?k=v HTTP/1.1" 200 5 "-" "-" 1 "api@file" "http://127.0.0.1:9000" 3ms`,
	"nginx":            `{"time_local":"05/Jan/2027:12:00:00 +0000","remote_addr":"203.0.113.7","remote_user":"zoë","request":"POST /a?k=v HTTP/1.1","status":"200"}`,
	"nginx, in parts":  `{"time_iso8601":"2027-01-05T11:00:00+00:00","msec":"1799150400.000","remote_addr":"203.0.113.7","remote_user":"zoë","request_method":"POST","uri":"/index","request_uri":"/a?k=v","status":200,"pod":"web-0"}`,
	"Caddy":            `{"level":"info","ts":1799150400.0000002,"request":{"remote_ip":"10.0.0.1","client_ip":"203.0.113.7","method":"POST","uri":"/a?k=v","headers":{"Accept":["*/*"]}},"user_id":"zoë","status":200}`,
	"Traefik":          `{"ClientAddr":"203.0.113.7:4711","ClientUsername":"zoë","DownstreamStatus":200,"RequestMethod":"POST","RequestPath":"/a?k=v","StartUTC":"2027-01-05T12:00:00.000000001Z","level":"info","time":"2027-01-05T12:00:09Z"}`,
}

func TestEveryShapeReadsTheSameHoweverItIsSaved(t *testing.T) {
	for shape, line := range shapes {
		clean := line + "\n" + line + "\n"
		for saved, text := range map[string]string{
			"clean":                  clean,
			"CRLF":                   strings.ReplaceAll(clean, "\n", "\r\n"),
			"CR":                     strings.ReplaceAll(clean, "\n", "\r"),
			"CR, blank lines":        strings.ReplaceAll(clean, "\n", "\r\r"),
			"CR CR LF":               strings.ReplaceAll(clean, "\n", "\r\r\n"),
			"no last newline":        strings.TrimSpace(clean),
			"byte order marks":       "\ufeff" + line + "\n\ufeff" + line,
			"blank lines, comments":  "\n# exported\n \t\n  " + line + " \t\n\n" + line + "\n\n\x1a",
			"UTF-16LE":               utf16(strings.ReplaceAll(clean, "\n", "\r\n"), unicode.LittleEndian, unicode.UseBOM),
			"UTF-16BE":               utf16(clean, unicode.BigEndian, unicode.UseBOM),
			"gzip":                   gzipped(clean),
			"two gzip members":       gzipped(line+"\n") + gzipped(line+"\n"),
			"gzipped UTF-16":         gzipped(utf16(clean, unicode.LittleEndian, unicode.UseBOM)),
			"truncated while in use": "\x00\x00\x00\x00\x00" + clean,
		} {
			for _, from := range []io.Reader{strings.NewReader(text), iotest.OneByteReader(strings.NewReader(text))} {
				if got, _, err := readFiles([]string{Stdin}, from, nil); err != nil || !slices.Equal(got, []string{meaning, meaning}) {
					t.Errorf("%s, %s: %q, %v", shape, saved, got, err)
				}
			}
		}
	}
}

func TestSpellingsOfATime(t *testing.T) {
	for _, spelled := range []string{
		`"2027-01-05T12:00:00.25Z"`, `"2027-01-05T12:00:00,250Z"`, `"2027-01-05 12:00:00.25Z"`, `"2027-01-05T17:30:00.25+05:30"`,
		`"2027-01-05T13:00:00.25+0100"`, `"2027-01-05 13:00:00.25+01"`, `"2027-01-05 12:00:00.25 UTC"`, `"2027-01-05 13:00:00.25 +0100 CET"`,
		`1799150400.25`, `"1799150400.250"`, `1799150400250`, `1799150400250000`, `1799150400250000999`, `1.79915040025e9`,
	} {
		got, err := read(strings.Replace(traceLine, `"2027-01-05T12:00:00Z"`, spelled, 1))
		if err != nil || !strings.HasPrefix(got[0], "2027-01-05T12:00:00.25Z ") {
			t.Errorf("%s: %q, %v", spelled, got, err)
		}
	}
}

func TestABadLineIsNamedWithItsCauseAndNoSecret(t *testing.T) {
	edit := func(old, with string) string { return strings.Replace(traceLine, old, with, 1) }
	for line, want := range map[string]string{
		traceLine[:40]:                                               "not valid JSON",
		traceLine + traceLine:                                        "not valid JSON at byte",
		`{"client":hunter2, "a": 1}`:                                 "not valid JSON at byte",
		edit("zoë", `\x22hunter2`):                                   "escape=json",
		`{"a":` + strings.Repeat("[", 1<<20):                         "nested over 100 deep",
		"[" + traceLine + "]":                                        "JSON array",
		"hunter2,2027-01-05,/a":                                      "neither a JSON object nor",
		edit(`"time"`, `"when"`):                                     "--field time=NAME",
		edit("00Z", "00"):                                            `"2027-01-05T12:00:00" has no zone`,
		edit("2027-01-05T12:00:00Z", "01/05/2027"):                   `"01/05/2027" cannot be read`,
		edit("2027-01-05T12:00:00Z", "20270105"):                     "cannot be read",
		edit("2027-01-05T12:00:00Z", "hunter2"):                      "the time cannot be read",
		edit("2027", "9027"):                                         "between 1970 and 2199",
		edit("203.0.113.7", "hunter2"):                               "ip is not an IP address",
		edit(`"ip"`, `"from"`):                                       "there is no ip",
		edit(`"method"`, `"verb"`):                                   "there is no method",
		edit("/a?", "hunter2?"):                                      "does not begin with /",
		edit(`"zoë"`, `{"id":"hunter2"}`):                            "client is an object",
		edit("zoë", "REDACTED"):                                      "has redacted client",
		edit(`"client"`, `"pod":"hunter2","c"`):                      "pod must be true or false",
		edit(`"client"`, `"cost":{"calls":-1},"c"`):                  "cost.calls must be an integer",
		edit(`"client":"`, `"region":"`+strings.Repeat("r", 300)):    "region is longer",
		`{"time":"2027-01-05T12:00:00Z","orders":[{}]}`:              "orders must be",
		combinedLine[:60]:                                            "cut short",
		combinedLine[:strings.Index(combinedLine, " 200")]:           "cut short",
		utf16(combinedLine, unicode.LittleEndian, unicode.IgnoreBOM): "save it as UTF-8",
	} {
		got, err := read(traceLine + "\r\n\r\n" + line + "\n" + traceLine)
		if err == nil || len(got) != 1 || !strings.Contains(err.Error(), "line 3: ") || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.80s: %d records, %v; want %q", line, len(got), err, want)
		}
	}
}

func TestFilesThatCannotBeReadWhole(t *testing.T) {
	packed := gzipped(strings.Repeat(traceLine+"\n", 5000))
	flipped := []byte(packed)
	flipped[len(flipped)-6]++
	for want, text := range map[string]string{
		"cut short: unexpected EOF":             packed[:len(packed)/2],
		"checksum":                              string(flipped),
		"zstdcat":                               "\x28\xb5\x2f\xfd....",
		"line 2: the line is longer than 8 MiB": traceLine + "\n" + strings.Repeat("a", MaxLine+3),
		"unpacks to over 500 times":             strings.Repeat(gzipped(strings.Repeat(" ", 4<<20)+"\n"), 1000),
	} {
		if _, err := read(text); err == nil || !strings.Contains(err.Error(), want) || errors.As(err, new(*LineError)) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	longest := traceLine[:len(traceLine)-1] + strings.Repeat(" ", MaxLine-len(traceLine)) + "}\r\n"
	if got, err := read(longest + longest); err != nil || len(got) != 2 {
		t.Errorf("a line of the greatest length: %v", err)
	}
}

func TestNamingTheClient(t *testing.T) {
	caddy := strings.Replace(shapes["Caddy"], `"Accept":["*/*"]`, `"X-Api-Key":["k1"]`, 1)
	for _, c := range []struct{ line, field, want string }{
		{combinedLine, "user", "zoë"},
		{combinedLine, "query:K", "v"},
		{combinedLine, "$http_user_agent", "curl/8"},
		{combinedLine + ` "-" "k 1"`, "extra2", "k 1"},
		{combinedLine + ` rt=0.1 tenant="a b" x=1`, "tenant", "a b"},
		{caddy, "request.headers.x-api-key", "k1"},
		{caddy, "user", "zoë"},
		{strings.Replace(traceLine, `"client":"zoë"`, `"app.id":17`, 1), "app.id", "17"},
		{strings.Replace(combinedLine, "zoë", `a [b] \x22 c`, 1), "user", `a [b] " c`},
		{strings.Replace(combinedLine, "zoë", "-", 1), "user", ""},
		{strings.Replace(combinedLine, " 200 ", " 401 ", 1), "user", ""},
	} {
		if got, err := read(c.line, "client", c.field); err != nil || !strings.HasSuffix(got[0], fmt.Sprintf(" %q", c.want)) {
			t.Errorf("%s of %s: %q, %v", c.field, c.line, got, err)
		}
	}
	if _, err := read(caddy, "client", "request.headers.X-Apikey"); err == nil || !strings.Contains(err.Error(), "no line has the client's field") {
		t.Errorf("a misspelled field: %v", err)
	}
	if _, err := read(caddy, "colour", "x"); err == nil || !strings.Contains(err.Error(), "one of time, ip") {
		t.Errorf("an unknown part: %v", err)
	}
}

func TestLinesWithNoRequestAreCounted(t *testing.T) {
	text := strings.Join([]string{
		`203.0.113.7 - - [05/Jan/2027:12:00:00 +0000] "\x16\x03\x01\x02\x00" 400 157 "-" "-"`,
		`203.0.113.7 - - [05/Jan/2027:12:00:00 +0000] "" 400 0 "-" "-"`,
		`203.0.113.7 - - [05/Jan/2027:12:00:00 +0000] "-" 408 0 "-" "-"`,
		`203.0.113.7 - - [05/Jan/2027:12:00:00 +0000] "CONNECT example.com:443 HTTP/1.1" 405 0 "-" "-"`,
		`{"level":"info","ts":1799150400.1,"msg":"serving initial configuration"}`,
		combinedLine,
	}, "\n")
	if got, reader, err := readFiles([]string{Stdin}, strings.NewReader(text), nil); err != nil || len(got) != 1 || reader.NoRequest != 5 {
		t.Errorf("%q, %v", got, err)
	}
}

func TestFilesAreMergedByTime(t *testing.T) {
	dir := t.TempDir()
	write := func(name string, seconds ...int) string {
		var text strings.Builder
		for _, second := range seconds {
			fmt.Fprintf(&text, `{"time":%d,"ip":"203.0.113.7","method":"GET","path":"/%s%d"}`+"\n", 1799150400+second, name, second)
		}
		path := filepath.Join(dir, name)
		if err := os.WriteFile(path, []byte(gzipped(text.String())), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	names := []string{write("new", 3, 5), write("empty"), write("peer", 2, 4, 6), write("old", 1, 3)}
	got, _, err := readFiles(names, nil, nil)
	for i := range got {
		got[i] = strings.Fields(got[i])[3]
	}
	if want := "/old1 /peer2 /old3 /new3 /peer4 /new5 /peer6"; err != nil || strings.Join(got, " ") != want {
		t.Errorf("%q, %v", got, err)
	}
	if _, _, err := readFiles(append(names, dir+"/./old"), nil, nil); err == nil || !strings.Contains(err.Error(), "named twice") {
		t.Errorf("a file named twice: %v", err)
	}
}

func TestLooksSecret(t *testing.T) {
	for want, texts := range map[bool][]string{
		true:  {"sk_test_abc", "0123456789abcdef", "123e4567-e89b-12d3-a456-426614174000", "Zm9v_YmFy-YmF6_cXV4-Zm9v", strings.Repeat("q", 24)},
		false: {"acme", "acme-production-web-01", "jane.doe@example.com", "associatedshipments", "111122223333", "EXAMPLE-CONSOLE"},
	} {
		for _, text := range texts {
			if LooksSecret(text) != want {
				t.Errorf("LooksSecret(%q) is not %v", text, want)
			}
		}
	}
}

func FuzzLine(f *testing.F) {
	for _, line := range shapes {
		f.Add(line)
	}
	f.Add(`{"time":1799150400,"orders":[{"block":"10.0.0.0/8","lasts_us":5}],"clock_step":-4}`)
	f.Add(combinedLine + ` a="b" c=d "e"`)
	fields, _ := NewFields(nil)
	f.Fuzz(func(t *testing.T, line string) {
		var record Record
		if line = strings.TrimSpace(line); line == "" || (&parser{Fields: fields}).parse(line, &record) != nil {
			return
		}
		if record.At.Wall < earliest || record.At.Wall >= latest {
			t.Errorf("the time is %d", record.At.Wall)
		}
		if r := record.Request; record.Event == nil && record.Verdict == "" && !r.Pod && (!r.Address.IsValid() || r.Method == "" || r.Target == "") {
			t.Errorf("a part is missing: %+v", r)
		}
	})
}

// The scanner agrees with encoding/json on what is valid and on what a field holds, whatever line came before.
func FuzzJSON(f *testing.F) {
	for _, line := range shapes {
		f.Add(traceLine, line)
	}
	f.Add(`{"body":1,"a":2}`, `{"a":[1,-2.5e+3,[],{},null,true,{"b":"\u00e9\\"}], "b\u006fdy" : "x\n\ud83d\ude00"}`)
	lenient := regexp.MustCompile(`[\x00-\x1f]|[-:,\[ ]0[0-9]`)
	f.Fuzz(func(t *testing.T, before, line string) {
		if !strings.HasPrefix(before, "{") || !strings.HasPrefix(line, "{") || line != strings.TrimSpace(line) || strings.ContainsAny(before+line, "\r\n") {
			return
		}
		fields, _ := NewFields(nil)
		_ = (&parser{Fields: fields}).scanJSON(before)
		p := parser{Fields: fields}
		err, valid := p.scanJSON(line), json.Valid([]byte(line))
		if valid && err != nil && strings.HasPrefix(err.Error(), "not valid") || !valid && err == nil && !lenient.MatchString(line) {
			t.Fatalf("valid: %v, but the scanner says %v", valid, err)
		}
		if !valid || err != nil {
			return
		}
		for key, value := range gjson.Parse(line).ForEach {
			if Fold(key.Str) == "body" && value.Type != gjson.Null && value.Raw != `""` && value.Raw != `"-"` {
				if value.Type == gjson.String && value.Str != "" && value.Str != "-" && p.found[bodyPart].text != value.Str {
					t.Errorf("the body is %q, want %q", p.found[bodyPart].text, value.Str)
				}
				return
			}
		}
	})
}

// However the input is cut into reads, it gives the same lines.
func FuzzSplitting(f *testing.F) {
	f.Add(traceLine + "\r\n\r" + combinedLine + "\r\r\nx\n")
	f.Add("# a comment\r\r" + traceLine)
	f.Add(gzipped(combinedLine))
	f.Fuzz(func(t *testing.T, text string) {
		whole, _, wholeErr := readFiles([]string{Stdin}, strings.NewReader(text), nil)
		cut, _, cutErr := readFiles([]string{Stdin}, iotest.OneByteReader(strings.NewReader(text)), nil)
		if !slices.Equal(whole, cut) || fmt.Sprint(wholeErr) != fmt.Sprint(cutErr) {
			t.Errorf("whole: %q, %v; cut: %q, %v", whole, wholeErr, cut, cutErr)
		}
	})
}
