package loader

import (
	"cmp"
	"encoding/binary"
	"math"
	"math/bits"
	"net/netip"
	"slices"
)

// lists is the form of the address lists that bpf/list.h reads.
type lists struct {
	grids  [2]bpfGrid
	ranges []bpfRange
}

func compileLists(exempt, blocked []netip.Prefix) *lists {
	l := new(lists)
	for family, ipv6 := range []bool{false, true} {
		ranges := flatten(append(edgesOf(exempt, ipv6, edge{exempt: 1}), edgesOf(blocked, ipv6, edge{blocked: 1})...))
		layGrid(&l.grids[family], ranges, len(l.ranges), ipv6)
		l.ranges = append(l.ranges, ranges...)
	}
	return l
}

func kernelAddress(addr netip.Addr) bpfAddress {
	bytes := addr.As16()
	if addr.Is4() {
		return bpfAddress{High: uint64(binary.BigEndian.Uint32(bytes[12:]))}
	}
	return bpfAddress{High: binary.BigEndian.Uint64(bytes[:]), Low: binary.BigEndian.Uint64(bytes[8:])}
}

func compareAddresses(a, b bpfAddress) int {
	return cmp.Or(cmp.Compare(a.High, b.High), cmp.Compare(a.Low, b.Low))
}

// An edge is where prefixes of either list begin (above 0) or end (below).
type edge struct {
	at              bpfAddress
	exempt, blocked int
}

func edgesOf(prefixes []netip.Prefix, ipv6 bool, opening edge) []edge {
	var edges []edge
	for _, prefix := range prefixes {
		if prefix.Addr().Is6() != ipv6 {
			continue
		}
		opening.at = kernelAddress(prefix.Masked().Addr())
		edges = append(edges, opening)

		// The prefix's size, as a 128-bit number. A shift by 64 or more gives 0.
		hostBits := prefix.Addr().BitLen() - prefix.Bits()
		if !ipv6 {
			hostBits += 64
		}
		low, carry := bits.Add64(opening.at.Low, 1<<hostBits, 0)
		high, overflow := bits.Add64(opening.at.High, 1<<uint(hostBits-64), carry)
		if overflow == 0 && hostBits < 128 {
			edges = append(edges, edge{bpfAddress{High: high, Low: low}, -opening.exempt, -opening.blocked})
		}
	}
	return edges
}

// flatten returns ranges that cover every address from 0 on, no two neighbours alike.
func flatten(edges []edge) []bpfRange {
	edges = append(edges, edge{})
	slices.SortFunc(edges, func(a, b edge) int { return compareAddresses(a.at, b.at) })
	var ranges []bpfRange
	var exempt, blocked int
	for i, e := range edges {
		exempt, blocked = exempt+e.exempt, blocked+e.blocked
		if i+1 < len(edges) && edges[i+1].at == e.at {
			continue
		}
		listing := bpfListingLISTED_NOWHERE
		if exempt > 0 {
			listing = bpfListingLISTED_EXEMPT
		} else if blocked > 0 {
			listing = bpfListingLISTED_BLOCKED
		}
		if len(ranges) == 0 || ranges[len(ranges)-1].Listing != uint64(listing) {
			ranges = append(ranges, bpfRange{Start: e.at, Listing: uint64(listing)})
		}
	}
	return ranges
}

// layGrid spreads the grid as finely as it can over the addresses that are listed. The family's ranges begin at
// offset in the kernel's array.
func layGrid(grid *bpfGrid, ranges []bpfRange, offset int, ipv6 bool) {
	unlisted := func(r bpfRange) bool { return bpfListing(r.Listing) == bpfListingLISTED_NOWHERE }
	if unlisted(ranges[0]) && len(ranges) > 1 {
		grid.Origin = ranges[1].Start.High
	}
	end := ranges[len(ranges)-1].Start.High
	if !unlisted(ranges[len(ranges)-1]) {
		if end = math.MaxUint32; ipv6 {
			end = math.MaxUint64
		}
	}
	const cellParts = 8
	grid.Shift = uint64(bits.Len64((end - grid.Origin) / uint64(len(grid.Listings)*cellParts)))
	partOf := func(high uint64) uint64 { return (high - grid.Origin) >> grid.Shift }

	current := 0
	for part := range partOf(end) + 1 {
		start := bpfAddress{High: grid.Origin + part<<grid.Shift}
		for current+1 < len(ranges) && compareAddresses(ranges[current+1].Start, start) <= 0 {
			current++
		}
		if part%cellParts == 0 {
			grid.FirstRange[part/cellParts] = uint32(offset + current)
		}
		listing := bpfListing(ranges[current].Listing)
		if current+1 < len(ranges) && partOf(ranges[current+1].Start.High) == part {
			listing = bpfListingLISTED_MIXED
		}
		grid.Listings[part/cellParts] |= uint16(listing) << (part % cellParts * 2)
	}
	grid.FirstRange[partOf(end)/cellParts+1] = uint32(offset + len(ranges) - 1)
}
