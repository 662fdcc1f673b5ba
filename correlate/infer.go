package correlate

import (
	"slices"
	"time"

	"streamwatch/correlate/diagnose"
	"streamwatch/correlate/observe"
	"streamwatch/correlate/reply"
	"streamwatch/retrycore"
)

// This file finds retries on the wire alone, for a client whose files do not tell of
// them. A resend has the size of the attempt before it, but so has the next request of
// many a loop: there must also be a sign that the attempt failed.

// doubtWindow is how soon a request must come again to cast doubt on a reply that may have been whole.
const doubtWindow = 10 * time.Second

func sameSize(a, b *request, slack int64) bool {
	if a.Socket.Blind || b.Socket.Blind {
		slack += reply.MaxChatter // the hello may be counted in
	}
	if b.flow.first {
		a, b = b, a
	}
	if !a.conn.HTTP2 && !b.conn.HTTP2 {
		return within(a.Up, b.Up, slack)
	}
	slack += 32 // a header that changes is not compressed
	return within(a.Up, b.Up, slack) || a.flow.first && !b.flow.first && a.Up > b.Up && a.Up-b.Up < reply.MaxHeaders
}

func within(a, b, slack int64) bool { return max(a, b)-min(a, b) <= slack }

// whole says that all of the request was seen to leave.
func (r *request) whole() bool {
	return r.Stage == observe.Exchanging && r.Uploaded && !r.Socket.Exchange.Start.IsZero()
}

// mayBeError says that the reply is no more than an error, or the few events before one.
func (r *request) mayBeError() bool {
	const fewEvents = 5
	return r.Reply.Short || r.Reply.Streamed && r.Reply.Records <= fewEvents
}

// pauseBefore returns the time from the end of an earlier request to the start of r.
func (r *request) pauseBefore(before *request) time.Duration {
	// A deserted stream's connection may be closed long after the resend.
	if !before.Over() || before.Deserted() || before.hungAt(r.Start) || before.End == observe.Finished || before.End == observe.Abandoned && !before.Reply.GivenUp {
		return r.Start.Sub(before.Progress)
	}
	return r.Start.Sub(before.Ended)
}

// hungAt says that an HTTP/2 stream had stalled and was still open at a time. Its client need not close it before it resends.
func (r *request) hungAt(at time.Time) bool {
	open := r.Reply.Open() && (!r.Over() || r.End == observe.ClientClosed && r.Ended.After(at))
	return r.conn.HTTP2 && open && r.judged.incident != nil
}

// tooLateFor says that r began longer after the client last waited for an earlier request than any
// backoff lasts. The wait itself does not count, as a timeout can be of any length.
func (r *request) tooLateFor(before *request) bool {
	switch {
	case before.Deserted():
		return r.Start.Sub(before.Reply.Unattended) > resendWindow
	case before.hungAt(r.Start):
		return false
	}
	return r.pauseBefore(before) > resendWindow
}

// place looks on the wire for the attempt that a request repeats, once its size is known.
func (c *Correlator) place(r *request) {
	p, x := r.conn.process, &r.Socket.Exchange
	if r.link.placed || r.link.previous != nil || r.logged() || r.awaitsFiles() {
		return
	}
	sent := r.whole() && x.Up > 0 && (!x.First.IsZero() || r.Silence() >= leastBackoff)
	if !sent && !r.Over() && r.judged.incident == nil {
		return
	}
	r.link.placed = true
	aside := func(r *request) bool { return r.lostRace() || r.preliminary() || r.SideCall() || r.Reply.Duplex }
	if aside(r) || r.Stage == observe.Unused && r.End != observe.ClientClosed {
		return
	}
	last := p.lastOfSameSize(r)
	p.loop.note(last, r)
	for _, before := range slices.Concat(p.awaited, p.recent) {
		taken := before.link.resend != nil || before.judged.settled
		if taken || before.serial >= r.serial || before.conn.Host != r.conn.Host || aside(before) {
			continue
		}
		switch sure, possible := c.repeats(r, before); {
		case sure:
			c.linkInferred(before, r, false)
			return
		case last != nil && last.serial > before.serial && !before.Reply.Open() && !before.Broke():
			// A retry comes before the next request of its size.
		case possible && (r.link.suspect == nil || before.serial > r.link.suspect.serial):
			r.link.suspect = before
		}
	}
}

