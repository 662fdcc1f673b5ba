package diagnose

import (
	"fmt"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"streamwatch/correlate/evidence"
	"streamwatch/correlate/observe"
	"streamwatch/correlate/verdict"
)

// This file holds the rules about a connection that does not open.

var (
	notTested         = evidence.Declare1[string]("not_tested", "the path was not tested: {reason}")
	serverFilter      = evidence.Declare1[netip.AddrPort]("server_filter", "the server's own packet filter rejects connections to {peer}")
	connectProhibited = evidence.Declare2[netip.Addr, netip.AddrPort]("connect_prohibited", "{router} rejects connections to {peer} with an ICMP error")
	noConnection      = evidence.Declare1[netip.AddrPort]("no_connection", "no connection opens to {peer}")
	ipv4Works         = evidence.Declare2[netip.Addr, time.Duration]("ipv4_works", "one to {address} works ({rtt})")
	noRoute           = evidence.Declare1[netip.Addr]("no_route", "this machine has no route to {peer}")
	routerCannotReach = evidence.Declare2[netip.Addr, netip.Addr]("router_cannot_reach", "{router} reports that it cannot reach {peer}")
	worksAgain        = evidence.Declare("works_again", "a new connection works again now")
	notServerOther    = evidence.Declare("not_server_other_sender", "the server: the answer is not from it")
	rejectedHere      = evidence.Declare1[netip.AddrPort]("rejected_here", "the refusal of connections to {peer} comes from this machine's own address")
	ownAddress        = evidence.Declare("own_address", "the address is this machine's own")

	goOnline = evidence.Declare("go_online", "Connect this machine to a network, or bring back the VPN that carried the route.")
)

func connectFails(f *Facts) *Judgement {
	w := f.Outer()
	found := w.Finding(observe.TestConnect)
	needsNoTest := w.Route.Local && w.End == observe.ConnectFailed
	if w.Stage != observe.Connecting || w.End == observe.Unseen || !w.found(observe.TestConnect) && !needsNoTest {
		return nil
	}
	fresh := found.Fresh
	if fresh.Response == "" || fresh.Response == observe.Acknowledged {
		fresh = ownConnect(w)
	}
	var j *Judgement
	switch {
	case fresh.Response == observe.Nothing && found.Fresh.Response != observe.Nothing && !f.overdue():
		return nil // it may yet get through, or was cancelled
	case fresh.Response == observe.Nothing && found.Skipped != "":
		return unknown(connectNoAnswer(w.Peer, f.Silence()), notTested(found.Skipped)).do(f.wouldSettle(found))
	case fresh.Response == observe.Refused:
		return f.connectRefused(fresh, found)
	case fresh.Response == observe.Prohibited && fresh.From == w.Peer.Addr():
		return likely(verdict.Refused, serverFilter(w.Peer))
	case fresh.Response == observe.Prohibited && fresh.From == w.Local.Addr():
		return proven(verdict.LocalDrop, rejectedHere(w.Peer))
	case fresh.Response == observe.Prohibited:
		j = proven(verdict.ConnectBlocked, connectProhibited(fresh.From, w.Peer)).not(notServerOther)
		j.hops, j.culprit = found.Hops, fresh.From
		return j
	case found.IPv4.Response == observe.Acknowledged:
		j = proven(verdict.IPv6Broken, noConnection(w.Peer), ipv4Works(w.IPv4, found.IPv4.RTT), lastHop(found.Hops))
	case fresh.Response == observe.NoRoute:
		j = proven(verdict.PathDown, noRoute(w.Peer.Addr())).do(goOnline)
	case fresh.Response == observe.Unreachable && fresh.From.IsValid():
		j = proven(verdict.PathDown, routerCannotReach(fresh.From, w.Peer.Addr()))
		j.culprit = fresh.From
	case fresh.Response == observe.Nothing && w.Route.Local:
		return likely(verdict.LocalDrop, noConnection(w.Peer), ownAddress)
	default:
		j = f.connectUnanswered(found)
	}
	if found.Fresh.Response == observe.Acknowledged {
		j.atMostLikely().because(worksAgain)
	}
	j.hops = found.Hops
	return j
}

var (
	datagramsFurther = evidence.Declare2[uint8, netip.Addr]("datagrams_get_further", "UDP to the same address gets further, to hop {hop} ({router})")
	datagramsRefused = evidence.Declare("datagrams_refused", "this machine does not let UDP out to that address either")
)

// connectUnanswered compares how far SYNs and datagrams get. Where the two part, something filters.
func (f *Facts) connectUnanswered(found *observe.Finding) *Judgement {
	w := f.Outer()
	tcp, udp := farthest(found.Hops), farthest(found.UDPHops)
	further := udp.Limit > tcp.Limit && (udp.Response == observe.Expired || udp.From == w.Peer.Addr())
	switch none := noConnection(w.Peer); {
	case tcp.Limit == 0 && udp.Response == observe.Filtered:
		return proven(verdict.LocalDrop, none, datagramsRefused)
	case further && tcp.Limit == 0 && found.UDPHops[0].Response == observe.Expired && blindToOwnFilter(found):
		return likely(verdict.LocalDrop, none, lastHop(found.Hops), datagramsFurther(udp.Limit, udp.From))
	case further:
		return likely(verdict.ConnectBlocked, none, lastHop(found.Hops), datagramsFurther(udp.Limit, udp.From))
	default:
		return f.pathDown(found, none).atMostLikely() // a firewall that drops everything looks the same
	}
}

