// Package weirtest builds and drives the real weir program, for end-to-end tests.
package weirtest

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// Patience is how long a test waits for something that must happen. It is no claim about speed.
const Patience = 60 * time.Second

var binary, root string

// Main builds weir, runs a package's tests and exits. WEIR_BINARY names a program to use instead, which spares each
// package the build.
func Main(m *testing.M) {
	if err := findRoot(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	dir, err := os.MkdirTemp("", "weirtest")
	if err == nil {
		err = build(dir)
	}
	code := 1
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
	} else {
		code = m.Run()
	}
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

func findRoot() (err error) {
	for root, err = os.Getwd(); err == nil && root != "/"; root = filepath.Dir(root) {
		if _, err := os.Stat(filepath.Join(root, "go.mod")); err == nil {
			return nil
		}
	}
	return fmt.Errorf("no go.mod above the working directory")
}

func build(dir string) error {
	if binary = os.Getenv("WEIR_BINARY"); binary != "" {
		return nil
	}
	binary = filepath.Join(dir, "weir")
	command := exec.Command("go", "build", "-ldflags=-s -w", "-o", binary, "./cmd/weir")
	command.Dir = root
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("building weir: %w\n%s", err, output)
	}
	return os.Chmod(dir, 0o755) // some tests run it as another user
}

// Binary is the path of the program.
func Binary() string { return binary }

// Repository returns the path of a file of the project, such as "configs/fedex.yaml".
func Repository(name string) string { return filepath.Join(root, name) }

// Tool returns the path of a program that scripts/tools.sh installed from a conda-forge package.
func Tool(pkg, program string) string {
	return filepath.Join(cmp.Or(os.Getenv("WEIR_TOOLS"), os.Getenv("HOME")+"/.cache/weir/tools"), pkg, "bin", program)
}

// Command returns a weir command that no WEIR_ variable of the test's own environment reaches.
func Command(args ...string) *exec.Cmd {
	command := exec.Command(binary, args...)
	for _, variable := range os.Environ() {
		if !strings.HasPrefix(variable, "WEIR_") {
			command.Env = append(command.Env, variable)
		}
	}
	return command
}

// Output runs a weir command that must succeed, and returns its standard output.
func Output(t testing.TB, args ...string) string {
	t.Helper()
	command, stderr := Command(args...), new(strings.Builder)
	command.Stderr = stderr
	stdout, err := command.Output()
	if err != nil {
		t.Fatalf("weir %s: %v\n%s%s", strings.Join(args, " "), err, stdout, stderr)
	}
	return string(stdout)
}

// Fails runs a weir command that must fail, saying each of want.
func Fails(t testing.TB, args []string, want ...string) {
	t.Helper()
	command := Command(args...)
	var output strings.Builder
	command.Stdout, command.Stderr = &output, &output
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	timer := time.AfterFunc(Patience, func() { _ = command.Process.Kill() })
	if err := command.Wait(); !timer.Stop() || err == nil {
		t.Fatalf("weir %s did not fail:\n%s", strings.Join(args, " "), &output)
	}
	for _, text := range want {
		if !strings.Contains(output.String(), text) {
			t.Errorf("weir %s does not say %q:\n%s", strings.Join(args, " "), text, &output)
		}
	}
}

// Write puts text in a file of a new temporary folder, and returns its path.
func Write(t testing.TB, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	Rewrite(t, path, text)
	return path
}

// Rewrite replaces a file at once.
func Rewrite(t testing.TB, path, text string) {
	t.Helper()
	if err := os.WriteFile(path+".new", []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	if err := os.Rename(path+".new", path); err != nil {
		t.Fatal(err)
	}
}

// Eventually waits until holds does.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// AvoidMidnight waits out the last minutes of a UTC day, in which a test of a daily quota would see it reset.
func AvoidMidnight() {
	if left := time.Until(time.Now().Truncate(24 * time.Hour).Add(24 * time.Hour)); left < 3*time.Minute {
		time.Sleep(left + time.Second)
	}
}
