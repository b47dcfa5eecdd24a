package policy

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"math/big"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"time"

	"weir/userspace/address"
	"weir/userspace/clock"
	"weir/userspace/limit"
	"weir/userspace/route"
)

// Path is a file's name. A relative one starts from the policy's folder.
type Path string

// Duration is a span of time from 1 ms to a year, such as 500ms, 10s, 1h30m or 7d.
type Duration time.Duration

const (
	day         = 24 * time.Hour
	maxDuration = 366 * day
)

var daysPattern = regexp.MustCompile(`^\d{1,3}d$`)

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	spelled := strings.ToLower(strings.ReplaceAll(string(text), " ", ""))
	parsed, err := time.ParseDuration(spelled)
	if daysPattern.MatchString(spelled) {
		parsed, err = time.ParseDuration(strings.TrimSuffix(spelled, "d") + "h")
		parsed *= 24
	}
	if err != nil {
		return fmt.Errorf("%q is not a duration: write a number and a unit, such as 10s, 2m, 1h or 7d", text)
	}
	if parsed < time.Millisecond || parsed > maxDuration {
		return fmt.Errorf("%q is out of range: a duration is from 1ms to 366d", text)
	}
	*d = Duration(parsed)
	return nil
}

// Std converts to the standard type.
func (d Duration) Std() time.Duration { return time.Duration(d) }

// Micros converts to the engine's unit.
func (d Duration) Micros() clock.Micros { return clock.Span(d.Std()) }

func parseInteger(text string) (int64, error) {
	number, err := strconv.ParseInt(strings.ReplaceAll(text, "_", ""), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%q is not a whole number: write digits only, such as 500000", text)
	}
	return number, nil
}

// Max is a limit's size: a number, or limit.Unlimited.
type Max int64

const unlimited = "unlimited"

// UnmarshalText implements encoding.TextUnmarshaler.
func (m *Max) UnmarshalText(text []byte) error {
	if strings.EqualFold(string(text), unlimited) {
		*m = limit.Unlimited
		return nil
	}
	number, err := parseInteger(string(text))
	if err != nil || number < 0 || number > limit.MaxCount {
		return fmt.Errorf("%q is not a max: write a whole number from 0 to %d, or unlimited", text, int64(limit.MaxCount))
	}
	*m = Max(number)
	return nil
}

func (m Max) String() string {
	if m == limit.Unlimited {
		return unlimited
	}
	return strconv.FormatInt(int64(m), 10)
}

// MarshalText implements encoding.TextMarshaler.
func (m Max) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// Rate is a refill, such as 20/s, 0.5/s or 100/5m.
type Rate limit.Rate

var (
	ratePattern = regexp.MustCompile(`^(\d{1,12}(?:\.\d{1,6})?)/(.+)$`)
	rateUnits   = map[string]string{
		"s": "1s", "sec": "1s", "second": "1s", "m": "1m", "min": "1m", "minute": "1m",
		"h": "1h", "hour": "1h", "d": "1d", "day": "1d",
	}
)

// UnmarshalText implements encoding.TextUnmarshaler.
func (r *Rate) UnmarshalText(text []byte) error {
	parts := ratePattern.FindStringSubmatch(strings.ToLower(strings.NewReplacer(" ", "", "_", "").Replace(string(text))))
	if parts == nil {
		return fmt.Errorf("%q is not a rate: write tokens per time, such as 20/s, 0.5/s or 100/5m", text)
	}
	if unit, isBare := rateUnits[parts[2]]; isBare {
		parts[2] = unit
	}
	var per Duration
	if err := per.UnmarshalText([]byte(parts[2])); err != nil {
		return fmt.Errorf("%q is not a rate: %w", text, err)
	}
	rate, _ := new(big.Rat).SetString(parts[1])
	rate.Quo(rate, big.NewRat(int64(per.Micros()), 1))
	if rate.Sign() == 0 {
		return fmt.Errorf("%q never refills: for a fixed allowance use a quota", text)
	}
	if rate.Num().BitLen() > 40 || rate.Denom().BitLen() > 50 {
		return fmt.Errorf("%q has too many digits to count exactly: round it", text)
	}
	*r = Rate{Tokens: rate.Num().Int64(), Per: clock.Micros(rate.Denom().Int64())}
	return nil
}

