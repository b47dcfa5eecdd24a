package address

import (
	"net/netip"

	"github.com/gaissmai/bart"
)

// List is an immutable set of ranges. The zero List is empty.
type List struct {
	prefixes []netip.Prefix
	table    *bart.Lite
}

// NewList indexes prefixes.
func NewList(prefixes ...netip.Prefix) List {
	if len(prefixes) == 0 {
		return List{}
	}
	table := new(bart.Lite)
	for _, prefix := range prefixes {
		table.Insert(prefix)
	}
	return List{prefixes: prefixes, table: table}
}

// Contains reports whether a range holds addr.
func (l List) Contains(addr netip.Addr) bool { return l.table != nil && l.table.Contains(Plain(addr)) }

// Prefixes returns the ranges, which the caller must not change.
func (l List) Prefixes() []netip.Prefix { return l.prefixes }
