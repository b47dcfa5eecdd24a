package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"weir/userspace/fleet"
)

func checkStoreCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "check-store --config FILE --store URL",
		Short: "Check that a fleet's store can be reached and suits the policy",
		Long:  "Check that a fleet's store can be reached and suits the policy. It takes the flags of weir run, and does not join the fleet.",
		Args:  cobra.NoArgs,
	}
	settings := addSettings(command)
	command.RunE = func(command *cobra.Command, _ []string) error {
		rules, err := settings.load()
		if err != nil {
			return err
		}
		if rules.Run.Store == "" {
			return errors.New("no store: give --store URL, such as redis://valkey.internal:6379")
		}
		target, err := fleet.ParseTarget(rules.Run.Store)
		if err != nil {
			return err
		}
		survey, err := fleet.Inspect(command.Context(), target, rules)
		if err != nil {
			return fmt.Errorf("store %s: %w", target, err)
		}
		out := command.OutOrStdout()
		for _, warning := range survey.Warnings {
			fmt.Fprintln(out, "warning:", warning)
		}
		_, err = fmt.Fprintf(out, "The store is usable. Server: %s, mode: %s, primaries: %d, nodes: %d.\n",
			survey.Server, survey.Mode, survey.Primaries, survey.Nodes)
		return err
	}
	return command
}
