// Tells whether a segment begins with the request line of a token route, read as generously as a server might. The
// method and each part of the path are a word, kept as the hash of its decoded bytes in lower case.
#pragma once

#include "config.h"
#include "packet.h"

#define DOT '.'
#define DOT_DOT ((__u64)'.' * WORD_MULTIPLIER + '.')

// What ended a word.
enum stop {
	STOP_SLASH,
	STOP_PATH, // the end of the path, or of the method
	STOP_TEXT, // the end of what was read, so the line is undecided
};

struct line {
	__u64 word;
	__u64 words[MAX_WORDS];
	__u32 depth; // the number of words in the path, which may be more than are kept
	__u32 at;
	__u8 text[MAX_LINE + 4]; // ends with a zero
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__type(key, __u32);
	__type(value, struct line);
	__uint(max_entries, 1);
} lines SEC(".maps");

static __always_inline const __u8 *text_at(const struct line *line, __u32 at)
{
	return &line->text[at & MAX_LINE];
}

static __always_inline bool ends_path(__u8 c)
{
	return c <= ' ' || c == '?' || c == '#';
}

static __always_inline int hex_value(__u8 c)
{
	if (c >= '0' && c <= '9')
		return c - '0';
	c |= 0x20;
	return c >= 'a' && c <= 'f' ? c - 'a' + 10 : -1;
}

// Returns the byte that two hex digits spell, or something negative.
VERIFIED_ONCE int unescape(__u8 first, __u8 second)
{
	return hex_value(first) * 16 | hex_value(second);
}

// Returns an enum stop.
VERIFIED_ONCE int skip_parameters(struct line *line)
{
	for (int i = 0; line && i <= MAX_LINE; i++) {
		__u8 c = *text_at(line, line->at++);

		if (c == '/')
			return STOP_SLASH;
		if (ends_path(c))
			return c ? STOP_PATH : STOP_TEXT;
	}
	return STOP_TEXT;
}

// Sets line->word, which is 0 for an empty one. Returns an enum stop.
VERIFIED_ONCE int read_word(struct line *line)
{
	if (!line)
		return STOP_TEXT;
	__u32 at = line->at;
	__u64 word = 0;
	__u8 c = 0;

	for (int i = 0; i <= MAX_LINE; i++) {
		const __u8 *text = text_at(line, at++);

		c = text[0];
		if (unlikely(c < 'a')) {
			if (ends_path(c))
				break;
			if (unlikely(c == '%')) {
				int escaped = unescape(text[1], text[2]);

				if (escaped >= 0) {
					c = escaped;
					at += 2;
				}
			}
			if (c == '/' || c == '\\' || c == ';')
				break;
			if (c >= 'A' && c <= 'Z')
				c |= 0x20;
		}
		word = word * WORD_MULTIPLIER + c;
	}
	line->at = at;
	line->word = word;
	if (c == ';')
		return skip_parameters(line);
	if (c == '/' || c == '\\')
		return STOP_SLASH;
	return c ? STOP_PATH : STOP_TEXT;
}

VERIFIED_ONCE int skip_blanks(struct line *line)
{
	for (int i = 0; line && i <= MAX_LINE; i++) {
		__u8 c = *text_at(line, line->at);

		if (!c || c > ' ')
			break;
		line->at++;
	}
	return 0;
}

// Sets line->words and line->depth, with dot segments resolved. Returns whether the path came to its end.
VERIFIED_ONCE int read_path(struct line *line)
{
	if (!line || read_word(line) != STOP_SLASH)
		return false;
	// A word before the first slash is the scheme of a target in absolute form, and after two comes the host.
	if (unlikely(line->word) && *text_at(line, line->at) == '/') {
		line->at++;
		if (read_word(line) != STOP_SLASH)
			return false;
	}
	line->depth = 0;
	for (int i = 0; i <= MAX_LINE; i++) {
		enum stop stop = read_word(line);
		__u64 depth = line->depth;

		if (line->word == DOT_DOT) {
			line->depth -= depth > 0;
		} else if (line->word && line->word != DOT) {
			if (depth < MAX_WORDS)
				line->words[depth] = line->word;
			line->depth++;
		}
		if (stop != STOP_SLASH)
			return stop == STOP_PATH;
	}
	return false;
}

static __always_inline bool takes_method(const volatile struct route *route, __u64 method)
{
	return route->method == ANY_WORD || route->method == method;
}

static __always_inline bool takes_path(const volatile struct route *route, const struct line *line)
{
	if (route->open_ended ? line->depth < route->depth : line->depth != route->depth)
		return false;
	for (__u32 i = 0; i < MAX_WORDS && i < route->depth; i++) {
		if (route->words[i] != ANY_WORD && route->words[i] != line->words[i])
			return false;
	}
	return true;
}

static __always_inline bool is_token_request(struct line *line)
{
	bool known_method = false;

	if (unlikely(line->text[0] <= ' '))
		skip_blanks(line);
	if (read_word(line) != STOP_PATH)
		return false;
	__u64 method = line->word;

	for (__u32 i = 0; i < MAX_ROUTES && i < config.route_count && !known_method; i++)
		known_method = takes_method(&config.routes[i], method);
	if (!known_method)
		return false;
	if (unlikely(*text_at(line, line->at) <= ' '))
		skip_blanks(line);
	if (!read_path(line))
		return false;
	for (__u32 i = 0; i < MAX_ROUTES && i < config.route_count; i++) {
		if (takes_method(&config.routes[i], method) && takes_path(&config.routes[i], line))
			return true;
	}
	return false;
}

VERIFIED_ONCE int reads_as_token_route(struct xdp_md *ctx, __u32 offset, __u64 length)
{
	struct line *line = element(&lines, 0);
	// By way of the last byte's index, since Linux 6.1's verifier learns nothing from a comparison with 0.
	__u64 last = length - 1;

	barrier_var(last);
	if (last >= MAX_LINE)
		last = MAX_LINE - 1;
	barrier_var(last);
	length = last + 1;
	// Copied, since the data may lie in a later buffer of the frame.
	if (!line || bpf_xdp_load_bytes(ctx, offset, line->text, length))
		return false;
	line->text[length] = 0;
	line->at = 0;
	return is_token_request(line);
}
