// Programs for tests and benchmarks, which are no part of the shipped object.

#include "../threshold.h"

char licence[] SEC("license") = "Dual MIT/GPL";

struct request {
	__u64 sender;
	__u64 now;
	__u64 fingerprint;
};

const struct request *const request_type;

// Counts a token request at a time of the caller's choosing. Returns an enum reason.
SEC("xdp")
int count_at(struct xdp_md *ctx)
{
	const struct request *request = header_at(ctx, 0, sizeof(*request));

	return request ? count_request(request->sender, request->fingerprint, request->now) : REASON_COUNT;
}

struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__type(key, __u32);
	__type(value, __u32);
	__uint(max_entries, 1);
} next_program SEC(".maps");

__u64 random_state = 0x2545f4914f6cdd1dULL;

// Gives an untagged frame a random source, in 2000::/3 for IPv6, and hands it to next_program.
SEC("xdp.frags")
int scramble(struct xdp_md *ctx)
{
	struct ethhdr *ethernet = header_at(ctx, 0, sizeof(*ethernet) + sizeof(struct ipv6hdr));
	__u64 random = random_state;

	if (!ethernet)
		return XDP_ABORTED;
	random ^= random << 13;
	random ^= random >> 7;
	random ^= random << 17;
	random_state = random;
	if (ethernet->h_proto == bpf_htons(ETH_P_IP))
		((struct iphdr *)(ethernet + 1))->saddr = random;
	else
		*(__be64 *)&((struct ipv6hdr *)(ethernet + 1))->saddr = bpf_cpu_to_be64(random >> 3 | 1ULL << 61);
	bpf_tail_call(ctx, &next_program, 0);
	return XDP_ABORTED;
}

#define CONNECTIONS 128 // more than a history remembers, so that each one's segment counts every time

struct connection {
	__u32 sequence;
	__u32 port;
};

struct connection connections[CONNECTIONS];
__u32 turn;

// Gives a plain frame the source port and sequence number of each connection in turn, and hands it to next_program.
SEC("xdp.frags")
int rotate(struct xdp_md *ctx)
{
	const struct ethhdr *ethernet = header_at(ctx, 0, sizeof(*ethernet));
	__u32 n = turn++ % CONNECTIONS;

	if (!ethernet)
		return XDP_ABORTED;
	__u32 ip_size = ethernet->h_proto == bpf_htons(ETH_P_IP) ? sizeof(struct iphdr) : sizeof(struct ipv6hdr);
	struct tcphdr *tcp = header_at(ctx, sizeof(*ethernet) + ip_size, sizeof(*tcp));

	if (!tcp)
		return XDP_ABORTED;
	tcp->source = bpf_htons(connections[n].port);
	tcp->seq = bpf_htonl(connections[n].sequence);
	bpf_tail_call(ctx, &next_program, 0);
	return XDP_ABORTED;
}

// What a benchmark takes off, to leave the guard's own time.
SEC("xdp.frags")
int pass(struct xdp_md *ctx)
{
	return XDP_PASS;
}
