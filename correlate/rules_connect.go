package correlate

import (
	"fmt"
	"slices"
	"syscall"

	"streamwatch/correlate/observe"
	"streamwatch/correlate/verdict"
	"streamwatch/internal/view/text"
)

// This file holds the rules about a connection that never carries a request.

func connectFails(t *trial) *judgement {
	w := t.wire
	k, f := w.conn, w.finding(observe.TestConnect)
	if w.stage() != connecting || w.end == vanished || !w.found(observe.TestConnect) && (!k.Route.Local || w.end != unconnected) {
		return nil
	}
	fresh := f.Fresh
	if fresh.Response == "" || fresh.Response == observe.Acknowledged {
		fresh = ownConnect(w)
	}
	var j *judgement
	switch {
	case fresh.Response == observe.Nothing && f.Fresh.Response != observe.Nothing && !t.overdue():
		return nil // it may yet get through, or was cancelled
	case fresh.Response == observe.Nothing && f.Skipped != "":
		return unknown(t.wouldSettle(f), fmt.Sprintf("%s has not answered a connect for %s", k.Peer, text.Duration(t.silence())), "the path was not tested: "+f.Skipped)
	case fresh.Response == observe.Refused:
		return t.connectRefused(fresh, f)
	case fresh.Response == observe.Prohibited && fresh.From == k.Peer.Addr():
		return likely(verdict.Refused, fmt.Sprintf("the server's own packet filter rejects connections to %s", k.Peer))
	case fresh.Response == observe.Prohibited:
		j = proven(verdict.ConnectBlocked, fmt.Sprintf("%s rejects connections to %s with an ICMP error", fresh.From, k.Peer)).not("the server: the answer is not from it")
		j.culprit = fresh.From
		return j
	case f.IPv4.Response == observe.Acknowledged:
		j = proven(verdict.IPv6Broken, fmt.Sprintf("no connection opens to %s", k.Peer), fmt.Sprintf("one to %s works (%s)", k.IPv4, text.Duration(f.IPv4.RTT)), lastHop(f.Hops))
	case fresh.Response == observe.NoRoute:
		j = proven(verdict.PathDown, fmt.Sprintf("this machine has no route to %s", k.Peer.Addr()))
	case fresh.Response == observe.Unreachable && fresh.From.IsValid():
		j = proven(verdict.PathDown, fmt.Sprintf("%s reports that it cannot reach %s", fresh.From, k.Peer.Addr()))
		j.culprit = fresh.From
	default:
		j = t.pathDown(f, fmt.Sprintf("no connection opens to %s", k.Peer))
		j.atMostLikely() // a firewall that drops each SYN looks the same
	}
	if f.Fresh.Response == observe.Acknowledged {
		j.atMostLikely()
		j.because("a new connection works again now")
	}
	j.hops = f.Hops
	return j
}

// ownConnect returns what the client's own connect drew.
func ownConnect(w *request) observe.Echo {
	s := w.sample
	switch {
	case s.Error == syscall.ECONNREFUSED || !s.Reset.Time.IsZero():
		return observe.Echo{Response: observe.Refused, TTL: s.Reset.TTL}
	case s.Error == syscall.EHOSTUNREACH || s.Error == syscall.ENETUNREACH:
		return observe.Echo{Response: observe.Unreachable}
	case w.end == unconnected && !w.conn.Local.IsValid():
		return observe.Echo{Response: observe.NoRoute}
	}
	return observe.Echo{Response: observe.Nothing}
}

func (t *trial) connectRefused(fresh observe.Echo, f *observe.Finding) *judgement {
	k, e := t.wire.conn, t.conn.endpoint
	if k.Route.Local {
		if !t.conn.Provider && t.wire == t.request {
			return proven(verdict.Refused, fmt.Sprintf("nothing listens on %s, on this machine", k.Peer)).do("Start the local server or gateway that the base URL names.")
		}
		return proven(verdict.Refused, fmt.Sprintf("nothing listens on %s", k.Peer))
	}
	router, nearer := fromRouter(fresh.TTL, f.Hops)
	known := e.addr == k.Peer.Addr() && fresh.TTL != 0 && observe.Routers(fresh.TTL) < observe.Routers(e.ttl)
	if !nearer && !known {
		j := likely(verdict.Refused, fmt.Sprintf("%s answers a connect with a reset", k.Peer))
		if len(f.Hops) > 0 {
			j.because("the reset comes from beyond the last router").not("a firewall: its resets would come from nearer")
		}
		return j
	}
	j := likely(verdict.ConnectBlocked, fmt.Sprintf("connections to %s are reset from %s", k.Peer, hopName(fresh.TTL, router)), "that is nearer than the server")
	j.hops, j.culprit = f.Hops, router.From
	return j
}

