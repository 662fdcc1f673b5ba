package diagnose

import (
	"net/http"
	"time"

	"streamwatch/correlate/evidence"
	"streamwatch/correlate/observe"
	"streamwatch/correlate/reply"
	"streamwatch/correlate/verdict"
)

// This file holds the rules about a connection that the other side closed.

const (
	// LeastTimer is shorter than any idle timer that people set.
	LeastTimer = 1500 * time.Millisecond
	rounding   = 30 * time.Millisecond
	// nginxEarly is how early nginx's timers can fire: it does not move one by less than 300 ms.
	nginxEarly = 300*time.Millisecond + rounding
	// squidLate is how late squid's can, as it looks at them once a second.
	squidLate = 1100 * time.Millisecond
)

// sameTimer says that two times could be one timer's.
func sameTimer(a, b time.Duration) bool { return (a - b).Abs() <= max(nginxEarly, max(a, b)/50) }

// roundTime returns the round number of seconds that a silence is close to, as a timer's is.
func roundTime(silence, rtt time.Duration) (time.Duration, bool) {
	unit, early := time.Second, rounding
	if silence > 10*time.Second-nginxEarly {
		unit, early = 5*time.Second, nginxEarly
	}
	round := (silence + early).Truncate(unit)
	return round, round >= 2*time.Second && silence-round < rtt+2*rounding+round/200
}

// legEndedFirst says that the far side has ended the leg. Of one that is older than the watch
// the reply may be misread, so the packets count too.
func (f *Facts) legEndedFirst() bool {
	s := f.Leg.Socket
	closed := !s.In.FIN.IsZero() && (s.Out.FIN.IsZero() || s.In.FIN.Before(s.Out.FIN))
	return f.Leg.Broke() || f.Leg.Adopted && closed || f.endCameThroughTunnel()
}

// endCameThroughTunnel fits a tunnel that brings the far side's close as a message: bytes that
// came last and were not passed on, or any at that moment on a multiplexer's, which stays open.
func (f *Facts) endCameThroughTunnel() bool {
	// halfOpen outlasts the 5 s for which v2ray by default keeps one direction open after the other's end.
	const halfOpen = 6 * time.Second
	s := f.Leg.Socket
	before := f.Ended.Sub(s.In.Moved)
	keptBack := s.In.Moved.After(f.Socket.In.Moved) && before >= 0 && before < halfOpen
	staysOpen := s.Out.FIN.IsZero() && s.Edge != observe.Close
	// Only the server can make TLS's closing alert.
	alert := !f.Socket.In.Alert.IsZero()
	return f.EndedByPeer() && !f.legIsDirect() && (alert || keptBack || staysOpen && before < reaction/5)
}

func (f *Facts) timerOwner() *verdict.Verdict {
	straight := !f.Proxied() && !f.Boxed() && !f.endsInTunnel() && !f.privateIssuer()
	// A local proxy only passes on what the far end has done.
	passedOn := f.HasLeg && f.legEndedFirst() && (f.legIsDirect() || !f.Socket.In.Alert.IsZero() && !f.privateIssuer())
	if f.Provider && (straight || passedOn) {
		return verdict.UpstreamIdleTimeout
	}
	return verdict.IdleTimeout
}

var (
	endedAfter     = evidence.Declare2[string, time.Duration]("ended_after", "the connection was {end} {silence} after its last byte")
	closesRepeat   = evidence.Declare2[int, time.Duration]("closes_repeat", "that has happened {times} times, each after about {silence} of silence")
	closedByItself = evidence.Declare1[string]("closed_by_itself", "{proxy} closed the client's connection, though the server had not closed its own")
	pointsToTimer  = evidence.Declare1[time.Duration]("points_to_timer", "that points to a timer of {time}")
)

// idleTimer needs a repeat: one close can fall on a round time by chance.
func idleTimer(f *Facts) *Judgement {
	silence := f.Silence()
	unfinished := f.Stage == observe.Exchanging && f.Reply.State != reply.Ended
	if !f.EndedByPeer() || !unfinished || silence < LeastTimer || f.Outer().drewReset() {
		return nil
	}
	times := 0
	for _, other := range f.Earlier.Closes {
		if sameTimer(other, silence) || f.Proxied() && (other-silence).Abs() < squidLate {
			times++
		}
	}
	if times < 2 {
		return nil
	}
	round, isRound := roundTime(silence, f.Outer().Socket.RTT)
	switch {
	case isRound:
	case f.Proxied():
		round = (silence + rounding).Truncate(time.Second)
	default:
		round = (silence + nginxEarly).Truncate(time.Second)
	}
	return likely(f.timerOwner(), endedAfter(EndWords(f.End), silence), closesRepeat(times, round),
		when(f.HasLeg && !f.legEndedFirst(), closedByItself(f.box())), pointsToTimer(round))
}

