package correlate

import (
	"fmt"
	"slices"
	"time"

	"streamwatch/correlate/observe"
	"streamwatch/correlate/verdict"
	"streamwatch/internal/view/text"
)

// This file holds the rules about packets that do not arrive.

// safeMTU is the least that IPv6 demands of a link, and passes nearly all.
const safeMTU = 1280

func lastAnswer(hops []observe.Echo) (observe.Echo, bool) {
	for _, e := range slices.Backward(hops) {
		if e.From.IsValid() && e.Response == observe.Expired {
			return e, true
		}
	}
	return observe.Echo{}, false
}

// lastHop never says where the path ends, since a router need not send ICMP.
func lastHop(hops []observe.Echo) string {
	if e, ok := lastAnswer(hops); ok {
		return fmt.Sprintf("the last router that answers is hop %d (%s)", e.Limit, e.From)
	}
	if len(hops) > 0 {
		return "no router on the way answers"
	}
	return ""
}

// lostProbes counts those since the last that was answered.
func (r *request) lostProbes() (n int) {
	for _, e := range slices.Backward(r.echoes) {
		if e.Response == observe.Acknowledged {
			break
		}
		n++
	}
	return max(n, len(r.finding(observe.TestSilence).Probes))
}

func connectionDead(t *trial) *judgement {
	w := t.wire
	f := w.finding(observe.TestSilence)
	if w.healed && !t.failing() {
		return likely(verdict.FlowDropped, "the server had sent data that did not arrive", "it came after a probe, as it does when a NAT has forgotten a connection").always()
	}
	lost := text.Count(w.lostProbes(), "probe") + " on the connection got no reply"
	switch {
	case w.dead():
	case f.Skipped != "" && (f.Fresh.Response == observe.Nothing || f.Fresh.Response == observe.NoRoute):
		lost = "nothing has come for " + text.Duration(t.silence())
	case f.Fresh.Response != "" && w.sample.Timeouts >= 3:
		if t.incident != nil && t.incident.Verdict() == verdict.PathDown {
			return undecided // the path is back, and the next retransmit may be long in coming
		}
		lost = text.Count(int(w.sample.Timeouts), "retransmit") + " or keepalives in a row got no reply"
	default:
		return nil
	}
	if e, ok := lastAnswer(f.Hops); ok {
		lost += fmt.Sprintf(" beyond hop %d (%s)", e.Limit, e.From)
	}
	if i := slices.IndexFunc(f.Probes, func(e observe.Echo) bool { return e.Response == observe.Prohibited }); i >= 0 {
		j := proven(verdict.FlowDropped, fmt.Sprintf("%s rejects the connection's packets with an ICMP error", f.Probes[i].From))
		j.culprit = f.Probes[i].From
		return j
	}
	var j *judgement
	switch f.Fresh.Response {
	case observe.Acknowledged, observe.Refused:
		if w.stage() == greeting && w.conn.askers[observe.TestHello] != nil {
			return undecided // it may be the hello that kills it
		}
		if j = t.flowDropped(f, lost); j == undecided {
			return j
		}
	case observe.Prohibited:
		j = proven(verdict.FlowDropped, lost, fmt.Sprintf("%s rejects a new connection with an ICMP error", f.Fresh.From))
	case observe.NoRoute:
		j = proven(verdict.PathDown, fmt.Sprintf("this machine has no route to %s any more; it was through %s", w.conn.Peer.Addr(), w.conn.Route.Device))
	default:
		j = t.pathDown(f, lost, "a new connection to the same address fails too")
	}
	if !w.dead() {
		j.atMostLikely()
	}
	j.hops = f.Hops
	return j
}

func (t *trial) flowDropped(f *observe.Finding, lost string) *judgement {
	w := t.wire
	works := fmt.Sprintf("a new connection to the same address works (%s)", text.Duration(f.Fresh.RTT))
	if f.Fresh.Response == observe.Refused {
		return likely(verdict.FlowDropped, lost, "a new connection to the same address is answered, with a reset")
	}
	if w.dead() && f.FreshProbe.Response != observe.Acknowledged && w.sample.Timeouts < 3 {
		if !t.overdue() && !t.broke() {
			return undecided // a path that filters probes proves nothing
		}
		return unknown("Run `streamwatch check --idle` to test the path.", lost, works, "probes get no reply on the new one either, so something filters them")
	}
	j := proven(verdict.FlowDropped, lost, works).not("the path as a whole: a new connection works", "the server: it would answer or reset a probe")
	if w.dead() {
		j.not("a short outage: one more probe was lost after the new connection worked")
	}
	if idle := w.idleBefore; idle > time.Second && w.sample.Exchange.Acked.IsZero() {
		j.because("the connection had been idle for %s before this request", text.Duration(idle))
	}
	return j
}

