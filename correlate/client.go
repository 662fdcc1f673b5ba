package correlate

import (
	"time"

	"streamwatch/correlate/event"
	"streamwatch/correlate/observe"
	"streamwatch/retrycore"
)

// This file says what a request looks like from the client's side: its banner,
// what the client will do next, and its timings.

// banner says whether the client must have shown that it is waiting.
func (r *request) banner() bool {
	records, _ := r.answer()
	if r.conn.process.Client == "" || records == 0 {
		return false // it shows only after the headers
	}
	pause := r.sample.Exchange.LongestGap
	if r.reading() != ended && (r.end == notOver && r.expects() == something || r.end > abandoned && r.outcome().Result != observe.Answered || r.broke()) {
		pause = max(pause, r.silence())
	}
	limit := r.behaviour().Banner
	return limit > 0 && pause >= limit
}

// failure describes the request's trouble to the retry core.
func (r *request) failure() retrycore.Failure {
	f := retrycore.Failure{Kind: retrycore.Silence, Silent: r.silence(), Status: r.status(), Hint: r.hint()}
	f.NonStreaming = r.attempt != nil && r.attempt.Fallback
	// Records do not tell thinking from text, so any content counts as the start of it.
	switch records, _ := r.answer(); {
	case records > 2:
		f.Stage = retrycore.MidThinking
	case records > 0:
		f.Stage = retrycore.Started
	}
	w := r.outer()
	switch _, alive := w.alive(); {
	case f.Status >= 400:
		f.Kind, f.Stage = retrycore.ErrorStatus, retrycore.Nothing
	case r.rejectedCertificate():
		f.Kind = retrycore.Certificate
	case r.end == unconnected || r.end == unresolved || r.end == refused:
		f.Kind = retrycore.Unreachable
	case r.broke():
		f.Kind = retrycore.Broken
	case w.dead() && w == r && r.uploaded():
		f.Path = retrycore.PathDead
	case alive:
		f.Path = retrycore.PathAlive
	}
	return f
}

// outlook says what a known client will do about the request, where that is certain enough.
func (c *Correlator) outlook(r *request) string {
	outcome, f := r.outcome(), r.failure()
	switch {
	case outcome.Result == observe.Failed && r.resend == nil:
		return "gave up"
	case r.conn.process.Client == "" || r.resend != nil || !r.stalled() || r.settled || !r.conn.process.exited.IsZero():
		return ""
	case outcome.RetryIn > 0:
		return retrycore.Decision{Action: retrycore.Retry, Delay: outcome.RetryIn}.Outlook()
	case outcome.Result != "" || r.end != notOver && f.Kind == retrycore.Silence || r.stage() == connecting && r.end == notOver:
		return ""
	}
	client, history := r.behaviour(), retrycore.Repeated(f, r.number)
	outlook := client.Predict(f, history).Outlook()
	if f.Stage == retrycore.MidThinking {
		f.Stage = retrycore.MidAnswer
		if later := client.Predict(f, history); !later.Resends() && later.Action != retrycore.Wait {
			outlook += ", or end the turn if text has begun"
		}
	}
	return outlook
}

// report emits the timings of a request that has run its course.
func (c *Correlator) report(r *request) {
	if r.reported || r.conn.Leg || r.stage() != exchanging && r.incident == nil {
		return
	}
	r.reported = true
	c.succeed(r)
	k, s, x := r.conn, r.sample, &r.sample.Exchange
	_, bytes := r.answer()
	if r.incident == nil && r.expects() != something && bytes > 0 && (!r.short() || r.outcome().Result == observe.Answered) {
		k.endpoint.answers = appendBounded(k.endpoint.answers, answer{c.now, k.PID, k.process.UID, r.conversation()}, maxRemembered)
	}
	if r.incident == nil && (r.journaled() && r.attempt == nil || k.Adopted && x.Start.IsZero() && r.attempt == nil) {
		return // telemetry, or a request that was over before it was seen
	}
	e := &event.Request{
		Connection: c.connID(k), Subject: c.subject(k), Source: "kernel", Start: c.wall(r.start),
		Sent: r.up(), Received: bytes, Retransmits: int(s.Retransmits - r.baseline.retransmits),
		Upload: event.In(between(latest(r.start, s.Established, s.Secured), x.Acked)), LongestGap: event.In(x.LongestGap), Banner: r.banner(),
	}
	if bytes > 0 {
		e.FirstByte = event.In(r.firstByte())
	}
	if k.used == 0 && !k.Adopted {
		e.Connect, e.Handshake = event.In(between(s.Opened, s.Established)), event.In(between(s.Hello, s.Secured))
	}
	if r.incident != nil {
		e.Incident = r.incident.ID
	}
	c.emit(event.TypeRequest, e)
}

// firstByte returns the time from the request's last byte to the first of the answer.
func (r *request) firstByte() time.Duration {
	x := &r.sample.Exchange
	records, _ := r.answer()
	if chatter := x.Records - records; chatter < len(x.Head) {
		return between(x.Sent, x.Start.Add(time.Duration(x.HeadMicros[chatter])*time.Microsecond))
	}
	return between(x.Sent, x.First)
}

// Streams returns the present state of the watched connections.
func (c *Correlator) Streams() []event.Stream {
	var streams []event.Stream
	for _, k := range c.sortedConns() {
		r := k.request
		if k.Leg || k.closed || r.end > abandoned {
			continue
		}
		s := event.Stream{Connection: c.connID(k), Subject: c.subject(k), Phase: c.phase(r), Sent: r.up(), Progress: c.wall(r.progress()), Attempt: r.number}
		_, s.Received = r.answer()
		if r.incident != nil && !r.settled {
			s.Incident = r.incident.ID
		}
		if k.process.Client != "" && s.Phase != event.Idle {
			client, f := r.behaviour(), r.failure()
			s.MaxAttempts = client.Attempts()
			if limit := client.Notices(f, retrycore.Repeated(f, r.number)); limit > 0 {
				s.GivesUp = s.Progress.Add(limit)
			}
		}
		streams = append(streams, s)
	}
	return streams
}

func (c *Correlator) phase(r *request) event.Phase {
	records, _ := r.answer()
	switch stage := r.stage(); {
	case r.end == notOver && r.incident != nil && !r.settled && r.stalled():
		return event.Stalled
	case r.end != notOver || r.expects() == nothing || r.expects() == maybe && r.silence() >= c.probeAfter():
		return event.Idle
	case stage == connecting:
		return event.Connecting
	case stage != exchanging:
		return event.Handshake
	case records > 0:
		return event.Streaming
	case !r.uploaded():
		return event.Uploading
	}
	return event.Waiting
}
