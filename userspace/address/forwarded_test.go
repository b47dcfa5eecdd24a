package address_test

import (
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"

	"weir/userspace/address"
)

var (
	proxy   = addr("::ffff:10.0.0.1")
	proxies = address.NewList(netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("fd00::/8"))
)

// X-Forwarded-For lines, and the sender that they name.
var forwarded = map[string]string{
	"":                                   "10.0.0.1",
	" , ,":                               "10.0.0.1",
	"203.0.113.7":                        "203.0.113.7",
	"198.51.100.1, 203.0.113.7":          "203.0.113.7",
	"198.51.100.1\n203.0.113.7":          "203.0.113.7",
	"203.0.113.7,\t10.1.1.1\n\nfd00::1,": "203.0.113.7",
	"nonsense, 203.0.113.7":              "203.0.113.7",
	"10.2.2.2, 10.1.1.1":                 "10.2.2.2",
	"203.0.113.7, unknown":               "10.0.0.1",
	"203.0.113.7, unknown, 10.1.1.1":     "10.1.1.1",
	"203.0.113.7, ::ffff:10.1.1.1":       "203.0.113.7",
	"203.0.113.7:4711":                   "203.0.113.7",
	"203.0.113.7:65536":                  "10.0.0.1",
	"2001:db8::1":                        "2001:db8::1",
	"[2001:db8::1]":                      "2001:db8::1",
	"[2001:db8::1]:4711":                 "2001:db8::1",
	"[fe80::1%eth0]:1":                   "fe80::1",
}

func TestForwarded(t *testing.T) {
	for header, want := range forwarded {
		if got := address.Forwarded(proxy, strings.Split(header, "\n"), proxies); got != addr(want) {
			t.Errorf("%q names %s, want %s", header, got, want)
		}
	}
}

func modelEntry(entry string) (netip.Addr, error) {
	if plain, err := netip.ParseAddr(entry); err == nil {
		return plain, nil
	}
	if strings.HasSuffix(entry, "]") {
		entry += ":0"
	}
	colon := strings.LastIndex(entry, ":")
	if _, err := strconv.ParseUint(entry[colon+1:], 10, 16); err != nil || colon < 0 {
		return netip.Addr{}, net.InvalidAddrError(entry)
	}
	host := entry[:colon]
	bracketed := strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]")
	if bracketed {
		host = host[1 : len(host)-1]
	}
	if bracketed != strings.Contains(host, ":") {
		return netip.Addr{}, net.InvalidAddrError(entry)
	}
	return netip.ParseAddr(host)
}

func modelForwarded(lines []string) netip.Addr {
	sender := proxy.Unmap()
	for _, entry := range slices.Backward(strings.Split(strings.Join(lines, ","), ",")) {
		if entry = strings.Trim(entry, " \t"); entry == "" {
			continue
		}
		named, err := modelEntry(entry)
		if err != nil || !slices.ContainsFunc(proxies.Prefixes(), func(p netip.Prefix) bool { return p.Contains(sender) }) {
			break
		}
		sender = named.Unmap().WithZone("")
	}
	return sender
}

func FuzzForwarded(f *testing.F) {
	for header := range forwarded {
		f.Add(header)
	}
	f.Fuzz(func(t *testing.T, header string) {
		lines := strings.Split(header, "\n")
		if got, want := address.Forwarded(proxy, lines, proxies), modelForwarded(lines); got != want || !got.IsValid() {
			t.Fatalf("%q names %s, want %s", header, got, want)
		}
		// Whatever a client claims, the address that a proxy appends decides, on a line of its own or not.
		const honest = "2001:db8::7, 10.1.1.1"
		for _, joint := range []string{", ", "\n"} {
			if got := address.Forwarded(proxy, strings.Split(header+joint+honest, "\n"), proxies); got != addr("2001:db8::7") {
				t.Fatalf("the claim %q passed for %s", header, got)
			}
		}
	})
}
