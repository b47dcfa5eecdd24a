package replay_test

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"weir/userspace/policy"
	"weir/userspace/replay"
	"weir/userspace/trace"
)

// evening is four hours before a day ends.
var evening = time.Date(2028, 2, 28, 20, 0, 0, 0, time.UTC)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// preset is a shipped policy, with edits: old and new texts in turn.
func preset(name string, edits ...string) *policy.Policy {
	text := string(must(os.ReadFile("../../configs/" + name + ".yaml")))
	return must(policy.Parse(name, []byte(strings.NewReplacer(edits...).Replace(text))))
}

// withTenants is the edit that lists organizations.
func withTenants(organizations string) []string {
	return []string{"\nlimits:\n", "\norganizations: " + organizations + "\nlimits:\n"}
}

func start(rules *policy.Policy, log io.Reader, client string) (*replay.Replay, *trace.Reader) {
	chosen := map[string]string{}
	if client != "" {
		chosen["client"] = client
	}
	fields := must(trace.NewFields(chosen))
	run := replay.New(fields, false)
	run.Try("policy", rules)
	return run, must(trace.Open([]string{trace.Stdin}, trace.Options{Fields: fields, Stdin: log}))
}

// step is count requests, every so often from a time after evening, which take turns among lines. Each line is JSON
// members, over a POST from one address.
type step struct {
	at, every time.Duration
	count     int
	lines     []string
	want      string // the verdict, then the status, limit and wait that it has
}

func one(at time.Duration, want, line string) step { return step{at, 0, 1, []string{line}, want} }

func many(count int, at, every time.Duration, want string, lines ...string) step {
	return step{at, every, count, lines, want}
}

// play streams the steps as a trace, and checks each line of the answer.
func play(t *testing.T, rules *policy.Policy, steps ...step) {
	t.Helper()
	var log strings.Builder
	for _, s := range steps {
		for i := range s.count {
			line := s.lines[i%len(s.lines)]
			if !strings.Contains(line, `"ip"`) {
				line += `,"ip":"198.51.100.20"`
			}
			if !strings.Contains(line, `"method"`) {
				line += `,"method":"POST"`
			}
			log.WriteString(`{"time":"` + evening.Add(s.at+time.Duration(i)*s.every).Format(time.RFC3339Nano) + `",` + line + "}\n")
		}
	}
	run, records := start(rules, strings.NewReader(log.String()), "")
	var line []byte
	at, done := 0, 0
	err := run.Run(records, func(record *trace.Record) error {
		line = run.AppendAnswer(line[:0], record, false)
		if got := brief(line); got != steps[at].want {
			return fmt.Errorf("step %d, request %d: got %q, want %q", at+1, done+1, got, steps[at].want)
		}
		if done++; done == steps[at].count {
			at, done = at+1, 0
		}
		return nil
	})
	if err != nil || at != len(steps) {
		t.Errorf("after %d of %d steps: %v", at, len(steps), err)
	}
}

func brief(line []byte) string {
	if strings.HasSuffix(string(line), `,"verdict":"allow"}`+"\n") {
		return "allow"
	}
	var answer map[string]any
	if err := json.Unmarshal(line, &answer); err != nil {
		return err.Error()
	}
	var words []string
	for _, key := range []string{"verdict", "status", "limit", "retry_after", "shadowed"} {
		if value, ok := answer[key]; ok {
			words = append(words, fmt.Sprint(value))
		}
	}
	return strings.Join(words, " ")
}
