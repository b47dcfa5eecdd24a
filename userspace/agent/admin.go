package agent

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"weir/userspace/admin"
	"weir/userspace/audit"
	"weir/userspace/dashboard"
	"weir/userspace/history"
	"weir/userspace/policy"
)

type adminPart struct {
	admin *admin.Service
}

func (a *Agent) startAdmin(*policy.Policy) error {
	stateDir, started := string(a.run.StateDir), time.Now().UTC().Truncate(time.Second)
	a.admin = admin.New(admin.Agent{
		Rules: a.gate.Rules, Now: a.clock.Now, Guard: a.guardStatus, Metrics: a.metrics, Log: a.Log,
		Process: func() admin.Process { return a.describe(started) },
		Audit:   audit.In(stateDir), History: history.New(stateDir, a.store, a.clock.Now),
	})
	if a.run.Store != "" {
		a.admin.SurveyGap = 30 * time.Second // every node's survey falls on the one store
	}
	a.background(func(ctx context.Context) { a.admin.History.Run(ctx, a.Log) })
	a.onReload(func(*policy.Policy) (change, error) { return change{commit: a.auditReload}, nil })

	socket, err := admin.Listen(stateDir)
	if err != nil {
		return err
	}
	commands := admin.NewServer(a.admin.OverSocket())
	commands.ConnContext = admin.WithPeer
	a.servers = append(a.servers, &server{Server: commands, name: "commands", listener: socket})
	a.onStop(func() error { socket.Close(); return nil })
	a.background(a.admin.RunSurveys)
	if a.run.Admin == "" {
		return nil
	}

	if a.admin.Token, err = admin.LoadToken(stateDir); err != nil {
		return err
	}
	a.metrics.MustRegister(a.admin)
	mux := http.NewServeMux()
	mux.Handle("/", dashboard.Handler())
	mux.Handle("/v1/", a.admin.OverNetwork())
	mux.Handle("GET /metrics", promhttp.HandlerFor(a.metrics, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { a.sayHealth(w) })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if err := a.ready(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		a.sayHealth(w)
	})
	_, err = a.listen("admin", a.run.Admin, admin.NewServer(mux))
	return err
}

// sayHealth answers 200 even when the store is in trouble, which a restart would not mend.
func (a *Agent) sayHealth(w http.ResponseWriter) {
	if err := a.store.Health(); err != nil {
		fmt.Fprintln(w, "degraded:", err)
	} else {
		fmt.Fprintln(w, "ok")
	}
}

// startTimeline comes after the guard, whose counts it samples.
func (a *Agent) startTimeline(*policy.Policy) error {
	if a.run.Admin != "" {
		a.background(a.admin.RunTimeline)
	}
	return nil
}

func (a *Agent) auditReload() {
	if err := a.admin.Audit.Append(audit.Entry{Time: a.clock.Now().Time(), Actor: "agent", Action: "reload", Target: a.Config}); err != nil {
		a.Log.Error("the audit log lacks this reload", "error", err)
	}
}

func (a *Agent) describe(started time.Time) admin.Process {
	process := admin.Process{
		Version: a.Version, PID: os.Getpid(), Started: started, Policy: a.Config, Store: "embedded",
		Listeners: map[string]string{}, Ready: true, Problems: []string{},
	}
	if fleet, ok := a.store.(fmt.Stringer); ok {
		process.Store = fleet.String() // not its URL, which may hold a password
	}
	for _, s := range a.servers {
		process.Listeners[s.name] = s.listener.Addr().String()
	}
	if err := a.ready(); err != nil {
		process.Ready, process.Problems = false, append(process.Problems, fmt.Sprintf("not ready: %v", err))
	}
	if err := a.reloadErr.Load(); err != nil && *err != nil {
		process.Problems = append(process.Problems, fmt.Sprintf("the last reload failed, so the policy before it is in force: %v", *err))
	}
	return process
}
