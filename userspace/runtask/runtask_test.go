package runtask_test

import (
	"strings"
	"testing"

	"weir/userspace/runtask"
)

var defaults = map[string]runtask.Strategy{
	"cheap": {{Name: "FARGATE_SPOT"}},
	"mixed": {{Name: "FARGATE", Base: 1, Weight: 1}, {Name: "FARGATE_SPOT", Weight: 2}},
	"metal": {{Name: "asg"}},
}

// body expands the shorthand of these tests.
var body = strings.NewReplacer(
	"STRATEGY", `"capacityProviderStrategy"`, "ONDEMAND", `"capacityProvider":"FARGATE"`, "SPOTTED", `"capacityProvider":"FARGATE_SPOT"`,
	"HUGE", "9223372036854775807",
).Replace

// Calls, on-demand launches and Spot launches.
var priced = map[string][3]int64{
	`{}`:                                    {1, 1, 0},
	` {"launchType":"FARGATE","count":10} `: {1, 10, 0},
	`{"count":null,"launchType":null,STRATEGY:null,"cluster":null}`:                                   {1, 1, 0},
	`{"launchType":"FARGATE",STRATEGY:[ ]}`:                                                           {1, 1, 0},
	`{"launchType":"EC2","count":4}`:                                                                  {},
	`{"launchType":"MANAGED_INSTANCES"}`:                                                              {},
	`{"overrides":{"count":9,"launchType":"EC2"},"tags":[{"count":1}]}`:                               {1, 1, 0},
	`{"COUNT":3,"launch\u0054ype":"\u0046ARGATE"}`:                                                    {1, 3, 0},
	`{"launchType":" fargate\u0000","count":2}`:                                                       {1, 2, 0},
	`{"launchType":"","count":2}`:                                                                     {1, 2, 0},
	`{"launchType":"1","count":2}`:                                                                    {1, 2, 0},
	`{"LaunchType":"EC2","count":2}`:                                                                  {1, 2, 0},
	`{"Cluster":"metal","count":2}`:                                                                   {1, 2, 0},
	`{"launchType":"EC2","Count":2}`:                                                                  {},
	`{"count":7,STRATEGY:[{SPOTTED}]}`:                                                                {1, 0, 7},
	`{"count":7,STRATEGY:[{"CAPACITYPROVIDER":"fargate-spot"}]}`:                                      {1, 0, 7},
	`{STRATEGY:[{"capacityProvider":"arn:aws:ecs:r:1:capacity-provider/FARGATE"}]}`:                   {1, 1, 0},
	`{"count":7,STRATEGY:[{"capacityProvider":"not-fargate"}]}`:                                       {},
	`{"count":10,STRATEGY:[{ONDEMAND,"base":2,"weight":1},{SPOTTED,"weight":3}]}`:                     {1, 4, 6},
	`{"count":3,STRATEGY:[{ONDEMAND,"weight":1},{SPOTTED,"weight":1}]}`:                               {1, 2, 1},
	`{"count":3,STRATEGY:[{SPOTTED,"weight":1},{ONDEMAND,"weight":1}]}`:                               {1, 1, 2},
	`{"count":3,STRATEGY:[{ONDEMAND,"weight":1},{SPOTTED,"base":HUGE}]}`:                              {1, 0, 3},
	`{"count":4,STRATEGY:[{"capacityProvider":"asg","weight":3},{SPOTTED,"weight":1}]}`:               {1, 0, 1},
	`{"count":9,STRATEGY:[{ONDEMAND,"weight":HUGE},{SPOTTED,"weight":HUGE},{SPOTTED,"weight":HUGE}]}`: {1, 3, 6},
	`{"count":5,"cluster":"cheap"}`:                                                                   {1, 0, 5},
	`{"count":5,"cluster":"cheap","launchType":"FARGATE"}`:                                            {1, 5, 0},
	`{"count":10,"cluster":"arn:aws:ecs:us-east-1:111122223333:cluster/mixed"}`:                       {1, 4, 6},
	`{"count":5,"cluster":"metal"}`:                                                                   {},
	`{"count":9,"CapacityProviderStrategy":[{ONDEMAND},{"capacityProvider":"asg","weight":1}]}`:       {1, 9, 0},
	`{"count":9,"CapacityProviderStrategy":[{SPOTTED}]}`:                                              {1, 0, 9},
	`{"count":5,"cluster":"other"}`:                                                                   {1, 5, 0},
}

