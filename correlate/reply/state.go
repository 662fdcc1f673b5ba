package reply

import (
	"slices"
	"time"

	"streamwatch/correlate/observe"
)

// prompt is ample for a client or a server to react to a frame.
const prompt = 50 * time.Millisecond

// state weighs the evidence, the best first.
func (t *Tracker) state(r records, silence time.Duration) (state State, presumed bool) {
	s, x := t.sample, &t.sample.Exchange
	switch {
	case x.Start.IsZero():
		return t.adoptedState(r)
	case t.duplex():
		return Unsure, false
	case t.conn.PlainHTTP:
		return t.plainState(), false
	case s.Blind && x.First.IsZero():
		return Waiting, false
	case s.Missing > 0 && (t.wholeAt.IsZero() || x.Last.After(t.wholeAt)):
		return Streaming, false
	case s.Blind:
		return Unsure, false
	case r.ended():
		return Ended, false
	case t.mayBeCancelled(r) && !t.mayBeReset(r) && !t.blockedSince(t.cancel):
		return Cancelled, false
	case r.count == 0 && t.answeredEarly():
		return Unsure, false
	case r.count == 0:
		return Waiting, false
	case t.mayBeReset(r) && (r.streamed() || s.In.Moved.Sub(x.Last) >= time.Second):
		return Reset, false
	}
	return t.stateWithoutMark(r, silence)
}

// stateWithoutMark judges a reply that has either stopped, or ended with no mark of its own.
func (t *Tracker) stateWithoutMark(r records, silence time.Duration) (state State, presumed bool) {
	endpoint, trailer := t.conn.Endpoint, r.streamed() && r.mayBeTrailer(t.conn.HTTP2)
	switch {
	case t.mayUpgrade(r):
		return Unsure, false
	case t.blocked():
		return Streaming, false
	case t.reader == observe.NoReader, t.sample.Mode == observe.Plain:
		return Unsure, false
	case t.pace.pinging, endpoint.endsApart() && r.begun() && !endpoint.mayHaveMerged(r) && !trailer:
		return Streaming, false
	case endpoint.endedLike(r), endpoint.mayHaveMerged(r), t.conn.Multiplexed:
		return Unsure, false
	case r.streamed() && r.likeTheOthers() && !trailer, endpoint.beganLike(r):
		return Streaming, true
	case t.outlastsPool(silence) && r.begun() && !r.standsOut():
		return Streaming, true
	}
	return Unsure, false
}

// answeredEarly says that a reply may have come before the upload was over.
func (t *Tracker) answeredEarly() bool {
	return slices.ContainsFunc(t.chatter, func(size uint16) bool { return size > MaxChatter/2 })
}

// PoolGrace is how late a client may be in closing an idle connection.
const PoolGrace = 500 * time.Millisecond

// outlastsPool says that the client would have closed the connection by now if it were idle.
func (t *Tracker) outlastsPool(silence time.Duration) bool {
	c := t.conn
	return c.PoolLimit > 0 && !c.HTTP2 && c.Endpoint.merged == 0 && !c.Endpoint.keptIdle && silence >= c.PoolLimit+PoolGrace
}

// poolExpired says that a close after that silence could be the pool's own, whose timer runs whole seconds.
func (t *Tracker) poolExpired(silence time.Duration) bool {
	return !t.conn.HTTP2 && silence < t.conn.PoolLimit+PoolGrace && isWholeSeconds(silence)
}

func isWholeSeconds(d time.Duration) bool { return (d - d.Round(time.Second)).Abs() < prompt }

// timerStruck says that a time is whole seconds after the request began, as is the end of a client's limit on a whole request.
func (t *Tracker) timerStruck(at time.Time) bool {
	began := t.sample.Exchange.Start
	if t.conn.fresh() {
		began = t.sample.Opened
	}
	return at.Sub(began) > time.Second/2 && isWholeSeconds(at.Sub(began))
}

// leftUnfinished fits a client that keeps no idle connection for long, and closes one
// on a stream that does not look closed.
func (t *Tracker) leftUnfinished(r records, silence time.Duration) bool {
	c := t.conn
	usual := c.PoolLimit > 0 && c.Endpoint.merged == 0 && !c.Multiplexed && t.reader != observe.NoReader
	switch {
	case !usual || silence < time.Second:
		return false
	case r.begun():
		return r.spread >= oneGo && !r.looksClosed() && !r.mayBeTrailer(c.HTTP2)
	}
	// A head, perhaps with one event, looks like an answer in one piece. But the pool would not
	// have kept that connection so long, unless it was told to, and then its timer would end it.
	return t.outlastsPool(silence) && !isWholeSeconds(silence)
}