func helloDies(t *trial) *judgement {
	w := t.wire
	h := w.finding(observe.TestHello).Hellos
	if w.stage() != greeting || h.Same != observe.Died {
		return nil
	}
	died := fmt.Sprintf("the connection opens, then dies at the hello (%s), and so does a new one", text.Bytes(w.conn.helloSize))
	var j *judgement
	switch {
	case h.SmallSegments == observe.Passed:
		j = t.blackHole(w.finding(observe.TestSilence).MTU, died, "the same hello passes in small segments")
	case h.Small == observe.Passed:
		j = proven(verdict.HelloBlocked, died, "a small hello with the same name passes, as curl's does").
			do("Have the firewall updated so that it passes post-quantum hellos, which take two segments.")
	case h.Nameless == observe.Passed:
		j = proven(verdict.HelloBlocked, died, "a hello without the name "+w.conn.Host+" passes")
	default:
		return nil
	}
	if j.verdict == verdict.HelloBlocked && w.end == hungUp {
		j.atMostLikely() // a server that does not know the name closes too
	}
	return j.not("the path and the server: another hello gets through")
}

func certificateRejected(t *trial) *judgement {
	if !t.rejectedCertificate() {
		return nil
	}
	const closed = "the client closed the connection right after the server's certificate"
	sure := t.outcome().Trouble == observe.TroubleCertificate || t.stage() == greeting && !t.sample.Out.Alert.IsZero()
	switch c := t.finding(observe.TestCertificate).Certificate; {
	case c == nil && sure && t.conn.proxied():
		return likely(verdict.Interception, closed, "the connection runs through "+t.box()).always()
	case c == nil && sure:
		return unknown("Run `streamwatch check` to see the certificate.", closed).always()
	case c == nil:
		return nil
	case !c.ForHost:
		return likely(verdict.CaptivePortal, closed, fmt.Sprintf("that certificate is for %s, not for %s (issuer: %s)", c.Name, t.conn.Host, c.Issuer)).always()
	case c.Private:
		return proven(verdict.Interception, closed, fmt.Sprintf("it is issued by %s, which is no public authority", c.Issuer)).always()
	case !c.InDate:
		return unknown("Check this machine's date.", closed, "by this machine's clock it has expired, or is not valid yet").always()
	case sure:
		return unknown("Update the client's list of trusted authorities.", closed, fmt.Sprintf("the certificate is in order (issuer: %s)", c.Issuer)).always()
	}
	return nil
}

// fromRouter says whether a reset with that TTL was made by a router, given the
// probes that found how far a packet must get to draw one. An honest reset comes
// from beyond the last router that lets such a probe expire.
func fromRouter(ttl uint8, hops []observe.Echo) (router observe.Echo, nearer bool) {
	var nearest observe.Echo
	for _, e := range hops {
		if e.Response == observe.Refused && (nearest.Limit == 0 || e.Limit < nearest.Limit) {
			nearest = e
		}
	}
	if nearest.Limit == 0 {
		return router, false
	}
	i := slices.IndexFunc(hops, func(e observe.Echo) bool { return e.Limit == nearest.Limit-1 && e.Response == observe.Expired })
	if i < 0 {
		return router, observe.Routers(ttl)+1 < nearest.Limit
	}
	return hops[i], observe.Routers(ttl) <= observe.Routers(hops[i].TTL)
}

// hopName names the station that sent a packet with that TTL.
func hopName(ttl uint8, router observe.Echo) string {
	if router.From.IsValid() {
		return fmt.Sprintf("hop %d (%s)", router.Limit, router.From)
	}
	return fmt.Sprintf("hop %d", observe.Routers(ttl)+1)
}
