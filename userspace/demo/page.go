package demo

import (
	"fmt"
	"io"
	"strings"
	"time"

	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// english writes numbers as 1,400.
var english = message.NewPrinter(language.English)

// findings are what one run of a chapter observed.
type findings struct {
	rows []row
	// overran, if set, says that the run outlasted a window that its expectations assume.
	overran string
}

type row struct {
	label, value string
	want         string // set only if value is wrong
	quote        string // what the server said
}

// between records a figure that timing leaves some room.
func (f *findings) between(label string, got, least, most int64) {
	found := row{label: label, value: english.Sprint(got)}
	switch {
	case least <= got && got <= most:
	case least == most:
		found.want = english.Sprint(least)
	default:
		found.want = english.Sprintf("%d to %d", least, most)
	}
	f.rows = append(f.rows, found)
}

func (f *findings) exactly(label string, got, want int64) { f.between(label, got, want, want) }

// quote shows a reply under the latest figure.
func (f *findings) quote(said reply) { f.rows[len(f.rows)-1].quote = said.message() }

// mustFit notes whether what began at began has outlasted window.
func (f *findings) mustFit(began time.Time, window time.Duration) {
	if took := time.Since(began); took >= window {
		f.overran = fmt.Sprintf("what must fit in %s took %.1f s", span(window), took.Seconds())
	}
}

func (f *findings) wrong() (count int) {
	for _, found := range f.rows {
		if found.want != "" {
			count++
		}
	}
	return count
}

func span(d time.Duration) string {
	if d >= 2*time.Minute && d%time.Minute == 0 {
		return fmt.Sprintf("%d minutes", d/time.Minute)
	}
	return fmt.Sprintf("%g s", d.Seconds())
}

// page is the demo's output, laid out for 80 columns.
type page struct {
	out   io.Writer
	color bool
}

const (
	width  = 79
	indent = "   "

	bold, faint, red, green = "1", "2", "1;31", "32"
)

func (p *page) paint(style, text string) string {
	if !p.color {
		return text
	}
	return "\x1b[" + style + "m" + text + "\x1b[0m"
}

func (p *page) say(format string, args ...any) { fmt.Fprintf(p.out, format+"\n", args...) }

func (p *page) heading(title, story string) {
	p.say("\n%s\n%s\n", p.paint(bold, title), wrap(indent, story))
}

func (p *page) aside(format string, args ...any) {
	p.say("%s", p.paint(faint, wrap(indent, fmt.Sprintf(format, args...))))
}

func (p *page) list(found *findings) {
	for _, r := range found.rows {
		mark, remark := p.paint(green, "✓"), ""
		if r.want != "" {
			mark, remark = p.paint(red, "✗"), p.paint(red, " (should be "+r.want+")")
		}
		p.say("%s%s %s  %s%s", indent, mark, p.paint(bold, fmt.Sprintf("%7s", r.value)), r.label, remark)
		if r.quote != "" {
			p.say("%s", p.paint(faint, wrap(indent+strings.Repeat(" ", 11), "“"+r.quote+"”")))
		}
	}
}

func wrap(margin, text string) string {
	var lines []string
	for word := range strings.FieldsSeq(text) {
		if last := len(lines) - 1; last >= 0 && len([]rune(lines[last]+" "+word)) <= width {
			lines[last] += " " + word
		} else {
			lines = append(lines, margin+word)
		}
	}
	return strings.Join(lines, "\n")
}