// String uses the smallest unit in which the rate is a whole number.
func (r Rate) String() string {
	for _, unit := range []struct {
		name string
		span clock.Micros
	}{{"s", clock.Second}, {"m", 60 * clock.Second}, {"h", 3600 * clock.Second}, {"d", clock.Day}} {
		if unit.span%r.Per == 0 {
			return fmt.Sprintf("%d/%s", r.Tokens*int64(unit.span/r.Per), unit.name)
		}
	}
	scale := (999 + r.Per) / r.Per // up to the shortest Duration
	return fmt.Sprintf("%d/%s", r.Tokens*int64(scale), (r.Per * scale).Duration())
}

// MarshalText implements encoding.TextMarshaler.
func (r Rate) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// Size is a number of bytes, such as 4096, 32KiB or 100MB.
type Size int64

var (
	sizePattern = regexp.MustCompile(`^(\d{1,9}) ?([a-z]*)$`)
	sizeUnits   = map[string]int64{"": 1, "b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30}
)

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Size) UnmarshalText(text []byte) error {
	parts := sizePattern.FindStringSubmatch(strings.ToLower(string(text)))
	if parts == nil || sizeUnits[parts[2]] == 0 {
		return fmt.Errorf("%q is not a size: write bytes, or a number with KiB, MiB or GiB", text)
	}
	number, err := parseInteger(parts[1])
	*s = Size(number * sizeUnits[parts[2]])
	return err
}

// Prefix is an address or a CIDR range.
type Prefix struct{ netip.Prefix }

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Prefix) UnmarshalText(text []byte) (err error) {
	p.Prefix, err = address.ParsePrefix(string(text))
	return err
}

// Prefixes converts to the standard type.
func Prefixes(list []Prefix) []netip.Prefix {
	prefixes := make([]netip.Prefix, len(list))
	for i, prefix := range list {
		prefixes[i] = prefix.Prefix
	}
	return prefixes
}

func loopback() []Prefix {
	return []Prefix{{netip.MustParsePrefix("127.0.0.0/8")}, {netip.MustParsePrefix("::1/128")}}
}

// Route is "[METHOD ]/path".
type Route struct{ route.Pattern }

// UnmarshalText implements encoding.TextUnmarshaler.
func (r *Route) UnmarshalText(text []byte) (err error) {
	r.Pattern, err = route.Parse(string(text))
	return err
}

// Member is a capability's route, or "action NAME".
type Member struct {
	Route  Route
	Action string
}

const maxActionLength = 64

var actionPattern = regexp.MustCompile(`^[A-Za-z0-9]+$`)

// UnmarshalText implements encoding.TextUnmarshaler.
func (m *Member) UnmarshalText(text []byte) error {
	words := strings.Fields(string(text))
	if len(words) == 0 || !strings.EqualFold(words[0], "action") {
		return m.Route.UnmarshalText(text)
	}
	if len(words) != 2 || len(words[1]) > maxActionLength || !actionPattern.MatchString(words[1]) {
		return fmt.Errorf("%q is not an action: write the word action and one name, such as action RunTask", text)
	}
	m.Action = words[1]
	return nil
}

// Digest is the SHA-256 of a secret, in hexadecimal, optionally after "sha256:".
type Digest [sha256.Size]byte

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Digest) UnmarshalText(text []byte) error {
	bytes, err := hex.DecodeString(strings.TrimPrefix(strings.ToLower(string(text)), "sha256:"))
	if err != nil || len(bytes) != len(d) {
		// The text is not quoted: it may be the secret itself.
		return fmt.Errorf("not a SHA-256: write the %d hex digits that `printf %%s SECRET | sha256sum` prints", 2*len(d))
	}
	*d = Digest(bytes)
	return nil
}
