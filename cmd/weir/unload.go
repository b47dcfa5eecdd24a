package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"weir/loader"
)

func unloadCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "unload --interface NAME",
		Short: "Take the XDP guard off an interface",
		Long: "Take the XDP guard off an interface, and remove its pins with the last one. The guard outlives a stopped agent " +
			"until this is run. It reads no policy, and leaves any other owner's program alone.",
		Args: cobra.NoArgs,
	}
	interfaces := command.Flags().StringSlice("interface", nil, "A guarded interface; may be repeated.")
	pinDir := command.Flags().String("pin-dir", os.Getenv("WEIR_PIN_DIR"), "The agent's pin folder; root can leave it out.")
	command.RunE = func(command *cobra.Command, _ []string) error {
		if len(*interfaces) == 0 {
			return errors.New("name the interface: weir unload --interface eth0")
		}
		var errs []error
		for _, name := range *interfaces {
			switch wasGuarded, err := loader.Unload(name, *pinDir); {
			case err != nil:
				errs = append(errs, err)
			case wasGuarded:
				fmt.Fprintf(command.OutOrStdout(), "%s is no longer guarded.\n", name)
			default:
				fmt.Fprintf(command.OutOrStdout(), "%s was not guarded.\n", name)
			}
		}
		return errors.Join(errs...)
	}
	return command
}
