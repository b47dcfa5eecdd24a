package address

import (
	"net/netip"
	"strings"
)

// Forwarded returns the sender that a trusted peer vouches for: the right-most entry of the X-Forwarded-For lines
// that is not itself a trusted proxy. Whatever lies left of that entry is the sender's own claim and is never read.
// An unreadable entry ends the search at the proxy that wrote it.
func Forwarded(peer netip.Addr, lines []string, trusted List) netip.Addr {
	sender := Plain(peer)
	for i := len(lines) - 1; i >= 0; i-- {
		for rest := lines[i]; rest != ""; {
			comma := strings.LastIndexByte(rest, ',')
			entry := strings.Trim(rest[comma+1:], " \t")
			rest = rest[:max(comma, 0)]
			if entry == "" {
				continue
			}
			addr, ok := parseEntry(entry)
			if !ok {
				return sender
			}
			if sender = addr; !trusted.Contains(addr) {
				return sender
			}
		}
	}
	return sender
}

// parseEntry also takes a port or brackets, which some load balancers add.
func parseEntry(entry string) (netip.Addr, bool) {
	if addr, err := netip.ParseAddr(entry); err == nil {
		return Plain(addr), true
	}
	if strings.HasSuffix(entry, "]") {
		entry += ":0"
	}
	addrPort, err := netip.ParseAddrPort(entry)
	return Plain(addrPort.Addr()), err == nil
}
