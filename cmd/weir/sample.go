package main

import "github.com/spf13/cobra"

func sampleCommands() []*cobra.Command { return nil }
