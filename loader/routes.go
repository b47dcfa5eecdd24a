package loader

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"weir/userspace/route"
)

// compileRoutes returns the routes as bpf/route.h compares them.
func compileRoutes(patterns []route.Pattern) (routes []bpfRoute, err error) {
	for _, pattern := range patterns {
		compiled := bpfRoute{Method: wordOf(pattern.Method)}
		for _, segment := range pattern.Segments {
			if segment.Kind == route.Rest {
				compiled.OpenEnded = 1
				break
			}
			if int(compiled.Depth) == len(compiled.Words) {
				return nil, fmt.Errorf("token route %q has over %d segments, the most that XDP matches: end it sooner with *", pattern, compiled.Depth)
			}
			if segment.Kind == route.Literal {
				text, _ := url.PathUnescape(segment.Text) // route.Parse has refused broken escapes
				compiled.Words[compiled.Depth] = wordOf(text)
			}
			compiled.Depth++
		}
		copy(compiled.Opening[:], openingOf(pattern))
		routes = append(routes, compiled)
		if pattern.Method == http.MethodGet {
			compiled.Method = wordOf(http.MethodHead)
			routes = append(routes, compiled)
		}
	}
	if len(routes) > MaxRoutes {
		return nil, fmt.Errorf("there are %d token routes, counting each GET again as HEAD, and XDP matches %d: "+
			"cover several with a {name} or *, or let the agent count the port (count: agent)", len(routes), MaxRoutes)
	}
	return routes, nil
}

// openingOf returns how every plain spelling of a route's path begins.
func openingOf(pattern route.Pattern) string {
	const plain = "abcdefghijklmnopqrstuvwxyz0123456789-._~"
	var words []string
	for _, segment := range pattern.Segments {
		word := strings.ToLower(segment.Text)
		if segment.Kind != route.Literal || strings.Trim(word, plain) != "" {
			return "/" + strings.Join(words, "/")
		}
		words = append(words, word)
	}
	return "/" + strings.Join(words, "/") + " "
}

// wordOf is the hash that read_word computes. That of the empty text stands for any word.
func wordOf(text string) (word uint64) {
	for _, c := range []byte(text) {
		if 'A' <= c && c <= 'Z' {
			c += 'a' - 'A'
		}
		word = word*uint64(bpfWordWORD_MULTIPLIER) + uint64(c)
	}
	return word
}
