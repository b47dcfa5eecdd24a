package fargate_test

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"github.com/aws/aws-sdk-go-v2/service/ecs/types"

	"weir/cmd/weir/weirtest"
	"weir/userspace/sample"
)

func TestAnAccountLaunchesAHundredTasksAtOnceAndSpotIsUnaffected(t *testing.T) {
	e := startEdge(t, "fargate.yaml", account+stillBuckets)
	var launched atomic.Int64
	var calls sync.WaitGroup
	for i := range 14 {
		calls.Go(func() { launched.Add(int64(launch(t, e.sdk([]string{"CI", "CONSOLE"}[i%2]), onDemand(10)))) })
	}
	calls.Wait()
	if launched.Load() != 100 {
		t.Errorf("%d tasks were launched, want 100", launched.Load())
	}
	// The four refused calls took call tokens too, which leaves six.
	wantLaunches(t, e.sdk("CI"), onSpot(10), 60)
	if got, want := e.plane.Launched(), (sample.Launches{Calls: 16, OnDemand: 100, Spot: 60}); got != want {
		t.Errorf("the control plane launched %+v, want %+v", got, want)
	}

	wantLaunches(t, e.sdk("CI", inRegion("us-east-1")), onSpot(10), 100)
	if launch(t, e.sdk("UNLISTED"), onDemand(10)) != 10 {
		t.Error("another account was throttled")
	}
	if launch(t, e.sdk("CI"), &ecs.RunTaskInput{TaskDefinition: new("job"), LaunchType: types.LaunchTypeEc2}) != 1 {
		t.Error("an EC2 launch was throttled")
	}
}

func TestTwentyTasksASecondAreSustained(t *testing.T) {
	e := startEdge(t, "fargate.yaml", "")
	// A bucket that fills up during a stall loses refill, so such a run proves nothing and another region is tried.
	for _, name := range []string{"eu-west-1", "eu-west-2", "eu-west-3", "us-east-1", "us-east-2", "us-west-1"} {
		client, began := e.sdk("CI", inRegion(name)), time.Now()
		total, stalled := launch(t, client, onDemand(10)), false
		first, lastRefusal := time.Now(), began
		for lastRefusal.Sub(first) < 4*time.Second && !stalled {
			asked := time.Now()
			started := launch(t, client, onDemand(10))
			total, stalled = total+started, time.Since(lastRefusal) > 4*time.Second
			if started == 0 {
				lastRefusal = asked
				time.Sleep(200 * time.Millisecond) // stay within 20 calls a second
			}
		}
		least, most := 100+20*lastRefusal.Sub(first).Seconds()-10, 100+20*time.Since(began).Seconds()
		if float64(total) > most || !stalled && float64(total) < least {
			t.Fatalf("%d tasks were launched, want %.1f to %.1f", total, least, most)
		}
		if !stalled {
			t.Logf("%d tasks in %.2f s", total, lastRefusal.Sub(first).Seconds())
			return
		}
	}
	t.Fatal("no run was refused every four seconds")
}

func TestTheSDKRetriesAThrottlingExceptionToSuccess(t *testing.T) {
	e := startEdge(t, "fargate.yaml", account+stillBuckets)
	wantLaunches(t, e.sdk("CI"), onDemand(10), 100)
	patient := e.sdk("CI", func(o *ecs.Options) {
		o.Retryer = retry.NewStandard(func(o *retry.StandardOptions) {
			o.MaxAttempts, o.MaxBackoff, o.RateLimiter = 10_000, 100*time.Millisecond, ratelimit.None
		})
	})
	var output *ecs.RunTaskOutput
	done := make(chan error, 1)
	go func() {
		var err error
		output, err = patient.RunTask(t.Context(), onDemand(10))
		done <- err
	}()
	weirtest.Eventually(t, "the call is throttled", func() bool { return e.Metric("weir_requests_total", `verdict="throttle"`) >= 2 })
	e.change(account)
	if err := <-done; err != nil {
		t.Fatal(err)
	}
	attempts, _ := retry.GetAttemptResults(output.ResultMetadata)
	if len(output.Tasks) != 10 || code(attempts.Results[0].Err) != "ThrottlingException" || e.plane.Launched().OnDemand != 110 {
		t.Errorf("%d tasks after %+v; the control plane launched %+v", len(output.Tasks), attempts, e.plane.Launched())
	}
}

func TestAClustersDefaultStrategyIsCharged(t *testing.T) {
	e := startEdge(t, "fargate.yaml", account+stillBuckets+"ecs: {clusters: {batch: {default_strategy: [{provider: FARGATE_SPOT}]}}}\n")
	wantLaunches(t, e.sdk("CI"), &ecs.RunTaskInput{
		TaskDefinition: new("job"), Count: new(int32(10)), Cluster: new("arn:aws:ecs:eu-west-1:111122223333:cluster/batch"),
	}, 100)
	if spot, other := launch(t, e.sdk("CI"), onSpot(1)), launch(t, e.sdk("CI"), onDemand(10)); spot != 0 || other != 10 {
		t.Errorf("then %d Spot and %d on-demand tasks were launched, want 0 and 10", spot, other)
	}
}

func TestABadCountIsInvalidAndLaunchesNothing(t *testing.T) {
	e := startEdge(t, "fargate.yaml", account+stillBuckets)
	for _, count := range []int32{0, -1, 11} {
		if _, err := e.sdk("CI").RunTask(t.Context(), onDemand(count)); code(err) != "InvalidParameterException" {
			t.Errorf("count %d: %v", count, err)
		}
	}
	if e.plane.Served() != 0 {
		t.Error("an invalid call reached the control plane")
	}
	wantLaunches(t, e.sdk("CI"), onDemand(10), 100)
}

func TestTheECSPresetThrottlesOtherActions(t *testing.T) {
	e := startEdge(t, "ecs.yaml", account+stillBuckets+"      cluster-read: {refill: 1/24h}\n")
	for call := 1; call <= 51; call++ {
		if _, err := e.sdk("CI").ListClusters(t.Context(), nil); (code(err) == "ThrottlingException") != (call == 51) {
			t.Fatalf("call %d: %v", call, err)
		}
	}
	if _, err := e.sdk("CI").DescribeClusters(t.Context(), nil); code(err) != "ThrottlingException" {
		t.Errorf("an action of the same bucket: %v", err)
	}
	wantLaunches(t, e.sdk("CI"), onDemand(10), 100)
}
