// weir's XDP guard. docs/guard.md says what it does and why.

#include "command.h"
#include "list.h"
#include "pace.h"
#include "request.h"

// The kernel lets only GPL-compatible programs read a socket's fields.
char licence[] SEC("license") = "Dual MIT/GPL";

// Judges a packet by its sender's penalty, to which it points *found if there is one.
static __always_inline enum reason meet_penalty(const struct packet *packet, __u64 now, struct penalty **found)
{
	__u64 sender = sender_of(packet);
	struct refusal *refusal = refusal_of(sender);
	struct penalty *penalty = NULL;

	if (refusal && refusal->sender == sender && refusal->at == now && (packet->opens || !refusal->only_syns))
		return config.drop_penalised ? DROP_PENALISED : DROP_SHED;
	// Where only the guard is shadowed, the agent's real penalties are the ones it would have enforced.
	if (config.shadow_penalties)
		penalty = penalty_in_force(sender, true, now);
	*found = penalty = penalty ?: penalty_in_force(sender, false, now);
	if (!penalty || (!config.drop_penalised && now >= penalty->term.shed_until))
		return PASS_CLEAR;

	bool only_syns = !config.drop_penalised && packet->opens &&
	                 !take(&penalty->connections_due, &config.shed_connections, now);

	if (!config.drop_penalised && !only_syns && take(&penalty->packets_due, &config.shed_packets, now))
		return PASS_ALLOWANCE;
	if (refusal)
		*refusal = (struct refusal){sender, now, only_syns};
	return config.drop_penalised ? DROP_PENALISED : DROP_SHED;
}

static __always_inline enum reason decide(struct xdp_md *ctx, struct cpu *cpu)
{
	struct packet packet = {};
	enum parsed parsed = parse(ctx, &packet);

	if (parsed == PARSED_OTHER)
		return PASS_UNGUARDED;
	if (parsed == PARSED_LATER_FRAGMENT)
		return PASS_FRAGMENT;
	if (parsed == PARSED_TOO_DEEP)
		return listing_of(&packet) == LISTED_EXEMPT ? PASS_EXEMPT : DROP_MALFORMED;
	const struct port *port = port_of(ctx, &packet);

	if (!port)
		return PASS_UNGUARDED;
	enum listing listing = listing_of(&packet);

	if (listing == LISTED_EXEMPT)
		return PASS_EXEMPT;
	if (listing == LISTED_BLOCKED)
		return DROP_BLOCKED;
	if (parsed != PARSED_TCP)
		return DROP_MALFORMED;

	__u64 sender = sender_of(&packet);
	enum reason reason = PASS_CLEAR;
	struct penalty *penalty = NULL;

	if (config.syn_ceiling.interval && packet.opens && !under_syn_ceiling(sender, coarse_now(cpu)))
		return DROP_SYN_CEILING;
	if (may_be_penalised(sender)) {
		reason = meet_penalty(&packet, coarse_now(cpu), &penalty);
		if (reason >= DROP_BLOCKED)
			return reason;
	}
	if (!config.has_counted_ports || port->count == COUNT_AGENT || packet.end_offset == packet.data_offset)
		return reason;
	enum reason found = inspect_data(ctx, &packet, port, penalty);

	return found == PASS_CLEAR ? reason : found;
}

SEC("xdp.frags")
int weir_guard(struct xdp_md *ctx)
{
	struct cpu *cpu = element(&cpus, 0);

	if (!cpu)
		return XDP_PASS;
	__u64 reason = decide(ctx, cpu);

	barrier_var(reason);
	if (reason >= REASON_COUNT)
		return XDP_PASS;
	if ((config.shadow && reason >= DROP_BLOCKED) || (config.shadow_penalties && reason >= DROP_PENALISED)) {
		cpu->shadowed[reason]++;
		return XDP_PASS;
	}
	cpu->packets[reason]++;
	return reason < DROP_BLOCKED || reason == RESET_PENALISED ? XDP_PASS : XDP_DROP;
}

// Never attached: the loader runs it with a command for a frame. Returns an enum outcome.
SEC("xdp")
int weir_command(struct xdp_md *ctx)
{
	const struct command *given = header_at(ctx, 0, sizeof(*given));

	if (!given)
		return OUTCOME_BAD_COMMAND;
	struct command command = *given;

	return obey(&command, bpf_ktime_get_boot_ns());
}

// Puts the types that only Go needs by name into the object.
const struct {
	enum cap cap;
	enum count count;
	enum listing listing;
	enum outcome outcome;
	enum reason reason;
	enum table table;
	enum word word;
	struct command command;
} *const shared_types;
