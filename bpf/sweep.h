// Makes room while the agent is down. When it is up it sweeps, an entry at a time, without holding up any packet.
#pragma once

#include "history.h"
#include "penalty.h"

#define SWEEP_OVERDUE (60 * SECOND)

static long sweep_penalty(void *map, const struct penalty_key *key, const struct penalty *penalty, const __u64 *now)
{
	if (penalty->term.until <= *now)
		remove_penalty(sender_in(key), key->shadow, *now);
	return 0;
}

static long sweep_history(void *map, const __u64 *sender, const struct history *history, const __u64 *now)
{
	if (history->latest + config.memory <= *now)
		expire_history(*sender, *now);
	return 0;
}

VERIFIED_ONCE int sweep_if_overdue(__u64 now)
{
	struct ledger *totals = element(&ledger, 0);

	if (!totals)
		return 0;
	__u64 swept_at = READ_ONCE(totals->swept_at);

	if (now < swept_at + SWEEP_OVERDUE || !__sync_bool_compare_and_swap(&totals->swept_at, swept_at, now))
		return 0;
	bpf_for_each_map_elem(&penalties, sweep_penalty, &now, 0);
	bpf_for_each_map_elem(&histories, sweep_history, &now, 0);
	return 0;
}
