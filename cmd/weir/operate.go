package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"weir/userspace/admin"
	"weir/userspace/console"
	"weir/userspace/policy"
)

func operatorCommands() []*cobra.Command {
	return []*cobra.Command{
		statusCommand(), usageCommand(), penaltiesCommand(), explainCommand(), pardonCommand(),
		blockCommand(), unblockCommand(), overrideCommand(), auditCommand(), dashboardCommand(),
	}
}

// operator is one run of a command that talks to the agent.
type operator struct {
	ctx    context.Context
	agent  *admin.Client
	args   []string
	out    io.Writer
	format string
}

// operate gives a command the flags that all operators' commands have, and its action.
func operate(command *cobra.Command, action func(*operator) error, moreFormats ...string) *cobra.Command {
	flags, formats := command.Flags(), append([]string{"table", "json"}, moreFormats...)
	flags.SortFlags = false
	stateDir := flags.String("state-dir", "", "The agent's state folder; if absent, found as weir run finds it.")
	config := flags.StringP("config", "c", os.Getenv("WEIR_CONFIG"), "The agent's policy, if that is what names its state folder.")
	format := flags.StringP("output", "o", "table", "One of "+strings.Join(formats, ", ")+".")
	command.RunE = func(command *cobra.Command, args []string) (err error) {
		if *format = strings.ToLower(*format); !slices.Contains(formats, *format) {
			return fmt.Errorf("--output cannot be %q%s", *format, policy.Suggest(*format, formats))
		}
		// An unset variable in a script must not widen a selection, or make a block last for good.
		flags.Visit(func(flag *pflag.Flag) {
			if flag.Value.String() == "" && flag.Name != "reason" {
				err = fmt.Errorf("--%s is empty", flag.Name)
			}
		})
		if err != nil {
			return err
		}
		dir := cmp.Or(*stateDir, os.Getenv("WEIR_STATE_DIR"))
		if dir == "" && *config != "" {
			rules, err := policy.Load(*config)
			if err != nil {
				return fmt.Errorf("%w\ngive --state-dir to reach the agent without reading its policy", err)
			}
			dir = string(rules.Run.StateDir)
		}
		out := bufio.NewWriter(command.OutOrStdout())
		err = action(&operator{command.Context(), admin.NewClient(cmp.Or(dir, defaultStateDir())), args, out, *format})
		if err = cmp.Or(err, out.Flush()); err != nil {
			return errors.New(console.Safe(err.Error()))
		}
		return nil
	}
	return command
}

func (o *operator) say(format string, args ...any) { console.Line(o.out, format, args...) }

func (o *operator) notes(notes []string) {
	for _, note := range notes {
		o.say("Note: %s.", note)
	}
}

// report prints a result as JSON, or else has words say it.
func (o *operator) report(result any, err error, words func()) error {
	switch {
	case err != nil:
		return err
	case o.format == "json":
		encoder := json.NewEncoder(o.out)
		encoder.SetIndent("", "  ")
		return encoder.Encode(result)
	}
	words()
	return nil
}

// listing says how to print one of the agent's lists.
type listing[T any] struct {
	path     string
	empty    string // in place of a table with no rows
	headings []string
	row      func(*T) []string
	fields   []string // of CSV
	record   func(*T) []string
}

func (l listing[T]) print(o *operator) error {
	switch o.format {
	case "json":
		return l.printJSON(o)
	case "csv":
		return l.printCSV(o)
	}
	var rows [][]string
	err := admin.List(o.ctx, o.agent, l.path, func(item *T) error {
		rows = append(rows, l.row(item))
		return nil
	})
	if err == nil && rows == nil {
		o.say("%s", l.empty)
	} else if err == nil {
		err = console.Table(o.out, l.headings, rows)
	}
	return err
}

func (l listing[T]) printJSON(o *operator) error {
	before, end := "[\n", "[]\n"
	err := admin.List(o.ctx, o.agent, l.path, func(item *T) error {
		text, err := json.Marshal(item)
		if err == nil {
			_, err = fmt.Fprintf(o.out, "%s  %s", before, text)
		}
		before, end = ",\n", "\n]\n"
		return err
	})
	if err == nil {
		_, err = io.WriteString(o.out, end)
	}
	return err
}

func (l listing[T]) printCSV(o *operator) error {
	sheet := csv.NewWriter(o.out)
	_ = sheet.Write(l.fields) // Error reports a failure
	err := admin.List(o.ctx, o.agent, l.path, func(item *T) error {
		record := l.record(item)
		for i := range record {
			record[i] = console.Cell(record[i])
		}
		return sheet.Write(record)
	})
	if err != nil {
		return err
	}
	sheet.Flush()
	return sheet.Error()
}

func tenantFlags(command *cobra.Command, tenant *admin.Tenant) {
	command.Flags().StringVar(&tenant.Org, "org", "", "An organization.")
	command.Flags().StringVar(&tenant.Project, "project", "", "One of that organization's projects.")
	command.Flags().StringVar(&tenant.Client, "client", "", "A client, which stands for its project and organization.")
}

// operands accepts from least to most arguments, and otherwise shows the command's form.
func operands(least, most int) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("write: %s; see `%s --help`", command.UseLine(), command.CommandPath())
		}
		return nil
	}
}
