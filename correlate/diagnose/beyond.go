package diagnose

import (
	"slices"
	"time"

	"streamwatch/correlate/evidence"
	"streamwatch/correlate/observe"
	"streamwatch/correlate/reply"
	"streamwatch/correlate/verdict"
)

// This file holds the rules about what lies beyond a box. Only TLS gets there, so they
// go by a new handshake on the client's own route.

// speaksTLS says that a connection is known to, or that nothing says otherwise.
func (f *Facts) speaksTLS(c *Conn) bool {
	plainAPI := func(e observe.Endpoint) bool { return e.Host == c.Host && e.Scheme == "http" }
	if c.Adopted {
		return !c.PlainHTTP && !slices.ContainsFunc(f.Client.APIs, plainAPI)
	}
	return !c.PlainHTTP && c.Socket.Mode != observe.Plain
}

// routeTested returns the connection whose route a handshake takes: the client's, or a plain gateway's own.
func (f *Facts) routeTested() *Conn {
	if f.speaksTLS(&f.Conn) {
		return &f.Conn
	}
	return f.Outer()
}

func (f *Facts) handshake() observe.EndToEnd {
	if found := f.routeTested().Finding(observe.TestEndToEnd); found.Skipped == "" {
		return found.EndToEnd
	}
	return observe.EndToEnd{}
}

// reachable says that the peer of the outer connection has answered during this silence.
func (c *Conn) reachable() bool {
	return c.alive() || c.Finding(observe.TestSilence).Fresh.Response == observe.Acknowledged
}

// testOfRoute asks for a handshake, once the silence is long enough and not explained nearer by.
func (f *Facts) testOfRoute() []Need {
	c, w, silence := f.routeTested(), f.Outer(), f.Silence()
	// A ping shows that the route worked a moment ago.
	pinged := f.Reply.Pings > 0 && silence < f.pingOverdue() && !f.Over()
	begun := f.Stage == observe.Exchanging || f.Stage == observe.Handshaking && f.endsEarly()
	nearSideWorks := w.reachable() || w.Route.Local || w.inUserStack() || f.HasLeg && w.Shared
	// What passed long ago says nothing of a path that has died since.
	last := f.handshake()
	stale := last.Passed() && f.endsEarly() && !f.Over() && f.Now.Sub(last.Began) > 2*f.StallAfter
	switch {
	case !begun || silence < f.StallAfter/2 || pinged || f.Client.Fronted || f.keyless():
	case !f.speaksTLS(c) || c.Host == "" || !nearSideWorks || w.Dead():
	case !c.found(observe.TestEndToEnd) || stale:
		return []Need{{Test: observe.TestEndToEnd, Outer: c != &f.Conn}}
	}
	return nil
}

// mayHaveDiedBeyondBox fits a stream that may have ended, and has not had its one test: no probe passes a box.
func (f *Facts) mayHaveDiedBeyondBox() bool {
	r := &f.Reply
	unsure := r.State == reply.Unsure && r.Streamed && !r.Unheeded && !r.Duplex && !r.EndsAsUsual
	return unsure && f.endsEarly() && !f.routeTested().found(observe.TestEndToEnd)
}

// awaitsHandshake says that the verdict on a live silence is about to get better grounds.
func (f *Facts) awaitsHandshake() bool {
	wanted := !f.Ending && (f.Expects() == Something || f.Outer().Adopted) && len(f.testOfRoute()) > 0
	return wanted || f.routeTested().pending(observe.TestEndToEnd)
}

var (
	handshakeUnanswered = evidence.Declare1[string]("handshake_unanswered", "{box} accepts a new connection, and no TLS handshake through it is answered")
	handshakeEnded      = evidence.Declare1[string]("handshake_ended", "{box} accepts a new connection, and closes it before the server has said a word")
	handshakeNoConnect  = evidence.Declare1[string]("handshake_no_connection", "no new connection opens through {box}")
	handshakeNoTunnel   = evidence.Declare1[string]("handshake_no_tunnel", "{box} is asked for a new tunnel to the server, and opens none")
	boxCannotReach      = evidence.Declare2[string, string]("handshake_refused", "{box} says that it cannot reach the server: {refusal}")
	handshakeCompletes  = evidence.Declare2[string, time.Duration]("handshake_completes", "a new TLS handshake through {box} reaches the server ({rtt})")
	handshakeNotMade    = evidence.Declare1[string]("handshake_not_made", "no handshake was made through it: {reason}")
	serverIgnoresTLS    = evidence.Declare("server_ignores_hello", "it does not answer a new TLS handshake either, and nothing shows a box before it")
	boxAnswersProbes    = evidence.Declare1[string]("box_answers_probes", "{box} acknowledges data and probes itself")
	beyondUntested      = evidence.Declare("beyond_untested", "the connection beyond it cannot be probed, and its death alone would look the same")
	notBeyondBox        = evidence.Declare("not_path_beyond_box", "a dead path beyond that box: a new handshake passes")

	checkBeyond = evidence.Declare1[string]("check_beyond_box", "Check the way from {box} to the internet: its uplink, or the server that it tunnels to.")
)

