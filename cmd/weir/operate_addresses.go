package main

import (
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/spf13/cobra"

	"weir/userspace/admin"
	"weir/userspace/console"
)

const reasonUsage = "Why, for the audit log."

func penaltiesCommand() *cobra.Command {
	command := &cobra.Command{Use: "penalties", Short: "List penalised addresses: why, until when, and what XDP does to them", Args: operands(0, 0)}
	find := command.Flags().String("find", "", "Only addresses with this text in them.")
	top := command.Flags().Uint("top", 0, "Only this many: floods first, then the latest.")
	return operate(command, func(o *operator) error {
		return listing[admin.Penalty]{
			path: fmt.Sprintf("penalties?find=%s&top=%d", url.QueryEscape(*find), *top), empty: "No address is penalised.",
			headings: []string{"ADDRESS", "STATE", "XDP", "WHY", "SINCE", "UNTIL"},
			row: func(p *admin.Penalty) []string {
				return []string{p.Address, p.State, p.XDP, p.Threshold + ": " + p.Why, console.Span(time.Since(p.Since)) + " ago", console.Deadline(p.Until)}
			},
		}.print(o)
	})
}

func pardonCommand() *cobra.Command {
	command := &cobra.Command{Use: "pardon ADDRESS", Short: "End an address's penalty, and forget its token requests", Args: operands(1, 1)}
	reason := command.Flags().String("reason", "", reasonUsage)
	return operate(command, func(o *operator) error {
		pardon, err := admin.Post[admin.Pardon](o.ctx, o.agent, "pardons", admin.AddressChange{Address: o.args[0], Reason: *reason})
		return o.report(pardon, err, func() {
			if pardon.WasPenalised {
				o.say("Pardoned %s.", pardon.Address)
			} else {
				o.say("%s had no penalty; its token requests so far are forgotten.", pardon.Address)
			}
			o.notes(pardon.Notes)
		})
	})
}

func expiryCell(term *admin.Term) string {
	if term.Expires == nil {
		return "never"
	}
	return console.Deadline(*term.Expires)
}

func blockCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "block [ADDRESS|CIDR]", Aliases: []string{"blocks"}, Short: "Refuse an address or a range; with none, list the blocks", Args: operands(0, 1),
		Example: "  weir block 203.0.113.0/24 --for 6h --reason 'credential stuffing'",
	}
	var change admin.AddressChange
	command.Flags().StringVar(&change.For, "for", "", "How long it lasts, such as 30m or 7d; until weir unblock if absent.")
	command.Flags().StringVar(&change.Reason, "reason", "", reasonUsage)
	return operate(command, func(o *operator) error {
		switch {
		case len(o.args) == 0 && change != admin.AddressChange{}:
			return errors.New("give the address or range to block")
		case len(o.args) == 0:
			return listing[admin.Block]{
				path: "blocks", empty: "No address is blocked.", headings: []string{"ADDRESS", "SOURCE", "EXPIRES", "REASON"},
				row: func(block *admin.Block) []string {
					return []string{block.Address, block.Source, expiryCell(&block.Term), block.Reason}
				},
			}.print(o)
		}
		change.Address = o.args[0]
		block, err := admin.Post[admin.Block](o.ctx, o.agent, "blocks", change)
		return o.report(block, err, func() {
			o.say("Blocked %s %s.", block.Address, block.Lasts())
			o.notes(block.Notes)
		})
	})
}

func unblockCommand() *cobra.Command {
	command := &cobra.Command{Use: "unblock ADDRESS|CIDR", Short: "Remove a block that weir block made", Args: operands(1, 1)}
	reason := command.Flags().String("reason", "", reasonUsage)
	return operate(command, func(o *operator) error {
		block, err := admin.Post[admin.Block](o.ctx, o.agent, "blocks/remove", admin.AddressChange{Address: o.args[0], Reason: *reason})
		return o.report(block, err, func() {
			o.say("Removed the block of %s.", block.Address)
			o.notes(block.Notes)
		})
	})
}
