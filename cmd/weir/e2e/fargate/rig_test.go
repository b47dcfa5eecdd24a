package fargate_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"github.com/aws/aws-sdk-go-v2/service/ecs/types"
	"github.com/aws/smithy-go"

	"weir/cmd/weir/weirtest"
	"weir/userspace/sample"
	"weir/userspace/sigv4"
)

func TestMain(m *testing.M) { weirtest.Main(m) }

const credentialsFile = `
[ci]
aws_access_key_id = CI
aws_secret_access_key = secret-CI
[console]
aws_access_key_id = CONSOLE
aws_secret_access_key = secret-CONSOLE
[unlisted]
aws_access_key_id = UNLISTED
aws_secret_access_key = secret-UNLISTED
[temporary]
aws_access_key_id = TEMPORARY
aws_secret_access_key = secret-TEMPORARY
aws_session_token = session
`

const (
	region = "eu-west-1"

	account = `
organizations:
  "111122223333":
    projects: {default: {clients: [CI, CONSOLE]}}
`
	// stillBuckets stops the refill, in effect, so that counts are exact however slow the machine is.
	stillBuckets = `    overrides:
      runtask-calls: {refill: 1/24h}
      ondemand-launches: {refill: 1/24h}
      spot-launches: {refill: 1/24h}
`
)

// edge is weir, under a preset, before a control plane that checks signatures.
type edge struct {
	*weirtest.Agent
	t              *testing.T
	config, preset string
	url            string
	client         *http.Client
	certificate    weirtest.Certificate
	plane          *sample.ECS
	lastBody       atomic.Pointer[[]byte]
}

// startEdge appends more to the preset. If that has clusters, the edge has TLS and the webhook.
func startEdge(t *testing.T, preset, more string) *edge {
	t.Helper()
	text, err := os.ReadFile(weirtest.Repository("configs/" + preset))
	if err != nil {
		t.Fatal(err)
	}
	keys, err := sigv4.ParseKeys([]byte(credentialsFile))
	if err != nil {
		t.Fatal(err)
	}
	e := &edge{t: t, preset: string(text), plane: sample.NewECS(&sigv4.Verifier{Keys: keys}), client: &http.Client{Timeout: weirtest.Patience}}
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // a cut one fails its signature
		e.lastBody.Store(&body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		e.plane.ServeHTTP(w, r)
	}))
	t.Cleanup(upstream.Close)
	e.config = weirtest.Write(t, preset, e.preset+more)
	weirtest.Rewrite(t, filepath.Join(filepath.Dir(e.config), "fargate.credentials"), credentialsFile)
	args, scheme := []string{"--config", e.config, "--listen", "127.0.0.1:0", "--upstream", upstream.URL}, "http://"
	if strings.Contains(more, "kubernetes:") {
		e.certificate, scheme = weirtest.NewCertificate(t, "weir"), "https://"
		e.client.Transport = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: e.certificate.Pool}, ForceAttemptHTTP2: true}
		args = append(args, "--webhook-listen", "127.0.0.1:0", "--tls-cert", e.certificate.CertFile, "--tls-key", e.certificate.KeyFile)
	}
	e.Agent = weirtest.Start(t, args...)
	e.url = scheme + e.Address("proxy")
	return e
}

func (e *edge) change(more string) {
	e.t.Helper()
	weirtest.Rewrite(e.t, e.config, e.preset+more)
	if !e.Reload() {
		e.t.Fatal("the reload failed")
	}
}

// sdk returns an ECS client that does not retry, unless options say so.
func sdk(url string, client *http.Client, key string, options ...func(*ecs.Options)) *ecs.Client {
	return ecs.New(ecs.Options{
		BaseEndpoint: &url, Region: region, HTTPClient: client, Retryer: aws.NopRetryer{},
		Credentials: credentials.NewStaticCredentialsProvider(key, "secret-"+key, ""),
	}, options...)
}

func (e *edge) sdk(key string, options ...func(*ecs.Options)) *ecs.Client {
	return sdk(e.url, e.client, key, options...)
}

func inRegion(name string) func(*ecs.Options) { return func(o *ecs.Options) { o.Region = name } }

func onDemand(count int32) *ecs.RunTaskInput {
	return &ecs.RunTaskInput{TaskDefinition: new("job"), LaunchType: types.LaunchTypeFargate, Count: &count}
}

func onSpot(count int32) *ecs.RunTaskInput {
	return &ecs.RunTaskInput{TaskDefinition: new("job"), Count: &count, CapacityProviderStrategy: []types.CapacityProviderStrategyItem{
		{CapacityProvider: new("FARGATE_SPOT")},
	}}
}

// code is an error's name as the SDK read it.
func code(err error) string {
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		return api.ErrorCode()
	} else if err != nil {
		return err.Error()
	}
	return ""
}

// launch returns how many tasks a call started: none if it was throttled.
func launch(t *testing.T, client *ecs.Client, input *ecs.RunTaskInput) int {
	t.Helper()
	output, err := client.RunTask(context.Background(), input)
	if err == nil {
		return len(output.Tasks)
	}
	if code(err) != "ThrottlingException" {
		t.Errorf("RunTask: %v", err)
	}
	return 0
}

// wantLaunches repeats a call until it is throttled.
func wantLaunches(t *testing.T, client *ecs.Client, input *ecs.RunTaskInput, want int) {
	t.Helper()
	got := 0
	for started := 1; started > 0 && got <= want; got += started {
		started = launch(t, client, input)
	}
	if got != want {
		t.Errorf("%d tasks were launched before a ThrottlingException, want %d", got, want)
	}
}
