package correlate

import (
	"syscall"
	"time"

	"streamwatch/correlate/event"
	"streamwatch/correlate/observe"
)

// ending is how a request came to its end on the wire.
type ending uint8

const (
	notOver     ending = iota
	reused             // the connection carries the next request
	abandoned          // the client has moved on, and left the connection open
	left               // the client closed
	hungUp             // the peer closed
	reset              // the peer, or someone in its name, sent a reset
	timedOut           // the kernel gave the connection up
	destroyed          // by --cut-dead, or by `ss -K`
	unconnected        // the connect failed, or the client gave it up
	refused            // a proxy said no
	unresolved         // the name lookup failed
	vanished           // nobody saw how
)

// stage is how far a request's connection has got.
type stage uint8

const (
	connecting stage = iota
	tunnelling
	greeting
	unused
	exchanging
)

// counters are the connection's totals when a request began.
type counters struct{ segments, retransmits, drops uint32 }

// unsampled stands in until the first sample.
var unsampled = &observe.Sample{}

// request is one attempt as the wire shows it, the opening of its connection included.
type request struct {
	conn   *conn
	serial int
	start  time.Time
	sample *observe.Sample
	// exchange is the kernel's number for the present turn. The kernel begins a new one
	// whenever the client sends after a reply, and a session ticket looks like a reply:
	// upBefore and chatter hold what the earlier turns of this request came to.
	exchange   uint32
	upBefore   int64
	chatter    []uint16
	baseline   counters
	idleBefore time.Duration
	// head and reply are known only in plain HTTP.
	head, reply *observe.Head

	end     ending
	endedAt time.Time
	// frozen is what the reply looked like at the end, and lastProgress when it last moved.
	frozen       reading
	lastProgress time.Time
	// partial says that some of its events were lost.
	partial bool

	history
	inquiry
	kinship

	incident *event.Incident
	reported bool
	settled  bool

	due      time.Time
	slot     int
	heldBack bool
}

func (c *Correlator) newRequest(k *conn, at time.Time) *request {
	c.serial++
	r := &request{conn: k, serial: c.serial, start: at, sample: unsampled}
	r.number = 1
	k.request = r
	k.process.remember(r)
	return r
}

// take updates a request with a sample of its connection.
func (c *Correlator) take(r *request, s *observe.Sample, at time.Time) {
	if r.sample == unsampled {
		r.start = s.Opened
	}
	if s.Mode != r.sample.Mode && r.sample.Mode == observe.Plain {
		r.upBefore, r.chatter = 0, nil // so far it was the proxy's handshake
	}
	before, progress := r.sample, r.progress()
	r.sample, r.exchange = s, s.Exchange.Number
	if s.SynTTL != 0 {
		r.conn.endpoint.seenFrom(r.conn.Peer.Addr(), s.SynTTL)
	}
	if r.end != notOver {
		return
	}
	r.note(before, at)
	if r.progress().After(progress) {
		c.resumed(r, progress)
	}
	if end, when := r.endOf(s, at); end != notOver {
		c.finishRequest(r, end, when)
	}
}

// endOf says who ended the connection first.
func (r *request) endOf(s *observe.Sample, at time.Time) (ending, time.Time) {
	const sameInstant = 100 * time.Millisecond
	closed := s.Edge == observe.Close
	quit := s.Out.FIN
	// In TLS 1.3, two bytes right after others are the end of a body or a chunk, and no alert.
	alert := !s.Out.Alert.IsZero() && (s.TLS12 || s.Out.Alert.Sub(s.Exchange.Sent) > sameInstant)
	if alert && (quit.IsZero() || s.Out.Alert.Before(quit)) {
		quit = s.Out.Alert
	}
	first := func(t time.Time) bool { return !t.IsZero() && (quit.IsZero() || t.Before(quit)) }
	switch {
	case closed && s.Established.IsZero():
		return unconnected, at
	case first(s.In.FIN) && (s.Missing == 0 || closed):
		return hungUp, s.In.FIN
	case closed && first(s.Reset.Time) && (s.Error == syscall.ECONNRESET || at.Sub(s.Reset.Time) < sameInstant):
		return reset, s.Reset.Time
	case closed && s.Error == syscall.ECONNABORTED:
		return destroyed, at
	case closed && s.Error != 0 && quit.IsZero():
		return timedOut, at
	case !closed && quit.IsZero():
		return notOver, time.Time{}
	case first(s.In.Alert):
		return hungUp, s.In.Alert
	case quit.IsZero():
		return left, at
	}
	return left, quit
}

func (c *Correlator) finishRequest(r *request, end ending, at time.Time) {
	r.frozen, r.lastProgress = r.reading(), r.progress()
	if r.frozen == streamReset {
		end, at = hungUp, r.sample.In.Moved
		r.frozen = midStream
	}
	if r.frozen == ambiguous && r.abrupt(end, at) {
		r.frozen = midStream
	}
	r.end, r.endedAt = end, at
	if !r.conn.Leg {
		r.conn.endpoint.learn(r)
		r.conn.process.await(c, r)
	}
}

