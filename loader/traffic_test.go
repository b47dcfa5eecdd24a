package loader

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"

	"weir/userspace/address"
	"weir/userspace/lab"
)

const apiRequest = "POST /track/v1/trackingnumbers HTTP/1.1\r\nHost: edge\r\nContent-Length: 0\r\n\r\n"

func TestOneRequestTooManyNeverReachesTheServer(t *testing.T) {
	for _, how := range handshakes {
		t.Run(how.name, func(t *testing.T) {
			t.Parallel()
			r := attached(t, testConfig())
			for n, s := range []*server{r.serve(httpPort, how), r.serve(connectionsPort, how)} {
				for _, f := range families {
					before := s.requests.Load()
					for range burst {
						check(t, s.ask(f.client(n), f.edge))
					}
					what := fmt.Sprintf("%s, port %d", f.name, s.port)
					r.expectReset(what, s.ask(f.client(n), f.edge))
					check(t, s.ask(f.client(5), f.edge))
					equal(t, what+": requests served", s.requests.Load()-before, burst+1)
					equal(t, what+": penalised", r.penalised(f.client(n)), true)
				}
				eventually(t, "the server has no connection left", func() bool { return s.open.Load() == 0 })
			}
			equal(t, "requests counted and passed", r.packets()[counted], 4*(burst+1))
		})
	}
}

func TestKeptAliveConnectionsInBothModes(t *testing.T) {
	for _, mode := range []Mode{Native, Generic} {
		t.Run(string(mode), func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.options.Mode = mode
			check(t, r.start(testConfig()))
			web, secure := r.serve(httpPort, plain), r.serve(connectionsPort, plain)
			source := ipv4.client(0)

			early := secure.dial(source, ipv4.edge)
			for range 2 * burst {
				check(t, exchange(early, tokenRequest))
			}
			conn := web.dial(source, ipv4.edge)
			for range burst - 1 {
				check(t, exchange(conn, apiRequest))
				check(t, exchange(conn, tokenRequest))
			}
			r.expectReset("one too many, counting the TLS connection", exchange(conn, tokenRequest))
			check(t, exchange(web.dial(source, ipv4.edge), apiRequest))
			r.expectReset("later data on the TLS connection", exchange(early, tokenRequest))
			equal(t, "requests served", []int64{web.requests.Load(), secure.requests.Load()}, []int64{2*(burst-1) + 1, 2 * burst})
		})
	}
}

func TestPenaltyMayCoverEveryRequest(t *testing.T) {
	config := testConfig()
	config.PenaltyCoversAll = true
	r := attached(t, config)
	s := r.serve(httpPort, plain)
	conn := s.dial(ipv4.client(0), ipv4.edge)
	check(t, exchange(conn, apiRequest))
	r.penalise(ipv4.client(0), false)
	r.expectReset("an API call on an open connection", exchange(conn, apiRequest))
	r.expectReset("on a new one", exchange(s.dial(ipv4.client(0), ipv4.edge), apiRequest))
	check(t, exchange(s.dial(ipv4.client(1), ipv4.edge), apiRequest))
	equal(t, "requests served", s.requests.Load(), 2)
	equal(t, "senders counted", must(r.Stats()).Senders.Entries, 0)
}

func TestOneIPv6NetworkIsOneSender(t *testing.T) {
	r := attached(t, testConfig())
	s := r.serve(httpPort, plain)
	sources := []netip.Addr{ipv6.client(0)}
	for n := range burst {
		sources = append(sources, sources[n].Next())
		check(t, r.pair.Client.AddAddresses(lab.ClientInterface, netip.PrefixFrom(sources[n+1], 32)))
	}
	for _, source := range sources[:burst] {
		check(t, s.ask(source, ipv6.edge))
	}
	r.expectReset("the fifteenth address", s.ask(sources[burst], ipv6.edge))
	check(t, s.ask(ipv6.client(1), ipv6.edge))
}

func TestJumboFramesAreCounted(t *testing.T) {
	r := newRig(t)
	check(t, r.pair.Link.SetMTU(9000))
	check(t, r.start(testConfig()))
	equal(t, "the mode", r.states()[0].Mode, Native)
	s := r.serve(httpPort, plain)
	large := strings.Replace(tokenRequest, "Host:", "Padding: "+strings.Repeat("x", 8000)+"\r\nHost:", 1)
	conn := s.dial(ipv4.client(0), ipv4.edge)
	for range burst {
		check(t, exchange(conn, large))
	}
	r.expectReset("one too many", exchange(conn, large))
	equal(t, "requests served", s.requests.Load(), burst)
}

func TestShadowServesEveryRequest(t *testing.T) {
	config := testConfig()
	config.Shadow = true
	r := attached(t, config)
	s := r.serve(httpPort, plain)
	for range burst + 5 {
		check(t, s.ask(ipv4.client(0), ipv4.edge))
	}
	equal(t, "requests that would have been reset", r.packets()[Verdict{WouldReset, "penalised"}], 5)
	equal(t, "a shadow penalty", must(r.Entry(address.KeyOf(ipv4.client(0)), true)).Threshold, "burst")
	equal(t, "a real one", r.penalised(ipv4.client(0)), false)
}

