package fleettest

import (
	"fmt"
	"testing"
)

// Cluster starts three primaries that share the slots.
func (s Site) Cluster(t testing.TB) []*Server {
	t.Helper()
	const size, slots = 3, 16384
	if s.IP == "" {
		s.IP = "127.0.0.1"
	}
	var servers []*Server
	var firstBus string
	for i := range size {
		bus := s.freePort(t)
		server := s.Start(t, "cluster-enabled yes", "cluster-port "+bus, "cluster-node-timeout 60000")
		server.Do("CLUSTER", "ADDSLOTSRANGE", fmt.Sprint(i*slots/size), fmt.Sprint((i+1)*slots/size-1))
		if i == 0 {
			firstBus = bus
		} else {
			server.Do("CLUSTER", "MEET", s.IP, servers[0].Port, firstBus)
		}
		servers = append(servers, server)
	}
	for _, server := range servers {
		server.Await("cluster_state:ok", "CLUSTER", "INFO")
	}
	return servers
}

// Monitored is a primary and its replica, which a sentinel knows as "weir".
type Monitored struct{ Primary, Replica, Sentinel *Server }

// Monitor starts them, and waits until a failover is possible. The sentinel fails over by itself only after downAfter
// milliseconds of silence.
func (s Site) Monitor(t testing.TB, downAfter int) Monitored {
	t.Helper()
	var serverAuth, sentinelAuth []string
	if s.Password != "" {
		serverAuth = []string{fmt.Sprintf("masterauth %q", s.Password)}
		sentinelAuth = []string{fmt.Sprintf("sentinel auth-pass weir %q", s.Password)}
	}
	m := Monitored{Primary: s.Start(t, serverAuth...)}
	primary := m.Primary.IP + " " + m.Primary.Port
	m.Replica = s.Start(t, append(serverAuth, "replicaof "+primary)...)
	m.Replica.Await("master_link_status:up", "INFO", "replication")
	m.Sentinel = s.start(t, []string{"--sentinel"}, append([]string{
		"sentinel monitor weir " + primary + " 1", fmt.Sprint("sentinel down-after-milliseconds weir ", downAfter), "sentinel failover-timeout weir 10000",
	}, sentinelAuth...))
	m.Sentinel.Await("master-link-status:ok", "SENTINEL", "REPLICAS", "weir")
	return m
}

// URL reaches them if they have no password and no TLS.
func (m Monitored) URL() string { return m.Sentinel.URL() + "?master_set=weir" }
