package check

import (
	"context"
	"fmt"
	"slices"
	"time"

	"streamwatch/correlate/verdict"
	"streamwatch/internal/view/text"
)

// symmetric is the longest path that is trusted to be as long back as forth.
const symmetric = 6

// whyNoConnection traces the path with TCP and with UDP. Where the two part,
// something filters.
func (c *checker) whyNoConnection(ctx context.Context, a attempt) finding {
	failed := fmt.Sprintf("a connection to %s fails: %s", a.to, reason(a.err))
	if !a.route.usable {
		return proven(verdict.PathDown, "this machine has no route to "+a.to.Addr().String()).advising(offline)
	}
	var udp []hop
	if !a.route.local {
		// One after the other, since a router limits its ICMP for both together.
		c.hops = trace(ctx, a.to, false, min(c.Patience, 2500*time.Millisecond))
		udp = trace(ctx, a.to, true, min(c.Patience, time.Second))
	}
	f := c.readTraces(ctx, a, udp)
	f.evidence = slices.Insert(f.evidence, 0, failed)
	if c.Via != nil && f.Verdict != verdict.TunnelDown && f.Verdict != verdict.LocalDrop {
		return proven(verdict.ProxyUnreachable, append(f.evidence, "the proxy is "+c.ViaSource)...)
	}
	return f
}

func (c *checker) readTraces(ctx context.Context, a attempt, udp []hop) finding {
	if a.route.local {
		if replyOf(a.err) == reset {
			return proven(verdict.Refused, "no program on this machine listens on that port").
				advising("Start the gateway that the base URL names, or correct the URL.")
		}
		return likely(verdict.LocalDrop, "the address is this machine's own")
	}
	tcp, n := c.hops, len(c.hops)
	last, lastUDP := final(tcp), final(udp)
	switch {
	case last.reply == accepted:
		return likely(verdict.Loss, "a moment later one succeeded")
	case last.reply == forbidden || lastUDP.reply == forbidden && n == 0:
		return proven(verdict.LocalDrop, "this machine does not let packets to that address out")
	case last.from.IsValid() && last.from == a.route.source && last.reply != unreachable:
		return proven(verdict.LocalDrop, "the refusal comes from this machine's own address")
	case last.reply == prohibited, last.reply == closedPort && last.from != a.to.Addr():
		return proven(verdict.ConnectBlocked, fmt.Sprintf("%s rejects it by ICMP", nameOf(tcp, last)))
	case last.reply == closedPort:
		return likely(verdict.Refused, "the server's own address rejects it by ICMP")
	case last.reply == reset:
		return c.whoRefuses(ctx, a, udp)
	case last.reply == unreachable && last.from.IsValid() && last.from != a.route.source:
		return proven(verdict.PathDown, fmt.Sprintf("%s says that it has no way to that address", nameOf(tcp, last)))
	case n == 0 && len(udp) > 0 && udp[0].reply == expired && udp[0].from.IsValid():
		return likely(verdict.LocalDrop, fmt.Sprintf("%s answers UDP that expires there, but the same test with TCP draws nothing", nameOf(udp, udp[0])))
	case len(udp) > n && lastUDP.reply != unreachable, lastUDP.reply == closedPort:
		return likely(verdict.ConnectBlocked, "TCP to that port "+reaches(tcp), "UDP to the same address gets further: it "+reaches(udp))
	case n == 0 && a.route.tunnel:
		return likely(verdict.TunnelDown, fmt.Sprintf("the address is routed into the tunnel %s, and not even its first hop answers", a.route.device))
	case last.reply == unreachable:
		c.hops = nil
		return proven(verdict.PathDown, fmt.Sprintf("the next station on %s does not answer", a.route.device))
	}
	return likely(verdict.PathDown, "a trace "+reaches(tcp), "routers beyond may just be silent, so a server that is switched off looks the same")
}

// whoRefuses tells the server's reset from one that a filter sends in its name.
func (c *checker) whoRefuses(ctx context.Context, a attempt, udp []hop) finding {
	n := len(c.hops)
	if len(udp) >= n && udp[n-1].reply == expired {
		drawn := fmt.Sprintf("the reset also answers a SYN with TTL %d, which cannot reach the server: %s is still a router", n, nameOf(udp, udp[n-1]))
		c.hops = c.hops[:n-1]
		if n == 1 {
			return likely(verdict.LocalDrop, drawn)
		}
		return proven(verdict.ConnectBlocked, drawn)
	}
	if n > 1 && n <= symmetric {
		if back := routersPassed(replyTTL(ctx, a.to, c.roundTrip())); back < n-1 {
			c.hops = c.hops[:back+1]
			return likely(verdict.ConnectBlocked, fmt.Sprintf("by its TTL the reset comes from %s, and the server is at least %d hops away", nameOf(c.hops, c.hops[back]), n))
		}
	}
	return likely(verdict.Refused, "the reset comes from the end of the path, "+text.Count(n, "hop")+" away")
}

func final(hops []hop) hop {
	if len(hops) == 0 {
		return hop{}
	}
	return hops[len(hops)-1]
}

// nameOf words the sender of h: "hop 2 (192.0.2.1)".
func nameOf(hops []hop, h hop) string {
	if !h.from.IsValid() {
		return fmt.Sprint("hop ", len(hops))
	}
	return fmt.Sprintf("hop %d (%s)", 1+slices.IndexFunc(hops, func(other hop) bool { return other.from == h.from }), h.from)
}

func reaches(hops []hop) string {
	if len(hops) == 0 {
		return "gets no reply at all"
	}
	if final(hops).reply == closedPort {
		return "is answered by " + nameOf(hops, final(hops))
	}
	return "gets no reply beyond " + nameOf(hops, final(hops))
}
