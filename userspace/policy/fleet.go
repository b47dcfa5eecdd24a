package policy

import "time"

// Fleet says how a node with a shared store behaves.
type Fleet struct {
	OnOutage string   `yaml:"on_outage" oneof:"share,open,closed" doc:"Without the store: admit this node's share, everything, or nothing."`
	Deadline Duration `yaml:"deadline" doc:"The longest that a request waits for the store."`
}

func (f *Fleet) setDefaults() {
	*f = Fleet{OnOutage: OutageShare, Deadline: Duration(250 * time.Millisecond)}
}

// Words of the fleet section.
const (
	OutageShare  = "share"
	OutageOpen   = "open"
	OutageClosed = "closed"
)
