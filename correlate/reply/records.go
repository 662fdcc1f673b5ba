package reply

import (
	"slices"
	"time"

	"streamwatch/correlate/observe"
)

// Sizes of plaintext that follow from HTTP's framing (RFC 9112 and RFC 9113).
const (
	lineBreak    = 2
	lastChunk    = 5  // "0\r\n\r\n"
	emptyFrame   = 9  // a DATA frame that only ends its stream, or the ack of SETTINGS
	shortFrame   = 13 // RST_STREAM, or WINDOW_UPDATE
	pingFrame    = 17 // PING, or GOAWAY
	continueLine = 25 // "HTTP/1.1 100 Continue\r\n\r\n"

	// LeastRequest is more than HTTP/2's preface with its settings.
	LeastRequest = 78
	// maxSettings is the most that a server's SETTINGS and their company come to.
	maxSettings = 100
	// maxUpdates is the most window updates that nginx was seen to put in one record.
	maxUpdates = 12 * shortFrame
	// MaxHeaders is what HTTP/2's preface and a first, uncompressed head can add to a request.
	MaxHeaders = 2500
	// MaxChatter is the most that session tickets and settings come to together.
	MaxChatter = 1200
)

// records are those of the reply itself. The kernel keeps the sizes of the first and last few.
type records struct {
	count int
	bytes int64
	// head is oldest first, and tail newest first, without the control frames that followed.
	head, tail []uint16
	// began is when the first came, and spread the time from then to the last.
	began  time.Time
	spread time.Duration
}

func headOf(x *observe.Exchange) []uint16 { return x.Head[:min(x.Records, len(x.Head))] }

func cameAt(x *observe.Exchange, record int) time.Time {
	if record >= len(x.Head) || x.Head[record] == 0 {
		return x.First
	}
	return x.Start.Add(time.Duration(x.HeadMicros[record]) * time.Microsecond)
}

func (t *Tracker) records() records {
	s, x := t.sample, &t.sample.Exchange
	r := records{count: x.Records, bytes: x.Down, began: x.First}
	if s.Blind && x.Head[0] == 0 {
		return r
	}
	skip := 0
	if s.Mode != observe.Plain {
		skip = t.leadingChatter()
	}
	r.head = headOf(x)[skip:]
	if len(r.head) == 0 && x.First.IsZero() {
		return records{} // more control frames than the head holds
	}
	for _, size := range x.Head[:skip] {
		r.count, r.bytes = r.count-1, r.bytes-int64(size)
	}
	r.tail = x.Tail[:min(r.count, len(x.Tail))]
	if pings := t.pings.count; pings > 0 && pings < r.count {
		r.count, r.bytes = r.count-pings, r.bytes-int64(pings)*pingFrame
		r.head, r.tail = r.head[:min(r.count, len(r.head))], t.pings.tail[:min(r.count, len(x.Tail))]
	}
	// What follows HTTP/2's mark is a control frame, also where nothing else has shown the protocol.
	framed := t.conn.HTTP2 || len(r.tail) > 1 && r.tail[1] == emptyFrame
	for framed && len(r.tail) > 0 && (r.tail[0] == shortFrame || r.tail[0] == pingFrame) {
		r.tail = r.tail[1:]
	}
	r.began = cameAt(x, skip)
	r.spread = max(0, x.Last.Sub(r.began))
	return r
}

// leadingChatter counts the records before the reply that only keep the connection
// going: session tickets, HTTP/2's settings and control frames, and "100 Continue".
func (t *Tracker) leadingChatter() int {
	s, x := t.sample, &t.sample.Exchange
	isSettings := func(size uint16) bool { return size > emptyFrame && size <= maxSettings && !isControl(size) }
	settings, tickets := slices.ContainsFunc(t.chatter, isSettings), 0
	for i, size := range headOf(x) {
		early := t.conn.fresh() && cameAt(x, i).Sub(latest(s.Secured, x.Acked)) < 2*s.RTT+time.Second
		updates := t.conn.HTTP2 && early && t.Up() > 4<<10 && size <= maxUpdates && (size%shortFrame == 0 || size%shortFrame == emptyFrame)
		// A connection can break before the client's ack of the settings has shown the protocol.
		http2 := t.conn.HTTP2 || tickets > 0 && i < x.Early
		// A relay's head can be as small as settings, which come before their acknowledgement.
		settled := !t.settingsAcked.IsZero() && cameAt(x, i).After(t.settingsAcked)
		switch {
		case early && http2 && !settings && !settled && isSettings(size):
			settings = true
		case size <= emptyFrame, size == continueLine, isControl(size), size == shortFrame+emptyFrame, updates:
		case tickets < 2 && t.isTicket(i, settings):
			tickets++
		default:
			return i
		}
	}
	return len(headOf(x))
}

func (t *Tracker) noteSettingsAck(x *observe.Exchange) {
	// An empty frame that ends the request follows it at once.
	ack := (x.ControlSize == emptyFrame || x.ControlSize == 2*emptyFrame) && x.Control.Sub(x.Sent) > prompt
	if ack && t.settingsAcked.IsZero() {
		t.settingsAcked = x.Control
	}
}

// isControl is true of HTTP/2's control frames, alone or in pairs.
func isControl(size uint16) bool {
	return size == shortFrame || size == pingFrame || size == 2*shortFrame || size == shortFrame+pingFrame
}

