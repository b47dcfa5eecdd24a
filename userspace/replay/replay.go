// Package replay runs recorded requests through the engine, on their own clock.
package replay

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"weir/userspace/address"
	"weir/userspace/clock"
	"weir/userspace/dialect"
	"weir/userspace/engine"
	"weir/userspace/orders"
	"weir/userspace/policy"
	"weir/userspace/runtask"
	"weir/userspace/store"
	"weir/userspace/trace"
)

// Trial is one policy, with a state of its own.
type Trial struct {
	Name string
	*engine.Engine
	Dialect *dialect.Dialect
	// Request and Decision are the latest.
	Request  engine.Request
	Decision engine.Decision
	// Unpriced counts the RunTask calls whose cost was not logged, each taken for one task.
	Unpriced int64

	state   *store.Local
	clients clients
}

// Replay decides the same requests under one or more policies.
type Replay struct {
	Trials []*Trial
	Now    clock.Instant // the latest time seen

	Requests int64
	Late     int64        // requests dated before Now, which counted as Now
	MostLate clock.Micros // the furthest that one was
	Lost     int64        // lines that a decision log says it lacks

	fields      *trace.Fields
	showClients bool
	sinceSweep  int64
	swept       clock.Micros
}

// New returns a replay with no policy yet. Unless showClients, a client that may be a secret is named by its hash.
func New(fields *trace.Fields, showClients bool) *Replay {
	return &Replay{fields: fields, showClients: showClients}
}

// Try adds a policy.
func (r *Replay) Try(name string, rules *policy.Policy) {
	state := store.InMemory()
	decider := engine.New(rules, state, nil)
	r.Trials = append(r.Trials, &Trial{
		Name: name, Engine: decider, Dialect: dialect.New(rules), state: state, clients: newClients(rules, r.showClients),
	})
}

// Run calls decided for each request, once every trial has decided it.
func (r *Replay) Run(records *trace.Reader, decided func(*trace.Record) error) error {
	for {
		record, err := records.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		r.advance(record)
		for _, trial := range r.Trials {
			if record.Event != nil {
				err = trial.apply(r.Now, record.Event)
			} else {
				err = trial.decide(r.Now, record, r.fields.ClientIsAddress)
			}
			if err != nil {
				return fmt.Errorf("%s: line %d: %w", record.File, record.Line, err)
			}
		}
		if record.Event != nil {
			r.Lost += record.Event.Lost
			continue
		}
		r.Requests++
		if err := decided(record); err != nil {
			return err
		}
		r.sweep()
	}
}

func (r *Replay) advance(record *trace.Record) {
	behind := max(r.Now.Steady-record.At.Steady, 0)
	if r.Now = record.At.Add(behind); behind > 0 && record.Event == nil {
		r.Late++
		r.MostLate = max(r.MostLate, behind)
	}
}

// A sweep visits the whole state, so it waits for a number of requests in proportion to that.
const (
	sweepAfter      = 1 << 14
	sweptPerRequest = 1024 // bytes
)

func (r *Replay) sweep() {
	if r.sinceSweep++; r.sinceSweep%sweepAfter != 0 || r.Now.Steady < r.swept+10*clock.Second {
		return
	}
	for _, trial := range r.Trials {
		if trial.StateBytes() > r.sinceSweep*sweptPerRequest {
			return
		}
	}
	for _, trial := range r.Trials {
		trial.state.Sweep(r.Now)
	}
	r.sinceSweep, r.swept = 0, r.Now.Steady
}

// StateBytes is the size of the trial's counters, histories and penalties.
func (t *Trial) StateBytes() int64 { return t.state.Stats().Bytes }

// Uncounted is the number of token requests that passed because token_service.max_addresses was reached.
func (t *Trial) Uncounted() int64 { return t.state.Stats().Uncounted }

// HidClients reports whether some client was named by its hash.
func (t *Trial) HidClients() bool { return t.clients.hid }

func (t *Trial) decide(now clock.Instant, record *trace.Record, clientIsAddress bool) error {
	if current := t.Book.Current(); now.Steady >= current.NextExpiry {
		t.obey(now, current.All)
	}
	request := &t.Request
	*request = record.Request
	if trusted := t.Policy.TrustedProxies; record.ForwardedFor != "" && trusted.Contains(request.Address) {
		request.Address = address.Forwarded(request.Address, []string{record.ForwardedFor}, trusted)
	}
	class := t.Classify(request)
	if class.Kind == policy.API || class.Kind == policy.Usage {
		if clientIsAddress {
			request.Principal = policy.Principal{Client: address.KeyOf(request.Address).String()}
		} else {
			request.Principal = t.clients.identify(record)
		}
		t.price(record)
	}
	t.DecideAs(now, class, request, &t.Decision)
	return t.Decision.Err
}

func (t *Trial) price(record *trace.Record) {
	switch request := &t.Request; {
	case record.Priced || !t.NeedsPrice(request) || request.Principal == policy.Principal{}:
	case record.Served && record.Body == "":
		request.Cost = runtask.Cost{Calls: 1, OnDemand: 1}
		t.Unpriced++
	default:
		t.Price(request, []byte(record.Body))
	}
}

func (t *Trial) apply(now clock.Instant, event *trace.Event) error {
	if event.Pardon != (address.Key{}) {
		_, err := t.state.Pardon(now, event.Pardon)
		return err
	}
	if event.Orders != nil {
		t.obey(now, event.Orders)
	}
	return nil
}

// obey puts an operator's orders in force, less those that have expired.
func (t *Trial) obey(now clock.Instant, all []orders.Order) {
	t.Book = orders.Fixed(slices.DeleteFunc(slices.Clone(all), func(order orders.Order) bool { return order.Expires <= now.Steady }))
}

// Refusal returns the latest request's refusal, real or held back by shadow mode; its verdict is Allow if it met none.
func (t *Trial) Refusal() (refusal *engine.Outcome, shadowed bool) {
	if d := &t.Decision; d.Shadowed.Verdict != engine.Allow {
		return &d.Shadowed, true
	}
	return &t.Decision.Outcome, false
}
