package diagnose

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"streamwatch/correlate/evidence"
	"streamwatch/correlate/observe"
	"streamwatch/correlate/verdict"
	"streamwatch/retrycore"
)

// This file holds the rules about a connection on which no packet arrives.

var (
	lastRouter  = evidence.Declare2[uint8, netip.Addr]("last_router", "the last router that answers is hop {hop} ({router})")
	noRouter    = evidence.Declare("no_router", "no router on the way answers")
	probesLost  = evidence.Declare1[int]("probes_lost", "{lost:probe} on the connection got no reply")
	lostBeyond  = evidence.Declare3[int, uint8, netip.Addr]("probes_lost_beyond", "{lost:probe} on the connection got no reply beyond hop {hop} ({router})")
	nothingFor  = evidence.Declare1[time.Duration]("nothing_for", "nothing has come for {time}")
	resendsLost = evidence.Declare1[int]("retransmits_lost", "{lost:retransmit} or keepalives in a row got no reply")

	flowProhibited  = evidence.Declare1[netip.Addr]("flow_prohibited", "{router} rejects the connection's packets with an ICMP error")
	freshProhibited = evidence.Declare1[netip.Addr]("fresh_prohibited", "{router} rejects a new connection with an ICMP error")
	routeGone       = evidence.Declare2[netip.Addr, string]("route_gone", "this machine has no route to {peer} any more; it was through {device}")
	freshFails      = evidence.Declare("fresh_fails", "a new connection to the same address fails too")
)

func lastAnswer(hops []observe.Echo) (observe.Echo, bool) {
	for _, e := range slices.Backward(hops) {
		if e.From.IsValid() && e.Response == observe.Expired {
			return e, true
		}
	}
	return observe.Echo{}, false
}

// lastHop never says where the path ends, since a router need not send ICMP.
func lastHop(hops []observe.Echo) evidence.Item {
	if e, ok := lastAnswer(hops); ok {
		return lastRouter(e.Limit, e.From)
	}
	return when(len(hops) > 0, noRouter)
}

// lostProbes counts those since the last that was answered.
func (t *Tests) lostProbes() (n int) {
	for _, e := range slices.Backward(t.Echoes) {
		if e.Response == observe.Acknowledged {
			break
		}
		n++
	}
	return max(n, len(t.Finding(observe.TestSilence).Probes))
}

// retransmitsLost weighs the socket's own retransmits, where no probe can be sent or none passes.
func (f *Facts) retransmitsLost() bool {
	w := f.Outer()
	timeouts := int(w.Socket.Timeouts)
	// The first transmission was lost too. Retransmits come ever more rarely, and the verdict is
	// only likely, so a path that has lost nothing is taken for the best.
	l := retrycore.Liveness{Lost: timeouts + 1, Unacked: true, Control: retrycore.ControlFailed}
	if w.History.Lossy() {
		l.History = w.History
	}
	if w.Control.Opened {
		l.Control, l.LostSinceControl = retrycore.ControlOpened, timeouts-int(w.Control.Timeouts)
		if f.Over() {
			l.LostSinceControl = timeouts // no more will be sent
		}
	}
	return l.Path() != retrycore.PathUnknown
}

// deadness returns what shows that nothing arrives on the connection, or nothing.
func (f *Facts) deadness() []evidence.Item {
	w := f.Outer()
	found := w.Finding(observe.TestSilence)
	router, answers := lastAnswer(found.Hops)
	switch fresh := found.Fresh.Response; {
	case w.alive():
	case w.Dead() && answers:
		return []evidence.Item{lostBeyond(w.lostProbes(), router.Limit, router.From)}
	case w.Dead():
		return []evidence.Item{probesLost(w.lostProbes())}
	case found.Skipped != "" && (fresh == observe.Nothing && (!w.History.Lossy() || f.overdue()) || fresh == observe.NoRoute):
		return []evidence.Item{nothingFor(f.Silence())}
	case fresh != "" && f.retransmitsLost():
		return []evidence.Item{resendsLost(int(w.Socket.Timeouts)), when(answers, lastHop(found.Hops))}
	}
	return nil
}

var sentOnDead = evidence.Declare("sent_on_dead", "the client sent the request again on an open connection, and nothing of it was acknowledged")

