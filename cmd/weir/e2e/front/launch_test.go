package front_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	signer "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"weir/cmd/weir/weirtest"
)

const runTaskAction = "AmazonEC2ContainerServiceV20141113.RunTask"

// launchPolicy lets an account launch 12 tasks.
func launchPolicy(t *testing.T) string {
	keys := weirtest.Write(t, "credentials", "[ci]\naws_access_key_id = EXAMPLE-CI\naws_secret_access_key = example\n")
	return `
version: 1
dialect: aws
public: [GET /health]
identity:
  sigv4: {credentials_file: "` + keys + `"}
  header: {client: X-Weir-Client}
limits:
  launches: {by: [org, region], counts: ondemand-launches, bucket: {max: 12, refill: 1/d}}
`
}

func runTask(count int) string { return fmt.Sprintf(`{"launchType":"FARGATE","count":%d}`, count) }

// signed returns the headers of a RunTask call to base, signed by AWS's SDK.
func signed(base, body string) (headers []string) {
	request := must(http.NewRequest(http.MethodPost, base+"/", strings.NewReader(body)))
	request.Header.Set("X-Amz-Target", runTaskAction)
	request.Header.Set("Content-Type", "application/x-amz-json-1.1")
	must(0, signer.NewSigner().SignHTTP(context.Background(), aws.Credentials{AccessKeyID: "EXAMPLE-CI", SecretAccessKey: "example"},
		request, fmt.Sprintf("%x", sha256.Sum256([]byte(body))), "ecs", "eu-west-1", time.Now()))
	for name, lines := range request.Header {
		headers = append(headers, name, lines[0])
	}
	return headers
}
