package correlate

import (
	"slices"
	"time"

	"streamwatch/correlate/observe"
	"streamwatch/retrycore"
)

// This file finds retries on the wire alone, for a client whose files do not tell of them.

func sameSize(a, b *request, slack int64) bool {
	if a.sample.Blind || b.sample.Blind {
		slack += maxChatter // the hello may be counted in
	}
	if a.conn.http2 || b.conn.http2 {
		slack += 250 + min(a.up()/40, 2000) // the preface, and headers that are compressed the second time
	}
	return max(a.up()-b.up(), b.up()-a.up()) <= slack
}

// place looks on the wire for the attempt that a request repeats, once its size is known.
func (c *Correlator) place(r *request) {
	p, x := r.conn.process, &r.sample.Exchange
	if r.placed || r.journaled() || r.previous != nil {
		return
	}
	sent := r.stage() == exchanging && x.Up > 0 && r.uploaded() && (!x.First.IsZero() || r.silence() >= leastBackoff)
	if !sent && r.end == notOver && r.incident == nil {
		return
	}
	if r.awaitsFiles() {
		r.heldBack = true
		return
	}
	r.placed = true
	if r.superseded() || r.preliminary() || r.stage() == unused && r.end != left || r.head != nil && !r.head.Post {
		return
	}
	for _, before := range slices.Concat(p.awaited, r.conn.process.recent) {
		taken := before.resend != nil || before.settled
		if taken || before.serial >= r.serial || before.conn.Host != r.conn.Host || before.superseded() || before.preliminary() {
			continue
		}
		switch sure, possible := c.repeats(r, before); {
		case sure:
			c.link(before, r)
			return
		case possible && (r.suspect == nil || before.serial > r.suspect.serial):
			r.suspect = before
		}
	}
}

// repeats says whether r can be another attempt of an earlier request.
func (c *Correlator) repeats(r, before *request) (sure, possible bool) {
	over := before.endedAt
	if before.end == notOver || before.end == reused || before.end == abandoned {
		over = before.progress()
	}
	whole := func(r *request) bool {
		return r.stage() == exchanging && r.uploaded() && !r.sample.Exchange.Start.IsZero()
	}
	delay := r.start.Sub(over)
	fits := sameSize(before, r, 64) || !whole(before) && before.up() <= r.up() || !whole(r) && r.up() <= before.up()
	if before.outcome().Result == observe.Retrying && delay > 0 && (r.up() >= before.up()-maxChatter || !whole(r)) {
		return true, true
	}
	// Codex adds what it had of the answer to the request.
	_, came := before.answer()
	fits = fits || r.conn.process.Client == retrycore.Codex && r.up() > before.up() && r.up() < before.up()+came+maxChatter
	if delay < -leastBackoff/4 || delay > resendWindow || !fits || before.partial {
		return false, false
	}
	idle := before.end == notOver || before.end == reused
	// On HTTP/2 a client can give a stream up and keep its connection.
	givenUp := !idle || before.conn.http2 && before.reading() != ended
	broken := before.broke() && (before.expects() == something || before.previous != nil && delay < doubtWindow)
	switch {
	case before.incident != nil && (before.stalled() && givenUp || before.status() >= 400), broken, before.end != notOver && before.dead():
		return true, true
	case !whole(before) || !whole(r):
		return false, before.end == left && before.stage() != connecting
	case before.reading() == cancelled:
		return false, r.start.Sub(before.sample.Exchange.Control) < doubtWindow
	case before.short() && before.reading() != midStream:
		return false, delay >= leastBackoff && sameSize(before, r, 8) || delay < leastBackoff && !sameSize(before, r, 0)
	case idle:
		return false, delay < leastBackoff && r.up() != before.up()
	}
	return false, delay < doubtWindow && before.reading() != ended
}

// confirm links a request that has run its course to its suspect, if the two replies
// differ as a failure and a resend do. The same request twice is otherwise no news.
func (c *Correlator) confirm(r *request) {
	before := r.suspect
	if before == nil || before.resend != nil || before.settled {
		return
	}
	records, bytes := r.answer()
	recordsBefore, bytesBefore := before.answer()
	delay := between(before.progress(), r.start)
	idle := before.end == notOver || before.end == reused || before.end == left && before.reading() == ended
	closed := before.end == left && before.expects() == something
	cancelledEarly := before.reading() == cancelled && !before.broke() && between(before.progress(), before.sample.Exchange.Control) < c.StallAfter
	switch {
	case (closed || cancelledEarly) && !before.short():
		// A user who cancels and asks again is no retry, and a timer is.
		if !r.leftLike(before) {
			return
		}
	case idle && delay < leastBackoff:
		// The fallback: the same request but for one word, and an answer in one piece.
		if recordsBefore < 4 || records > 3 || records == 0 || r.up() > before.up() {
			return
		}
		r.fellBack = true
	case before.short() && (before.reading() != cancelled || delay < c.StallAfter):
		const maxError = 450
		streamed := records >= 4 && bytes > bytesBefore+closingEvents
		if !streamed && (bytesBefore > maxError || bytes < bytesBefore+150) && !r.backsOff() && (r.incident == nil || !r.stalled()) {
			return
		}
	default:
		if r.incident == nil && before.previous == nil && (bytes <= bytesBefore+closingEvents/2 || sameEnd(before, r)) {
			return
		}
	}
	c.link(before, r)
}

func sameEnd(a, b *request) bool {
	x, y := a.tail(), b.tail()
	return len(x) > 0 && len(y) > 0 && !a.sample.Blind && max(x[0], y[0])-min(x[0], y[0]) <= 8
}

// backsOff is true of a third short reply like the two before it, after a delay that has grown.
func (r *request) backsOff() bool {
	before := r.suspect
	first := before.suspect
	if first == nil {
		return before.previous != nil && r.short()
	}
	earlier, later := between(first.progress(), before.start), between(before.progress(), r.start)
	return r.short() && first.short() && earlier < 1500*time.Millisecond && 10*later > 14*earlier && later < 3*earlier
}

// leftLike says that the client has left two requests after the same time, as only a timer does.
func (r *request) leftLike(other *request) bool {
	const leastTimeout = 900 * time.Millisecond
	leftAt := func(r *request) time.Time {
		if r.reading() == cancelled {
			return r.sample.Exchange.Control
		}
		return r.endedAt
	}
	if r.reading() != cancelled && (r.end != left || r.expects() != something) {
		return false
	}
	same := func(a, b time.Duration) bool { return a > leastTimeout && (a-b).Abs() < 100*time.Millisecond+a/50 }
	return same(between(r.start, leftAt(r)), between(other.start, leftAt(other))) ||
		same(between(r.progress(), leftAt(r)), between(other.progress(), leftAt(other)))
}

// link makes r the next attempt of before, and bears out the suspicion that before had.
func (c *Correlator) link(before, r *request) {
	if first := before.suspect; first != nil && first.resend == nil && !first.settled && before.previous == nil {
		c.link(first, before)
	}
	r.previous, r.suspect, r.number = before, nil, before.number+1
	c.refresh(r)
	c.resent(before, &resend{at: r.start, number: r.number, source: inferred, fallback: r.fellBack})
}
