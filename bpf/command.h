// The agent's changes to the tables. It runs them as a program, since a map update from userspace would overwrite
// whatever XDP did in the meantime, and would leave the filter and the ledger behind.
#pragma once

#include "history.h"
#include "penalty.h"

enum verb {
	VERB_IMPOSE,
	VERB_ACKNOWLEDGE, // the agent has stored term.version
	VERB_PARDON,
	VERB_EXPIRE_PENALTY,
	VERB_EXPIRE_HISTORY,
	VERB_END_SWEEP,
};

enum outcome {
	OUTCOME_DONE,
	OUTCOME_NO_ROOM,
	OUTCOME_BAD_COMMAND,
};

struct command {
	struct term term;
	struct penalty_key key;
	enum verb verb;
};

static __always_inline enum outcome impose(struct command *command, __u64 now)
{
	struct penalty *penalty = penalty_entry(&command->key);

	if (!penalty)
		return OUTCOME_NO_ROOM;
	bpf_spin_lock(&penalty->lock);
	if (owns(&command->key, penalty))
		merge_term(&penalty->term, &command->term, now);
	bpf_spin_unlock(&penalty->lock);
	return OUTCOME_DONE;
}

static __always_inline void acknowledge(struct command *command)
{
	struct penalty *penalty = bpf_map_lookup_elem(&penalties, &command->key);
	bool changed_since = false;

	if (!penalty)
		return;
	bpf_spin_lock(&penalty->lock);
	if (owns(&command->key, penalty)) {
		penalty->reported = command->term.version;
		changed_since = penalty->term.version != penalty->reported;
	}
	bpf_spin_unlock(&penalty->lock);
	if (changed_since)
		tell_agent(&command->key);
}

static __always_inline enum outcome obey(struct command *command, __u64 now)
{
	__u64 sender = sender_in(&command->key);
	struct ledger *totals = element(&ledger, 0);

	switch (command->verb) {
	case VERB_IMPOSE:
		return impose(command, now);
	case VERB_ACKNOWLEDGE:
		acknowledge(command);
		return OUTCOME_DONE;
	case VERB_PARDON:
		// The history goes first, or a request in between would bring the penalty back.
		remove_history(sender, ~0ULL);
		remove_penalty(sender, false, ~0ULL);
		remove_penalty(sender, true, ~0ULL);
		return OUTCOME_DONE;
	case VERB_EXPIRE_PENALTY:
		remove_penalty(sender, command->key.shadow, now);
		return OUTCOME_DONE;
	case VERB_EXPIRE_HISTORY:
		expire_history(sender, now);
		return OUTCOME_DONE;
	case VERB_END_SWEEP:
		if (totals)
			totals->swept_at = now;
		return OUTCOME_DONE;
	}
	return OUTCOME_BAD_COMMAND;
}
