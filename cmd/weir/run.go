package main

import (
	"io"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/spf13/cobra"

	"weir/userspace/agent"
)

const heapFloor = 32 << 20

func runCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "run --config FILE",
		Short: "Enforce a policy",
		Long: "Enforce a policy. SIGHUP, or a change to the file, reloads it.\n\n" +
			"Every flag can also be set in the environment (--state-dir is WEIR_STATE_DIR) or in the policy (run.state_dir).",
		Example: "  weir run --config configs/fedex.yaml --listen :8080 --upstream http://127.0.0.1:9000 --interface eth0",
		Args:    cobra.NoArgs,
	}
	settings := addSettings(command)
	command.RunE = func(command *cobra.Command, _ []string) error {
		reload := make(chan os.Signal, 1)
		signal.Notify(reload, syscall.SIGHUP)
		signal.Ignore(syscall.SIGPIPE) // or a log reader that goes away would take the agent with it
		options := agent.Options{Load: settings.load, Reload: reload, Version: version()}
		var err error
		if options.Config, err = settings.config(); err != nil {
			return err
		}
		if info, err := os.Stat(options.Config); err == nil {
			options.ConfigTime = info.ModTime()
		}
		rules, err := settings.load()
		if err != nil {
			return err
		}
		options.Log = newLog(command.ErrOrStderr(), rules.Run.LogFormat)
		// On a small heap, the collector would run every few hundred requests. This memory is never touched.
		defer runtime.KeepAlive(make([]byte, heapFloor))
		return agent.Run(command.Context(), rules, options)
	}
	return command
}

func newLog(out io.Writer, format string) *slog.Logger {
	if format == "json" {
		return slog.New(slog.NewJSONHandler(out, nil))
	}
	return slog.New(slog.NewTextHandler(out, nil))
}
