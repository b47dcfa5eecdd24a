//go:build interop

package operate_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"weir/cmd/weir/weirtest"
	"weir/userspace/admin"
	"weir/userspace/lab"
	"weir/userspace/policy"
)

func TestInteropDashboardShowsHostileNamesAsTextAndPardons(t *testing.T) {
	s, b := startSite(t, openShop(t)), newBrowser(t)
	b.do(chromedp.Navigate(s.URL("admin")))
	b.await("#sign-in", "weir dashboard")
	expect(t, "what a stranger sees", b.texts("main"), []string{})
	b.screenshot("signed-out")

	evaluate[chromedp.Void](b, fmt.Sprintf("location.href = %q", ask[admin.Link](s, "dashboard").URL))
	b.await("#usage .empty", "No tenant has used anything yet.")
	expect(t, "the address bar", evaluate[string](b, "location.href"), s.URL("admin")+"/")
	b.screenshot("empty")

	var want []string
	for i, name := range hostileNames {
		s.calls(11-i, "app", "X-Org", name, "X-Project", name+"2"[:min(1, 255-len(name))])
		want = append(want, strings.ReplaceAll(name, "\u202E", `\u{202e}`))
	}
	s.tokens(4, offender)
	s.tokens(4, "2001:db8:1234:5678::1")
	b.await("#penalties tbody", "2001:db8:1234:5678::/64")
	weirtest.Eventually(t, "every counter is shown", func() bool { return len(b.texts("#usage .name")) == 2*len(want) })
	expect(t, "names", slices.Compact(slices.Sorted(slices.Values(b.texts("#usage .name")))), slices.Sorted(slices.Values(want)))
	expect(t, "the fullest", b.texts("#usage .figures")[0], "10 of 10100%")
	expect(t, "a name became markup", evaluate[bool](b, `"broken" in window || document.querySelector("main img, main script") !== null`), false)
	b.await("#requests", "71 since the start")
	b.screenshot("hostile")

	b.do(chromedp.Click(`button[aria-label="Pardon `+offender+`"]`), chromedp.Click("#cancel"))
	expect(t, "after a change of mind", s.tokens(1, offender), map[int]int{403: 1})
	b.do(chromedp.Click(`button[aria-label="Pardon `+offender+`"]`), chromedp.SendKeys("#reason", "fixed their client"))
	b.await("dialog h2", "Pardon "+offender+"?")
	b.screenshot("pardon")
	b.do(chromedp.Click("#confirm"))
	weirtest.Eventually(t, "the row has gone", func() bool { return slices.Equal(b.texts("#penalties .name"), []string{"2001:db8:1234:5678::/64"}) })
	expect(t, "pardoned", s.tokens(1, offender), map[int]int{200: 1})
	expect(t, "the audit log", s.columns("audit", "actor", "target", "reason"), [][]any{{"dashboard from 127.0.0.1", offender, "fixed their client"}})

	b.do(chromedp.Reload(), chromedp.EmulateViewport(390, 800))
	b.await("#health", "Enforcing")
	s.reload(shop+"<b>bold</b>: {}\n", "reload failed")
	b.await("#problems", "<b>bold</b>")
	b.screenshot("narrow")
	b.expectCleanPage()

	s.Kill()
	b.await("#problems", "The agent does not answer")
}

func TestInteropDashboardWith100000Tenants(t *testing.T) {
	s, b := newSite(t, shop), newBrowser(t)
	s.seed(func(send func(time.Duration, policy.Principal, string)) {
		for n := range 100_000 {
			send(0, policy.Principal{Client: fmt.Sprintf("tenant-%05d", n)}, track)
		}
	})
	s.start()
	s.calls(8, "tenant-77777")
	link := ask[admin.Link](s, "dashboard").URL

	began := time.Now()
	b.do(chromedp.Navigate(link))
	b.await("#usage .summary", "first 50 of 200,000")
	loaded := time.Since(began)
	b.await("#usage tbody tr:first-child", "client:tenant-77777")
	expect(t, "rows", len(b.texts("#usage tbody tr")), 50)

	began = time.Now()
	b.do(chromedp.SendKeys("#usage input", "T-04242"))
	b.await("#usage .summary", "2 found")
	t.Logf("the page was filled in %v, and a search took %v", loaded, time.Since(began))
	expect(t, "found", b.texts("#usage .name"), []string{"client:tenant-04242", "client:tenant-04242"})
	if largest := evaluate[int](b, `Math.max(...performance.getEntriesByType("resource").map(e => e.decodedBodySize))`); largest > 64<<10 {
		t.Errorf("a reply had %d bytes", largest)
	}
	b.expectCleanPage()
}

