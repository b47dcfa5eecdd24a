package fargate_test

import (
	"bufio"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"weir/cmd/weir/weirtest"
)

// startMock returns the URL that `weir mock` prints first.
func startMock(t *testing.T, args ...string) string {
	t.Helper()
	command := weirtest.Command(append([]string{"mock", "--listen", ":0"}, args...)...)
	command.Dir = t.TempDir()
	stdout, err := command.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = command.Process.Signal(syscall.SIGINT) // Wait tells if it had exited
		if err := command.Wait(); err != nil {
			t.Errorf("the mock ended with %v", err)
		}
	})
	line, _ := bufio.NewReader(stdout).ReadString('\n')
	if !strings.HasPrefix(line, "http://127.0.0.1:") {
		t.Fatalf("the mock's first line is %q", line)
	}
	return strings.TrimSpace(line)
}

func control(t *testing.T, url, call, body string) {
	t.Helper()
	if reply := weirtest.Do(t, http.DefaultClient, http.MethodPost, url+"/_mock/"+call, body); reply.Status != http.StatusOK {
		t.Fatalf("%s: %s", call, reply.Body)
	}
}

func TestTheSDKMeetsTheBucketsOfTheMock(t *testing.T) {
	url := startMock(t, "fargate")
	client := sdk(url, http.DefaultClient, "ANY")
	control(t, url, "clock", `{"frozen": true}`)
	wantLaunches(t, client, onDemand(10), 100)
	for range 5 {
		control(t, url, "clock", `{"advance": "1s"}`)
		wantLaunches(t, client, onDemand(10), 20)
	}
	control(t, url, "usage", `{"client": "ANY", "limit": "spot-launches", "region": "eu-west-1", "remaining": 3}`)
	wantLaunches(t, client, onSpot(1), 3)
	wantLaunches(t, sdk(url, http.DefaultClient, "ANY", inRegion("local")), onDemand(10), 100)

	control(t, url, "reset", "")
	if tasks, err := client.ListTasks(t.Context(), nil); err != nil || len(tasks.TaskArns) != 0 {
		t.Errorf("after a reset: %v, %v", tasks, err)
	}
}

func TestTheMockSendsHintsOnlyWhenAsked(t *testing.T) {
	for want, args := range map[string][]string{"": {"FedEx"}, "600": {"fedex", "--hints"}} {
		url := startMock(t, args...)
		control(t, url, "clock", `{"frozen": true}`)
		control(t, url, "penalty", "")
		if reply := weirtest.AskToken(t, http.DefaultClient, url, "app"); reply.Status != http.StatusForbidden || reply.Header.Get("Retry-After") != want {
			t.Errorf("%v: %+v", args, reply)
		}
	}
}

func TestTheMockTakesAnotherPolicyAndNeedsNoneOfItsFiles(t *testing.T) {
	url := startMock(t, "ecs", "--config", weirtest.Write(t, "raised.yaml", `
version: 1
dialect: aws
identity: {sigv4: {credentials_file: absent}}
limits: {launches: {by: [org], counts: ondemand-launches, bucket: {max: 30, refill: 1/24h}}}
`))
	wantLaunches(t, sdk(url, http.DefaultClient, "ANY"), onDemand(10), 30)
}

func TestTheMockSaysWhyItCannotStart(t *testing.T) {
	weirtest.Fails(t, []string{"mock"}, "fedex, fargate or ecs")
	weirtest.Fails(t, []string{"mock", "guard-only"}, "fedex, fargate or ecs")
	weirtest.Fails(t, []string{"mock", "fedex", "--listen", strings.TrimPrefix(startMock(t, "ecs"), "http://")}, "in use", "--listen")
}

func TestTheAgentHasNoControlCalls(t *testing.T) {
	e := startEdge(t, "fargate.yaml", account+stillBuckets)
	wantLaunches(t, e.sdk("CI"), onDemand(10), 100)
	for _, url := range []string{e.url, e.URL("admin")} {
		if reply := weirtest.Do(t, e.client, http.MethodPost, url+"/_mock/reset", ""); reply.Status < http.StatusBadRequest {
			t.Errorf("%s: %+v", url, reply)
		}
	}
	wantLaunches(t, e.sdk("CI"), onDemand(10), 0)
}
