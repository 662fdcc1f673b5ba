package correlate

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"streamwatch/correlate/observe"
	"streamwatch/correlate/verdict"
	"streamwatch/internal/view/text"
)

// This file holds the rules about a connection that the other side ended.

// resetForged never goes by a reset's IP-ID, window or options alone: an honest
// server with no socket and a firewall send the same.
func resetForged(t *trial) *judgement {
	w := t.wire
	if w.end != reset || w.conn.Route.Local {
		return nil
	}
	s, f := w.sample, w.finding(observe.TestReset)
	ttl, flow := s.Reset.TTL, s.In.Last.TTL
	router, nearer := fromRouter(ttl, f.Hops)
	// A new connection shows what the server's packets look like now, should the path have changed.
	now := flow
	if f.Fresh.Response == observe.Acknowledged && f.Fresh.TTL != 0 {
		now = f.Fresh.TTL
	}
	ttls := fmt.Sprintf("the reset arrived with TTL %d, and the server's packets with %d", ttl, now)
	differs := now != 0 && ttl != now && ttl != flow
	measured := slices.ContainsFunc(f.Hops, func(e observe.Echo) bool { return e.Response == observe.Refused })

	var j *judgement
	switch {
	case len(f.Probes) > 0 && f.Probes[0].Response == observe.Acknowledged:
		j = proven(verdict.ForgedReset, "after the reset, the server still acknowledges probes on this connection: it has not closed it")
	case f.FreshHop.Response == observe.Expired:
		j = proven(verdict.ForgedReset, fmt.Sprintf("a probe with TTL %d draws a reset, and on a new connection that TTL does not reach the server", f.FreshHop.Limit))
	case differs && nearer && observe.Routers(ttl) < observe.Routers(now):
		j = proven(verdict.ForgedReset, "the reset comes from "+hopName(ttl, router)+", nearer than the server")
	case differs && !measured && observe.Routers(ttl) < observe.Routers(now) && observe.Routers(now) < maxRouters:
		j = likely(verdict.ForgedReset, "the reset comes from "+hopName(ttl, router)+", nearer than the server")
	case differs && len(f.Probes) > 0 && f.Probes[0].Response == observe.Refused && f.Probes[0].TTL == now && !s.Reset.Options && observe.Routers(ttl) != observe.Routers(now):
		j = likely(verdict.ForgedReset, "the server's own resets arrive like its other packets, and this one did not")
	case w.tooSoon():
		j = likely(verdict.ForgedReset, "the reset came "+text.Duration(between(s.Out.Last.Time, s.Reset.Time))+" after the request, and a round trip takes "+text.Duration(s.RTT))
	default:
		return nil
	}
	if differs {
		j.because("%s", ttls)
	}
	if nearer {
		j.culprit = router.From
	}
	if f.Fresh.Response == observe.Acknowledged {
		j.because("a new connection to the same address works (%s)", text.Duration(f.Fresh.RTT))
	}
	j.hops, j.despiteAnswer = f.Hops, t.expects() == maybe && t.silence() < t.c.probeAfter()
	return j.not("the server: it did not send that reset")
}

// maxRouters is more than real paths have. Beyond it, the sender's first TTL was an unusual one.
const maxRouters = 25

// tooSoon says that a reset answered the first bytes of a request faster than the server could.
func (r *request) tooSoon() bool {
	s := r.sample
	took := between(s.Exchange.Start, s.Reset.Time)
	return r.idleBefore > time.Second && s.RTT > 10*time.Millisecond && took > 0 && took < s.RTT/3 && s.Reset.TTL != s.In.Last.TTL
}

func connectionStale(t *trial) *judgement {
	w := t.wire
	s := w.sample
	records, _ := w.answer()
	took := between(w.start, w.endedAt)
	// A server that has read the request acknowledges it before it closes.
	unread := s.Exchange.Acked.IsZero() || took < 2*s.RTT+5*time.Millisecond
	if w != t.request || w.end != reset && w.end != hungUp || records > 0 || w.idleBefore < leastBackoff || !unread || took > 2*s.RTT+100*time.Millisecond {
		return nil
	}
	return likely(verdict.StaleConnection, fmt.Sprintf("the connection had been idle for %s", text.Duration(w.idleBefore)),
		fmt.Sprintf("it was %s one round trip after the request's first bytes", endingWords[w.end]))
}

