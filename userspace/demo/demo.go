// Package demo shows each of weir's mechanisms at work: real agents, real XDP and real TCP clients, in a lab that it
// builds and removes.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"weir/userspace/policy"
	"weir/userspace/sample"
)

// Options say what to show, and where.
type Options struct {
	Program string // weir itself
	Out     io.Writer
	Color   bool
	// Keep leaves the lab up after the tour, until the context ends.
	Keep bool
	// Config is a policy to serve in place of the tour, which knows the right answers only for the presets.
	Config string
}

type demo struct {
	Options
	page
	site *site
	dir  string

	fedexAPI, bareAPI *sample.FedEx // behind the agent, and behind XDP alone
	ecsAPI            *sample.ECS
	bareURL           string
	accessSecret      string
	accounts          int // used so far

	main, fargate, guard *agent
	clients              atomic.Int64 // made up so far
}

// Run shows the demo. It returns an error if any figure is wrong, and leaves nothing behind.
func Run(ctx context.Context, options Options) (err error) {
	began := time.Now()
	d := &demo{Options: options, page: page{out: options.Out, color: options.Color}}
	var own *policy.Policy
	if d.Config != "" {
		if own, err = loadOwnPolicy(d.Config); err != nil {
			return err
		}
	}
	if d.site, err = newSite(); err != nil {
		return err
	}
	defer func() {
		if closing := d.site.close(); closing != nil {
			err = errors.Join(err, fmt.Errorf("removing the lab: %w", closing))
		} else if err == nil || ctx.Err() != nil {
			d.say("\nThe lab is gone, and nothing is left behind.")
		}
	}()
	if d.dir, err = os.MkdirTemp("", "weir-demo-"); err != nil {
		return err
	}
	d.site.onClose(func() error { return os.RemoveAll(d.dir) })

	if own != nil {
		err = d.startOwn(ctx, own)
	} else if err = d.startPresets(ctx); err == nil {
		err = d.tour(ctx, began)
	}
	switch {
	case ctx.Err() != nil:
		return errors.New("the demo was interrupted")
	case err == nil && (d.Keep || own != nil):
		return d.keep(ctx)
	}
	return err
}

func (d *demo) startPresets(ctx context.Context) error {
	starts, ctx := errgroup.WithContext(ctx)
	starts.Go(func() error { return d.startFedEx(ctx) })
	starts.Go(func() error { return d.startFargate(ctx) })
	if d.site.hasXDP() {
		starts.Go(func() error { return d.startGuard(ctx) })
	}
	return starts.Wait()
}

// write puts a file in the demo's folder.
func (d *demo) write(name string, text []byte) (path string, err error) {
	path = filepath.Join(d.dir, name)
	return path, os.WriteFile(path, text, 0o600)
}

// newClientID names a client that has used nothing.
func (d *demo) newClientID(kind string) string { return fmt.Sprintf("%s-%d", kind, d.clients.Add(1)) }

func (d *demo) introduce() {
	d.say("%s\n", d.paint(bold, "weir demo"))
	if d.site.hasXDP() {
		d.say("Two network namespaces, joined by veth and to nothing else:\n")
		d.say("   clients ──▶ XDP (%s mode) ──▶ agent ──▶ sample API", d.main.xdpMode)
		return
	}
	d.say("%s, so this is the agent alone, on loopback:\n", d.site.whyNoXDP)
	d.say("   clients ──▶ agent ──▶ sample API")
}

// A chapter is one mechanism. Its show may be called again, and must then use new clients and addresses.
type chapter struct {
	title    string
	needsXDP bool
	story    func() string
	show     func(context.Context, *findings) error
}

// attempts bounds how often a chapter is tried on a machine that is too busy to fit it into the window that it shows.
const attempts = 6

func (d *demo) tour(ctx context.Context, began time.Time) error {
	d.introduce()
	var number, figures, wrong int
	var leftOut []string
	for _, c := range []chapter{
		{"The rate window", false, d.windowStory, d.showWindow},
		{"Daily quotas", false, d.quotaStory, d.showQuotas},
		{"The penalty box", false, d.penaltyStory, d.showPenalty},
		{"XDP alone counts, penalises and drops", true, d.guardStory, d.showGuard},
		{"XDP sheds a flood", true, d.floodStory, d.showFlood},
		{"Fargate's launch buckets", false, d.fargateStory, d.showFargate},
	} {
		if c.needsXDP && !d.site.hasXDP() {
			leftOut = append(leftOut, c.title)
			continue
		}
		number++
		d.heading(fmt.Sprintf("%d  %s", number, c.title), c.story())
		found, err := d.attempt(ctx, c)
		if err != nil {
			return fmt.Errorf("chapter %d: %w", number, err)
		}
		d.list(found)
		figures, wrong = figures+len(found.rows), wrong+found.wrong()
	}
	if wrong > 0 {
		return fmt.Errorf("%d of %d figures are wrong", wrong, figures)
	}
	d.say("\n%s, in %.1f s.", d.paint(bold, fmt.Sprintf("All %d figures were observed and are right", figures)), time.Since(began).Seconds())
	if leftOut != nil {
		d.say("\nLeft out, for `sudo weir demo` to show:\n%s%s", indent, strings.Join(leftOut, "\n"+indent))
	}
	return nil
}

func (d *demo) attempt(ctx context.Context, c chapter) (*findings, error) {
	for try := 1; ; try++ {
		found := new(findings)
		err := c.show(ctx, found)
		switch {
		case err != nil || found.wrong() == 0 || found.overran == "":
			return found, err
		case try == attempts:
			return nil, fmt.Errorf("this machine is too busy: %s", found.overran)
		}
		d.aside("This machine is busy: %s. Trying again.", found.overran)
	}
}

func pause(ctx context.Context, span time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(span):
	}
	return ctx.Err()
}
