package demo

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"

	weiragent "weir/userspace/agent"
	"weir/userspace/policy"
	"weir/userspace/sample"
)

// loadOwnPolicy finds the faults in a reader's policy before there is a lab.
func loadOwnPolicy(path string) (*policy.Policy, error) {
	rules, err := policy.Load(path)
	if err != nil {
		return nil, err
	}
	if len(rules.Upstreams) > 0 {
		return nil, fmt.Errorf("%s lists upstreams, and the demo's traffic must reach only its sample API: give it a copy without them", path)
	}
	rules.Run = policy.Run{} // the demo has its own settings
	return rules, weiragent.Check(rules)
}

func (d *demo) startOwn(ctx context.Context, rules *policy.Policy) error {
	if err := d.startMain(ctx, d.Config, anyAPI(rules)); err != nil {
		return err
	}
	d.introduce()
	d.say("\nThe agent enforces %s. The tour is for the presets, and is left out.", d.Config)
	return nil
}

// anyAPI stands in for whatever a policy guards: it issues tokens on the token routes, plays ECS, and echoes the rest.
func anyAPI(rules *policy.Policy) http.HandlerFunc {
	tokens, ecs := sample.NewFedEx(), sample.NewECS(nil)
	return func(w http.ResponseWriter, r *http.Request) {
		switch {
		case rules.Classify(r.Method, r.RequestURI, "").Kind == policy.Token:
			r.URL.Path = "/oauth/token"
			tokens.ServeHTTP(w, r)
		case r.Header.Get("X-Amz-Target") != "":
			ecs.ServeHTTP(w, r)
		default:
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(map[string]string{ // fails only when the client has gone
				"method": r.Method, "path": r.URL.Path, "org": r.Header.Get("X-Weir-Org"), "project": r.Header.Get("X-Weir-Project"),
			})
		}
	}
}

var wildcard = regexp.MustCompile(`\{[^}]*\}|\*$`)

// example returns "METHOD /path" of a request on a route.
func example(of policy.Route) string {
	return cmp.Or(of.Method, http.MethodPost) + " " + wildcard.ReplaceAllString(of.Path(), "1")
}

// examples returns a request on the policy's token route, "" if it has none, and one on each capability.
func examples(rules *policy.Policy) (token string, calls []string) {
	if routes := rules.TokenService.Routes; len(routes) > 0 {
		token = example(routes[0])
	}
	for _, capability := range rules.Capabilities {
		if members := capability.Value; len(members) > 0 && members[0].Action == "" {
			calls = append(calls, example(members[0].Route))
		}
	}
	if calls == nil {
		calls = []string{"GET /"}
	}
	return token, calls
}
