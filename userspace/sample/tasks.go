package sample

import (
	"cmp"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"weir/userspace/runtask"
)

const (
	account = "111122223333"

	// Together these bound the memory that tasks take.
	keptTasks = 10_000
	maxName   = 512

	maxPage = 100
)

var actions = map[string]func(*ECS, call) (object, *exception){
	"RunTask":          (*ECS).runTask,
	"ListTasks":        (*ECS).listTasks,
	"DescribeTasks":    (*ECS).describeTasks,
	"StopTask":         (*ECS).stopTask,
	"ListClusters":     (*ECS).listClusters,
	"DescribeClusters": (*ECS).describeClusters,
}

// A call has the members of every action's input.
type call struct {
	region string
	body   []byte

	Cluster, TaskDefinition, LaunchType, StartedBy string
	Task, DesiredStatus, NextToken                 string
	Count, MaxResults                              int64
	Tasks, Clusters                                []string
	CapacityProviderStrategy                       []struct{ CapacityProvider string }
}

// arn takes a resource's name or its ARN.
func (c call) arn(kind, name string) string {
	return "arn:aws:ecs:" + c.region + ":" + account + ":" + kind + "/" + path.Base(name)
}

func (c call) clusterARN() string { return c.arn("cluster", cmp.Or(c.Cluster, "default")) }

type task struct {
	serial int64

	TaskARN           string `json:"taskArn"`
	ClusterARN        string `json:"clusterArn"`
	TaskDefinitionARN string `json:"taskDefinitionArn"`
	LaunchType        string `json:"launchType"`
	CapacityProvider  string `json:"capacityProviderName,omitempty"`
	StartedBy         string `json:"startedBy,omitempty"`
	LastStatus        string `json:"lastStatus"`
	DesiredStatus     string `json:"desiredStatus"`
	CreatedAt         int64  `json:"createdAt"`
	StoppedAt         int64  `json:"stoppedAt,omitempty"`
}

func (e *ECS) runTask(c call) (object, *exception) {
	cost, err := runtask.Price(c.body, nil)
	if err != nil {
		return nil, invalidParameter(err.Error())
	}
	var onDemandProvider, otherProvider string
	for _, entry := range c.CapacityProviderStrategy {
		onDemandProvider = "FARGATE"
		if !strings.HasPrefix(entry.CapacityProvider, "FARGATE") {
			otherProvider = entry.CapacityProvider
		}
	}
	if max(len(c.Cluster), len(c.TaskDefinition), len(c.LaunchType), len(c.StartedBy), len(otherProvider)) > maxName {
		return nil, invalidParameter("A name is longer than " + strconv.Itoa(maxName) + " bytes.")
	}
	var started []task
	start := func(count int64, tally *int64, launchType, provider string) {
		for range count {
			*tally++
			id := strings.ReplaceAll(uuid.NewString(), "-", "")
			t := task{
				serial:  e.launched.Tasks(),
				TaskARN: c.arn("task", c.clusterARN()) + "/" + id, ClusterARN: c.clusterARN(),
				TaskDefinitionARN: c.arn("task-definition", cmp.Or(c.TaskDefinition, "sample:1")),
				LaunchType:        launchType, CapacityProvider: provider, StartedBy: c.StartedBy,
				LastStatus: "RUNNING", DesiredStatus: "RUNNING", CreatedAt: time.Now().Unix(),
			}
			started, e.tasks = append(started, t), append(e.tasks, &t)
		}
	}
	e.launched.Calls++
	count := max(c.Count, 1)
	onDemand := min(cost.OnDemand, count-cost.Spot) // a body with two readings is priced for both
	start(onDemand, &e.launched.OnDemand, "FARGATE", onDemandProvider)
	start(cost.Spot, &e.launched.Spot, "FARGATE", "FARGATE_SPOT")
	start(count-onDemand-cost.Spot, &e.launched.Other, cmp.Or(c.LaunchType, "EC2"), otherProvider)
	e.tasks = e.tasks[max(len(e.tasks)-keptTasks, 0):]
	return object{"tasks": started, "failures": []object{}}, nil
}

