// Package reply reads a reply from the sizes and times of its TLS records: has it
// begun, is more to come, or has it ended?
//
// It assumes no size of any event, since those differ by API and by compression.
// Its evidence is HTTP's own framing, whether the client blocks on the socket, how
// the endpoint's earlier answers ended, and the stream's own records so far. What
// none of these settles is Unsure.
package reply

import (
	"time"

	"streamwatch/correlate/observe"
)

// State is what is known about a reply's end.
type State uint8

// The states.
const (
	Unsure State = iota
	// Waiting: nothing of the reply has come.
	Waiting
	Streaming
	Ended
	// Reset: the server has broken an HTTP/2 stream off.
	Reset
	// Cancelled: the client's last word could be RST_STREAM.
	Cancelled
)

// Reading is what the records of one reply come to.
type Reading struct {
	State State
	// Presumed says that Streaming rests on the look of the records alone.
	Presumed bool
	// Unheeded says that the client was seen not to wait on the silent connection.
	Unheeded bool
	// GivenUp says that the client has reset the stream, long after its last record.
	GivenUp bool
	// Expired says that the client closed the connection when its pool's timer would.
	Expired bool
	// EndsAsUsual says that earlier answers of the endpoint have ended as this one now does.
	EndsAsUsual bool
	// Duplex says that the connection may be a WebSocket, where a pause means nothing.
	Duplex bool
	// Interrupted says that the reply is short, and came before the request was all sent. The client had written Offered by then.
	Interrupted bool
	Offered     int64

	// Records and Bytes leave out session tickets and HTTP/2's settings.
	Records int
	Bytes   int64
	// FirstRecord and LastRecord are sizes, or 0 if they are not known. The end's mark does not count.
	FirstRecord, LastRecord uint16
	// Streamed says that it came as events that were written one by one. Short says
	// that it did not, and is no larger than an error's reply.
	Streamed, Short bool
	// Wait is the time from the request's last byte to the reply's first.
	Wait time.Duration
	// Moved is when the reply last grew, and CancelledAt when the client may have reset it.
	Moved, CancelledAt time.Time
	// Unattended is when a client that had blocked on an HTTP/2 stream was first seen not to. Some
	// give a stream up without a word, and keep its connection.
	Unattended time.Time

	Pace
}

// Open says that more of the reply is surely to come.
func (r *Reading) Open() bool { return r.State == Waiting || r.State == Streaming || r.State == Reset }

// Tracker follows the reply to one request.
type Tracker struct {
	conn   *Connection
	sample *observe.Sample
	// head is the reply's, which is known only in plain HTTP.
	head *observe.Head
	// The kernel begins a new turn whenever the client sends after a reply, and a session
	// ticket looks like a reply. These hold what the earlier turns of this request came to.
	upBefore int64
	chatter  []uint16
	// early is the size of a reply that came during the upload, and offered what was written by then.
	early   uint16
	offered int64

	pace  pacer
	pings trailingPings
	// heldHead is when a head came that a PING had shaken loose.
	heldHead time.Time
	// reader is what the client did in the silence that began at readerSince, as seen at readerSeen.
	reader                  observe.Reader
	readerSince, readerSeen time.Time
	unattended              time.Time
	// cancel is the client's latest record that could hold RST_STREAM.
	cancel time.Time
	// uploadControls counts the client's control records before the reply, such as its acks of settings.
	uploadControls int
	// settingsAcked is when the client acknowledged the server's settings, if that stood apart from its request.
	settingsAcked time.Time
	// wholeAt is the time of the last event of a reply that was seen with its end and no gap. A later gap is no part of it.
	wholeAt time.Time
}

// NewTracker begins to follow a request on a connection.
func NewTracker(conn *Connection, first *observe.Sample) Tracker {
	return Tracker{conn: conn, sample: first}
}

