package demo_test

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"weir/cmd/weir/weirtest"
	"weir/userspace/demo"
	"weir/userspace/lab/labtest"
)

func TestTheTourShowsEveryMechanism(t *testing.T) {
	labtest.Require(t)
	s := start(t, asIs)
	s.finish(0)
	for _, want := range []string{
		`XDP \(native mode\)`, `✓ +1,400  calls reached the API`, `scaled down`, `✓ +20  Track calls served`, `✓ +6  requests refused with 403`,
		`✓ +14  requests reached the token service`, `✓ +\d+,\d{3}  of its packets dropped in XDP`, `✓ +500  calls of its neighbour`,
		`✓ +[12]\d0  tasks launched at once`, `All 29 figures`, `nothing is left behind`,
	} {
		s.await(want)
	}
	for line := range strings.Lines(s.text()) {
		if len([]rune(line)) > 81 || strings.Contains(line, "\x1b") {
			t.Errorf("not a plain line of at most 80 columns: %q", line)
		}
	}
}

func TestWithoutRootItRunsOnLoopbackAndSaysWhatItLeftOut(t *testing.T) {
	s := start(t, unprivileged)
	s.finish(0)
	s.await(`(?s)XDP needs root.*127\.0\.0\.1\d.*All 20 figures.*Left out.*XDP alone counts.*XDP sheds a flood`)
}

func TestRootInAContainerRunsOnLoopback(t *testing.T) {
	labtest.Require(t)
	s := start(t, func(t *testing.T, command *exec.Cmd) {
		unprivileged(t, command)
		root := []syscall.SysProcIDMap{{Size: 1}}
		command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Cloneflags: syscall.CLONE_NEWUSER, UidMappings: root, GidMappings: root}
	})
	s.await(`(?s)Root lacks the capabilities.*✓ +1,400`)
	s.signal(syscall.SIGINT)
	s.finish(1, 0)
}

func TestAnAgentThatEnforcesNothingFailsTheDemo(t *testing.T) {
	labtest.Require(t)
	weirtest.AvoidMidnight()
	lenient := weirtest.Write(t, "weir", "#!/bin/sh\nexec '"+weirtest.Binary()+"' \"$@\" --shadow\n")
	if err := os.Chmod(lenient, 0o755); err != nil {
		t.Fatal(err)
	}
	var output strings.Builder
	var err error
	for range 5 { // a wrong figure in an overlong run proves nothing, and the demo says so
		output.Reset()
		if err = demo.Run(t.Context(), demo.Options{Program: lenient, Out: &output}); err == nil {
			t.Fatalf("the demo passed:\n%s", &output)
		} else if !strings.Contains(err.Error(), "too busy") {
			break
		}
	}
	chapters := strings.Split(output.String(), "\n\n")
	var failed int
	for _, part := range chapters {
		failed += min(strings.Count(part, "✗"), 1)
	}
	if !strings.Contains(err.Error(), "of 29 figures are wrong") || failed != 6 || !strings.Contains(output.String(), "1,500  calls served (should be 1,400)") {
		t.Errorf("%v, in %d of 6 chapters:\n%s", err, failed, &output)
	}
}

func TestAnInterruptedDemoLeavesNothing(t *testing.T) {
	labtest.Require(t)
	for name, interrupt := range map[string]func(*session){
		"Ctrl-C while it starts": func(s *session) {
			weirtest.Eventually(s.t, "an agent starts", func() bool { return s.agents() > 0 })
			s.signal(syscall.SIGINT)
		},
		"Ctrl-C twice": func(s *session) {
			s.await("1  The rate window")
			s.signal(syscall.SIGINT)
			s.signal(syscall.SIGINT)
		},
		"a closed terminal": func(s *session) {
			s.await("4  XDP alone")
			s.signal(syscall.SIGHUP)
		},
	} {
		t.Run(name, func(t *testing.T) {
			// With --keep it cannot end before the signal comes, however late that is.
			s := start(t, asIs, "--keep")
			interrupt(s)
			s.await("nothing is left behind")
			s.finish(1, 0, -1) // in the tour; after it; by a second signal once all was cleaned up
		})
	}
}

func TestAClosedPipeLeavesNothing(t *testing.T) {
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	reader.Close()
	defer writer.Close()
	start(t, func(_ *testing.T, command *exec.Cmd) { command.Stdout = writer }).finish(1)
}

func TestAKilledDemoTakesItsAgentsAlong(t *testing.T) {
	s := start(t, asIs, "--keep")
	s.await("1  The rate window")
	if s.agents() < 2 {
		t.Fatalf("%d agents run", s.agents())
	}
	s.signal(syscall.SIGKILL)
	weirtest.Eventually(t, "the agents are gone", func() bool { return s.agents() == 0 })
}
