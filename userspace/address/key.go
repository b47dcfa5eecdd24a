// Package address says who sent a request, and which senders count as one.
package address

import (
	"fmt"
	"net/netip"
	"strings"
)

// Key is the unit of counting: an IPv4 address or an IPv6 /64. Its first byte is the family, 4 or 6.
type Key [9]byte

// Plain strips what does not tell senders apart: a zone, and the IPv6 spelling of an IPv4 address.
func Plain(addr netip.Addr) netip.Addr { return addr.Unmap().WithZone("") }

// KeyOf returns the key that addr counts under; the zero Key for the zero Addr.
func KeyOf(addr netip.Addr) Key {
	var key Key
	switch addr = addr.Unmap(); {
	case addr.Is4():
		bytes := addr.As4()
		key[0] = 4
		copy(key[1:], bytes[:])
	case addr.Is6():
		bytes := addr.As16()
		key[0] = 6
		copy(key[1:], bytes[:8])
	}
	return key
}

// ParseKey reads an address, or a key as String prints it.
func ParseKey(text string) (Key, error) {
	prefix, err := ParsePrefix(text)
	if err != nil {
		return Key{}, err
	}
	key := KeyOf(prefix.Addr())
	if prefix.Bits() < key.Prefix().Bits() {
		return Key{}, fmt.Errorf("%q is a range: give one address or one IPv6 /64", text)
	}
	return key, nil
}

// Prefix returns the /32 or /64 that the key stands for.
func (k Key) Prefix() netip.Prefix {
	if k[0] == 4 {
		return netip.PrefixFrom(netip.AddrFrom4([4]byte(k[1:5])), 32)
	}
	var bytes [16]byte
	copy(bytes[:], k[1:])
	return netip.PrefixFrom(netip.AddrFrom16(bytes), 64)
}

// String gives "203.0.113.7" or "2001:db8:1:2::/64", and "" for the zero Key.
func (k Key) String() string {
	switch k[0] {
	case 4:
		return k.Prefix().Addr().String()
	case 6:
		return k.Prefix().String()
	}
	return ""
}

// ParsePrefix reads an address or a CIDR range.
func ParsePrefix(text string) (netip.Prefix, error) {
	text = strings.TrimSpace(text)
	if addr, err := netip.ParseAddr(text); err == nil {
		addr = Plain(addr)
		return netip.PrefixFrom(addr, addr.BitLen()), nil
	}
	prefix, err := netip.ParsePrefix(text)
	if err != nil {
		return netip.Prefix{}, fmt.Errorf("%q is neither an IP address nor a CIDR range such as 192.0.2.0/24", text)
	}
	if masked := prefix.Masked(); masked != prefix {
		return netip.Prefix{}, fmt.Errorf("%q has bits set past its prefix: write %s for the range or %s for the one address",
			text, masked, prefix.Addr())
	}
	if prefix.Addr().Is4In6() {
		return netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-96), nil
	}
	return prefix, nil
}