// Take notes the next sample of the connection, which was made at a time.
func (t *Tracker) Take(s *observe.Sample, at time.Time) {
	if s.Mode != t.sample.Mode && t.sample.Mode == observe.Plain {
		t.Restart() // so far it was a proxy's handshake
	}
	before, had := t.sample, t.records()
	t.conn.noteFraming(s, t.upBefore == 0)
	t.noteCancel(&s.Exchange)
	t.noteHeldHead(&s.Exchange, had)
	t.noteSettingsAck(&s.Exchange)
	t.sample = t.withoutLeftovers(t.withFramesUntimed(s))
	if t.conn.HTTP2 && had.count > 0 {
		t.pings.take(&t.sample.Exchange, &before.Exchange)
	}
	records := t.records()
	t.pace.take(t, before, had, records, at)
	t.noteReader(at)
	if s.Missing == 0 && records.ended() {
		t.wholeAt = s.Exchange.Last
	}
	if x := &s.Exchange; x.Acked.IsZero() && s.Unacked > MaxChatter {
		t.noteEarlyReply(x.Head[:min(x.Early, len(x.Head))])
	} else if t.stoppedShort() {
		t.noteEarlyReply(headOf(x))
	}
}

// TakeHead notes the head of a plain reply.
func (t *Tracker) TakeHead(h *observe.Head) { t.head = h }

// Restart forgets the earlier turns.
func (t *Tracker) Restart() { t.upBefore, t.chatter = 0, nil }

// CarryOver begins another turn of the same request, whose first sample is next.
func (t *Tracker) CarryOver(next *observe.Sample) {
	x := &t.sample.Exchange
	// No client sends a WebSocket's frames before it has read the reply.
	read := int64(t.sample.Unread) < x.Down
	if x.Records == 1 && read && t.Up() < bulk && t.mayUpgrade(t.records()) {
		t.conn.upgrade = t.Up() // what was taken for a ticket may have been the reply
	}
	if t.sample.Unacked > MaxChatter {
		t.noteEarlyReply(headOf(x))
	}
	t.upBefore += x.Up
	if len(t.chatter) < len(x.Head) {
		t.chatter = append(t.chatter, headOf(x)...)
	}
	t.sample, t.pings = next, trailingPings{}
}

// Up returns the size of the request.
func (t *Tracker) Up() int64 { return t.upBefore + t.sample.Exchange.Up }

// Read returns the reading of a live request, as of the latest sample's time.
func (t *Tracker) Read(at time.Time) Reading {
	records := t.records()
	r := t.measure(records)
	r.State, r.Presumed = t.state(records, at.Sub(r.Moved))
	// A window update follows its data much sooner.
	if r.State == Cancelled && !r.Unheeded && r.CancelledAt.Sub(latest(r.Moved, t.sample.Exchange.Sent)) >= t.conn.StallAfter/4 {
		if r.State, r.GivenUp = Streaming, true; r.Records == 0 {
			r.State = Waiting
		}
	}
	t.interrupt(&r)
	return r
}

// ReadAtEnd is Read with the hindsight that the request's end gives.
func (t *Tracker) ReadAtEnd(end observe.End, at time.Time) Reading {
	r := t.Read(at)
	cutOff := r.State == Streaming && at.Sub(r.Moved) < leastPause && t.timerStruck(at)
	r.Expired = end == observe.ClientClosed && t.poolExpired(at.Sub(r.Moved)) && !cutOff
	// HTTP/1.1 sends no request while it waits for a reply. On HTTP/2 a silent stream would have been reset.
	movedOn := end == observe.Finished && (!t.conn.HTTP2 || r.Presumed && at.Sub(r.Moved) > time.Second)
	// A pool's timer may run a second less than the server's hint.
	pooled := r.Presumed && r.Expired && at.Sub(r.Moved) > t.conn.PoolLimit-time.Second-prompt
	dismissed := end == observe.ClientClosed && t.leftAtGoAway(at)
	switch records := t.records(); {
	case (movedOn || pooled || r.Presumed && dismissed) && r.State == Streaming:
		r.State, r.Presumed = Unsure, false
	case r.State != Unsure || r.Duplex || r.Interrupted || dismissed:
	case t.endedAbruptly(records, end, at.Sub(r.Moved)):
		r.State = Streaming
	case end == observe.ClientClosed && !r.Expired && !t.saidGoodbye(at) && t.leftUnfinished(records, at.Sub(r.Moved)):
		r.State, r.Presumed = Streaming, true
	}
	return r
}

