package fleet

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"weir/userspace/clock"
	"weir/userspace/limit"
	"weir/userspace/store"
	"weir/userspace/store/storetest"
)

// nowhere is the URL of a store that is down.
func nowhere(t *testing.T) string { return "unix://:hunter2@" + t.TempDir() + "/none" }

func acme(charges ...limit.Charge) *limit.Demand { return storetest.Demand("acme", "web", charges...) }

func TestAShareIsOfWhatWasLeftAndIsRenewed(t *testing.T) {
	for _, test := range []struct {
		charge       limit.Charge
		renewedAfter clock.Micros
	}{{storetest.Daily(90), clock.Day / 2}, {storetest.Window(90), 10 * clock.Second}, {storetest.Bucket(90), 90 * clock.Second}} {
		on := storetest.NewClock()
		n := newNode(t, on.Now)
		n.expectAdmitted(30, 30, acme(test.charge))
		n.join(nowhere(t), "nodes: 3").expectAdmitted(15, 15, acme(test.charge))
		n.join(nowhere(t), "nodes: 3").expectAdmitted(5, 100, acme(test.charge))
		on.Pass(test.renewedAfter)
		n.expectAdmitted(30, 100, acme(test.charge))
	}
}

func TestAShareOfARefillComesWhenPromised(t *testing.T) {
	for _, most := range []int64{1, 2, 30} {
		on := storetest.NewClock()
		n, demand := newNode(t, on.Now).join(nowhere(t), "nodes: 3"), acme(storetest.Bucket(most))
		n.expectAdmitted(int(max(most/3, 1)), 50, demand)
		for range 5 {
			if wait := demand.Charges[0].Wait; wait != 3*clock.Second {
				t.Fatalf("max %d: the wait is %v", most, wait.Duration())
			}
			on.Pass(3*clock.Second - 1)
			n.expectAdmitted(0, 1, demand)
			on.Pass(1)
			n.expectAdmitted(1, 2, demand)
		}
	}
}

func TestAShareIsNeverBelowOneRequestNorAboveTheLimit(t *testing.T) {
	n := newNode(t, storetest.NewClock().Now)
	launch := storetest.Window(20)
	launch.Cost = 10
	n.expectAdmitted(99, 99, acme(storetest.Daily(100)))
	n.expectAdmitted(5, 5, storetest.Demand("spent", "web", storetest.Daily(5)))
	n.join(nowhere(t), "nodes: 100")
	n.expectAdmitted(1, 5, acme(launch))
	n.expectAdmitted(1, 5, acme(storetest.Daily(100)))
	n.expectAdmitted(0, 5, storetest.Demand("spent", "web", storetest.Daily(5)))
}

func TestAnOutageChargesAllOrNothing(t *testing.T) {
	n := newNode(t, storetest.NewClock().Now).join(nowhere(t), "nodes: 2")
	n.expectAdmitted(5, 8, storetest.Demand("acme", "a", storetest.Daily(20), storetest.Window(10)))
	n.expectAdmitted(5, 8, storetest.Demand("acme", "b", storetest.Daily(20), storetest.Window(10)))
	n.expectAdmitted(0, 8, storetest.Demand("acme", "c", storetest.Daily(20), storetest.Window(10)))
}

func TestOpenAndClosed(t *testing.T) {
	n := newNode(t, storetest.NewClock().Now).join(nowhere(t), "on_outage: open, nodes: 3")
	n.expectAdmitted(50, 50, acme(storetest.Daily(5), storetest.Bucket(5)))
	n.expectAdmitted(0, 1, acme(storetest.Window(0)))
	if err := n.Health(); n.Ready() != nil || !errors.Is(err, ErrOutage) || !strings.Contains(err.Error(), "past every limit") {
		t.Errorf("open: ready %v, health %v", n.Ready(), err)
	}

	n.Use(rules("on_outage: closed"))
	_, counted := n.CountToken(n.now(), storetest.Offender, storetest.FedEx())
	for i, err := range []error{n.Settle(n.now(), acme(storetest.Daily(500))), counted, n.Learn(n.now(), store.TokenHash{1}, "web", time.Hour, 5), n.Ready()} {
		if !errors.Is(err, ErrOutage) {
			t.Errorf("closed, %d: %v", i, err)
		}
	}
	if said := fmt.Sprint(n.Health(), &n.logged); strings.Contains(said, "hunter2") || !strings.Contains(said, "no such file") {
		t.Error(said)
	}
}

func TestANodeAloneStillPenalisesAndLearnsButTakesNoOrders(t *testing.T) {
	n := newNode(t, storetest.NewClock().Now).join(nowhere(t), "nodes: 3")
	for request := 1; request <= 15; request++ {
		if penalty := must(n.CountToken(n.now(), storetest.Offender, storetest.FedEx())); penalty.InForce(n.now().Steady) != (request == 15) {
			t.Errorf("request %d met %+v", request, penalty)
		}
	}
	check(t, n.Learn(n.now(), store.TokenHash{1}, "web", time.Hour, 5))
	if client := must(n.Recall(n.now(), store.TokenHash{1})); client != "web" {
		t.Errorf("the token is %q's", client)
	}
	_, unmet := n.Recall(n.now(), store.TokenHash{2})
	_, pardoned := n.Pardon(n.now(), storetest.Offender)
	for i, err := range []error{unmet, pardoned, n.PutOrder(n.now(), store.Order{ID: "a", Expires: store.Never}), n.Counters(n.now(), nil, nil)} {
		if !errors.Is(err, ErrOutage) {
			t.Errorf("%d: %v", i, err)
		}
	}
}

func TestANodeStartsAndStopsBesideAStoreThatNeverAnswers(t *testing.T) {
	silent := must(net.Listen("tcp", "127.0.0.1:0"))
	defer silent.Close()
	n := newNode(t, storetest.NewClock().Now).join("redis://"+silent.Addr().String(), "nodes: 2")
	n.expectAdmitted(5, 10, acme(storetest.Daily(10)))
}

func TestTheLedgerDropsWhatHasLapsed(t *testing.T) {
	on := storetest.NewClock()
	n := newNode(t, on.Now).join(nowhere(t), "nodes: 2")
	n.expectAdmitted(1, 1, acme(storetest.Daily(10), storetest.Window(10), storetest.Bucket(10)))
	for _, step := range []struct {
		after clock.Micros
		debts int64
	}{{clock.Second, 3}, {clock.Second, 2}, {8 * clock.Second, 1}, {3 * clock.Day, 0}} {
		if n.ledger.sweep(on.Pass(step.after)); n.ledger.debts.Load() != step.debts {
			t.Fatalf("%d debts, want %d", n.ledger.debts.Load(), step.debts)
		}
	}
}
