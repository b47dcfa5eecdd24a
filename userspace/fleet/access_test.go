//go:build interop

package fleet

import (
	"fmt"
	"net/url"
	"os"
	"regexp"
	"strings"
	"testing"

	"weir/cmd/weir/weirtest"
	"weir/userspace/fleet/fleettest"
	"weir/userspace/policy"
	"weir/userspace/store/storetest"
)

const password = "p@ss/w#rd?"

// documentedUser is the ACL that the manual gives, with a password.
func documentedUser(t *testing.T) []string {
	rule := regexp.MustCompile(`(?s)ACL SETUSER weir .*?\n\x60`).Find(must(os.ReadFile("../../docs/fleet.md")))
	if rule == nil {
		t.Fatal("the manual has no ACL")
	}
	return strings.Fields(strings.NewReplacer("`", "", "PASSWORD", password).Replace(string(rule)))
}

func secureURL(to *fleettest.Server, secret string) string {
	return fmt.Sprintf("rediss://%s@%s?ca_file=%s&cert_file=%[3]s&key_file=%s&", url.UserPassword("weir", secret), to.Address(), to.TLS.CertFile, to.TLS.KeyFile)
}

func secureSite(t *testing.T, program fleettest.Program) fleettest.Site {
	return fleettest.Site{Program: program, Password: "admin", TLS: new(weirtest.NewCertificate(t, "store"))}
}

func TestInteropTheContractHoldsOverTLSAsTheDocumentedUser(t *testing.T) {
	fleettest.Each(t, func(t *testing.T, program fleettest.Program) {
		server := secureSite(t, program).Start(t)
		server.Do(documentedUser(t)...)
		storetest.Suite{Open: opener(secureURL(server, password) + "db=3&")}.Run(t)
		if denied := server.Do("ACL", "LOG"); denied != "[]" {
			t.Errorf("denied: %s", denied)
		}
	})
}

func TestInteropSentinelAndClusterOverTLSAsTheDocumentedUser(t *testing.T) {
	site := secureSite(t, fleettest.Valkey)
	monitored, cluster := site.Monitor(t, 60_000), site.Cluster(t)
	for _, server := range append(cluster, monitored.Primary) {
		server.Do(documentedUser(t)...)
	}
	for _, url := range []string{secureURL(monitored.Sentinel, password) + "master_set=weir&sentinel_password=admin", secureURL(cluster[0], password)} {
		n := newNode(t, storetest.NewClock().Now)
		n.expectAdmitted(3, 3, all(10))
		n.connect(url).expectAdmitted(7, 10, all(10))
		storetest.ExpectSameCounters(t, n.now(), n.Store, n.options.Mirror)
	}
	for _, server := range append(cluster, monitored.Primary) {
		if denied := server.Do("ACL", "LOG"); denied != "[]" {
			t.Errorf("denied: %s", denied)
		}
	}
}

func TestInteropAStoreThatTurnsANodeAwayFailsItsStart(t *testing.T) {
	fleettest.Each(t, func(t *testing.T, program fleettest.Program) {
		server := secureSite(t, program).Start(t)
		server.Do(documentedUser(t)...)
		good, stranger := secureURL(server, password), weirtest.NewCertificate(t, "stranger")
		for url, want := range map[string]string{
			secureURL(server, "hunter2"):                                     "WRONGPASS",
			regexp.MustCompile(`//.*@`).ReplaceAllString(good, "//"):         "NOAUTH",
			good + "prefix=other":                                            "NOPERM",
			good + "db=99":                                                   "out of range",
			good + "server_name=elsewhere":                                   "certificate",
			strings.Replace(good, server.TLS.CertFile, stranger.CertFile, 1): "certificate",
		} {
			n := newNode(t, nil)
			err := n.try(url, rules(patient))
			if said := fmt.Sprint(err, &n.logged); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(said, "hunter2") || strings.Contains(said, "w#rd") {
				t.Errorf("%s: %s, want %s", url, said, want)
			}
		}
	})
}

func TestInteropARotatedPasswordNeedsNoRestart(t *testing.T) {
	server, file := fleettest.Site{Program: fleettest.Redis, Password: "admin"}.Start(t), weirtest.Write(t, "password", "first\n")
	server.Do("ACL", "SETUSER", "weir", "on", ">first", "~*", "&*", "+@all", "-info")
	n := newNode(t, nil).connect("redis://weir@" + server.Address() + "?password_file=" + file)
	if !strings.Contains(n.logged.String(), "denies INFO") {
		t.Error("no warning that the store's settings are unknown")
	}
	server.Do("ACL", "SETUSER", "weir", "resetpass", ">second")
	server.Do("CLIENT", "KILL", "USER", "weir")
	weirtest.Eventually(t, "the node is turned away", func() bool { return strings.Contains(fmt.Sprint(n.Health()), "WRONGPASS") })
	weirtest.Rewrite(t, file, "second\n")
	n.awaitOnline()
}

func TestInteropRiskySettingsAreWarnedOf(t *testing.T) {
	fleettest.Each(t, func(t *testing.T, program fleettest.Program) {
		site := fleettest.Site{Program: program}
		risky := newNode(t, nil).connect(site.Start(t, "maxmemory 1gb", "maxmemory-policy volatile-lru").URL()).logged.String()
		safe := newNode(t, nil).connect(site.Start(t, "appendonly yes").URL()).logged.String()
		if !strings.Contains(risky, "appendonly yes") || !strings.Contains(risky, "volatile-lru") || strings.Contains(safe, "WARN") {
			t.Errorf("risky:\n%s\nsafe:\n%s", risky, safe)
		}
	})
}

func TestInteropAClusterRefusesALimitOfNoOrganization(t *testing.T) {
	url := fleettest.Site{Program: fleettest.Redis}.Cluster(t)[0].URL()
	global := must(policy.Parse("test.yaml", []byte("version: 1\nfleet: {"+patient+"}\nlimits: {everyone: {by: [region], quota: {max: 5, per: day}}}")))
	n := newNode(t, nil)
	_, inspected := Inspect(t.Context(), must(ParseTarget(url)), global)
	for i, err := range []error{n.try(url, global), n.connect(url).Check(global), inspected} {
		if err == nil || !strings.Contains(err.Error(), `"everyone" is keyed by neither org nor project`) {
			t.Errorf("%d: %v", i, err)
		}
	}
	check(t, n.try(valkeySite.Start(t).URL(), global))
}