// repeats says whether r can be another attempt of an earlier request.
func (c *Correlator) repeats(r, before *request) (sure, possible bool) {
	p, pause := r.conn.process, r.pauseBefore(before)
	if before.outcome().Result == observe.Retrying && pause > 0 && (r.Up >= before.Up-reply.MaxChatter || !r.whole()) {
		return true, true
	}
	// Codex adds what it had of the answer to the request.
	grown := p.Client == retrycore.Codex && r.Up > before.Up && r.Up < before.Up+before.Reply.Bytes+reply.MaxChatter
	fits := grown || sameSize(before, r, 64) || !before.whole() && before.Up <= r.Up || !r.whole() && r.Up <= before.Up
	if pause < -leastBackoff/4 || r.tooLateFor(before) || !fits || before.flow.partial {
		return false, false
	}
	idle := !before.Over() || before.End == observe.Finished
	// curl sends its reset of a flowing stream only with the resend, which hides the pause.
	backedOff := pause >= leastBackoff || before.Reply.State == reply.Cancelled && before.Reply.Streamed
	switch {
	case before.isKnownFailure(pause), p.OneRequest && p.Resends && before.whole() && backedOff:
		return true, true
	case before.Stage == observe.Unused && r.Stage == observe.Exchanging:
		return false, false // the client accepts the certificate, so that was a spare connection
	case !before.whole() || !r.whole():
		return false, before.End == observe.ClientClosed && before.Stage != observe.Connecting
	case before.Reply.State == reply.Cancelled:
		return false, r.Start.Sub(before.Reply.CancelledAt) < doubtWindow
	case pause < leastBackoff && idle:
		return false, r.Up != before.Up && r.behaviour().NonStreaming
	case before.mayBeError() && !before.Reply.Open():
		return false, sameSize(before, r, 8) || r.behaviour().NonStreaming
	}
	return false, !idle && pause < doubtWindow && before.Reply.State != reply.Ended
}

// isKnownFailure says that the request has failed, whatever follows it after that pause.
func (r *request) isKnownFailure(pause time.Duration) bool {
	// On HTTP/2 a client can give a stream up and keep its connection.
	givenUp := r.Over() && r.End != observe.Finished || r.conn.HTTP2 && r.Reply.State != reply.Ended && !r.conn.framing.Multiplexed
	status := r.outcome().Status
	if r.Response != nil {
		status = r.Response.Status
	}
	switch {
	case r.judged.incident != nil && (r.stalled() && givenUp && !r.judged.void || status >= 400):
		return true
	case r.Broke():
		return r.expects == diagnose.Something || r.link.previous != nil && pause < doubtWindow
	}
	return !r.Over() && r.tests.Dead()
}

// confirm links a request that has run its course to its suspect, if the two replies differ
// as a failure and a resend do. It returns false while the next request could refute that.
func (c *Correlator) confirm(r *request) bool {
	before := r.link.suspect
	if before == nil || before.link.resend != nil || before.judged.settled {
		return true
	}
	pause := r.Start.Sub(before.Progress)
	left := before.End == observe.ClientClosed && before.Reply.Open() || before.Reply.GivenUp
	switch {
	case c.stalledUnseen(before, r), c.brokeUnseen(before, r), r.backsOffAfterCloses():
	case left || before.Reply.State == reply.Cancelled && !before.Reply.Short:
		// A user who cancels and asks again is no retry, and a timer is.
		if !leftAlike(r, before) && !before.rejectedAlike(r) {
			return true
		}
	case pause < leastBackoff && !before.Broke():
		if r.isFallbackOf(before) {
			c.linkInferred(before, r, true)
		}
		return true
	case !before.whole() || !r.whole():
		if r.judged.incident == nil && before.link.previous == nil && r.Reply.Bytes <= before.Reply.Bytes {
			return true
		}
	case !before.mayBeError() || !r.answersErrorOf(before, pause):
		if r.judged.incident == nil || !r.stalled() || r.conn.process.loop.seen() {
			return true
		}
	case !c.ending && !r.conn.process.loop.over && r.judged.incident == nil && c.holdBack(r, r.Progress.Add(2*pause+time.Second)):
		return false
	}
	c.linkInferred(before, r, false)
	return true
}

