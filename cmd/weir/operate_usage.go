package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"weir/userspace/admin"
	"weir/userspace/console"
	"weir/userspace/history"
)

var (
	keyHeadings = []string{"LIMIT", "ORG", "PROJECT", "CAPABILITY", "REGION", "ADDRESS"}
	keyFields   = []string{"limit", "org", "project", "capability", "region", "address"}
)

func keyCells(key *history.Key) []string {
	return []string{key.Limit, key.Org, key.Project, key.Capability, key.Region, key.Address}
}

func maxCell(most *int64) string {
	if most == nil {
		return "unlimited"
	}
	return console.Count(*most)
}

func usageCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "usage", Short: "Show what tenants have used of their limits, now or day by day", Args: operands(0, 0),
		Example: "  weir usage --top 20\n  weir usage --client acme-web\n  weir usage --org acme --days 30 --output csv",
	}
	var selection admin.Selection
	flags := command.Flags()
	tenantFlags(command, &selection.Tenant)
	flags.StringVar(&selection.Limit, "limit", "", "Only this limit.")
	flags.StringVar(&selection.Find, "find", "", "Only organizations, projects and addresses with this text in them.")
	top := flags.Uint("top", 0, "Only this many of the fullest.")
	days := flags.Uint("days", 0, fmt.Sprintf("Show quotas' counts for each of this many UTC days, today included; at most %d.", history.Days))
	command.MarkFlagsMutuallyExclusive("top", "days")
	return operate(command, func(o *operator) error {
		query := selection.Query().Encode()
		if flags.Changed("days") {
			return historyListing(fmt.Sprintf("history?%s&days=%d", query, *days)).print(o)
		}
		return usageListing(fmt.Sprintf("usage?%s&top=%d", query, *top)).print(o)
	}, "csv")
}

func usageListing(path string) listing[admin.Usage] {
	return listing[admin.Usage]{
		path: path, empty: "Nothing is used.",
		headings: slices.Concat(keyHeadings, []string{"USED", "MAX", "FULL", "RESETS"}),
		row: func(row *admin.Usage) []string {
			var full string
			if row.Max != nil {
				// Rounded down, so that 100% means that nothing is left.
				full = fmt.Sprintf("%.0f%%", math.Floor(100*row.Share()+1e-11))
			}
			return append(keyCells(&row.Key), console.Count(row.Used), maxCell(row.Max), full, "in "+console.Span(time.Until(row.ResetsAt)))
		},
		fields: slices.Concat(keyFields, []string{"used", "max", "resets_at"}),
		record: func(row *admin.Usage) []string {
			var most string
			if row.Max != nil {
				most = strconv.FormatInt(*row.Max, 10)
			}
			return append(keyCells(&row.Key), strconv.FormatInt(row.Used, 10), most, row.ResetsAt.Format(time.RFC3339))
		},
	}
}

func historyListing(path string) listing[history.Row] {
	cells := func(row *history.Row, used string) []string {
		return slices.Concat([]string{row.Day}, keyCells(&row.Key), []string{used})
	}
	return listing[history.Row]{
		path: path, empty: "No quota was charged on those days.",
		headings: slices.Concat([]string{"DAY"}, keyHeadings, []string{"USED"}),
		row:      func(row *history.Row) []string { return cells(row, console.Count(row.Used)) },
		fields:   slices.Concat([]string{"day"}, keyFields, []string{"used"}),
		record:   func(row *history.Row) []string { return cells(row, strconv.FormatInt(row.Used, 10)) },
	}
}
