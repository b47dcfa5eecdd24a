// Settles most segments where they lie in the frame: a token route in its usual spelling, and what no respelling
// could make one. The rest are for route.h, which takes several times as long.
#pragma once

#include "route.h"

#define MAX_METHOD 10 // letters of the longest that a route may name
#define MAX_GLANCE 128

enum glance {
	GLANCE_NO,
	GLANCE_YES,
	GLANCE_UNSURE,
};

// Such a byte stands for itself in every spelling of a path.
static __always_inline bool is_letter_or_digit(__u8 c)
{
	return (__u8)((c | 0x20) - 'a') < 26 || (__u8)(c - '0') < 10;
}

// A no holds only if no dot segment follows.
static __always_inline enum glance compare_opening(const volatile struct route *route, const __u8 *path,
                                                   const __u8 *end)
{
	for (int i = 1; i < MAX_OPENING; i++) {
		__u8 expected = route->opening[i];

		if (!expected || path + i + 1 > end)
			break;
		if (path[i] != expected)
			return is_letter_or_digit(path[i]) && (path[i] | 0x20) != expected ? GLANCE_NO : GLANCE_UNSURE;
		if (expected == ' ')
			return GLANCE_YES;
	}
	return GLANCE_UNSURE;
}

static __always_inline bool may_have_dots(const __u8 *path, const __u8 *end)
{
#pragma unroll
	for (int i = 1; i < MAX_GLANCE; i++) {
		if (path + i + 1 > end)
			break;
		if (unlikely(path[i] < '/')) {
			if (path[i] == ' ')
				return false;
			if (path[i] != '-')
				break;
		}
	}
	return true;
}

// Returns an enum glance. It may read a frame's padding, which can complete a line but never hide one.
VERIFIED_ONCE int glance_at(struct xdp_md *ctx, __u32 offset)
{
	const __u8 *text = header_at(ctx, offset, MAX_METHOD + 2), *end = (void *)(long)ctx->data_end;
	bool path_decides = false;
	__u64 method = 0;
	int length = 0;

	if (!text || text[0] <= ' ')
		return GLANCE_UNSURE;
	for (; length < MAX_METHOD && text[length] > ' '; length++)
		method = method * WORD_MULTIPLIER + (text[length] | 0x20);
	const __u8 *path = text + length + 1;

	for (__u32 i = 0; i < MAX_ROUTES && i < config.route_count; i++) {
		if (!takes_method(&config.routes[i], method))
			continue;
		if (path[-1] != ' ' || path[0] != '/')
			return GLANCE_UNSURE;
		enum glance glance = compare_opening(&config.routes[i], path, end);

		if (glance != GLANCE_NO)
			return glance;
		path_decides = true;
	}
	return path_decides && may_have_dots(path, end) ? GLANCE_UNSURE : GLANCE_NO;
}

static __always_inline bool begins_with_token_route(struct xdp_md *ctx, const struct packet *packet)
{
	enum glance glance = glance_at(ctx, packet->data_offset);

	if (likely(glance != GLANCE_UNSURE))
		return glance == GLANCE_YES;
	return reads_as_token_route(ctx, packet->data_offset, packet->end_offset - packet->data_offset);
}
