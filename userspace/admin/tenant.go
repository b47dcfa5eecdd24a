package admin

import (
	"slices"

	"weir/userspace/limit"
	"weir/userspace/policy"
)

// Tenant names an organization or one of its projects: directly, or by one of its clients.
type Tenant struct {
	Org     string `json:"org,omitempty"`
	Project string `json:"project,omitempty"`
	Client  string `json:"client,omitempty"`
}

// resolve spells Org and Project as the engine does, from Client if there is one.
func (t *Tenant) resolve(rules *policy.Policy) error {
	switch {
	case t.Client != "" && t.Org+t.Project != "":
		return invalid("give a client, or an organization, but not both")
	case t.Project != "" && t.Org == "":
		return invalid("a project needs its organization")
	}
	for what, name := range map[string]*string{"client": &t.Client, "organization": &t.Org, "project": &t.Project} {
		if *name == "" {
			continue
		}
		parsed := limit.ParseName(*name)
		if parsed.OfClient || name == &t.Client {
			parsed.Text = rules.Identity.ClientID(parsed.Text)
		}
		if err := policy.CheckName(parsed.Text); err != nil {
			return invalid("%s %q: %w", what, *name, err)
		}
		*name = parsed.String()
	}
	if t.Client != "" {
		var tenant policy.Tenant
		rules.Resolve(&policy.Principal{Client: limit.ParseName(t.Client).Text}, &tenant)
		t.Org, t.Project = tenant.Org.String(), tenant.Project.String()
	}
	return nil
}

// checkReachable refuses a resolved tenant that no request can ever be charged to, which is most likely a slip.
func (t *Tenant) checkReachable(rules *policy.Policy) error {
	org := limit.ParseName(t.Org)
	if org.OfClient {
		var owner policy.Tenant
		if rules.Resolve(&policy.Principal{Client: org.Text}, &owner); owner.Org != org {
			return invalid("client %q belongs to organization %q: name that, or give it as the client", org.Text, owner.Org)
		}
		if t.Project != "" && t.Project != t.Org {
			return invalid("%q has no projects", t.Org)
		}
		return nil
	}
	if identity := &rules.Identity; identity.JWT != nil && identity.JWT.OrgClaim != "" || identity.Header != nil && identity.Header.Org != "" {
		return nil // a credential may name any
	}
	var orgs, projects []string
	for _, entry := range rules.Organizations {
		if orgs = append(orgs, entry.Name); entry.Name == t.Org {
			for _, project := range entry.Value.Projects {
				projects = append(projects, project.Name)
			}
		}
	}
	for _, cluster := range rules.Kubernetes.Clusters {
		if orgs = append(orgs, cluster.Value.Account); cluster.Value.Account == t.Org {
			projects = append(projects, cluster.Name, cluster.Value.Project)
		}
	}
	switch {
	case !slices.Contains(orgs, t.Org):
		return invalid("%q is no organization of the policy (name an unlisted client as the client)%s", t.Org, policy.Suggest(t.Org, orgs))
	case t.Project != "" && !slices.Contains(projects, t.Project):
		return invalid("organization %q has no project %q%s", t.Org, t.Project, policy.Suggest(t.Project, projects))
	}
	return nil
}
