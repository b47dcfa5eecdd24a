//go:build interop

package fleet

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"weir/cmd/weir/weirtest"
	"weir/userspace/clock"
	"weir/userspace/fleet/fleettest"
	"weir/userspace/limit"
	"weir/userspace/store"
	"weir/userspace/store/storetest"
)

func TestInteropWhatANodeAdmittedAloneIsAddedOnce(t *testing.T) {
	fleettest.Each(t, func(t *testing.T, program fleettest.Program) {
		on, server := storetest.NewClock(), fleettest.Site{Program: program}.Start(t)
		path := newRelay(t, server)
		other, n := newNode(t, on.Now).connect(server.URL()), newNode(t, on.Now).connect(path.url)
		n.expectAdmitted(10, 10, all(100))
		path.cut(n)
		n.expectAdmitted(5, 5, all(100))
		path.mend(n)
		other.expectUsed(all(100), 15, 15, 15)

		// The store takes the debt and its reply is lost. The node admits more, and restarts.
		path.cut(n)
		n.expectAdmitted(7, 7, all(100))
		path.failAfter.Store(new(receiptKind))
		path.setDown(false)
		weirtest.Eventually(t, "the debt arrives", func() bool { return strings.Contains(server.Do("KEYS", "*receipt*"), receiptKind) })
		n.expectAdmitted(35, 100, all(100)) // half of the 85 that were left, less 7
		n.join(path.url, patient).expectAdmitted(0, 1, all(100))
		path.mend(n)
		other.expectUsed(all(100), 57, 57, 57)
		server.Await("[]", "KEYS", "*receipt*")
		n.expectAdmitted(43, 100, all(100))
	})
}

func TestInteropACallThatComesTooLateChargesNothing(t *testing.T) {
	weirtest.AvoidMidnight()
	server := valkeySite.Start(t)
	n := newNode(t, nil).connect(server.URL())
	n.expectAdmitted(1, 1, acme(storetest.Daily(100)))
	server.Signal(syscall.SIGSTOP)
	n.Use(rules("deadline: 50ms"))
	n.expectAdmitted(3, 3, acme(storetest.Daily(100)))
	if err := n.Health(); !errors.Is(err, errNoAnswer) {
		t.Errorf("health: %v", err)
	}
	n.Use(rules(patient))
	server.Signal(syscall.SIGCONT)
	n.awaitOnline()
	n.expectUsed(acme(storetest.Daily(100)), 4)
}

func TestInteropANodeThatWasAwayCatchesUp(t *testing.T) {
	for _, how := range []string{"cut off", "stopped"} {
		t.Run(how, func(t *testing.T) {
			on, server := storetest.NewClock(), valkeySite.Start(t)
			path := newRelay(t, server)
			other, n := newNode(t, on.Now).connect(server.URL()), newNode(t, on.Now).connect(path.url)
			other.offend(sender(1))
			other.offend(sender(4))
			other.block("old")
			n.awaitBox("192.0.2.1 192.0.2.4 old")

			path.cut(n)
			on.Pass(clock.Second)
			must(other.Pardon(on.Now(), sender(1)))
			must(other.Pardon(on.Now(), sender(3)))
			must(other.DeleteOrder(on.Now(), "old"))
			other.offend(sender(2))
			other.block("new")
			on.Pass(clock.Second)
			n.offend(sender(1)) // extends what has been pardoned
			n.offend(sender(3)) // after its pardon
			check(t, n.Learn(on.Now(), store.TokenHash{1}, "web", time.Hour, 5))
			if how == "stopped" {
				n.join(path.url, patient)
			}
			path.mend(n)
			n.awaitBox("192.0.2.2 192.0.2.3 192.0.2.4 new")
			other.awaitBox("192.0.2.2 192.0.2.3 192.0.2.4 new")
			weirtest.Eventually(t, "the token is shared", func() bool { return must(other.Recall(on.Now(), store.TokenHash{1})) == "web" })
		})
	}
}