// deadBeyondBox fits a box that answers, while no handshake through it does.
func deadBeyondBox(f *Facts) *Judgement {
	w, handshake, box := f.Outer(), f.handshake(), f.lastBox()
	// Our proxy gives a silent handshake up by itself.
	waiting := f.Reply.State != reply.Ended && (!f.Broke() || f.End == observe.Cut && f.Stage != observe.Exchanging) && f.End != observe.Finished
	if !handshake.Failed() || !waiting || !f.endsEarly() && !f.HasLeg || f.HasLeg && f.legIsDirect() && w.boxSign().Kind == "" {
		return nil
	}
	if handshake.Mute {
		return likely(verdict.Frozen, handshakeNoTunnel(box), answersNone)
	}
	how := handshakeEnded(box)
	switch {
	case handshake.Stage == observe.Connecting:
		how = handshakeNoConnect(box)
	case handshake.Refusal != "":
		how = boxCannotReach(box, handshake.Refusal)
	case handshake.Stage == observe.Tunnelling:
		how = handshakeNoTunnel(box)
	case handshake.End == observe.HelloSilent:
		how = handshakeUnanswered(box)
	}
	j := likely(verdict.PathDown, nothingFor(f.Silence()), w.boxSign(), how).not(notFlowAlone)
	if f.tunnelsToNode(handshake) {
		j.Verdict = verdict.OuterLeg
		return j
	}
	return j.beyond(box)
}

// beyond puts the fault on the far side of a box, and says to look there.
func (j *Judgement) beyond(box string) *Judgement {
	j.beyondBox = true
	return j.do(checkBeyond(box))
}

// boxFindsNoWay blames the path beyond a box that nothing declares.
func (c *Conn) boxFindsNoWay(grounds ...evidence.Item) *Judgement {
	return likely(verdict.PathDown, grounds...).beyond(c.undeclaredBox())
}

// boxDropsHello fits a box that accepts a connection before it has tried to reach the server, and
// ends it when it cannot.
func boxDropsHello(f *Facts) *Judgement {
	w := f.Outer()
	unanswered := f.Stage == observe.Tunnelling || f.Stage == observe.Handshaking && f.Socket.In.Moved.Before(f.Socket.Hello)
	switch {
	case !unanswered || !f.EndedByPeer():
	case f.HasLeg && !f.legIsDirect():
		return likely(verdict.OuterLeg, handshakeEnded(f.box()))
	case w.tooNear() && !f.endsInTunnel():
		return w.boxFindsNoWay(w.boxSign(), handshakeEnded(w.undeclaredBox()))
	}
	return nil
}

// tunnelsToNode tells a local proxy with a tunnel to a remote node from one that only forwards.
func (f *Facts) tunnelsToNode(handshake observe.EndToEnd) bool {
	switch {
	case f.HasLeg:
		return !f.legIsDirect()
	case f.Route.Local:
		// One that forwards says yes when it has reached the server, and a tunnel's at once.
		return f.Proxied() && handshake.Stage == observe.Handshaking
	}
	return f.Route.Tunnel && !f.Route.TAP && !f.Proxied() && (f.Fake() || f.tooNear())
}

// seenThrough says that a new handshake has passed whatever ends the client's TCP.
func (f *Facts) seenThrough() bool {
	w := f.Outer()
	// A gateway's connection that carries other streams says nothing of this one, and nor does a new one.
	sharedByGateway := f.HasLeg && w.Shared && f.legIsDirect()
	return f.handshake().Passed() && (f.endsEarly() || f.Boxed()) && !sharedByGateway && !f.atLocalServer()
}

// atLocalServer says that the request has got no further than a program on this machine that speaks HTTP.
func (f *Facts) atLocalServer() bool {
	w := f.Outer()
	// Our own proxy and check are told what their upstream is, and without root they see no more of it.
	named := f.Client.Witness != observe.Kernel && w.Acceptor.PID == 0
	return w.Route.Local && !w.Tunnelled() && !w.Provider && !named && !f.Client.Fronted
}

