package admin

import (
	"fmt"
	"time"

	"weir/userspace/guard"
	"weir/userspace/metrics"
	"weir/userspace/threshold"
)

// Process is what only the agent's wiring knows.
type Process struct {
	Version   string            `json:"version"`
	PID       int               `json:"pid"`
	Started   time.Time         `json:"started"`
	Policy    string            `json:"policy"`
	Store     string            `json:"store"` // "embedded", or the fleet's
	Listeners map[string]string `json:"listeners"`
	Ready     bool              `json:"ready"`
	Problems  []string          `json:"problems"`
}

// Status is the agent at one moment.
type Status struct {
	Process
	Time      time.Time       `json:"time"`
	Shadow    bool            `json:"shadow"`
	Requests  []metrics.Tally `json:"requests"`
	Shadowed  []metrics.Tally `json:"shadowed"`
	Penalties map[string]int  `json:"penalties"` // by state
	Blocks    int             `json:"blocks"`
	Overrides int             `json:"overrides"`
	XDP       *guard.Status   `json:"xdp"` // nil when it is off
}

// status never fails: it is wanted most when something else has.
func (s *Service) status() Status {
	rules, now := s.Rules(), s.Now()
	status := Status{
		Process: s.Process(), Time: now.Time(), Shadow: rules.Policy.Run.Shadow,
		Requests: s.Metrics.Requests(), Shadowed: s.Metrics.Shadowed(),
		Penalties: map[string]int{"penalised": 0, "shed": 0, "shadow": 0},
	}
	status.Blocks, status.Overrides = s.countOrders()
	report := func(what string, err error) {
		if err != nil {
			status.Problems = append(status.Problems, fmt.Sprintf("%s: %v", what, err))
		}
	}
	report("the store is not healthy", rules.Store.Health())
	report("the daily history cannot be recorded", s.History.Health())
	report("penalties cannot be read", rules.Store.Penalties(now, func(penalty threshold.Penalty) bool {
		status.Penalties[penalty.State(now.Steady)]++
		return true
	}))
	xdp, err := s.Guard()
	report("XDP cannot be read", err)
	if len(xdp.Interfaces) > 0 {
		status.XDP = &xdp
	}
	for _, link := range xdp.Interfaces {
		if link.Mode == "" {
			status.Problems = append(status.Problems, fmt.Sprintf("XDP does not guard %s: %s", link.Name, link.Reason))
		}
	}
	return status
}

func (s *Service) countOrders() (blocks, overrides int) {
	current := s.Rules().Book.Current()
	blocks = len(current.Blocks.Prefixes())
	return blocks, len(current.All) - blocks
}