// blindToOwnFilter is true of a test without a raw socket, to which this machine's
// packet filter looks like the first router's.
func blindToOwnFilter(found *observe.Finding) bool { return len(found.Packets) == 0 }

// farthest returns the last probe that drew anything. Its Limit is 0 if none did.
func farthest(hops []observe.Echo) observe.Echo {
	for _, e := range slices.Backward(hops) {
		if e.Response != observe.Nothing {
			return e
		}
	}
	return observe.Echo{}
}

// ownConnect returns what the client's own connect drew.
func ownConnect(w *Conn) observe.Echo {
	switch s := w.Socket; {
	case s.Error == syscall.ECONNREFUSED || !s.Reset.Time.IsZero():
		return observe.Echo{Response: observe.Refused, TTL: s.Reset.TTL}
	case s.Error == syscall.EHOSTUNREACH || s.Error == syscall.ENETUNREACH:
		return observe.Echo{Response: observe.Unreachable}
	case w.End == observe.ConnectFailed && !w.Local.IsValid() && !w.Unwatched:
		return observe.Echo{Response: observe.NoRoute}
	}
	return observe.Echo{Response: observe.Nothing}
}

var (
	nothingListens    = evidence.Declare1[netip.AddrPort]("nothing_listens", "nothing listens on {peer}, on this machine")
	connectReset      = evidence.Declare1[netip.AddrPort]("connect_reset", "{peer} answers a connect with a reset")
	resetFromBeyond   = evidence.Declare("reset_from_beyond", "the reset comes from beyond the last router")
	connectResetNear  = evidence.Declare2[netip.AddrPort, string]("connect_reset_nearer", "connections to {peer} are reset from {hop}, which is nearer than the server")
	resetShortOfPeer  = evidence.Declare2[uint8, netip.Addr]("reset_short_of_peer", "a SYN with TTL {ttl} draws it, which cannot reach the server: a datagram with that TTL expires at {router}")
	resetPassedOn     = evidence.Declare1[string]("reset_passed_on", "{box} passes that on, and may do the same when it has no route")
	notFirewallNearer = evidence.Declare("not_firewall_nearer", "a firewall: its resets would come from nearer")

	startGateway  = evidence.Declare("start_gateway", "Start the local server or gateway that the base URL names.")
	nameLeadsHere = evidence.Declare1[string]("name_leads_here", "The name {host} leads to this machine. Start the forwarder that should listen there, or take the name out of /etc/hosts.")
)

func (f *Facts) connectRefused(fresh observe.Echo, found *observe.Finding) *Judgement {
	w := f.Outer()
	if w.Route.Local {
		j := proven(verdict.Refused, nothingListens(w.Peer))
		if f.Provider && !f.HasLeg {
			return j.do(nameLeadsHere(f.Host))
		}
		return j.do(when(!f.HasLeg, startGateway))
	}
	// A container's stack resets a connect when its own has failed, for whatever reason.
	if inStack := w.Route.TAP && observe.Routers(fresh.TTL) == 0; inStack && w.seldomRefuses() {
		return w.boxFindsNoWay(handshakeNoConnect(w.undeclaredBox()))
	} else if inStack {
		return likely(verdict.Refused, connectReset(w.Peer), resetPassedOn(w.undeclaredBox()))
	}
	router, nearer := fromRouter(fresh.TTL, found.Hops)
	nearerThanBefore := fresh.TTL != 0 && f.Earlier.SynTTL != 0 && observe.Routers(fresh.TTL) < observe.Routers(f.Earlier.SynTTL)
	// The one datagram has the least TTL that draws a reset.
	udp := farthest(found.UDPHops)
	tooShort := udp.Response == observe.Expired && udp.From.IsValid()
	if tooShort && udp.Limit == 1 && blindToOwnFilter(found) {
		return likely(verdict.LocalDrop, connectReset(w.Peer), resetShortOfPeer(udp.Limit, udp.From))
	}
	if nearer || nearerThanBefore || tooShort {
		j := likely(verdict.ConnectBlocked, connectResetNear(w.Peer, hopName(fresh.TTL, router)), when(tooShort, resetShortOfPeer(udp.Limit, udp.From)))
		if nearer && tooShort { // either alone can come of a route that differs
			j.Certainty = verdict.Proven
		}
		j.hops, j.culprit = found.Hops, router.From
		return j
	}
	if fresh.TTL != 0 && observe.Routers(fresh.TTL) == 0 && w.seldomRefuses() {
		return w.boxFindsNoWay(boxTooNear(w.Peer.Addr()), handshakeNoConnect(w.undeclaredBox()))
	}
	j := likely(verdict.Refused, connectReset(w.Peer))
	if len(found.Hops) > 0 {
		j.because(resetFromBeyond).not(notFirewallNearer)
	}
	return j
}

// seldomRefuses says that a reset of a connect is no likely answer of the server's own: it is a provider's, or it came only after a second SYN.
func (c *Conn) seldomRefuses() bool {
	return c.Provider || c.Socket.Retransmits > 0 && !behindNAT(c.Peer.Addr())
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
	if nearest.Limit == 0 || ttl == 0 {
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
