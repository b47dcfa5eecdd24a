package sigv4

import (
	"bytes"
	"cmp"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// canonicalRequest returns the text whose hash the client signed.
func canonicalRequest(r Request, signedHeaders, bodyHash string) ([]byte, error) {
	path, query, err := canonicalTarget(r.Target)
	if err != nil {
		return nil, badSignature("The request's path or query is malformed.")
	}
	text := bytes.NewBuffer(make([]byte, 0, 512))
	text.WriteString(r.Method + "\n" + path + "\n" + query + "\n")
	for name := range strings.SplitSeq(signedHeaders, ";") {
		lines := r.Header(name)
		switch {
		case name == "host":
			lines = []string{r.Host}
		case name == "content-length" && len(lines) == 0: // some servers keep it apart from the headers
			lines = []string{strconv.Itoa(len(r.Body))}
		case len(lines) == 0:
			return nil, badSignature("The signed header %s is missing.", name)
		}
		text.WriteString(name)
		separator := byte(':')
		for _, line := range lines {
			text.WriteByte(separator)
			separator = ','
			writeCollapsed(text, strings.TrimSpace(line))
		}
		text.WriteByte('\n')
	}
	text.WriteString("\n" + signedHeaders + "\n" + bodyHash)
	return text.Bytes(), nil
}

// writeCollapsed writes one space for each run of spaces.
func writeCollapsed(text *bytes.Buffer, value string) {
	for i := range len(value) {
		if value[i] != ' ' || i == 0 || value[i-1] != ' ' {
			text.WriteByte(value[i])
		}
	}
}

func canonicalTarget(target string) (path, query string, err error) {
	if target == "/" {
		return target, "", nil
	}
	parsed, err := url.ParseRequestURI(target)
	if err != nil {
		return "", "", err
	}
	values, err := url.ParseQuery(parsed.RawQuery)
	if err != nil {
		return "", "", err
	}
	var pairs [][2]string
	for name, list := range values {
		for _, value := range list {
			pairs = append(pairs, [2]string{escape(name), escape(value)})
		}
	}
	slices.SortFunc(pairs, func(a, b [2]string) int { return slices.Compare(a[:], b[:]) })
	joined := make([]string, len(pairs))
	for i, pair := range pairs {
		joined[i] = pair[0] + "=" + pair[1]
	}
	// Every service but S3 signs the path escaped a second time.
	path = strings.ReplaceAll(escape(cmp.Or(parsed.EscapedPath(), "/")), "%2F", "/")
	return path, strings.Join(joined, "&"), nil
}

func escape(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }
