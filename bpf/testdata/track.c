// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// Runs the tracking of one flow on packets that a test makes up.
#include "../track.h"

char program_license[] SEC("license") = "Dual MIT/GPL";

// A packet with this TTL is the client's.
#define OUTWARD 64

SEC("cgroup_skb/ingress") int feed(struct __sk_buff *skb)
{
	u64 cookie = 1;
	struct flow *f = bpf_map_lookup_elem(&flows, &cookie);
	struct packet p = {};
	if (!f || !read_packet(skb, &p))
		return 1;
	p.out = p.segment.ttl == OUTWARD;
	return track(skb, f, &p);
}
