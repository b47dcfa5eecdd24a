package route_test

import (
	"math/rand/v2"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"weir/userspace/route"
)

// The model reads the rules the slow way: it splits a path in every disputed way and tries every pattern on each.

var (
	origin     = regexp.MustCompile(`^[^:/\\%#;]*:(//[^/\\#]*)?`)
	escape     = regexp.MustCompile(`%[0-9a-fA-F]{2}`)
	dotSegment = regexp.MustCompile(`(^|[/\\])\.\.?($|[/\\;])`)
	delimiter  = regexp.MustCompile(`[#;\\]|%(2[fF]|5[cC]|3[bB])`)
	separators = []*regexp.Regexp{
		regexp.MustCompile(`/`), regexp.MustCompile(`/|%2[fF]`), regexp.MustCompile(`/|\\|%5[cC]`), regexp.MustCompile(`/|%2[fF]|\\|%5[cC]`),
	}
	ligatures = strings.NewReplacer("ß", "ss", "ﬀ", "ff", "ﬁ", "fi", "ﬂ", "fl", "ﬃ", "ffi", "ﬄ", "ffl", "ﬅ", "st", "ﬆ", "st")
)

func modelPath(target string) string {
	path, _, _ := strings.Cut(target, "?")
	prefix := origin.FindString(path)
	if prefix == path && strings.Contains(prefix, "//") {
		return "/"
	}
	return path[len(prefix):]
}

func modelValid(target string) bool {
	path := modelPath(target)
	decoded, err := url.PathUnescape(strings.ReplaceAll(path, "#", ";"))
	return err == nil && !dotSegment.MatchString(decoded)
}

func modelSegment(raw string) string {
	text, _, _ := strings.Cut(escape.ReplaceAllStringFunc(raw, func(s string) string {
		decoded, _ := url.PathUnescape(s)
		return decoded
	}), ";")
	folded := ""
	for i, r := range text {
		if r == utf8.RuneError && !strings.HasPrefix(text[i:], "\uFFFD") {
			folded += text[i : i+1]
		} else {
			folded += string(unicode.ToLower(unicode.ToUpper(r)))
		}
	}
	return ligatures.Replace(folded)
}

// specificity returns nil unless the pattern's segments match; greater is more specific.
func specificity(pattern []route.Segment, segments []string, spell func(string) string, fitsParameter func(string) bool) []int {
	var score []int
	for i, want := range pattern {
		switch {
		case want.Kind == route.Rest:
			return append(score, 0)
		case i < len(segments) && want.Kind == route.Literal && spell(want.Text) == segments[i]:
			score = append(score, 3)
		case i < len(segments) && want.Kind == route.Parameter && fitsParameter(segments[i]):
			score = append(score, 2)
		default:
			return nil
		}
	}
	if len(segments) > len(pattern) {
		return nil
	}
	return append(score, 1)
}

// winners collects the keys of the best patterns. Two readings of a path can tie.
type winners struct {
	score []int
	keys  []string
}

func (w *winners) offer(pattern route.Pattern, score []int, methodScore int) {
	if score == nil || methodScore < 0 {
		return
	}
	score = append(score, methodScore)
	if slices.Compare(score, w.score) > 0 {
		*w = winners{score: score}
	}
	if slices.Equal(score, w.score) {
		w.keys = append(w.keys, pattern.Key())
	}
}

func modelMatch(patterns []route.Pattern, method, target string) []string {
	method = strings.Map(func(r rune) rune {
		switch r {
		case 'ı': // no case of an ASCII letter by simple folding
			return r
		case '\u212A':
			return 'K'
		}
		return unicode.ToUpper(r)
	}, method)
	takenFor := []string{"", method}
	if method == "HEAD" {
		takenFor = []string{"", "GET", "HEAD"}
	}
	var best winners
	beforeFragment, _, _ := strings.Cut(modelPath(target), "#")
	for _, path := range []string{modelPath(target), beforeFragment} {
		for _, separator := range separators {
			var segments []string
			for _, raw := range separator.Split(path, -1) {
				if segment := modelSegment(raw); segment != "" {
					segments = append(segments, segment)
				}
			}
			for _, pattern := range patterns {
				score := specificity(pattern.Segments, segments, modelSegment, func(string) bool { return true })
				best.offer(pattern, score, slices.Index(takenFor, pattern.Method))
			}
		}
	}
	return best.keys
}

