package correlate

import (
	"slices"
	"time"

	"streamwatch/correlate/observe"
	"streamwatch/retrycore"
)

// update looks at a request in the light of all that is known: it asks for what
// is missing, gives or revises its verdict, and says when to look again.
func (c *Correlator) update(r *request) {
	c.unschedule(r)
	r.heldBack = false
	switch {
	case r.conn.Leg:
		c.updateLeg(r)
		return
	case r.lookup != nil && r.end == notOver && !c.followLookup(r):
		return
	}
	if r.awaitsFiles() {
		r.aged = c.ending || !r.conn.process.exited.IsZero() || c.reached(r, r.start.Add(filesLag))
	}
	if p := r.conn.process; len(p.attempts) > 0 && (r.attempt == nil || !r.attempt.pinned) {
		for _, other := range c.match(p) {
			c.wake(other, c.now.Add(time.Millisecond))
		}
	}
	if r.end == notOver && (r.gaveUp() || r.reading() == streamReset) {
		if r.conn.sampled.Before(r.told) {
			c.sample(r.conn) // the client's word came before the wire's
			c.holdBack(r, c.now.Add(time.Second))
			return
		}
		c.finishRequest(r, abandoned, c.now)
	}
	c.place(r)
	if r.end == notOver {
		c.updateLive(r)
	} else {
		c.updateOver(r)
	}
}

// sampleEvery keeps the cost of sampling level, whatever the number of connections.
func (c *Correlator) sampleEvery() time.Duration {
	return max(time.Second, time.Duration(len(c.conns))*500*time.Microsecond)
}

func (c *Correlator) updateLive(r *request) {
	expects, unread := r.expects(), !r.unreadSince.IsZero()
	quiet := latest(r.progress(), r.revived).Add(c.probeAfter())
	silent := !quiet.After(r.conn.sampled)
	if r.conn.sampled.Before(r.told) {
		c.sample(r.conn)
	}
	if silent && expects != nothing {
		c.examineSilence(r, expects)
	}
	if r.status() >= 500 && r.boxed() && !r.settled && !c.examineEnd(r) {
		return // a gateway's error may stand for what happened to its own connection
	}
	if silent && expects != nothing || unread || r.incident != nil || r.status() >= 300 || r.lumps > 1 {
		c.judge(r)
	}
	// A request that cannot leave this machine makes no edge, so it has to be looked for.
	walledIn := r.sample.Drops > 0 || r.conn.route.SourceGone || r.conn.route.Device == ""
	moving := !silent && (expects == maybe || r.stage() != exchanging)
	if expects == something || moving || unread || walledIn || r.awaitsFiles() {
		c.wake(r, c.now.Add(c.sampleEvery()))
		if !silent {
			c.wake(r, latest(quiet, c.now.Add(time.Millisecond)))
		}
		if r.suspect != nil || !r.placed && !r.journaled() && len(r.conn.process.awaited) > 0 {
			c.wake(r, c.now.Add(leastBackoff))
		}
		return
	}
	if r.stage() == exchanging && !r.asking() {
		c.report(r)
		if r.incident != nil && (!r.stalled() || expects == nothing) {
			c.settleWhenDue(r)
		}
	}
}

// awaitsFiles says that the client's files may yet tell of the request.
func (r *request) awaitsFiles() bool {
	return r.conn.process.Client == retrycore.ClaudeCode && r.attempt == nil && !r.aged
}

func (c *Correlator) updateOver(r *request) {
	if r.settled {
		c.conclude(r)
		return
	}
	if (r.end == unconnected || r.endedAt.Before(r.start)) && c.holdBack(r, latest(r.start, r.endedAt).Add(raceWindow)) {
		return // a client tries its next address, or a new connection, at once
	}
	if c.suspicious(r) && !c.examineEnd(r) {
		return
	}
	if c.judge(r); r.heldBack || r.awaitsFiles() || r.asking() || r.outer().asking() {
		return
	}
	c.report(r)
	c.settleWhenDue(r)
}

// releaseAfter releases the connection if it ended with this request.
func (c *Correlator) releaseAfter(r *request) {
	if k := r.conn; k.request == r && (k.closed || r.end > abandoned && r.frozen != midStream || !r.sample.Out.FIN.IsZero()) {
		c.release(k)
	}
}

// suspicious says that the end of a request is worth a test.
func (c *Correlator) suspicious(r *request) bool {
	switch {
	case r.partial || r.lookup != nil || r.superseded() || r.journaled() && r.attempt == nil:
		return false
	case r.gaveUp() || r.status() >= 500 || r.rejectedCertificate() || r.broke() && r.expects() != nothing:
		return !r.repeatsPreliminary()
	}
	return false
}

// settleWhenDue settles a request when nothing more can be learned of it.
func (c *Correlator) settleWhenDue(r *request) {
	p, outcome := r.conn.process, r.outcome()
	due := latest(r.endedAt, r.progress()).Add(resendWindow + outcome.RetryIn)
	switch {
	case r.succeeded || !p.exited.IsZero():
		due = c.now
	case r.resend != nil:
		due = r.resend.at.Add(resendWindow)
	case outcome.Result == observe.Failed || outcome.Result == observe.Cancelled:
		due = c.now
	case outcome.Result == observe.Answered, r.journaled() && r.attempt == nil:
		due = latest(r.told, r.endedAt).Add(filesLag)
	case !r.journaled() && !r.short() && !r.broke() && r.reading() == ended:
		due = latest(r.endedAt, r.progress()).Add(time.Second) // only a fallback would follow
	}
	if c.reached(r, due) {
		c.conclude(r)
	}
}

// conclude settles a request's incident, and lets go of the request if it is over.
func (c *Correlator) conclude(r *request) {
	p := r.conn.process
	p.awaited = slices.DeleteFunc(p.awaited, func(other *request) bool { return other == r })
	c.unschedule(r)
	c.report(r)
	c.settle(r)
	if r.end != notOver {
		c.releaseAfter(r)
	}
}
