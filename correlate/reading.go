package correlate

import (
	"slices"
	"time"

	"streamwatch/correlate/observe"
	"streamwatch/retrycore"
)

// Sizes of plaintext by which records are told apart. They follow from HTTP's
// framing and from the shortest forms of the Messages API's events.
const (
	lastChunkSize = 5  // "0\r\n\r\n"
	endStreamSize = 9  // an empty DATA frame
	frameSize     = 13 // RST_STREAM, or WINDOW_UPDATE
	pingFrameSize = 17

	// leastRequest is more than HTTP/2's preface with its settings.
	leastRequest = 78
	// maxSettings is the most that a server's SETTINGS and their company come to.
	maxSettings = 100
	// maxChatter is the most that session tickets and settings come to together.
	maxChatter = 1200

	leastPing, maxPing = 35, 48
	// A delta is longer than message_stop or [DONE] with all padding and framing,
	// and shorter than message_delta and message_stop together.
	leastDelta, maxDelta = 78, 175
	// leastFramedDelta is leastDelta on HTTP/2, whose framing is longer.
	leastFramedDelta = 85
	leastEvent       = 70
	// closingEvents is the least that the end of a block and of a message come to.
	closingEvents = 250
)

// reading is what the records of a reply say about its end.
type reading uint8

const (
	ambiguous reading = iota
	noReply
	midStream
	ended
	// streamReset is HTTP/2's way to break one stream off.
	streamReset
	// cancelled is an HTTP/2 stream that the client may have reset.
	cancelled
)

// answer returns how many records and bytes of the reply are left without the
// chatter of a new connection: session tickets and HTTP/2's settings.
func (r *request) answer() (records int, bytes int64) {
	s, x := r.sample, &r.sample.Exchange
	records, bytes = x.Records, x.Down
	if s.Mode == observe.Plain || s.Blind && x.Head[0] == 0 {
		return records, bytes
	}
	head := x.Head[:min(x.Records, len(x.Head))]
	first, tickets := r.conn.used == 0 && !r.conn.Adopted, 0
	isSettings := func(size uint16) bool { return size > endStreamSize && size <= maxSettings && !isControlFrame(size) }
	settings := slices.ContainsFunc(r.chatter, isSettings)
	prompt := x.First.Sub(s.Secured) < 2*s.RTT+100*time.Millisecond
	for i, size := range head {
		ticket := first && !s.TLS12 && tickets < 2 && x.Down-bytes+int64(size) < maxChatter &&
			(i < x.Early && prompt || i+1 < len(head) && head[i+1] == size ||
				i > 0 && head[i-1] == size || slices.Contains(r.chatter, size))
		came := x.Start.Add(time.Duration(x.HeadMicros[i]) * time.Microsecond)
		early := first && came.Sub(latest(s.Secured, x.Acked)) < 2*s.RTT+time.Second
		switch {
		case early && r.conn.http2 && !settings && isSettings(size):
			settings = true
		case r.keepsGoing(size, early):
		case ticket:
			tickets++
		default:
			return records, bytes
		}
		records, bytes = records-1, bytes-int64(size)
	}
	if x.First.IsZero() {
		return 0, 0 // more control frames than the head holds
	}
	return records, bytes
}

// keepsGoing is true of a record that only keeps the connection going. The kernel
// leaves most of these out, but cannot once a ticket or the settings have come.
func (r *request) keepsGoing(size uint16, early bool) bool {
	const continueSize = 25
	updates := r.conn.http2 && early && r.up() > 4<<10 && size < maxDelta && (size%frameSize == 0 || size%frameSize == endStreamSize)
	return size <= endStreamSize || size == continueSize || isControlFrame(size) || size == frameSize+endStreamSize || updates
}

// tail returns the sizes of the last records, newest first, without HTTP/2's control frames.
func (r *request) tail() []uint16 {
	x := &r.sample.Exchange
	tail := x.Tail[:min(x.Records, len(x.Tail))]
	for r.conn.http2 && len(tail) > 0 && isControlFrame(tail[0]) {
		tail = tail[1:]
	}
	return tail
}

