// What every other header needs.
#pragma once

#include <stdbool.h>
#include <linux/bpf.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define SECOND 1000000000ULL

#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)
#define READ_ONCE(place) (*(volatile typeof(place) *)&(place))
#define WRITE_ONCE(place, value) (*(volatile typeof(place) *)&(place) = (value))

// The verifier checks a global function once, not once for each path that leads to it. It takes any pointer argument
// for possibly null, and any result for possibly anything.
#define VERIFIED_ONCE __noinline

#define ARRAY(name, element, length)                                                                                   \
	struct {                                                                                                       \
		__uint(type, BPF_MAP_TYPE_ARRAY);                                                                      \
		__type(key, __u32);                                                                                    \
		__type(value, element);                                                                                \
		__uint(max_entries, length);                                                                           \
	} name SEC(".maps")

// The kernel inlines a lookup in an array.
static __always_inline void *element(void *array, __u32 index)
{
	return bpf_map_lookup_elem(array, &index);
}
