// Package report sums a replay up: who would have been refused, by what and when, and how near each tenant came to
// each limit. It shows names and addresses, and never a path, a query or a body.
package report

import (
	"time"

	"weir/userspace/engine"
	"weir/userspace/limit"
)

// Report is the outcome of a replay. Its JSON is `weir replay --output json`.
type Report struct {
	Files    []string  `json:"files"`
	Requests int64     `json:"requests"`
	From     time.Time `json:"from,omitzero"`
	To       time.Time `json:"to,omitzero"`
	Policies []Policy  `json:"policies"`
	// Changes compares the second policy with the first.
	Changes *Changes `json:"changes,omitempty"`
	// Logged is how many requests came with the verdict that weir gave, and Differ to how many of those the first
	// policy gives another.
	Logged int64    `json:"logged,omitempty"`
	Differ int64    `json:"differ_from_logged"`
	Notes  []string `json:"notes"`

	timeline timeline
}

// Policy is what one policy made of the requests. Refused includes those that shadow mode would let through.
type Policy struct {
	Name     string        `json:"name"`
	Allowed  int64         `json:"allowed"`
	Refused  int64         `json:"refused"`
	Causes   []CauseCount  `json:"causes"`
	Refusals List[Refusal] `json:"refusals"`
	Limits   []Limit       `json:"limits"`

	allowed series
}

// List is the first rows of a longer one.
type List[T any] struct {
	Rows []T `json:"rows"`
	More int `json:"more"`
}

// Cause is why requests were refused.
type Cause struct {
	Verdict engine.Verdict `json:"verdict"`
	Limit   string         `json:"limit,omitempty"`
	Shadow  bool           `json:"shadow,omitempty"`
}

func (c Cause) String() string {
	text := c.Verdict.String()
	if c.Limit != "" {
		text += " " + c.Limit
	}
	if c.Shadow {
		text += " (shadow)"
	}
	return text
}

// CauseCount is one cause over the whole replay.
type CauseCount struct {
	Cause
	Requests int64 `json:"requests"`

	refused series
}

// Who is a tenant, an address, or whatever else a limit is keyed by.
type Who struct {
	Org        string `json:"org,omitempty"`
	Project    string `json:"project,omitempty"`
	Capability string `json:"capability,omitempty"`
	Region     string `json:"region,omitempty"`
	Address    string `json:"address,omitempty"`
}

func whoOf(key *limit.Key) Who {
	return Who{Org: key.Org.String(), Project: key.Project.String(), Capability: key.Capability, Region: key.Region, Address: key.Address.String()}
}

func (w Who) String() string {
	text := w.Org
	if w.Project != "" && w.Project != w.Org {
		text += " / " + w.Project
	}
	for _, part := range [...]string{w.Capability, w.Region, w.Address} {
		if part != "" && text != "" {
			text += ", "
		}
		text += part
	}
	if text == "" {
		return "everyone"
	}
	return text
}

// Refusal is one party's refusals for one cause. File and Line are where the first is.
type Refusal struct {
	Who
	Cause
	Requests int64     `json:"requests"`
	First    time.Time `json:"first"`
	Last     time.Time `json:"last"`
	File     string    `json:"file"`
	Line     int64     `json:"line"`
}

// Limit is a limit or a threshold, with those who came nearest to it.
type Limit struct {
	Name  string     `json:"name"`
	Shape string     `json:"shape"`
	Peaks List[Peak] `json:"peaks"`
}

// Peak is the most that one counter reached in any one period or window.
type Peak struct {
	Who
	// Asked counts refused requests too: it is the least max that admits them all.
	Asked int64     `json:"asked"`
	Used  int64     `json:"used"`
	Max   *int64    `json:"max"` // null if unlimited
	At    time.Time `json:"at"`
}

// Changes are the requests that two policies treat differently.
type Changes struct {
	NewlyRefused int64 `json:"newly_refused"`
	NewlyAllowed int64 `json:"newly_allowed"`
	// Refused is by the second policy alone, and Allowed has the first's cause for those that the second allows.
	Refused List[Refusal] `json:"refused"`
	Allowed List[Refusal] `json:"allowed"`
}
