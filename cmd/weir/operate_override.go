package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"weir/userspace/admin"
	"weir/userspace/policy"
)

func overrideCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "override [LIMIT]", Aliases: []string{"overrides"}, Args: operands(0, 1),
		Short: "Change a tenant's figures for a limit now; with no limit, list the overrides",
		Example: "  weir override org-daily --org acme --max 2000000 --for 24h --reason 'peak season'\n" +
			"  weir override org-daily --org acme --remove",
	}
	var change admin.OverrideChange
	flags := command.Flags()
	tenantFlags(command, &change.Tenant)
	most := flags.String("max", "", "A number, or unlimited.")
	refill := flags.String("refill", "", "A bucket's refill, such as 40/s.")
	flags.StringVar(&change.For, "for", "", "How long it lasts, such as 12h or 7d; until removed if absent.")
	flags.StringVar(&change.Reason, "reason", "", reasonUsage)
	remove := flags.Bool("remove", false, "Remove the override, so that the policy's figures apply again.")
	return operate(command, func(o *operator) error {
		if *most != "" {
			change.Max = new(admin.Max)
			if err := (*policy.Max)(change.Max).UnmarshalText([]byte(*most)); err != nil {
				return fmt.Errorf("--max: %w", err)
			}
		}
		if *refill != "" {
			change.Refill = new(policy.Rate)
			if err := change.Refill.UnmarshalText([]byte(*refill)); err != nil {
				return fmt.Errorf("--refill: %w", err)
			}
		}
		switch {
		case len(o.args) == 0 && (*remove || change != admin.OverrideChange{}):
			return errors.New("name the limit, as in: weir override org-daily --org acme --max 2000000")
		case len(o.args) == 0:
			return overrideListing.print(o)
		case *remove && *most+*refill+change.For != "":
			return errors.New("--remove takes no --max, --refill or --for")
		}
		if change.Limit = o.args[0]; *remove {
			override, err := admin.Post[admin.Override](o.ctx, o.agent, "overrides/remove", change)
			return o.report(override, err, func() { o.say("Removed the override of %s.", override.Target()) })
		}
		override, err := admin.Post[admin.Override](o.ctx, o.agent, "overrides", change)
		return o.report(override, err, func() {
			o.say("%s has %s %s.", override.Target(), override.Figures(), override.Lasts())
			o.notes(override.Notes)
		})
	})
}

var overrideListing = listing[admin.Override]{
	path: "overrides", empty: "No operator has overridden a limit.",
	headings: []string{"LIMIT", "ORG", "PROJECT", "FIGURES", "EXPIRES", "REASON", "NOTE"},
	row: func(o *admin.Override) []string {
		return []string{o.Limit, o.Org, o.Project, o.Figures(), expiryCell(&o.Term), o.Reason, strings.Join(o.Notes, "; ")}
	},
}
