// The settings. They are constants: a reload loads a new program, from which the verifier cuts what is turned off.
#pragma once

#include "base.h"

enum cap {
	MAX_PORTS = 64,
	MAX_ROUTES = 32,
	MAX_WORDS = 16, // in a route
	MAX_OPENING = 40,
	MAX_LINE = 511, // bytes read of a request line; also a mask
	MAX_THRESHOLDS = 8,
	MAX_DEPTH = 200, // of a history, and so the highest max of a threshold
	MAX_PENALTIES = 1 << 20,
	MAX_SENDERS = 1 << 18,
};

enum table {
	TABLE_PENALTIES,
	TABLE_SENDERS,
	TABLE_COUNT,
};

// A pace allows span / interval events at once, and one per interval after that.
struct pace {
	__u64 interval;
	__u64 span;
};

struct threshold {
	__u64 per;
	__u32 max;
	__u32 id; // the same in every configuration, unlike its position
};

// See route.h.
enum word {
	ANY_WORD = 0,
	WORD_MULTIPLIER = 0x01000193,
};

struct route {
	__u64 method;
	__u64 words[MAX_WORDS];
	__u32 depth;
	__u32 open_ended; // more words may follow
	// The path in lower case, as far as it is plain text, and then a space if that is all of it. See glance.h.
	__u8 opening[MAX_OPENING];
};

// Times are in nanoseconds.
struct config {
	__u64 seed;
	struct route routes[MAX_ROUTES];
	struct threshold thresholds[MAX_THRESHOLDS];
	__u64 penalty;
	__u64 memory; // how long a request matters
	__u64 shed_quiet;
	struct pace shed_connections;
	struct pace shed_packets;
	struct pace syn_ceiling; // off if its interval is 0
	__u32 route_count;
	__u32 threshold_count;
	__u32 shed_above;
	__u32 capacity[TABLE_COUNT];
	__u32 site_capacity[TABLE_COUNT];
	bool has_lists;
	bool has_destinations;
	bool has_counted_ports;
	bool drop_penalised;
	bool penalty_covers_all;
	bool shadow;           // nothing is enforced
	bool shadow_penalties; // no penalty is enforced, and those given are shadow ones
	__u8 unused[5];
};

const volatile struct config config;

// The top bits of the result are the good ones. Without the seed, nobody can aim at another's cell of a table.
static __always_inline __u64 keyed_hash(__u64 value)
{
	value = (value ^ config.seed) * 0x9e3779b97f4a7c15ULL;
	return (value ^ value >> 32) * 0xd6e8feb86659fd93ULL;
}