// dataCorrupted fits a TLS alert that cuts an upload short, or answers it at once.
func dataCorrupted(t *trial) *judgement {
	w := t.wire
	s, x := w.sample, &w.sample.Exchange
	records, _ := t.answer()
	if w.stage() != exchanging || s.In.Alert.IsZero() || records > 0 || w.end != reset && w.end != hungUp || w.up() < leastPrompt {
		return nil
	}
	// A server that closes in good order has read the request, and so sends no reset.
	cutShort := x.Acked.IsZero() || s.In.Alert.Before(x.Acked) || !s.Reset.Time.IsZero() && s.Out.Alert.IsZero()
	if !cutShort && s.In.Alert.Sub(x.Acked) > s.RTT+5*time.Millisecond {
		return nil
	}
	return likely(verdict.Corruption, "the server sent a record of an alert's size as it read the request, and closed",
		text.Count(int(s.Retransmits-w.baseline.retransmits), "segment")+" had to be resent").not("packet loss: TCP repairs that")
}

const (
	rounding = 30 * time.Millisecond
	// nginxEarly is how early nginx's timers can fire: it does not move one by less than 300 ms.
	nginxEarly = 300*time.Millisecond + rounding
)

// roundTime returns the round number of seconds that a silence is close to, as a timer's is.
func roundTime(silence, rtt time.Duration) (time.Duration, bool) {
	unit, early := time.Second, rounding
	if silence > 10*time.Second-nginxEarly {
		unit, early = 5*time.Second, nginxEarly
	}
	round := (silence + early).Truncate(unit)
	return round, round >= 2*time.Second && silence-round < rtt+2*rounding+round/200
}

func (t *trial) timerOwner() *verdict.Verdict {
	if t.conn.Provider && !t.conn.proxied() && !t.boxed() && !t.privateIssuer() {
		return verdict.UpstreamIdleTimeout
	}
	// A local proxy only passes on what the far end has done.
	if t.conn.Provider && t.wire != t.request && t.wire.broke() && direct(t.request, t.wire) {
		return verdict.UpstreamIdleTimeout
	}
	return verdict.IdleTimeout
}

func idleTimer(t *trial) *judgement {
	silence := t.silence()
	if t.end != hungUp && t.end != reset || t.stage() != exchanging || t.reading() == ended || silence < leastTimer || t.wire.drewReset() {
		return nil
	}
	times := t.conn.endpoint.closesAfter(silence, t.conn.proxied())
	round, isRound := roundTime(silence, t.wire.sample.RTT)
	ownDoing := t.wire != t.request && !t.wire.broke()
	if times < 2 && !isRound && !ownDoing {
		return nil
	}
	if !isRound {
		round = (silence + nginxEarly).Truncate(time.Second)
		if t.conn.proxied() {
			round = (silence + rounding).Truncate(time.Second) // squid is up to a second late
		}
	}
	j := likely(t.timerOwner(), fmt.Sprintf("the connection was %s %s after its last byte", endingWords[t.end], text.Duration(silence)))
	if times >= 2 {
		j.because("that has happened %d times, each after about %s of silence", times, text.Duration(round))
	}
	if ownDoing {
		j.because("%s closed it by itself: the server had not", t.box())
	}
	return j.because("that points to a timer of %s", text.Duration(round))
}

// drewReset says that the reset was the answer to a probe or a keepalive, and not the server's own doing.
func (r *request) drewReset() bool {
	probed := slices.ContainsFunc(r.echoes, func(e observe.Echo) bool { return e.Response == observe.Refused })
	return r.end == reset && (probed || r.sample.Reset.Flags&observe.ACK == 0 && !r.sample.Reset.Options)
}

// sharedAddresses are those of carrier-grade NAT, which some VPNs use too.
var sharedAddresses = netip.MustParsePrefix("100.64.0.0/10")

func behindNAT(addr netip.Addr) bool { return addr.IsPrivate() || sharedAddresses.Contains(addr) }

