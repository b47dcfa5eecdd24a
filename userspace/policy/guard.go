package policy

import "time"

// Guard is what XDP does.
type Guard struct {
	Ports        []GuardedPort `yaml:"ports" doc:"Ports to guard, besides the proxy's own."`
	OnPenalty    string        `yaml:"on_penalty" oneof:"answer,drop" doc:"drop discards every packet of a penalised address."`
	Shadow       bool          `yaml:"shadow" doc:"Count what would be dropped or reset, and pass it."`
	SYNCeiling   int64         `yaml:"syn_ceiling" min:"0" max:"1000000" doc:"SYNs a second from one address, above which they are dropped; 0 is off."`
	Shed         Shed          `yaml:"shed" doc:"What happens to a penalised address that floods."`
	MaxPenalties int64         `yaml:"max_penalties" min:"1024" max:"1048576" doc:"The size of the kernel's penalty table."`
	MaxAddresses int64         `yaml:"max_addresses" min:"1024" max:"262144" doc:"How many addresses the kernel counts at once."`
}

func (g *Guard) setDefaults() {
	*g = Guard{
		OnPenalty: OnPenaltyAnswer, MaxPenalties: 262_144, MaxAddresses: 65_536,
		Shed: Shed{Above: 50, Quiet: Duration(10 * time.Second), Connections: 10, Packets: 1000},
	}
}

// Words of the guard section.
const (
	OnPenaltyAnswer = "answer"
	OnPenaltyDrop   = "drop"

	CountAgent       = "agent"
	CountHTTP        = "http"
	CountConnections = "connections"
)

// GuardedPort is a TCP port that XDP watches.
type GuardedPort struct {
	Port      int64    `yaml:"port" required:"" min:"1" max:"65535" doc:"The TCP port."`
	Count     string   `yaml:"count" oneof:"agent,http,connections" doc:"Who counts token requests on it."`
	Addresses []Prefix `yaml:"addresses" doc:"The destination addresses or ranges; all if absent."`
}

func (p *GuardedPort) setDefaults() { p.Count = CountAgent }

// Shed says when a penalised address is shed, and what it keeps.
type Shed struct {
	Above       int64    `yaml:"above" min:"0" max:"100000" doc:"Token requests in a second above which it is shed; 0 never sheds."`
	Quiet       Duration `yaml:"quiet" doc:"Time without a violation after which shedding ends."`
	Connections int64    `yaml:"connections" min:"0" max:"1000000" doc:"New connections a second that still pass."`
	Packets     int64    `yaml:"packets" min:"0" max:"1000000" doc:"Packets a second that still pass."`
}

func (c *compiler) guard() {
	guard := &c.Guard
	for i, port := range guard.Ports {
		at := place{"guard", "ports", i}
		if port.Count != CountAgent && len(c.TokenService.Thresholds) == 0 {
			c.fail(at.in("count"), "count: %s has nothing to count against: add token_service.thresholds", port.Count)
		}
		if port.Count == CountHTTP && len(c.TokenService.Routes) == 0 {
			c.fail(at.in("count"), "count: http has no request line to look for: add token_service.routes")
		}
		for _, earlier := range guard.Ports[:i] {
			if earlier.Port == port.Port && overlap(earlier.Addresses, port.Addresses) {
				c.fail(at.in("port"), "port %d is listed twice for the same addresses: a port has one counter", port.Port)
			}
		}
	}
}

// overlap takes an empty list for all addresses.
func overlap(some, others []Prefix) bool {
	for _, one := range some {
		for _, other := range others {
			if one.Overlaps(other.Prefix) {
				return true
			}
		}
	}
	return len(some) == 0 || len(others) == 0
}
