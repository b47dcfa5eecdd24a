//go:build interop

package fargate_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"weir/cmd/weir/weirtest"
)

// awsCLI is Debian's, with static credentials and no way to look for others.
func awsCLI(t *testing.T, url, key string, env []string, args string) *exec.Cmd {
	command := exec.CommandContext(t.Context(), "/usr/bin/aws", append([]string{"--endpoint-url", url, "--output", "json", "ecs"}, strings.Fields(args)...)...)
	command.Env = append([]string{
		"PATH=/usr/bin:/bin", "HOME=" + t.TempDir(), "AWS_EC2_METADATA_DISABLED=true", "AWS_PAGER=", "AWS_DEFAULT_REGION=" + region,
		"AWS_ACCESS_KEY_ID=" + key, "AWS_SECRET_ACCESS_KEY=secret-" + key, "AWS_RETRY_MODE=standard", "AWS_MAX_ATTEMPTS=1",
	}, env...)
	return command
}

func wantOutput(t *testing.T, command *exec.Cmd, want string) string {
	t.Helper()
	output, err := command.CombinedOutput()
	if !strings.Contains(string(output), want) {
		t.Fatalf("%v: %v, and no %q in:\n%s", command.Args, err, want, output)
	}
	return string(output)
}

const (
	runTen  = "run-task --task-definition job --count 10 "
	fargate = "--launch-type FARGATE"
)

func TestInteropAWSCLI(t *testing.T) {
	e := startEdge(t, "ecs.yaml", account+stillBuckets)
	for range 9 {
		launch(t, e.sdk("CONSOLE"), onDemand(10))
	}
	if tasks := gjson.Get(wantOutput(t, awsCLI(t, e.url, "CI", nil, runTen+fargate), "RUNNING"), "tasks.#").Int(); tasks != 10 {
		t.Errorf("%d tasks were launched, want 10", tasks)
	}
	wantOutput(t, awsCLI(t, e.url, "CI", []string{"AWS_MAX_ATTEMPTS=2"}, runTen+fargate),
		"(ThrottlingException) when calling the RunTask operation (reached max retries: 1): Rate exceeded.")
	if got := e.Metric("weir_requests_total", `verdict="throttle"`); got != 2 {
		t.Errorf("%v calls were throttled, want 2", got)
	}
	wantOutput(t, awsCLI(t, e.url, "CI", nil, runTen+"--capacity-provider-strategy capacityProvider=FARGATE_SPOT"), "FARGATE_SPOT")
	wantOutput(t, awsCLI(t, e.url, "CI", []string{"AWS_SECRET_ACCESS_KEY=guess"}, runTen+fargate), "(InvalidSignatureException)")
	listed := wantOutput(t, awsCLI(t, e.url, "TEMPORARY", []string{"AWS_SESSION_TOKEN=session"}, "list-tasks"), "taskArns")
	if tasks := gjson.Get(listed, "taskArns.#").Int(); tasks != 110 {
		t.Errorf("%d tasks are listed, want 110", tasks)
	}

	retrying := awsCLI(t, e.url, "CI", []string{"AWS_MAX_ATTEMPTS=50"}, runTen+fargate)
	if err := retrying.Start(); err != nil {
		t.Fatal(err)
	}
	weirtest.Eventually(t, "the call is throttled", func() bool { return e.Metric("weir_requests_total", `verdict="throttle"`) > 2 })
	e.change(account)
	if err := retrying.Wait(); err != nil || e.plane.Launched().OnDemand != 110 {
		t.Errorf("the retries ended with %v, and the control plane launched %+v", err, e.plane.Launched())
	}
}

func TestInteropAWSCLIWithTheMock(t *testing.T) {
	url := startMock(t, "fargate")
	control(t, url, "clock", `{"frozen": true}`)
	control(t, url, "usage", `{"client": "my-key", "limit": "ondemand-launches", "region": "eu-west-1", "remaining": 0}`)
	wantOutput(t, awsCLI(t, url, "my-key", nil, runTen+fargate), "(ThrottlingException)")
	control(t, url, "clock", `{"advance": "500ms"}`)
	wantOutput(t, awsCLI(t, url, "my-key", nil, runTen+fargate), "RUNNING")
}
