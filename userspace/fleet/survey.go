package fleet

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"weir/userspace/clock"
	"weir/userspace/policy"
)

// Survey is what a store says of itself.
type Survey struct {
	Server    string // such as "valkey 8.1.0"
	Mode      string
	Primaries int
	Nodes     int64 // of the fleet, seen lately
	Warnings  []string
}

// survey reads the settings of every primary.
func (l *link) survey(patience time.Duration, shards []string) (Survey, error) {
	survey := Survey{Server: "unknown", Mode: string(l.client.Mode()), Primaries: len(shards), Warnings: []string{}}
	warn := func(text string) {
		if !slices.Contains(survey.Warnings, text) {
			survey.Warnings = append(survey.Warnings, text)
		}
	}
	for _, shard := range shards {
		result, err := l.do(patience, l.client.B().Info().Build().SetSlot(shard))
		if l.ctx.Err() != nil {
			return survey, context.Cause(l.ctx)
		} else if err != nil {
			warn("the store denies INFO, so weir cannot check its persistence and eviction, or notice that a failover lost writes")
			continue
		}
		text, _ := result.ToString()
		info := map[string]string{}
		for line := range strings.Lines(text) {
			name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
			info[name] = value
		}
		survey.Server = cmp.Or(info["server_name"], "redis") + " " + cmp.Or(info["valkey_version"], info["redis_version"])
		if info["aof_enabled"] == "0" {
			warn("the store has no persistence beyond snapshots, so a restart loses usage: set appendonly yes")
		}
		if eviction := info["maxmemory_policy"]; eviction != "" && eviction != "noeviction" {
			warn(fmt.Sprintf("the store may evict keys (%s), which resets quotas: set maxmemory-policy noeviction", eviction))
		}
	}
	return survey, nil
}

// warn logs the store's risky settings. If the link fails, its next use says so.
func (s *Store) warn(l *link, shards []string) {
	if survey, err := l.survey(s.patience(), shards); err == nil {
		s.tally.warnings.Store(int64(len(survey.Warnings)))
		for _, warning := range survey.Warnings {
			s.log.Warn(warning)
		}
	}
}

// Inspect checks that a node could use the store with a policy, without joining.
func Inspect(ctx context.Context, target *Target, rules *policy.Policy) (Survey, error) {
	const patience = 30 * time.Second
	ctx, cancel := context.WithTimeoutCause(ctx, patience, errNoAnswer)
	defer cancel()
	s := &Store{keys: newKeyspace(target.prefix), clocks: clocks{now: clock.NewLive(0).Now}}
	s.clocks.offset.Store(unknownOffset)
	s.policy.Store(rules)
	l, err := dial(ctx, target, &s.clocks, 10*time.Second)
	if err != nil {
		return Survey{}, err
	}
	if s.cluster.Store(l.cluster); s.Check(rules) != nil {
		return Survey{}, s.Check(rules)
	}
	shards, err := l.shards(patience, s.keys)
	if err != nil {
		return Survey{}, err
	}
	_, deaf := s.subscribe(l)
	answer, err := s.attend(l, patience, nodesRoll, "inspector", 0)
	if err = cmp.Or(deaf, err); err != nil {
		return Survey{}, err
	}
	survey, err := l.survey(patience, shards)
	survey.Nodes = answer.number(0)
	return survey, err
}
