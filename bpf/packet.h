// Finds the TCP segment in a frame.
#pragma once

#include "base.h"
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/in6.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/tcp.h>

#define MAX_VLAN_TAGS 2
#define MAX_EXTENSION_HEADERS 8
#define IPV4_FRAGMENT_OFFSET 0x1fff
#define IPV6_FRAGMENT_OFFSET 0xfff8
#define OFFSET_MASK 0x7fff // shows the verifier a bound that no header reaches

// A sender is the unit of counting: the top half of an IPv6 address, or an IPv4 address under this prefix. As IPv6
// that is multicast, from which no connection comes.
#define IPV4_SENDERS 0xffffffff00000000ULL

enum parsed {
	PARSED_TCP,
	PARSED_OTHER,
	PARSED_LATER_FRAGMENT,
	PARSED_PORTS_ONLY, // the rest of the TCP header is cut off or makes no sense
	PARSED_TOO_DEEP,   // the extension headers run past what is read, so the ports are unknown
};

// In host order. An IPv4 address is all in high.
struct address {
	__u64 high;
	__u64 low;
};

struct packet {
	struct address source;
	__u32 ip_offset;
	__u32 tcp_offset;
	__u32 data_offset;
	__u32 end_offset; // by the IP header, since short frames are padded
	__u16 port;
	bool ipv6;
	bool opens; // a SYN
};

struct vlan_tag {
	__be16 id;
	__be16 protocol;
};

struct extension_header {
	__u8 next;
	__u8 length;
	__be16 fragment_offset; // in a fragment header
	__u32 rest;
};

// Returns the size bytes at offset, if the frame's first buffer has them.
static __always_inline void *header_at(const struct xdp_md *ctx, __u32 offset, __u32 size)
{
	void *header = (void *)(long)ctx->data + (offset & OFFSET_MASK);

	return header + size <= (void *)(long)ctx->data_end ? header : NULL;
}

static __always_inline __u64 sender_of(const struct packet *packet)
{
	return packet->ipv6 ? packet->source.high : packet->source.high | IPV4_SENDERS;
}

static __always_inline struct address ipv6_address(const struct in6_addr *address)
{
	const __be64 *halves = (const __be64 *)address;

	return (struct address){bpf_be64_to_cpu(halves[0]), bpf_be64_to_cpu(halves[1])};
}

// In generic mode, segments merged to over 64 KiB have a length of 0.
static __always_inline __u32 end_of(struct xdp_md *ctx, __u32 start, __be16 length)
{
	return likely(length) ? start + bpf_ntohs(length) : bpf_xdp_get_buff_len(ctx);
}

static __always_inline enum parsed parse_tcp(struct xdp_md *ctx, struct packet *packet, __u32 offset)
{
	const struct tcphdr *tcp = header_at(ctx, offset, sizeof(*tcp));

	if (unlikely(!tcp)) {
		const __be16 *ports = header_at(ctx, offset, 2 * sizeof(*ports));

		if (!ports)
			return packet->ipv6 ? PARSED_TOO_DEEP : PARSED_OTHER;
		packet->port = bpf_ntohs(ports[1]);
		return PARSED_PORTS_ONLY;
	}
	packet->port = bpf_ntohs(tcp->dest);
	packet->opens = tcp->syn;
	packet->tcp_offset = offset;
	packet->data_offset = offset + tcp->doff * 4;
	if (unlikely(tcp->doff < sizeof(*tcp) / 4 || packet->data_offset > packet->end_offset))
		return PARSED_PORTS_ONLY;
	return PARSED_TCP;
}

static __always_inline enum parsed parse_ipv4(struct xdp_md *ctx, struct packet *packet, __u32 offset)
{
	const struct iphdr *ip = header_at(ctx, offset, sizeof(*ip));

	if (!ip || ip->protocol != IPPROTO_TCP || ip->ihl < sizeof(*ip) / 4)
		return PARSED_OTHER;
	if (unlikely(ip->frag_off & bpf_htons(IPV4_FRAGMENT_OFFSET)))
		return PARSED_LATER_FRAGMENT;
	packet->source.high = bpf_ntohl(ip->saddr);
	packet->ip_offset = offset;
	packet->end_offset = end_of(ctx, offset, ip->tot_len);
	return parse_tcp(ctx, packet, offset + ip->ihl * 4);
}

static __always_inline bool is_extension(__u8 protocol)
{
	return protocol == IPPROTO_HOPOPTS || protocol == IPPROTO_ROUTING || protocol == IPPROTO_FRAGMENT ||
	       protocol == IPPROTO_DSTOPTS || protocol == IPPROTO_AH;
}

// Returns the offset of the TCP header behind the extension headers, or a negated enum parsed.
VERIFIED_ONCE int skip_extensions(struct xdp_md *ctx, __u32 offset, __u8 protocol)
{
	for (int i = 0; i < MAX_EXTENSION_HEADERS && is_extension(protocol); i++) {
		const struct extension_header *header = header_at(ctx, offset, sizeof(*header));

		if (!header)
			return -PARSED_TOO_DEEP;
		if (protocol == IPPROTO_FRAGMENT) {
			if (header->fragment_offset & bpf_htons(IPV6_FRAGMENT_OFFSET))
				return -PARSED_LATER_FRAGMENT;
			offset += sizeof(*header);
		} else {
			offset += sizeof(*header) + header->length * (protocol == IPPROTO_AH ? 4 : 8);
		}
		protocol = header->next;
	}
	if (protocol == IPPROTO_TCP)
		return offset;
	return is_extension(protocol) ? -PARSED_TOO_DEEP : -PARSED_OTHER;
}

static __always_inline enum parsed parse_ipv6(struct xdp_md *ctx, struct packet *packet, __u32 offset)
{
	const struct ipv6hdr *ip = header_at(ctx, offset, sizeof(*ip));

	if (!ip)
		return PARSED_OTHER;
	packet->ipv6 = true;
	packet->source = ipv6_address(&ip->saddr);
	packet->ip_offset = offset;
	offset += sizeof(*ip);
	packet->end_offset = end_of(ctx, offset, ip->payload_len);
	if (unlikely(ip->nexthdr != IPPROTO_TCP)) {
		int found = skip_extensions(ctx, offset, ip->nexthdr);

		if (found < 0)
			return -found;
		offset = found;
	}
	return parse_tcp(ctx, packet, offset);
}

static __always_inline enum parsed parse(struct xdp_md *ctx, struct packet *packet)
{
	const struct ethhdr *ethernet = header_at(ctx, 0, sizeof(*ethernet));
	__u32 offset = sizeof(*ethernet);

	if (!ethernet)
		return PARSED_OTHER;
	__be16 protocol = ethernet->h_proto;

	for (int i = 0; i < MAX_VLAN_TAGS; i++) {
		if (likely(protocol != bpf_htons(ETH_P_8021Q) && protocol != bpf_htons(ETH_P_8021AD)))
			break;
		const struct vlan_tag *tag = header_at(ctx, offset, sizeof(*tag));

		if (!tag)
			return PARSED_OTHER;
		protocol = tag->protocol;
		offset += sizeof(*tag);
	}
	if (protocol == bpf_htons(ETH_P_IP))
		return parse_ipv4(ctx, packet, offset);
	if (protocol == bpf_htons(ETH_P_IPV6))
		return parse_ipv6(ctx, packet, offset);
	return PARSED_OTHER;
}
