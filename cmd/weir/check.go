package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"weir/userspace/agent"
)

func checkCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "check --config FILE",
		Short: "Check a policy, the files that it names and, with --interface, the host",
		Long:  "Check a policy, the files that it names and, with --interface, the host. It takes the flags of weir run, and changes nothing.",
		Args:  cobra.NoArgs,
	}
	settings := addSettings(command)
	command.RunE = func(command *cobra.Command, _ []string) error {
		rules, err := settings.load()
		if err != nil {
			return err
		}
		if err := agent.Check(rules); err != nil {
			return err
		}
		out := command.OutOrStdout()
		if err := checkGuard(out, rules); err != nil {
			return err
		}
		for _, warning := range rules.Warnings() {
			fmt.Fprintln(out, "warning:", warning)
		}
		_, err = fmt.Fprintf(out, "The policy is valid. Thresholds: %d, capabilities: %d, limits: %d, organizations: %d.\n",
			len(rules.Rule.Thresholds), len(rules.Capabilities), len(rules.Limits), len(rules.Organizations))
		return err
	}
	return command
}
