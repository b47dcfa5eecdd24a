package configs_test

import (
	"fmt"
	"net/netip"
	"regexp"
	"strings"
	"testing"
	"time"

	"weir/configs"
	"weir/userspace/clock"
	"weir/userspace/engine"
	"weir/userspace/policy"
	"weir/userspace/store"
)

func awsPreset(t *testing.T, name string, edit func(string) string) *engine.Engine {
	t.Helper()
	text, err := configs.Presets.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	rules, err := policy.Parse(name, []byte(edit(string(text))))
	if err != nil {
		t.Fatal(err)
	}
	return engine.New(rules, store.InMemory(), nil)
}

func asShipped(text string) string { return text }

// burstAndRefill repeats an ECS call until it is refused, and does so again a second later.
func burstAndRefill(e *engine.Engine, client, action, body string) string {
	request := engine.Request{
		Address: netip.MustParseAddr("192.0.2.1"), Method: "POST", Target: "/", Region: "eu-west-1",
		Action: "AmazonEC2ContainerServiceV20141113." + action, Principal: policy.Principal{Client: client},
	}
	if e.NeedsPrice(&request) {
		e.Price(&request, []byte(body))
	}
	var admitted [2]int
	var decision engine.Decision
	for second := range admitted {
		for range 1000 {
			if e.Decide(clock.At(time.Unix(1_800_000_000+int64(second), 0)), &request, &decision); decision.Verdict != engine.Allow {
				break
			}
			admitted[second]++
		}
	}
	return fmt.Sprintf("%d, then %d: %s", admitted[0], admitted[1], decision.Limit)
}

func TestBothAWSPresetsHaveFargatesBuckets(t *testing.T) {
	for _, name := range []string{"fargate.yaml", "ecs.yaml"} {
		e := awsPreset(t, name, asShipped)
		for body, want := range map[string]string{
			`{"launchType":"FARGATE"}`:            "20, then 20: runtask-calls",
			`{"launchType":"FARGATE","count":10}`: "10, then 2: ondemand-launches",
			`{"capacityProviderStrategy":[{"capacityProvider":"FARGATE_SPOT"}],"count":10}`: "10, then 2: spot-launches",
		} {
			if got := burstAndRefill(e, body, "RunTask", body); got != want {
				t.Errorf("%s, %s: got %s, want %s", name, body, got, want)
			}
		}
	}
}

func TestTheECSPresetHasEveryActionsBucket(t *testing.T) {
	e := awsPreset(t, "ecs.yaml", asShipped)
	for want, actions := range map[string]string{
		"20, then 1: cluster-modify":         "CreateCluster DeleteCluster PutClusterCapacityProviders UpdateCluster UpdateClusterSettings",
		"50, then 20: cluster-read":          "DescribeClusters ListClusters",
		"20, then 1: task-definition-modify": "RegisterTaskDefinition DeregisterTaskDefinition",
		"50, then 20: task-definition-read":  "DescribeTaskDefinition ListTaskDefinitions ListTaskDefinitionFamilies",
		"100, then 40: resource-modify": "RunTask StartTask StopTask ExecuteCommand PutAttributes DeleteAttributes " +
			"DeregisterContainerInstance UpdateContainerAgent UpdateContainerInstancesState",
		"100, then 20: resource-read": "DescribeTasks ListTasks DescribeContainerInstances ListContainerInstances ListAttributes",
		"50, then 5: service-modify":  "CreateService DeleteService UpdateService",
		"100, then 20: service-read":  "DescribeServices ListServices",
		"20, then 10: tag-modify":     "TagResource UntagResource",
		"1000, then 1000: ":           "ListAccountSettings",
	} {
		for action := range strings.FieldsSeq(actions) {
			if got := burstAndRefill(e, action, action, `{"launchType":"EC2"}`); got != want {
				t.Errorf("%s: got %s, want %s", action, got, want)
			}
		}
	}
}

func TestTheCommentedExamplesOfTheAWSPresetsWork(t *testing.T) {
	example := regexp.MustCompile(`(?m)^# (  |organizations:|ecs:|kubernetes:)`)
	for _, name := range []string{"fargate.yaml", "ecs.yaml"} {
		e := awsPreset(t, name, func(text string) string {
			head, examples, _ := strings.Cut(text, "\nplans:")
			return head + "\nplans:" + example.ReplaceAllString(examples, "$1")
		})
		if len(e.Policy.Kubernetes.Clusters) != 1 {
			t.Errorf("%s: the kubernetes example was not read", name)
		}
		if got, want := burstAndRefill(e, "example-ci", "RunTask", `{"count":10}`), "20, then 20: runtask-calls"; got != want {
			t.Errorf("%s, with a quota increase: got %s, want %s", name, got, want)
		}
		if got, want := burstAndRefill(e, "other", "RunTask", `{"count":10,"cluster":"batch"}`), "16, then 4: spot-launches"; got != want {
			t.Errorf("%s, with a default strategy: got %s, want %s", name, got, want)
		}
	}
}
