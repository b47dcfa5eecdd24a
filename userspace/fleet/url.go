package fleet

import (
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/valkey-io/valkey-go"

	"weir/userspace/listen"
)

// Target is a store's URL, read. Neither its name nor any error about it holds a password.
type Target struct {
	url    *url.URL
	query  url.Values
	prefix string
}

var (
	schemes         = []string{"redis", "rediss", "valkey", "valkeys", "unix"}
	plainParameters = []string{"addr", "db", "master_set", "password_file", "prefix", "sentinel_username", "sentinel_password", "sentinel_password_file"}
	tlsParameters   = []string{"ca_file", "cert_file", "key_file", "server_name"}
	validPrefix     = regexp.MustCompile(`^[A-Za-z0-9_.:-]{1,64}$`)
)

// ParseTarget checks a URL and the files that it names.
func ParseTarget(text string) (*Target, error) {
	target, err := parseTarget(strings.TrimSpace(text))
	if err == nil {
		_, err = target.options()
	}
	if err != nil {
		return nil, fmt.Errorf("--store: %w", err)
	}
	return target, nil
}

func parseTarget(text string) (*Target, error) {
	// What a parser says of a URL quotes it, and a stray / ? or # turns part of a password into a host or a path.
	unreadable := errors.New("the URL cannot be read: write redis://[USER:PASSWORD@]HOST[:PORT][/DB], " +
		"and percent-encode any of / ? # @ % & ; in a password")
	parsed, err := url.Parse(text)
	if err != nil || parsed.Opaque != "" || strings.Contains(text, "#") || strings.Contains(parsed.RawQuery, "@") ||
		parsed.Scheme != "unix" && (parsed.Host == "" || strings.Contains(parsed.Path, "@")) {
		return nil, unreadable
	}
	if !slices.Contains(schemes, parsed.Scheme) {
		return nil, errors.New("the URL must begin with redis://, valkey://, unix:// or, for TLS, rediss:// or valkeys://")
	}
	target := &Target{url: parsed, prefix: "weir"}
	if target.query, err = url.ParseQuery(parsed.RawQuery); err != nil {
		return nil, unreadable
	}
	for _, name := range slices.Sorted(maps.Keys(target.query)) {
		switch known := slices.Concat(plainParameters, tlsParameters); {
		case !slices.Contains(known, name) && target.query.Has("sentinel_password"):
			return nil, fmt.Errorf("the URL has a parameter that is none of %s", strings.Join(known, ", "))
		case !slices.Contains(known, name):
			return nil, fmt.Errorf("the URL's parameter %q is none of %s", name, strings.Join(known, ", "))
		case slices.Contains(tlsParameters, name) && parsed.Scheme != "rediss" && parsed.Scheme != "valkeys":
			return nil, fmt.Errorf("%s needs TLS: begin the URL with rediss://", name)
		}
	}
	if target.query.Has("prefix") {
		if target.prefix = target.query.Get("prefix"); !validPrefix.MatchString(target.prefix) {
			return nil, errors.New("prefix must be 1 to 64 letters, digits or any of _ . : -")
		}
	}
	return target, nil
}

// String names the store for logs and status.
func (t *Target) String() string {
	return (&url.URL{Scheme: t.url.Scheme, Host: t.url.Host, Path: t.url.Path}).String()
}

// options reads the files afresh, so a new connection has a rotated password or certificate.
func (t *Target) options() (valkey.ClientOption, error) {
	options, err := valkey.ParseURL(t.url.String())
	if err != nil {
		return options, errors.New("the URL's database must be a number, as in redis://HOST/2")
	}
	options.ClientName, options.DisableCache, options.DisableRetry = "weir", true, true
	options.PipelineMultiplex = -1 // one connection, so that the subscription's end tells of any break
	options.Sentinel.TopologyRefreshInterval = 2 * time.Second
	options.Sentinel.Username, options.Sentinel.Password = t.query.Get("sentinel_username"), t.query.Get("sentinel_password")
	if err := errors.Join(t.readSecret("password_file", &options.Password), t.readSecret("sentinel_password_file", &options.Sentinel.Password)); err != nil {
		return options, err
	}
	if options.TLSConfig != nil {
		options.Sentinel.TLSConfig = options.TLSConfig
		err = t.secure(options.TLSConfig)
	}
	return options, err
}

func (t *Target) readSecret(parameter string, secret *string) error {
	if !t.query.Has(parameter) {
		return nil
	}
	text, err := os.ReadFile(t.query.Get(parameter))
	if err != nil {
		return fmt.Errorf("%s: %w", parameter, err)
	}
	*secret = strings.TrimRight(strings.TrimPrefix(string(text), "\ufeff"), "\r\n")
	return nil
}

func (t *Target) secure(config *tls.Config) (err error) {
	// With several servers named, an empty name checks each against the address that it was reached at.
	if t.query.Has("server_name") || t.query.Has("addr") {
		config.ServerName = t.query.Get("server_name")
	}
	if t.query.Has("ca_file") {
		if config.RootCAs, err = listen.LoadAuthorities(t.query.Get("ca_file")); err != nil {
			return fmt.Errorf("ca_file: %w", err)
		}
	}
	if t.query.Has("cert_file") || t.query.Has("key_file") {
		pair, err := tls.LoadX509KeyPair(t.query.Get("cert_file"), t.query.Get("key_file"))
		if err != nil {
			return fmt.Errorf("cert_file and key_file: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return nil
}
