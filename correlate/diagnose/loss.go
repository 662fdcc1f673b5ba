package diagnose

import (
	"math"
	"time"

	"streamwatch/correlate/evidence"
	"streamwatch/correlate/observe"
	"streamwatch/correlate/verdict"
)

// This file holds the rules about a path that loses some packets.

// leastRTO is the least that Linux waits before it sends a segment again.
const leastRTO = 200 * time.Millisecond

var (
	throughTunnel = evidence.Declare1[string]("through_tunnel", "the route goes through the tunnel {device}")
	largestPacket = evidence.Declare3[int, string, int]("largest_packet", "the largest packet that passes has {mtu} bytes; {device} sends up to {device_mtu}")
	largeLost     = evidence.Declare("large_probes_lost", "small probes are answered, and full-sized ones are lost")
	dataMissing   = evidence.Declare1[int64]("data_missing", "the server has sent {missing} that did not arrive, while its small replies to probes do")

	tryMTU = evidence.Declare2[string, int]("try_mtu", "Try `sudo ip link set {device} mtu {mtu}`.")
	setMTU = evidence.Declare2[string, int]("set_mtu", "Run `sudo ip link set {device} mtu {mtu}`.")
)

// blackHole takes the largest packet that passes, or 0 if that was not measured.
func (f *Facts) blackHole(mtu int, grounds ...evidence.Item) *Judgement {
	// safeMTU is the least that IPv6 demands of a link, and passes nearly all.
	const safeMTU = 1280
	w := f.Outer()
	j := proven(verdict.MTUBlackHole, grounds...)
	if w.Route.Tunnel {
		j.Verdict = verdict.VPNMTUBlackHole
		j.because(throughTunnel(w.Route.Device))
	}
	// Every IPv4 host takes this much (RFC 791). A search that ends below it has met a full queue.
	const leastMTU = 576
	if mtu < leastMTU {
		return j.do(tryMTU(w.Route.Device, safeMTU))
	}
	return j.because(largestPacket(mtu, w.Route.Device, int(w.Socket.MTU))).do(setMTU(w.Route.Device, mtu))
}

func largePacketsLost(f *Facts) *Judgement {
	const fullSegment = 536 // the least MSS of IPv4
	w := f.Outer()
	if w.Stage == observe.Handshaking && w.Named && w.Finding(observe.TestHello).Hellos.Same != observe.Passed && !f.Broke() {
		return nil // a filter of large hellos looks the same, until the hellos are tried
	}
	// A short queue that is full also drops large packets first, but lets some through.
	if w.crawls() {
		return nil
	}
	switch found := w.Finding(observe.TestSilence); {
	case found.LargeLost:
		return f.blackHole(found.MTU, largeLost).always()
	case found.LargeUnanswered && f.Over() && !w.Uploaded:
		// A server that gets no request may close before the proof is complete.
		return f.blackHole(0, largeLost, neverAcknowledged(int64(w.Socket.Unacked))).atMostLikely().always()
	}
	e, alive := w.Alive()
	lasting := f.Over() || w.Rounds >= 2 && f.overdue()
	// HTTP/2's small frames are no progress, but they too fill the gap.
	filled := w.Progress.After(e.Sent) || w.Socket.In.Moved.After(e.Sent) && w.Socket.Missing == 0 && e.Ahead < fullSegment
	// After an outage the server's next retransmit can be long in coming.
	missing := alive && e.Ahead > 1 && !filled
	// The few bytes with which a server answers the client's close are no part of the stall, nor is what a closed socket has turned away.
	turnedAway := w.Socket.In.Moved.After(f.Ended) && !f.overdue()
	goodbye := f.LeftByClient() && e.Sent.After(f.Ended.Add(-w.Socket.RTT)) && (e.Ahead < fullSegment || turnedAway)
	ofNextRequest := w.End == observe.Finished && e.Sent.After(w.Ended)
	if !missing || goodbye || ofNextRequest || !w.Revived.IsZero() || !lasting {
		return nil
	}
	// A probe that had to wait until the attempt was over may have met a path that was mended.
	tooLate := f.Over() && e.Sent.After(f.Ended)
	if e.Ahead < fullSegment || tooLate || w.lossExplains(Between(w.Progress, e.Sent)) {
		return likely(verdict.Loss, dataMissing(int64(e.Ahead))).always()
	}
	return f.blackHole(0, dataMissing(int64(e.Ahead))).atMostLikely().always()
}

