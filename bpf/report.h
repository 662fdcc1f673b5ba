// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// Sends snapshots and chunks to user space, and counts those that do not fit.
#pragma once
#include "flow.h"

// A post-quantum hello is under 2 kB; this leaves room for tickets and padding.
#define MAX_HEAD (4 * CHUNK)

static __always_inline void map_ipv4(u8 *to, u32 addr)
{
	u32 mapped[4] = {0, 0, bpf_htonl(0xffff), addr};
	__builtin_memcpy(to, mapped, sizeof(mapped));
}

static __always_inline void read_addresses(struct socket_state *s, struct sock *sk)
{
	u16 port = BPF_CORE_READ(sk, __sk_common.skc_dport);
	if (!port)
		return; // a failed connect has wiped them
	s->peer_port = bpf_ntohs(port);
	s->local_port = bpf_ntohs(BPF_CORE_READ((struct inet_sock *)sk, inet_sport));
	if (BPF_CORE_READ(sk, __sk_common.skc_family) == AF_INET) {
		map_ipv4(s->local, BPF_CORE_READ(sk, __sk_common.skc_rcv_saddr));
		map_ipv4(s->peer, BPF_CORE_READ(sk, __sk_common.skc_daddr));
	} else if (bpf_core_field_exists(sk->__sk_common.skc_v6_daddr)) {
		BPF_CORE_READ_INTO(&s->local, sk, __sk_common.skc_v6_rcv_saddr);
		BPF_CORE_READ_INTO(&s->peer, sk, __sk_common.skc_v6_daddr);
	}
}

// The timestamp of the socket's latest activity: no older than any that it has
// sent, and no newer than the next. A probe with any other harms or is ignored.
static __always_inline u32 latest_timestamp(struct tcp_sock *tp)
{
	u64 clock = BPF_CORE_READ(tp, tcp_mstamp);
	if (!bpf_core_field_exists(tp->tcp_usec_ts) || !BPF_CORE_READ_BITFIELD_PROBED(tp, tcp_usec_ts))
		clock /= 1000;
	return clock + BPF_CORE_READ(tp, tsoffset);
}

static __always_inline u64 cookie_of(struct sock *sk)
{
	return BPF_CORE_READ(sk, __sk_common.skc_cookie.counter);
}

static __always_inline void read_socket(struct flow *f)
{
	struct socket_state *s = &f->socket;
	struct sock *sk = (void *)f->sk;
	struct inet_connection_sock *icsk = (void *)sk;
	struct tcp_sock *tp = (void *)sk;

	if (cookie_of(sk) != f->cookie)
		return;
	read_addresses(s, sk);
	s->netns = BPF_CORE_READ(sk, __sk_common.skc_net.net, ns.inum);
	s->state = BPF_CORE_READ(sk, __sk_common.skc_state);
	s->bound_device = BPF_CORE_READ(sk, __sk_common.skc_bound_dev_if);
	s->error = BPF_CORE_READ(sk, sk_err);
	s->mark = BPF_CORE_READ(sk, sk_mark);
	s->uid = BPF_CORE_READ(sk, sk_uid.val);
	s->pmtu = BPF_CORE_READ(icsk, icsk_pmtu_cookie);
	s->timeouts = BPF_CORE_READ(icsk, icsk_retransmits);
	s->snd_una = BPF_CORE_READ(tp, snd_una);
	s->snd_nxt = BPF_CORE_READ(tp, snd_nxt);
	s->write_seq = BPF_CORE_READ(tp, write_seq);
	s->rcv_nxt = BPF_CORE_READ(tp, rcv_nxt);
	s->copied_seq = BPF_CORE_READ(tp, copied_seq);
	s->snd_wnd = BPF_CORE_READ(tp, snd_wnd);
	s->rcv_wnd = BPF_CORE_READ(tp, rcv_wnd);
	s->srtt_us = BPF_CORE_READ(tp, srtt_us) >> 3;
	s->retransmits = BPF_CORE_READ(tp, total_retrans);
	s->segments = BPF_CORE_READ(tp, data_segs_out);
	s->mss = BPF_CORE_READ(tp, mss_cache);
	s->timestamps = BPF_CORE_READ_BITFIELD_PROBED(tp, rx_opt.tstamp_ok);
	s->window_scale = BPF_CORE_READ_BITFIELD_PROBED(tp, rx_opt.rcv_wscale);
	s->ts_val = latest_timestamp(tp);
	s->ts_echo = BPF_CORE_READ(tp, rx_opt.ts_recent);
}

// Functions that are not static are verified once, however often they are
// called. The verifier holds their pointers to be possibly null.
__noinline int report(struct flow *f, u32 kind)
{
	if (!f)
		return 0;
	f->reports++;
	read_socket(f);
	struct snapshot *s = bpf_ringbuf_reserve(&events, sizeof(*s), 0);
	if (!s) {
		f->lost++;
		__sync_fetch_and_add(&lost_events, 1);
		return 0;
	}
	s->kind = kind;
	s->time = bpf_ktime_get_boot_ns();
	bpf_probe_read_kernel(&s->flow, sizeof(*f), f);
	bpf_ringbuf_submit(s, 0);
	return 0;
}

static __always_inline struct chunk *new_chunk(enum kind kind, u64 cookie, const struct process *p)
{
	struct chunk *c = bpf_ringbuf_reserve(&events, sizeof(*c), 0);
	if (!c) {
		__sync_fetch_and_add(&lost_events, 1);
		return NULL;
	}
	c->kind = kind;
	c->length = 0;
	c->time = bpf_ktime_get_boot_ns();
	c->cookie = cookie;
	c->process = *p;
	c->uid = 0;
	c->first = false;
	return c;
}

// at_most keeps the compiler from testing a copy, which the verifier would not
// connect with the value that is then used.
static __always_inline u64 at_most(u64 n, u64 limit)
{
	barrier_var(n);
	if (n > limit)
		n = limit;
	barrier_var(n);
	return n;
}

// What to copy of a packet.
struct excerpt {
	u64 cookie;
	struct process process;
	enum kind kind;
	u32 offset, length;
	bool first;
};

// report_bytes returns false if some were lost.
__noinline int report_bytes(struct __sk_buff *skb, const struct excerpt *e)
{
	if (!e)
		return false;
	for (u32 done = 0; done < MAX_HEAD && done < e->length; done += CHUNK) {
		struct chunk *c = new_chunk(e->kind, e->cookie, &e->process);
		if (!c)
			return false;
		u64 n = at_most(e->length - done - 1, CHUNK - 1) + 1;
		if (!bpf_skb_load_bytes(skb, e->offset + done, c->data, n))
			c->length = n;
		c->first = e->first && !done;
		bpf_ringbuf_submit(c, 0);
	}
	return true;
}
