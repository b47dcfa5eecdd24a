// Package admin is the operators' API: what it answers, who may ask, and a client for the commands.
package admin

import (
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"weir/userspace/audit"
	"weir/userspace/clock"
	"weir/userspace/gate"
	"weir/userspace/guard"
	"weir/userspace/history"
	"weir/userspace/metrics"
)

// Agent is what the API needs of a running agent.
type Agent struct {
	Rules   func() *gate.Rules
	Now     func() clock.Instant
	Process func() Process
	Guard   func() (guard.Status, error)
	Metrics *metrics.Metrics
	Audit   *audit.Log
	History *history.Archive
	Log     *slog.Logger
	Token   Token // "" if there is no admin address
	// SurveyGap is the least time between two readings of all counters for the metrics and the dashboard.
	SurveyGap time.Duration
}

// Service answers operators. RunSurveys and RunTimeline must run beside it.
type Service struct {
	Agent
	changing sync.Mutex // keeps the audit log in the order of the changes
	surveys  surveys
	timeline timeline
}

// New returns the service of an agent.
func New(agent Agent) *Service {
	return &Service{Agent: agent, surveys: surveys{asked: make(chan struct{}, 1), done: make(chan struct{})}}
}

// refusal is an error of the caller's. Any other error is the agent's, and answered with 503.
type refusal struct {
	status int
	error
}

func invalid(format string, args ...any) error {
	return refusal{http.StatusBadRequest, fmt.Errorf(format, args...)}
}

func notFound(format string, args ...any) error {
	return refusal{http.StatusNotFound, fmt.Errorf(format, args...)}
}

// dateOf gives a steady time as the nearest second of wall time.
func dateOf(now clock.Instant, steady clock.Micros) time.Time {
	return now.Add(steady - now.Steady).Time().Round(time.Second)
}

// ranking keeps the first most items in an order, or all of them if most is 0, in memory of that size.
type ranking[T any] struct {
	most    int
	compare func(a, b T) int
	items   []T
	cut     bool // items[most-1] is the last that can still be among the first
}

func (r *ranking[T]) add(item T) {
	if r.cut && r.compare(item, r.items[r.most-1]) >= 0 {
		return
	}
	if r.items = append(r.items, item); len(r.items) == 2*r.most {
		r.items, r.cut = r.sorted(), true
	}
}

func (r *ranking[T]) sorted() []T {
	slices.SortFunc(r.items, r.compare)
	switch {
	case r.items == nil:
		return []T{}
	case r.most > 0 && len(r.items) > r.most:
		return r.items[:r.most]
	}
	return r.items
}