var refused = map[string]string{
	``: "JSON object", `[]`: "JSON object", `null`: "JSON object", `{"count":1}{}`: "JSON object", `{"count":1,}`: "JSON object",
	`{"count":0}`: "1 to 10", `{"count":11}`: "1 to 10", `{"count":-1}`: "1 to 10", `{"count":1.5}`: "1 to 10", `{"count":"2"}`: "1 to 10",
	`{"count":1e1}`: "1 to 10", `{"count":18446744073709551617}`: "1 to 10", `{"count":11,"launchType":"EC2"}`: "1 to 10",
	`{"count":1,"Count":10}`:                        "count is given twice",
	`{"count":null,"\u0063ount":10}`:                "count is given twice",
	`{"cluster":"metal","cluſter":"cheap"}`:         "cluster is given twice",
	`{"launchType":"EC2","launchtype":"FARGATE"}`:   "launchType is given twice",
	`{STRATEGY:[{ONDEMAND,"weight":1,"WEIGHT":2}]}`: "weight is given twice",
	`{"launchType":1}`:                              "must be a string",
	`{"launchType":["FARGATE"]}`:                    "must be a string",
	`{"cluster":7}`:                                 "must be a string",
	`{"launchType":"FARGATE",STRATEGY:[{SPOTTED}]}`: "not both",
	`{STRATEGY:{SPOTTED}}`:                          "list of objects",
	`{STRATEGY:[null]}`:                             "list of objects",
	`{STRATEGY:[{"weight":1}]}`:                     "name its provider",
	`{STRATEGY:[{ONDEMAND,"base":-1}]}`:             "0 or more",
	`{STRATEGY:[{ONDEMAND,"weight":-1}]}`:           "0 or more",
	`{STRATEGY:[{ONDEMAND,"weight":HUGE0}]}`:        "0 or more",
	`{STRATEGY:[{ONDEMAND,"base":1},{SPOTTED}]}`:    "weight above 0",
}

func TestPrice(t *testing.T) {
	for text, want := range priced {
		got, err := runtask.Price([]byte(body(text)), defaults)
		if err != nil || [3]int64{got.Calls, got.OnDemand, got.Spot} != want {
			t.Errorf("%s costs %+v, %v; want %v", text, got, err, want)
		}
	}
}

func TestAnInvalidCallCostsOneCallAndSaysWhy(t *testing.T) {
	check := func(text, want string) {
		got, err := runtask.Price([]byte(text), defaults)
		if got != (runtask.Cost{Calls: 1}) || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80s costs %+v, %v; want an error with %q", text, got, err, want)
		}
	}
	for text, want := range refused {
		check(body(text), want)
	}
	check(`{"a":`+strings.Repeat("[", 400_000)+strings.Repeat("]", 400_000)+`}`, "JSON object")
	check("{}"+strings.Repeat(" ", runtask.MaxBody-1), "1 MiB")
	if _, err := runtask.Price([]byte("{}"+strings.Repeat(" ", runtask.MaxBody-2)), nil); err != nil {
		t.Errorf("a body of exactly MaxBody: %v", err)
	}
}

func TestNoClusterMeansTheDefaultOne(t *testing.T) {
	got, err := runtask.Price([]byte(`{"count":2}`), map[string]runtask.Strategy{"default": defaults["cheap"]})
	if err != nil || got != (runtask.Cost{Calls: 1, Spot: 2}) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestIsRunTask(t *testing.T) {
	for target, want := range map[string]bool{
		"AmazonEC2ContainerServiceV20141113.RunTask": true, "a.b.runtask ": true, "RunTask": true,
		"": false, "RunTask.": false, "RunTask.StartTask": false, "a.RunTasks": false,
	} {
		if runtask.IsRunTask(target) != want {
			t.Errorf("IsRunTask(%q) is not %t", target, want)
		}
	}
}

var ordinary = []byte(body(`{"cluster":"mixed","count":10,"taskDefinition":"web:7",` +
	`"networkConfiguration":{"awsvpcConfiguration":{"subnets":["subnet-1","subnet-2"]}},` +
	`STRATEGY:[{ONDEMAND,"base":2,"weight":1},{SPOTTED,"weight":3}]}`))

func TestAnOrdinaryCallAllocatesNothing(t *testing.T) {
	// The race detector empties pools at random, so the best run counts.
	for range 100 {
		if testing.AllocsPerRun(1, func() { _, _ = runtask.Price(ordinary, defaults) }) == 0 {
			return
		}
	}
	t.Error("Price allocates")
}

func BenchmarkPrice(b *testing.B) {
	for b.Loop() {
		if _, err := runtask.Price(ordinary, defaults); err != nil {
			b.Fatal(err)
		}
	}
}
