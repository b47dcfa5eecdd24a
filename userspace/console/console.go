// Package console prints what tenants have named, for terminals and spreadsheets, so that it stays text.
package console

import (
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf8"
)

// Safe spells out whatever a terminal would act on or hide, such as escapes and changes of direction.
func Safe(text string) string {
	var safe strings.Builder
	for _, r := range strings.ToValidUTF8(text, string(utf8.RuneError)) {
		if unicode.IsPrint(r) {
			safe.WriteRune(r)
		} else {
			safe.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return safe.String()
}

// Line prints one line, with all of it made safe.
func Line(out io.Writer, format string, args ...any) {
	fmt.Fprintln(out, Safe(fmt.Sprintf(format, args...)))
}

// Table prints rows in columns, leaving out any column that is empty in every row.
func Table(out io.Writer, headings []string, rows [][]string) error {
	var used []int
	for column := range headings {
		for _, row := range rows {
			if row[column] != "" {
				used = append(used, column)
				break
			}
		}
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, row := range append([][]string{headings}, rows...) {
		cells := make([]string, len(used))
		for i, column := range used {
			if cells[i] = Safe(row[column]); cells[i] == "" {
				cells[i] = "-"
			}
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}

// Where the list separator is a semicolon, a spreadsheet begins a new cell after one.
var formula = regexp.MustCompile(`(^|[;\t\r\n])([\s\p{Z}"]*[=+\-@＝＋－＠])`)

// Cell puts an apostrophe before whatever a spreadsheet would run as a formula.
func Cell(text string) string { return formula.ReplaceAllString(text, "$1'$2") }

// Count groups a number's digits in threes.
func Count[N int | int64 | uint64](number N) string {
	digits := fmt.Sprint(number)
	for at := len(digits) - 3; at > 0 && digits[at-1] != '-'; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	return digits
}

// Span words a duration in its two largest units, rounded down.
func Span(span time.Duration) string {
	switch seconds := int64(max(span, 0).Seconds()); {
	case seconds < 60:
		return fmt.Sprintf("%ds", seconds)
	case seconds < 3600:
		return fmt.Sprintf("%dm%02ds", seconds/60, seconds%60)
	case seconds < 86_400:
		return fmt.Sprintf("%dh%02dm", seconds/3600, seconds%3600/60)
	default:
		return fmt.Sprintf("%dd%02dh", seconds/86_400, seconds%86_400/3600)
	}
}

// Deadline words a time to come, with how far off it is.
func Deadline(at time.Time) string {
	return fmt.Sprintf("%s (in %s)", at.UTC().Format(time.RFC3339), Span(time.Until(at)))
}
