//go:build interop

package demo_test

import (
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"weir/userspace/lab/labtest"
)

func TestInteropThePrintedCommandsWork(t *testing.T) {
	labtest.Require(t)
	for name, adjust := range map[string]func(*testing.T, *exec.Cmd){"in the lab": asIs, "on loopback": unprivileged} {
		t.Run(name, func(t *testing.T) {
			s := start(t, adjust, "--keep")
			shell := exec.Command("bash", "-euc", s.await(`(?s)another terminal:\n(.*)\n +Ctrl-C`))
			shell.Env = []string{"PATH=/usr/bin:/bin"}
			output, err := shell.CombinedOutput()
			if err != nil {
				t.Errorf("%v:\n%s", err, output)
			}
			// Sixteen runs of curl may outlast the threshold's five seconds, so a penalty is likely but not certain.
			for _, want := range []string{`200 OK`, `completeTrackResults`, `(200 ){13}((200|403) ){3}`} {
				if !regexp.MustCompile(want).Match(output) {
					t.Errorf("no %q in:\n%s", want, strings.TrimSpace(string(output)))
				}
			}
			s.signal(syscall.SIGINT)
			s.finish(0)
		})
	}
}
