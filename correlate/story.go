package correlate

import (
	"slices"
	"time"

	"streamwatch/correlate/event"
	"streamwatch/correlate/observe"
)

const (
	// resendWindow is longer than any client's backoff, and than the hints that it accepts.
	resendWindow = 70 * time.Second
	// doubtWindow is how soon a request must come again to cast doubt on a reply that may have been whole.
	doubtWindow = 10 * time.Second
	// leastBackoff is shorter than any client's first delay.
	leastBackoff = 150 * time.Millisecond
	// reaction is how soon a client closes a connection because of what came on it.
	reaction = 300 * time.Millisecond
	// raceWindow is how closely a client tries one address after another.
	raceWindow = 350 * time.Millisecond
)

// kinship ties a request to the client's account of it, and to its other attempts.
type kinship struct {
	attempt *attempt
	// told is when the client last said something about it.
	told   time.Time
	number int
	story  string
	// previous is the attempt before it. suspect is an earlier request that it may be
	// a resend of, if its own reply bears that out.
	previous, suspect *request
	resend            *resend
	// aged says that the files would have told of it by now.
	aged bool
	// fellBack says that the wire shows it to be a resend without streaming.
	fellBack bool
	// placed says that the wire has been searched for an earlier attempt.
	placed bool
	// succeeded says that the attempt after it has run its course.
	succeeded bool
}

// resend says that a request was sent again.
type resend struct {
	at       time.Time
	number   int
	source   string
	fallback bool
	reported bool
}

const inferred = "inferred"

func (c *Correlator) resent(r *request, again *resend) {
	if r.resend == nil {
		r.resend, r.told = again, c.now
		c.update(r)
	}
}

// reportResend emits a retry as soon as it has an incident to point to.
func (c *Correlator) reportResend(r *request) {
	again := r.resend
	if again == nil || again.reported || r.incident == nil {
		return
	}
	if again.reported = true; r.outcome().Result == observe.Retrying {
		again.source = r.attempt.Source
	}
	c.emit(event.TypeRetry, &event.Retry{
		Attempt: again.number, Source: again.source, Incident: r.incident.ID, Story: r.incident.Story,
		Subject: c.subject(r.conn), Fallback: again.fallback, After: event.In(between(r.onset, again.at)),
	})
}

// storyOf gives one id to all attempts of a request, whichever of them is judged first.
func (c *Correlator) storyOf(r *request) string {
	if r.previous != nil {
		r.story = c.storyOf(r.previous)
	} else if r.story == "" {
		r.story = c.nextID("s")
	}
	return r.story
}

// superseded is true of a connect that gave way to one to another address of the same host.
// So is a request that the client wrote to a connection long closed, and at once to a new one.
func (r *request) superseded() bool {
	if r.end == hungUp && r.endedAt.Before(r.start) {
		return slices.ContainsFunc(r.conn.process.recent, func(other *request) bool {
			return other.serial > r.serial && other.conn.Host == r.conn.Host && other.start.Sub(r.start) < leastBackoff
		})
	}
	if r.stage() != connecting || r.lookup != nil {
		return false
	}
	until := r.start.Add(raceWindow)
	if r.end != notOver && r.endedAt.Sub(r.start) < time.Second {
		until = latest(until, r.endedAt.Add(raceWindow))
	}
	return slices.ContainsFunc(r.conn.process.recent, func(other *request) bool {
		k := other.conn
		near := other.start.After(r.start.Add(-raceWindow)) && other.start.Before(until)
		return near && k.Host == r.conn.Host && k.Peer.Addr() != r.conn.Peer.Addr() && other.lookup == nil &&
			(other.stage() != connecting || other.start.After(r.start))
	})
}

// status is the HTTP status of the reply, where the client or the wire gives it.
func (r *request) status() int {
	if r.reply != nil {
		return r.reply.Status
	}
	return r.outcome().Status
}

// gaveUp says that the client has ended a request that it still wanted.
func (r *request) gaveUp() bool {
	return r.resend != nil || r.outcome().Result == observe.Retrying || r.outcome().Result == observe.Failed
}