func TestInteropNodesRefillAStoreThatLostEverything(t *testing.T) {
	on, server := storetest.NewClock(), valkeySite.Start(t)
	n := newNode(t, on.Now).connect(server.URL())
	n.expectAdmitted(30, 30, all(100))
	n.offend(sender(1))
	n.block("kept")
	check(t, n.Learn(on.Now(), store.TokenHash{1}, "web", time.Hour, 5))
	for i, lose := range []func(){server.Restart, func() { server.Do("FLUSHALL") }} {
		lose()
		weirtest.Eventually(t, "the node notices", func() bool { return n.tally.outages.Load() > int64(i) })
		n.expectAdmitted(5, 5, all(100))
		n.awaitOnline()
		newcomer, used := newNode(t, on.Now).connect(server.URL()), int64(35+5*i)
		newcomer.expectUsed(all(100), used, used, used)
		newcomer.awaitBox("192.0.2.1 kept")
		if client := must(newcomer.Recall(on.Now(), store.TokenHash{1})); client != "web" {
			t.Errorf("the token is %q's", client)
		}
		newcomer.quit()
	}
}

func TestInteropAFullOrReadOnlyStoreIsAnOutage(t *testing.T) {
	fleettest.Each(t, func(t *testing.T, program fleettest.Program) {
		server := fleettest.Site{Program: program}.Start(t)
		n := newNode(t, storetest.NewClock().Now).connect(server.URL())
		for i, fault := range []struct{ setting, says string }{{"maxmemory", "OOM"}, {"min-replicas-to-write", "NOREPLICAS"}} {
			server.Do("CONFIG", "SET", fault.setting, "1")
			n.expectAdmitted(5, 5, all(100))
			if err := n.Health(); err == nil || !strings.Contains(err.Error(), fault.says) {
				t.Errorf("health: %v", err)
			}
			server.Do("CONFIG", "SET", fault.setting, "0")
			server.Do("SCRIPT", "FLUSH")
			n.awaitOnline()
			used := int64(5 + 5*i)
			n.expectUsed(all(100), used, used, used)
		}
	})
}

func TestInteropAClusterWithAShardDownIsOneOutage(t *testing.T) {
	servers := valkeySite.Cluster(t)
	n := newNode(t, storetest.NewClock().Now).connect(servers[0].URL() + "?addr=" + servers[1].Address())
	eachOrg(func(demand *limit.Demand) { n.expectAdmitted(3, 3, demand) })
	servers[2].Kill()
	eachOrg(func(demand *limit.Demand) { n.expectAdmitted(2, 2, demand) })
	servers[2].Restart()
	n.awaitOnline()
	eachOrg(func(demand *limit.Demand) { n.expectUsed(demand, 5) })
	if outages := n.tally.outages.Load(); outages != 1 {
		t.Errorf("%d outages", outages)
	}
}

func TestInteropAClusterFailoverHeals(t *testing.T) {
	servers := valkeySite.Cluster(t)
	replica := valkeySite.ClusterReplica(t, servers)
	n := newNode(t, storetest.NewClock().Now).connect(servers[0].URL() + "?addr=" + servers[1].Address())
	eachOrg(func(demand *limit.Demand) { n.expectAdmitted(3, 3, demand) })
	n.block("kept")
	servers[0].Kill()
	weirtest.Eventually(t, "the node notices", func() bool { return n.tally.outages.Load() > 0 })
	eachOrg(func(demand *limit.Demand) { n.expectAdmitted(2, 2, demand) })
	replica.Do("CLUSTER", "FAILOVER", "TAKEOVER")
	n.awaitOnline()
	eachOrg(func(demand *limit.Demand) { n.expectUsed(demand, 5) })
	newNode(t, n.options.Now).connect(replica.URL()).awaitBox("kept")
}

// eachOrg spreads demands over a Cluster's shards.
func eachOrg(do func(*limit.Demand)) {
	for org := range 30 {
		do(storetest.Demand(fmt.Sprint(org), "web", storetest.Daily(10)))
	}
}
