// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// The clear part of a connection: CONNECT, SOCKS, plain HTTP and the TLS hello.
// User space parses these. Here is only enough to drop what is plainly not ours.
#pragma once
#include "records.h"

#define WORD(a, b, c, d) ((a) << 24 | (b) << 16 | (c) << 8 | (d))
#define MAX_EXTENSIONS 32
#define OPENING_TURNS 4 // SOCKS with a password takes three
#define LAST_CHUNK WORD('\r', '\n', '\r', '\n')

static __always_inline bool starts_hello(struct __sk_buff *skb, u32 payload, u32 start)
{
	return start >> 24 == TLS_HANDSHAKE && plausible_header(start) && read_u8(skb, payload + TLS_HEADER) == 1;
}

// hello_may_be_ours is false only if the hello surely names no watched host.
__noinline int hello_may_be_ours(struct __sk_buff *skb, u32 at)
{
	u32 end = at + TLS_HEADER + read_u16(skb, at + 3);

	at += TLS_HEADER + 4 + 2 + 32; // message header, version, random
	at += 1 + read_u8(skb, at);    // session
	at += 2 + read_u16(skb, at);   // cipher suites
	at += 1 + read_u8(skb, at);    // compression
	at += 2;
	for (int i = 0; i < MAX_EXTENSIONS && at + 4 <= skb->len; i++) {
		u32 extension = read_u32(skb, at);
		u32 length = extension & 0xffff;
		at += 4 + length;
		if (extension >> 16)
			continue;

		u64 ending;
		if (length < 5 + sizeof(ending) || bpf_skb_load_bytes(skb, at - sizeof(ending), &ending, sizeof(ending)))
			return true;
		ending |= 0x2020202020202020;
		return bpf_map_lookup_elem(&name_endings, &ending) != NULL;
	}
	return at != end;
}

static __always_inline bool may_be_ours(struct __sk_buff *skb, struct flow *f, struct packet *p)
{
	enum interest *interest = bpf_map_lookup_elem(&processes, &f->process);
	if (!interest || *interest != INTEREST_KNOWN_HOSTS)
		return true;
	if (!p->out)
		return false; // no API speaks first

	u32 start = read_u32(skb, p->payload);
	if (starts_hello(skb, p->payload, start))
		return hello_may_be_ours(skb, p->payload);

	u32 two = read_u16(skb, p->payload);
	bool socks = two == 0x0401 || (two >> 8 == 5 && p->segment.length == 2 + (two & 0xff));
	return socks || start == WORD('C', 'O', 'N', 'N') || start == WORD('P', 'O', 'S', 'T') ||
	       (any_plain_http && (start == WORD('G', 'E', 'T', ' ') || start == WORD('H', 'E', 'A', 'D')));
}

static __always_inline void capture(struct __sk_buff *skb, struct flow *f, struct packet *p, bool first)
{
	struct side *s = p->out ? &f->out : &f->in;
	struct excerpt e = {
		.cookie = f->cookie,
		.kind = p->out ? KIND_SENT : KIND_RECEIVED,
		.offset = p->payload,
		.length = at_most(p->segment.length, s->capture),
		.first = first,
	};
	s->capture -= e.length;
	if (!report_bytes(skb, &e))
		f->lost++;
}

static __always_inline void on_hello(struct __sk_buff *skb, struct flow *f, struct packet *p)
{
	begin_tls(f, MODE_HELLO);
	f->hello = p->segment.time;
	f->exchange = (struct exchange){.number = f->exchange.number};
	f->out.capture = at_most(TLS_HEADER + read_u16(skb, p->payload + 3), MAX_HEAD);
	report(f, KIND_SAMPLE);
	capture(skb, f, p, true);
}

// on_plain takes a new segment of a connection that is not, or not yet, TLS.
// Each segment counts as a record, and the head of each turn is copied.
__noinline int on_plain(struct __sk_buff *skb, struct flow *f, struct packet *p)
{
	if (!f || !p)
		return 0;
	struct exchange *x = &f->exchange;
	u32 start = read_u32(skb, p->payload), length = p->segment.length;
	bool first = p->out ? !x->start || x->first : !x->first;

	if (p->out && starts_hello(skb, p->payload, start)) {
		on_hello(skb, f, p);
		return 0;
	}
	if (f->adopted && data_header(start)) {
		begin_tls(f, MODE_SECURE);
		return 0;
	}
	if (p->out) {
		on_request(f, length, p->segment.time);
	} else {
		on_reply(f, length, p->segment.time, after(f->in.high, p->segment.seq));
		x->chunk_end = length >= 5 && read_u32(skb, skb->len - 4) == LAST_CHUNK && read_u8(skb, skb->len - 5) == '0' &&
			       (length == 5 || read_u8(skb, skb->len - 6) == '\n');
	}
	bool http = start == WORD('P', 'O', 'S', 'T') || start == WORD('H', 'T', 'T', 'P');
	if (first && (http || (x->number <= OPENING_TURNS && !f->outer))) {
		struct side *s = p->out ? &f->out : &f->in;
		s->capture = MAX_HEAD / 2;
		capture(skb, f, p, true);
		s->capture = 0;
	}
	return 0;
}
