package admin

import (
	"cmp"
	"context"
	"strings"
	"time"

	"weir/userspace/clock"
	"weir/userspace/engine"
	"weir/userspace/history"
	"weir/userspace/limit"
	"weir/userspace/policy"
)

// Usage is one counter.
type Usage struct {
	history.Key
	Used     int64     `json:"used"`
	Max      *int64    `json:"max"` // nil if unlimited
	ResetsAt time.Time `json:"resets_at"`
}

// Share is how much of the limit is used: 1 or more when nothing is left, and 0 if it is unlimited.
func (u *Usage) Share() float64 {
	if u.Max == nil {
		return 0
	}
	return share(u.Used, *u.Max)
}

func share(used, most int64) float64 {
	switch most {
	case limit.Unlimited:
		return 0
	case 0:
		return 1
	}
	return float64(used) / float64(most)
}

func usageOf(now clock.Instant, key *limit.Key, used, most int64, reset clock.Micros) Usage {
	// Rounded up, as a client that comes back at that second must find room.
	resets := now.Add(reset + clock.Second - 1).Time().Truncate(time.Second)
	row := Usage{Key: history.KeyOf(key), Used: used, ResetsAt: resets}
	if most != limit.Unlimited {
		row.Max = new(most)
	}
	return row
}

func fullestFirst(a, b Usage) int {
	if order := cmp.Or(cmp.Compare(b.Share(), a.Share()), cmp.Compare(b.Used, a.Used)); order != 0 {
		return order
	}
	return a.Compare(&b.Key)
}

// Selection picks counters. Its zero value picks all.
type Selection struct {
	Tenant
	Limit string `json:"limit,omitempty"`
	Find  string `json:"find,omitempty"` // part of an organization, a project or an address, in any letter case
}

// resolve spells the selection as counters do.
func (s *Selection) resolve(rules *policy.Policy) error {
	if s.Limit != "" {
		of, err := rules.FindLimit(s.Limit)
		if err != nil {
			return invalid("%w", err)
		}
		s.Limit = of.Name
	}
	s.Find = strings.ToLower(strings.TrimSpace(s.Find))
	return s.Tenant.resolve(rules)
}

// picks also takes an organization's own counters for a project, since they refuse its requests too.
func (s *Selection) picks(key *history.Key) bool {
	has := func(name string) bool { return strings.Contains(strings.ToLower(name), s.Find) }
	return (s.Limit == "" || key.Limit == s.Limit) &&
		(s.Org == "" || key.Org == s.Org) &&
		(s.Project == "" || key.Project == "" || key.Project == s.Project) &&
		(s.Find == "" || has(key.Org) || has(key.Project) || has(key.Address))
}

// usage returns the counters in use, fullest first: all of them, or the top ones.
func (s *Service) usage(ctx context.Context, selection Selection, top int) ([]Usage, error) {
	rules, now := s.Rules(), s.Now()
	if err := selection.resolve(rules.Policy); err != nil {
		return nil, err
	}
	var org *limit.Name
	if selection.Org != "" {
		org = new(limit.ParseName(selection.Org))
	}
	fullest := ranking[Usage]{most: top, compare: fullestFirst}
	err := rules.Usage(now, org, func(counter engine.Usage) bool {
		if row := usageOf(now, &counter.Key, counter.Used, counter.Terms.Max, counter.Reset); row.Used > 0 && selection.picks(&row.Key) {
			fullest.add(row)
		}
		return ctx.Err() == nil
	})
	return fullest.sorted(), cmp.Or(err, ctx.Err())
}

func (s *Service) history(ctx context.Context, selection Selection, days int, yield func(history.Row) bool) error {
	if days < 1 || days > history.Days {
		return invalid("days must be from 1 to %d", history.Days)
	}
	rules, limitName := s.Rules().Policy, selection.Limit
	if _, unknown := rules.FindLimit(limitName); unknown != nil {
		selection.Limit = "" // it may have been in an earlier policy
	}
	if err := selection.resolve(rules); err != nil {
		return err
	}
	selection.Limit = cmp.Or(selection.Limit, limitName)
	return s.History.Rows(ctx, days, selection.picks, yield)
}
