package agent

import (
	"github.com/prometheus/client_golang/prometheus"

	"weir/userspace/decisionlog"
	"weir/userspace/policy"
	"weir/userspace/store"
)

func (a *Agent) startDecisionLog(*policy.Policy) error {
	if a.run.DecisionLog == "" {
		return nil
	}
	log, err := decisionlog.Open(string(a.run.DecisionLog), decisionlog.Options{
		Rules: a.gate.Rules, Now: a.clock.Now, Log: a.Log, Unordered: a.run.Store != "",
	})
	if err != nil {
		return err
	}
	a.gate.Recorder = log
	a.onStop(func() error { log.Close(); return nil })
	a.store.Watch(func(event store.Event) {
		if event.Kind == store.Pardoned {
			log.Pardoned(event.Penalty.Sender)
		}
	})
	a.book.OnChange(log.OrdersChanged)
	log.OrdersChanged()
	for result, count := range map[string]func() int64{"written": log.Written, "lost": log.Lost} {
		a.metrics.MustRegister(prometheus.NewCounterFunc(prometheus.CounterOpts{
			Name: "weir_decision_log_lines_total", Help: "Lines of the decision log.", ConstLabels: prometheus.Labels{"result": result},
		}, func() float64 { return float64(count()) }))
	}
	return nil
}
