//go:build interop

package front_test

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"weir/cmd/weir/weirtest"
	"weir/userspace/lab"
	"weir/userspace/lab/labtest"
)

const floodGuard = `
guard:
  ports: [{port: 80}]
  shed: {above: 3, quiet: 1h, connections: 2}
`

func TestInteropXDPShedsAFloodBeforeNginx(t *testing.T) {
	labtest.Require(t)
	s := newSite(t, scenarioPolicy+floodGuard,
		append(recipeFlags("nginx/weir.conf"), "--interface", lab.EdgeInterface, "--pin-dir", labtest.PinDir(t))...)
	s.startProxy(proxies["nginx"])
	shed := func() float64 { return s.agent.Metric("weir_xdp_packets_total", `reason="shed"`) }

	flooder := &http.Client{Timeout: 200 * time.Millisecond, Transport: &http.Transport{
		DialContext: s.Client.DialFrom(lab.Client4(0)), DisableKeepAlives: true,
	}}
	ctx, stop := context.WithCancel(t.Context())
	var flood sync.WaitGroup
	var tried atomic.Int64
	for range 32 {
		flood.Go(func() {
			for ctx.Err() == nil && tried.Add(1) < 50_000 {
				_, _ = weirtest.Try(flooder, "POST", siteURL+"/oauth/token", "")
			}
		})
	}
	defer flood.Wait()
	defer stop()
	weirtest.Eventually(t, "XDP sheds the flood", func() bool { return shed() > 0 })

	refused := func() float64 { return s.agent.Metric("weir_requests_total", `verdict="penalty"`) }
	began, triedBefore, refusedBefore, shedBefore := time.Now(), tried.Load(), refused(), shed()
	bystander := s.from(1)
	bearer := weirtest.Bearer(t, bystander, siteURL, "web")
	weirtest.Eventually(t, "the flood has made 500 more attempts", func() bool {
		arrived(t, weirtest.Do(t, bystander, "GET", siteURL+"/rates", "", "Authorization", bearer), "acme/web")
		return tried.Load()-triedBefore >= 500
	})
	passed, dropped := refused()-refusedBefore, shed()-shedBefore
	// Besides the allowance, each flooder may have had connections open from before.
	if most := 2*(time.Since(began).Seconds()+2) + 4*32; passed > most || dropped < 500-most {
		t.Errorf("of 500 attempts, %v passed nginx and XDP dropped %v packets; at most %.0f should pass", passed, dropped, most)
	}
	t.Logf("of 500 attempts, %v passed nginx; XDP dropped %v packets", passed, dropped)
}
