package replay_test

import (
	"fmt"
	"strings"
	"testing"
)

const (
	onDemandEmpty = "throttle 400 ondemand-launches 1"
	callsEmpty    = "throttle 400 runtask-calls 1"
	spotOnly      = `"capacityProviderStrategy":[{"capacityProvider":"FARGATE_SPOT"}]`
	pod           = `"client":"build","region":"us-west-2","pod":true`
)

func runTask(members string) string {
	return fmt.Sprintf(`"client":"build","region":"us-west-2","path":"/","headers":{"x-amz-target":"AmazonEC2ContainerServiceV20141113.RunTask"},"body":%q`, "{"+members+"}")
}

func TestFargate(t *testing.T) {
	accounts := withTenants(`{"210987654321": {projects: {all: {clients: [build, deploy]}}}, "123456789012": {plan: eks-only, projects: {all: {clients: [eks]}}}}`)
	ten, spot := runTask(`"launchType":"FARGATE","count":10`), runTask(spotOnly)
	// 3 on Spot by base, then 7 by weights of 5 and 2: 8 on Spot and 2 on demand.
	mixed := runTask(`"count":10,"capacityProviderStrategy":[{"capacityProvider":"FARGATE_SPOT","base":3,"weight":5},{"capacityProvider":"FARGATE","weight":2}]`)
	as := func(client, line string) string { return strings.Replace(line, "build", client, 1) }
	for name, steps := range map[string][]step{
		"a burst of 100 tasks, then 20 a second": {
			many(10, 0, 0, "allow", ten), one(500*ms-tick, onDemandEmpty, ten),
			many(300, 500*ms, 500*ms, "allow", ten), one(150*second, onDemandEmpty, runTask("")),
		},
		"20 calls at once, and other launch types are free": {
			many(20, 0, 0, "allow", runTask(`"count":2`)), one(0, callsEmpty, spot),
			many(30, 0, 0, "allow", runTask(`"launchType":"EXTERNAL"`)), one(50*ms, "allow", spot),
		},
		"a bucket is one account's, region's and capacity's": {
			many(10, 0, 0, "allow", ten, as("deploy", ten)), one(0, onDemandEmpty, as("deploy", ten)), one(0, onDemandEmpty, pod),
			many(9, 0, 0, "allow", runTask(`"count":10,`+spotOnly)),
			many(10, 0, 0, "allow", strings.Replace(ten, "us-west-2", "ap-south-1", 1)), many(10, 0, 0, "allow", as("stranger", ten)),
		},
		"refused and invalid calls take a call token": {
			many(4, 0, 0, "invalid 400", runTask(`"count":0`), runTask(`"count":1,"Count":1`)),
			many(10, 0, 0, "allow", ten), many(6, 0, 0, onDemandEmpty, ten), one(0, callsEmpty, spot),
		},
		"a strategy's shares are admitted together or not at all": {
			many(12, 0, 0, "allow", mixed), one(0, "throttle 400 spot-launches 1", mixed),
			many(100-12*2, 0, 0, "allow", pod), one(0, onDemandEmpty, pod),
		},
		"the plan for pods alone": {
			many(20, 0, 0, "allow", as("eks", pod)), one(0, onDemandEmpty, as("eks", pod)),
			many(60, 50*ms, 50*ms, "allow", as("eks", pod)),
			many(20, 9*hour, 0, "allow", as("eks", pod), `"org":"123456789012","region":"us-west-2","pod":true`), one(9*hour, onDemandEmpty, as("eks", pod)),
		},
		"a server's log has no body, so a call is one task": {
			many(20, 0, 0, "allow", strings.Replace(ten, `"body"`, `"status":200,"other"`, 1)), many(80, 0, 0, "allow", pod), one(0, onDemandEmpty, pod),
		},
	} {
		t.Run(name, func(t *testing.T) { play(t, preset("fargate", accounts...), steps...) })
	}
}
