package agent

import (
	"context"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sys/unix"

	"weir/userspace/policy"
)

// change is a part's readiness for a new policy. Either function may be nil, and neither can fail.
type change struct{ commit, abort func() }

type preparer func(*policy.Policy) (change, error)

// onReload registers a part's half of a reload. If any part fails to prepare, none commits.
func (a *Agent) onReload(prepare preparer) { a.preparers = append(a.preparers, prepare) }

const pollEvery = 500 * time.Millisecond

// watch notices changes in files by looking at them, which also sees a symbolic link swapped further up their path,
// as in a Kubernetes ConfigMap.
type watch struct {
	paths         []policy.Path
	applied, last string
}

func (w *watch) look() string {
	var marks strings.Builder
	for _, path := range w.paths {
		var info unix.Stat_t
		_ = unix.Stat(string(path), &info) // a missing file has the zero mark
		fmt.Fprintln(&marks, info.Ino, info.Size, info.Mtim, info.Ctim)
	}
	return marks.String()
}

// changed waits until the files have been still for a look, so as not to read one that is half written.
func (w *watch) changed() bool {
	previous := w.last
	w.last = w.look()
	return w.last == previous && w.last != w.applied
}

// settle takes the files as they are for applied. Call it before reading them.
func (w *watch) settle() { w.applied = w.look() }

// sources are the files that a reload reads.
func (a *Agent) sources(rules *policy.Policy) []policy.Path {
	paths := []policy.Path{policy.Path(a.Config), rules.Run.UpstreamCA, rules.Kubernetes.ClientCA}
	if signed := rules.Identity.SigV4; signed != nil {
		paths = append(paths, signed.CredentialsFile)
	}
	if jwt := rules.Identity.JWT; jwt != nil {
		paths = append(paths, jwt.KeyFile, jwt.SecretFile)
	}
	return paths
}

// watchFiles marks the files before the other parts read them, so that no change falls between.
func (a *Agent) watchFiles(rules *policy.Policy) error {
	a.policyFiles.paths, a.certificateFiles.paths = a.sources(rules), []policy.Path{a.run.TLSCert, a.run.TLSKey}
	a.policyFiles.settle()
	a.certificateFiles.settle()
	if info, err := os.Stat(a.Config); err == nil && !info.ModTime().Equal(a.ConfigTime) {
		a.policyFiles.applied = "" // it changed after it was read
	}
	return nil
}

func (a *Agent) followPolicy(ctx context.Context) {
	policyFiles, certificateFiles := &a.policyFiles, &a.certificateFiles
	ticker := time.NewTicker(pollEvery)
	defer ticker.Stop()
	for {
		asked := false
		select {
		case <-ctx.Done():
			return
		case <-a.Reload:
			asked = true
		case <-ticker.C:
		}
		if a.certificate != nil && (certificateFiles.changed() || asked) {
			certificateFiles.settle()
			a.reloadCertificate()
		}
		if policyFiles.changed() || asked {
			policyFiles.settle()
			if next := a.reload(); next != nil && !slices.Equal(a.sources(next), policyFiles.paths) {
				policyFiles.paths = a.sources(next)
				policyFiles.settle()
			}
		}
	}
}

// reload returns the policy that it read, applied or not.
func (a *Agent) reload() *policy.Policy {
	notify(daemon.SdNotifyReloading + "\n" + daemon.SdNotifyMonotonicUsec())
	defer notify(daemon.SdNotifyReady)
	rules, err := a.Load()
	if err == nil {
		err = a.apply(rules)
	}
	a.reloadErr.Store(&err)
	if err != nil {
		a.metrics.Reloads.WithLabelValues("failed").Inc()
		a.metrics.PolicyInForce.Set(0)
		a.Log.Error("reload failed; the previous policy stays in force", "error", err)
		return rules
	}
	a.metrics.Reloads.WithLabelValues("applied").Inc()
	a.metrics.PolicyInForce.Set(1)
	a.Log.Info("policy reloaded", "shadow", rules.Run.Shadow)
	return rules
}

func (a *Agent) apply(rules *policy.Policy) error {
	if waiting := needRestart(a.run, rules.Run); waiting != nil {
		a.Log.Warn("some settings take effect only at the next start", "keys", waiting)
	}
	var changes []change
	var err error
	for _, prepare := range a.preparers {
		var prepared change
		if prepared, err = prepare(rules); err != nil {
			break
		}
		changes = append(changes, prepared)
	}
	for _, prepared := range changes {
		finish := prepared.commit
		if err != nil {
			finish = prepared.abort
		}
		if finish != nil {
			finish()
		}
	}
	return err
}

// needRestart lists the keys of run that changed and that a reload cannot apply.
func needRestart(started, wanted policy.Run) (keys []string) {
	wanted.Shadow, wanted.Upstream, wanted.UpstreamCA = started.Shadow, started.Upstream, started.UpstreamCA
	if len(started.Interface) > 0 {
		wanted.Interface = started.Interface
	}
	before, after := reflect.ValueOf(started), reflect.ValueOf(wanted)
	for i := range before.NumField() {
		if !reflect.DeepEqual(before.Field(i).Interface(), after.Field(i).Interface()) {
			keys = append(keys, "run."+before.Type().Field(i).Tag.Get("yaml"))
		}
	}
	return keys
}
