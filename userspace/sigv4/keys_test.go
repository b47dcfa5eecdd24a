package sigv4_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"weir/userspace/sigv4"
)

func load(t *testing.T, content string) (sigv4.Keys, error) {
	path := filepath.Join(t.TempDir(), "credentials")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return sigv4.LoadKeys(path)
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	for name, content := range map[string]string{
		"clean":            credentialsFile,
		"from Windows":     "\uFEFF" + strings.ReplaceAll(credentialsFile, "\n", "\r\n"),
		"upper-case names": strings.ReplaceAll(credentialsFile, "aws_", "AWS_"),
		"comments":         "# keys\n; more\n" + strings.ReplaceAll(credentialsFile, "\n", " # note\n"),
		"no last newline":  strings.TrimSpace(strings.ReplaceAll(credentialsFile, " = ", "=")),
		"keyless profiles": "[ci.role]\nrole_arn = arn:aws:iam::1:role/x\ns3 =\n  max_bandwidth = 1\n" + credentialsFile,
		"one name twice":   strings.ReplaceAll(credentialsFile, "[sts]", "[ci]"),
		"pasted twice":     credentialsFile + credentialsFile,
	} {
		keys, err := load(t, content)
		if err != nil || keys.Len() != 2 {
			t.Errorf("%s: %d keys, %v", name, keys.Len(), err)
			continue
		}
		verifier := sigv4.Verifier{Keys: keys}
		for _, c := range []call{{credentials: permanent}, {credentials: temporary}} {
			if _, err := verifier.Verify(c.send(t).Request, noon); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
		if printed := fmt.Sprintf("%v %+v %#v", verifier, verifier, verifier); strings.Contains(printed, "hush") {
			t.Errorf("printing shows a secret: %s", printed)
		}
	}
}

func TestABadFileNamesTheCauseAndNoSecret(t *testing.T) {
	const id, secret = "aws_access_key_id = A\n", "aws_secret_access_key = hush\n"
	for content, want := range map[string]string{
		"":               "no profile has",
		"[a]\n" + id:     "[a] has no aws_secret_access_key",
		"[a]\n" + secret: "[a] has no aws_access_key_id",
		"[a]\n" + id + "aws_secret_access_key hush\r\n":                    "line 3",
		"[a]\n" + id + "= hush\n":                                          "neither",
		"[a hush\n":                                                        "neither",
		"[a]\naws_access_key_id = hush/x\n" + secret:                       "no request can carry",
		"[a]\n" + id + secret + "aws_access_key_id = B":                    "aws_access_key_id twice",
		"[a]\n" + id + secret + "[b]\n" + id + "aws_secret_access_key = x": "[b] repeats",
	} {
		if _, err := load(t, content); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%q: %v, want an error with %q", content, err, want)
		}
	}
	if _, err := sigv4.LoadKeys(filepath.Join(t.TempDir(), "absent")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("an absent file: %v", err)
	}
}