func TestForgedSegmentsPenaliseNobody(t *testing.T) {
	for _, how := range []handshake{plain, {name: "deferred accept", deferred: true}, {name: "SYN cookies", cookies: true}} {
		t.Run(how.name, func(t *testing.T) {
			t.Parallel()
			r := attached(t, testConfig())
			// The victim's stack would reset the half-open connections that the forger needs.
			absent := map[string]netip.Addr{ipv4.name: ipv4.client(lab.Clients), ipv6.name: ipv6.client(lab.Clients)}
			random, send := rand.New(rand.NewPCG(8, 9)), r.wire()
			var forged uint64
			servers := []*server{r.serve(httpPort, how), r.serve(connectionsPort, how)}
			for _, s := range servers {
				for _, f := range families {
					live := r.nextSegment(r.dial(f.client(0), f.at(s.port), how))
					for n := range uint16(2 * burst) {
						// Its connection's ports known, but not its sequence numbers.
						guess := live
						guess.seq, guess.ack = live.seq+1000+random.Uint32N(1<<30), random.Uint32()
						send(guess.with(tokenRequest).frame())
						// A handshake that the forger starts and cannot hear the answer to.
						for _, source := range []netip.Addr{f.client(0), absent[f.name]} {
							blind := segment{from: netip.AddrPortFrom(source, 1000+n), to: f.at(s.port), syn: true, seq: 7}
							send(blind.with(tokenRequest).frame())
							blind.syn, blind.seq, blind.ack = false, 8, random.Uint32()
							send(blind.with(tokenRequest).frame())
						}
						forged += 5
					}
				}
			}
			eventually(t, "the forged segments have arrived", func() bool { return r.packets()[unverified] == forged })
			stats := must(r.Stats())
			equal(t, "entries", stats.Senders.Entries+stats.Penalties.Entries, 0)
			for _, f := range families {
				for range burst / 2 {
					check(t, servers[0].ask(f.client(0), f.edge))
					check(t, servers[1].ask(f.client(0), f.edge))
				}
			}
		})
	}
}

func TestSegmentsOfALiveConnection(t *testing.T) {
	for _, how := range []handshake{plain, {name: "deferred accept", deferred: true}, {name: "SYN cookies", cookies: true, lateACK: true}} {
		t.Run(how.name, func(t *testing.T) {
			r := loaded(t, testConfig())
			listener := r.listen(connectionsPort, how)
			for _, f := range families {
				conn := r.dial(f.client(0), f.at(connectionsPort), how)
				if how == plain {
					defer must(listener.Accept()).Close()
				}
				next := r.nextSegment(conn).with("hello")
				changed := func(change func(*segment)) []byte {
					s := next
					change(&s)
					return s.frame()
				}
				r.expect("far ahead", changed(func(s *segment) { s.seq += 1000 }), unverified)
				r.expect("wholly behind", changed(func(s *segment) { s.seq -= 5 }), unverified)
				if !how.cookies { // whose check takes a number that is off by a little
					r.expect("one ahead", changed(func(s *segment) { s.seq++ }), unverified)
					r.expect("starting before the first byte", changed(func(s *segment) { s.seq-- }), overlap)
				}
				if how.deferred {
					r.expect("the wrong acknowledgement", changed(func(s *segment) { s.ack++ }), unverified)
				}
				reset := next.tcp()
				reset.RST = true
				r.expect("with RST", next.frameOf(reset), unverified)
				r.expect("the next segment", next.frame(), counted)
				for range 2 * burst {
					r.expect("a retransmission", next.frame(), repeated)
				}

				r.penalise(f.client(0), false)
				verdict, out := r.judge(next.frame())
				spoilt := changed(func(s *segment) { s.seq ^= 1 << 31 })
				refused := sameSegment(out, next.frameOf(reset)) || how.cookies && sameSegment(out, spoilt)
				if verdict != penaltyReset || !refused {
					t.Errorf("once penalised: %v, and the frame became %x", verdict, out)
				}
			}
		})
	}
}

// sameSegment allows for the two spellings of a zero checksum.
func sameSegment(a, b []byte) bool {
	zero := func(frame []byte) []byte { return bytes.ReplaceAll(frame, []byte{0xff, 0xff}, []byte{0, 0}) }
	return bytes.Equal(zero(a), zero(b))
}

func TestPenalisedSenderCannotOverlapItsWayIn(t *testing.T) {
	r := loaded(t, testConfig())
	listener := r.listen(connectionsPort, plain)
	conn := r.dial(ipv4.client(0), ipv4.at(connectionsPort), plain)
	accepted := must(listener.Accept())
	defer accepted.Close()
	must(conn.Write([]byte("x")))
	must(accepted.Read(make([]byte, 1)))

	next := r.nextSegment(conn).with("hello")
	r.expect("later data", next.frame(), unhindered)
	next.seq--
	r.expect("a partial retransmission", next.frame(), unverified)
	r.penalise(ipv4.client(0), false)
	r.expect("the same once penalised", next.frame(), penaltyDrop)
}
