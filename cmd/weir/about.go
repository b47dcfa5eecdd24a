package main

import "github.com/spf13/cobra"

func aboutCommands() []*cobra.Command { return nil }

func version() string { return "devel" }
