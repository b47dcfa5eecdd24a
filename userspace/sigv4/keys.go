package sigv4

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"

	"gopkg.in/ini.v1"
)

// Keys is a fixed set of access keys. Printing it shows no secret. The zero Keys is empty.
type Keys struct{ byID map[string]*credential }

type credential struct {
	id, secret, sessionToken string
	// latest saves four of a request's five HMACs while the date and the region stay the same.
	latest atomic.Pointer[signingKey]
}

// Len returns the number of access keys.
func (k Keys) Len() int { return len(k.byID) }

// LoadKeys reads every profile of a credentials file in AWS's format. Profiles that hold no key are passed over.
func LoadKeys(path string) (Keys, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return Keys{}, fmt.Errorf("credentials file: %w", err)
	}
	keys, err := ParseKeys(data)
	if err != nil {
		return Keys{}, fmt.Errorf("credentials file %s: %w", path, err)
	}
	return keys, nil
}

// ParseKeys is LoadKeys for a file's content.
func ParseKeys(data []byte) (Keys, error) {
	file, err := ini.LoadSources(ini.LoadOptions{
		InsensitiveKeys: true, IgnoreContinuation: true, SpaceBeforeInlineComment: true,
		AllowNonUniqueSections: true, AllowShadows: true,
	}, data)
	if err != nil {
		return Keys{}, syntaxError(data, err)
	}
	keys := Keys{byID: map[string]*credential{}}
	for _, profile := range file.Sections() {
		key, err := readProfile(profile)
		if err != nil {
			return Keys{}, fmt.Errorf("profile [%s] %w", profile.Name(), err)
		}
		if key == nil {
			continue
		}
		if other := keys.byID[key.id]; other != nil && (other.secret != key.secret || other.sessionToken != key.sessionToken) {
			return Keys{}, fmt.Errorf("profile [%s] repeats an earlier aws_access_key_id with another secret or session token: remove one", profile.Name())
		}
		keys.byID[key.id] = key
	}
	if keys.Len() == 0 {
		return Keys{}, errors.New("no profile has an aws_access_key_id and an aws_secret_access_key")
	}
	return keys, nil
}

// syntaxError stands in for the library's error, which quotes the line and so perhaps a secret.
func syntaxError(data []byte, err error) error {
	where := "a line"
	if bad, ok := errors.AsType[ini.ErrDelimiterNotFound](err); ok {
		for i, line := range bytes.Split(data, []byte("\n")) {
			if string(bytes.TrimSpace(line)) == strings.TrimSpace(bad.Line) {
				where = fmt.Sprintf("line %d", i+1)
				break
			}
		}
	}
	return fmt.Errorf("%s is neither a [profile] nor a setting of the form name = value", where)
}

func readProfile(profile *ini.Section) (*credential, error) {
	key := new(credential)
	fields := map[string]*string{
		"aws_access_key_id": &key.id, "aws_secret_access_key": &key.secret, "aws_session_token": &key.sessionToken,
	}
	for _, setting := range profile.Keys() {
		if field := fields[setting.Name()]; field != nil {
			if len(setting.ValueWithShadows()) > 1 {
				return nil, fmt.Errorf("has %s twice: give each key a profile of its own", setting.Name())
			}
			*field = setting.Value()
		}
	}
	switch {
	case key.id == "" && key.secret == "":
		return nil, nil
	case key.id == "":
		return nil, errors.New("has no aws_access_key_id")
	case key.secret == "":
		return nil, errors.New("has no aws_secret_access_key")
	case !isScopePart(key.id):
		return nil, errors.New("has an aws_access_key_id that no request can carry: it must be at most 128 ASCII characters, with no space, slash or comma")
	}
	return key, nil
}