// resentInVain fits an HTTP/2 client that keeps a dead connection. The last attempt's test may outlast this one.
func resentInVain(f *Facts) *Judgement {
	was, acked := f.previous().Verdict, f.Socket.Out.Moved
	died := was == verdict.PathDown || was == verdict.TunnelDown || was == verdict.FlowDropped
	unheard := acked.Before(f.Start) || f.Over() && acked.After(f.Ended)
	if !died || !f.HTTP2 || !f.Reused || f.HasLeg || f.Uploaded || !unheard || f.Dead() || !f.overdue() {
		return nil
	}
	return likely(was, sentOnDead)
}

func connectionDead(f *Facts) *Judgement {
	w := f.Outer()
	found, dead := w.Finding(observe.TestSilence), f.deadness()
	if dead == nil {
		return f.probesProveNothing(found)
	}
	if i := slices.IndexFunc(found.Probes, func(e observe.Echo) bool { return e.Response == observe.Prohibited }); i >= 0 {
		j := proven(verdict.FlowDropped, flowProhibited(found.Probes[i].From))
		j.culprit = found.Probes[i].From
		return j
	}
	var j *Judgement
	switch found.Fresh.Response {
	case observe.Acknowledged, observe.Refused:
		if j = f.flowDropped(found, dead); j == undecided {
			return j
		}
	case observe.Prohibited:
		j = proven(verdict.FlowDropped, dead...).because(freshProhibited(found.Fresh.From))
	case observe.NoRoute:
		j = proven(verdict.PathDown, routeGone(w.Peer.Addr(), w.Route.Device))
	default:
		j = f.nothingPasses(found, append(dead, freshFails))
	}
	if !w.Dead() {
		j.atMostLikely()
	}
	j.hops = found.Hops
	return j
}

var (
	freshWorks     = evidence.Declare1[time.Duration]("fresh_works", "a new connection to the same address works ({rtt})")
	freshRefused   = evidence.Declare("fresh_refused", "a new connection to the same address is answered, with a reset")
	probesFiltered = evidence.Declare("probes_filtered", "probes get no reply on the new one either, so something filters them")
	notWholePath   = evidence.Declare("not_path_fresh_works", "the path as a whole: a new connection works")
	notServerProbe = evidence.Declare("not_server_would_answer", "the server: it would answer or reset a probe")
	notShortOutage = evidence.Declare("not_short_outage", "a short outage or a queue: probes were lost while the new connection answered them")
	notChance      = evidence.Declare2[int, int]("not_chance", "random loss: the path had lost {lost} of {packets:packet}")
	diedInUpload   = evidence.Declare1[int64]("died_in_upload", "{size} of the request arrived, and nothing after that was acknowledged")

	askAboutFilter = evidence.Declare("ask_about_filter", "If it repeats, a filter on the way cuts connections once they carry data. Ask whoever runs the network, or use another one or a VPN.")
	checkIdle      = evidence.Declare("check_idle", "Run `streamwatch check --idle` to test the path.")
)

var freshWorksUntimed = evidence.Declare("fresh_works_untimed", "a new connection to the same address works")

// freshAnswered gives no time if the witness took none.
func freshAnswered(e observe.Echo) evidence.Item {
	if e.RTT == 0 {
		return freshWorksUntimed
	}
	return freshWorks(e.RTT)
}

// probesProveNothing fits a path on which not even a new connection answers them.
func (f *Facts) probesProveNothing(found *observe.Finding) *Judgement {
	w := f.Outer()
	switch {
	case !w.unanswered() || w.liveness().Control != retrycore.ControlOpened:
		return nil
	case !f.overdue() && !f.Broke():
		return undecided
	}
	return unknown(probesLost(w.lostProbes()), freshAnswered(found.Fresh), probesFiltered).do(checkIdle)
}

// flowDropped judges a dead connection beside a new one that is answered.
func (f *Facts) flowDropped(found *observe.Finding, dead []evidence.Item) *Judgement {
	w := f.Outer()
	switch {
	case !w.Dead() && f.Standing.Verdict == verdict.PathDown:
		return undecided // the path is back, and the next retransmit may be long in coming
	case w.Stage == observe.Handshaking && w.Named && !w.found(observe.TestHello) && !f.Over() && !f.Ending:
		return undecided // it may be the hello that kills it
	case found.Fresh.Response == observe.Refused:
		return likely(verdict.FlowDropped, dead...).because(freshRefused)
	}
	j := proven(verdict.FlowDropped, dead...).because(freshAnswered(found.Fresh)).not(notWholePath, notServerProbe)
	if w.Dead() {
		j.not(notShortOutage)
	}
	if h := w.liveness().History; h.Probes+h.Segments > 0 {
		j.not(notChance(h.ProbesLost+h.Retransmits, h.Probes+h.Segments))
	}
	w.locate(j, found)
	if midUpload := !w.Uploaded && !w.Reused && w.arrived() > LeastPrompt; midUpload && w.Socket.Unacked > 0 {
		j.because(diedInUpload(w.arrived())).do(askAboutFilter) // it was never idle
	}
	return j.because(when(w.Idle > time.Second && w.Socket.Exchange.Acked.IsZero(), hadBeenIdle(w.Idle)))
}

