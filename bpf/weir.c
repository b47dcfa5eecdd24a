// weir's XDP guard. docs/guard.md says what it does and why.

#include "command.h"
#include "list.h"
#include "pace.h"
#include "request.h"

// The kernel lets only GPL-compatible programs read a socket's fields.
char licence[] SEC("license") = "Dual MIT/GPL";

static __always_inline bool within_allowance(struct penalty *penalty, const struct packet *packet, __u64 now)
{
	if (packet->opens && !take(&penalty->connections_due, &config.shed_connections, now))
		return false;
	return take(&penalty->packets_due, &config.shed_packets, now);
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
		__u64 now = coarse_now(cpu);

		// Where only the guard is shadowed, the agent's real penalties are the ones it would have enforced.
		if (config.shadow_penalties)
			penalty = penalty_in_force(sender, true, now);
		penalty = penalty ?: penalty_in_force(sender, false, now);
		if (penalty && config.drop_penalised)
			return DROP_PENALISED;
		if (penalty && now < penalty->term.shed_until) {
			if (!within_allowance(penalty, &packet, now))
				return DROP_SHED;
			reason = PASS_ALLOWANCE;
		}
	}
	if (!config.has_counted_ports || port->count == COUNT_AGENT || packet.end_offset == packet.data_offset)
		return reason;

	struct packet copy = packet; // so that only this path needs it in memory
	enum reason found = inspect_data(ctx, &copy, port->count, port->index, penalty);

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
