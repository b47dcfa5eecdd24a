package policy

import (
	"strings"

	"weir/userspace/route"
	"weir/userspace/runtask"
)

// Kind is the sort of route that a request is on.
type Kind uint8

// The kinds.
const (
	API       Kind = iota // needs a client and meets limits
	Malformed             // has a dot segment or a broken escape
	Token
	Public
	Usage
)

// Class is what a request's method, path and action decide.
type Class struct {
	Kind       Kind
	Capability *Capability // never nil; nameless for a request that has none
}

// Capability is a named group of routes.
type Capability struct {
	Name   string
	Limits []*Limit // those that apply to its requests, in the file's order
}

type routes struct {
	token, public, usage route.Table[bool]
	byRoute              route.Table[*Capability]
	byAction             map[string]*Capability // in lower case
	capabilities         []*Capability          // File.Capabilities, then the nameless one
	// spelled holds the classes of literal routes as the policy spells them, which is how nearly all requests do.
	spelled map[string]*[len(commonMethods)]Class
}

var commonMethods = [...]string{"GET", "POST", "PUT", "DELETE"}

func commonMethod(method string) int {
	switch method {
	case "GET":
		return 0
	case "POST":
		return 1
	case "PUT":
		return 2
	case "DELETE":
		return 3
	}
	return -1
}

// NoCapability is the capability of requests that match none.
func (r *routes) NoCapability() *Capability { return r.capabilities[len(r.capabilities)-1] }

// AllCapabilities returns the policy's capabilities, then NoCapability.
func (r *routes) AllCapabilities() []*Capability { return r.capabilities }

// Classify matches a request. target is its raw path and query; xAmzTarget is that header, or "".
func (r *routes) Classify(method, target, xAmzTarget string) Class {
	path := target
	if query := strings.IndexByte(target, '?'); query >= 0 {
		path = target[:query]
	}
	var class Class
	if classes, column := r.spelled[path], commonMethod(method); classes != nil && column >= 0 {
		class = classes[column]
	} else {
		class = r.match(method, target)
	}
	// AWS's JSON protocol posts every action to "/". Elsewhere a header must not get a request out of its route.
	if xAmzTarget != "" && class.Kind == API && (class.Capability.Name == "" || strings.Trim(path, "/") == "") {
		if capability := r.action(runtask.Action(xAmzTarget)); capability != nil {
			class.Capability = capability
		}
	}
	return class
}

func (r *routes) match(method, target string) Class {
	class := Class{Capability: r.NoCapability()}
	_, isToken, valid := r.token.Classify(method, target)
	if !valid {
		class.Kind = Malformed
	} else if isToken {
		class.Kind = Token
	} else if _, ok := r.usage.MatchRaw(method, target); ok {
		class.Kind = Usage
	} else if _, ok := r.public.MatchRaw(method, target); ok {
		class.Kind = Public
	} else if capability, ok := r.byRoute.Match(method, target); ok {
		class.Capability = capability
	}
	return class
}

func (r *routes) action(name string) *Capability {
	var lower [maxActionLength]byte
	if len(name) > len(lower) {
		return nil
	}
	for i := range len(name) {
		if lower[i] = name[i]; 'A' <= name[i] && name[i] <= 'Z' {
			lower[i] += 'a' - 'A'
		}
	}
	return r.byAction[string(lower[:len(name)])]
}

func (c *compiler) compileRoutes() {
	r := &c.routes
	r.byAction = map[string]*Capability{}
	var all []Route
	add := func(table *route.Table[bool], list ...Route) {
		for _, one := range list {
			table.Add(one.Pattern, true)
		}
		all = append(all, list...)
	}
	add(&r.token, c.TokenService.Routes...)
	add(&r.public, c.Public...)
	if c.UsageRoute != nil {
		add(&r.usage, *c.UsageRoute)
	}
	labels(c, place{"capabilities"}, "capability", c.Capabilities)
	for _, entry := range c.Capabilities {
		capability := &Capability{Name: entry.Name}
		r.capabilities = append(r.capabilities, capability)
		for i, member := range entry.Value {
			if owner := r.addMember(capability, member); owner != capability {
				c.fail(place{"capabilities", entry.Name, i}, "this already belongs to capability %q: a request has one at most", owner.Name)
			}
			if member.Action == "" {
				all = append(all, member.Route)
			}
		}
	}
	r.capabilities = append(r.capabilities, &Capability{})

	r.spelled = map[string]*[len(commonMethods)]Class{}
	for _, one := range all {
		path, classes := one.Path(), new([len(commonMethods)]Class)
		for i, method := range commonMethods {
			classes[i] = r.match(method, path)
		}
		r.spelled[path] = classes
	}
}

// addMember returns the capability that has the member.
func (r *routes) addMember(capability *Capability, member Member) *Capability {
	if member.Action == "" {
		if owner, added := r.byRoute.Add(member.Route.Pattern, capability); !added {
			return owner
		}
	} else if owner := r.action(member.Action); owner != nil {
		return owner
	} else {
		r.byAction[strings.ToLower(member.Action)] = capability
	}
	return capability
}
