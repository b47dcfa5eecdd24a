package operate_test

import (
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"weir/cmd/weir/weirtest"
	"weir/userspace/admin"
	"weir/userspace/lab/labtest"
)

var adminCalls = []struct {
	method, path, body string
	inDashboard        bool
}{
	{"GET", "/v1/status", "", true},
	{"GET", "/v1/overview", "", true},
	{"GET", "/v1/usage", "", true},
	{"GET", "/v1/penalties", "", true},
	{"POST", "/v1/pardons", `{"address":"192.0.2.2"}`, true},
	{"GET", "/v1/history?days=1", "", false},
	{"GET", "/v1/blocks", "", false},
	{"POST", "/v1/blocks", `{"address":"192.0.2.3"}`, false},
	{"POST", "/v1/blocks/remove", `{"address":"192.0.2.3"}`, false},
	{"GET", "/v1/overrides", "", false},
	{"POST", "/v1/overrides", `{"limit":"daily","org":"acme","max":99}`, false},
	{"POST", "/v1/overrides/remove", `{"limit":"daily","org":"acme"}`, false},
	{"POST", "/v1/explain", `{"path":"/","client":"acme-web"}`, false},
	{"GET", "/v1/audit", "", false},
	{"GET", "/v1/dashboard", "", false},
}

func (s *site) admin(method, path, body string, headers ...string) weirtest.Reply {
	s.t.Helper()
	return weirtest.Do(s.t, s.Client, method, s.URL("admin")+path, body, headers...)
}

func (s *site) token() string {
	text, err := os.ReadFile(filepath.Join(s.stateDir, admin.TokenFile))
	check(s.t, err)
	return strings.TrimSpace(string(text))
}

func (s *site) session() string {
	_, session, _ := strings.Cut(ask[admin.Link](s, "dashboard").URL, "#session=")
	return session
}

func TestWithoutTheCredentialNothingIsReadOrChanged(t *testing.T) {
	s := startSite(t, shop)
	s.calls(9, "acme-web")
	s.tokens(4, offender)
	token, session := s.token(), s.session()
	for what, headers := range map[string][]string{
		"another local user":      nil,
		"a form on another site":  {"Origin", "https://other.example", "Sec-Fetch-Site", "cross-site", "Content-Type", "text/plain"},
		"a rebound name":          {"Host", "rebound.example", "Origin", "http://rebound.example", "Sec-Fetch-Site", "same-origin"},
		"what a browser attaches": {"Cookie", "session=" + session + "; token=" + token, "Authorization", "Basic " + token},
		"an empty token":          {"Authorization", "Bearer "},
		"a cut token":             {"Authorization", "Bearer " + token[:len(token)-1]},
		"a prolonged session":     {"Authorization", "Bearer 9" + session},
	} {
		for _, call := range adminCalls {
			reply := s.admin(call.method, call.path, call.body, headers...)
			expect(t, what+" on "+call.path, reply.Status, 401)
			contains(t, reply.Body, "needs a credential")
		}
	}
	preflight := s.admin(http.MethodOptions, "/v1/pardons", "", "Origin", "https://other.example", "Access-Control-Request-Method", "POST")
	expect(t, "a preflight's answer", preflight.Header.Get("Access-Control-Allow-Origin"), "")
	s.says("audit", "Nothing has been changed.")
	s.says("penalties", offender)

	for _, path := range []string{"/", "/main.js", "/metrics", "/healthz", "/readyz"} {
		reply := s.admin(http.MethodGet, path, "")
		expect(t, path, reply.Status, 200)
		for _, private := range []string{"acme", offender, token} {
			if strings.Contains(reply.Body, private) {
				t.Errorf("%s gives away %q", path, private)
			}
		}
	}
	contains(t, s.admin(http.MethodGet, "/", "").Header.Get("Content-Security-Policy"), "default-src 'none'", "frame-ancestors 'none'")
	expect(t, "the API on the proxy's port", s.request(http.MethodGet, "/v1/usage", innocent, "Authorization", "Bearer "+token).Status, 401)
	if log := s.Log(); strings.Contains(log, token) || strings.Contains(log, session) {
		t.Error("the log holds a credential")
	}
}

