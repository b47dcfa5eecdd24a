package identity

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/tidwall/gjson"

	"weir/userspace/policy"
)

// Bounds on what is read of an exchange with the token service.
const (
	MaxTokenRequest = 64 << 10
	MaxTokenReply   = 1 << 20

	formType = "application/x-www-form-urlencoded"

	defaultLifetime = time.Hour
	maxLifetime     = 366 * 24 * time.Hour
)

// What makes a token request invalid.
var (
	ErrTwoClients  = errors.New("the token request names two different clients")
	ErrEncodedBody = errors.New("a token request's body cannot be compressed")
	errUnknownBody = errors.New("a token request's body must be a form or JSON")
	errUnreadable  = errors.New("the token request's body is not what its Content-Type says")
)

// namedClients gathers the client ids in a token request.
type namedClients struct {
	config *policy.Identity
	client string
	err    error
}

// NamedClient returns the client that a token request asks for, or "" if it names none. The upstream will
// authenticate one id, and weir cannot know where it looks, so every place that a server might is read and all must
// agree. Otherwise a client could prove one id and have its token charged to another.
func NamedClient(config *policy.Identity, target string, header Header, body []byte) (string, error) {
	found := namedClients{config: config}
	for _, line := range header.Values(authorization) {
		found.basic(line)
	}
	if _, query, ok := strings.Cut(target, "?"); ok {
		found.form(query)
	}
	for _, encoding := range header.Values("Content-Encoding") {
		if !strings.EqualFold(strings.TrimSpace(encoding), "identity") {
			return "", ErrEncodedBody
		}
	}
	found.form(string(body))
	found.json(body)
	switch types := header.Values("Content-Type"); {
	case len(body) == 0:
	case len(types) == 0:
		found.typed(formType, body)
	case len(types) == 1:
		found.typed(types[0], body)
	default:
		found.err = errUnreadable
	}
	if found.err != nil {
		return "", found.err
	}
	return found.client, nil
}

func (n *namedClients) name(spelled string) {
	who := policy.Principal{Client: spelled}
	if strings.TrimSpace(spelled) == "" {
		return
	}
	if err := Tidy(n.config, &who); err != nil {
		n.err = err
	} else if n.client != "" && n.client != who.Client {
		n.err = ErrTwoClients
	}
	n.client = who.Client
}

// field takes a parameter in any spelling that a framework might bind to client_id.
func (n *namedClients) field(key, value string) {
	key, _, _ = strings.Cut(key, "[")
	key = strings.Map(func(r rune) rune {
		if strings.ContainsRune("_-. \t\r\n", r) {
			return -1
		}
		return r
	}, key)
	switch {
	case strings.EqualFold(key, "clientid"):
		n.name(value)
	case strings.EqualFold(key, "clientassertion") && value != "": // RFC 7523: its subject is the client, and the upstream verifies it
		var claims jwt.RegisteredClaims
		if _, _, err := jwt.NewParser().ParseUnverified(value, &claims); err != nil || claims.Subject == "" {
			n.err = errors.New("the client_assertion is not a JWT with a subject")
		}
		n.name(claims.Subject)
	}
}

func (n *namedClients) basic(line string) {
	words := strings.Fields(line)
	if len(words) == 0 || !strings.EqualFold(words[0], "Basic") {
		return
	}
	decoded, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.Join(words[1:], ""), "="))
	if err != nil {
		n.err = errors.New("the Basic credentials are not base64")
		return
	}
	user, _, _ := strings.Cut(string(decoded), ":")
	n.name(unescape(user))
}

func (n *namedClients) form(text string) {
	for pair := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == '&' || r == ';' }) {
		if key, value, ok := strings.Cut(pair, "="); ok {
			n.field(unescape(key), unescape(value))
		}
	}
}

func unescape(text string) string {
	if plain, err := url.QueryUnescape(text); err == nil {
		return plain
	}
	return text
}

var byteOrderMark = []byte("\ufeff")

// json also sees a key that is given twice, which decoding into a map would hide.
func (n *namedClients) json(body []byte) {
	if object := gjson.ParseBytes(bytes.TrimPrefix(body, byteOrderMark)); object.IsObject() {
		object.ForEach(func(key, value gjson.Result) bool {
			n.field(key.String(), value.String())
			return true
		})
	}
}

// typed refuses a body in which an id could hide from the readers above, and reads a multipart one.
func (n *namedClients) typed(contentType string, body []byte) {
	kind, params, err := mime.ParseMediaType(contentType)
	text := bytes.TrimSpace(bytes.TrimPrefix(body, byteOrderMark))
	isJSON := strings.HasSuffix(kind, "json") || bytes.HasPrefix(text, []byte("{"))
	switch charset := strings.ToLower(params["charset"]); {
	case err != nil:
		n.err = errUnreadable
	case charset != "" && charset != "utf-8" && charset != "utf8" && charset != "us-ascii" && charset != "iso-8859-1":
		n.err = errors.New("a token request's body must be in UTF-8")
	case kind == "multipart/form-data":
		n.multipart(multipart.NewReader(bytes.NewReader(body), params["boundary"]))
	case bytes.IndexByte(body, 0) >= 0, isJSON && !json.Valid(text):
		n.err = errUnreadable
	case !isJSON && (kind != formType && kind != "text/plain" || bytes.HasPrefix(text, []byte("<"))):
		n.err = errUnknownBody
	}
}

func (n *namedClients) multipart(parts *multipart.Reader) {
	for {
		part, err := parts.NextPart()
		if err != nil {
			if err != io.EOF { // a wrapped EOF is a truncated body
				n.err = errUnreadable
			}
			return
		}
		if part.FormName() == "" {
			n.err = errUnreadable
		}
		value, _ := io.ReadAll(part) // the next part reports a cut one
		n.field(part.FormName(), string(value))
	}
}

// Grant is a token that the token service issued.
type Grant struct {
	Token    string
	Lifetime time.Duration
}

// ParseGrant reads a token service's successful reply.
func ParseGrant(contentType string, body []byte) (Grant, bool) {
	var token, seconds string
	if strings.HasPrefix(strings.ToLower(contentType), formType) {
		form, _ := url.ParseQuery(string(body)) // what it could read is returned too
		token, seconds = form.Get("access_token"), form.Get("expires_in")
	} else {
		reply := gjson.ParseBytes(bytes.TrimPrefix(body, byteOrderMark))
		token, seconds = reply.Get("access_token").Str, reply.Get("expires_in").String()
	}
	grant := Grant{Token: token, Lifetime: defaultLifetime}
	if number, err := strconv.ParseFloat(strings.TrimSpace(seconds), 64); err == nil && number > 0 {
		grant.Lifetime = time.Duration(min(number, maxLifetime.Seconds()) * float64(time.Second))
	}
	return grant, token != ""
}
