// Judges a token request. Rule.Judge in userspace/threshold is its twin, and a test holds the two to the same answers.
#pragma once

#include "history.h"
#include "penalty.h"
#include "sweep.h"
#include "verdict.h"

// What a sender's history says of its newest request.
struct finding {
	__u64 now;
	__u64 flooding_since; // the start of over shed_above requests within a second, or 0
	__u32 threshold;
	bool violated;
};

// A window holds more than max requests exactly when the max-th before this one is still inside it.
static __always_inline void examine(const struct history *history, struct finding *finding)
{
	for (__u32 i = 0; i < MAX_THRESHOLDS && i < config.threshold_count; i++) {
		__u64 at = nth_latest(history, config.thresholds[i].max);

		if (at && at + config.thresholds[i].per > finding->now) {
			finding->violated = true;
			finding->threshold = config.thresholds[i].id;
			break;
		}
	}
	if (config.shed_above) {
		__u64 at = nth_latest(history, config.shed_above);

		finding->flooding_since = at + SECOND > finding->now ? at : 0;
	}
}

static __always_inline enum reason record(__u64 sender, __u32 fingerprint, struct finding *finding)
{
	struct history *history = history_entry(sender, finding->now);
	enum reason reason = PASS_COUNTED;

	if (unlikely(!history))
		return PASS_TABLE_FULL;
	bpf_spin_lock(&history->lock);
	if (unlikely(history->owner != sender)) {
		reason = PASS_TABLE_FULL;
	} else if (has_segment(history, fingerprint)) {
		reason = PASS_REPEATED;
	} else {
		// Two requests may reach the lock in the other order than they read the clock.
		if (finding->now < history->latest)
			finding->now = history->latest;
		examine(history, finding);
		remember(history, fingerprint, finding->now);
	}
	bpf_spin_unlock(&history->lock);
	return reason;
}

// Returns whether the term changed.
static __always_inline bool apply(struct term *term, const struct finding *finding)
{
	__u64 now = finding->now;
	bool penalised = now < term->until;
	bool shedding = penalised && now < term->shed_until;
	bool floods = penalised && !shedding && finding->flooding_since && finding->flooding_since >= term->since;
	struct term added = {.since = now, .threshold = finding->threshold};

	if (!finding->violated && !floods)
		return false;
	if (finding->violated)
		added.until = now + config.penalty;
	if (shedding || floods)
		added.shed_until = now + config.shed_quiet;
	merge_term(term, &added, now);
	return true;
}

// Returns false if there is no room for the penalty.
VERIFIED_ONCE int penalise(__u64 sender, const struct finding *finding)
{
	struct penalty_key key = penalty_key_of(sender, config.shadow_penalties);
	struct penalty *penalty = penalty_entry(&key);
	bool is_news = false;

	if (!penalty || !finding)
		return false;
	bpf_spin_lock(&penalty->lock);
	// While the agent has yet to read one change, it will find the later ones with it.
	if (owns(&key, penalty) && apply(&penalty->term, finding))
		is_news = penalty->term.version++ == penalty->reported;
	bpf_spin_unlock(&penalty->lock);
	if (is_news)
		tell_agent(&key);
	return true;
}

// fingerprint, which is not 0, is the same for each copy of a request. Returns an enum reason.
VERIFIED_ONCE int count_request(__u64 sender, __u32 fingerprint, __u64 now)
{
	struct finding finding = {.now = now};
	enum reason reason = record(sender, fingerprint, &finding);

	if (unlikely(reason == PASS_TABLE_FULL))
		sweep_if_overdue(now);
	if (likely(!finding.violated) &&
	    !(may_be_penalised(sender) && penalty_in_force(sender, config.shadow_penalties, finding.now)))
		return reason;
	if (!penalise(sender, &finding))
		sweep_if_overdue(now);
	return RESET_PENALISED;
}
