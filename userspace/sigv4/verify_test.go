package sigv4_test

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"weir/userspace/sigv4"
)

var (
	noon      = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	permanent = aws.Credentials{AccessKeyID: "EXAMPLE-CI", SecretAccessKey: "hush/1+"}
	temporary = aws.Credentials{AccessKeyID: "EXAMPLE-STS", SecretAccessKey: "hush2", SessionToken: "hush3=="}
)

const credentialsFile = `[ci]
aws_access_key_id = EXAMPLE-CI
aws_secret_access_key = hush/1+

[sts]
aws_access_key_id = EXAMPLE-STS
aws_secret_access_key = hush2
aws_session_token = hush3==
`

func newVerifier(t testing.TB) *sigv4.Verifier {
	keys, err := sigv4.ParseKeys([]byte(credentialsFile))
	if err != nil {
		t.Fatal(err)
	}
	return &sigv4.Verifier{Keys: keys}
}

// A call is what a client signs. Fields left empty take ordinary values.
type call struct {
	credentials                             aws.Credentials
	target, body, region, service, bodyHash string
	header                                  http.Header
	at                                      time.Time
}

// received is a request as a server read it off the wire.
type received struct {
	sigv4.Request
	header http.Header
}

// send signs with the AWS SDK.
func (c call) send(t testing.TB) *received {
	t.Helper()
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	body := cmp.Or(c.body, `{"count":1}`)
	request, err := http.NewRequest(http.MethodPost, "http://ecs.test:8080"+cmp.Or(c.target, "/"), strings.NewReader(body))
	check(err)
	request.Header.Set("X-Amz-Target", "AmazonEC2ContainerServiceV20141113.RunTask")
	for name, lines := range c.header {
		if request.Header[name] = lines; lines == nil {
			request.Header.Del(name)
		}
	}
	hash := sha256.Sum256([]byte(body))
	check(v4.NewSigner().SignHTTP(context.Background(), cmp.Or(c.credentials, permanent), request,
		cmp.Or(c.bodyHash, hex.EncodeToString(hash[:])), cmp.Or(c.service, "ecs"), cmp.Or(c.region, "eu-west-1"), cmp.Or(c.at, noon)))
	if c.target != "" {
		_, request.URL.RawQuery, _ = strings.Cut(c.target, "?") // the SDK sorts it; other clients do not
	}
	var wire bytes.Buffer
	check(request.Write(&wire))
	request, err = http.ReadRequest(bufio.NewReader(&wire))
	check(err)
	read, err := io.ReadAll(request.Body)
	check(err)
	return &received{
		sigv4.Request{Method: request.Method, Target: request.RequestURI, Host: request.Host, Header: request.Header.Values, Body: read},
		request.Header,
	}
}

func TestWhateverTheSDKSignsVerifiesUntilABitChanges(t *testing.T) {
	verifier := newVerifier(t)
	random := rand.New(rand.NewPCG(9, 10))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	text := func() (s string) {
		for range random.IntN(5) {
			s += pick("a", "B", "-", "~", " ", "  ", "/", "+", "%", "=", "&", ",", ":", "*", "é", "\t")
		}
		return s
	}
	for range 2000 {
		c := call{
			credentials: []aws.Credentials{permanent, temporary}[random.IntN(2)],
			region:      pick("us-east-1", "eu-west-1", "cn-north-1"), body: text(), header: http.Header{},
			at: noon.Add(time.Duration(random.IntN(72*3600)) * time.Second), target: "/",
		}
		for range random.IntN(3) {
			c.target += url.PathEscape(text()) + pick("/", "")
		}
		for i := range random.IntN(4) {
			c.target += "?&&"[i:i+1] + url.QueryEscape(text()) + "=" + url.QueryEscape(text())
			c.header.Add(pick("X-One", "X-One-More", "Content-Type"), text())
		}
		r := c.send(t)
		if signer, err := verifier.Verify(r.Request, c.at); err != nil || signer != (sigv4.Signer{AccessKey: c.credentials.AccessKeyID, Region: c.region}) {
			t.Fatalf("%+v: %+v, %v", c, signer, err)
		}
		r.Body[random.IntN(len(r.Body))] ^= 1 << random.IntN(8)
		if signer, err := verifier.Verify(r.Request, c.at); !errors.Is(err, sigv4.ErrSignature) || signer != (sigv4.Signer{}) {
			t.Fatalf("%+v with another body: %+v, %v", c, signer, err)
		}
	}
}

