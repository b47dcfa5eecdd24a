package main

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"weir/userspace/schema"
)

// release is set by scripts/package.sh.
var release string

// version is the release, or else what Go has recorded of the commit.
func version() string {
	if info, ok := debug.ReadBuildInfo(); release == "" && ok {
		return strings.Trim(info.Main.Version, "v()")
	}
	return release
}

func aboutCommands() []*cobra.Command {
	return []*cobra.Command{{
		Use:   "version",
		Short: "Print weir's version",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			_, err := fmt.Fprintf(command.OutOrStdout(), "weir %s %s/%s %s\n", version(), runtime.GOOS, runtime.GOARCH, runtime.Version())
			return err
		},
	}, {
		Use:     "schema",
		Short:   "Print the policy's JSON Schema, for editors",
		Example: "  weir schema > policy.schema.json",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			text, err := schema.Generate()
			if err == nil {
				_, err = command.OutOrStdout().Write(text)
			}
			return err
		},
	}}
}
