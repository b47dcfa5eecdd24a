package console

import (
	"strings"
	"testing"
	"time"
)

func TestText(t *testing.T) {
	for _, test := range [][2]string{
		{Safe("plain ünï 株 'q' \\"), "plain ünï 株 'q' \\"},
		{Safe("\x1b[2J\r\n\t\u009b\u202e\u200b\xff"), `\x1b[2J\r\n\t\u009b\u202e\u200b` + "\uFFFD"},
		{Cell("acme-web a=b@c+d"), "acme-web a=b@c+d"},
		{Cell("=1+1"), "'=1+1"}, {Cell("+1"), "'+1"}, {Cell("-1"), "'-1"}, {Cell("@A1"), "'@A1"},
		{Cell(" \u00a0=1"), "' \u00a0=1"}, {Cell("＝1"), "'＝1"}, {Cell(`a;"=1;-2`), `a;'"=1;'-2`},
		{Count(0), "0"}, {Count(999), "999"}, {Count(-999), "-999"}, {Count(-1000), "-1,000"}, {Count(1_234_567), "1,234,567"},
		{Span(-time.Second), "0s"}, {Span(59600 * time.Millisecond), "59s"}, {Span(61 * time.Minute), "1h01m"}, {Span(49 * time.Hour), "2d01h"},
	} {
		if test[0] != test[1] {
			t.Errorf("got %q, want %q", test[0], test[1])
		}
	}
}

func TestACellCannotMakeColumnsOrRows(t *testing.T) {
	var out strings.Builder
	err := Table(&out, []string{"NAME", "UNUSED", "COUNT"}, [][]string{{"a\tb\nc", "", "1"}, {"", "", "22"}})
	if want := "NAME     COUNT\na\\tb\\nc  1\n-        22\n"; err != nil || out.String() != want {
		t.Errorf("%v\n%s", err, &out)
	}
}
