// Rates: a shed sender's allowance, and the ceiling on SYNs.
#pragma once

#include "config.h"

#define SYN_CELL_BITS 13
#define REFUSAL_BITS 8

struct syn_cell {
	__u64 sender;
	__u64 due;
};

ARRAY(syn_cells, struct syn_cell, 1 << SYN_CELL_BITS);

// The clock stands still within a tick, and so a sender that was dropped once is dropped for the rest of it.
// Each CPU notes that, and spares a flood the lookup of its penalty.
struct refusal {
	__u64 sender;
	__u64 at;
	__u64 only_syns;
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__type(key, __u32);
	__type(value, struct refusal);
	__uint(max_entries, 1 << REFUSAL_BITS);
} refusals SEC(".maps");

static __always_inline struct refusal *refusal_of(__u64 sender)
{
	return element(&refusals, keyed_hash(sender) >> (64 - REFUSAL_BITS));
}

// due is when all that was taken so far is paid for. A refusal writes nothing, so a flood costs each CPU only reads.
static __always_inline bool take(__u64 *due, const volatile struct pace *pace, __u64 now)
{
	__u64 seen = READ_ONCE(*due);

	if ((seen > now ? seen : now) + pace->interval > now + pace->span)
		return false;
	if (seen < now)
		WRITE_ONCE(*due, now + pace->interval);
	else
		__sync_fetch_and_add(due, pace->interval);
	return true;
}

// A cell belongs to one sender for as long as that one owes, and whoever else lands on it passes. Were cells shared,
// a flood from random sources would fill them all and shut everybody out.
static __always_inline bool under_syn_ceiling(__u64 sender, __u64 now)
{
	struct syn_cell *cell = element(&syn_cells, keyed_hash(sender) >> (64 - SYN_CELL_BITS));

	if (!cell)
		return true;
	if (cell->sender == sender)
		return take(&cell->due, &config.syn_ceiling, now);
	if (unlikely(cell->due <= now))
		*cell = (struct syn_cell){sender, now + config.syn_ceiling.interval};
	return true;
}