func (e *ECS) listTasks(c call) (object, *exception) {
	after, err := strconv.ParseInt(cmp.Or(c.NextToken, "0"), 10, 64)
	if err != nil || c.MaxResults < 0 || c.MaxResults > maxPage {
		return nil, invalidParameter("nextToken must come from an earlier reply, and maxResults be from 1 to 100.")
	}
	cluster, arns := c.clusterARN(), []string{}
	for _, t := range e.tasks {
		if t.serial <= after || t.ClusterARN != cluster || t.DesiredStatus != cmp.Or(c.DesiredStatus, "RUNNING") ||
			t.StartedBy != cmp.Or(c.StartedBy, t.StartedBy) || t.LaunchType != cmp.Or(c.LaunchType, t.LaunchType) {
			continue
		}
		if int64(len(arns)) == cmp.Or(c.MaxResults, maxPage) {
			return object{"taskArns": arns, "nextToken": strconv.FormatInt(after, 10)}, nil
		}
		arns, after = append(arns, t.TaskARN), t.serial
	}
	return object{"taskArns": arns}, nil
}

// find takes a task's id or its ARN.
func (e *ECS) find(c call, name string) *task {
	arn := c.arn("task", c.clusterARN()) + "/" + path.Base(name)
	for _, t := range slices.Backward(e.tasks) {
		if t.TaskARN == arn {
			return t
		}
	}
	return nil
}

func (e *ECS) describeTasks(c call) (object, *exception) {
	if len(c.Tasks) == 0 || len(c.Tasks) > maxPage {
		return nil, invalidParameter("tasks must name from 1 to 100 tasks.")
	}
	tasks, failures := []task{}, []object{}
	for _, name := range c.Tasks {
		if t := e.find(c, name); t != nil {
			tasks = append(tasks, *t)
		} else {
			failures = append(failures, object{"arn": name, "reason": "MISSING"})
		}
	}
	return object{"tasks": tasks, "failures": failures}, nil
}

func (e *ECS) stopTask(c call) (object, *exception) {
	t := e.find(c, c.Task)
	if t == nil {
		return nil, invalidParameter("The referenced task was not found.")
	}
	t.LastStatus, t.DesiredStatus, t.StoppedAt = "STOPPED", "STOPPED", cmp.Or(t.StoppedAt, time.Now().Unix())
	return object{"task": *t}, nil
}

func (e *ECS) listClusters(c call) (object, *exception) {
	arns := []string{c.arn("cluster", "default")}
	inRegion := strings.TrimSuffix(arns[0], "default")
	for _, t := range e.tasks {
		if strings.HasPrefix(t.ClusterARN, inRegion) {
			arns = append(arns, t.ClusterARN)
		}
	}
	slices.Sort(arns)
	return object{"clusterArns": slices.Compact(arns)}, nil
}

func (e *ECS) describeClusters(c call) (object, *exception) {
	if len(c.Clusters) > maxPage {
		return nil, invalidParameter("clusters must name at most 100 clusters.")
	}
	if len(c.Clusters) == 0 {
		c.Clusters = []string{"default"}
	}
	running := map[string]int{}
	for _, t := range e.tasks {
		if t.LastStatus == "RUNNING" {
			running[t.ClusterARN]++
		}
	}
	var clusters []object
	for _, name := range c.Clusters {
		arn := c.arn("cluster", name)
		clusters = append(clusters, object{
			"clusterArn": arn, "clusterName": path.Base(name), "status": "ACTIVE",
			"runningTasksCount": running[arn], "capacityProviders": []string{"FARGATE", "FARGATE_SPOT"},
		})
	}
	return object{"clusters": clusters, "failures": []object{}}, nil
}
