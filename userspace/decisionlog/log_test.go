package decisionlog

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"weir/userspace/clock"
	"weir/userspace/engine"
	"weir/userspace/gate"
	"weir/userspace/lab/labtest"
	"weir/userspace/policy"
	"weir/userspace/store"
	"weir/userspace/trace"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func fedex() *gate.Rules {
	return gate.NewRules(engine.New(must(policy.Load("../../configs/fedex.yaml")), store.InMemory(), nil), nil)
}

// rig is a log on a clock that stands still, but for steps of the wall clock.
type rig struct {
	*Log
	rules *gate.Rules
	step  atomic.Int64
}

var start = clock.Instant{Steady: 5 * clock.Second, Wall: clock.At(time.Date(2027, 1, 5, 12, 0, 0, 42_000, time.UTC)).Wall}

func open(path string) *rig {
	r := &rig{rules: fedex()}
	r.Log = must(Open(path, Options{Rules: func() *gate.Rules { return r.rules }, Now: r.now, Log: slog.New(slog.DiscardHandler)}))
	return r
}

func (r *rig) now() clock.Instant {
	return clock.Instant{Steady: start.Steady, Wall: start.Wall + clock.Micros(r.step.Load())}
}

func (r *rig) send(count int) {
	request := engine.Request{
		Address: netip.MustParseAddr("203.0.113.7"), Method: "GET", Target: "/track/v1/tcn?key=hunter2", Principal: policy.Principal{Client: `a"b`},
	}
	var decision engine.Decision
	for range count {
		r.Record(&request, &decision, func() { r.rules.Decide(r.now(), &request, &decision) })
	}
}

func (r *rig) await(t *testing.T, lines int64) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); r.Written()+r.Lost() < lines; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("of %d lines, %d were written and %d lost", lines, r.Written(), r.Lost())
		}
	}
}

// readBack fails on any line that is not whole.
func readBack(t *testing.T, paths ...string) (requests []clock.Instant, lost int64) {
	t.Helper()
	records := must(trace.Open(paths, trace.Options{Fields: must(trace.NewFields(nil))}))
	defer records.Close()
	for {
		switch record, err := records.Next(); {
		case errors.Is(err, io.EOF):
			return requests, lost
		case err != nil:
			t.Fatal(err)
		case record.Event != nil:
			lost += record.Event.Lost
		default:
			requests = append(requests, record.At)
		}
	}
}

func TestALineAndAStepOfTheWallClock(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	log := open(path)
	log.send(1)
	log.step.Store(int64(-clock.Day))
	log.send(1)
	log.Close()
	const want = `{"time":"2027-01-05T12:00:00.000042Z","ip":"203.0.113.7","method":"GET","path":"/track/v1/tcn","client":"a\"b","verdict":"allow"}`
	if got, _, _ := strings.Cut(string(must(os.ReadFile(path))), "\n"); got != want {
		t.Errorf("the line is %s", got)
	}
	if times, _ := readBack(t, path); times[1].Steady != times[0].Steady || times[1].Wall != start.Wall-clock.Day {
		t.Errorf("the times read back as %v", times)
	}
}

func TestTheFileIsPrivate(t *testing.T) {
	for before, want := range map[os.FileMode]os.FileMode{0: 0o600, 0o644: 0o600, 0o640: 0o640} {
		path := filepath.Join(t.TempDir(), "log")
		if before != 0 {
			must(0, errors.Join(os.WriteFile(path, nil, 0), os.Chmod(path, before)))
		}
		open(path).Close()
		if got := must(os.Stat(path)).Mode(); got != want {
			t.Errorf("%v became %v", before, got)
		}
	}
}

func TestALineTornByACrashSpoilsNoOther(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	must(0, os.WriteFile(path, []byte(`{"time":"20`), 0o600))
	log := open(path)
	log.send(1)
	log.Close()
	if text := string(must(os.ReadFile(path))); !strings.HasPrefix(text, "{\"time\":\"20\n{\"time\"") {
		t.Errorf("the file is %s", text)
	}
}

func TestRotation(t *testing.T) {
	for name, rotate := range map[string]func(path string) error{
		"rename": func(path string) error { return os.Rename(path, path+".1") },
		"rename and create": func(path string) error {
			return errors.Join(os.Rename(path, path+".1"), must(os.OpenFile(path, os.O_CREATE, 0o600)).Close())
		},
		"copy and truncate": func(path string) error {
			return errors.Join(os.WriteFile(path+".1", must(os.ReadFile(path)), 0o600), os.Truncate(path, 0))
		},
	} {
		path := filepath.Join(t.TempDir(), "log")
		log := open(path)
		log.send(3)
		log.await(t, 3)
		must(0, rotate(path))
		log.send(4)
		log.Close()
		older, _ := readBack(t, path+".1")
		if newer, _ := readBack(t, path); len(older) != 3 || len(newer) != 4 || must(os.Stat(path)).Mode() != 0o600 {
			t.Errorf("%s: %d lines, then %d", name, len(older), len(newer))
		}
	}
}

