// Package agent wires the parts of `weir run` together: one file for each part, started in the order of Run.
package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"weir/userspace/clock"
	"weir/userspace/engine"
	"weir/userspace/gate"
	"weir/userspace/identity"
	"weir/userspace/listen"
	"weir/userspace/metrics"
	"weir/userspace/orders"
	"weir/userspace/policy"
	"weir/userspace/store"
)

// Options are what the agent cannot read from its policy.
type Options struct {
	// Config is the policy's file, and Load reads it with the flags and the environment applied.
	Config     string
	ConfigTime time.Time // when the file was last changed before it was first read
	Load       func() (*policy.Policy, error)
	// Reload asks for a reload, as SIGHUP does.
	Reload  <-chan os.Signal
	Log     *slog.Logger
	Version string
}

// Agent is a running weir.
type Agent struct {
	Options
	run     policy.Run // as at the start
	clock   *clock.Live
	local   *store.Local
	store   store.Store // local, or the fleet's
	book    *orders.Book
	gate    *gate.Gate
	metrics *metrics.Metrics

	certificate *listen.Certificate // nil without TLS
	proxyAddr   net.Addr            // nil without a proxy
	guardPart
	adminPart

	policyFiles, certificateFiles watch

	ctx       context.Context // ends after the last request
	tasks     sync.WaitGroup
	servers   []*server
	cleanups  []func() error
	preparers []preparer
	readiness []func() error
	stopping  atomic.Bool
	reloadErr atomic.Pointer[error] // of the latest reload
}

// Run starts an agent on the policy that options.Load has returned, and serves until ctx ends.
func Run(ctx context.Context, rules *policy.Policy, options Options) (err error) {
	a := &Agent{Options: options, run: rules.Run, metrics: metrics.New(options.Version)}
	if err := checkRun(rules); err != nil {
		return err
	}
	var endTasks context.CancelFunc
	a.ctx, endTasks = context.WithCancel(context.WithoutCancel(ctx))
	defer func() {
		endTasks()
		a.tasks.Wait()
		for _, cleanup := range slices.Backward(a.cleanups) {
			err = errors.Join(err, cleanup())
		}
	}()
	for _, start := range []func(*policy.Policy) error{
		a.watchFiles, a.openStore, a.startGate, a.startPenaltyLog, a.startDecisionLog, a.loadCertificate,
		a.startProxy, a.startFrontDoors, a.startWebhook, a.startAdmin,
		a.startGuard, // last: it must know the proxy's port, and its reload cannot be undone
		a.startTimeline,
	} {
		if err := start(rules); err != nil {
			return err
		}
	}
	return a.serve(ctx)
}

// policy returns the policy in force, with --shadow applied.
func (a *Agent) policy() *policy.Policy { return a.gate.Rules().Policy }

// background runs a task until the servers have stopped.
func (a *Agent) background(task func(context.Context)) { a.tasks.Go(func() { task(a.ctx) }) }

// onStop runs cleanup after the background tasks, in reverse order.
func (a *Agent) onStop(cleanup func() error) { a.cleanups = append(a.cleanups, cleanup) }

// needs adds a condition of readiness.
func (a *Agent) needs(check func() error) { a.readiness = append(a.readiness, check) }

// ready returns why the agent should get no traffic.
func (a *Agent) ready() error {
	if a.stopping.Load() {
		return errors.New("stopping")
	}
	var errs []error
	for _, check := range a.readiness {
		errs = append(errs, check())
	}
	return errors.Join(errs...)
}

func (a *Agent) startGate(rules *policy.Policy) error {
	a.book = orders.NewBook(a.store, a.clock.Now)
	a.followOrders()
	var current atomic.Pointer[identity.Verifier]
	build := func(rules *policy.Policy) (*gate.Rules, *identity.Verifier, error) {
		verifier, err := identity.New(&rules.Identity, a.store, current.Load(), a.Log)
		if err != nil {
			return nil, nil, err
		}
		for _, warning := range rules.Warnings() {
			a.Log.Warn(warning)
		}
		return gate.NewRules(engine.New(rules, a.store, a.book), verifier), verifier, nil
	}
	first, verifier, err := build(rules)
	if err != nil {
		return err
	}
	current.Store(verifier)
	a.gate = gate.New(first, a.clock.Now, a.Log)
	a.gate.Observer = a.metrics
	a.onStop(func() error { current.Load().Release(nil); return nil })
	a.needs(func() error { return current.Load().Ready() })
	a.onReload(func(rules *policy.Policy) (change, error) {
		next, verifier, err := build(rules)
		return change{
			commit: func() { a.gate.Use(next); current.Swap(verifier).Release(verifier) },
			abort:  func() { verifier.Release(current.Load()) },
		}, err
	})
	return nil
}

// Server is what serves one listener.
type Server interface {
	Serve(net.Listener) error
	Shutdown(context.Context) error
}

type server struct {
	Server
	name     string
	listener net.Listener
}

// listen opens where now, so that a port in use fails the start, and serves it once every part has started.
func (a *Agent) listen(name, where string, serves Server) (net.Addr, error) {
	listener, err := listen.Open(where)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	a.servers = append(a.servers, &server{Server: serves, name: name, listener: listener})
	a.onStop(func() error { listener.Close(); return nil })
	return listener.Addr(), nil
}

func (a *Agent) serve(ctx context.Context) error {
	failed := make(chan error, len(a.servers))
	for _, s := range a.servers {
		a.Log.Info("listening", "service", s.name, "address", s.listener.Addr().String())
		go func() { failed <- fmt.Errorf("%s: %w", s.name, s.Serve(s.listener)) }()
	}
	a.background(a.followPolicy)
	a.Log.Info("ready", "version", a.Version, "policy", a.Config, "shadow", a.run.Shadow)
	notify(daemon.SdNotifyReady)

	var err error
	select {
	case <-ctx.Done():
	case err = <-failed:
	}
	a.stopping.Store(true)
	a.Log.Info("stopping")
	notify(daemon.SdNotifyStopping)
	patience, cancel := context.WithTimeout(a.ctx, a.policy().Server.StopTimeout.Std())
	defer cancel()
	var stops sync.WaitGroup
	for _, s := range a.servers {
		stops.Go(func() {
			if err := s.Shutdown(patience); err != nil && !errors.Is(err, net.ErrClosed) {
				a.Log.Warn("requests were cut off", "service", s.name, "error", err)
			}
		})
	}
	stops.Wait()
	return err
}

// notify does nothing outside systemd, which for its part reports a message that never came.
func notify(state string) { _, _ = daemon.SdNotify(false, state) }
