package reply

import (
	"slices"
	"time"
)

// This file compares a stream's last record with its earlier ones. It matters only
// where a server may have merged the end's mark into the closing events. The ratios
// come from 1,759 recorded streams of the four formats, plain and gzipped.

// bulk is less than any size into which servers cut a body that they hold whole.
const bulk = 1000

// oneGo is the longest that a server takes to write what it already holds.
const oneGo = 2 * time.Millisecond

// streamed says that the records were written one by one. A server that holds a
// whole body sends its head, and then small records only at the end.
func (r records) streamed() bool {
	// Three or four records can be a ticket, a head and a body that were written in one go.
	const few = 5
	written := r.count
	if r.marked() {
		written--
	}
	if written < 3 || written < few && (len(r.head) < 2 || r.spread < oneGo) {
		return false
	}
	// Window updates can fill all of the head that the kernel keeps.
	if len(r.head) < 2 {
		return len(r.tail) > 2 && min(r.tail[1], r.tail[2]) > pingFrame && r.bytes/int64(written) < bulk
	}
	small := func(size uint16) bool { return size < bulk }
	return slices.ContainsFunc(r.head[1:min(len(r.head), written-1)], small) || written > len(r.head) && r.bytes/int64(written) < bulk
}

// begun is streamed, or a head that was sent well ahead of one first event.
func (r records) begun() bool {
	const ahead = 5 * time.Millisecond
	return r.streamed() || r.count == 2 && r.spread >= ahead
}

// events returns the known sizes before the last, oldest first. It leaves out the
// head and the opening event, which are unlike the rest in every format.
func (r records) events() []uint16 {
	const opening = 2
	if len(r.tail) == 0 {
		return nil
	}
	inTail := min(len(r.tail), max(0, r.count-opening))
	events := slices.Clone(r.head[min(opening, len(r.head)):max(min(opening, len(r.head)), min(len(r.head), r.count-inTail))])
	for i := inTail - 1; i > 0; i-- {
		events = append(events, r.tail[i])
	}
	return events
}

// likeTheOthers says that the last record is one of a run of like events. Of the
// recorded streams, with their ends merged, about one in a hundred closes so.
func (r records) likeTheOthers() bool {
	events, last := r.events(), int(r.last())
	if len(events) < 2 {
		return false
	}
	// A larger record before it may be the summary, unless it is two of them in one frame.
	if before := int(events[len(events)-1]); 10*before > 13*last && before != 2*last-emptyFrame {
		return false
	}
	alike, larger := 0, false
	for _, size := range events {
		if difference := int(size) - last; max(difference, -difference) <= max(3, last/12) {
			alike, larger = alike+1, larger || difference >= 0
		}
	}
	return alike >= 2 && larger
}

// standsOut says that the last record is unlike all that a stream of some length has sent:
// larger, as the closing events together are, or much smaller, as a terminator is.
func (r records) standsOut() bool {
	const enough, slack = 3, 5
	events, last := r.events(), int(r.last())
	if len(events) < enough {
		return len(events) == enough-1 && last > 4*int(slices.Max(events))
	}
	least, most := int(slices.Min(events)), int(slices.Max(events))
	terminator := r.followsSummary() && r.tail[0] < r.tail[2] && 2*last < int(r.tail[1])
	return last > most+max(slack, (most-least)/2) || 3*last < 2*least || terminator
}

// followsSummary fits a terminator after an event with the stop reason and the
// usage, which is larger than the events before it and after it.
func (r records) followsSummary() bool {
	if r.count < 5 || len(r.tail) < 3 {
		return false
	}
	last, summary, event := int(r.tail[0]), int(r.tail[1]), int(r.tail[2])
	return last < summary && 2*summary > 3*event
}

// looksClosed says that the last record could be the end of an answer.
func (r records) looksClosed() bool { return r.standsOut() || r.followsSummary() }

// mayBeTrailer says that the last record has the size of gzip's end with HTTP's mark, and that an event shortly
// before it could hold the stop reason, whose words are new to the stream. Compressed events can have that size too.
func (r records) mayBeTrailer(http2 bool) bool {
	// After its last flush gzip has an empty block left to write, and a checksum and length of 8 bytes
	// (RFC 1951 and 1952). zlib's block takes 2 bytes, and Go's 5.
	const checksum, chunkFraming = 8, 1 + 2*lineBreak
	fits := func(block uint16) bool {
		framing := r.last() - block - checksum
		return http2 && (framing == emptyFrame || framing == 2*emptyFrame) || !http2 && framing == chunkFraming+lastChunk
	}
	return (fits(2) || fits(5)) && 2*slices.Max(r.tail) > 3*r.last()
}
