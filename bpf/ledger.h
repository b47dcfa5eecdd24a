// How full the tables are. They are created at their largest and allocate as they fill, and the configured capacity
// is kept here: so a change of size moves no entry and misses no request.
#pragma once

#include "config.h"
#include "packet.h"

#define SITE_CELL_BITS 14

struct ledger {
	__u64 seed;      // for config.seed, which must stay the same as long as the tables do
	__u64 swept_at;  // when expired entries were last removed
	__u64 lost_news; // for want of room in the ring buffer
	__u64 entries[TABLE_COUNT];
	__u64 overflows[TABLE_COUNT];
};

// The entries of the IPv6 /48s that hash to one cell.
struct site {
	__u32 entries[TABLE_COUNT];
};

ARRAY(ledger, struct ledger, 1);
ARRAY(sites, struct site, 1 << SITE_CELL_BITS);

static __always_inline struct site *site_of(__u64 sender)
{
	return sender >= IPV4_SENDERS ? NULL : element(&sites, keyed_hash(sender >> 16) >> (64 - SITE_CELL_BITS));
}

static __always_inline void add_entries(enum table table, __u64 sender, int change)
{
	struct ledger *totals = element(&ledger, 0);
	struct site *site = site_of(sender);

	if (totals)
		__sync_fetch_and_add(&totals->entries[table], change);
	if (site)
		__sync_fetch_and_add(&site->entries[table], change);
}

// CPUs that ask at once may each take the last place.
static __always_inline bool has_room(enum table table, __u64 sender)
{
	const struct ledger *totals = element(&ledger, 0);
	const struct site *site = site_of(sender);

	// Signed: a removal can be booked before the insertion that it undoes.
	return totals && (__s64)totals->entries[table] < config.capacity[table] &&
	       (!site || (__s32)site->entries[table] < (__s32)config.site_capacity[table]);
}

static __always_inline void note_overflow(enum table table)
{
	struct ledger *totals = element(&ledger, 0);

	if (totals)
		__sync_fetch_and_add(&totals->overflows[table], 1);
}