// abrupt is true of a close that no server makes in the same breath as an answer's end:
// a reset of a stream, or on HTTP/2 a close with neither GOAWAY nor an alert.
func (r *request) abrupt(end ending, at time.Time) bool {
	records, _ := r.answer()
	if !r.sample.In.Alert.IsZero() || r.sample.Blind || at.Sub(r.lastProgress) >= leastBackoff {
		return false
	}
	return end == reset && records >= 4 || (end == reset || end == hungUp) && r.conn.http2 && r.sample.Exchange.Tail[0] != pingFrameSize
}

// broke is true if something other than the client ended the request.
func (r *request) broke() bool { return r.end >= hungUp && r.end != vanished }

func (r *request) stage() stage {
	s, k := r.sample, r.conn
	switch {
	case s.Established.IsZero():
		return connecting
	case s.Mode == observe.Greeting:
		return greeting
	case s.Mode == observe.Plain && k.proxied() && !k.plainHTTP && !k.Adopted:
		return tunnelling
	case r.up() < leastRequest && s.Exchange.Down < maxChatter && !k.plainHTTP && (!k.Adopted || r.exchange > 0):
		return unused
	}
	return exchanging
}

// up is the size of the request.
func (r *request) up() int64 { return r.upBefore + r.sample.Exchange.Up }

// uploaded says that the peer has acknowledged all of the request.
func (r *request) uploaded() bool {
	s := r.sample
	if s.Edge == observe.Turn {
		return !s.Exchange.Acked.IsZero() // what waits is the next request
	}
	return s.Unacked <= leastRequest/2 // a FIN, an alert or a control frame may be on its way
}

// progress returns when the request last moved.
func (r *request) progress() time.Time {
	if r.end != notOver {
		return r.lastProgress
	}
	s, x := r.sample, &r.sample.Exchange
	moved := latest(r.start, s.Established, s.Hello, s.Secured, x.Sent, x.Last)
	if x.Acked.IsZero() || r.stage() != exchanging {
		moved = latest(moved, s.Out.Moved)
	} else {
		moved = latest(moved, x.Acked) // later acknowledgements are of control frames
	}
	// On HTTP/2, pings and window updates are no sign of an answer. Nor is a closing alert.
	if r.stage() != exchanging || s.Blind || !r.conn.http2 && s.In.Alert.IsZero() {
		moved = latest(moved, s.In.Moved)
	}
	return moved
}

// silence returns for how long nothing had moved at the latest sample, or at the end.
func (r *request) silence() time.Duration {
	if r.end != notOver {
		return between(r.progress(), r.endedAt)
	}
	return between(r.progress(), r.conn.sampled)
}

// continues says that the turn which the client begins now is more of this request.
func (r *request) continues(at time.Time, stallAfter time.Duration) bool {
	x := &r.sample.Exchange
	if r.end != notOver {
		return false
	}
	if inner := r.conn.inner; r.stage() != exchanging || inner != nil && (inner.end == notOver || inner.conn.tunnelled()) {
		return true
	}
	if x.Start.IsZero() {
		return false // the request that was under way when the connection was adopted
	}
	if r.conn.http2 && r.uploaded() && at.Sub(r.progress()) >= stallAfter {
		return false // no upload pauses for so long
	}
	records, _ := r.answer()
	soon := at.Sub(x.Sent) < 2*r.sample.RTT+100*time.Millisecond
	// The upload can go on between two session tickets.
	ticket := r.conn.used == 0 && !r.sample.TLS12 && r.sample.Mode == observe.Secure && records == 1 && x.Down < maxChatter/2 &&
		at.Sub(x.Sent) < r.sample.RTT+20*time.Millisecond
	settings := r.conn.used == 0 && r.sample.Mode == observe.Secure && soon && x.Down <= maxSettings && (r.up() > maxChatter || r.conn.http2)
	return records == 0 && !r.sample.Blind || ticket || settings || soon && (x.Acked.IsZero() || r.sample.Blind && x.Down < maxChatter)
}

func (r *request) carryOn(at time.Time) {
	const preconnected = 250 * time.Millisecond
	s := *r.sample
	x := &s.Exchange
	switch stage := r.stage(); {
	case stage == tunnelling:
		r.upBefore = 0
	case stage == unused && at.Sub(latest(s.Established, s.Secured, x.Sent)) > preconnected:
		r.idleBefore, r.start = at.Sub(latest(s.Established, s.Secured)), at
		fallthrough
	default:
		r.upBefore += x.Up
		if len(r.chatter) < len(x.Head) {
			r.chatter = append(r.chatter, x.Head[:min(x.Records, len(x.Head))]...)
		}
	}
	s.Edge, s.Exchange = "", observe.Exchange{Start: at, Sent: at}
	r.sample = &s
}