func modelMatchRaw(patterns []route.Pattern, method, target string) []string {
	path, rooted := strings.CutPrefix(modelPath(target), "/")
	if !rooted || !modelValid(target) {
		return nil
	}
	var best winners
	for _, pattern := range patterns {
		segments := pattern.Segments
		if strings.HasSuffix(pattern.String(), "/") {
			segments = append(slices.Clone(segments), route.Segment{})
		}
		score := specificity(segments, strings.Split(path, "/"), strings.Clone, func(s string) bool { return s != "" && !delimiter.MatchString(s) })
		best.offer(pattern, score, slices.Index([]string{"", method}, pattern.Method))
	}
	return best.keys
}

// compareWithModel takes one route a line, and reports whether the request matched any.
func compareWithModel(t *testing.T, routes, method, target string) bool {
	var table route.Table[string]
	var patterns []route.Pattern
	for line := range strings.Lines(routes) {
		pattern, err := route.Parse(line)
		if err != nil {
			continue
		}
		if again := mustParse(t, pattern.String()); again.String() != pattern.String() || again.Key() != pattern.Key() {
			t.Fatalf("%q does not survive printing: %q", pattern, again)
		}
		known := slices.ContainsFunc(patterns, func(p route.Pattern) bool { return p.Key() == pattern.Key() })
		if existing, added := table.Add(pattern, pattern.Key()); added == known || known && existing != pattern.Key() {
			t.Fatalf("Add(%q) = %q, %t among %q", pattern, existing, added, patterns)
		}
		patterns = append(patterns, pattern)
	}
	agree := func(name, got string, found bool, want []string) {
		if found != (len(want) > 0) || found && !slices.Contains(want, got) {
			t.Fatalf("%s(%q, %q) = %q, %t; want one of %q among %q", name, method, target, got, found, want, patterns)
		}
	}
	got, found, valid := table.Classify(method, target)
	agree("Classify", got, found, modelMatch(patterns, method, target))
	if want := modelValid(target); valid != want || route.Valid(target) != want {
		t.Fatalf("%q: valid is %t by Classify and %t by Valid, want %t", target, valid, route.Valid(target), want)
	}
	got, foundRaw := table.MatchRaw(method, target)
	agree("MatchRaw", got, foundRaw, modelMatchRaw(patterns, method, target))
	return found
}

func TestTablesAgreeWithTheModel(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	const rounds = 5000
	matched := 0
	for range rounds {
		var routes, target string
		for range 1 + random.IntN(8) {
			routes += pick("", "", "GET ", "HEAD ", "post ")
			for range random.IntN(4) {
				routes += "/" + pick("a", "a", "k", "K", "{x}", "é")
			}
			routes += pick("", "", "/", "/*") + "\n"
		}
		for range random.IntN(4) {
			target += pick("/", "/", "/", "/", "//", "%2F", `\`, "%5c") + pick("a", "a", "k", "z", "%41", "\u212A", "É", "%C3%A9", "..", "%2e")
			target += pick("", "", "", "", "", "", "", ";p", "#", "?q", "%", "/")
		}
		if compareWithModel(t, routes, pick("GET", "HEAD", "POST", "get"), pick("", "", "", "http://h")+target) {
			matched++
		}
	}
	if matched < rounds/5 || matched > rounds*4/5 {
		t.Errorf("%d of %d requests matched: the inputs are lopsided", matched, rounds)
	}
}

func FuzzTable(f *testing.F) {
	for _, target := range slices.Concat(tokenSpellings, invalidTargets) {
		if len(target) < 100 {
			f.Add("POST /oauth/token\n/oauth/{x}/\nGET /a/*\n/{x}/b", "POST", target)
		}
	}
	f.Add("GET /straße/%2A\n/é/{x}\n/", "head", "/STRASSE/*")
	f.Fuzz(func(t *testing.T, routes, method, target string) { compareWithModel(t, routes, method, target) })
}
