package admin

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestTokenFiles(t *testing.T) {
	const own = "weir1_abcdefghijklmnopqrstuvwxyz0123"
	for _, test := range []struct {
		text  string
		mode  os.FileMode
		fault string
	}{
		{own, 0o600, ""},
		{"\uFEFF" + own + "\r\n\r\n", 0o640, ""},
		{own, 0o644, "open to every user"},
		{"", 0o600, "damaged"},
		{own[:20], 0o600, "damaged"},
		{strings.Replace(own, "1", "2", 1), 0o600, "newer weir"},
	} {
		dir := t.TempDir()
		path := filepath.Join(dir, TokenFile)
		check(t, os.WriteFile(path, []byte(test.text), 0o600))
		check(t, os.Chmod(path, test.mode))
		token, err := LoadToken(dir)
		if test.fault == "" && token != own || test.fault != "" && (err == nil || !strings.Contains(err.Error(), test.fault)) {
			t.Errorf("%+v: got %q, %v", test, token, err)
		}
	}
}

func TestASessionEndsAndBelongsToItsToken(t *testing.T) {
	token, err := LoadToken(t.TempDir())
	check(t, err)
	other, err := LoadToken(t.TempDir())
	check(t, err)
	now := time.Now()
	session := token.session(now.Unix() + 1)
	expect(t, []access{
		token.grants(string(token), now), token.grants(session, now), token.grants(session, now.Add(time.Second)), other.grants(session, now),
		Token("").grants("", now), Token("").grants(Token("").session(now.Unix()+1), now),
	}, []access{fullAccess, dashboardAccess, noAccess, noAccess, noAccess, noAccess})
}
