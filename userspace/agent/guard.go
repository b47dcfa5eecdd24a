package agent

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"

	"weir/loader"
	"weir/userspace/guard"
	"weir/userspace/policy"
	"weir/userspace/store"
)

// pinRecord is the file in the state folder that names this agent's pins, so that a start with no interface can
// release its own guard without touching another agent's.
const pinRecord = "pin-folder"

type guardPart struct {
	guard *guard.Guard // nil when XDP is off
}

func (a *Agent) startGuard(rules *policy.Policy) error {
	record := filepath.Join(string(a.run.StateDir), pinRecord)
	machine, err := store.ThisMachine()
	if err != nil {
		return err
	}
	if len(a.run.Interface) == 0 {
		a.Log.Info("XDP is off: no --interface was given")
		if err := releaseEarlierGuard(record, machine.BootID); err != nil {
			a.Log.Warn("an earlier run may have left XDP enforcing its policy: `weir unload` removes it", "error", err)
		}
		return nil
	}
	started, err := guard.Start(rules, guard.Agent{
		Store: a.store, Orders: a.book, Now: a.clock.Now, Origin: a.local.Origin(), Proxy: a.proxyAddr, Log: a.Log,
	})
	if err != nil {
		return err
	}
	a.guard = started
	a.onStop(started.Close)
	a.background(started.Run)
	a.needs(started.Ready)
	a.onReload(func(rules *policy.Policy) (change, error) { return change{}, started.Reload(rules) })
	if err := renameio.WriteFile(record, []byte(machine.BootID+started.PinFolder()), 0o600); err != nil {
		a.Log.Warn("a later start with no --interface will leave XDP attached", "error", err)
	}
	return a.metrics.Register(started)
}

func releaseEarlierGuard(record, bootID string) error {
	text, err := os.ReadFile(record)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	// After a reboot, the same path may be another agent's.
	if folder, sameBoot := strings.CutPrefix(string(text), bootID); sameBoot {
		if err := loader.UnloadAll(folder); err != nil {
			return err
		}
	}
	return os.Remove(record)
}

// guardStatus is empty when XDP is off.
func (a *Agent) guardStatus() (guard.Status, error) {
	if a.guard == nil {
		return guard.Status{}, nil
	}
	return a.guard.Status()
}