// pathDown blames a tunnel only if not even its other end answers.
func (t *trial) pathDown(f *observe.Finding, evidence ...string) *judgement {
	route := t.wire.conn.Route
	_, beyond := lastAnswer(f.Hops)
	if route.Tunnel && !beyond && f.Fresh.Response != observe.Unreachable {
		return likely(verdict.TunnelDown, evidence...).because("the route goes through the tunnel %s, and nothing answers through it", route.Device)
	}
	j := proven(verdict.PathDown, evidence...).not("a fault of this connection alone: a new one fails too")
	if f.Fresh.Response == observe.Unreachable && f.Fresh.From.IsValid() {
		j.because("%s reports that it cannot reach the server", f.Fresh.From)
	} else if t.wire.stage() == connecting || !beyond {
		j.because("%s", lastHop(f.Hops))
	}
	if route.Tunnel {
		j.not("the tunnel " + route.Device + ": its other end answers")
	}
	return j
}

func (t *trial) blackHole(mtu int, evidence ...string) *judgement {
	route := t.wire.conn.Route
	j := proven(verdict.MTUBlackHole, evidence...)
	if route.Tunnel {
		j.verdict = verdict.VPNMTUBlackHole
		j.because("the route goes through the tunnel %s", route.Device)
	}
	if mtu == 0 {
		return j.do("Try `sudo ip link set %s mtu %d`.", route.Device, safeMTU)
	}
	return j.because("the largest packet that passes has %d bytes; %s sends up to %d", mtu, route.Device, t.wire.sample.MTU).
		do("Run `sudo ip link set %s mtu %d`.", route.Device, mtu)
}

func largePacketsLost(t *trial) *judgement {
	const fullSegment = 536
	w := t.wire
	f := w.finding(observe.TestSilence)
	e, alive := w.alive()
	if w.stage() == greeting && w.conn.named && w.finding(observe.TestHello).Hellos.Same != observe.Passed && !t.broke() {
		return nil // a filter of large hellos looks the same, until the hellos are tried
	}
	if f.LargeLost {
		return t.blackHole(f.MTU, "small probes are answered, and full-sized ones are lost").always()
	}
	// After an outage the server's next retransmit can be long in coming.
	if !alive || e.Ahead <= 1 || !w.revived.IsZero() || w.tests < 2 && t.end == notOver || !t.overdue() && t.end == notOver {
		return nil
	}
	missing := fmt.Sprintf("the server has sent %s that did not arrive, while its small replies to probes do", text.Bytes(int64(e.Ahead)))
	if e.Ahead < fullSegment {
		return likely(verdict.Loss, missing).always()
	}
	j := t.blackHole(0, missing).always()
	j.atMostLikely()
	return j
}

// uploadLost fits an upload that drowned in retransmits, whatever ended it.
func uploadLost(t *trial) *judgement {
	const leastRetransmits, leastShare = 8, 20
	w := t.wire
	s := w.sample
	segments, resent := int(s.Segments-w.baseline.segments), int(s.Retransmits-w.baseline.retransmits)
	// Those of the final silence would be sent on a dead path too, and so would one flight.
	early := resent - int(s.Timeouts)
	_, alive := w.alive()
	down := w.dead() && w.finding(observe.TestSilence).Fresh.Response != observe.Acknowledged
	outwaited := t.end == left && between(t.start, t.endedAt) >= t.c.StallAfter
	if w.uploaded() || s.PeerFull || down || !t.failing() && !t.overdue() && !outwaited {
		return nil
	}
	if lossy := early >= leastRetransmits && early*leastShare >= segments; !lossy && (!alive || s.Timeouts < 2 || !w.revived.IsZero() || w.stage() != exchanging) {
		return nil
	}
	return likely(verdict.Loss, fmt.Sprintf("%d of %s were retransmits", resent, text.Count(segments, "segment")),
		fmt.Sprintf("%s of the request were never acknowledged", text.Bytes(int64(s.Unacked)))).not("the server: it never had the whole request")
}