func isControlFrame(size uint16) bool {
	return size == frameSize || size == pingFrameSize || size == 2*frameSize || size == frameSize+pingFrameSize
}

func (r *request) reading() reading {
	if r.end != notOver {
		return r.frozen
	}
	s, x := r.sample, &r.sample.Exchange
	records, bytes := r.answer()
	switch {
	case x.Start.IsZero():
		return r.adoptedReading()
	case !x.Acked.IsZero() && s.Unacked > maxChatter && s.Edge == "" && (s.Drops > 0 || r.conn.route != r.conn.Route):
		return noReply // the next request is written, and cannot leave this machine
	case r.conn.plainHTTP:
		return r.plainReading()
	case s.Blind:
		if x.First.IsZero() || s.Missing > 0 {
			return noReplyIf(x.First.IsZero())
		}
		return ambiguous
	}
	tail := r.tail()
	switch {
	case s.Missing > 0:
		return midStream
	case records > 1 && len(tail) > 0 && (tail[0] == lastChunkSize || tail[0] == endStreamSize):
		return ended
	case r.mayBeCancelled() && !r.mayBeReset():
		return cancelled
	case records == 0:
		if slices.ContainsFunc(r.chatter, func(size uint16) bool { return size > maxChatter/2 }) {
			return ambiguous // the server answered before the upload was over
		}
		return noReply
	case !r.unfinished(tail, records, bytes) && (!r.mayBeReset() || s.In.Moved.Sub(x.Last) < time.Second):
		return ambiguous
	case r.mayBeReset():
		return streamReset
	}
	return midStream
}

func noReplyIf(nothingCame bool) reading {
	if nothingCame {
		return noReply
	}
	return midStream
}

// unfinished says that the last records cannot be a reply's end.
func (r *request) unfinished(tail []uint16, records int, bytes int64) bool {
	x := &r.sample.Exchange
	if records >= 2 && r.pinged() {
		return true
	}
	if records < 3 || len(tail) < 3 || r.sample.Mode == observe.Plain {
		return false
	}
	last, before := tail[0], tail[1]
	like := func(other uint16) bool { return 4*int(max(last, other)) <= 5*int(min(last, other)) }
	switch {
	case r.conn.endpoint.endsApart() && x.BurstBytes < closingEvents && bytes > x.BurstBytes:
		return true
	case r.otherFormat():
		return false // there a last chunk can look like any other
	case last >= leastDelta && (last >= leastFramedDelta || !r.conn.http2) && last <= maxDelta && before < 2000 && (before >= leastEvent || before >= leastPing && x.Gap > time.Second):
		return true
	}
	return last <= closingEvents && like(before) && like(tail[2])
}

// pinged says that the last record was a ping: tiny, and alone after a pause.
func (r *request) pinged() bool {
	x, tail := &r.sample.Exchange, r.tail()
	return len(tail) > 0 && tail[0] >= leastPing && tail[0] <= maxPing && x.Gap >= 200*time.Millisecond && x.BurstBytes < 2*maxPing
}

// otherFormat is true where the stream is known not to be of the Messages API.
func (r *request) otherFormat() bool {
	client := r.conn.process.Client
	return client != "" && client != retrycore.ClaudeCode || r.conn.Provider && r.conn.Host != "api.anthropic.com"
}

// mayBeReset says that the server's last word could be RST_STREAM, as no upload wants a window.
func (r *request) mayBeReset() bool {
	s, x := r.sample, &r.sample.Exchange
	records, _ := r.answer()
	return r.conn.http2 && records > 0 && x.Tail[0] == frameSize && s.In.Moved.Sub(x.Acked) > 2*s.RTT+20*time.Millisecond &&
		(x.Control.Before(x.Last) || s.In.Moved.Before(x.Control) || x.ControlSize != frameSize)
}