func TestRefusals(t *testing.T) {
	set := func(name string, lines ...string) func(*received) {
		return func(r *received) { r.header[name] = lines }
	}
	repeat := func(name string) func(*received) {
		return func(r *received) { r.header.Add(name, r.header.Get(name)) }
	}
	respell := func(from, to string) func(*received) {
		return func(r *received) {
			r.header.Set("Authorization", strings.Replace(r.header.Get("Authorization"), from, to, 1))
		}
	}
	for name, c := range map[string]struct {
		call  call
		alter func(*received)
		want  error
		says  string
	}{
		"no header":          {alter: set("Authorization"), want: sigv4.ErrMissing},
		"two headers":        {alter: repeat("Authorization"), want: sigv4.ErrMissing},
		"a bearer token":     {alter: set("Authorization", "Bearer x"), want: sigv4.ErrMissing},
		"unknown key":        {alter: respell("EXAMPLE-CI", "example-ci"), want: sigv4.ErrUnknownKey},
		"no session token":   {call: call{credentials: temporary}, alter: set("X-Amz-Security-Token"), want: sigv4.ErrUnknownKey},
		"two session tokens": {call: call{credentials: temporary}, alter: repeat("X-Amz-Security-Token"), want: sigv4.ErrUnknownKey},
		"stray token":        {alter: set("X-Amz-Security-Token", "x"), want: sigv4.ErrUnknownKey},
		"wrong secret":       {call: call{credentials: aws.Credentials{AccessKeyID: "EXAMPLE-CI", SecretAccessKey: "x"}}},
		"other method":       {alter: func(r *received) { r.Method = http.MethodPut }},
		"other host":         {alter: func(r *received) { r.Host = "ecs.test" }},
		"other path":         {alter: func(r *received) { r.Target = "/x" }},
		"added query":        {alter: func(r *received) { r.Target = "/?a=1" }},
		"broken query":       {alter: func(r *received) { r.Target = "/?a;%" }, says: "malformed"},
		"other action":       {alter: set("X-Amz-Target", "x.ListTasks")},
		"other region":       {alter: respell("eu-west-1", "eu-west-2")},
		"other time":         {alter: set("X-Amz-Date", "20260301T120001Z")},
		"other day":          {alter: respell("20260301", "20260228"), says: "scope"},
		"malformed date":     {alter: set("X-Amz-Date", "yesterday"), says: "YYYYMMDD"},
		"two dates":          {alter: repeat("X-Amz-Date"), says: "once"},
		"two actions":        {call: call{header: http.Header{"X-Amz-Target": {"x.RunTask", "x.ListTasks"}}}, says: "once"},
		"joined actions":     {call: call{header: http.Header{"X-Amz-Target": {"x.RunTask,x.ListTasks"}}}, says: "once"},
		"unsigned action":    {call: call{header: http.Header{"X-Amz-Target": nil}}, alter: set("X-Amz-Target", "x.RunTask"), says: "x-amz-target"},
		"unsigned host":      {alter: respell("host;", ""), says: "host"},
		"dropped header":     {call: call{header: http.Header{"X-A": {""}}}, alter: set("X-A"), says: "x-a is missing"},
		"header named twice": {alter: respell("host;", "host;host;"), says: "once each"},
		"two credentials":    {alter: respell(", Sig", ", Credential=x, Sig"), says: "once each"},
		"short scope":        {alter: respell("/ecs", ""), says: "KEY/DATE"},
		"long signature":     {alter: respell("Signature=", "Signature=00"), says: "64"},
		"huge header":        {alter: respell("host", strings.Repeat("h", 5000)), says: "longer"},
		"invented region":    {call: call{region: "eu-west-99"}, says: "valid region"},
		"respelled region":   {call: call{region: "EU-WEST-1"}, says: "valid region"},
		"other service":      {call: call{service: "s3"}, says: "'ecs'"},
		"unsigned payload":   {call: call{bodyHash: "UNSIGNED-PAYLOAD", header: http.Header{"X-Amz-Content-Sha256": {"UNSIGNED-PAYLOAD"}}}, says: "unsigned"},
		"too old":            {call: call{at: noon.Add(-301 * time.Second)}, want: sigv4.ErrSkew, says: "Signature expired: 20260301T115459Z is now earlier than 20260301T115500Z"},
		"too new":            {call: call{at: noon.Add(301 * time.Second)}, want: sigv4.ErrSkew, says: "Signature not yet current: "},
	} {
		verifier := newVerifier(t)
		if _, err := verifier.Verify(call{}.send(t).Request, noon); err != nil { // also leaves a signing key in the cache
			t.Fatal(err)
		}
		r := c.call.send(t)
		if c.alter != nil {
			c.alter(r)
		}
		signer, err := verifier.Verify(r.Request, noon)
		if !errors.Is(err, cmp.Or(c.want, sigv4.ErrSignature)) || signer != (sigv4.Signer{}) ||
			!strings.Contains(err.Error(), c.says) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%s: %+v, %v", name, signer, err)
		}
	}
}

