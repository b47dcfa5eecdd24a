package replay_test

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"weir/cmd/weir/weirtest"
)

func TestMain(m *testing.M) { weirtest.Main(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// summary is what the tests read of --output json.
type summary struct {
	Requests int
	Logged   int
	Differ   int `json:"differ_from_logged"`
	Notes    []string
	Policies []struct {
		Allowed  int
		Refusals struct {
			Rows []struct {
				Org, Address, Verdict, Limit string
				Requests                     int
			}
		}
	}
	Changes struct {
		NewlyAllowed int `json:"newly_allowed"`
	}
}

func summarise(t *testing.T, args ...string) (s summary) {
	t.Helper()
	must(0, json.Unmarshal([]byte(weirtest.Output(t, append([]string{"replay", "--output", "json"}, args...)...)), &s))
	return s
}

func (s summary) refusals() string { return fmt.Sprint(s.Policies[0].Refusals.Rows) }

func quota(t *testing.T, most int) string {
	return weirtest.Write(t, "policy.yaml", fmt.Sprintf("version: 1\nlimits: {daily: {by: [org], quota: {max: %d, per: day}}}\n", most))
}

func accessLine(hour int, user string) string {
	return fmt.Sprintf(`203.0.113.7 - %s [05/Jan/2027:%02d:00:00 +0000] "GET /a?key=hunter2 HTTP/1.1" 200 5 "-" "curl/8"`+"\n", user, hour)
}

func TestRotatedLogsAgainstASecondPolicy(t *testing.T) {
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	must(io.WriteString(packer, accessLine(1, "ann")+accessLine(2, "ann")))
	packer.Close()
	newer, older := weirtest.Write(t, "access.log", accessLine(3, "ann")+accessLine(4, "bob")), weirtest.Write(t, "access.log.1.gz", packed.String())
	page := filepath.Join(t.TempDir(), "report.html")
	args := []string{"--config", quota(t, 2), "--against", quota(t, 3), "--html", page, newer, older}

	if got := summarise(t, args...); got.refusals() != "[{client:ann  throttle daily 1}]" || got.Changes.NewlyAllowed != 1 {
		t.Errorf("%+v", got)
	}
	want := fmt.Sprintf(`{"line":1,"file":%q,"verdict":"throttle","status":429,"limit":"daily","retry_after":75600,"against":{"verdict":"allow"}}`, newer)
	if got := strings.Split(weirtest.Output(t, append([]string{"replay", "-o", "jsonl"}, args...)...), "\n"); got[2] != want {
		t.Errorf("the third answer is %s", got[2])
	}
	text := weirtest.Output(t, append([]string{"replay"}, args...)...)
	for _, output := range []string{text, string(must(os.ReadFile(page)))} {
		for _, want := range []string{"4 requests over 3h00m", "client:ann", "throttle daily", "2027-01-05 03:00:00", "150%", "No longer refused"} {
			if !strings.Contains(output, want) || strings.Contains(output, "hunter2") {
				t.Fatalf("want %q, and no query, in:\n%s", want, output)
			}
		}
	}
	if mode := must(os.Stat(page)).Mode(); mode != 0o600 {
		t.Errorf("the report's mode is %v", mode)
	}
	if got := summarise(t, "--config", quota(t, 2), "--client", "ip", newer, older); got.refusals() != "[{client:203.0.113.7  throttle daily 2}]" {
		t.Errorf("by address: %s", got.refusals())
	}
}

func TestAKeyIsShownOnlyWhenAskedFor(t *testing.T) {
	args := []string{"--config", quota(t, 1), "--client", "query:key", weirtest.Write(t, "access.log", accessLine(1, "-")+accessLine(2, "-"))}
	if got := summarise(t, args...); got.refusals() != "[{client:sha256:f52fbd32b2b3b86f  throttle daily 1}]" {
		t.Error(got.refusals())
	}
	if got := summarise(t, append(args, "--show-clients")...); got.refusals() != "[{client:hunter2  throttle daily 1}]" {
		t.Error(got.refusals())
	}
}

func TestStandardInputIsAnsweredAsItComes(t *testing.T) {
	command := weirtest.Command("replay", "--config", quota(t, 1), "--output", "jsonl")
	in, out := must(command.StdinPipe()), bufio.NewReader(must(command.StdoutPipe()))
	must(0, command.Start())
	for i, want := range []string{`{"line":1,"verdict":"allow"}`, `{"line":2,"verdict":"throttle","status":429,"limit":"daily","retry_after":82800}`} {
		must(io.WriteString(in, accessLine(i, "ann")))
		if got, _ := out.ReadString('\n'); got != want+"\n" {
			t.Errorf("got %q, want %s", got, want)
		}
	}
	in.Close()
	must(0, command.Wait())
}

func TestMistakesAreNamedAndLoseNothing(t *testing.T) {
	text := accessLine(1, "ann") + "\n203.0.113.7 - - [05/Jan\n" + accessLine(2, "ann")
	rules, log := quota(t, 1), weirtest.Write(t, "access.log", text)
	fails := func(want string, args ...string) {
		t.Helper()
		weirtest.Fails(t, append([]string{"replay", "--config", rules}, args...), want)
	}
	fails("access.log: line 3: ", log)
	fails(`{"line":1,"verdict":"allow"}`, "--output", "jsonl", log)
	fails("no such file", log+".1")
	fails("is a directory", t.TempDir())
	fails("text, json or jsonl", "--output", "csv", log)
	fails("no line has the client's field", "--skip-bad", "--client", "tenant", log)
	fails("no line could be read", "--skip-bad", rules)
	fails("no such file", "--html", log+".d/report.html", log)
	if fails("left untouched", "--html", log, log); string(must(os.ReadFile(log))) != text {
		t.Error("--html replaced a log")
	}
	if got := summarise(t, "--config", rules, "--skip-bad", log); got.Requests != 2 || !strings.Contains(got.Notes[0], "Skipped 1 line") {
		t.Errorf("%+v", got)
	}
	for text, want := range map[string]string{
		accessLine(1, "-"): "--client", accessLine(5, "ann") + accessLine(1, "ann"): "If you joined files",
	} {
		if got := summarise(t, "--config", rules, weirtest.Write(t, "log", text)); !strings.Contains(got.Notes[0], want) {
			t.Errorf("the notes are %q, want %q", got.Notes, want)
		}
	}
}
