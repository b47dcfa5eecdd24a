package sample_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"github.com/aws/aws-sdk-go-v2/service/ecs/types"
	"github.com/aws/smithy-go"

	"weir/userspace/sample"
	"weir/userspace/sigv4"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func checkingECS() *sample.ECS {
	keys := must(sigv4.ParseKeys([]byte("[a]\naws_access_key_id = EXAMPLE\naws_secret_access_key = example")))
	return sample.NewECS(&sigv4.Verifier{Keys: keys})
}

func clientOf(t *testing.T, plane *sample.ECS, accessKey, secret string) *ecs.Client {
	server := httptest.NewServer(plane)
	t.Cleanup(server.Close)
	return ecs.New(ecs.Options{
		Region: "eu-west-1", BaseEndpoint: &server.URL, HTTPClient: server.Client(), Retryer: aws.NopRetryer{},
		Credentials: credentials.NewStaticCredentialsProvider(accessKey, secret, ""),
	})
}

func TestTheSDKRunsListsDescribesAndStopsTasks(t *testing.T) {
	plane, ctx, cluster := checkingECS(), t.Context(), new("jobs")
	client := clientOf(t, plane, "EXAMPLE", "example")
	run := must(client.RunTask(ctx, &ecs.RunTaskInput{
		Cluster: cluster, TaskDefinition: new("web:7"), Count: new(int32(10)),
		CapacityProviderStrategy: []types.CapacityProviderStrategyItem{
			{CapacityProvider: new("FARGATE"), Base: 2, Weight: 1}, {CapacityProvider: new("FARGATE_SPOT"), Weight: 3},
		},
	}))
	must(client.RunTask(ctx, &ecs.RunTaskInput{TaskDefinition: new("web:7"), LaunchType: types.LaunchTypeEc2}))
	if got := plane.Launched(); len(run.Tasks) != 10 || got != (sample.Launches{Calls: 2, OnDemand: 4, Spot: 6, Other: 1}) {
		t.Fatalf("%d tasks, %+v", len(run.Tasks), got)
	}
	var arns, listed []string
	for _, task := range run.Tasks {
		arns = append(arns, *task.TaskArn)
	}
	if !strings.HasPrefix(arns[0], "arn:aws:ecs:eu-west-1:111122223333:task/jobs/") || run.Tasks[0].CreatedAt == nil {
		t.Errorf("task %s: %+v", arns[0], run.Tasks[0])
	}

	must(client.StopTask(ctx, &ecs.StopTaskInput{Cluster: run.Tasks[0].ClusterArn, Task: new(path.Base(arns[0]))}))
	for pages := ecs.NewListTasksPaginator(client, &ecs.ListTasksInput{Cluster: cluster, MaxResults: new(int32(4))}); pages.HasMorePages(); {
		listed = append(listed, must(pages.NextPage(ctx)).TaskArns...)
	}
	if !slices.Equal(listed, arns[1:]) {
		t.Errorf("listed %v, want %v", listed, arns[1:])
	}
	described := must(client.DescribeTasks(ctx, &ecs.DescribeTasksInput{Cluster: cluster, Tasks: []string{arns[0], "absent"}}))
	if len(described.Tasks) != 1 || *described.Tasks[0].LastStatus != "STOPPED" || len(described.Failures) != 1 {
		t.Errorf("described %+v", described)
	}
	names := must(client.ListClusters(ctx, nil)).ClusterArns
	clusters := must(client.DescribeClusters(ctx, &ecs.DescribeClustersInput{Clusters: names})).Clusters
	if len(clusters) != 2 || clusters[0].RunningTasksCount != 1 || *clusters[1].ClusterName != "jobs" || clusters[1].RunningTasksCount != 9 {
		t.Errorf("clusters %+v", clusters)
	}
	must(client.ListServices(ctx, nil))

	if plane.Reset(); plane.Launched().Tasks() != 0 || plane.Served() != 0 || len(must(client.ListTasks(ctx, nil)).TaskArns) != 0 {
		t.Error("Reset left something")
	}
}

func TestARefusedCallLaunchesNothing(t *testing.T) {
	for want, c := range map[string]struct {
		accessKey, secret string
		count             int32
	}{
		"UnrecognizedClientException": {"OTHER", "example", 1},
		"InvalidSignatureException":   {"EXAMPLE", "other", 1},
		"InvalidParameterException":   {"EXAMPLE", "example", 11},
	} {
		plane := checkingECS()
		_, err := clientOf(t, plane, c.accessKey, c.secret).RunTask(t.Context(), &ecs.RunTaskInput{TaskDefinition: new("web"), Count: &c.count})
		if got, ok := errors.AsType[smithy.APIError](err); !ok || got.ErrorCode() != want || plane.Launched() != (sample.Launches{}) || plane.Served() != 1 {
			t.Errorf("%v and %+v, want %s", err, plane.Launched(), want)
		}
	}
}

func TestOnlyTheLatestTasksAreKeptButAllAreCounted(t *testing.T) {
	plane := sample.NewECS(nil)
	ask(t, plane, "POST", "/", `{"startedBy":"`+strings.Repeat("x", 513)+`"}`, 400, "X-Amz-Target", "x.RunTask")
	var clients sync.WaitGroup
	for range 4 {
		clients.Go(func() {
			for range 260 {
				request := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(`{"count":10}`))
				request.Header.Set("X-Amz-Target", "x.RunTask")
				plane.ServeHTTP(httptest.NewRecorder(), request)
			}
		})
	}
	clients.Wait()
	kept := ask(t, plane, "POST", "/", "{}", 200, "X-Amz-Target", "x.DescribeClusters").Get("clusters.0.runningTasksCount").Int()
	if launched := plane.Launched().OnDemand; launched != 10_400 || kept != 10_000 {
		t.Errorf("launched %d and kept %d", launched, kept)
	}
}
