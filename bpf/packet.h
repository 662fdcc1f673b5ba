// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// Reads IP and TCP headers.
#pragma once
#include "flow.h"

struct ip {
	u32 length; // of the header
	u16 id;
	u8 protocol, ttl;
};

struct tcp_header {
	u16 source, dest;
	u32 seq, ack;
	u8 words, flags;
	u16 window;
};

// A segment on its way through the programs.
struct packet {
	struct segment segment;
	u32 payload; // offset in the skb
	u32 control; // bytes that belong to control-sized records and alerts
	bool out, replies;
};

#define IP_FIELDS 10 // the bytes of an IP header that hold what struct ip does

static __always_inline struct ip parse_ip(const u8 *h)
{
	if (h[0] >> 4 == 4)
		return (struct ip){.length = (h[0] & 15) * 4, .id = h[4] << 8 | h[5], .ttl = h[8], .protocol = h[9]};
	return (struct ip){.length = 40, .ttl = h[7], .protocol = h[6]};
}

static __always_inline bool read_ip(struct __sk_buff *skb, u32 offset, struct ip *ip)
{
	u8 h[IP_FIELDS];
	if (bpf_skb_load_bytes(skb, offset, h, sizeof(h)))
		return false;
	*ip = parse_ip(h);
	return true;
}

// read_packet reads the headers in place, where TCP has already put them. It leaves the time out.
static __always_inline bool read_packet(struct __sk_buff *skb, struct packet *p)
{
	u8 *data = (void *)(long)skb->data, *end = (void *)(long)skb->data_end;
	if (data + IP_FIELDS > end)
		return false;
	struct ip ip = parse_ip(data);
	struct tcp_header *tcp = (void *)(data + ip.length);
	if (ip.protocol != IPPROTO_TCP || (u8 *)(tcp + 1) > end)
		return false;

	u32 header = (tcp->words >> 4) * 4;
	p->payload = ip.length + header;
	p->segment = (struct segment){
		.seq = bpf_ntohl(tcp->seq),
		.ack = bpf_ntohl(tcp->ack),
		.length = skb->len > p->payload ? skb->len - p->payload : 0,
		.window = bpf_ntohs(tcp->window),
		.ip_id = ip.id,
		.flags = tcp->flags,
		.ttl = ip.ttl,
		.options = header > 20,
	};
	return true;
}

static __always_inline u32 read_u8(struct __sk_buff *skb, u32 offset)
{
	u8 v = 0;
	bpf_skb_load_bytes(skb, offset, &v, sizeof(v));
	return v;
}

static __always_inline u32 read_u16(struct __sk_buff *skb, u32 offset)
{
	u16 v = 0;
	bpf_skb_load_bytes(skb, offset, &v, sizeof(v));
	return bpf_ntohs(v);
}

// read_u32 returns 0 beyond the end, as its smaller siblings do.
static __always_inline u32 read_u32(struct __sk_buff *skb, u32 offset)
{
	u32 v = 0;
	bpf_skb_load_bytes(skb, offset, &v, sizeof(v));
	return bpf_ntohl(v);
}
