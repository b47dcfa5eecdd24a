package policy

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"
	"golang.org/x/net/http/httpguts"

	"weir/userspace/address"
	"weir/userspace/limit"
	"weir/userspace/runtask"
	"weir/userspace/threshold"
)

// MaxThresholds is the most thresholds that a policy may have.
const MaxThresholds = 8

// compiler checks what one value alone cannot show, and builds the tables.
type compiler struct {
	*Policy
	faults *Faults
	root   *yaml.Node
}

func (c *compiler) fail(at place, format string, args ...any) {
	if !c.faults.full() {
		c.faults.add(at.line(c.root), fmt.Sprintf(format, args...))
	}
}

func (c *compiler) compile() {
	c.Allow = address.NewList(Prefixes(c.Addresses.Allow)...)
	c.Block = address.NewList(Prefixes(c.Addresses.Block)...)
	c.TrustedProxies = address.NewList(Prefixes(c.Addresses.TrustedProxies)...)
	c.FrontProxies = address.NewList(Prefixes(c.Addresses.FrontProxies)...)
	c.thresholds()
	c.compileRoutes()
	c.limits()
	c.compileTenants()
	c.identity()
	c.strategies()
	c.kubernetes()
	c.upstreams()
	c.guard()
}

// labelPattern is for names that go into headers and metrics as they are.
var labelPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$`)

// labels checks the names of a mapping, which others refer to in any letter case.
func labels[T any](c *compiler, at place, noun string, entries Named[T]) {
	seen := map[string]string{}
	for _, entry := range entries {
		if !labelPattern.MatchString(entry.Name) {
			c.fail(at.in(entry.Name), "%s %q: a name has at most 64 letters, digits, dots, hyphens and underscores", noun, entry.Name)
		}
		if twin, twice := seen[strings.ToLower(entry.Name)]; twice {
			c.fail(at.in(entry.Name), "%s %q differs from %q only in letter case: rename one", noun, entry.Name, twin)
		}
		seen[strings.ToLower(entry.Name)] = entry.Name
	}
}

// Find returns the position of a name, in any letter case.
func (n Named[T]) Find(noun, name string) (int, error) {
	for i := range n {
		if strings.EqualFold(n[i].Name, name) {
			return i, nil
		}
	}
	names := make([]string, len(n))
	for i := range n {
		names[i] = n[i].Name
	}
	return 0, fmt.Errorf("no %s is named %q%s", noun, name, Suggest(name, names))
}

// CheckName says what keeps text from being a client's id or a tenant's name.
func CheckName(text string) error {
	switch {
	case text == "":
		return fmt.Errorf("a name cannot be empty")
	case len(text) > limit.MaxNameLength:
		return fmt.Errorf("a name has at most %d bytes", limit.MaxNameLength)
	case strings.ContainsFunc(text, func(r rune) bool { return unicode.IsControl(r) || r == unicode.ReplacementChar }):
		return fmt.Errorf("a name cannot hold control characters or broken UTF-8")
	}
	return nil
}

// CheckTenantName is CheckName for an organization or a project.
func CheckTenantName(text string) error {
	if len(text) >= len(limit.ClientPrefix) && strings.EqualFold(text[:len(limit.ClientPrefix)], limit.ClientPrefix) {
		return fmt.Errorf("names that begin with %q are kept for unlisted clients", limit.ClientPrefix)
	}
	return CheckName(text)
}

func (c *compiler) thresholds() {
	service, at := &c.TokenService, place{"token_service", "thresholds"}
	labels(c, at, "threshold", service.Thresholds)
	if len(service.Thresholds) > MaxThresholds {
		c.fail(at, "there are %d thresholds: the most is %d", len(service.Thresholds), MaxThresholds)
	}
	countsConnections := false
	for _, port := range c.Guard.Ports {
		countsConnections = countsConnections || port.Count == CountConnections
	}
	if len(service.Thresholds) > 0 && len(service.Routes) == 0 && !countsConnections {
		c.fail(at, "the thresholds apply to nothing: add token_service.routes, such as [POST /oauth/token]")
	}
	c.Rule = threshold.Rule{
		Penalty: service.Penalty.Micros(), Shadow: service.Shadow, MaxSenders: service.MaxAddresses,
		ShedAbove: c.Guard.Shed.Above, ShedQuiet: c.Guard.Shed.Quiet.Micros(),
	}
	for _, entry := range service.Thresholds {
		c.Rule.Thresholds = append(c.Rule.Thresholds, threshold.Threshold{Name: entry.Name, Max: entry.Value.Max, Per: entry.Value.Per.Micros()})
	}
}

func (c *compiler) identity() {
	identity, at := &c.Identity, place{"identity"}
	if identity.OAuth != nil && len(c.TokenService.Routes) == 0 {
		c.fail(at.in("oauth"), "oauth learns tokens on token routes: add token_service.routes, such as [POST /oauth/token]")
	}
	headerName := func(at place, name string) {
		if name != "" && !httpguts.ValidHeaderFieldName(name) {
			c.fail(at, "%q is not a header name", name)
		}
	}
	if apiKey := identity.APIKey; apiKey != nil {
		headerName(at.in("api_key", "header"), apiKey.Header)
		owners := map[Digest]string{}
		for _, entry := range apiKey.Keys {
			if err := CheckName(entry.Name); err != nil {
				c.fail(at.in("api_key", "keys", entry.Name), "client %q: %v", entry.Name, err)
			}
			for i, digest := range entry.Value {
				if owner, twice := owners[digest]; twice {
					c.fail(at.in("api_key", "keys", entry.Name, i), "this key already belongs to client %q", owner)
				}
				owners[digest] = entry.Name
			}
		}
	}
	if header := identity.Header; header != nil {
		for key, name := range map[string]string{"client": header.Client, "org": header.Org, "project": header.Project, "plan": header.Plan} {
			headerName(at.in("header", key), name)
		}
		if header.Project != "" && header.Org == "" {
			c.fail(at.in("header", "project"), "a project needs its organization: add org")
		}
	}
	if jwt := identity.JWT; jwt != nil {
		if err := jwt.Config().Validate(); err != nil {
			c.fail(at.in("jwt"), "jwt: %v", err)
		}
		if jwt.ProjectClaim != "" && jwt.OrgClaim == "" {
			c.fail(at.in("jwt", "project_claim"), "a project needs its organization: add org_claim")
		}
	}
	if signed := identity.SigV4; signed != nil {
		for i := range signed.Regions {
			c.region(at.in("sigv4", "regions", i), &signed.Regions[i])
		}
	}
}

var regionPattern = regexp.MustCompile(`^[a-z0-9][a-z0-9-]{0,62}$`)

func (c *compiler) region(at place, name *string) {
	if *name = strings.ToLower(*name); !regionPattern.MatchString(*name) {
		c.fail(at, "%q is not a region name, such as eu-west-1", *name)
	}
}

func (c *compiler) strategies() {
	c.Strategies = map[string]runtask.Strategy{}
	for _, cluster := range c.ECS.Clusters {
		var strategy runtask.Strategy
		for _, entry := range cluster.Value.DefaultStrategy {
			strategy = append(strategy, runtask.Provider{Name: entry.Provider, Base: entry.Base, Weight: entry.Weight})
		}
		if err := strategy.Validate(); err != nil {
			c.fail(place{"ecs", "clusters", cluster.Name, "default_strategy"}, "cluster %q: %v", cluster.Name, err)
		}
		c.Strategies[cluster.Name] = strategy
	}
}

func (c *compiler) kubernetes() {
	owners := map[any]string{}
	labels(c, place{"kubernetes", "clusters"}, "cluster", c.Kubernetes.Clusters)
	for i := range c.Kubernetes.Clusters {
		name, cluster := c.Kubernetes.Clusters[i].Name, &c.Kubernetes.Clusters[i].Value
		at := place{"kubernetes", "clusters", name}
		if cluster.Project == "" {
			cluster.Project = name
		}
		c.region(at.in("region"), &cluster.Region)
		if err := CheckName(cluster.Account); err != nil {
			c.fail(at.in("account"), "account: %v", err)
		}
		if err := CheckTenantName(cluster.Project); err != nil {
			c.fail(at.in("project"), "project: %v", err)
		}
		var credential any = cluster.CommonName
		switch {
		case (cluster.Token == nil) == (cluster.CommonName == ""):
			c.fail(at, "cluster %q needs one credential: token or common_name", name)
		case cluster.Token != nil:
			credential = *cluster.Token
		case c.Kubernetes.ClientCA == "":
			c.fail(at.in("common_name"), "a certificate cannot be verified without kubernetes.client_ca")
		}
		if owner, twice := owners[credential]; twice {
			c.fail(at, "cluster %q has the same credential as %q", name, owner)
		}
		owners[credential] = name
	}
}
