//go:build interop && bench

package fleet

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"weir/userspace/address"
	"weir/userspace/clock"
	"weir/userspace/fleet/fleettest"
	"weir/userspace/lab/labtest"
	"weir/userspace/limit"
	"weir/userspace/store"
	"weir/userspace/store/storetest"
	"weir/userspace/threshold"
)

// BenchmarkSettle has callers charge the FedEx preset's three limits, and gives CPU time per decision.
func BenchmarkSettle(b *testing.B) {
	for name, program := range map[string]fleettest.Program{"valkey": fleettest.Valkey, "redis": fleettest.Redis} {
		for _, load := range []struct{ projects, callers int }{{1, 64}, {100_000, 64}, {100_000, 1}} {
			projects := load.projects
			server := fleettest.Site{Program: program}.Start(b, "appendonly yes", "auto-aof-rewrite-percentage 0")
			n := newNode(b, nil).connect(server.URL())
			names := make([]limit.Name, projects)
			for i := range names {
				names[i] = limit.Name{Text: fmt.Sprint("project-", i), OfClient: true}
			}
			var sent atomic.Int64
			run := func(decisions, atOnce int) {
				var callers sync.WaitGroup
				var begun atomic.Int64
				for range atOnce {
					callers.Go(func() {
						track := storetest.Daily(limit.MaxCount)
						track.Limit, track.By = "track-daily", limit.ByOrg|limit.ByProject
						demand := acme(storetest.Daily(limit.MaxCount), track, storetest.Window(limit.MaxCount))
						for begun.Add(1) <= int64(decisions) {
							name := names[sent.Add(1)*7919%int64(projects)]
							demand.Subject.Org, demand.Subject.Project = name, name
							if err := n.Settle(n.now(), demand); err != nil || !demand.Admitted() {
								b.Error("refused", err)
							}
						}
					})
				}
				callers.Wait()
			}
			warm := sync.OnceFunc(func() { run(projects, 64) })
			b.Run(fmt.Sprintf("%s/projects=%d/callers=%d", name, projects, load.callers), func(b *testing.B) {
				warm()
				b.ReportAllocs()
				b.ResetTimer()
				node, store, trips := labtest.CPU(b, os.Getpid()), labtest.CPU(b, server.PID()), n.tally.roundTrips.Load()
				run(b.N, load.callers)
				b.ReportMetric(float64(labtest.CPU(b, os.Getpid())-node)/float64(b.N), "node-ns/op")
				b.ReportMetric(float64(labtest.CPU(b, server.PID())-store)/float64(b.N), "store-ns/op")
				b.ReportMetric(float64(b.N)/float64(n.tally.roundTrips.Load()-trips), "per-trip")
				if projects > 1 {
					var memory float64
					_, info, _ := strings.Cut(server.Do("INFO", "memory"), "used_memory:")
					must(fmt.Sscan(info, &memory))
					b.ReportMetric(memory/float64(projects), "store-B/project")
				}
				if n.tally.inOutage.Load() > 0 {
					b.Error("there was an outage")
				}
			})
			n.quit()
			server.Kill()
		}
	}
}

// BenchmarkPropagation times a change from the call on one node until the watchers of two others have heard of it.
func BenchmarkPropagation(b *testing.B) {
	url, heard := valkeySite.Start(b, "appendonly yes").URL(), make(chan struct{}, 2)
	first := newNode(b, nil).connect(url)
	for range cap(heard) {
		newNode(b, nil).connect(url).Watch(func(store.Event) { heard <- struct{}{} })
	}
	var changes int
	for name, change := range map[string]func(clock.Instant, address.Key){
		"penalty": func(now clock.Instant, sender address.Key) {
			check(b, first.Impose(now, threshold.Penalty{Sender: sender, Since: now.Steady, Until: now.Steady + clock.Day}))
		},
		"pardon": func(now clock.Instant, sender address.Key) { must(first.Pardon(now, sender)) },
		"block":  func(_ clock.Instant, sender address.Key) { first.block(sender.String()) },
	} {
		b.Run(name, func(b *testing.B) {
			var took []time.Duration
			for b.Loop() {
				changes++
				began := time.Now()
				change(first.now(), address.Key{4, 10, byte(changes >> 16), byte(changes >> 8), byte(changes)})
				for range cap(heard) {
					<-heard
				}
				took = append(took, time.Since(began))
			}
			slices.Sort(took)
			b.ReportMetric(took[len(took)/2].Seconds()*1000, "p50-ms")
			b.ReportMetric(took[len(took)*99/100].Seconds()*1000, "p99-ms")
		})
	}
}
