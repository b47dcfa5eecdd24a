package policy

import (
	"hash/crc32"
	"strings"

	"weir/userspace/limit"
)

// Principal is a verified client, with whatever its credential says of it.
type Principal struct {
	Client             string // as Identity.ClientID spells it
	Org, Project, Plan string
}

// Plan is a named set of overrides.
type Plan struct {
	Name      string
	Tag       uint32 // for limit.Terms.Plan; not 0
	Overrides Overrides
}

// Tenant is who a request is charged to, with the figures that the policy gives it.
type Tenant struct {
	Org, Project limit.Name
	Plan         *Plan // nil if it has none
	Shadow       bool
	// Known is false for a client that neither the policy nor its credential places in an organization.
	Known bool

	ofOrg, ofProject Overrides
	ownsPlan         bool   // the policy names the plan, so a credential cannot
	claimedPlan      uint32 // the tag of the plan that a credential named
}

// Terms sets terms to the tenant's figures for a limit.
func (t *Tenant) Terms(of *Limit, terms *limit.Terms) {
	*terms = of.Terms
	if t.Plan != nil {
		t.Plan.Overrides.Apply(of.Index, terms)
	}
	terms.Plan = t.claimedPlan
	t.ofOrg.Apply(of.Index, terms)
	t.ofProject.Apply(of.Index, terms)
}

// ApplyProject puts the project's own figures for a limit into terms.
func (t *Tenant) ApplyProject(of *Limit, terms *limit.Terms) { t.ofProject.Apply(of.Index, terms) }

type projectName struct{ org, project string }

type tenants struct {
	plans       []*Plan
	defaultPlan *Plan
	orgs        map[string]*Tenant
	projects    map[projectName]*Tenant
	clients     map[string]*Tenant
}

// Resolve sets tenant to a principal's. What the policy lists outranks what a credential says.
func (t *tenants) Resolve(who *Principal, tenant *Tenant) {
	if listed := t.clients[who.Client]; listed != nil {
		*tenant = *listed
	} else if own := (limit.Name{Text: who.Client, OfClient: true}); who.Org == "" {
		*tenant = Tenant{}
		tenant.Org, tenant.Project, tenant.Plan = own, own, t.defaultPlan
	} else if who.Project == "" {
		*tenant = t.Tenant(limit.ParseName(who.Org), own)
	} else {
		*tenant = t.Tenant(limit.ParseName(who.Org), limit.Name{Text: who.Project})
	}
	if who.Plan != "" && !tenant.ownsPlan {
		for _, plan := range t.plans {
			if strings.EqualFold(plan.Name, who.Plan) {
				tenant.Plan, tenant.claimedPlan = plan, plan.Tag
			}
		}
	}
}

// Tenant returns a tenant by name, listed or not.
func (t *tenants) Tenant(org, project limit.Name) Tenant {
	tenant := Tenant{Plan: t.defaultPlan, Known: !org.OfClient}
	if listed := t.projects[projectName{org.Text, project.Text}]; listed != nil && !org.OfClient && !project.OfClient {
		tenant = *listed
	} else if listed := t.orgs[org.Text]; listed != nil && !org.OfClient {
		tenant = *listed
	}
	tenant.Org, tenant.Project = org, project
	return tenant
}

// TenantOfCounter is Tenant with the plan that a counter was last charged under, if the policy names none.
func (t *tenants) TenantOfCounter(key *limit.Key, counter *limit.Counter) Tenant {
	tenant := t.Tenant(key.Org, key.Project)
	for _, plan := range t.plans {
		if plan.Tag == counter.Plan() && !tenant.ownsPlan {
			tenant.Plan, tenant.claimedPlan = plan, plan.Tag
		}
	}
	return tenant
}

func (c *compiler) plan(at place, name string) *Plan {
	index, err := c.Plans.Find("plan", name)
	if err != nil {
		c.fail(at, "%v", err)
		return nil
	}
	return c.plans[index]
}

func (c *compiler) compileTenants() {
	labels(c, place{"plans"}, "plan", c.Plans)
	for _, entry := range c.Plans {
		c.plans = append(c.plans, &Plan{
			Name: entry.Name, Tag: crc32.ChecksumIEEE([]byte(strings.ToLower(entry.Name)))>>8 | 1,
			Overrides: c.overrides(place{"plans", entry.Name}, entry.Value, false),
		})
	}
	if c.DefaultPlan != "" {
		c.defaultPlan = c.plan(place{"default_plan"}, c.DefaultPlan)
	}
	c.orgs, c.projects, c.clients = map[string]*Tenant{}, map[projectName]*Tenant{}, map[string]*Tenant{}
	for _, entry := range c.Organizations {
		c.organization(place{"organizations", entry.Name}, entry.Name, entry.Value)
	}
}

func (c *compiler) organization(at place, name string, entry Organization) {
	if err := CheckTenantName(name); err != nil {
		c.fail(at, "organization %q: %v", name, err)
	}
	org := &Tenant{Org: limit.Name{Text: name}, Plan: c.defaultPlan, Shadow: entry.Shadow, Known: true}
	if entry.Plan != "" {
		org.Plan, org.ownsPlan = c.plan(at.in("plan"), entry.Plan), true
	}
	var ofPlan Overrides
	if org.Plan != nil {
		ofPlan = org.Plan.Overrides
	}
	org.ofOrg = c.overrides(at.in("overrides"), entry.Overrides, false, ofPlan)
	c.orgs[name] = org

	for _, named := range entry.Projects {
		at := at.in("projects", named.Name)
		if err := CheckTenantName(named.Name); err != nil {
			c.fail(at, "project %q: %v", named.Name, err)
		}
		project := new(*org)
		project.Project = limit.Name{Text: named.Name}
		project.ofProject = c.overrides(at.in("overrides"), named.Value.Overrides, true, ofPlan, org.ofOrg)
		c.projects[projectName{name, named.Name}] = project
		for i, spelled := range named.Value.Clients {
			client := c.Identity.ClientID(spelled)
			if err := CheckName(client); err != nil {
				c.fail(at.in("clients", i), "client %q: %v", spelled, err)
			} else if owner := c.clients[client]; owner != nil && owner != project {
				c.fail(at.in("clients", i), "client %q is already in project %q of %q", spelled, owner.Project, owner.Org)
			}
			c.clients[client] = project
		}
	}
}
