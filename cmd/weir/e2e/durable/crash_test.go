package durable_test

import (
	"bytes"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"weir/cmd/weir/weirtest"
	"weir/userspace/store"
)

func TestAHundredKillsForgetNoAdmittedRequest(t *testing.T) {
	kills := int64(100)
	if testing.Short() {
		kills = 10
	}
	s, random := newSite(t, 0), rand.New(rand.NewPCG(4, 4))
	start := s.socket() // which keeps the port while no agent runs
	var traffic *load
	var quota int64
	for kill := range kills {
		// The quota stays just ahead, so that many kills come as it runs out.
		quota = max(quota, s.api.Served()+clients*2+random.Int64N(100))
		weirtest.Rewrite(t, s.config, policyText(quota))
		if kill%5 == 0 { // one more, in the middle of a start
			starting := weirtest.Launch(t, (*exec.Cmd).Start, s.args()...)
			time.Sleep(time.Duration(random.IntN(30_000)) * time.Microsecond)
			starting.Kill()
		}
		if start(); traffic == nil {
			traffic = s.load()
		}
		traffic.await(t, 1)
		time.Sleep(time.Duration(random.IntN(20_000)) * time.Microsecond)
		s.agent.Kill()
		if served := s.api.Served(); served > quota {
			t.Fatalf("after kill %d, the upstream has had %d of a quota of %d", kill+1, served, quota)
		}
		quota += clients // for those that the kill may have over-charged
	}
	weirtest.Rewrite(t, s.config, policyText(quota))
	start()
	weirtest.Eventually(t, "the quota is spent", func() bool {
		reply, _ := s.call(s.agent.Client)
		return reply.Status == http.StatusTooManyRequests
	})
	traffic.stop()
	served, used := s.api.Served(), s.used("daily")
	t.Logf("%d kills: quota %d, served %d, throttled %d", kills, quota, served, traffic.throttled.Load())
	if used != quota || served > quota || served < quota-kills*clients {
		t.Errorf("of a quota of %d, %d were charged and %d served", quota, used, served)
	}
	if other := s.used("rate"); other < served || other > used {
		t.Errorf("the second limit was charged %d", other)
	}
}

func TestTokensAndPenaltiesOutliveAKill(t *testing.T) {
	s := newSite(t, 2)
	s.start()
	var bearer string
	for range 14 {
		bearer = weirtest.Bearer(t, s.agent.Client, s.agent.URL("proxy"), "web")
	}
	began := time.Now()
	weirtest.AskToken(t, s.agent.Client, s.agent.URL("proxy"), "web")
	s.agent.Kill()
	time.Sleep(1100 * time.Millisecond)

	// Under a shorter window the next request violates nothing, so it shows when the stored penalty ends.
	weirtest.Rewrite(t, s.config, strings.Replace(policyText(2), "14, per: 1h", "14, per: 1s", 1))
	s.start()
	reply := weirtest.AskToken(t, s.agent.Client, s.agent.URL("proxy"), "web")
	if wait, _ := strconv.Atoi(reply.Header.Get("Retry-After")); wait > 599 || wait < 599-int(time.Since(began).Seconds()) {
		t.Errorf("%v after the violation: %+v", time.Since(began), reply)
	}
	if reply := weirtest.Do(t, s.agent.Client, "POST", s.agent.URL("proxy")+track, "{}", "Authorization", bearer); reply.Status != http.StatusOK {
		t.Errorf("the token got %+v", reply)
	}
}

func TestStateIsPrivateAndHasOneAgent(t *testing.T) {
	s := newSite(t, 2)
	s.state = filepath.Join(s.state, "new")
	s.start()
	s.expect(1, http.StatusOK)
	weirtest.Fails(t, append([]string{"run"}, s.args()...), "in use by another weir agent")
	if s.used("daily") != 1 {
		t.Error("the second agent disturbed the first")
	}
	s.must(filepath.Walk(s.state, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s is %v", path, info.Mode())
		}
		return err
	}))
}

func TestABadStateFileIsNamedAndLeftAlone(t *testing.T) {
	s := newSite(t, 2)
	s.start()
	s.expect(2, http.StatusOK)
	s.agent.Stop()
	path := filepath.Join(s.state, store.FileName)
	whole, err := os.ReadFile(path)
	s.must(err)
	with := func(at int, value byte) []byte {
		changed := bytes.Clone(whole)
		changed[at] = value
		return changed
	}
	for want, content := range map[string][]byte{
		"truncated before":   nil,
		"truncated to":       whole[:len(whole)/2],
		"by a newer weir":    with(8, 99),
		"fails its checksum": with(bytes.Index(whole, []byte("acme")), 'x'),
	} {
		s.must(os.WriteFile(path, content, 0o600))
		weirtest.Fails(t, append([]string{"run"}, s.args()...), path, want, "left untouched")
		if after, _ := os.ReadFile(path); !bytes.Equal(after, content) {
			t.Errorf("%s: the file was changed", want)
		}
	}
	s.must(os.WriteFile(path, whole, 0o600))
	s.start()
	s.expect(1, http.StatusTooManyRequests)
}
