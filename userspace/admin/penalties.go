package admin

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"weir/userspace/address"
	"weir/userspace/audit"
	"weir/userspace/clock"
	"weir/userspace/guard"
	"weir/userspace/policy"
	"weir/userspace/threshold"
)

// Penalty is an address in the penalty box.
type Penalty struct {
	Address   string    `json:"address"`
	Threshold string    `json:"threshold"`
	Why       string    `json:"why"`
	Since     time.Time `json:"since"`
	Until     time.Time `json:"until"`
	State     string    `json:"state"` // penalised, shed or shadow
	// XDP is what happens to its packets on guarded ports: off, pass, shed, drop, would_shed or would_drop.
	XDP string `json:"xdp"`
}

// penalties returns those whose address has find in it, floods first and then the latest.
func (s *Service) penalties(find string, top int) ([]Penalty, error) {
	rules, now := s.Rules(), s.Now()
	urgency := func(p *threshold.Penalty) int {
		return slices.Index([]string{"shed", "penalised", "shadow"}, p.State(now.Steady))
	}
	first := ranking[threshold.Penalty]{most: top, compare: func(a, b threshold.Penalty) int {
		return cmp.Or(urgency(&a)-urgency(&b), cmp.Compare(b.Since, a.Since), bytes.Compare(a.Sender[:], b.Sender[:]))
	}}
	find = strings.ToLower(strings.TrimSpace(find))
	exact, _ := address.ParseKey(find) // an IPv6 address is listed as its /64
	err := rules.Store.Penalties(now, func(penalty threshold.Penalty) bool {
		if find == "" || penalty.Sender == exact || strings.Contains(penalty.Sender.String(), find) {
			first.add(penalty)
		}
		return true
	})
	shown, guarded := []Penalty{}, s.guarded()
	for _, penalty := range first.sorted() {
		shown = append(shown, describePenalty(rules.Policy, now, &penalty, guarded))
	}
	return shown, err
}

// guarded reports whether XDP is on any interface.
func (s *Service) guarded() bool {
	xdp, _ := s.Guard() // empty on failure, which the status tells of
	return slices.ContainsFunc(xdp.Interfaces, func(link guard.Interface) bool { return link.Mode != "" })
}

func describePenalty(rules *policy.Policy, now clock.Instant, penalty *threshold.Penalty, guarded bool) Penalty {
	shown := Penalty{
		Address: penalty.Sender.String(), Threshold: penalty.Threshold, Why: "a threshold of an earlier policy",
		Since: dateOf(now, penalty.Since), Until: dateOf(now, penalty.Until), State: penalty.State(now.Steady),
	}
	for _, violated := range rules.Rule.Thresholds {
		if violated.Name == penalty.Threshold {
			shown.Why = fmt.Sprintf("over %d token requests in %gs", violated.Max, violated.Per.Duration().Seconds())
		}
	}
	switch addr := penalty.Sender.Prefix().Addr(); {
	case !guarded:
		shown.XDP = "off"
	case rules.Allow.Contains(addr) || rules.TrustedProxies.Contains(addr):
		shown.XDP = "pass"
	case rules.Guard.OnPenalty == policy.OnPenaltyDrop:
		shown.XDP = "drop"
	case penalty.Shedding(now.Steady):
		shown.XDP = "shed"
	default:
		shown.XDP = "pass"
	}
	if (shown.XDP == "drop" || shown.XDP == "shed") && (penalty.Shadow || rules.Guard.Shadow || rules.Rule.Shadow) {
		shown.XDP = "would_" + shown.XDP
	}
	return shown
}

// AddressChange asks for a pardon, a block or the end of one.
type AddressChange struct {
	Address string `json:"address"`
	For     string `json:"for,omitempty"` // how long a block lasts; for good if empty
	Reason  string `json:"reason,omitempty"`
}

// Ignoring the span would make a change for good that its caller takes to be for a while.
var errNoSpan = invalid("only a block lasts for a time: leave out for")

// Pardon is the result of one.
type Pardon struct {
	Address      string   `json:"address"`
	WasPenalised bool     `json:"was_penalised"`
	Notes        []string `json:"notes,omitempty"`
}

func (s *Service) pardon(actor string, asked AddressChange) (Pardon, error) {
	if asked.For != "" {
		return Pardon{}, errNoSpan
	}
	sender, err := address.ParseKey(asked.Address)
	if err != nil {
		return Pardon{}, invalid("%w", err)
	}
	rules, result := s.Rules(), Pardon{Address: sender.String()}
	err = s.change(audit.Entry{Actor: actor, Action: "pardon", Target: result.Address, Reason: asked.Reason}, func() (err error) {
		result.WasPenalised, err = rules.Store.Pardon(s.Now(), sender)
		return err
	})
	prefix, _ := address.ParsePrefix(asked.Address)
	result.Notes = s.blocksOver(prefix)
	return result, err
}
