package loader

// Action is what the guard did with a packet.
type Action string

// The actions. Under the last two, shadow mode let the packet pass.
const (
	Pass       Action = "pass"
	Drop       Action = "drop"
	Reset      Action = "reset"
	WouldDrop  Action = "would_drop"
	WouldReset Action = "would_reset"
)

// Verdict is an action and its reason.
type Verdict struct {
	Action Action
	Reason string
}

var verdicts = [bpfReasonREASON_COUNT]Verdict{
	bpfReasonPASS_UNGUARDED:   {Pass, "unguarded"},
	bpfReasonPASS_FRAGMENT:    {Pass, "fragment"},
	bpfReasonPASS_EXEMPT:      {Pass, "exempt"},
	bpfReasonPASS_CLEAR:       {Pass, "clear"},
	bpfReasonPASS_ALLOWANCE:   {Pass, "allowance"},
	bpfReasonPASS_COUNTED:     {Pass, "counted"},
	bpfReasonPASS_REPEATED:    {Pass, "repeated"},
	bpfReasonPASS_UNVERIFIED:  {Pass, "unverified"},
	bpfReasonPASS_TABLE_FULL:  {Pass, "table_full"},
	bpfReasonDROP_BLOCKED:     {Drop, "blocked"},
	bpfReasonDROP_MALFORMED:   {Drop, "malformed"},
	bpfReasonDROP_SYN_CEILING: {Drop, "syn_ceiling"},
	bpfReasonDROP_OVERLAP:     {Drop, "overlap"},
	bpfReasonDROP_PENALISED:   {Drop, "penalised"},
	bpfReasonDROP_SHED:        {Drop, "shed"},
	bpfReasonRESET_PENALISED:  {Reset, "penalised"},
}

var inShadow = map[Action]Action{Drop: WouldDrop, Reset: WouldReset}

// Fill is how full a table is.
type Fill struct {
	Entries, Capacity int
	Overflows         uint64 // times that it had no room
}

// Activity is what has arrived on a port where XDP counts, under the present configuration.
type Activity struct {
	Port     Port
	Counted  bool // any token request at all
	Segments int  // with data, before that; it stops at 1,000
}

// Stats are the guard's figures. Its counters run for as long as the tables are pinned.
type Stats struct {
	Packets            map[Verdict]uint64 // has every verdict that there is
	Penalties, Senders Fill
	LostNews           uint64
	Activities         []Activity
}

// Guarded returns how many packets came to guarded ports, and how many of those were exempt.
func (s *Stats) Guarded() (all, exempt uint64) {
	for _, count := range s.Packets {
		all += count
	}
	all -= s.Packets[verdicts[bpfReasonPASS_UNGUARDED]] + s.Packets[verdicts[bpfReasonPASS_FRAGMENT]]
	return all, s.Packets[verdicts[bpfReasonPASS_EXEMPT]]
}

// Stats reads the figures.
func (g *Guard) Stats() (Stats, error) {
	var cpus []bpfCpu
	if err := g.tables.byName[bpfMapCpus].Lookup(uint32(0), &cpus); err != nil {
		return Stats{}, err
	}
	ledger, err := g.tables.ledger()
	if err != nil {
		return Stats{}, err
	}
	stats := Stats{Packets: map[Verdict]uint64{}, LostNews: ledger.LostNews}
	for _, cpu := range cpus {
		for reason, verdict := range verdicts {
			stats.Packets[verdict] += cpu.Packets[reason]
			if action, can := inShadow[verdict.Action]; can {
				stats.Packets[Verdict{action, verdict.Reason}] += cpu.Shadowed[reason]
			}
		}
	}

	g.programMu.RLock()
	defer g.programMu.RUnlock()
	config := &g.program.config
	fillOf := func(table bpfTable, capacity int) Fill {
		return Fill{Entries: int(max(0, int64(ledger.Entries[table]))), Capacity: capacity, Overflows: ledger.Overflows[table]}
	}
	stats.Penalties = fillOf(bpfTableTABLE_PENALTIES, config.Penalties)
	stats.Senders = fillOf(bpfTableTABLE_SENDERS, config.Senders)
	for index, port := range config.Ports {
		if port.Count == CountAgent {
			continue
		}
		var activity bpfActivity
		if err := g.program.Activities.Lookup(uint32(index), &activity); err != nil {
			return Stats{}, err
		}
		stats.Activities = append(stats.Activities, Activity{port, activity.Counted != 0, int(activity.Segments)})
	}
	return stats, nil
}
