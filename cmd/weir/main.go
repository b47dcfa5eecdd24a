// Command weir enforces an API's throttling: per-address thresholds in XDP, and tenants' limits in an agent.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	// The first signal asks for a clean stop; a second one kills.
	context.AfterFunc(ctx, stop)
	if err := rootCommand().ExecuteContext(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "weir:", err)
		os.Exit(1)
	}
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:          "weir",
		Short:        "Throttle a public API: per-address thresholds in XDP, and tenants' quotas in an agent",
		Version:      version(),
		SilenceUsage: true, SilenceErrors: true,
	}
	root.SetFlagErrorFunc(func(command *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, command.CommandPath())
	})
	root.AddCommand(runCommand(), checkCommand(), checkStoreCommand(), unloadCommand(), demoCommand(), mockCommand(), replayCommand())
	root.AddCommand(operatorCommands()...)
	root.AddCommand(aboutCommands()...)
	return root
}