// rejectedAlike says that the client left both before it had sent a request, as when it refuses a certificate.
func (r *request) rejectedAlike(again *request) bool {
	return r.Stage != observe.Exchanging && (again.judged.incident != nil || again.Reply.Bytes > 0)
}

// endsUnlike says that r is a whole stream, and that the reply before it lacks its end.
func (r *request) endsUnlike(before *request) bool {
	if r.Reply.State == reply.Ended {
		return before.Reply.State != reply.Ended
	}
	longer := r.Reply.Bytes > before.Reply.Bytes+2*reply.Padding && r.Reply.Records > before.Reply.Records
	return r.Reply.Streamed && longer && !within(int64(r.Reply.LastRecord), int64(before.Reply.LastRecord), reply.Padding)
}

// stalledUnseen fits a reply that was not known to be unfinished, and that the client
// left after a stall's length to ask again.
func (c *Correlator) stalledUnseen(before, r *request) bool {
	left := before.End == observe.ClientClosed || before.End == observe.Unseen || before.Reply.State == reply.Cancelled || before.Reply.GivenUp
	waited := before.Silence() >= c.StallAfter && !before.Reply.Unheeded && r.pauseBefore(before) < doubtWindow
	again := r.judged.incident != nil && r.stalled() || leftAlike(r, before) && r.Reply.Open()
	marked := r.Reply.State == reply.Ended
	return left && waited && before.whole() && (r.endsUnlike(before) && (marked || !before.Reply.Expired) || again)
}

// brokeUnseen fits a reply that was not known to be unfinished when the server closed.
// A server that closes after every answer does so after the next too.
func (c *Correlator) brokeUnseen(before, r *request) bool {
	if !before.Broke() || before.Reply.Unheeded {
		return false
	}
	idled := before.Silence() >= diagnose.LeastTimer && !before.Socket.In.Alert.IsZero() && r.Reply.State != reply.Ended
	return r.judged.incident != nil && r.stalled() || !r.Broke() && !idled && r.endsUnlike(before) && (before.Reply.Streamed || !before.Reply.Short || before.Socket.In.Alert.IsZero())
}

// isFallbackOf fits the same request but for one word, and an answer in one piece.
func (r *request) isFallbackOf(before *request) bool {
	return r.behaviour().NonStreaming && before.Reply.Streamed && r.Reply.Records > 0 && !r.Reply.Streamed && r.Up <= before.Up
}

// answersErrorOf says that the reply before was an error, to judge by what the same request got after a pause.
func (r *request) answersErrorOf(before *request, pause time.Duration) bool {
	was, is := &before.Reply, &r.Reply
	switch loop := &r.conn.process.loop; {
	case pause < leastBackoff || r.conn.framing.Multiplexed:
		return false
	case loop.seen():
		return loop.isBrokenBy(before, pause)
	}
	if was.Streamed {
		// An error event ends a stream early, and not as the answer's own last event does.
		return is.Streamed && is.Records >= 2*was.Records && pause < doubtWindow/2 && !within(int64(is.LastRecord), int64(was.LastRecord), reply.Padding)
	}
	// Another status makes another head. And an error comes before a model could have answered.
	sameHead := was.Records > 1 && is.Records > 1 && within(int64(was.FirstRecord), int64(is.FirstRecord), 1)
	sooner := is.Wait > 3*was.Wait+100*time.Millisecond
	if first := before.link.suspect; first != nil && first.Reply.Short && sameReply(before, first) {
		sameHead = false // two alike and then a stream: HTTP/2 compresses any head to about one size
	}
	return r.backsOff() || is.Bytes > was.Bytes && !sameHead && (is.Streamed || sooner)
}

// backsOff is true of a third short reply like the two before it, after a pause that has grown as a backoff does.
func (r *request) backsOff() bool {
	before := r.link.suspect
	first := before.link.suspect
	if !r.Reply.Short || !sameReply(r, before) {
		return false
	}
	if first == nil {
		return before.link.previous != nil
	}
	earlier, later := between(first.Progress, before.Start), between(before.Progress, r.Start)
	begins := first.link.suspect == nil || between(first.link.suspect.Progress, first.Start) < leastBackoff
	return begins && first.Reply.Short && growsLikeBackoff(earlier, later)
}

