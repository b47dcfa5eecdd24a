package demo

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/tidwall/gjson"

	"weir/configs"
	"weir/userspace/policy"
	"weir/userspace/sample"
	"weir/userspace/sigv4"
)

const (
	tasksPerCall = 10
	askEvery     = 100 * time.Millisecond
	sustainFor   = 3 * time.Second

	onDemand = `"launchType":"FARGATE"`
	spot     = `"capacityProviderStrategy":[{"capacityProvider":"FARGATE_SPOT"}]`
)

// accessKey names the nth key. Each is an account, so that every attempt at the chapter finds full buckets.
func accessKey(n int) string { return fmt.Sprintf("DEMO%d", n) }

func (d *demo) startFargate(ctx context.Context) error {
	d.accessSecret = rand.Text()
	var credentials []byte
	for n := range attempts + 1 {
		credentials = fmt.Appendf(credentials, "[%s]\naws_access_key_id = %[1]s\naws_secret_access_key = %s\n", accessKey(n), d.accessSecret)
	}
	keys, err := sigv4.ParseKeys(credentials)
	if err != nil {
		return err
	}
	if _, err := d.write("fargate.credentials", credentials); err != nil {
		return err
	}
	preset, err := configs.Presets.ReadFile("fargate.yaml")
	if err != nil {
		return err
	}
	config, err := d.write("fargate.yaml", preset)
	if err != nil {
		return err
	}
	d.ecsAPI = sample.NewECS(&sigv4.Verifier{Keys: keys})
	upstream, err := d.site.serve(d.site.at(loopback, ecsAPIPort), d.ecsAPI)
	if err != nil {
		return err
	}
	d.fargate, err = d.startAgent(ctx, "fargate", config, policy.Run{Listen: d.site.at(d.site.edge, fargatePort), Upstream: upstream})
	return err
}

// runTask sends a RunTask call, signed by AWS's own SDK.
func (v *visitor) runTask(key aws.Credentials, capacity string) reply {
	body := fmt.Sprintf(`{"taskDefinition":"job","count":%d,%s}`, tasksPerCall, capacity)
	request, err := v.request("POST /", body, http.Header{
		"Content-Type": {"application/x-amz-json-1.1"}, "X-Amz-Target": {"AmazonEC2ContainerServiceV20141113.RunTask"},
	})
	if err == nil {
		err = v4.NewSigner().SignHTTP(v.ctx, key, request, fmt.Sprintf("%x", sha256.Sum256([]byte(body))), "ecs", "eu-west-1", time.Now())
	}
	return v.send(request, err)
}

func (r reply) tasks() int64 { return gjson.GetBytes(r.body, "tasks.#").Int() }

// exceptions is 1 if the reply is an AWS error of that kind.
func (r reply) exceptions(kind string) int64 {
	if r.status == http.StatusBadRequest && gjson.GetBytes(r.body, "__type").Str == kind {
		return 1
	}
	return 0
}

// refilled is how many launches the on-demand bucket regains in a span.
func (d *demo) refilled(in time.Duration) int64 {
	refill := d.fargate.terms("ondemand-launches").Refill
	return refill.Tokens * int64(in) / int64(refill.Per.Duration())
}

func (d *demo) fargateStory() string {
	return fmt.Sprintf("An AWS account may launch %d tasks at once, then %d a second; Spot has a bucket of its own. "+
		"A scheduler sends signed RunTask calls of %d tasks until it is refused, and keeps asking for %s.",
		d.fargate.terms("ondemand-launches").Max, d.refilled(time.Second), tasksPerCall, span(sustainFor))
}

func (d *demo) showFargate(ctx context.Context, found *findings) error {
	bucket, scheduler := d.fargate.terms("ondemand-launches").Max, d.newVisitor(ctx, d.fargate.url)
	d.accounts++
	key := aws.Credentials{AccessKeyID: accessKey(d.accounts), SecretAccessKey: d.accessSecret}
	d.ecsAPI.Reset()

	var atOnce int64
	var said reply
	began := time.Now()
	for atOnce <= 2*bucket {
		if said = scheduler.runTask(key, onDemand); said.tasks() == 0 {
			break
		}
		atOnce += said.tasks()
	}
	emptied := time.Now()
	found.between("tasks launched at once", atOnce, bucket, bucket+d.refilled(emptied.Sub(began)))
	found.exactly("call refused with ThrottlingException, which SDKs retry", said.exceptions("ThrottlingException"), 1)
	found.quote(said)
	onSpot := scheduler.runTask(key, spot).tasks()
	found.exactly("Spot tasks launched all the same", onSpot, tasksPerCall)

	// Ending on a refusal leaves less than one call's tasks in the bucket, as at the start.
	var later int64
	asked := emptied
	most := func() int64 { return bucket + d.refilled(time.Since(began)) - atOnce }
	for refused := false; scheduler.err == nil && later <= most() && time.Since(began) < patience && (!refused || asked.Sub(emptied) < sustainFor); {
		if err := pause(ctx, askEvery); err != nil {
			return err
		}
		asked = time.Now()
		tasks := scheduler.runTask(key, onDemand).tasks()
		later, refused = later+tasks, tasks == 0
	}
	found.between(fmt.Sprintf("more tasks launched in the next %.1f s", asked.Sub(emptied).Seconds()), later,
		d.refilled(asked.Sub(emptied))-tasksPerCall, most())
	// A bucket that had time to fill up has lost some of its refill.
	found.mustFit(began, time.Duration(bucket/d.refilled(time.Second))*time.Second)

	key.SecretAccessKey = "a guess"
	found.exactly("call with a wrong secret refused with InvalidSignatureException", scheduler.runTask(key, spot).exceptions("InvalidSignatureException"), 1)
	found.exactly("tasks reached the control plane, which checks signatures too", d.ecsAPI.Launched().Tasks(), atOnce+onSpot+later)
	return scheduler.err
}
