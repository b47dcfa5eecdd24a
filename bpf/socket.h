// Asks the host's TCP stack whether a segment is real. Only the true holder of an address has seen the sequence
// numbers that its connection is at.
#pragma once

#include "config.h"
#include "packet.h"
#include <bpf/bpf_core_read.h>

// The fields read from the kernel's own structs, whose offsets are filled in at load time.
struct tcp_sock {
	__u32 rcv_nxt;
	__u64 bytes_received;
} __attribute__((preserve_access_index));

struct tcp_request_sock {
	__u32 rcv_isn;
	__u32 snt_isn;
} __attribute__((preserve_access_index));

enum standing {
	SEGMENT_UNVERIFIED,    // forged, out of order, or received already
	SEGMENT_FIRST,         // a connection's first data
	SEGMENT_FIRST_COOKIE,  // the same, for a connection that is only a SYN cookie so far
	SEGMENT_LATER,         // the data that a connection expects next
	SEGMENT_OVERLAP_FIRST, // starts before the first data and reaches into it
	SEGMENT_OVERLAP_LATER,
};

static __always_inline enum standing compare_sequence(__u32 start, __u32 length, __u32 expected, bool first)
{
	if (likely(start == expected))
		return first ? SEGMENT_FIRST : SEGMENT_LATER;
	if (expected - start < length)
		return first ? SEGMENT_OVERLAP_FIRST : SEGMENT_OVERLAP_LATER;
	return SEGMENT_UNVERIFIED;
}

// bpf_skc_to_tcp_request_sock disowns the requests of an MPTCP listener, which every Go server is by default. Copying
// the pointer makes it a plain address, through which the verifier allows probing reads.
static __always_inline const struct tcp_request_sock *as_request(struct bpf_sock *socket)
{
	const struct tcp_request_sock *request = NULL;

	bpf_probe_read_kernel(&request, sizeof(request), &socket);
	return request;
}

static __always_inline enum standing standing_at(struct bpf_sock *socket, void *ip, __u32 ip_size, struct tcphdr *tcp,
                                                 __u32 length)
{
	__u32 start = bpf_ntohl(tcp->seq);

	// Not any full socket: under Fast Open, a forged SYN makes one whose sequence number the forger chose.
	if (likely(socket->state == BPF_TCP_ESTABLISHED)) {
		const struct tcp_sock *full = bpf_skc_to_tcp_sock(socket);

		return full ? compare_sequence(start, length, full->rcv_nxt, !full->bytes_received)
		            : SEGMENT_UNVERIFIED;
	}
	// First data meets a half-open connection under TCP_DEFER_ACCEPT, or when it shares a batch with the ACK.
	if (socket->state == BPF_TCP_NEW_SYN_RECV) {
		const struct tcp_request_sock *request = as_request(socket);

		if (!request || bpf_ntohl(tcp->ack_seq) != BPF_CORE_READ(request, snt_isn) + 1)
			return SEGMENT_UNVERIFIED;
		return compare_sequence(start, length, BPF_CORE_READ(request, rcv_isn) + 1, true);
	}
	if (socket->state == BPF_TCP_LISTEN && !bpf_tcp_check_syncookie(socket, ip, ip_size, tcp, sizeof(*tcp)))
		return SEGMENT_FIRST_COOKIE;
	return SEGMENT_UNVERIFIED;
}

static __always_inline enum standing look_up(struct xdp_md *ctx, struct bpf_sock_tuple *tuple, __u32 tuple_size,
                                             void *ip, __u32 ip_size, struct tcphdr *tcp, __u32 length)
{
	struct bpf_sock *socket = bpf_skc_lookup_tcp(ctx, tuple, tuple_size, BPF_F_CURRENT_NETNS, 0);

	if (!socket)
		return SEGMENT_UNVERIFIED;
	enum standing standing = standing_at(socket, ip, ip_size, tcp, length);

	bpf_sk_release(socket);
	return standing;
}

static __always_inline enum standing standing_of(struct xdp_md *ctx, const struct packet *packet, struct tcphdr *tcp)
{
	__u32 length = packet->end_offset - packet->data_offset;
	struct bpf_sock_tuple tuple;

	// The stack takes no data from these.
	if (!tcp->ack || tcp->rst || tcp->syn)
		return SEGMENT_UNVERIFIED;
	if (packet->ipv6) {
		struct ipv6hdr *ip = header_at(ctx, packet->ip_offset, sizeof(*ip));

		if (!ip)
			return SEGMENT_UNVERIFIED;
		__builtin_memcpy(tuple.ipv6.saddr, &ip->saddr, sizeof(ip->saddr));
		__builtin_memcpy(tuple.ipv6.daddr, &ip->daddr, sizeof(ip->daddr));
		tuple.ipv6.sport = tcp->source;
		tuple.ipv6.dport = tcp->dest;
		return look_up(ctx, &tuple, sizeof(tuple.ipv6), ip, sizeof(*ip), tcp, length);
	}
	struct iphdr *ip = header_at(ctx, packet->ip_offset, sizeof(*ip));

	if (!ip)
		return SEGMENT_UNVERIFIED;
	tuple.ipv4.saddr = ip->saddr;
	tuple.ipv4.daddr = ip->daddr;
	tuple.ipv4.sport = tcp->source;
	tuple.ipv4.dport = tcp->dest;
	return look_up(ctx, &tuple, sizeof(tuple.ipv4), ip, sizeof(*ip), tcp, length);
}

// Tells one segment of a sender from its others. Never 0.
static __always_inline __u32 fingerprint_of(const struct packet *packet, const struct tcphdr *tcp)
{
	__u64 place = (__u64)tcp->seq << 32 | (__u32)tcp->source << 16 | tcp->dest;

	return keyed_hash(keyed_hash(packet->source.low) ^ place) >> 32 ?: 1;
}

// Replaces a 16-bit word of the header and mends the checksum (RFC 1624).
static __always_inline void rewrite(struct tcphdr *tcp, __u16 *word, __u16 value)
{
	__u32 sum = (__u16)~tcp->check + (__u16) ~*word + value;

	sum = (sum & 0xffff) + (sum >> 16);
	tcp->check = ~(sum + (sum >> 16));
	*word = value;
}

// Changes a segment so that the stack takes no data from it and ends its connection. A drop would leave the client
// waiting and the server's socket open.
static __always_inline void refuse(struct tcphdr *tcp, enum standing standing)
{
	__u16 *sequence = (__u16 *)&tcp->seq;
	__u16 *flags = (__u16 *)&tcp_flag_word(tcp);

	// A listener ignores a reset, but answers a spoilt cookie with one.
	if (standing == SEGMENT_FIRST_COOKIE)
		rewrite(tcp, sequence, *sequence ^ bpf_htons(0x8000));
	else
		rewrite(tcp, flags, *flags | bpf_htons(bpf_ntohl(TCP_FLAG_RST) >> 16));
}