// growsLikeBackoff fits the first two delays of a client that doubles them, with jitter.
func growsLikeBackoff(earlier, later time.Duration) bool {
	return earlier < 1500*time.Millisecond && 10*later > 14*earlier && later < 3*earlier
}

// backsOffAfterCloses is true of a third request whose times follow the server's closes of the
// two before it. A program that had its answers would not have noticed those.
func (r *request) backsOffAfterCloses() bool {
	before := r.link.suspect
	first := before.link.suspect
	if first == nil || first.link.suspect != nil || r.conn.process.loop.seen() {
		return false
	}
	cut := func(r *request) bool { return r.EndedByPeer() && r.Reply.State == reply.Unsure && !r.Reply.Unheeded }
	earlier, later := between(first.Ended, before.Start), between(before.Ended, r.Start)
	return cut(first) && cut(before) && earlier >= leastBackoff && growsLikeBackoff(earlier, later)
}

// sameReply says that two replies are alike in size, as two errors are. HTTP/2 compresses
// a head only when it is repeated.
func sameReply(a, b *request) bool {
	x, y := &a.Reply, &b.Reply
	switch {
	case !a.conn.HTTP2 || a.flow.first == b.flow.first:
		return within(x.Bytes, y.Bytes, 8)
	case x.Records > 1 && y.Records > 1:
		return within(int64(x.LastRecord), int64(y.LastRecord), 8)
	}
	return within(x.Bytes, y.Bytes, reply.MaxChatter)
}

// leftAt returns when the client left a request, and how much sooner it may have been.
func (r *request) leftAt() (at time.Time, blur time.Duration) {
	switch {
	case r.Reply.State == reply.Cancelled:
		return r.Reply.CancelledAt, 0
	case r.Deserted():
		return r.Reply.Unattended, leastSampling
	}
	return r.Ended, 0
}

// leftAlike says that the client has left two requests after the same time, as only a timer does.
func leftAlike(r, other *request) bool {
	const leastTimeout = 900 * time.Millisecond
	// A client that had stopped reading after an error was not waiting, whenever it left.
	rejected := other.Reply.Short && other.Reply.Unheeded
	if rejected || other.EndedByPeer() && other.Reply.State != reply.Cancelled {
		return false
	}
	waiting := r.Reply.Open() || r.expects == diagnose.Something
	if r.Reply.State != reply.Cancelled && !r.Deserted() && (!r.LeftByClient() || !waiting) {
		return false
	}
	left, blur := r.leftAt()
	otherLeft, otherBlur := other.leftAt()
	same := func(a, b time.Duration) bool {
		return a > leastTimeout && (a-b).Abs() < 100*time.Millisecond+a/50+max(blur, otherBlur)
	}
	return same(between(r.Start, left), between(other.Start, otherLeft)) || same(between(r.Progress, left), between(other.Progress, otherLeft)) ||
		same(r.untilReset(), other.untilReset())
}

// untilReset returns how long an HTTP/2 request ran until a frame that could be the client's reset of it, or 0.
// A busy server sends a few more events after that.
func (r *request) untilReset() time.Duration {
	const busy = 250 * time.Millisecond
	if cancel := r.Socket.Exchange.Cancel; r.conn.HTTP2 && r.Reply.Moved.Sub(cancel) < busy {
		return between(r.Start, cancel)
	}
	return 0
}

// linkInferred makes r the next attempt of before, and bears out the suspicion that before had.
func (c *Correlator) linkInferred(before, r *request, fallback bool) {
	first := before.link.suspect
	if first != nil && first.link.resend == nil && !first.judged.settled && before.link.previous == nil && before.failedLike(first) {
		c.linkInferred(first, before, false)
	}
	r.link.previous, r.link.suspect, r.link.number = before, nil, before.link.number+1
	c.refresh(r)
	c.resent(before, &resend{Resend: diagnose.Resend{At: r.Start, Fallback: fallback, Inferred: true}, number: r.link.number, source: "inferred"})
}

// failedLike says that an attempt which is known to have failed ended as its suspect did.
func (r *request) failedLike(suspect *request) bool {
	if suspect.mayBeError() && (!suspect.Over() || suspect.End == observe.Finished) {
		pause := r.Start.Sub(suspect.Progress)
		loop := &r.conn.process.loop
		return pause >= leastBackoff && (!loop.seen() || loop.isBrokenBy(suspect, pause))
	}
	return true
}
