// Package guard keeps XDP in step with the agent: with its policy, its operators' blocks and its store's penalties.
package guard

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"

	"weir/loader"
	"weir/userspace/clock"
	"weir/userspace/orders"
	"weir/userspace/policy"
	"weir/userspace/store"
)

// Agent is what a guard needs of the agent.
type Agent struct {
	Store  store.Store
	Orders *orders.Book
	Now    func() clock.Instant
	Origin clock.Micros // the steady time at which the boot clock read 0
	Proxy  net.Addr     // nil without a proxy
	Log    *slog.Logger
}

// Guard is XDP on the agent's interfaces.
type Guard struct {
	agent     Agent
	kernel    *loader.Guard
	penalties *penalties

	mu         sync.Mutex // held while the kernel's configuration changes
	interfaces []string
	config     loader.Config  // the policy's
	blocks     []netip.Prefix // the operators', in force beside it

	ordersChanged signal
	links         links
	exempt        share
}

// signal wakes one goroutine, and never blocks.
type signal chan struct{}

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Start guards the policy's interfaces. Every stored penalty is in the kernel before the first packet meets it.
func Start(rules *policy.Policy, agent Agent) (*Guard, error) {
	config, err := Config(rules, agent.Proxy)
	if err != nil {
		return nil, err
	}
	g := &Guard{agent: agent, interfaces: rules.Run.Interface, config: config, ordersChanged: make(signal, 1)}
	agent.Orders.OnChange(g.ordersChanged.raise)
	g.blocks = agent.Orders.Current().Blocks.Prefixes()
	if warning := loader.PinWarning(string(rules.Run.PinDir)); warning != "" {
		agent.Log.Warn(warning)
	}
	if g.kernel, err = loader.Open(Options(rules), withBlocks(config, g.blocks)); err != nil {
		return nil, err
	}
	g.penalties = newPenalties(g.kernel, agent)
	// A fleet's store may be out of reach, which is no reason to leave the interfaces unguarded.
	g.penalties.report(g.penalties.reconcile())
	if err := g.kernel.Attach(); err != nil {
		return nil, errors.Join(err, g.kernel.Close())
	}
	g.warnOf(config)
	g.links.check(g.kernel, agent.Log)
	return g, nil
}

func withBlocks(config loader.Config, blocks []netip.Prefix) loader.Config {
	config.Blocked = slices.Concat(config.Blocked, blocks)
	return config
}

func (g *Guard) warnOf(config loader.Config) {
	if len(config.Ports) == 0 {
		g.agent.Log.Warn("XDP guards no port: list some under guard.ports")
	}
	if warning := loader.FastOpenWarning(config); warning != "" {
		g.agent.Log.Warn(warning)
	}
}

// PinFolder is where the guard is pinned.
func (g *Guard) PinFolder() string { return g.kernel.PinFolder() }

// Run keeps the kernel in step until ctx ends.
func (g *Guard) Run(ctx context.Context) {
	var tasks sync.WaitGroup
	for _, task := range []func(context.Context){
		g.penalties.followKernel, g.penalties.followStore, g.penalties.audit, g.followOrders, g.followLinks, g.monitor,
	} {
		tasks.Go(func() { task(ctx) })
	}
	tasks.Wait()
}

// Reload puts a policy in force in the kernel, wholly or not at all.
func (g *Guard) Reload(rules *policy.Policy) error {
	config, err := Config(rules, g.agent.Proxy)
	if err != nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if err := g.configure(rules.Run.Interface, config); err != nil {
		return err
	}
	g.warnOf(config)
	g.links.check(g.kernel, g.agent.Log)
	return nil
}

// configure needs g.mu.
func (g *Guard) configure(interfaces []string, config loader.Config) error {
	blocks := g.agent.Orders.Current().Blocks.Prefixes()
	if err := g.kernel.Configure(interfaces, withBlocks(config, blocks)); err != nil {
		return err
	}
	g.interfaces, g.config, g.blocks = interfaces, config, blocks
	return nil
}

// followOrders tries again after a failure, since the book is read at least once a minute.
func (g *Guard) followOrders(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-g.ordersChanged:
		}
		if err := g.applyBlocks(); err != nil {
			g.agent.Log.Error("XDP has not taken the change of blocks", "error", err)
		}
	}
}

func (g *Guard) applyBlocks() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	sorted := func(blocks []netip.Prefix) []netip.Prefix {
		return slices.SortedFunc(slices.Values(blocks), netip.Prefix.Compare)
	}
	if slices.Equal(sorted(g.blocks), sorted(g.agent.Orders.Current().Blocks.Prefixes())) {
		return nil
	}
	return g.configure(g.interfaces, g.config)
}

// Ready reports an unguarded interface if XDP counts on some port, since nothing else enforces the thresholds there.
func (g *Guard) Ready() (err error) {
	g.mu.Lock()
	counts := g.config.CountsInKernel()
	g.mu.Unlock()
	for _, state := range g.links.current() {
		if counts {
			err = errors.Join(err, state.Err)
		}
	}
	return err
}

// Close, after Run has returned, leaves the kernel enforcing on its own.
func (g *Guard) Close() error { return g.kernel.Close() }
