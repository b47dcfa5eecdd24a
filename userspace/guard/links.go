package guard

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/vishvananda/netlink"

	"weir/loader"
)

const (
	// Links are also looked at without an event: a program can be detached with none.
	checkLinksEvery = 5 * time.Second
	// A failed attach can itself cause an event.
	restAfterLinkCheck = 50 * time.Millisecond
)

// links is the last known state of the interfaces.
type links struct {
	mu     sync.Mutex
	states []loader.Interface
}

func (l *links) current() []loader.Interface {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.states
}

// check guards what has been created again, and logs what has changed.
func (l *links) check(kernel *loader.Guard, log *slog.Logger) {
	l.mu.Lock()
	defer l.mu.Unlock()
	states := kernel.Repair()
	for _, state := range states {
		switch {
		case slices.ContainsFunc(l.states, func(old loader.Interface) bool { return fmt.Sprint(old) == fmt.Sprint(state) }):
		case state.Err != nil:
			log.Error("an interface is not guarded", "interface", state.Name, "error", state.Err)
		case state.Fallback != nil:
			log.Warn("XDP is on, in the slower generic mode", "interface", state.Name, "mode", state.Mode, "cause", state.Fallback, "pins", kernel.PinFolder())
		default:
			log.Info("XDP is on", "interface", state.Name, "mode", state.Mode, "pins", kernel.PinFolder())
		}
	}
	l.states = states
}

func (g *Guard) followLinks(ctx context.Context) {
	changed := make(signal, 1)
	go hearLinks(ctx, changed)
	for {
		g.links.check(g.kernel, g.agent.Log)
		time.Sleep(restAfterLinkCheck)
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-time.After(checkLinksEvery):
		}
	}
}

// hearLinks subscribes again whenever the kernel has had more to tell than the socket could hold.
func hearLinks(ctx context.Context, changed signal) {
	for ctx.Err() == nil {
		subscription, end := context.WithCancel(ctx)
		updates := make(chan netlink.LinkUpdate)
		if netlink.LinkSubscribe(updates, subscription.Done()) == nil {
			changed.raise()
			for range updates {
				changed.raise()
			}
		}
		end()
		select {
		case <-ctx.Done():
		case <-time.After(time.Second):
		}
	}
}