// mayBeCancelled says that the client's last word could be RST_STREAM.
func (r *request) mayBeCancelled() bool {
	const prompt = 50 * time.Millisecond
	s, x := r.sample, &r.sample.Exchange
	size := x.ControlSize
	if !r.conn.http2 || size != frameSize && size != frameSize+pingFrameSize {
		return false
	}
	if records, _ := r.answer(); records == 0 {
		return x.Control.Sub(latest(x.Sent, x.Acked)) > s.RTT+prompt
	}
	// Window updates come again and again, each right after data.
	update := x.Controls > 3 && size != frameSize+pingFrameSize && x.Control.Sub(x.Last).Abs() < prompt
	return !update && x.Control.After(x.First) && x.Last.Sub(x.Control) < 2*s.RTT+prompt
}

func (r *request) plainReading() reading {
	x := &r.sample.Exchange
	switch h := r.reply; {
	case x.Down == 0:
		return noReply
	case x.ChunkEnd, h != nil && h.Size > 0 && x.Down >= h.Size:
		return ended
	case h != nil && (h.Chunked || h.Size > 0):
		return midStream
	}
	return ambiguous
}

// adoptedReading judges a connection that has not begun a turn since it was adopted.
func (r *request) adoptedReading() reading {
	// A handshake with a long certificate chain stays below this.
	const handshakeBytes = 8 << 10
	s, x, tail := r.sample, &r.sample.Exchange, r.tail()
	switch {
	case len(tail) > 0 && (tail[0] == lastChunkSize || tail[0] == endStreamSize), x.ChunkEnd:
		return ended
	case x.Records > 0:
		if !s.Blind && (r.pinged() || r.unfinished(tail, x.Records, x.Down)) {
			return midStream
		}
	case s.Unacked > leastRequest:
		return noReply
	case s.In.Bytes == 0 && s.Out.Bytes > 0:
		return noReply
	case s.In.Bytes < handshakeBytes && s.Out.Bytes > 2*handshakeBytes && s.PastLast == 0 && s.Out.Moved.Sub(s.In.Moved) > -time.Millisecond && !s.Blind:
		return noReply
	case s.PastSegments >= 8 && s.In.Bytes < int64(s.PastSegments)*600 && !s.Out.Moved.After(s.In.Moved) && !r.otherFormat():
		// It has been a stream. Its last segment is a record, of TLS 1.3 or, 7 bytes longer, of 1.2.
		const framing, older = 5 + 17, 7
		switch size := int(s.PastLast) - framing; {
		case size == lastChunkSize, size == endStreamSize, size == lastChunkSize+older, size == endStreamSize+older:
			return ended
		case size >= leastFramedDelta+older && size <= maxDelta, size >= leastPing+older && size <= maxPing:
			return midStream
		}
	}
	return ambiguous
}

// expectation says whether the client is waiting on a connection.
type expectation uint8

const (
	nothing expectation = iota
	maybe
	something
)

// expects weighs the client's own files first, then the wire.
func (r *request) expects() expectation {
	p, reading := r.conn.process, r.reading()
	switch stage := r.stage(); {
	case stage == unused, reading == ended && stage == exchanging:
		return nothing
	case r.journaled() && r.attempt != nil && r.attempt.over() && !r.broke():
		return nothing
	case r.journaled() && r.attempt == nil && stage == exchanging:
		return nothing // telemetry, or a title
	case stage != exchanging, reading == noReply, reading == midStream, reading == streamReset:
		return something
	case r.head != nil && !r.head.Post:
		return nothing
	case r.leg != nil && r.leg.request.sample.Unread > maxChatter/2:
		return something // more of the answer lies in the proxy
	case r.journaled() && !r.broke(), p.OneRequest && (!p.Resends || !r.short()) && r.end != hungUp && r.end != reset && r.end != reused:
		return something
	}
	return maybe
}

// short says that the whole reply is no more than an error would be.
func (r *request) short() bool {
	records, bytes := r.answer()
	return bytes > 0 && (bytes < 900 || !r.sample.Blind && records <= 3 && bytes < 2500 && r.sample.Exchange.Bursts <= 2)
}