// leftAtGoAway says that the client's close at that time answered a GOAWAY that came after a silence.
// A client with an open stream stays until its end (RFC 9113, section 6.8).
func (t *Tracker) leftAtGoAway(at time.Time) bool {
	s, x := t.sample, &t.sample.Exchange
	after := at.Sub(s.In.Moved)
	return t.conn.HTTP2 && x.Tail[0] == pingFrame && s.In.Moved.Sub(x.Last) >= time.Second && after >= 0 && after < prompt
}

// endedAbruptly is true of a close that comes while events flow, and that no server makes at an answer's end.
func (t *Tracker) endedAbruptly(r records, end observe.End, silence time.Duration) bool {
	// longestAlert is that of TLS 1.2 with AES-GCM, and the FIN behind it.
	const longestAlert = 5 + 8 + 2 + 16 + 1
	s := t.sample
	alert := !s.In.Alert.IsZero()
	switch {
	case s.Blind || silence >= leastPause+s.RTT:
		return false
	case end == observe.PeerReset && r.streamed():
		return !alert
	case end != observe.PeerReset && end != observe.PeerClosed:
		return false
	case t.conn.HTTP2:
		return !alert && s.Exchange.Tail[0] != pingFrame // neither an alert nor GOAWAY
	}
	// A server that closes after each answer does so in the same breath, and so does its client.
	// Any other keeps the connection for seconds.
	read := s.Unread == 0 || alert && s.Unread <= longestAlert
	awaited := silence >= prompt && read && t.reader != observe.NoReader
	return awaited && !r.looksClosed() && !t.conn.Endpoint.endedLike(r) && (!alert || r.begun())
}

// reaction is how long the server's reaction to a frame takes to arrive. Behind a proxy
// the socket's round trip is only that to the proxy, and the TLS handshake shows the rest.
func (t *Tracker) reaction() time.Duration {
	s := t.sample
	if t.conn.Tunnelled && !s.Hello.IsZero() {
		return max(2*s.RTT, s.Secured.Sub(s.Hello))
	}
	return 2 * s.RTT
}

// mayBeReset says that the server's last word could be RST_STREAM, as no upload wants a window.
func (t *Tracker) mayBeReset(r records) bool {
	s, x := t.sample, &t.sample.Exchange
	// Among many streams, the frame may be about any of them.
	afterUpload := s.In.Moved.Sub(x.Acked) > t.reaction()+20*time.Millisecond && !t.conn.Multiplexed
	// The client's frame was a window update if it came with an event, and the server's only much later.
	update := x.Control.Sub(x.Last) < time.Millisecond && s.In.Moved.Sub(x.Control) > t.reaction()+prompt
	answersClient := x.ControlSize == shortFrame && !x.Control.Before(x.Last) && !s.In.Moved.Before(x.Control) && !update
	// An SSE comment can have that size too. A stream is reset only once, and its client then waits no more.
	ping := x.Tail[1] == shortFrame && r.streamed() || s.Reader == observe.Owner && t.blocked()
	// A client may answer the reset with GOAWAY, and have the server's own before the next sample.
	goneAway := x.Tail[0] == pingFrame && x.Tail[1] == shortFrame && x.Tail[2] > pingFrame && r.streamed() && s.In.Moved.Sub(x.Last) < leastPause+t.reaction()
	// A client that has closed without reading that frame, or the event before it, has left for a reason of its own.
	leftFirst := s.Edge == observe.Close && s.In.FIN.IsZero() && s.Reset.Time.IsZero() && x.Tail[1] > maxSettings && s.Unread > uint32(x.Tail[1])
	return t.conn.HTTP2 && r.count > 0 && (x.Tail[0] == shortFrame && !ping || goneAway) && afterUpload && !answersClient && !leftFirst
}

// mayBeCancelled says that the client's last word on the stream could be RST_STREAM.
func (t *Tracker) mayBeCancelled(r records) bool {
	s, x := t.sample, &t.sample.Exchange
	switch {
	case !t.conn.HTTP2 || t.cancel.IsZero() || r.ended():
		return false
	case r.count == 0:
		return t.cancel.Sub(latest(x.Sent, x.Acked)) > s.RTT+prompt
	}
	// Window updates come again and again, each right after data.
	earlier := x.Controls - t.uploadControls - 1
	if x.ControlSize != shortFrame {
		earlier-- // the next request's compressed head has followed
	}
	update := x.Controls > 3 && earlier > 0 && x.ControlSize != shortFrame+pingFrame && t.cancel.Sub(x.Last).Abs() < prompt
	return !update && t.cancel.After(r.began) && x.Last.Sub(t.cancel) < t.reaction()+prompt
}

func (t *Tracker) plainState() State {
	x := &t.sample.Exchange
	switch h := t.head; {
	case x.Down == 0:
		return Waiting
	case x.ChunkEnd, h != nil && h.Size > 0 && x.Down >= h.Size:
		return Ended
	case h != nil && (h.Chunked || h.Size > 0), t.blocked():
		return Streaming
	}
	return Unsure
}