func TestSettingsReplaceTheDefaults(t *testing.T) {
	verifier := newVerifier(t)
	verifier.Regions, verifier.Services, verifier.MaxSkew = []string{"lab"}, []string{"eks"}, time.Hour
	for _, c := range []struct {
		call call
		want error
	}{
		{call{region: "lab", service: "eks", at: noon.Add(time.Hour)}, nil},
		{call{region: "lab", service: "eks", at: noon.Add(-time.Hour)}, nil},
		{call{region: "lab", service: "eks", at: noon.Add(-time.Hour - time.Second)}, sigv4.ErrSkew},
		{call{region: "lab"}, sigv4.ErrSignature},
		{call{service: "eks"}, sigv4.ErrSignature},
	} {
		if _, err := verifier.Verify(c.call.send(t).Request, noon); !errors.Is(err, c.want) {
			t.Errorf("%+v: %v, want %v", c.call, err, c.want)
		}
	}
}

func TestWhatProxiesChangeStillVerifies(t *testing.T) {
	r := call{}.send(t)
	r.header.Del("Content-Length")
	r.header.Set("X-Forwarded-For", "203.0.113.7")
	r.Target = "http://ecs.test:8080"
	if _, err := newVerifier(t).Verify(r.Request, noon); err != nil {
		t.Error(err)
	}
}

// FuzzAuthorization holds that only the genuine header verifies, give or take spacing, order and the case of hex digits.
func FuzzAuthorization(f *testing.F) {
	verifier, r := newVerifier(f), call{}.send(f)
	genuine := r.header.Get("Authorization")
	essence := func(header string) []string {
		words := strings.Fields(strings.ReplaceAll(header, ",", " "))
		for i, word := range words {
			if strings.HasPrefix(word, "Signature=") {
				words[i] = strings.ToLower(word)
			}
		}
		return slices.Sorted(slices.Values(words))
	}
	f.Add(genuine)
	f.Add(strings.ReplaceAll(genuine, ", ", ","))
	f.Add(call{credentials: temporary, region: "us-east-1"}.send(f).header.Get("Authorization"))
	f.Add("AWS4-HMAC-SHA256 Credential=////,SignedHeaders=;,Signature=")
	f.Fuzz(func(t *testing.T, header string) {
		r.header.Set("Authorization", header)
		claimed, claimErr := sigv4.Claimed(header)
		if claimErr == nil && (claimed.AccessKey == "" || !strings.Contains(header, "Credential="+claimed.AccessKey+"/") ||
			claimed.Region == "" || !strings.Contains(header, "/"+claimed.Region+"/")) {
			t.Fatalf("%q claims %+v", header, claimed)
		}
		signer, err := verifier.Verify(r.Request, noon)
		switch {
		case err == nil && (signer != claimed || !slices.Equal(essence(header), essence(genuine))):
			t.Fatalf("%q verified as %+v", header, signer)
		case err == nil:
		case header == genuine, strings.ContainsFunc(err.Error(), func(r rune) bool { return r < ' ' || r > '~' }),
			!errors.Is(err, sigv4.ErrMissing) && !errors.Is(err, sigv4.ErrSignature) && !errors.Is(err, sigv4.ErrUnknownKey):
			t.Fatalf("%q: %q", header, err)
		}
	})
}

func BenchmarkVerify(b *testing.B) {
	verifier, r := newVerifier(b), call{}.send(b)
	for b.Loop() {
		if _, err := verifier.Verify(r.Request, noon); err != nil {
			b.Fatal(err)
		}
	}
}
