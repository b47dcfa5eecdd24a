package fleettest

import (
	"fmt"
	"testing"
)

// Cluster starts three primaries that share the slots.
func (s Site) Cluster(t testing.TB) []*Server {
	t.Helper()
	const size, slots = 3, 16384
	var servers []*Server
	for i := range size {
		server := s.member(t, servers)
		server.Do("CLUSTER", "ADDSLOTSRANGE", fmt.Sprint(i*slots/size), fmt.Sprint((i+1)*slots/size-1))
		servers = append(servers, server)
	}
	for _, server := range servers {
		server.Await("cluster_state:ok", "CLUSTER", "INFO")
	}
	return servers
}

// ClusterReplica starts a replica of the first of a Cluster's servers.
func (s Site) ClusterReplica(t testing.TB, servers []*Server) *Server {
	t.Helper()
	replica := s.member(t, servers)
	replica.Await("OK", "CLUSTER", "REPLICATE", servers[0].Do("CLUSTER", "MYID"))
	replica.Await("master_link_status:up", "INFO", "replication")
	return replica
}

func (s Site) member(t testing.TB, others []*Server) *Server {
	t.Helper()
	bus := s.freePort(t)
	server := s.Start(t, "cluster-enabled yes", "cluster-port "+bus, "cluster-node-timeout 60000")
	for _, other := range others {
		other.Do("CLUSTER", "MEET", server.IP, server.Port, bus)
	}
	return server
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
