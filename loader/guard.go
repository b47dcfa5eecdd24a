// Package loader puts the XDP guard of bpf/ into the kernel, keeps it there, and reads and changes its tables.
//
// A configuration is a program: reloading and upgrading are one operation, which loads a new program over the same
// pinned tables and swaps it into the same pinned links. Interfaces are those of the calling thread's network
// namespace, and all times are on the boot clock.
package loader

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/cilium/ebpf/ringbuf"
	"github.com/vishvananda/netlink"
)

//go:generate ../scripts/generate.sh

// Options says where a guard runs.
type Options struct {
	Interfaces []string
	Mode       Mode
	PinDir     string // on a BPF file system; "" picks one
}

// Guard is the agent's hold on the kernel's side. It is safe for concurrent use, up to Close.
type Guard struct {
	options Options
	folder  *folder
	tables  *tables
	news    *ringbuf.Reader

	linksMu     sync.Mutex // taken first
	attachments []*attachment

	programMu sync.RWMutex // to change program, hold both
	program   *program
}

// Open adopts or creates the pinned tables and loads a program, but changes no interface. Impose the penalties that
// are in force, then call Attach.
func Open(options Options, config Config) (_ *Guard, err error) {
	if options.Mode, err = ParseMode(string(options.Mode)); err != nil {
		return nil, err
	}
	if err := errors.Join(config.Validate(), checkCapabilities()); err != nil {
		return nil, err
	}
	g := &Guard{options: options}
	if g.folder, err = claimFolder(pinDirOrDefault(options.PinDir)); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, g.Close())
		}
	}()
	if g.attachments, err = adoptAttachments(g.folder.path); err != nil {
		return nil, err
	}
	if g.tables, err = openTables(g.folder.path); err != nil {
		return nil, err
	}
	if g.news, err = ringbuf.NewReader(g.tables.byName[bpfMapNews]); err != nil {
		return nil, err
	}
	if g.program, err = g.load(config); err != nil {
		return nil, err
	}
	return g, nil
}

func (g *Guard) load(config Config) (*program, error) {
	loaded, err := loadProgram(config, g.tables)
	if err != nil {
		return nil, err
	}
	if err := leaveAddress(loaded.WeirGuard, g.folder.path); err != nil {
		return nil, errors.Join(err, loaded.close())
	}
	return loaded, nil
}

// PinFolder is where the links and tables are pinned.
func (g *Guard) PinFolder() string { return g.folder.path }

// Attach guards every interface of the options, and releases any other that an earlier agent guarded. An interface
// that is guarded already has its program swapped between two packets. If one cannot be guarded, none is newly so.
func (g *Guard) Attach() error {
	g.linksMu.Lock()
	defer g.linksMu.Unlock()
	if err := g.moveTo(g.program, g.options.Interfaces, nil); err != nil {
		return err
	}
	return removeOtherTables(g.folder.path)
}

// Configure replaces the configuration and the interfaces: each packet meets all of the old configuration or all of
// the new. Penalties and histories stay. After an error the old ones are in force.
func (g *Guard) Configure(interfaces []string, config Config) error {
	next, err := g.load(config)
	if err != nil {
		return err
	}
	g.linksMu.Lock()
	defer g.linksMu.Unlock()
	previous := g.program
	// An interface that has gone missing is for Repair, and must not hold up a change of policy.
	if err := g.moveTo(next, interfaces, g.options.Interfaces); err != nil {
		return errors.Join(err, swap(g.attachments, previous), next.close())
	}
	g.options.Interfaces = interfaces
	g.programMu.Lock()
	g.program = next
	g.programMu.Unlock()
	return previous.close()
}

// moveTo puts a program on the named interfaces and takes the guard off all others.
func (g *Guard) moveTo(p *program, names, mayFail []string) error {
	if err := checkNesting(names); err != nil {
		return err
	}
	var kept, added []*attachment
	var err error
	for _, name := range names {
		a, isNew, failure := g.ensureAttached(p, name)
		if failure == nil {
			if kept = append(kept, a); isNew {
				added = append(added, a)
			}
		} else if !slices.Contains(mayFail, name) {
			err = failure
			break
		}
	}
	if err == nil {
		err = swap(kept, p)
	}
	if err != nil {
		return errors.Join(err, g.detachIf(func(a *attachment) bool { return slices.Contains(added, a) }))
	}
	return g.detachIf(func(a *attachment) bool { return !slices.Contains(kept, a) })
}

