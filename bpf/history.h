// Each sender's latest token requests.
#pragma once

#include "ledger.h"

#define REMEMBERED_SEGMENTS 64

// With the kernel's own header this fills an allocation of 2 KiB.
struct history {
	__u64 owner; // the sender; spoilt on removal, as in struct penalty
	__u64 latest;
	struct bpf_spin_lock lock;
	__u16 next_time;
	__u16 next_segment;
	__u32 segments[REMEMBERED_SEGMENTS]; // a ring of fingerprints, none of which is 0
	__u64 times[MAX_DEPTH];              // a ring; 0 where there has been no request
};

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, __u64);
	__type(value, struct history);
	__uint(max_entries, MAX_SENDERS);
} histories SEC(".maps");

// Where a new history is put together, since it does not fit on the stack.
struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__type(key, __u32);
	__type(value, __u64[sizeof(struct history) / sizeof(__u64)]);
	__uint(max_entries, 1);
} blank_history SEC(".maps");

// Returns the sender's history, which may be new, or null if there is no room.
static __always_inline struct history *history_entry(__u64 sender, __u64 now)
{
	struct history *history = bpf_map_lookup_elem(&histories, &sender);

	if (likely(history))
		return history;
	struct history *blank = element(&blank_history, 0);

	if (blank && has_room(TABLE_SENDERS, sender)) {
		blank->owner = sender;
		blank->latest = now;
		if (!bpf_map_update_elem(&histories, &sender, blank, BPF_NOEXIST))
			add_entries(TABLE_SENDERS, sender, 1);
	}
	history = bpf_map_lookup_elem(&histories, &sender);
	if (!history)
		note_overflow(TABLE_SENDERS);
	return history;
}

// Returns the time of the nth latest request, from 1 to MAX_DEPTH, or 0 if there was none.
static __always_inline __u64 nth_latest(const struct history *history, __u32 n)
{
	__u64 position = (history->next_time + MAX_DEPTH - n) % MAX_DEPTH;

	barrier_var(position); // or the compiler drops the check, which the verifier needs
	return position < MAX_DEPTH ? history->times[position] : 0;
}

static __always_inline bool has_segment(const struct history *history, __u32 fingerprint)
{
#pragma unroll
	for (int i = 0; i < REMEMBERED_SEGMENTS; i++) {
		if (history->segments[i] == fingerprint)
			return true;
	}
	return false;
}

static __always_inline void remember(struct history *history, __u32 fingerprint, __u64 now)
{
	__u64 position = history->next_time;

	if (position < MAX_DEPTH)
		history->times[position] = now;
	history->next_time = position + 1 < MAX_DEPTH ? position + 1 : 0;
	history->segments[history->next_segment++ % REMEMBERED_SEGMENTS] = fingerprint;
	history->latest = now;
}

// Removes a history if its latest request was no later than the given time.
VERIFIED_ONCE int remove_history(__u64 sender, __u64 idle_since)
{
	struct history *history = bpf_map_lookup_elem(&histories, &sender);

	if (!history)
		return 0;
	bpf_spin_lock(&history->lock);
	bool remove = history->owner == sender && history->latest <= idle_since;

	if (remove)
		history->owner = ~sender;
	bpf_spin_unlock(&history->lock);
	if (!remove)
		return 0;
	if (bpf_map_delete_elem(&histories, &sender))
		history->owner = sender; // a busy bucket; the next sweep tries again
	else
		add_entries(TABLE_SENDERS, sender, -1);
	return 0;
}

static __always_inline void expire_history(__u64 sender, __u64 now)
{
	if (now > config.memory)
		remove_history(sender, now - config.memory);
}
