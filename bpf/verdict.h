// Why a packet is passed, dropped or reset, and each CPU's count of that.
#pragma once

#include "base.h"

enum reason {
	PASS_UNGUARDED,  // not TCP to a guarded port
	PASS_FRAGMENT,   // a later fragment, which is useless without the first
	PASS_EXEMPT,     // from the allow list or a trusted proxy
	PASS_CLEAR,      // nothing speaks against it
	PASS_ALLOWANCE,  // from a shed sender, within its allowance
	PASS_COUNTED,    // a token request that violates nothing
	PASS_REPEATED,   // a copy of a token request that was counted
	PASS_UNVERIFIED, // perhaps forged, so held against nobody
	PASS_TABLE_FULL, // a token request from a sender for whom there is no room

	DROP_BLOCKED,
	DROP_MALFORMED, // hides its TCP header, as no real stack does
	DROP_SYN_CEILING,
	DROP_OVERLAP, // would slip data past the count by starting before it

	// From here on, a penalty is the cause.
	DROP_PENALISED,
	DROP_SHED,
	RESET_PENALISED,

	REASON_COUNT,
};

struct cpu {
	__u64 tick;
	__u64 tick_time;
	__u64 packets[REASON_COUNT];
	__u64 shadowed[REASON_COUNT]; // passed only because of shadow mode
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__type(key, __u32);
	__type(value, struct cpu);
	__uint(max_entries, 1);
} cpus SEC(".maps");

// Reading the boot clock costs as much as the rest of a drop, so a CPU reads it once per tick.
static __always_inline __u64 coarse_now(struct cpu *cpu)
{
	__u64 tick = bpf_jiffies64();

	if (unlikely(tick != cpu->tick)) {
		cpu->tick = tick;
		cpu->tick_time = bpf_ktime_get_boot_ns();
	}
	return cpu->tick_time;
}