var timerOrServer = evidence.Declare("timer_or_server", "a proxy is in between, and so round a time may be its own timer's, whatever caused the silence")

// boxMayHaveTimedOut fits a stall that ends at a round time, where the far side of a box cannot be seen. One such end names no timer, and no server either.
func boxMayHaveTimedOut(f *Facts) *Judgement {
	_, round := roundTime(f.Silence(), f.Outer().Socket.RTT)
	unfinished := f.Stage == observe.Exchanging && f.Reply.State != reply.Ended
	if !f.EndedByPeer() || !unfinished || !f.overdue() || !round || !f.behindBox() || f.HasLeg && !f.legEndedFirst() || f.Outer().drewReset() {
		return nil
	}
	issuer, inspected := f.inspector()
	return unknown(endedAfter(EndWords(f.End), f.Silence()), when(inspected, inspectorEnds(issuer)), timerOrServer).do(readProxyLog)
}

// relayedClose is true of a local gateway's error that stands for the end of its own connection.
func (f *Facts) relayedClose() bool {
	gatewayError := f.Status() >= http.StatusBadGateway && f.Status() <= http.StatusGatewayTimeout
	return gatewayError && f.HasLeg && f.Leg.Broke() && f.Leg.Ended.Before(f.Socket.Exchange.First) && f.Leg.Reply.Bytes < reply.LeastRequest
}

var (
	closedUnanswered = evidence.Declare("closed_unanswered", "the server closed the connection before it answered")
	closedUnfinished = evidence.Declare("closed_unfinished", "the server closed the connection before the answer's end")
	closedHandshake  = evidence.Declare("closed_in_handshake", "the server closed the connection during the TLS handshake")
	streamReset      = evidence.Declare("stream_reset", "the server reset the HTTP/2 stream before the answer's end")
	gatewayMadeOfIt  = evidence.Declare1[int]("gateway_status", "the gateway made status {status} of that")
	boxClosed        = evidence.Declare1[string]("box_closed", "{proxy} closed the connection before the answer's end")
	legNotFound      = evidence.Declare("leg_not_found", "its own connection to the outside could not be told apart")
	notLossInOrder   = evidence.Declare("not_loss_in_order", "packet loss: the close came in order")

	readProxyLog = evidence.Declare("read_proxy_log", "Look at the proxy's own log, or try once without it.")
)

func closedEarly(f *Facts) *Judgement {
	if f.relayedClose() {
		return likely(verdict.ClosedEarly, closedUnanswered, gatewayMadeOfIt(f.Status()))
	}
	in := &f.Socket.In
	closed := f.EndedByPeer() || f.Over() && f.Outer().End == observe.PeerClosed
	// An error's short reply may close the connection too, in the same breath.
	afterError := f.Reply.Short && f.Reply.State != reply.Streaming && f.Silence() < reaction/20 && !in.Alert.IsZero() && f.Client.Outcome.Trouble == ""
	var how evidence.Item
	switch {
	case !closed || f.Reply.State == reply.Ended || afterError:
		return nil
	case f.HasLeg && !f.legEndedFirst():
		return likely(verdict.OuterLeg, closedByItself(f.box()))
	case !f.HasLeg && (f.Boxed() && (f.Proxied() || f.Fake()) || f.atLocalServer()):
		return unknown(boxClosed(f.box()), legNotFound).do(readProxyLog)
	case f.Stage == observe.Handshaking:
		how = closedHandshake
	case f.End == observe.PeerClosed && f.HTTP2 && in.FIN.IsZero() && in.Alert.IsZero():
		how = streamReset
	case f.Reply.Bytes > 0:
		how = closedUnfinished
	default:
		how = closedUnanswered
	}
	return likely(verdict.ClosedEarly, how, when(f.behindBox(), proxyBetween)).not(notLossInOrder)
}
