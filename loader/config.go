package loader

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"weir/userspace/clock"
	"weir/userspace/route"
	"weir/userspace/threshold"
)

// The kernel's caps.
const (
	MaxPorts      = int(bpfCapMAX_PORTS)
	MaxRoutes     = int(bpfCapMAX_ROUTES)
	MaxThresholds = int(bpfCapMAX_THRESHOLDS)
	MaxDepth      = int64(bpfCapMAX_DEPTH) // the highest max of a threshold that XDP counts
	MaxPenalties  = int(bpfCapMAX_PENALTIES)
	MaxSenders    = int(bpfCapMAX_SENDERS)
	MaxListed     = 1_000_000 // ranges in the two lists together
	MaxRate       = 100_000_000
)

// sitesPerTable is how many IPv6 /48s it takes to fill a table.
const sitesPerTable = 16

// Count says who counts token requests on a port.
type Count uint8

// The counters.
const (
	CountAgent       = Count(bpfCountCOUNT_AGENT)
	CountHTTP        = Count(bpfCountCOUNT_HTTP)
	CountConnections = Count(bpfCountCOUNT_CONNECTIONS)
)

// Port is a guarded TCP port. Of two with one number, that with the narrower destination comes first.
type Port struct {
	Number       uint16
	Count        Count
	Destinations []netip.Prefix // none: every address
}

// Config is everything that the guard enforces.
type Config struct {
	Ports       []Port
	TokenRoutes []route.Pattern // for CountHTTP
	// Rule judges what XDP counts. Under its Shadow no penalty is enforced. Its MaxSenders is not read.
	Rule threshold.Rule

	Exempt  []netip.Prefix // never metered or dropped, even if also blocked
	Blocked []netip.Prefix

	DropPenalised    bool
	PenaltyCoversAll bool // under CountHTTP, not only token requests
	// A second's allowance for a shed sender.
	ShedConnections, ShedPackets int
	SYNCeiling                   int  // a second, for each sender; 0 is none
	Shadow                       bool // nothing is enforced

	// The tables' capacities.
	Penalties, Senders int
}

// Validate reports what the kernel could not enforce. It needs no privileges.
func (c *Config) Validate() error {
	_, err := c.compile()
	return err
}

func (c *Config) counts(count Count) bool {
	return slices.ContainsFunc(c.Ports, func(p Port) bool { return p.Count == count })
}

// CountsInKernel reports whether XDP counts token requests on some port.
func (c *Config) CountsInKernel() bool { return c.counts(CountHTTP) || c.counts(CountConnections) }

func (c *Config) checkCaps() error {
	var errs []error
	within := func(what string, value, least, most int) {
		if value < least || value > most {
			errs = append(errs, fmt.Errorf("%s is %d; XDP takes %d to %d", what, value, least, most))
		}
	}
	within("the number of guarded ports", len(c.Ports), 0, MaxPorts)
	within("the number of listed address ranges", len(c.Exempt)+len(c.Blocked), 0, MaxListed)
	within("the size of the penalty table", c.Penalties, 1, MaxPenalties)
	within("the size of the sender table", c.Senders, 1, MaxSenders)
	within("the SYN ceiling", c.SYNCeiling, 0, MaxRate)
	within("the shed allowance of connections", c.ShedConnections, 0, MaxRate)
	within("the shed allowance of packets", c.ShedPackets, 0, MaxRate)
	if len(errs) > 0 || !c.CountsInKernel() {
		return errors.Join(errs...)
	}
	within("the number of thresholds", len(c.Rule.Thresholds), 0, MaxThresholds)
	within("the rate above which an address is shed", int(c.Rule.ShedAbove), 0, int(MaxDepth))
	for _, t := range c.Rule.Thresholds {
		within(fmt.Sprintf("the max of threshold %q", t.Name), int(t.Max), 1, int(MaxDepth))
	}
	if len(errs) > 0 {
		return fmt.Errorf("%w: change that, or let the agent count every port (count: agent)", errors.Join(errs...))
	}
	return nil
}

// settings returns the program's constants, but for the seed and the routes. The caps must have been checked.
func (c *Config) settings() bpfConfig {
	settings := bpfConfig{
		Penalty:          nanos(c.Rule.Penalty),
		Memory:           nanos(c.Rule.Memory()),
		ShedQuiet:        nanos(c.Rule.ShedQuiet),
		ShedConnections:  paceOf(c.ShedConnections),
		ShedPackets:      paceOf(c.ShedPackets),
		HasLists:         len(c.Exempt)+len(c.Blocked) > 0,
		HasDestinations:  slices.ContainsFunc(c.Ports, func(p Port) bool { return len(p.Destinations) > 0 }),
		HasCountedPorts:  c.CountsInKernel(),
		DropPenalised:    c.DropPenalised,
		PenaltyCoversAll: c.PenaltyCoversAll,
		Shadow:           c.Shadow,
		ShadowPenalties:  c.Shadow || c.Rule.Shadow,
	}
	if c.SYNCeiling > 0 {
		settings.SynCeiling = paceOf(c.SYNCeiling)
	}
	for table, capacity := range map[bpfTable]int{bpfTableTABLE_PENALTIES: c.Penalties, bpfTableTABLE_SENDERS: c.Senders} {
		settings.Capacity[table] = uint32(capacity)
		settings.SiteCapacity[table] = uint32(max(1, capacity/sitesPerTable))
	}
	if settings.HasCountedPorts {
		settings.ShedAbove = uint32(c.Rule.ShedAbove)
		settings.ThresholdCount = uint32(len(c.Rule.Thresholds))
		for i, t := range c.Rule.Thresholds {
			slot := &settings.Thresholds[i]
			slot.Per, slot.Max, slot.Id = nanos(t.Per), uint32(t.Max), thresholdID(t.Name)
		}
	}
	return settings
}

// paceOf allows perSecond at once and each second, and nothing if that is 0.
func paceOf(perSecond int) bpfPace {
	interval := uint64(time.Second) / uint64(max(1, perSecond))
	return bpfPace{Interval: interval, Span: interval * uint64(perSecond)}
}

func thresholdID(name string) uint32 { return uint32(xxhash.Sum64String(name)) }

// nanos converts to the kernel's unit. A time from before the boot becomes 0.
func nanos(m clock.Micros) uint64 { return uint64(max(0, m.Duration())) }

func micros(nanos uint64) clock.Micros { return clock.Span(time.Duration(nanos)) }
