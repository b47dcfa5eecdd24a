package trace

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"weir/userspace/clock"
)

// A time outside these is a mistake, and would hold the replay's clock there.
const (
	earliest clock.Micros = 0
	latest   clock.Micros = 7_258_118_400 * clock.Second // 2200
)

// layouts come commonest first. Each also takes a fraction after the seconds.
var layouts = []string{
	time.RFC3339, "02/Jan/2006:15:04:05 -0700", "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05Z07",
	"2006-01-02 15:04:05Z07:00", "2006-01-02 15:04:05Z0700", "2006-01-02 15:04:05Z07",
	"2006-01-02 15:04:05 Z07:00", "2006-01-02 15:04:05 Z0700", "2006-01-02 15:04:05 UTC", "2006-01-02 15:04:05 -0700 MST",
}

// timeParser remembers the last time, which a busy log repeats, and the last layout.
type timeParser struct {
	text   []byte
	wall   clock.Micros
	layout int
}

func (p *parser) instant() (clock.Instant, error) {
	text := p.text(timePart)
	if text == "" {
		return clock.Instant{}, p.missing(timePart)
	}
	if text != string(p.times.text) {
		wall, ok := p.times.parse(text)
		if !ok || wall < earliest || wall >= latest {
			return clock.Instant{}, badTime(text, ok)
		}
		p.times.text, p.times.wall = append(p.times.text[:0], text...), wall
	}
	step, err := p.integer(stepPart, -int64(latest), int64(latest))
	return clock.Instant{Wall: p.times.wall, Steady: p.times.wall - clock.Micros(step)}, err
}

func (t *timeParser) parse(text string) (clock.Micros, bool) {
	if strings.IndexByte(text, ':') < 0 {
		return parseEpoch(text)
	}
	parsed, err := time.Parse(layouts[t.layout], text)
	for i := 0; err != nil && i < len(layouts); i++ {
		t.layout = i
		parsed, err = time.Parse(layouts[i], strings.ToUpper(text))
	}
	return clock.At(parsed).Wall, err == nil
}

// parseEpoch tells seconds, milliseconds, microseconds and nanoseconds apart by their count of digits, which is the
// same from 2001 to 2286. It keeps to integers, as a float would round some times across the edge of a window.
func parseEpoch(text string) (clock.Micros, bool) {
	if strings.ContainsAny(text, "eE") {
		number, _ := strconv.ParseFloat(text, 64) // 0, and so refused below, if it is none
		text = strconv.FormatFloat(number, 'f', -1, 64)
	}
	whole, fraction, _ := strings.Cut(text, ".")
	if len(whole) < 10 || len(whole) > 19 || len(whole)%3 != 1 {
		return 0, false
	}
	const microsDigits = 16
	var micros clock.Micros
	count := 0
	for _, digits := range [...]string{whole, fraction, "000000"} {
		for _, digit := range []byte(digits) {
			if digit < '0' || digit > '9' {
				return 0, false
			}
			if count++; count <= microsDigits {
				micros = micros*10 + clock.Micros(digit-'0')
			}
		}
	}
	return micros, true
}

var (
	timeLike = regexp.MustCompile(`^[0-9]{1,4}[-/.][-+/.,: 0-9A-Za-z]{5,32}$`)
	zoneless = regexp.MustCompile(`[0-9]:[0-9]{2}:[0-9]{2}([.,][0-9]+)?$`)
)

func badTime(text string, isTime bool) error {
	const remedy = "write it as 2027-01-05T12:00:00Z, as 05/Jan/2027:12:00:00 +0000, or as seconds since 1970"
	switch {
	case isTime:
		return errors.New("the time is not between 1970 and 2199")
	case !timeLike.MatchString(text):
		return errors.New("the time cannot be read: " + remedy)
	case zoneless.MatchString(text):
		return fmt.Errorf("the time %q has no zone, which decides its day in UTC: %s", text, remedy)
	}
	return fmt.Errorf("the time %q cannot be read: %s", text, remedy)
}
