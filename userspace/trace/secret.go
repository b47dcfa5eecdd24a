package trace

import (
	"slices"
	"strings"
)

// Secrecy is what a field's name says of its values.
type Secrecy uint8

// The degrees of secrecy.
const (
	Secret Secrecy = iota // a key, a token, or anything unknown
	Named                 // a name, though some APIs take a key in its place
	Public                // an OAuth client id
)

func secrecyOf(field string) Secrecy {
	has := func(words ...string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(field, word) })
	}
	switch {
	case has("key", "token", "secret", "auth", "pass", "cookie", "session", "credential"):
		return Secret
	case has("client_id", "clientid"):
		return Public
	case has("client", "user", "tenant", "account", "customer", "consumer", "org", "project", "host", "addr"):
		return Named
	}
	return Secret
}

// LooksSecret reports whether text has the look of a generated key or token, and not of a name that a person chose.
func LooksSecret(text string) bool {
	if len(text) > 6 && text[1] == 'k' && (text[2] == '_' || text[2] == '-') && strings.IndexByte("spr", text[0]) >= 0 {
		return true // sk_, pk_ and rk_
	}
	if len(text) < 16 {
		return false
	}
	var run, digits int
	var runHasDigit, upper, lower bool
	for i := range len(text) {
		switch c := text[i]; {
		case '0' <= c && c <= '9':
			digits++
			runHasDigit = true
		case 'A' <= c && c <= 'Z':
			upper = true
		case 'a' <= c && c <= 'z':
			lower = true
		default:
			run, runHasDigit = -1, false
		}
		if run++; run >= 24 || run >= 16 && runHasDigit {
			return true
		}
	}
	return len(text) >= 20 && (digits >= 10 || digits > 0 && upper && lower)
}
