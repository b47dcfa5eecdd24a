package agent

import (
	"weir/userspace/fleet"
	"weir/userspace/policy"
)

// joinFleet puts the fleet's store in place of the embedded one, which becomes its mirror.
func (a *Agent) joinFleet(rules *policy.Policy) error {
	if a.run.Store == "" {
		a.needs(a.local.Health)
		return fleet.Leave(string(a.run.StateDir))
	}
	target, err := fleet.ParseTarget(a.run.Store)
	if err != nil {
		return err
	}
	shared, err := fleet.Join(fleet.Options{
		Target: target, Policy: rules, Mirror: a.local, StateDir: string(a.run.StateDir), Now: a.clock.Now, Log: a.Log,
	})
	if err != nil {
		return err
	}
	a.store = shared
	a.onStop(shared.Close)
	a.needs(shared.Ready)
	shared.Export(a.metrics)
	a.onReload(func(rules *policy.Policy) (change, error) {
		return change{commit: func() { shared.Use(rules) }}, shared.Check(rules)
	})
	return nil
}