func (t *Tracker) measure(records records) Reading {
	// maxError is more than any error in the providers' recorded replies, with its head.
	// Where records cannot be counted, leastStream is less than any stream's.
	const maxError, leastStream = 2500, 900
	r := Reading{
		Records: records.count, Bytes: records.bytes, FirstRecord: records.first(), LastRecord: records.lastEvent(),
		Streamed: records.streamed(), Moved: t.moved(), Pace: t.pace.Pace,
		Unheeded: t.reader == observe.NoReader, Duplex: t.duplex(), Unattended: t.unattended,
		EndsAsUsual: t.conn.Endpoint.endedLike(records),
	}
	if r.Records > 0 {
		r.Wait = max(0, records.began.Sub(t.sample.Exchange.Sent))
		r.Short = r.Bytes > 0 && !r.Streamed && r.Bytes < maxError && (!t.sample.Blind || r.Bytes < leastStream)
	}
	if t.mayBeCancelled(records) {
		r.CancelledAt = t.cancel
	}
	return r
}

// moved returns when the reply last grew. HTTP/2's pings and window updates are no
// sign of an answer, nor is a closing alert.
func (t *Tracker) moved() time.Time {
	s := t.sample
	if s.Blind || !t.conn.HTTP2 && s.In.Alert.IsZero() {
		return latest(s.Exchange.Last, s.In.Moved)
	}
	return latest(s.Exchange.Last, t.pace.framedPing)
}

func (t *Tracker) noteReader(at time.Time) {
	// settle is ample for a client to go back to its read after the last record.
	const settle = 200 * time.Millisecond
	s, since := t.sample, latest(t.moved(), t.sample.Exchange.Sent)
	if !since.Equal(t.readerSince) {
		t.reader, t.readerSince, t.unattended = "", since, time.Time{}
	}
	if s.Reader == observe.Owner {
		t.unattended = time.Time{}
	} else if s.Reader == observe.NoReader && t.conn.HTTP2 && t.blocked() && t.unattended.IsZero() {
		t.unattended = at
	}
	if s.Reader != "" && at.Sub(since) >= settle && !t.blocked() {
		t.reader, t.readerSeen = s.Reader, at
	}
}

// blocked says that the client was seen to wait for more. On HTTP/2 many clients
// have a thread that reads all the time, so there only the socket's owner counts.
func (t *Tracker) blocked() bool {
	return t.reader == observe.Owner || t.reader == observe.Thread && !t.conn.HTTP2 && !t.conn.Adopted
}

// blockedSince says that the client was first seen to wait after a time. One that waited
// before it had read everything, and owed no window update.
func (t *Tracker) blockedSince(at time.Time) bool { return t.blocked() && t.readerSeen.After(at) }

// withoutLeftovers leaves out what a server sends in answer to the reset of a silent
// stream, or to a PING: nginx then flushes the head that it was holding.
func (t *Tracker) withoutLeftovers(s *observe.Sample) *observe.Sample {
	x, old := &s.Exchange, &t.sample.Exchange
	quietSince := latest(old.Last, old.Sent)
	cancelledFirst := x.Bursts == old.Bursts+1 && !t.cancel.After(quietSince.Add(x.Gap))
	afterReset := cancelledFirst && t.cancel.Sub(quietSince) >= t.conn.StallAfter/4 && x.Last.Sub(t.cancel) <= t.reaction()+prompt
	afterPing := !t.heldHead.IsZero() && x.Last.Equal(t.heldHead) && x.Tail[0] != emptyFrame
	if !t.conn.HTTP2 || !afterReset && !afterPing {
		return s
	}
	without := *s
	without.Exchange, without.In.Moved = *old, t.sample.In.Moved
	return &without
}

func (t *Tracker) noteCancel(x *observe.Exchange) {
	if x.First.IsZero() || x.Control.Before(x.First) {
		t.uploadControls = x.Controls
	}
	t.cancel = latest(t.cancel, x.Cancel)
	// Recordings of format 1 give only the latest control record.
	if x.ControlSize == shortFrame || x.ControlSize == shortFrame+pingFrame {
		t.cancel = latest(t.cancel, x.Control)
	}
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
