//go:build bench

// scripts/bench-xdp.sh runs these. They fail on a wrong answer, never on speed.

package guard_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"weir/cmd/weir/weirtest"
	"weir/userspace/lab"
	"weir/userspace/lab/labtest"
)

var rawTokenRequest = fmt.Sprintf("POST /oauth/token HTTP/1.1\r\nHost: edge\r\nContent-Type: application/x-www-form-urlencoded\r\n"+
	"Content-Length: %d\r\n\r\n%s", len(tokenForm), tokenForm)

func (e *edge) dial(from netip.Addr, port uint16) net.Conn {
	conn, err := e.Client.DialFrom(from)(e.t.Context(), "tcp", netip.AddrPortFrom(lab.Edge4, port).String())
	e.check(err)
	e.t.Cleanup(func() { conn.Close() })
	e.check(conn.SetDeadline(time.Now().Add(weirtest.Patience)))
	return conn
}

// exchange returns the status of the reply to a request, or 0 if there was none.
func exchange(conn net.Conn, request string) int {
	if _, err := io.WriteString(conn, request); err != nil {
		return 0
	}
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return 0
	}
	defer reply.Body.Close()
	return reply.StatusCode
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

func TestSpeedOfPenaltySync(t *testing.T) {
	const echoPort = 7
	e := newEdge(t, strings.Replace(thresholds, "max: 14", "max: 1", 1)+"guard: {ports: [{port: 7, count: connections}, {port: 8080, count: http}]}\n")
	e.start(withProxy...)
	listener, err := e.Edge.Listen("tcp", fmt.Sprint(":", echoPort))
	e.check(err)
	defer listener.Close()

	var toAgent, toXDP labtest.Samples
	for n := range labtest.Rounds(100) {
		byXDP, byAgent := lab.Client4(lab.Clients+2*n), lab.Client4(lab.Clients+2*n+1)
		e.check(e.Client.AddAddresses(lab.ClientInterface, netip.PrefixFrom(byXDP, 24), netip.PrefixFrom(byAgent, 24)))

		// From before the violating request is sent until the agent logs the penalty, which it has stored by then.
		conn := e.dial(byXDP, httpPort)
		expect(t, "the first request", exchange(conn, rawTokenRequest), http.StatusOK)
		began := time.Now()
		_, err := io.WriteString(conn, rawTokenRequest)
		e.check(err)
		time.Sleep(20 * time.Millisecond) // rather than poll, and take the agent's core
		record := e.agent.AwaitLog("penalty", 2*n+1)
		logged, err := time.Parse(time.RFC3339Nano, record["time"].(string))
		e.check(err)
		expect(t, "the address penalised", record["address"], any(byXDP.String()))
		toAgent = append(toAgent, milliseconds(logged.Sub(began)))

		// From before the violating request is sent to the proxy until XDP resets the address's other connection.
		other, conn := e.dial(byAgent, echoPort), e.dial(byAgent, proxyPort)
		server, err := listener.Accept()
		e.check(err)
		e.check(server.SetDeadline(time.Now().Add(weirtest.Patience)))
		passes := func() bool {
			_, err := other.Write([]byte{1})
			if err == nil {
				_, err = server.Read(make([]byte, 1))
			}
			if os.IsTimeout(err) {
				t.Fatal("XDP never learnt of the penalty")
			}
			return err == nil
		}
		expect(t, "data before the penalty passes", passes(), true)
		expect(t, "the first request", exchange(conn, rawTokenRequest), http.StatusOK)
		began = time.Now()
		expect(t, "the second", exchange(conn, rawTokenRequest), http.StatusForbidden)
		for passes() {
			time.Sleep(20 * time.Microsecond)
		}
		toXDP = append(toXDP, milliseconds(time.Since(began)))
		server.Close()
	}
	const row = "%-44s %-22s %-22s %s\n"
	fmt.Printf("\n"+row, "A new penalty reaches the other layer, ms", "median", "p99", "target")
	for n, samples := range []labtest.Samples{toAgent, toXDP} {
		p99 := samples.Quantile(0.99)
		fmt.Printf(row, []string{"  from XDP to the agent", "  from the agent to XDP"}[n], samples.Format("%.2f"), fmt.Sprintf("%.2f", p99), labtest.AtMost(10)(p99))
	}
}
