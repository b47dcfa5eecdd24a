package admin

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/google/renameio/v2"
)

// TokenFile holds the admin address's credential, in a state folder.
const TokenFile = "admin-token"

// The digit in a token's prefix is the version of its format.
const (
	tokenPrefix   = "weir1_"
	sessionLength = 12 * time.Hour
)

var tokenPattern = regexp.MustCompile(`^weir(\d+)_[A-Za-z0-9]{26,256}$`)

// Token is the credential of the admin address.
type Token string

// LoadToken reads a state folder's token, and makes one if there is none.
func LoadToken(stateDir string) (Token, error) {
	path := filepath.Join(stateDir, TokenFile)
	info, err := os.Stat(path)
	if errors.Is(err, os.ErrNotExist) {
		token := tokenPrefix + rand.Text()
		return Token(token), renameio.WriteFile(path, []byte(token+"\n"), 0o600)
	} else if err != nil {
		return "", err
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	token := strings.TrimSpace(strings.TrimPrefix(string(text), "\uFEFF"))
	var fault string
	switch {
	case info.Mode().Perm()&0o006 != 0:
		fault = "is open to every user"
	case !tokenPattern.MatchString(token):
		fault = "is damaged"
	case !strings.HasPrefix(token, tokenPrefix):
		fault = "is from a newer weir"
	default:
		return Token(token), nil
	}
	return "", fmt.Errorf("%s %s: delete it, and weir will make a new admin token", path, fault)
}

// session is the credential in a dashboard's link. It expires, since browsers remember addresses, and outlasts a restart.
func (t Token) session(expires int64) string {
	mac := hmac.New(sha256.New, []byte(t))
	fmt.Fprint(mac, "session ", expires)
	return fmt.Sprintf("%d.%x", expires, mac.Sum(nil)[:16])
}

// access is what a caller may do.
type access int

const (
	noAccess        access = iota
	dashboardAccess        // what the dashboard does: read usage and penalties, and pardon
	fullAccess
)

func (t Token) grants(credential string, now time.Time) access {
	stamp, _, _ := strings.Cut(credential, ".")
	expires, _ := strconv.ParseInt(stamp, 10, 64)
	switch {
	case t == "":
	case hmac.Equal([]byte(credential), []byte(t)):
		return fullAccess
	case now.Unix() < expires && hmac.Equal([]byte(credential), []byte(t.session(expires))):
		return dashboardAccess
	}
	return noAccess
}
