package demo

import (
	"context"
	"math/rand/v2"
	"time"
)

// regular is a client that calls the API for as long as the lab is up.
type regular struct {
	client string
	calls  int64 // at most, at a time
	every  time.Duration
}

var regulars = []regular{
	{"storefront", 40, time.Second},
	{"warehouse", 10, time.Second},
	{"acme-web", 3, time.Second},
	{"nightly-sync", 2000, 20 * time.Second},
}

const (
	renewEvery  = 10 * time.Minute
	floodEvery  = 15 * time.Second
	floodBursts = 2000
)

// visit keeps calling until its visitor's context ends. It checks nothing: the reader may change the policy or block it.
func (r regular) visit(v *visitor, tokenRoute string, routes []string) {
	var token string
	var renewed time.Time
	for ; v.ctx.Err() == nil; _ = pause(v.ctx, r.every) {
		v.err = nil
		if tokenRoute != "" && time.Since(renewed) > renewEvery {
			if token = v.askTokens(tokenRoute, r.client, 1)[0].token(); v.err == nil {
				renewed = time.Now()
			}
		}
		v.call(routes[rand.IntN(min(len(routes), 3))], token, r.calls-rand.Int64N(r.calls/2+1))
	}
}

// offend earns a penalty again and again, and floods, so that there is something to see and to pardon.
func (d *demo) offend(ctx context.Context, v *visitor, tokenRoute string) {
	for ; ctx.Err() == nil; _ = pause(ctx, floodEvery) {
		round, cancel := context.WithTimeout(ctx, 5*time.Second) // a policy may drop all that it sends
		v.ctx, v.err = round, nil
		v.provoke(tokenRoute, "flooder", 200)
		cancel()
		if d.site.hasXDP() {
			_ = d.site.knock(ctx, v.address, mainService, floodBursts) // the next round tries again
		}
	}
}
