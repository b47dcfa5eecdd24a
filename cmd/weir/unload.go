package main

import "github.com/spf13/cobra"

func guardCommands() []*cobra.Command { return nil }
