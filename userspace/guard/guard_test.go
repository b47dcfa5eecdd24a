package guard

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"weir/loader"
	"weir/userspace/address"
	"weir/userspace/clock"
	"weir/userspace/lab"
	"weir/userspace/lab/labtest"
	"weir/userspace/orders"
	"weir/userspace/policy"
	"weir/userspace/store"
	"weir/userspace/threshold"
)

const (
	minute = 60 * clock.Second

	// Two connections that send data are allowed.
	testPolicy = `version: 1
run: {interface: [edge0]}
token_service: {routes: [POST /token], thresholds: {burst: {max: 2, per: 1h}}, penalty: 10m}
guard:
  ports: [{port: 9443, count: connections}]
  max_penalties: 1024
`
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func parse(t *testing.T, text string) *policy.Policy {
	t.Helper()
	rules, err := policy.Parse("policy.yaml", []byte(text))
	check(t, err)
	return rules
}

// rig is an edge host with a server, a store and, once started, a guard.
type rig struct {
	*Guard
	*lab.Pair
	t        *testing.T
	rules    *policy.Policy
	stateDir string
	store    *store.Local
	stop     func()
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	r := &rig{Pair: labtest.Pair(t), t: t, rules: parse(t, testPolicy), stateDir: t.TempDir(), stop: func() {}}
	r.rules.Run.PinDir = policy.Path(labtest.PinDir(t))
	r.openStore("first boot", 0)
	t.Cleanup(func() { r.stop(); r.store.Close() })

	listener, err := r.Edge.Listen("tcp", ":9443")
	check(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = io.CopyN(conn, conn, 1) // the client sees a failure
			conn.Close()
		}
	}()
	return r
}

func (r *rig) openStore(bootID string, wallAhead clock.Micros) {
	machine, err := store.ThisMachine()
	check(r.t, err)
	machine.BootID, machine.Wall = bootID, machine.Wall+wallAhead
	r.store, err = store.Open(r.stateDir, machine)
	check(r.t, err)
}

func (r *rig) now() clock.Instant {
	return clock.Instant{Steady: clock.Boot() + r.store.Origin(), Wall: clock.At(time.Now()).Wall}
}

// attach starts a guard that follows nothing.
func (r *rig) attach() {
	agent := Agent{Store: r.store, Orders: orders.NewBook(r.store, r.now), Now: r.now, Origin: r.store.Origin(), Log: slog.New(slog.DiscardHandler)}
	check(r.t, agent.Orders.Refresh())
	check(r.t, r.Edge.Do(func() (err error) {
		r.Guard, err = Start(r.rules, agent)
		return err
	}))
	r.stop = sync.OnceFunc(func() { check(r.t, r.Close()) })
}

// start stands in for Run, whose goroutines would be outside the edge host.
func (r *rig) start() {
	r.attach()
	ctx, cancel := context.WithCancel(context.Background())
	var tasks sync.WaitGroup
	for _, task := range []func(context.Context){r.penalties.followKernel, r.penalties.followStore, r.followOrders} {
		tasks.Go(func() {
			if err := r.Edge.Do(func() error { task(ctx); return nil }); err != nil {
				r.t.Error(err)
			}
		})
	}
	closeGuard := r.stop
	r.stop = func() { cancel(); tasks.Wait(); closeGuard() }
}

// isServed reports whether a new connection's data reaches the server, or is reset.
func (r *rig) isServed(from netip.Addr) bool {
	r.t.Helper()
	conn, err := r.Client.DialFrom(from)(r.t.Context(), "tcp", "198.51.100.1:9443")
	check(r.t, err)
	defer conn.Close()
	check(r.t, conn.SetDeadline(time.Now().Add(time.Minute)))
	if _, err = conn.Write([]byte{1}); err == nil {
		_, err = conn.Read(make([]byte, 1))
	}
	if !errors.Is(err, unix.ECONNRESET) {
		check(r.t, err)
	}
	return err == nil
}

func (r *rig) offend(from netip.Addr) {
	r.t.Helper()
	if served := [3]bool{r.isServed(from), r.isServed(from), r.isServed(from)}; served != [3]bool{true, true, false} {
		r.t.Fatalf("of three connections, these were served: %v", served)
	}
}

func (r *rig) stored(addr netip.Addr) threshold.Penalty {
	penalty, err := r.store.Penalty(r.now(), address.KeyOf(addr), true)
	check(r.t, err)
	return penalty
}

// held returns the kernel's real penalty, in steady time.
func (r *rig) held(addr netip.Addr) threshold.Penalty {
	entry, err := r.kernel.Entry(address.KeyOf(addr), false)
	check(r.t, err)
	if entry.Until == 0 {
		return threshold.Penalty{}
	}
	return shifted(entry.Penalty, r.store.Origin())
}

func (r *rig) awaitAgreement(addr netip.Addr) threshold.Penalty {
	r.t.Helper()
	eventually(r.t, "the store and the kernel agree", func() bool { return r.stored(addr) == r.held(addr) })
	return r.stored(addr)
}

func (r *rig) impose(addr netip.Addr, span clock.Micros) threshold.Penalty {
	now := r.now()
	penalty := threshold.Penalty{Sender: address.KeyOf(addr), Threshold: "burst", Since: now.Steady, Until: now.Steady + span}
	check(r.t, r.store.Impose(now, penalty))
	return penalty
}

var offender, bystander = lab.Client4(0), lab.Client4(1)

