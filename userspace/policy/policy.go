// Package policy reads a policy file and compiles it into the tables that decisions use.
package policy

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v3"

	"weir/userspace/address"
	"weir/userspace/runtask"
	"weir/userspace/threshold"
)

// MaxSize is the size of the largest policy file.
const MaxSize = 16 << 20

// Policy is a checked File and its tables. It never changes once made.
type Policy struct {
	File
	Compiled []Limit // File.Limits, in the same order
	Rule     threshold.Rule

	Allow, Block, TrustedProxies, FrontProxies address.List

	// Strategies are the default capacity provider strategies, by ECS cluster.
	Strategies map[string]runtask.Strategy
	// CountsLaunches says whether any limit needs RunTask calls priced.
	CountsLaunches bool

	routes
	tenants
}

// Load reads a policy file.
func Load(path string) (*Policy, error) {
	text, err := Read(path)
	if err != nil {
		return nil, err
	}
	return Parse(path, text)
}

// Read returns a policy file's bytes, and one more than MaxSize if it is too large.
func Read(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("reading the policy: %w", err)
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, MaxSize+1))
	if err != nil {
		return nil, fmt.Errorf("reading the policy: %w", err)
	}
	return text, nil
}

// Parse compiles a policy's text. path names it in errors, and relative paths in it start from that file's folder.
// It opens no other file.
func Parse(path string, text []byte) (*Policy, error) {
	root, err := parseYAML(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	faults := &Faults{File: path}
	c := compiler{Policy: new(Policy), faults: faults, root: root}
	d := decoder{Faults: faults, dir: filepath.Dir(path)}
	d.decode(root, reflect.ValueOf(&c.File).Elem(), "the policy", "")
	if len(faults.List) == 0 {
		c.compile()
	}
	if len(faults.List) > 0 {
		return nil, faults
	}
	return c.Policy, nil
}

func parseYAML(text []byte) (*yaml.Node, error) {
	if len(text) > MaxSize {
		return nil, fmt.Errorf("a policy may have at most %d MiB; let a jwt or header identity name the tenants", MaxSize>>20)
	}
	var document yaml.Node
	stream := yaml.NewDecoder(bytes.NewReader(text))
	if err := stream.Decode(&document); errors.Is(err, io.EOF) {
		return nil, errors.New("the policy is empty: it needs at least `version: 1`")
	} else if err != nil {
		return nil, syntaxError(err, text)
	}
	for {
		var extra yaml.Node
		switch err := stream.Decode(&extra); {
		case errors.Is(err, io.EOF):
			return document.Content[0], nil
		case err != nil:
			return nil, syntaxError(err, text)
		case !isNull(extra.Content[0]):
			return nil, fmt.Errorf("line %d: a second YAML document begins: a policy is one, so remove the ---", extra.Line)
		}
	}
}

func syntaxError(err error, text []byte) error {
	message := strings.TrimPrefix(err.Error(), "yaml: ")
	switch {
	case bytes.Contains(text, []byte("\n```")):
		message += " (remove the ``` lines around the policy)"
	case bytes.Contains(text, []byte(":\u00a0")), bytes.Contains(text, []byte("\n\u00a0")):
		message += " (the file has no-break spaces, as from a web page: replace them with plain ones)"
	case strings.Contains(message, "cannot start any token"):
		message += " (indent with spaces, not tabs)"
	case strings.Contains(message, "expected ',' or"):
		message += " (inside [ ] or { }, quote a route that has a {name})"
	case strings.Contains(message, "UTF-8"), strings.Contains(message, "control characters"):
		message += " (save the file as UTF-8)"
	}
	return errors.New(message)
}

// ShadowEverything returns the policy as --shadow makes it.
func (p *Policy) ShadowEverything() *Policy {
	shadowed := *p
	shadowed.Run.Shadow, shadowed.Guard.Shadow, shadowed.TokenService.Shadow, shadowed.Rule.Shadow = true, true, true, true
	return &shadowed
}