// smallDisk returns a folder of 64 KiB that is mounted nowhere.
func smallDisk(t *testing.T) string {
	labtest.Require(t)
	config := must(unix.Fsopen("tmpfs", unix.FSOPEN_CLOEXEC))
	defer unix.Close(config)
	must(0, errors.Join(unix.FsconfigSetString(config, "size", "64k"), unix.FsconfigCreate(config)))
	mount := must(unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, 0))
	t.Cleanup(func() { unix.Close(mount) })
	return fmt.Sprintf("/proc/self/fd/%d", mount)
}

func TestAFullDiskLosesWholeLinesAndTheLogSaysHowMany(t *testing.T) {
	dir := smallDisk(t)
	must(0, os.WriteFile(dir+"/ballast", make([]byte, 32<<10), 0o600))
	log := open(dir + "/log")
	log.send(1000)
	log.await(t, 1000)
	must(0, os.Remove(dir+"/ballast"))
	written := log.Written()
	log.send(10)
	log.Close()
	requests, lost := readBack(t, dir+"/log")
	if lost == 0 || lost != log.Lost() || int64(len(requests)) != written+10 || lost+log.Written() != 1010 {
		t.Errorf("the file has %d lines and tells of %d lost; counted were %d and %d", len(requests), lost, log.Written(), log.Lost())
	}
}

func TestAWriteThatHangsStallsNoRequest(t *testing.T) {
	path := filepath.Join(t.TempDir(), "pipe")
	must(0, unix.Mkfifo(path, 0o600))
	if _, err := Open(path, Options{Now: new(rig).now}); err == nil {
		t.Fatal("a pipe that nobody reads was opened")
	}
	reader := must(os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0))
	defer reader.Close()
	log := open(path)
	sent := int64(0)
	for ; log.Lost() == 0; sent += 1000 {
		if log.send(1000); sent > 3*MaxPending/100 {
			t.Fatal("what is pending has no bound")
		}
	}
	go log.Close()
	if lines := strings.Count(string(must(io.ReadAll(reader))), `"verdict"`); int64(lines)+log.Lost() != sent {
		t.Errorf("of %d lines, %d arrived and %d were lost", sent, lines, log.Lost())
	}
}

func TestPathsLoseTheirSecretsAndKeepTheirRoutes(t *testing.T) {
	rules := fedex()
	for target, want := range map[string]string{
		"/oauth/token?client_secret=hunter2":              "/oauth/token",
		"http://user:hunter2@api.example/track/v1/tcn?a":  "/track/v1/tcn",
		"https://user:hunter2@api.example":                "/",
		"/track/v1;jsessionid=hunter2/tcn#access=hunter2": "/track/v1;x/tcn#x",
		"/documents/v1/9f86d081884c7d659a2feaa0c55a/pdf":  "/documents/v1/x/pdf",
		"/a/../9f86d081884c7d659a2feaa0c55a;hunter2":      "/a/../x",
		"/ship/v1/shipments/794843185271":                 "/ship/v1/shipments/794843185271",
	} {
		if got := safePath(&engine.Request{Method: "POST", Target: target}, rules); got != want {
			t.Errorf("%s is logged as %s, want %s", target, got, want)
		}
	}
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{
		"/", "/", "/oauth", "/token", "/oauth/token", "/health", "/track/v1/tcn", ";", "#", "?", "%2f", "%5C", `\`, "%", "%3b", ".", "..", "%2e", "a=b",
		"http://", "u:p@h", "0123456789abcdef0123", "%zz",
	}
	for range 50_000 {
		request := engine.Request{Method: []string{"GET", "POST"}[random.IntN(2)]}
		for range 1 + random.IntN(6) {
			request.Target += pieces[random.IntN(len(pieces))]
		}
		if logged := safePath(&request, rules); rules.Policy.Classify(request.Method, logged, "") != rules.Classify(&request) {
			t.Fatalf("%s %s is logged as %s, which is another route", request.Method, request.Target, logged)
		}
	}
}

func BenchmarkRecord(b *testing.B) {
	log := open(os.DevNull)
	defer log.Close()
	b.ReportAllocs()
	log.send(b.N)
}
