package correlate

import (
	"slices"
	"time"

	"streamwatch/correlate/diagnose"
	"streamwatch/correlate/event"
	"streamwatch/correlate/observe"
	"streamwatch/correlate/verdict"
)

const (
	// resendWindow is longer than any client's backoff, and than the hints that it accepts.
	resendWindow = 70 * time.Second
	// leastBackoff is shorter than any client's first delay: Codex's is 180 ms.
	leastBackoff = 150 * time.Millisecond
	// raceWindow is how closely a client tries one address after another: 250 ms in RFC 8305, 300 ms in Go.
	raceWindow = 350 * time.Millisecond
)

// retryLink ties a request to its other attempts.
type retryLink struct {
	// number counts the attempts from 1, and story names them all.
	number int
	story  string
	// previous is the attempt before it. suspect is an earlier request that it may be
	// a resend of, if its own reply bears that out.
	previous, suspect *request
	// next is the attempt after it, if that still has it as its previous.
	next   *request
	resend *resend
	// doubted is when a request that may be its resend was last seen under way.
	doubted time.Time
	// placed says that the wire has been searched for an earlier attempt, and concluded
	// that it has run its course. succeeded says that the attempt after it has been reported, or has failed too.
	placed, concluded, succeeded bool
	// closing says that the client will tell no more of it.
	closing bool
}

// resend says that a request was sent again.
type resend struct {
	diagnose.Resend
	number   int
	source   string
	reported bool
}

func (c *Correlator) resent(r *request, again *resend) {
	if r.link.resend == nil {
		r.link.resend, r.account.heard = again, c.now
		r.conn.endpoint.learnResend(r)
		c.update(r)
	}
}

// reportResend emits a retry as soon as it has an incident to point to, and the one before it has been told.
func (c *Correlator) reportResend(r *request) {
	again, in := r.link.resend, r.judged.incident
	if again == nil || again.reported || in == nil {
		return
	}
	if before := r.link.previous; before != nil && c.awaitsVerdict(before) && c.holdBack(r, c.now.Add(leastBackoff)) {
		return
	}
	if again.reported = true; r.account.attempt != nil && r.outcome().Result == observe.Retrying {
		again.source = r.account.attempt.Source
	}
	c.emit(event.TypeRetry, &event.Retry{
		Attempt: again.number, Source: again.source, Incident: in.ID, Story: in.Story,
		Subject: c.subject(r), Fallback: again.Fallback, After: event.In(between(r.judged.onset, again.At)),
	})
}

// awaitsVerdict says that a request has none yet only because it is still being looked into.
func (c *Correlator) awaitsVerdict(r *request) bool {
	return r.judged.incident == nil && (r.timer.heldBack || c.testing(r))
}

// storyOf gives one id to all attempts of a request, whichever of them is judged first.
func (c *Correlator) storyOf(r *request) string {
	if r.link.previous != nil {
		r.link.story = c.storyOf(r.link.previous)
	} else if r.link.story == "" {
		r.link.story = c.nextID("s")
	}
	return r.link.story
}

// ranItsCourse draws the lessons of a request that has its answer or has failed. It
// returns false while it waits to see whether the request is one of a loop.
func (c *Correlator) ranItsCourse(r *request) bool {
	if r.link.concluded {
		return true
	}
	if !c.confirm(r) {
		return false
	}
	// A reply that has only paused may go on, and then tells more.
	r.link.concluded = r.Over() || r.expects != diagnose.Maybe || r.link.suspect == nil
	if r.link.concluded {
		r.conn.endpoint.learnAnswer(r, c.now)
	}
	return true
}

// doubtSuspects keeps the attempts that a live request may repeat from settling: only its end tells, and an answer can take minutes.
func (r *request) doubtSuspects(now time.Time) {
	if before := r.link.suspect; before != nil {
		before.link.doubted = now
		if first := before.link.suspect; first != nil {
			first.link.doubted = now
		}
	}
}

// follow lets the attempt before find the request.
func (r *request) follow() {
	if before := r.link.previous; before != nil {
		before.link.next = r
	}
}

// succeed tells the attempt before that it can settle.
func (c *Correlator) succeed(r *request) {
	if before := r.link.previous; before != nil && !before.link.succeeded {
		r.follow()
		before.link.succeeded = true
		if again := before.link.resend; again != nil {
			again.Answered = r.judged.incident == nil && !r.mayBeError() && r.Reply.Bytes > 0
			again.LeftAlike = r.standing().Verdict == verdict.GaveUpEarly && leftAlike(r, before)
		}
		c.update(before)
	}
}

// mayLoseRace holds a failure back until it shows whether the client tries its next
// address, or a new connection, at once.
func (c *Correlator) mayLoseRace(r *request) bool {
	failedAtOnce := r.End == observe.ConnectFailed || r.Over() && r.Ended.Before(r.Start)
	// A new connection may show only with its hello, a round trip after it began.
	return failedAtOnce && r.call == nil && c.holdBack(r, latest(r.Start, r.Ended).Add(raceWindow+r.Socket.RTT))
}

// lostRace is true of a connect that gave way to one to another address of the same host.
// So is a request that the client wrote to a connection long closed, and at once to a new one.
func (r *request) lostRace() bool {
	k := r.conn
	if r.End == observe.PeerClosed && r.Ended.Before(r.Start) {
		return slices.ContainsFunc(k.process.recent, func(other *request) bool {
			return other.serial > r.serial && other.conn.Host == k.Host && other.Start.Sub(r.Start) < leastBackoff
		})
	}
	if r.Stage != observe.Connecting || r.call != nil || !k.Peer.IsValid() {
		return false
	}
	until := r.Start.Add(raceWindow)
	if r.Over() && r.Ended.Sub(r.Start) < time.Second {
		until = latest(until, r.Ended.Add(raceWindow))
	}
	return slices.ContainsFunc(k.process.recent, func(other *request) bool {
		began := other.Start
		if other.flow.first && !other.Socket.Opened.IsZero() {
			began = other.Socket.Opened // its request may have come much later
		}
		near := began.After(r.Start.Add(-raceWindow)) && began.Before(until)
		switch {
		case !r.rivals(other):
			return false
		case r.unrouted() != other.unrouted():
			// An address that has no route says nothing of why the other failed.
			return r.unrouted() && (near || r.Start.Sub(other.Ended).Abs() < leastBackoff)
		}
		return near && (other.Stage != observe.Connecting || other.Start.After(r.Start))
	})
}

func (r *request) rivals(other *request) bool {
	return other.conn.Host == r.conn.Host && other.conn.Peer.Addr() != r.conn.Peer.Addr() && other.Lookup == nil
}

// unrouted is true of a connect that never left this machine.
func (r *request) unrouted() bool {
	return r.End == observe.ConnectFailed && r.call == nil && !r.conn.Local.IsValid()
}

// hurried is true of a connect that the client left for one to an address that has no route.
func (r *request) hurried() bool {
	return r.End == observe.ConnectFailed && slices.ContainsFunc(r.conn.process.recent, func(other *request) bool {
		return r.rivals(other) && other.unrouted() && other.Start.Sub(r.Ended).Abs() < leastBackoff
	})
}