func TestTheTokenDoesAllAndASessionOnlyWhatTheDashboardDoes(t *testing.T) {
	s := startSite(t, shop)
	token, session := "Bearer "+s.token(), "Bearer "+s.session()
	s.Kill()
	s.start()
	for _, call := range adminCalls {
		expect(t, "the token on "+call.path, s.admin(call.method, call.path, call.body, "Authorization", token).Status, 200)
		want := map[bool]int{true: 200, false: 403}[call.inDashboard]
		expect(t, "a session on "+call.path, s.admin(call.method, call.path, call.body, "Authorization", session).Status, want)
	}
	s.says("audit", "token from 127.0.0.1 pardon", "dashboard from 127.0.0.1 pardon")

	for _, bad := range [][4]string{
		{"GET", "/v1/usage?orgg=acme", "", `did you mean \"org\"`},
		{"GET", "/v1/usage?top=-1", "", "whole number"},
		{"POST", "/v1/blocks", `{"address":"192.0.2.3","expires":"1h"}`, "unknown field"},
		{"POST", "/v1/blocks", `{"address":"192.0.2.3"}{"address":"192.0.2.4"}`, "one JSON object"},
		{"POST", "/v1/blocks", `{"address":"` + strings.Repeat("1", 1<<20), "too large"},
		{"POST", "/v1/pardons", `{"address":"192.0.2.3","for":"1h"}`, "only a block lasts"},
		{"POST", "/v1/blocks/remove", `{"address":"192.0.2.3","for":"1h"}`, "only a block lasts"},
		{"POST", "/v1/overrides/remove", `{"limit":"daily","org":"acme","for":"1h"}`, "takes no max, refill or for"},
		{"POST", "/v1/overrides", `{"limit":"daily","org":"acme","max":1.5}`, "not a max"},
	} {
		reply := s.admin(bad[0], bad[1], bad[2], "Authorization", token)
		expect(t, bad[3], reply.Status, 400)
		contains(t, reply.Body, bad[3])
	}

	s.Stop()
	check(t, os.Remove(filepath.Join(s.stateDir, admin.TokenFile)))
	s.start()
	for _, old := range []string{token, session} {
		expect(t, "after the token was replaced", s.admin(http.MethodGet, "/v1/status", "", "Authorization", old).Status, 401)
	}
}

func TestAnotherUserCannotUseTheSocket(t *testing.T) {
	labtest.Require(t)
	s := newSite(t, shop)
	open := filepath.Dir(s.stateDir)
	check(t, os.Chmod(filepath.Dir(open), 0o755))
	check(t, os.Chmod(open, 0o755))
	check(t, os.Mkdir(s.stateDir, 0o755)) // as a careless operator makes it
	program, err := os.ReadFile(weirtest.Binary())
	check(t, err)
	check(t, os.WriteFile(filepath.Join(open, "weir"), program, 0o755))
	s.start()
	s.calls(1, "acme-web")
	s.run("pardon", offender)
	check(t, filepath.WalkDir(s.stateDir, func(path string, entry fs.DirEntry, err error) error {
		if info, _ := entry.Info(); path != s.stateDir && info != nil && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
		return err
	}))

	asNobody := func(want string) {
		for _, args := range [][]string{{"usage"}, {"dashboard"}, {"block", innocent}} {
			command := weirtest.Command(append(args, "--state-dir", s.stateDir)...)
			command.Path, command.Dir = filepath.Join(open, "weir"), open
			command.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
			output, _ := command.CombinedOutput()
			expect(t, "the exit code", command.ProcessState.ExitCode(), 1)
			contains(t, string(output), want)
		}
	}
	asNobody("permission denied on the agent")
	check(t, os.Chmod(filepath.Join(s.stateDir, admin.SocketFile), 0o666))
	asNobody("only root and the agent's user")
	expect(t, "not blocked", s.calls(1, "acme-web"), map[int]int{200: 1})
}

func TestCommandsFindTheAgent(t *testing.T) {
	s := newSite(t, shop)
	s.stateDir = filepath.Join(s.stateDir, strings.Repeat(" longer than a socket's path", 8))
	s.refuses("status", "no agent is running in "+s.stateDir)
	s.start("--admin", "")
	s.says("status", "Health ready")
	s.refuses("dashboard", "--admin")

	named := weirtest.Write(t, "policy.yaml", shop+`run: {state_dir: "`+s.stateDir+`"}`)
	contains(t, weirtest.Output(t, "status", "--config", named), "Health ready")
	command := weirtest.Command("status")
	command.Env = append(command.Env, "WEIR_STATE_DIR="+s.stateDir)
	check(t, command.Run())

	weirtest.Fails(t, append([]string{"run"}, s.flags()...), "in use")
	s.says("status", "Health ready")
	s.Kill()
	s.refuses("status", "no agent is running")
	s.start()
	s.says("status", "Health ready")
	s.Stop()
	if _, err := os.Stat(filepath.Join(s.stateDir, admin.SocketFile)); err == nil {
		t.Error("the socket was left behind")
	}
}
