package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"weir/loader"
	"weir/userspace/admin"
	"weir/userspace/audit"
	"weir/userspace/console"
	"weir/userspace/guard"
	"weir/userspace/metrics"
)

func statusCommand() *cobra.Command {
	return operate(&cobra.Command{Use: "status", Short: "Show the running agent's health, verdicts and XDP", Args: operands(0, 0)}, func(o *operator) error {
		status, err := admin.Get[admin.Status](o.ctx, o.agent, "status")
		return o.report(status, err, func() { o.sayStatus(&status) })
	})
}

func (o *operator) sayStatus(status *admin.Status) {
	mode := "enforcing"
	if status.Shadow {
		mode = "in shadow mode"
	}
	o.fact("Agent", fmt.Sprintf("weir %s, pid %d, up %s, %s", status.Version, status.PID, console.Span(status.Time.Sub(status.Started)), mode))
	if len(status.Problems) == 0 {
		o.fact("Health", "ready")
	}
	for _, problem := range status.Problems {
		o.fact("PROBLEM", strings.Split(problem, "\n")...)
	}
	o.fact("Policy", status.Policy)
	o.fact("Store", status.Store)
	var listeners []string
	for _, name := range slices.Sorted(maps.Keys(status.Listeners)) {
		listeners = append(listeners, name+" on "+status.Listeners[name])
	}
	o.fact("Listening", listeners...)
	o.fact("XDP", describeXDP(status.XDP)...)
	if len(status.Requests) == 0 {
		o.fact("Requests", "none yet")
	}
	o.fact("Requests", describeTallies(status.Requests)...)
	o.fact("Shadowed", describeTallies(status.Shadowed)...)
	box := status.Penalties
	o.fact("Penalties", fmt.Sprintf("%d in force, %d of them flooding; %d in shadow", box["penalised"]+box["shed"], box["shed"], box["shadow"]))
	o.fact("Blocks", console.Count(status.Blocks))
	o.fact("Overrides", console.Count(status.Overrides))
}

// fact prints lines beside a label.
func (o *operator) fact(label string, lines ...string) {
	for _, line := range lines {
		o.say("%-11s%s", label, line)
		label = ""
	}
}

func describeTallies(tallies []metrics.Tally) (lines []string) {
	for _, tally := range tallies {
		lines = append(lines, strings.TrimSuffix(fmt.Sprintf("%s %s by %s", console.Count(tally.Count), tally.Verdict, tally.Limit), " by "))
	}
	return lines
}

func describeXDP(xdp *guard.Status) (lines []string) {
	if xdp == nil {
		return []string{"off"}
	}
	for _, link := range xdp.Interfaces {
		state := link.Mode + " mode"
		if link.Mode == "" {
			state = "NOT GUARDED"
		}
		lines = append(lines, strings.TrimSuffix(fmt.Sprintf("%s: %s: %s", link.Name, state, link.Reason), ": "))
	}
	var passed uint64
	for _, packets := range xdp.Packets {
		if packets.Action == string(loader.Pass) {
			passed += packets.Count
		} else if packets.Count > 0 {
			lines = append(lines, fmt.Sprintf("%s packets: %s, %s", console.Count(packets.Count), packets.Action, packets.Reason))
		}
	}
	lines = append(lines, console.Count(passed)+" packets: pass")
	for _, table := range xdp.Tables {
		lines = append(lines, fmt.Sprintf("table of %s: %s of %s", table.Name, console.Count(table.Entries), console.Count(table.Capacity)))
	}
	return lines
}

func auditCommand() *cobra.Command {
	return operate(&cobra.Command{Use: "audit", Short: "List every pardon, block, override and reload", Args: operands(0, 0)}, listing[audit.Entry]{
		path: "audit", empty: "Nothing has been changed.",
		headings: []string{"TIME", "WHO", "ACTION", "TARGET", "DETAIL", "REASON", "ERROR"},
		row: func(entry *audit.Entry) []string {
			var at string
			if !entry.Time.IsZero() {
				at = entry.Time.Format(time.RFC3339)
			}
			return []string{at, entry.Actor, entry.Action, entry.Target, entry.Detail, entry.Reason, entry.Error}
		},
	}.print)
}

func dashboardCommand() *cobra.Command {
	return operate(&cobra.Command{
		Use: "dashboard", Short: "Print a link that opens the dashboard, signed in for 12 hours", Args: operands(0, 0),
	}, func(o *operator) error {
		link, err := admin.Get[admin.Link](o.ctx, o.agent, "dashboard")
		return o.report(link, err, func() { o.say("%s", link.URL) })
	})
}