// lossExplains says that chance could have lost all that the server has sent again in that time.
func (c *Conn) lossExplains(silence time.Duration) bool {
	const unlikely = 1e-5
	tries := 0
	for wait := leastRTO + 2*c.Socket.RTT; silence > 0; wait *= 2 {
		tries, silence = tries+1, silence-wait
	}
	h := c.History
	rate := float64(h.ProbesLost+h.Retransmits+1) / float64(h.Probes+h.Segments+2)
	return h.Lossy() && math.Pow(rate, float64(tries)) > unlikely
}

var (
	retransmitShare   = evidence.Declare2[int, int]("retransmits", "{retransmits} of {segments:segment} were retransmits")
	neverAcknowledged = evidence.Declare1[int64]("never_acknowledged", "{unacknowledged} of the request were never acknowledged")
	uploadTook        = evidence.Declare2[int64, time.Duration]("upload_took", "an upload of {size} took {time}")
	notServerPartial  = evidence.Declare("not_server_partial_request", "the server: it never had the whole request")
)

// openingUnlucky holds back the rules about a connect or a hello that dies: on a path
// that loses packets, a few of those are lost by chance.
func openingUnlucky(f *Facts) *Judgement {
	w := f.Outer()
	opening := w.Stage == observe.Connecting || w.Stage == observe.Handshaking
	if opening && w.History.Lossy() && !w.Over() && !f.Over() && !f.overdue() {
		return undecided
	}
	return nil
}

// retransmitsAbound leaves out those of the final silence, which would be sent on a dead path too, and so would one flight.
func (t *Transfer) retransmitsAbound() bool {
	const leastRetransmits, leastShare = 8, 20
	early := t.Retransmits - int(t.Socket.Timeouts)
	return early >= leastRetransmits && early*leastShare >= t.Segments
}

// crawls fits an upload that has gone on beyond its first flights, in spite of many retransmits.
func (t *Transfer) crawls() bool {
	const twoFlights = 20 // RFC 6928
	wentOn := t.Segments-t.Retransmits > twoFlights && Between(Latest(t.Start, t.Socket.Secured), t.Progress) > time.Second
	return !t.Uploaded && t.retransmitsAbound() && wentOn
}

// uploadLost fits an upload that drowned in retransmits, whatever ended it.
func uploadLost(f *Facts) *Judgement {
	w := f.Outer()
	s := w.Socket
	outwaited := f.End == observe.ClientClosed && Between(f.Start, f.Ended) >= f.StallAfter
	// check's upload is there to be timed, so one that took a stall's length counts although it arrived.
	crawled := f.keyless() && f.Stage == observe.Exchanging && Between(f.Start, Latest(s.Exchange.Sent, f.Progress)) >= f.StallAfter
	if !crawled && (w.Uploaded || s.PeerFull || w.Dead() || !f.failing() && !f.overdue() && !outwaited) {
		return nil
	}
	// A hello that dies again and again is a filter's work, unless another one passes.
	unfiltered := w.Stage == observe.Exchanging || w.Finding(observe.TestHello).Hellos.Same == observe.Passed
	// Lost SYNs lengthen the socket's timer so much that a stall may hold only one retransmit.
	unlucky := w.History.Lossy() && w.Retransmits > 0 && unfiltered && f.overdue() && !f.Broke()
	onlyDataLost := w.alive() && w.Revived.IsZero() && (s.Timeouts >= 2 && w.Stage == observe.Exchanging || unlucky)
	if !w.retransmitsAbound() && !onlyDataLost {
		return nil
	}
	if w.Uploaded {
		return likely(verdict.Loss, retransmitShare(w.Retransmits, w.Segments), uploadTook(w.Up, Between(f.Start, s.Exchange.Sent))).always()
	}
	return likely(verdict.Loss, retransmitShare(w.Retransmits, w.Segments), neverAcknowledged(int64(s.Unacked))).not(notServerPartial)
}