var (
	legShared       = evidence.Declare("leg_shared", "that connection carries other streams too, so it says nothing about this one")
	legEndsAtProxy  = evidence.Declare("leg_ends_at_proxy", "that connection is alive, but ends at another proxy, which acknowledges data and probes itself")
	inspectorEnds   = evidence.Declare1[string]("inspector_ends_tls", "an inspector ends TLS with a certificate from {issuer}, and acknowledges data and probes itself")
	legOutOfSight   = evidence.Declare1[string]("leg_out_of_sight", "{proxy} ends the connection on this machine, and its own to the outside is UDP, shared or out of sight")
	boxAcknowledges = evidence.Declare1[string]("box_acknowledges", "{proxy} acknowledges data and probes itself, so the silence may be its own or the server's")
	notUpToBox      = evidence.Declare("not_network_up_to_box", "the network as far as that box: it has all of the request")

	watchOnProxy     = evidence.Declare("watch_on_proxy", "Run streamwatch on the proxy's machine, or try once without the proxy.")
	withoutInspector = evidence.Declare("without_inspector", "Try once from a network without that inspector. If that issuer is the API's own, pass it with --expected-ca.")
)

// hiddenByBox returns the judgement on a silence behind a box that cannot be seen through, or nil.
func (f *Facts) hiddenByBox(blamed bool) *Judgement {
	j := unknown().do(watchOnProxy).not(notUpToBox, notClientHasRead)
	issuer, inspected := f.inspector()
	switch w := f.Outer(); {
	case f.atLocalServer() && blamed && w.Acceptor.PID != 0 && !w.AcceptorSent:
		return likely(verdict.Frozen, forwardsNothing(f.box()), mayBeTheServer).do(readProxyLog)
	case f.atLocalServer() && (blamed || w.AcceptorHasLegs):
		return j.because(legOutOfSight(f.box())).do(readProxyLog)
	case f.atLocalServer():
		return nil
	case inspected:
		return j.because(inspectorEnds(issuer)).do(withoutInspector)
	case f.seenThrough(), !f.endsEarly():
		return nil
	case f.HasLeg && w.Shared:
		j.because(legShared).do(readProxyLog)
	case f.HasLeg:
		j.because(legEndsAtProxy)
	case f.Boxed():
		j.because(legOutOfSight(f.box())).do(readProxyLog)
	default:
		j.because(w.boxSign(), boxAcknowledges(f.box()))
	}
	found := f.routeTested().Finding(observe.TestEndToEnd)
	if f.Passive {
		j.do(dropPassive)
	}
	return j.because(when(found.Skipped != "", handshakeNotMade(found.Skipped)))
}

// liveBeyondBox gives a verdict with the evidence that a box has the request, and reaches the server.
func (f *Facts) liveBeyondBox(v *verdict.Verdict) *Judgement {
	box := f.lastBox()
	return likely(v, f.Outer().boxSign(), boxAnswersProbes(box), handshakeCompletes(box, f.handshake().Hello), beyondUntested,
		when(f.Reply.Presumed && !f.Client.Told, looksUnfinished)).not(notBeyondBox)
}

var (
	forwardsNothing = evidence.Declare1[string]("forwards_nothing", "{proxy} on this machine has the request, and no connection of its own carries it")
	mayBeTheServer  = evidence.Declare("may_be_the_server", "if it is no gateway and runs the model itself, it is that which does not answer")
	answerKept      = evidence.Declare3[string, int64, int64]("answer_kept", "{proxy} has received {received} of the answer, and passed on {passed}")
)

// keptByGateway fits a local program that has got more of the answer than it has passed on.
func (f *Facts) keptByGateway(blamed bool) *Judgement {
	leg := &f.Leg
	ours := f.HasLeg && !leg.Shared && f.legIsDirect() && leg.Start.Before(f.Progress.Add(f.ProbeAfter()))
	whole := leg.Reply.State == reply.Ended && !leg.Broke()
	wentOn := leg.Reply.Moved.After(f.Progress.Add(f.ProbeAfter()))
	if !ours || leg.Reply.Bytes <= f.Reply.Bytes || !whole && (!blamed || !wentOn) {
		return nil
	}
	return likely(verdict.Frozen, answerKept(f.box(), leg.Reply.Bytes, f.Reply.Bytes))
}