// carriers have used these many of the preset's 100,000 Track calls.
var carriers = []struct {
	org, project string
	tracked      int
}{
	{"parcel-pilot", "tracking-poller", 100_000}, {"harbor-outfitters", "storefront", 93_400}, {"meridian-retail", "order-status", 81_200},
	{"bluefin-logistics", "dispatch", 58_900}, {"orchard-market", "mobile-app", 36_500}, {"copperline", "warehouse", 21_700},
}

// With -screenshots, its traffic runs for long enough to make docs/images/dashboard.png.
func TestInteropDashboardOverXDP(t *testing.T) {
	rules := edit(t, fedex(t), "above: 1,", "above: 5,") + "organizations:\n"
	for _, carrier := range carriers {
		rules += fmt.Sprintf("  %s: {projects: {%s: {clients: [%[1]s]}}}\n", carrier.org, carrier.project)
	}
	e, b := newEdge(t, edit(t, rules, "project-rate:", "seeding:", "max: 1400", "max: unlimited")), newBrowser(t)
	e.seed(func(send func(time.Duration, policy.Principal, string)) {
		for _, carrier := range carriers {
			for range carrier.tracked {
				send(0, policy.Principal{Client: carrier.org}, track)
			}
		}
	})
	weirtest.Rewrite(t, e.policy, rules)
	e.start()
	var bearers []string
	for n, carrier := range carriers {
		bearers = append(bearers, weirtest.Bearer(t, e.from(lab.Client4(n)), edgeURL, carrier.org))
	}

	b.do(chromedp.Navigate("http://" + e.relay(e.Agent) + "/#session=" + e.session()))

	rounds, random, flooder := 20, rand.New(rand.NewPCG(1, 2)), lab.Client4(13)
	if *screenshots != "" {
		rounds = 600
	}
	pace := time.NewTicker(250 * time.Millisecond)
	defer pace.Stop()
	for round := range rounds {
		<-pace.C
		call := func(carrier int, count float64) {
			for range int(count + 2*random.Float64()) {
				weirtest.Do(t, e.from(lab.Client4(carrier)), http.MethodPost, edgeURL+track, "{}", "Authorization", bearers[carrier])
			}
		}
		progress := float64(round) / float64(rounds)
		for carrier := 1; carrier < len(carriers); carrier++ {
			call(carrier, 3+math.Sin(9*progress)+progress)
		}
		if progress > 0.3 {
			call(0, 3)
		}
		switch round {
		case rounds * 2 / 20:
			e.offend(lab.Client4(9), false)
		case rounds * 5 / 20:
			e.offend(lab.Client6(2), false)
		case rounds * 11 / 20:
			e.offend(flooder, true)
		case rounds * 16 / 20:
			e.offend(lab.Client4(11), false)
		}
		if progress > 0.55 {
			e.knock(flooder, int(min(progress-0.5, 0.12)*float64(6000+random.IntN(3000))))
		}
	}

	b.await("#facts", "XDP on edge0 (native)")
	b.await("#penalties tbody tr:first-child", "Shed in XDP")
	b.await("#usage tbody tr:first-child", "100,000 of 100,000")
	backgrounds := map[string]bool{}
	for _, scheme := range []string{"dark", "light"} {
		b.prefer(scheme)
		backgrounds[evaluate[string](b, "getComputedStyle(document.body).backgroundColor")] = true
		b.screenshot(scheme)
	}
	expect(t, "colour schemes", len(backgrounds), 2)
	for _, area := range []string{`#verdicts .edge[data-tone="amber"]`, `#packets .edge[data-tone="red"]`} {
		weirtest.Eventually(t, area+" is drawn", func() bool {
			time.Sleep(50 * time.Millisecond)
			return evaluate[float64](b, fmt.Sprintf("document.querySelector(%q).getTotalLength()", area)) > 0
		})
	}
	b.do(chromedp.Click(`#spans [value="86400"]`))
	b.await(`#spans [aria-pressed="true"]`, "24 hours")
	b.expectCleanPage()
}