// ensureAttached returns the interface's attachment, and whether the interface was unguarded until now.
func (g *Guard) ensureAttached(p *program, name string) (_ *attachment, isNew bool, err error) {
	device, err := findInterface(name)
	if err != nil {
		return nil, false, err
	}
	if err := checkEthernet(device); err != nil {
		return nil, false, err
	}
	old := g.attachmentOf(device)
	if old != nil && (g.options.Mode == Auto || g.options.Mode == modeOf(device)) {
		old.mode = modeOf(device)
		return old, false, nil
	}
	if old != nil {
		// The kernel allows one mode at a time, so a change of mode is the one moment without a guard.
		if err := g.detachIf(func(a *attachment) bool { return a == old }); err != nil {
			return nil, false, err
		}
		device.Xdp.Attached = false
	}
	a, err := attach(p.WeirGuard, device, g.options.Mode, g.folder.path)
	if err != nil && old != nil {
		var again error
		a, again = attach(p.WeirGuard, device, modeOf(device), g.folder.path)
		err = errors.Join(err, again)
	}
	if a != nil {
		g.attachments = append(g.attachments, a)
	}
	return a, old == nil, err
}

func (g *Guard) attachmentOf(device *netlink.LinkAttrs) *attachment {
	if i := slices.IndexFunc(g.attachments, func(a *attachment) bool { return guards(a.link, device) }); i >= 0 {
		return g.attachments[i]
	}
	return nil
}

func (g *Guard) detachIf(unwanted func(*attachment) bool) (err error) {
	g.attachments = slices.DeleteFunc(g.attachments, func(a *attachment) bool {
		if !unwanted(a) {
			return false
		}
		err = errors.Join(err, a.detach())
		return true
	})
	return err
}

// swap puts a program into every link whose interface still exists.
func swap(attachments []*attachment, p *program) (err error) {
	for _, a := range attachments {
		if failure := a.link.Update(p.WeirGuard); failure != nil && a.hasInterface() {
			err = errors.Join(err, fmt.Errorf("swap the XDP program of %s: %w", a.path, failure))
		}
	}
	return err
}

// Interface is the state of one of the options' interfaces.
type Interface struct {
	Name     string
	Mode     Mode  // Native or Generic; "" while it is not guarded
	Fallback error // why Auto came to Generic, if this process saw it
	Err      error // why it is not guarded
}

// Repair guards the interfaces that have been created again since Attach, and returns the state of each.
func (g *Guard) Repair() []Interface {
	g.linksMu.Lock()
	defer g.linksMu.Unlock()
	var states []Interface
	var kept []*attachment
	allKnown := true
	for _, name := range g.options.Interfaces {
		state := Interface{Name: name}
		a, _, err := g.ensureAttached(g.program, name)
		if state.Err = err; err == nil {
			state.Mode, state.Fallback, kept = a.mode, a.fallback, append(kept, a)
		}
		allKnown = allKnown && (err == nil || errors.Is(err, ErrNoInterface))
		states = append(states, state)
	}
	// A link must not be taken for stale because its interface could not be read.
	_ = g.detachIf(func(a *attachment) bool { return !a.hasInterface() || allKnown && !slices.Contains(kept, a) })
	return states
}

// Close lets go of the guard, which goes on enforcing. If it guards no interface, its pins are removed.
func (g *Guard) Close() (err error) {
	if g.news != nil {
		err = g.news.Close()
	}
	if g.program != nil {
		err = errors.Join(err, g.program.close())
	}
	if g.tables != nil {
		err = errors.Join(err, g.tables.close())
	}
	closeAttachments(g.attachments)
	return errors.Join(err, g.folder.release())
}
