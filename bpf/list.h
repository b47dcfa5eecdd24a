// The allow and block lists. The loader flattens them into sorted ranges and lays a grid over those, so that one read
// answers for most addresses. The kernel's prefix trie takes several times as long as all the rest of a packet.
#pragma once

#include "config.h"
#include "packet.h"

enum listing {
	LISTED_NOWHERE,
	LISTED_EXEMPT,
	LISTED_BLOCKED,
	LISTED_MIXED, // a part of the grid in which ranges meet
};

#define GRID_CELLS (1 << 16)
#define CELL_PARTS 8
#define MAX_SEARCH_STEPS 24

// A range runs up to the start of the next.
struct range {
	struct address start;
	__u64 listing;
};

// Part n covers the addresses whose high half is from origin + (n << shift), and a cell has CELL_PARTS of them.
struct grid {
	__u64 origin;
	__u64 shift;
	__u16 listings[GRID_CELLS];        // two bits for each part
	__u32 first_range[GRID_CELLS + 2]; // the one that holds the cell's first address
};

ARRAY(grids, struct grid, 2);   // IPv4, IPv6
ARRAY(ranges, struct range, 1); // IPv4's, then IPv6's; sized by the loader

// Returns the listing of the last range from first to last that starts at or before the address.
VERIFIED_ONCE int search_ranges(__u32 first, __u32 last, __u64 high, __u64 low)
{
	const struct range *range;

	for (int i = 0; i < MAX_SEARCH_STEPS && first < last; i++) {
		__u32 middle = (first + last + 1) / 2;

		range = element(&ranges, middle);
		if (!range)
			return LISTED_NOWHERE;
		if (range->start.high < high || (range->start.high == high && range->start.low <= low))
			first = middle;
		else
			last = middle - 1;
	}
	range = element(&ranges, first);
	return range ? range->listing : LISTED_NOWHERE;
}

static __always_inline enum listing listing_of(const struct packet *packet)
{
	if (!config.has_lists)
		return LISTED_NOWHERE;
	const struct grid *grid = element(&grids, packet->ipv6);

	if (!grid || packet->source.high < grid->origin)
		return LISTED_NOWHERE;
	__u64 part = (packet->source.high - grid->origin) >> grid->shift, cell = part / CELL_PARTS;

	barrier_var(cell); // or the compiler checks part, and the verifier learns nothing of this
	if (cell >= GRID_CELLS)
		return LISTED_NOWHERE;
	enum listing listing = grid->listings[cell] >> part % CELL_PARTS * 2 & 3;

	if (likely(listing != LISTED_MIXED))
		return listing;
	return search_ranges(grid->first_range[cell], grid->first_range[cell + 1], packet->source.high,
	                     packet->source.low);
}
