package policy

import (
	"fmt"
	"time"

	"weir/userspace/limit"
)

// Fleet says how a node with a shared store behaves.
type Fleet struct {
	OnOutage string   `yaml:"on_outage" oneof:"share,open,closed" doc:"Without the store: admit this node's share, everything, or nothing."`
	Deadline Duration `yaml:"deadline" doc:"The longest that a request waits for the store."`
	Nodes    int64    `yaml:"nodes" min:"1" max:"10000" doc:"The fewest nodes to divide a limit among in an outage, for a node that has never seen the others."`
}

func (f *Fleet) setDefaults() {
	*f = Fleet{OnOutage: OutageShare, Deadline: Duration(250 * time.Millisecond), Nodes: 1}
}

// Words of the fleet section.
const (
	OutageShare  = "share"
	OutageOpen   = "open"
	OutageClosed = "closed"
)

// FitsCluster says why the policy cannot run on a Cluster, where one script reaches only one organization's keys.
func (p *Policy) FitsCluster() error {
	for i := range p.Compiled {
		if one := &p.Compiled[i]; one.By&limit.ByOrg == 0 {
			return fmt.Errorf("limit %q is keyed by neither org nor project, so a Cluster cannot charge it together with the others: "+
				"add org to its by, or use a standalone or Sentinel store", one.Name)
		}
	}
	return nil
}