func resetByServer(t *trial) *judgement {
	w := t.wire
	if w.end != reset || t.end == notOver && w == t.request {
		return nil
	}
	s, f, k := w.sample, w.finding(observe.TestReset), w.conn
	// A NAT forgets a connection that is quiet, and not one in full flow.
	forgotten := w.drewReset() && w.silence() >= t.c.probeAfter()
	if forgotten && behindNAT(k.Local.Addr()) && !behindNAT(k.Peer.Addr()) && !k.Route.Local && f.Fresh.Response == observe.Acknowledged {
		j := likely(verdict.FlowDropped, "the server no longer knows this connection, and resets what is sent on it",
			fmt.Sprintf("%s is a private address, so a NAT on the way has probably forgotten it or changed its address", k.Local.Addr()))
		if k.Route.Tunnel {
			j.verdict = verdict.RouteChanged
			j.because("the route goes through the tunnel %s", k.Route.Device)
		}
		return j
	}
	j := likely(verdict.Reset)
	switch {
	case k.Route.Local:
		j.because("the reset came from %s, on this machine", k.Peer)
	case w.drewReset():
		j.because("the server has no socket for this connection any more, as after a restart, or if a NAT has forgotten it")
	case s.Reset.TTL == s.In.Last.TTL && s.Reset.Options:
		j.because("the reset fits the connection: the same TTL (%d), and its timestamp option", s.Reset.TTL)
	default:
		j.because("the reset arrived with TTL %d, and the server's packets with %d", s.Reset.TTL, s.In.Last.TTL)
	}
	if f.FreshHop.Response == observe.Acknowledged {
		j.because("probes draw a reset only from the server's own distance (hop %d)", f.FreshHop.Limit).not("a firewall: its resets would come from nearer")
		if !t.behindBox() && s.Reset.Options && s.Reset.TTL == s.In.Last.TTL {
			j.certainty = verdict.Proven
		}
	}
	return t.fromBehindBox(j)
}

func closedEarly(t *trial) *judgement {
	w := t.wire
	if t.relayed() {
		return likely(verdict.ClosedEarly, "the server closed the connection before it answered", fmt.Sprintf("the gateway made status %d of that", t.status()))
	}
	if w.end != hungUp && t.end != hungUp && t.end != reset || t.end == notOver || t.reading() == ended {
		return nil
	}
	// An error's short reply may close the connection too.
	if t.short() && t.reading() != midStream && t.silence() < leastBackoff/10 && t.outcome().Trouble == "" && !t.sample.In.Alert.IsZero() {
		return nil
	}
	if w != t.request && !w.broke() {
		return likely(verdict.OuterLeg, t.box()+" closed the client's connection, though the server had not closed its own")
	}
	if t.boxed() && w == t.request && (t.conn.proxied() || t.conn.fake()) {
		return unknown("Look at the proxy's own log.", t.box()+" closed the connection before the answer's end", "its own connection to the outside could not be told apart")
	}
	j := likely(verdict.ClosedEarly, "the server closed the connection before it answered")
	if _, bytes := t.answer(); bytes > 0 {
		j.evidence[0] = "the server closed the connection, and what it had sent does not end like an answer"
	}
	if t.sample.In.FIN.IsZero() && t.sample.In.Alert.IsZero() && t.end == hungUp {
		j.evidence[0] = "the server reset the HTTP/2 stream before the answer's end"
	}
	if t.stage() == greeting {
		j.evidence[0] = "the server closed the connection during the TLS handshake"
	}
	return t.fromBehindBox(j.not("packet loss: the close came in order"))
}

// behindBox says that something which is not the server ends TCP, and cannot be seen through.
func (t *trial) behindBox() bool {
	if t.wire != t.request {
		return !direct(t.request, t.wire) || t.wire.conn.shared
	}
	return t.conn.proxied() || t.conn.fake() || t.privateIssuer() || t.boxed() && t.conn.Route.Local && len(t.c.legs[t.conn.Acceptor.PID]) > 0
}

func (t *trial) privateIssuer() bool {
	c := t.finding(observe.TestCertificate).Certificate
	return c != nil && c.Private
}

func (t *trial) fromBehindBox(j *judgement) *judgement {
	if t.behindBox() {
		j.because("a proxy is in between, and nothing shows that it did this itself")
	}
	return j
}
