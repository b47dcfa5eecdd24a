package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"weir/userspace/listen"
	"weir/userspace/policy"
	"weir/userspace/route"
)

// idleUpstream is under the 5 s after which many servers close an idle connection: a POST that crosses their close
// cannot be sent again.
const idleUpstream = 4 * time.Second

const maxReplyHead = 1 << 20

// Upstreams are the servers behind the proxy, in the order in which they are tried.
type Upstreams struct {
	all   []*upstream
	rules []upstreamRule
}

type upstreamRule struct {
	hosts  []string
	routes *route.Table[bool] // nil for any
	to     *upstream
}

// upstream is one server. It outlives a reload that does not change it, with its connections and its count.
type upstream struct {
	settings
	scheme, host string
	transport    *http.Transport
	sender       http.RoundTripper // the transport, or an inline before it
	inFlight     atomic.Int64
}

type settings struct {
	url              string
	connect, respond time.Duration
}

// NewUpstreams prepares a policy's upstreams. previous may be nil.
func NewUpstreams(rules *policy.Policy, previous *Upstreams) (*Upstreams, error) {
	entries := rules.Upstreams
	if rules.Run.Upstream != "" {
		entries = append(slices.Clone(entries), policy.Upstream{URL: rules.Run.Upstream})
	}
	if len(entries) == 0 {
		return nil, errors.New("--listen needs --upstream, or upstreams in the policy")
	}
	secure := &tls.Config{MinVersion: tls.VersionTLS12}
	if path := rules.Run.UpstreamCA; path != "" {
		var err error
		if secure.RootCAs, err = listen.LoadAuthorities(string(path)); err != nil {
			return nil, fmt.Errorf("upstream_ca: %w", err)
		}
	}
	u := new(Upstreams)
	for _, entry := range entries {
		wanted := settings{entry.URL, rules.Server.ConnectTimeout.Std(), rules.Server.UpstreamTimeout.Std()}
		to := u.find(wanted, secure)
		if to == nil {
			if to = previous.find(wanted, secure); to == nil {
				var err error
				if to, err = newUpstream(wanted, secure); err != nil {
					return nil, err
				}
			}
			u.all = append(u.all, to)
		}
		rule := upstreamRule{hosts: entry.Hosts, to: to}
		if len(entry.Routes) > 0 {
			rule.routes = new(route.Table[bool])
			for _, one := range entry.Routes {
				rule.routes.Add(one.Pattern, true)
			}
		}
		u.rules = append(u.rules, rule)
	}
	return u, nil
}

func (u *Upstreams) find(wanted settings, secure *tls.Config) *upstream {
	if u == nil {
		return nil
	}
	for _, known := range u.all {
		if known.settings == wanted && known.transport.TLSClientConfig.RootCAs.Equal(secure.RootCAs) {
			return known
		}
	}
	return nil
}

func newUpstream(wanted settings, secure *tls.Config) (*upstream, error) {
	target, err := policy.ParseUpstream(wanted.url)
	if err != nil {
		return nil, err
	}
	dialer := &net.Dialer{Timeout: wanted.connect}
	to := &upstream{settings: wanted, scheme: "http", host: target.Host, transport: &http.Transport{
		DialContext: dialer.DialContext, TLSClientConfig: secure.Clone(), Protocols: new(http.Protocols),
		TLSHandshakeTimeout: wanted.connect, ExpectContinueTimeout: time.Second,
		MaxIdleConnsPerHost: 1024, IdleConnTimeout: idleUpstream, MaxResponseHeaderBytes: maxReplyHead,
		DisableCompression: true, // it would add Accept-Encoding, and unpack the reply
	}}
	to.transport.Protocols.SetHTTP1(target.Scheme != "h2c")
	to.transport.Protocols.SetUnencryptedHTTP2(target.Scheme == "h2c")
	to.sender = to.transport
	switch target.Scheme {
	case "http":
		to.sendInline(dialer, "tcp", net.JoinHostPort(target.Hostname(), cmp.Or(target.Port(), "80")))
	case "https":
		to.scheme = "https"
		to.transport.Protocols.SetHTTP2(true)
	case "unix":
		to.host = "localhost"
		to.sendInline(dialer, "unix", target.Path)
	}
	return to, nil
}

func (to *upstream) sendInline(dialer *net.Dialer, network, address string) {
	dial := func(ctx context.Context) (net.Conn, error) { return dialer.DialContext(ctx, network, address) }
	to.transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) }
	to.sender = &inline{pool: pool{dial: dial}, streams: to.transport}
}

// release closes the idle connections of the upstreams that kept, which may be nil, does not have.
func (u *Upstreams) release(kept *Upstreams) {
	for _, one := range u.all {
		if kept == nil || !slices.Contains(kept.all, one) {
			one.transport.CloseIdleConnections()
		}
	}
}

// choose returns the first upstream that takes the request, or nil.
func (u *Upstreams) choose(host, method, target string) *upstream {
	for _, rule := range u.rules {
		if len(rule.hosts) > 0 && !matchesHost(rule.hosts, host) {
			continue
		}
		if rule.routes == nil {
			return rule.to
		}
		if _, found := rule.routes.Match(method, target); found {
			return rule.to
		}
	}
	return nil
}

func matchesHost(patterns []string, host string) bool {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	host = strings.ToLower(strings.TrimSuffix(host, "."))
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		suffix, isWildcard := strings.CutPrefix(pattern, "*")
		return host == pattern || isWildcard && strings.HasSuffix(host, suffix)
	})
}
