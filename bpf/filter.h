// A counting Bloom filter of the senders that have a penalty, which spares nearly all other packets the lookup.
//
// A sender has two of the sixteen 4-bit counters of one word in each layer. Packets read only a word's marks, a bit
// for each counter that is not 0, and few get to the second layer: so random sources find it all in the CPU's cache.
#pragma once

#include "config.h"

#define FILTER_WORD_BITS 16
#define FILTER_LAYERS 2
#define FILTER_WORDS (FILTER_LAYERS << FILTER_WORD_BITS)
#define MARKING_TRIES 4

struct marks {
	__u16 of_word[FILTER_WORDS];
};

ARRAY(filter, __u64, FILTER_WORDS);
ARRAY(marks, struct marks, 1);

struct filter_place {
	__u64 word;
	__u32 first;
	__u32 second;
};

static __always_inline struct filter_place filter_place_of(__u64 sender, __u32 layer)
{
	__u64 hash = keyed_hash(layer ? ~sender : sender);
	__u64 word = (layer << FILTER_WORD_BITS) + (hash >> (64 - FILTER_WORD_BITS));

	barrier_var(word); // or the compiler drops the bound below, which older verifiers need
	// One counter from each half of the word, so that the two are never the same.
	return (struct filter_place){word % FILTER_WORDS, hash >> 34 & 7, (hash >> 37 & 7) + 8};
}

static __always_inline bool is_in_layer(const struct marks *all, __u64 sender, __u32 layer)
{
	struct filter_place place = filter_place_of(sender, layer);
	__u64 marks = all->of_word[place.word];
	__u64 both = marks >> place.first & marks >> place.second & 1;

	barrier_var(both); // or it becomes two branches, which random sources make unpredictable
	return both;
}

static __always_inline bool may_be_penalised(__u64 sender)
{
	const struct marks *all = element(&marks, 0);

	return all && is_in_layer(all, sender, 0) && is_in_layer(all, sender, 1);
}

static __always_inline __u16 marks_of(__u64 counters)
{
	__u16 marks = 0;

	counters |= counters >> 1;
	counters |= counters >> 2;
	for (int i = 0; i < 16; i++)
		marks |= (counters >> 4 * i & 1) << i;
	return marks;
}

// Adds a sender to a layer, or takes it out.
VERIFIED_ONCE int change_layer(__u64 sender, __u32 layer, int change)
{
	struct filter_place place = filter_place_of(sender, layer);
	__u64 *word = element(&filter, place.word);
	struct marks *all = element(&marks, 0);

	if (!word || !all)
		return 0;
	barrier_var(place.word); // as above
	__u16 *mark = &all->of_word[place.word % FILTER_WORDS];
	__u64 step = change * ((1ULL << 4 * place.first) + (1ULL << 4 * place.second));
	__u64 counters = __sync_add_and_fetch(word, step);

	// Another CPU may change the word meanwhile, and its marks must not be overwritten with older ones.
	for (int i = 0; i < MARKING_TRIES; i++) {
		__u64 marked = counters;

		WRITE_ONCE(*mark, marks_of(marked));
		counters = __sync_val_compare_and_swap(word, marked, marked);
		if (counters == marked)
			return 0;
	}
	WRITE_ONCE(*mark, 0xffff); // too many only cost lookups
	return 0;
}
