// Which ports are guarded, and who counts token requests on each.
#pragma once

#include "config.h"
#include "packet.h"

enum count {
	COUNT_UNGUARDED,
	COUNT_AGENT,
	COUNT_HTTP,
	COUNT_CONNECTIONS,
};

struct port {
	__u8 count;          // an enum count
	__u8 index;          // in the configuration
	bool by_destination; // a rule in destinations, if there is one, comes before this
	__u8 unused;
};

struct ports {
	struct port by_number[1 << 16];
};

struct destination {
	__u32 bits; // of what follows, that must match
	__u16 port;
	__u16 ipv6;
	__u8 address[16];
};

// What has arrived on a port, so that the agent can tell when nothing on it is ever counted.
struct activity {
	__u32 segments; // with data; stops at ENOUGH_SEGMENTS, so that CPUs only read it from then on
	__u32 counted;  // 0 or 1
};

#define ENOUGH_SEGMENTS 1000

ARRAY(ports, struct ports, 1);
ARRAY(activities, struct activity, MAX_PORTS);

struct {
	__uint(type, BPF_MAP_TYPE_LPM_TRIE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, struct destination);
	__type(value, struct port);
	__uint(max_entries, 1); // set by the loader
} destinations SEC(".maps");

static __always_inline const struct port *port_at_destination(struct xdp_md *ctx, const struct packet *packet)
{
	struct destination key = {
	        .bits = 8 * (sizeof(key) - sizeof(key.bits)), .port = packet->port, .ipv6 = packet->ipv6};

	if (packet->ipv6) {
		const struct ipv6hdr *ip = header_at(ctx, packet->ip_offset, sizeof(*ip));

		if (!ip)
			return NULL;
		__builtin_memcpy(key.address, &ip->daddr, sizeof(ip->daddr));
	} else {
		const struct iphdr *ip = header_at(ctx, packet->ip_offset, sizeof(*ip));

		if (!ip)
			return NULL;
		__builtin_memcpy(key.address, &ip->daddr, sizeof(ip->daddr));
	}
	return bpf_map_lookup_elem(&destinations, &key);
}

// Returns null for a port that is not guarded.
static __always_inline const struct port *port_of(struct xdp_md *ctx, const struct packet *packet)
{
	const struct ports *all = element(&ports, 0);

	if (!all)
		return NULL;
	__u64 number = packet->port;

	barrier_var(number); // or the compiler drops the mask, which older verifiers need after a byte swap
	const struct port *port = &all->by_number[number & 0xffff];

	if (config.has_destinations && port->by_destination)
		port = port_at_destination(ctx, packet) ?: port;
	return port->count == COUNT_UNGUARDED ? NULL : port;
}
