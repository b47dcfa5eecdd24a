package fargate_test

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"github.com/tidwall/gjson"

	"weir/cmd/weir/weirtest"
)

// call is a RunTask that a test signs itself, and may alter afterwards.
type call struct {
	key, secret, region, service string
	target, body                 string
	at                           time.Time
	before, after                func(*http.Request) // signing
}

func newCall() call {
	nothing := func(*http.Request) {}
	return call{"CI", "secret-CI", region, "ecs", "/", `{"launchType":"FARGATE","count":10}`, time.Now(), nothing, nothing}
}

// send returns the reply's status and its exception, if any.
func (e *edge) send(c call) string {
	e.t.Helper()
	request, err := http.NewRequest(http.MethodPost, e.url+c.target, strings.NewReader(c.body))
	if err != nil {
		e.t.Fatal(err)
	}
	request.Header.Set("X-Amz-Target", "AmazonEC2ContainerServiceV20141113.RunTask")
	c.before(request)
	key := aws.Credentials{AccessKeyID: c.key, SecretAccessKey: c.secret}
	if err := v4.NewSigner().SignHTTP(e.t.Context(), key, request, fmt.Sprintf("%x", sha256.Sum256([]byte(c.body))), c.service, c.region, c.at); err != nil {
		e.t.Fatal(err)
	}
	c.after(request)
	response, err := e.client.Do(request)
	if err != nil {
		e.t.Fatal(err)
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return strings.TrimSpace(fmt.Sprint(response.StatusCode, " ", gjson.GetBytes(body, "__type").Str))
}

func TestForgedAndAlteredRequestsSpendNothing(t *testing.T) {
	e := startEdge(t, "fargate.yaml", account+stillBuckets)
	const badSignature, unknown = "400 InvalidSignatureException", "400 UnrecognizedClientException"
	afterwards := func(alter func(*http.Request)) func(*call) { return func(c *call) { c.after = alter } }
	respell := func(old, text string) func(*call) {
		return afterwards(func(r *http.Request) {
			r.Header.Set("Authorization", strings.Replace(r.Header.Get("Authorization"), old, text, 1))
		})
	}
	for _, test := range []struct {
		name, want string
		change     func(*call)
	}{
		{"a wrong secret", badSignature, func(c *call) { c.secret = "guess" }},
		{"an unknown key", unknown, func(c *call) { c.key = "NOBODY" }},
		{"an old date", badSignature, func(c *call) { c.at = c.at.Add(-time.Hour) }},
		{"a future date", badSignature, func(c *call) { c.at = c.at.Add(time.Hour) }},
		{"another service", badSignature, func(c *call) { c.service = "s3" }},
		{"an invented region", badSignature, func(c *call) { c.region = "eu-west-99" }},
		{"a respelled region", badSignature, func(c *call) { c.region = "EU-WEST-1" }},
		{"another's key id", badSignature, respell("=CI/", "=CONSOLE/")},
		{"an altered region", badSignature, respell(region, "us-east-1")},
		{"an unsigned action", badSignature, respell(";x-amz-target", "")},
		{"an altered body", badSignature, afterwards(func(r *http.Request) {
			r.Body = io.NopCloser(strings.NewReader(`{"launchType":"FARGATE","count": 9}`))
		})},
		{"an altered action", badSignature, afterwards(func(r *http.Request) { r.Header.Set("X-Amz-Target", "Service.StopTask") })},
		{"a second action", badSignature, afterwards(func(r *http.Request) { r.Header.Add("X-Amz-Target", "Service.StopTask") })},
		{"an altered host", badSignature, afterwards(func(r *http.Request) { r.Host = "other.example" })},
		{"an added query", badSignature, afterwards(func(r *http.Request) { r.URL.RawQuery = "count=1" })},
		{"no signature", unknown, afterwards(func(r *http.Request) { r.Header.Del("Authorization") })},
		{"two signatures", unknown, afterwards(func(r *http.Request) { r.Header.Add("Authorization", r.Header.Get("Authorization")) })},
		{"an oversized body", "413 InvalidParameterException", func(c *call) { c.body += strings.Repeat(" ", 1<<20) }},
	} {
		c := newCall()
		test.change(&c)
		if got := e.send(c); got != test.want {
			t.Errorf("%s: got %s, want %s", test.name, got, test.want)
		}
	}
	if e.plane.Served() != 0 {
		t.Errorf("%d of them reached the control plane", e.plane.Served())
	}
	// This takes every call token and every on-demand one.
	wantLaunches(t, e.sdk("CI"), onDemand(5), 100)
	if strings.Contains(e.Log(), "secret-") {
		t.Error("a secret is in the log")
	}
}

func TestSignedRequestsArriveByteForByteAndStillVerify(t *testing.T) {
	for protocol, more := range map[string]string{"HTTP/1.1": "", "HTTP/2 over TLS": tokenCluster} {
		e := startEdge(t, "fargate.yaml", account+"    overrides: {ondemand-launches: {max: unlimited}}\n"+more)
		for name, change := range map[string]func(*call){
			"odd spacing and escapes": func(c *call) { c.body = "\r\n{ \"count\" :2,\t\"startedBy\":\"\\u00e9é<\\/\", \"z\": 1.50e1 }\n" },
			"the largest body":        func(c *call) { c.body += strings.Repeat(" ", 1<<20-len(c.body)) },
			"no stated length":        func(c *call) { c.before = func(r *http.Request) { r.ContentLength = -1 } },
			"a path and a query":      func(c *call) { c.target = "/a%20b/?b=2&a=%2F" },
			"another host name":       func(c *call) { c.before = func(r *http.Request) { r.Host = "ecs.eu-west-1.example" } },
			"more signed headers": func(c *call) {
				c.before = func(r *http.Request) {
					r.Header["X-Custom"], r.Header["Accept-Encoding"] = []string{"a  b", "c"}, []string{"br"}
				}
			},
		} {
			c := newCall()
			change(&c)
			if got := e.send(c); got != "200" {
				t.Errorf("%s, %s: %s", protocol, name, got)
			} else if string(*e.lastBody.Load()) != c.body {
				t.Errorf("%s, %s: the body changed on its way", protocol, name)
			}
		}
	}
}

func TestATemporaryKeyNeedsItsSessionToken(t *testing.T) {
	e := startEdge(t, "fargate.yaml", "")
	for token, want := range map[string]string{"session": "", "": "UnrecognizedClientException", "other": "UnrecognizedClientException"} {
		_, err := e.sdk("TEMPORARY", func(o *ecs.Options) {
			o.Credentials = credentials.NewStaticCredentialsProvider("TEMPORARY", "secret-TEMPORARY", token)
		}).RunTask(t.Context(), onDemand(1))
		if code(err) != want {
			t.Errorf("session token %q: got %v, want %q", token, err, want)
		}
	}
	if e.plane.Served() != 1 {
		t.Errorf("%d calls reached the control plane, want 1", e.plane.Served())
	}
}

func TestAReloadNarrowsRegionsAndRevokesKeys(t *testing.T) {
	e := startEdge(t, "fargate.yaml", "")
	e.preset = strings.Replace(e.preset, "# regions:", "regions:", 1)
	weirtest.Rewrite(t, filepath.Join(filepath.Dir(e.config), "fargate.credentials"), strings.ReplaceAll(credentialsFile, "CONSOLE", "NEW"))
	e.change("")
	for want, client := range map[string]*ecs.Client{
		"": e.sdk("CI"), "InvalidSignatureException": e.sdk("CI", inRegion("eu-west-2")), "UnrecognizedClientException": e.sdk("CONSOLE"),
	} {
		if _, err := client.RunTask(t.Context(), onDemand(1)); code(err) != want {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestThePresetsShipNoCredentials(t *testing.T) {
	for _, preset := range []string{"configs/fargate.yaml", "configs/ecs.yaml"} {
		weirtest.Fails(t, []string{"check", "--config", weirtest.Repository(preset)}, "credentials_file", "fargate.credentials")
	}
}
