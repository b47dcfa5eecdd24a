// Finds the token requests among the data on a port where XDP counts.
#pragma once

#include "glance.h"
#include "port.h"
#include "socket.h"
#include "threshold.h"

static __always_inline enum reason judge_data(struct xdp_md *ctx, const struct packet *packet, enum count count,
                                              bool penalised)
{
	bool may_count = count != COUNT_HTTP || begins_with_token_route(ctx, packet);

	if (!may_count && !(penalised && config.penalty_covers_all))
		return PASS_CLEAR;
	struct tcphdr *tcp = header_at(ctx, packet->tcp_offset, sizeof(*tcp));

	if (!tcp)
		return PASS_UNVERIFIED;
	enum standing standing = standing_of(ctx, packet, tcp);
	enum reason reason;

	// A real client sends the same data again from the right place, or is penalised anyway.
	if (standing == SEGMENT_OVERLAP_FIRST)
		return DROP_OVERLAP;
	if (standing == SEGMENT_OVERLAP_LATER && penalised)
		return DROP_PENALISED;
	if (standing == SEGMENT_UNVERIFIED || standing == SEGMENT_OVERLAP_LATER)
		return PASS_UNVERIFIED;

	if (!may_count || (count == COUNT_CONNECTIONS && standing == SEGMENT_LATER))
		reason = penalised ? RESET_PENALISED : PASS_CLEAR;
	else
		reason = count_request(sender_of(packet), fingerprint_of(packet, tcp), bpf_ktime_get_boot_ns());
	if (reason == RESET_PENALISED && !config.shadow_penalties)
		refuse(tcp, standing);
	return reason;
}

static __always_inline enum reason inspect_data(struct xdp_md *ctx, const struct packet *packet,
                                                const struct port *port, bool penalised)
{
	enum reason reason = judge_data(ctx, packet, port->count, penalised);
	struct activity *activity = element(&activities, port->index);

	if (unlikely(activity && !activity->counted)) {
		if (reason == PASS_COUNTED || reason == PASS_TABLE_FULL || reason == RESET_PENALISED)
			activity->counted = 1;
		else if (activity->segments < ENOUGH_SEGMENTS)
			activity->segments++;
	}
	return reason;
}
