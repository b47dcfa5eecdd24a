package guard

import (
	"context"
	"time"

	"weir/loader"
	"weir/userspace/clock"
)

const (
	monitorEvery = time.Second
	// So much data with no token request in it is unlikely to be chance.
	suspiciousSegments = 20
	// A lasting trouble is logged again after this.
	repeatAfter = time.Minute
)

// monitor logs what the kernel can only count.
func (g *Guard) monitor(ctx context.Context) {
	m := monitor{Guard: g, logged: map[string]time.Time{}, quietPorts: map[uint16]bool{}}
	m.before, _ = g.kernel.Stats() // a failure shows at the first look
	clock.Every(ctx, monitorEvery, m.look)
}

type monitor struct {
	*Guard
	before     loader.Stats
	logged     map[string]time.Time
	quietPorts map[uint16]bool // warned of, and with nothing counted since
}

func (m *monitor) warn(message string, details ...any) {
	if last, seen := m.logged[message]; !seen || time.Since(last) > repeatAfter {
		m.logged[message] = time.Now()
		m.agent.Log.Warn(message, details...)
	}
}

func (m *monitor) look() {
	if err := m.penalties.takeFailure(); err != nil {
		m.warn("a penalty did not pass between XDP and the store; the next audit tries again", "error", err)
	}
	stats, err := m.kernel.Stats()
	if err != nil {
		m.warn("XDP's figures cannot be read", "error", err)
		return
	}
	m.exempt.sample(&stats)
	if stats.LostNews != m.before.LostNews {
		m.penalties.auditDue.raise()
	}
	if stats.Penalties.Overflows != m.before.Penalties.Overflows {
		m.warn("XDP has no room for a penalty: raise guard.max_penalties, unless one IPv6 /48 has used up its share",
			"entries", stats.Penalties.Entries, "capacity", stats.Penalties.Capacity)
	}
	if stats.Senders.Overflows != m.before.Senders.Overflows {
		m.warn("XDP has no room to count an address: raise guard.max_addresses, unless one IPv6 /48 has used up its share",
			"entries", stats.Senders.Entries, "capacity", stats.Senders.Capacity)
	}
	for _, activity := range stats.Activities {
		port := activity.Port.Number
		if activity.Counted {
			delete(m.quietPorts, port)
		} else if activity.Segments >= suspiciousSegments && !m.quietPorts[port] {
			m.quietPorts[port] = true
			m.agent.Log.Warn("a port receives data, and XDP has counted no token request on it", "port", port, "causes", causes[activity.Port.Count])
		}
	}
	m.before = stats
}

const behindNAT = "the server must be in the interface's network namespace, and not behind NAT such as Docker's"

var causes = map[loader.Count]string{
	loader.CountHTTP:        "count: http reads plain HTTP/1 only, not TLS or HTTP/2; " + behindNAT,
	loader.CountConnections: behindNAT,
}
