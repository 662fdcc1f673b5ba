package diagnose

import (
	"cmp"
	"time"

	"streamwatch/correlate/evidence"
	"streamwatch/correlate/observe"
	"streamwatch/correlate/verdict"
)

// This file holds the rules about a TLS handshake that fails.

var (
	diesAtHello     = evidence.Declare1[int64]("dies_at_hello", "the connection opens, then dies at the hello ({size}), and so does a new one")
	diesAtAnyHello  = evidence.Declare("dies_at_hello_unsized", "the connection opens, then dies at the hello, and so does a new one")
	smallSegmentsOK = evidence.Declare("small_segments_pass", "the same hello passes in small segments")
	smallHelloOK    = evidence.Declare("small_hello_passes", "a small hello with the same name passes, as curl's does")
	namelessHelloOK = evidence.Declare1[string]("nameless_hello_passes", "a hello without the name {host} passes")
	notOtherHello   = evidence.Declare("not_far_side_other_hello", "the path and the server: another hello gets through")

	updateFirewall = evidence.Declare("update_firewall", "Have the firewall updated so that it passes post-quantum hellos, which take two segments. Meanwhile `streamwatch run --proxy --small-hello` does without that key exchange.")
)

func helloDies(f *Facts) *Judgement {
	w := f.Outer()
	h := w.Finding(observe.TestHello).Hellos
	if w.Stage != observe.Handshaking || h.Same != observe.Died {
		return nil
	}
	var j *Judgement
	died := diesAtHello(w.HelloSize)
	if w.HelloSize == 0 {
		died = diesAtAnyHello
	}
	// A server that routes by name closes too, or is silent while that backend is down.
	arrived := h.End == observe.HelloSilent && !h.Unacked && h.Small != observe.Passed
	switch {
	case h.SmallSegments == observe.Passed:
		j = f.blackHole(cmp.Or(w.Finding(observe.TestSilence).MTU, w.Finding(observe.TestHello).MTU), died, smallSegmentsOK)
	case h.Small == observe.Passed:
		j = proven(verdict.HelloBlocked, died, smallHelloOK).do(updateFirewall)
	case h.Nameless == observe.Passed && arrived && f.previous().Verdict == verdict.PathDown:
		return w.boxFindsNoWay(died, helloAcked, boxLeadsNowhere(w.Peer.Addr()))
	case h.Nameless == observe.Passed:
		j = proven(verdict.HelloBlocked, died, namelessHelloOK(w.Host))
	default:
		return f.noHelloPasses(h)
	}
	if j.Verdict == verdict.HelloBlocked && (w.End == observe.PeerClosed || arrived) {
		j.atMostLikely()
	}
	return j.not(notOtherHello)
}

var (
	everyHelloDies   = evidence.Declare("every_hello_dies", "a small hello dies too, with the name or without")
	helloNeverAcked  = evidence.Declare("hello_never_acknowledged", "no hello is ever acknowledged")
	helloAcked       = evidence.Declare("hello_acknowledged", "each is acknowledged, so it arrived")
	helloResetNearer = evidence.Declare("hello_reset_nearer", "by its TTL the reset comes from somewhere nearer than the server")
	nothingThrough   = evidence.Declare1[string]("nothing_through", "{proxy} accepts each connection, and nothing comes back through it")
)

// noHelloPasses judges by how they die. It leaves a server's own reset or close to the rules about those.
func (f *Facts) noHelloPasses(h observe.Hellos) *Judgement {
	w := f.Outer()
	died, silent := diesAtHello(w.HelloSize), h.End == observe.HelloSilent
	switch localProxy := f.Proxied() && f.Route.Local || f.endsInTunnel(); {
	case h.Nameless != observe.Died:
	case silent && h.Unacked && !w.Route.Local:
		return likely(verdict.HelloBlocked, died, everyHelloDies, helloNeverAcked)
	case h.ResetNearer && !f.behindBox():
		return likely(verdict.HelloBlocked, died, everyHelloDies, helloResetNearer)
	case localProxy && !f.HasLeg:
		return likely(verdict.OuterLeg, died, everyHelloDies, nothingThrough(f.box()))
	case !f.HasLeg && (w.tooNear() || w.Route.Local && w.Provider):
		return w.boxFindsNoWay(died, everyHelloDies, boxTooNear(w.Peer.Addr()))
	case silent && !f.behindBox():
		return likely(verdict.Silent, died, everyHelloDies, helloAcked)
	}
	return nil
}

var (
	pageAtTLSPort = evidence.Declare1[int]("page_at_tls_port", "a request in plain HTTP draws a web page or a redirect (status {status})")
	tlsRefused    = evidence.Declare1[string]("tls_refused", "the peer speaks TLS and ends the handshake: {alert}")

	checkPort = evidence.Declare("check_port", "Check the host and port of the base URL, and whether the server wants a client certificate.")
)

// handshakeRefused fits a peer that answers the hello, with an alert or in another protocol.
func handshakeRefused(f *Facts) *Judgement {
	end, page := f.Outer().Finding(observe.TestHello).Hellos.End, f.Finding(observe.TestPage).Page
	switch foreign := f.answersInPlain(); {
	case f.Stage != observe.Handshaking:
	case foreign && page.WebPage() && !f.Route.Local:
		return likely(verdict.CaptivePortal, notTLS(f.Name()), pageAtTLSPort(page.Status))
	case foreign && f.Provider:
		return likely(verdict.CaptivePortal, notTLS(f.Name()))
	case end == observe.HelloAlert:
		return unknown(tlsRefused(cmp.Or(f.Client.Detail, "an alert"))).do(checkPort)
	}
	return nil
}

var (
	alertOnUpload = evidence.Declare("alert_on_upload", "the server sent a record of an alert's size as it read the request, and closed")
	badRecord     = evidence.Declare("bad_record", "TLS found damaged data")
	segmentsAgain = evidence.Declare1[int]("segments_resent", "{segments:segment} had to be resent")
	notLossRepair = evidence.Declare("not_loss_repaired", "packet loss: TCP repairs that")
)

// dataCorrupted fits a TLS alert that cuts an upload short, or answers it at once.
func dataCorrupted(f *Facts) *Judgement {
	w := f.Outer()
	if f.Client.Outcome.Trouble == observe.TroubleCorrupt {
		return likely(verdict.Corruption, badRecord, segmentsAgain(w.Retransmits)).not(notLossRepair)
	}
	s, acked := w.Socket, w.Socket.Exchange.Acked
	alerted := w.Stage == observe.Exchanging && !s.In.Alert.IsZero() && w.EndedByPeer()
	if !alerted || f.Reply.Records > 0 || w.Up < LeastPrompt {
		return nil
	}
	// A server that closes in good order has read the request, and so sends no reset.
	cutShort := acked.IsZero() || s.In.Alert.Before(acked) || !s.Reset.Time.IsZero() && s.Out.Alert.IsZero()
	if !cutShort && s.In.Alert.Sub(acked) > s.RTT+5*time.Millisecond {
		return nil
	}
	return likely(verdict.Corruption, alertOnUpload, segmentsAgain(w.Retransmits)).not(notLossRepair)
}
