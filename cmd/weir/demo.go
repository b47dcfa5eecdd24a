package main

import (
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"weir/userspace/demo"
)

func demoCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "demo",
		Short: "Build a lab, show every mechanism at work, and clean up",
		Long: "Build a lab in network namespaces, show every mechanism at work on real traffic, and clean up. It fails if any\n" +
			"figure that it observes is wrong. Without root it leaves XDP out and runs on loopback.",
		Example: "  sudo weir demo\n  sudo weir demo --keep\n  sudo weir demo --config my-policy.yaml",
		Args:    cobra.NoArgs,
	}
	var options demo.Options
	command.Flags().BoolVar(&options.Keep, "keep", false, "Leave the lab up until Ctrl-C, with traffic, and print commands to try.")
	command.Flags().StringVarP(&options.Config, "config", "c", "", "Serve this policy in place of the tour; implies --keep.")
	command.RunE = func(command *cobra.Command, _ []string) (err error) {
		// Cleaning up is quick, so neither a second Ctrl-C, a closed terminal nor a closed pipe may cut it short.
		ctx, stop := signal.NotifyContext(command.Context(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
		defer stop()
		if options.Program, err = os.Executable(); err != nil {
			return err
		}
		options.Out = os.Stdout
		options.Color = term.IsTerminal(int(os.Stdout.Fd())) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
		return demo.Run(ctx, options)
	}
	return command
}