func TestPenaltiesPassBothWays(t *testing.T) {
	r := newRig(t)
	r.start()
	r.offend(offender)
	first := r.awaitAgreement(offender)
	if first.Threshold != "burst" || first.Until-first.Since != 10*minute {
		t.Errorf("XDP's penalty is stored as %+v", first)
	}
	r.isServed(offender)
	if extended := r.awaitAgreement(offender); extended.Until <= first.Until || extended.Since != first.Since {
		t.Errorf("%+v was extended to %+v", first, extended)
	}

	given := r.impose(bystander, 10*minute)
	if r.awaitAgreement(bystander) != given || r.isServed(bystander) {
		t.Errorf("the store's penalty %+v is held as %+v", given, r.held(bystander))
	}
	given.Until, given.ShedUntil = given.Until+minute, given.Until
	check(t, r.store.Impose(r.now(), given))
	if r.awaitAgreement(bystander) != given {
		t.Errorf("the store's shedding %+v is held as %+v", given, r.held(bystander))
	}
}

func TestPardonFreesTheAddressAndItsHistory(t *testing.T) {
	r := newRig(t)
	r.start()
	for range 3 {
		r.offend(offender)
		r.awaitAgreement(offender)
		_, err := r.store.Pardon(r.now(), address.KeyOf(offender))
		check(t, err)
		if left := r.awaitAgreement(offender); left.Until != 0 {
			t.Fatalf("after a pardon: %+v", left)
		}
	}
}

func TestAuditMakesUpForLostEvents(t *testing.T) {
	r := newRig(t)
	r.attach()
	forgetEvents := func() { clear(r.penalties.changed) }
	r.offend(offender)
	given := r.impose(bystander, 10*minute)
	forgetEvents()
	check(t, r.penalties.reconcile())
	if r.stored(offender).Until == 0 || r.held(bystander) != given {
		t.Fatalf("the store has %+v of XDP's, and XDP %+v of the store's", r.stored(offender), r.held(bystander))
	}

	_, err := r.store.Pardon(r.now(), address.KeyOf(offender))
	check(t, err)
	forgetEvents()
	check(t, r.penalties.reconcile())
	if !r.isServed(offender) || r.isServed(bystander) {
		t.Error("only the pardoned address should be served")
	}
}

func TestPenaltyKeepsItsEndOverAReboot(t *testing.T) {
	r := newRig(t)
	r.start()
	r.offend(offender)
	given := r.awaitAgreement(offender)
	end := given.Until - r.store.Origin()
	r.impose(bystander, 4*minute)
	r.stop()
	check(t, errors.Join(r.store.Close(), loader.UnloadAll(r.PinFolder())))

	r.openStore("second boot", 5*minute)
	r.attach()
	entries, err := r.kernel.Entries()
	check(t, err)
	if len(entries) != 1 || entries[0].Sender != given.Sender {
		t.Fatalf("five minutes on, XDP holds %+v", entries)
	}
	// The two clocks are read one after the other at each opening of the store, perhaps with a stall between.
	if off := entries[0].Until - (end - 5*minute); max(off, -off) > minute/2 {
		t.Errorf("its end moved by %v", off.Duration())
	}
	if r.isServed(offender) || !r.isServed(bystander) {
		t.Error("only the address whose penalty has ended should be served")
	}
}

func TestFullTableTakesTheRestWhenThereIsRoom(t *testing.T) {
	r := newRig(t)
	nth := func(n int) netip.Addr { return netip.AddrFrom4([4]byte{10, 0, byte(n >> 8), byte(n)}) }
	for n := range 1100 {
		r.impose(nth(n), 10*minute)
	}
	r.attach()
	for _, want := range []int{1024, 1100} {
		check(t, r.penalties.reconcile())
		status, err := r.Status()
		check(t, err)
		if status.Tables[0].Entries != want {
			t.Errorf("the table is %+v, want %d entries", status.Tables[0], want)
		}
		r.rules.Guard.MaxPenalties = 2048
		check(t, r.Edge.Do(func() error { return r.Reload(r.rules) }))
	}
}

func (r *rig) isBlocked(from netip.Addr) bool {
	dropped := func() uint64 {
		stats, err := r.kernel.Stats()
		check(r.t, err)
		return stats.Packets[loader.Verdict{Action: loader.Drop, Reason: "blocked"}]
	}
	before := dropped()
	dial := r.Client.DialWith(&net.Dialer{LocalAddr: &net.TCPAddr{IP: from.AsSlice()}, Timeout: 100 * time.Millisecond})
	var blocked bool
	eventually(r.t, "a SYN is answered or dropped", func() bool {
		conn, err := dial(r.t.Context(), "tcp", "198.51.100.1:9443")
		if err == nil {
			conn.Close()
		}
		blocked = err != nil && dropped() > before
		return err == nil || blocked
	})
	return blocked
}

func TestOperatorsBlocksOutlastReloadsAndRestarts(t *testing.T) {
	r := newRig(t)
	r.start()
	block := orders.Order{Block: netip.PrefixFrom(offender, 32), Expires: store.Never}
	check(t, r.agent.Orders.Put(block))
	eventually(t, "XDP blocks", func() bool { return r.isBlocked(offender) })
	check(t, r.Edge.Do(func() error { return r.Reload(r.rules) }))
	if !r.isBlocked(offender) || r.isBlocked(bystander) {
		t.Error("after a reload, only the blocked address should be dropped")
	}
	r.stop()
	r.start()
	if !r.isBlocked(offender) {
		t.Error("a restart lifted the block")
	}
	_, err := r.agent.Orders.Delete(block)
	check(t, err)
	eventually(t, "XDP lifts the block", func() bool { return !r.isBlocked(offender) })
}
