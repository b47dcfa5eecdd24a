package policy

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
)

// ParseUpstream checks an upstream's URL. A Unix socket's path is returned in Path.
func ParseUpstream(text string) (*url.URL, error) {
	if path, ok := strings.CutPrefix(text, "unix:"); ok && path != "" {
		return &url.URL{Scheme: "unix", Path: strings.TrimPrefix(path, "//")}, nil
	}
	target, err := url.Parse(text)
	switch {
	case strings.Contains(text, "@"):
		return nil, errors.New("an upstream's URL cannot hold a user or password")
	case err != nil || target.Hostname() == "" || target.Scheme != "http" && target.Scheme != "https" && target.Scheme != "h2c":
		return nil, fmt.Errorf("%q is not an upstream: write http://HOST:PORT, https://HOST, h2c://HOST:PORT or unix:PATH", text)
	case strings.Trim(target.Path, "/") != "" || target.RawQuery != "" || target.Fragment != "":
		return nil, fmt.Errorf("%q has a path or a query: the upstream gets each request's path as it was sent, so write %s://%s",
			text, target.Scheme, target.Host)
	}
	target.Path = ""
	return target, nil
}

var hostPattern = regexp.MustCompile(`^(\*\.)?[a-z0-9_.-]+$`)

func (c *compiler) upstreams() {
	if c.Run.Upstream != "" {
		if _, err := ParseUpstream(c.Run.Upstream); err != nil {
			c.fail(place{"run", "upstream"}, "upstream: %v", err)
		}
	}
	for i := range c.Upstreams {
		upstream, at := &c.Upstreams[i], place{"upstreams", i}
		if _, err := ParseUpstream(upstream.URL); err != nil {
			c.fail(at.in("url"), "url: %v", err)
		}
		if len(upstream.Hosts)+len(upstream.Routes) == 0 && i < len(c.Upstreams)-1 {
			c.fail(at, "this upstream takes every request, so those after it get none: give it hosts or routes, or put it last")
		}
		for j, host := range upstream.Hosts {
			if upstream.Hosts[j] = strings.ToLower(strings.TrimSuffix(host, ".")); !hostPattern.MatchString(upstream.Hosts[j]) {
				c.fail(at.in("hosts", j), "%q is not a host name: write api.example.com or *.example.com, with no port", host)
			}
		}
	}
}
