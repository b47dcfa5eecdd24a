package demo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"weir/configs"
	"weir/userspace/lab"
	"weir/userspace/limit"
	"weir/userspace/policy"
	"weir/userspace/sample"
	"weir/userspace/threshold"
)

// The daily quotas of the demo's one listed organization, small enough to spend.
const (
	smallOrgQuota   = 50
	smallTrackQuota = 20
)

var smallOrganization = fmt.Sprintf(`
organizations:
  acme:
    overrides:
      org-daily: {max: %d}
      track-daily: {max: %d}
    projects:
      web: {clients: [acme-web]}
      batch: {clients: [acme-batch]}
`, smallOrgQuota, smallTrackQuota)

func (d *demo) startFedEx(ctx context.Context) error {
	preset, err := configs.Presets.ReadFile("fedex.yaml")
	if err != nil {
		return err
	}
	config, err := d.write("fedex.yaml", append(preset, smallOrganization...))
	if err != nil {
		return err
	}
	d.fedexAPI = sample.NewFedEx()
	return d.startMain(ctx, config, d.fedexAPI)
}

// startMain starts the agent that the reader gets to try, with XDP in front and api behind.
func (d *demo) startMain(ctx context.Context, config string, api http.Handler) error {
	upstream, err := d.site.serve(d.site.at(loopback, fedexAPIPort), api)
	if err != nil {
		return err
	}
	run := policy.Run{Listen: d.site.at(d.site.edge, fedexPort), Upstream: upstream, Interface: []string{lab.EdgeInterface}}
	d.main, err = d.startAgent(ctx, "state", config, run)
	return err
}

// terms returns the figures of one of a preset's limits.
func (a *agent) terms(name string) limit.Terms {
	of, err := a.rules.FindLimit(name)
	if err != nil {
		panic(err) // the presets are part of the program
	}
	return of.Terms
}

const overTheWindow = 100

func (d *demo) windowStory() string {
	window := d.main.terms("project-rate")
	return english.Sprintf("FedEx lets a project make %d calls in %s. One makes %d, over %d connections.",
		window.Max, span(window.Per.Duration()), window.Max+overTheWindow, connections)
}

func (d *demo) showWindow(ctx context.Context, found *findings) error {
	window, shop := d.main.terms("project-rate"), d.newVisitor(ctx, d.main.url)
	token := shop.logIn(d.newClientID("shop"))
	before, began := d.fedexAPI.Served(), time.Now()
	said := shop.call(ratesRoute, token, window.Max+overTheWindow)
	found.mustFit(began, window.Per.Duration())

	refused := said.with(http.StatusTooManyRequests, "project-rate")
	found.exactly("calls served", said.served(), window.Max)
	found.exactly("calls reached the API", d.fedexAPI.Served()-before, window.Max)
	found.exactly("calls refused with 429", refused.count(), overTheWindow)
	found.quote(refused.last())
	found.wait("until the window closes", refused.last(), began, window.Per.Duration())
	return shop.err
}

// wait checks the Retry-After of a reply that came after began, against a wait of whole from then.
func (f *findings) wait(until string, said reply, began time.Time, whole time.Duration) {
	f.between("seconds "+until+", says Retry-After", said.retryAfter(),
		int64((whole - time.Since(began)).Seconds()), int64((whole + time.Second - 1).Seconds()))
}

// What acme's projects send: each more than is left for it.
const (
	trackCalls = smallTrackQuota + 5
	ratesCalls = smallOrgQuota - smallTrackQuota + 10
)

func (d *demo) quotaStory() string {
	return english.Sprintf("An organization gets %d calls a day, and each project %d of Track. For acme they are scaled down to %d and %d. "+
		"Its web project makes %d Track calls; then its batch project asks for %d rates.",
		d.main.terms("org-daily").Max, d.main.terms("track-daily").Max, smallOrgQuota, smallTrackQuota, trackCalls, ratesCalls)
}

func untilMidnight(from time.Time) time.Duration {
	return from.Truncate(24 * time.Hour).Add(24 * time.Hour).Sub(from)
}

func (d *demo) showQuotas(ctx context.Context, found *findings) error {
	if left := untilMidnight(time.Now()); left < 10*time.Second {
		d.aside("Waiting for 00:00 UTC, when the quotas start again.")
		if err := pause(ctx, left+time.Second); err != nil {
			return err
		}
	}
	acme := d.newVisitor(ctx, d.main.url)
	web, batch, began := acme.logIn("acme-web"), acme.logIn("acme-batch"), time.Now()

	said := acme.call(trackRoute, web, trackCalls)
	refused := said.with(http.StatusTooManyRequests, "track-daily")
	found.exactly("Track calls served", said.served(), smallTrackQuota)
	found.exactly("refused with 429 by the project's Track quota", refused.count(), trackCalls-smallTrackQuota)
	found.quote(refused.last())

	const left = smallOrgQuota - smallTrackQuota
	said = acme.call(ratesRoute, batch, ratesCalls)
	refused = said.with(http.StatusTooManyRequests, "org-daily")
	found.exactly("rate calls served: web's refused calls cost acme nothing", said.served(), left)
	found.exactly("refused with 429 by the organization's quota", refused.count(), ratesCalls-left)
	found.quote(refused.last())
	// The agent keeps its wall clock to within a millisecond of the machine's, which can move a rounding.
	found.wait("until 00:00 UTC", refused.last(), began.Add(-time.Second), untilMidnight(began)+time.Second)
	return acme.err
}

const (
	overTheThreshold = 6
	callsInPenalty   = 10
)

// burst returns the figures of the threshold that a burst meets first.
func (a *agent) burst() (most int64, per time.Duration) {
	first := slices.MinFunc(a.rules.Rule.Thresholds, func(x, y threshold.Threshold) int { return cmp.Compare(x.Max, y.Max) })
	return first.Max, first.Per.Duration()
}

func (d *demo) penaltyStory() string {
	most, per := d.main.burst()
	return fmt.Sprintf("An address may ask for %d tokens in %s; one more earns it %s of 403s. A client that never reuses its token asks %d times.",
		most, span(per), span(d.main.rules.Rule.Penalty.Duration()), most+overTheThreshold)
}

func (d *demo) showPenalty(ctx context.Context, found *findings) error {
	most, per := d.main.burst()
	careless, neighbour := d.newVisitor(ctx, d.main.url), d.newVisitor(ctx, d.main.url)
	began := time.Now()
	said := careless.askTokens(tokenRoute, d.newClientID("careless"), most+overTheThreshold)
	found.mustFit(began, per)

	refused := said.with(http.StatusForbidden, "burst")
	found.exactly(fmt.Sprintf("tokens issued to %s", careless.address), said.served(), most)
	found.exactly("requests refused with 403", refused.count(), overTheThreshold)
	found.quote(refused.last())
	found.wait("of penalty", refused.last(), began, d.main.rules.Rule.Penalty.Duration())
	found.exactly(fmt.Sprintf("of its %d API calls served: only the token service is shut", callsInPenalty),
		careless.call(trackRoute, said[0].token(), callsInPenalty).served(), callsInPenalty)
	found.neighbourGetsToken(neighbour, d.newClientID("neighbour"))
	return errors.Join(careless.err, neighbour.err)
}

func (f *findings) neighbourGetsToken(neighbour *visitor, client string) {
	f.exactly(fmt.Sprintf("token issued to its neighbour, %s", neighbour.address), neighbour.askTokens(tokenRoute, client, 1).served(), 1)
}
