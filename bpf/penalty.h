// The penalty box. Only a verified request or the agent adds to it, and nothing leaves before its end unless pardoned.
#pragma once

#include "filter.h"
#include "ledger.h"

// A shadow penalty is a different entry from a real one, and so can never turn into it.
struct penalty_key {
	__u32 sender_high;
	__u32 sender_low;
	__u32 shadow;
};

// Times are on the boot clock.
struct term {
	__u64 since;
	__u64 until;
	__u64 shed_until;
	__u32 threshold; // its id
	__u32 version;   // counts the changes that XDP made
};

// Writers hold the lock; a packet's verdict needs only single words.
struct penalty {
	struct term term;
	__u64 connections_due;
	__u64 packets_due;
	struct penalty_key owner; // spoilt on removal, since the kernel reuses an entry while others still point to it
	__u32 reported;           // the version that the agent has stored
	struct bpf_spin_lock lock;
	__u32 unused;
};

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, struct penalty_key);
	__type(value, struct penalty);
	__uint(max_entries, MAX_PENALTIES);
} penalties SEC(".maps");

// The keys of the penalties that the agent has yet to hear of.
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 18);
} news SEC(".maps");

static __always_inline void book_penalty(__u64 sender, int change)
{
	for (__u32 layer = 0; layer < FILTER_LAYERS; layer++)
		change_layer(sender, layer, change);
	add_entries(TABLE_PENALTIES, sender, change);
}

static __always_inline struct penalty_key penalty_key_of(__u64 sender, bool shadow)
{
	return (struct penalty_key){sender >> 32, sender, shadow};
}

static __always_inline __u64 sender_in(const struct penalty_key *key)
{
	return (__u64)key->sender_high << 32 | key->sender_low;
}

static __always_inline bool owns(const struct penalty_key *key, const struct penalty *penalty)
{
	return sender_in(key) == sender_in(&penalty->owner) && key->shadow == penalty->owner.shadow;
}

static __always_inline struct penalty *penalty_in_force(__u64 sender, bool shadow, __u64 now)
{
	struct penalty_key key = penalty_key_of(sender, shadow);
	struct penalty *penalty = bpf_map_lookup_elem(&penalties, &key);

	return penalty && now < penalty->term.until ? penalty : NULL;
}

// Returns the entry for key, which may be new or expired, or null if there is no room.
static __always_inline struct penalty *penalty_entry(const struct penalty_key *key)
{
	struct penalty *penalty = bpf_map_lookup_elem(&penalties, key);

	if (penalty)
		return penalty;
	struct penalty blank = {.owner = *key};

	if (has_room(TABLE_PENALTIES, sender_in(key)) && !bpf_map_update_elem(&penalties, key, &blank, BPF_NOEXIST))
		book_penalty(sender_in(key), 1);
	penalty = bpf_map_lookup_elem(&penalties, key);
	if (!penalty)
		note_overflow(TABLE_PENALTIES);
	return penalty;
}

// Makes term end no sooner than other.
static __always_inline void merge_term(struct term *term, const struct term *other, __u64 now)
{
	if (now >= term->until) {
		term->since = other->since;
		term->shed_until = 0;
	}
	if (other->until > term->until) {
		term->until = other->until;
		term->threshold = other->threshold;
	}
	if (other->shed_until > term->shed_until)
		term->shed_until = other->shed_until;
}

static __always_inline void tell_agent(struct penalty_key *key)
{
	struct ledger *totals = element(&ledger, 0);

	if (bpf_ringbuf_output(&news, key, sizeof(*key), 0) && totals)
		__sync_fetch_and_add(&totals->lost_news, 1);
}

// Removes a penalty if it has ended by the given time.
VERIFIED_ONCE int remove_penalty(__u64 sender, bool shadow, __u64 ended_by)
{
	struct penalty_key key = penalty_key_of(sender, shadow);
	struct penalty *penalty = bpf_map_lookup_elem(&penalties, &key);

	if (!penalty)
		return 0;
	bpf_spin_lock(&penalty->lock);
	bool remove = owns(&key, penalty) && penalty->term.until <= ended_by;

	if (remove)
		penalty->owner.shadow = ~0U;
	bpf_spin_unlock(&penalty->lock);
	if (!remove)
		return 0;
	if (bpf_map_delete_elem(&penalties, &key))
		penalty->owner.shadow = shadow; // a busy bucket; the next sweep tries again
	else
		book_penalty(sender, -1);
	return 0;
}