var (
	nearerToClient = evidence.Declare2[int, int]("drop_near_client", "that router is {near:hop} from this machine, and about {far:hop} from the server")
	nearerToServer = evidence.Declare2[int, int]("drop_near_server", "that router is {near:hop} from this machine, and only about {far:hop} from the server, whose own balancer or firewall may have done it")
	notBalancer    = evidence.Declare("not_balancer", "the provider's balancer: the probes die nearer to this end")

	reportDrop = evidence.Declare("report_drop", "Your own router is not at fault. If it repeats, tell the provider or the relay's operator, or whoever runs that hop.")
)

// locate says at which end of the path a flow is dropped. The provider's own balancer
// does that as a firewall would, so only a drop near this end is proven.
func (c *Conn) locate(j *Judgement, found *observe.Finding) {
	router, answers := lastAnswer(found.Hops)
	ttl := cmp.Or(c.Socket.In.Last.TTL, found.Fresh.TTL)
	if !answers || ttl == 0 || observe.Routers(ttl) >= maxRouters {
		j.atMostLikely()
		return
	}
	// The way back can be shorter than the way there.
	near, far := int(router.Limit), max(1, int(observe.Routers(ttl))+1-int(router.Limit))
	switch {
	case far < near:
		j.because(nearerToServer(near, far)).do(reportDrop).atMostLikely()
	case found.Partial && c.Rounds <= 1:
		j.atMostLikely() // further routers may yet answer
	default:
		j.because(nearerToClient(near, far)).not(notBalancer)
	}
}

var (
	someRoutesFail = evidence.Declare("some_routes_fail", "an earlier new connection worked, so one of several parallel routes may be down")
	mayPass        = evidence.Declare("may_pass", "so far a short outage or a full queue would look the same")
)

// nothingPasses judges a dead connection beside a new one that fails too.
func (f *Facts) nothingPasses(found *observe.Finding, dead []evidence.Item) *Judgement {
	w := f.Outer()
	if wait := w.queued(); wait > 0 {
		return heldInQueue(wait)
	}
	j := f.pathDown(found, dead...)
	// It is no blip once it has lasted for a stall's length, or has ended the attempt.
	lasted := f.Over() || len(found.Probes) > 0 && Between(w.Progress, found.Probes[len(found.Probes)-1].Sent) >= f.StallAfter
	switch {
	case w.Control.Worked:
		j.because(someRoutesFail).atMostLikely()
	case !lasted:
		j.because(when(found.Fresh.Response == observe.Nothing, mayPass)).atMostLikely()
	}
	return j
}

var (
	tunnelSilent      = evidence.Declare1[string]("tunnel_silent", "the route goes through the tunnel {device}, and nothing answers through it")
	cannotReachServer = evidence.Declare1[netip.Addr]("cannot_reach_server", "{router} reports that it cannot reach the server")
	notFlowAlone      = evidence.Declare("not_flow_alone", "a fault of this connection alone: a new one fails too")
	notTunnelAnswers  = evidence.Declare1[string]("not_tunnel_answers", "the tunnel {device}: its other end answers")
)

// pathDown blames a tunnel only if not even its other end answers.
func (f *Facts) pathDown(found *observe.Finding, grounds ...evidence.Item) *Judgement {
	w := f.Outer()
	_, beyond := lastAnswer(found.Hops)
	if w.Route.Tunnel && !beyond && found.Fresh.Response != observe.Unreachable {
		return likely(verdict.TunnelDown, grounds...).because(tunnelSilent(w.Route.Device))
	}
	j := proven(verdict.PathDown, grounds...).not(notFlowAlone)
	if found.Fresh.Response == observe.Unreachable && found.Fresh.From.IsValid() {
		j.because(cannotReachServer(found.Fresh.From))
	} else if w.Stage == observe.Connecting || !beyond {
		j.because(lastHop(found.Hops))
	}
	if w.Route.Tunnel {
		j.not(notTunnelAnswers(w.Route.Device))
	}
	return j
}
