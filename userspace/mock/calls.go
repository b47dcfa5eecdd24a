package mock

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"weir/userspace/address"
	"weir/userspace/clock"
	"weir/userspace/engine"
	"weir/userspace/history"
	"weir/userspace/identity"
	"weir/userspace/limit"
	"weir/userspace/policy"
	"weir/userspace/threshold"
)

// horizon keeps the clock's arithmetic far from overflow.
const horizon = 100 * 365 * clock.Day

func (m *Mock) reset(*struct{}, netip.Addr) error {
	m.gate.Use(m.freshRules())
	m.clock.reset()
	m.api.Reset()
	return nil
}

type clockCall struct {
	Advance *policy.Duration
	To      *time.Time
	Frozen  *bool
}

func (m *Mock) setClock(call *clockCall, _ netip.Addr) error {
	now := m.clock.now()
	target := now.Wall
	switch {
	case call.Advance != nil && call.To != nil:
		return errors.New("give advance or to, not both")
	case call.Advance != nil:
		target += call.Advance.Micros()
	case call.To != nil:
		target = clock.At(*call.To).Wall
	case call.Frozen == nil:
		return errors.New(`give advance, to or frozen, such as {"advance": "10m"}`)
	}
	if target < now.Wall || target > machineNow().Wall+horizon {
		return fmt.Errorf("the clock is at %s, and only goes forward, by at most 100 years; reset takes it back", now.Time().Format(time.RFC3339))
	}
	if call.Frozen != nil {
		m.clock.freeze(*call.Frozen)
	}
	if call.To != nil {
		now = m.clock.now() // it ran until it froze
	}
	m.clock.advance(max(target-now.Wall, 0))
	return nil
}

type usageCall struct {
	Client, Limit      string
	Region, Capability string
	Address            netip.Addr
	Used, Remaining    *int64
}

func (m *Mock) setUsage(call *usageCall, caller netip.Addr) error {
	of, err := m.rules.FindLimit(call.Limit)
	if err != nil {
		return fmt.Errorf("limit: %w", err)
	}
	var tenant policy.Tenant
	key, err := m.counterKey(call, of, &tenant, caller)
	if err != nil {
		return err
	}
	now := m.clock.now()
	terms := m.gate.Rules().Terms(now, &tenant, of)
	given := cmp.Or(call.Used, call.Remaining)
	switch {
	case given == nil || call.Used != nil && call.Remaining != nil:
		return errors.New("give either used or remaining")
	case terms.Max == limit.Unlimited:
		return fmt.Errorf("%s is unlimited for this client, so it cannot be spent", of.Name)
	case *given < 0 || *given > terms.Max:
		return fmt.Errorf("used and remaining are from 0 to %d, the max of %s", terms.Max, of.Name)
	}
	used := *given
	if call.Remaining != nil {
		used = terms.Max - *given
	}
	var counter limit.Counter
	if used > 0 { // taking nothing would still open a window
		counter.Advance(now, &terms)
		counter.Take(now, used)
	}
	return m.state.SetCounter(key, counter)
}

// counterKey names the counter that a call means, and sets tenant to its owner.
func (m *Mock) counterKey(call *usageCall, of *policy.Limit, tenant *policy.Tenant, caller netip.Addr) (limit.Key, error) {
	key := limit.Key{Limit: of.Name, By: of.By}
	if of.By&limit.ByOrg != 0 || call.Client != "" {
		who := policy.Principal{Client: call.Client}
		if identity.Tidy(&m.rules.Identity, &who) != nil {
			return key, errors.New("give client: the client_id or the access key id whose usage this is")
		}
		m.rules.Resolve(&who, tenant)
	}
	key.Subject = limit.Subject{Org: tenant.Org, Project: tenant.Project, Address: address.KeyOf(cmp.Or(call.Address, caller))}
	if of.By&limit.ByRegion != 0 {
		if key.Region = call.Region; policy.CheckName(key.Region) != nil {
			return key, fmt.Errorf("%s is counted by region: give region, such as us-east-1", of.Name)
		}
	}
	if of.By&limit.ByCapability != 0 {
		index, err := m.rules.Capabilities.Find("capability", call.Capability)
		if err != nil {
			return key, fmt.Errorf("%s is counted by capability: %w", of.Name, err)
		}
		key.Capability = m.rules.Capabilities[index].Name
	}
	return key, nil
}

type penaltyCall struct{ Address netip.Addr }

func (m *Mock) penalise(call *penaltyCall, caller netip.Addr) error {
	rule := &m.rules.Rule
	if len(rule.Thresholds) == 0 {
		return errors.New("this API has no token service, and so no penalties")
	}
	now := m.clock.now()
	return m.state.Impose(now, threshold.Penalty{
		Sender: address.KeyOf(cmp.Or(call.Address, caller)), Threshold: rule.Thresholds[0].Name, Since: now.Steady, Until: now.Steady + rule.Penalty,
	})
}

type state struct {
	Now       time.Time    `json:"now"`
	Frozen    bool         `json:"frozen"`
	Usage     []usageRow   `json:"usage"`
	Penalties []penaltyRow `json:"penalties"`
}

type usageRow struct {
	history.Key
	Used     int64     `json:"used"`
	Max      *int64    `json:"max"` // null if unlimited
	ResetsAt time.Time `json:"resets_at"`
}

type penaltyRow struct {
	Address   string    `json:"address"`
	Threshold string    `json:"threshold"`
	Until     time.Time `json:"until"`
}

func (m *Mock) report() (*state, error) {
	now := m.clock.now()
	out := &state{Now: now.Time(), Frozen: m.clock.isFrozen(), Usage: []usageRow{}, Penalties: []penaltyRow{}}
	err := errors.Join(
		m.gate.Rules().Usage(now, nil, func(usage engine.Usage) bool {
			if usage.Used > 0 {
				out.Usage = append(out.Usage, newUsageRow(now, &usage))
			}
			return true
		}),
		m.state.Penalties(now, func(penalty threshold.Penalty) bool {
			out.Penalties = append(out.Penalties, penaltyRow{penalty.Sender.String(), penalty.Threshold, now.Add(penalty.Until - now.Steady).Time()})
			return true
		}))
	slices.SortFunc(out.Usage, func(a, b usageRow) int { return a.Compare(&b.Key) })
	slices.SortFunc(out.Penalties, func(a, b penaltyRow) int { return cmp.Compare(a.Address, b.Address) })
	return out, err
}

func newUsageRow(now clock.Instant, usage *engine.Usage) usageRow {
	row := usageRow{Key: history.KeyOf(&usage.Key), Used: usage.Used, ResetsAt: now.Add(usage.Reset).Time()}
	if usage.Terms.Max != limit.Unlimited {
		row.Max = &usage.Terms.Max
	}
	return row
}
