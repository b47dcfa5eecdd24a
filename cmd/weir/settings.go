package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"weir/userspace/policy"
)

// configFlag adds --config, and returns a function that gives its value or WEIR_CONFIG's.
func configFlag(command *cobra.Command) func() (string, error) {
	path := command.Flags().StringP("config", "c", os.Getenv("WEIR_CONFIG"), "The policy file.")
	_ = command.MarkFlagFilename("config", "yaml", "yml") // fails only for a flag that does not exist
	return func() (string, error) {
		if *path == "" {
			return "", errors.New("no policy: give --config FILE, such as configs/fedex.yaml")
		}
		return *path, nil
	}
}

// settings are the keys of policy.Run as flags and environment variables. A flag outranks the environment, which
// outranks the file.
type settings struct {
	flags  *pflag.FlagSet
	config func() (string, error)
}

func flagName(field reflect.StructField) string {
	return strings.ReplaceAll(field.Tag.Get("yaml"), "_", "-")
}

func addSettings(command *cobra.Command) settings {
	flags := command.Flags()
	flags.SortFlags = false
	s := settings{flags: flags, config: configFlag(command)}
	for field := range reflect.TypeFor[policy.Run]().Fields() {
		switch name, usage := flagName(field), field.Tag.Get("doc"); field.Type.Kind() {
		case reflect.Bool:
			flags.Bool(name, false, usage)
		case reflect.Slice:
			flags.StringSlice(name, nil, usage)
		default:
			flags.String(name, "", usage)
		}
	}
	return s
}

// load reads the policy, with the settings applied.
func (s settings) load() (*policy.Policy, error) {
	path, err := s.config()
	if err != nil {
		return nil, err
	}
	rules, err := policy.Load(path)
	if err != nil {
		return nil, err
	}
	for field, value := range reflect.ValueOf(&rules.Run).Elem().Fields() {
		source := "WEIR_" + strings.ToUpper(field.Tag.Get("yaml"))
		text := os.Getenv(source)
		if flag := s.flags.Lookup(flagName(field)); flag.Changed {
			source, text = "--"+flag.Name, flag.Value.String()
			if list, isList := flag.Value.(pflag.SliceValue); isList {
				text = strings.Join(list.GetSlice(), ",")
			}
		} else if text == "" {
			continue
		}
		if value.Kind() == reflect.Slice {
			value.Set(reflect.ValueOf(strings.Fields(strings.ReplaceAll(text, ",", " "))))
		} else if err := policy.SetText(value, field.Tag, text); err != nil {
			return nil, fmt.Errorf("%s: %w", source, err)
		}
	}
	if rules.Run.StateDir == "" {
		rules.Run.StateDir = policy.Path(defaultStateDir())
	}
	return rules, nil
}

// defaultStateDir is systemd's choice, else the system's for root, else the user's own.
func defaultStateDir() string {
	if dirs := filepath.SplitList(os.Getenv("STATE_DIRECTORY")); len(dirs) > 0 {
		return dirs[0]
	}
	home, err := os.UserHomeDir()
	switch {
	case os.Geteuid() == 0 || err != nil:
		return "/var/lib/weir"
	case os.Getenv("XDG_STATE_HOME") != "":
		return filepath.Join(os.Getenv("XDG_STATE_HOME"), "weir")
	}
	return filepath.Join(home, ".local", "state", "weir")
}