// isTicket says whether a record of the head holds session tickets. TLS 1.3 sends
// them a round trip after the handshake: OpenSSL two of one size, BoringSSL both in
// one record, before HTTP/2's settings. A lone record at that time could also be an instant reply.
func (t *Tracker) isTicket(i int, afterSettings bool) bool {
	// A server takes no longer than this to make a ticket, and a busy one than lag.
	const making, lag = 20 * time.Millisecond, 100 * time.Millisecond
	s, x := t.sample, &t.sample.Exchange
	head := headOf(x)
	size, came := head[i], cameAt(x, i)
	if !t.conn.fresh() || s.TLS12 || size >= MaxChatter {
		return false
	}
	soon := came.Sub(s.Secured) < 2*s.RTT+lag
	// An acknowledgement shows that a round trip is over, however slow the first ones were.
	tooSoon := came.Sub(x.Sent) < min(s.RTT, s.Established.Sub(s.Opened))/2 && (x.Acked.IsZero() || x.Acked.Sub(came) > time.Microsecond)
	twin := i+1 < len(head) && head[i+1] == size || i > 0 && head[i-1] == size || slices.Contains(t.chatter, size)
	// An HTTP/2 server begins with its settings, and then acknowledges the client's or opens its window.
	beforeSettings := t.conn.HTTP2 && i == 0 && !afterSettings && size > maxUpdates && len(head) > 2 &&
		head[1] <= maxSettings && (head[2] == emptyFrame || head[2] == shortFrame || head[2] == shortFrame+emptyFrame) && soon
	switch {
	case twin && size < MaxChatter/2, beforeSettings:
		return true
	case !soon, afterSettings && i >= x.Early:
		return false
	case i < x.Early, tooSoon, size == t.conn.Endpoint.ticket:
		return true // the request cannot have been answered yet, or it is this server's habit
	}
	alone := came.Sub(s.Secured) < s.RTT+s.RTT/4+making && size > maxSettings && !t.sawTicket(i)
	followed := i+1 < len(head) && cameAt(x, i+1).Sub(came) > 2*s.RTT+lag
	return alone && (followed || i+1 == len(head) && t.blocked())
}

// sawTicket says that a record of a ticket's size came before the i-th.
func (t *Tracker) sawTicket(i int) bool {
	large := func(size uint16) bool { return size > maxUpdates }
	return slices.ContainsFunc(t.sample.Exchange.Head[:i], large) || slices.ContainsFunc(t.chatter, large)
}

// TurnGoesOn says that what the client sends at a time is more of the same request,
// because all that came since it last sent was chatter.
func (t *Tracker) TurnGoesOn(at time.Time) bool {
	s, x, records := t.sample, &t.sample.Exchange, t.records()
	opening := t.conn.Used == 0 && s.Mode == observe.Secure
	soon := at.Sub(x.Sent) < 2*s.RTT+100*time.Millisecond
	ticket := opening && !s.TLS12 && records.count == 1 && x.Down < MaxChatter/2 && at.Sub(x.Sent) < s.RTT+20*time.Millisecond
	settings := opening && soon && x.Down <= maxSettings && (t.Up() > MaxChatter || t.conn.HTTP2) || opening && t.conn.HTTP2 && isPreface(t.Up())
	unfinished := soon && (x.Acked.IsZero() || t.sentInFullRecords() || s.Blind && x.Down < MaxChatter)
	// On HTTP/1.1 no client begins a request before it has read the reply to the last.
	const reading = 50 * time.Microsecond
	notRead := int64(s.Unread) >= records.bytes || s.Unacked > fullRecord && at.Sub(x.Last) < reading
	// A preface that shares its record with the request does not show the protocol, so settings may follow a ticket.
	greeting := opening && soon && x.Down < MaxChatter && records.last() <= maxSettings
	unread := !t.conn.HTTP2 && !s.Blind && (records.count == 1 || greeting) && t.bodyFollows() && notRead
	// On HTTP/2 the rest of a request may be on its way when the server resets the stream.
	// But a frame of that size after the next request's compressed head opens that stream's window.
	nextHead := x.Control.After(x.Last) && x.ControlSize > pingFrame && !isControl(x.ControlSize)
	refused := t.conn.HTTP2 && soon && x.Tail[0] == shortFrame && !nextHead && t.bodyFollows() && t.earlyReply(headOf(x)) > 0
	return records.count == 0 && !s.Blind || unread || refused || ticket || settings || unfinished
}

func (r records) first() uint16 {
	if len(r.head) == 0 {
		return 0
	}
	return r.head[0]
}

func (r records) last() uint16 {
	if len(r.tail) == 0 {
		return 0
	}
	return r.tail[0]
}

func (r records) lastEvent() uint16 {
	if r.marked() && len(r.tail) > 1 {
		return r.tail[1]
	}
	return r.last()
}

// ended says that the mark has followed something else.
func (r records) ended() bool { return r.count > 1 && r.marked() }

// marked says that the last record is HTTP's mark for the end of a body, and nothing else.
func (r records) marked() bool {
	// Go's server writes a large chunk at once, and its closing line break with whatever follows.
	afterLargeChunk := r.count > 2 && r.last() == lineBreak+lastChunk && len(r.tail) > 1 && r.tail[1] > 2*bulk
	return r.last() == lastChunk || r.last() == emptyFrame || afterLargeChunk
}
