package correlate

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"streamwatch/correlate/event"
	"streamwatch/correlate/observe"
	"streamwatch/correlate/verdict"
	"streamwatch/internal/view/text"
)

// judge gives or revises the verdict on a request.
func (c *Correlator) judge(r *request) {
	if r.settled {
		return
	}
	j := c.rule(r)
	switch {
	case j == nil:
		c.refresh(r)
	case !c.accountable(r, j):
	case r.incident != nil && milder(j, r):
		c.refresh(r)
	default:
		c.raise(r, j)
		c.cutDead(r, r.outer())
	}
	c.reportResend(r)
}

// milder says that a judgement only lacks what the request's incident has shown already.
func milder(j *judgement, r *request) bool {
	was := r.incident.Verdict()
	harmless := func(v *verdict.Verdict) bool { return v == verdict.Thinking || v == verdict.Unknown }
	// A test that ends after the request may meet a network that has been mended.
	late := r.end == left && r.incident.Certainty == verdict.Proven && j.certainty != verdict.Proven && r.stalled()
	return harmless(j.verdict) && !harmless(was) && !j.acquits || late
}

func (c *Correlator) raise(r *request, j *judgement) {
	old := r.incident
	in := &event.Incident{State: event.Open, Source: "kernel", Connection: c.connID(r.conn)}
	if old == nil {
		in.ID = c.nextID("i")
		c.open[r] = struct{}{}
	} else {
		in.ID = old.ID
	}
	if !j.despiteAnswer || r.failedOnWire() || old == nil {
		r.onset, r.recovered = r.progress(), time.Time{}
	}
	if j.despiteAnswer && r.end == notOver && r.silence() < c.probeAfter() && r.pause >= c.probeAfter() && old == nil {
		r.onset, r.recovered = r.progress().Add(-r.pause), r.progress()
	}
	if wait := r.wait(); r.short() && wait >= c.probeAfter() && r.silence() < wait {
		r.onset = r.sample.Exchange.Sent // the time until a late error is lost too
	}
	w := r.outer()
	in.Party, in.Cause, in.Certainty = j.verdict.Party, j.verdict.Cause, j.certainty
	in.Evidence, in.RuledOut = c.repetition(r, j), j.ruledOut
	in.Advice = cmp.Or(j.advice, j.verdict.Advice)
	in.Subject, in.Peer, in.Local = c.subject(r.conn), w.conn.Peer, w.conn.Local
	in.Symptom, in.Onset = r.symptom(), c.wall(r.onset)
	in.Path = path(r, w, j)
	r.incident = in
	c.bringUpToDate(r)
	if old == nil || isNews(old, in) {
		c.publish(r)
	}
	if old == nil && j.verdict != verdict.Thinking {
		c.succeed(r)
	}
}

// publish emits a revision of the incident, with the parts that are not kept between two.
func (c *Correlator) publish(r *request) {
	in, w := *r.incident, r.outer()
	in.Outlook, in.Timeline, in.Packets = c.outlook(r), c.timeline(r, w), c.packets(w)
	c.emit(event.TypeIncident, &in)
}

func (r *request) failedOnWire() bool { return r.end != notOver && r.end != reused }

// isNews is false if only the times in an incident have grown.
func isNews(a, b *event.Incident) bool {
	return a.Verdict() != b.Verdict() || a.Certainty != b.Certainty || len(a.Evidence) != len(b.Evidence) ||
		len(a.Path) != len(b.Path) || a.Banner != b.Banner || a.Story != b.Story || a.Attempt != b.Attempt || a.Status != b.Status
}

// refresh revises an incident whose verdict stands.
func (c *Correlator) refresh(r *request) {
	if r.incident == nil || r.settled {
		return
	}
	old := *r.incident
	if c.bringUpToDate(r); isNews(&old, r.incident) {
		c.publish(r)
	}
}

func (c *Correlator) bringUpToDate(r *request) {
	in, outcome := r.incident, r.outcome()
	until := c.now
	switch {
	case r.resend != nil:
		until = r.resend.at
	case !r.stalled():
		until = r.recovered
	case r.end != notOver:
		until = r.endedAt
	}
	_, in.Received = r.answer()
	in.Story = c.storyOf(r)
	in.Attempt, in.Status, in.RequestID = r.number, r.status(), outcome.RequestID
	if h := r.reply; h != nil {
		in.RequestID, in.RayID = cmp.Or(h.RequestID, in.RequestID), h.RayID
	}
	in.Lost, in.Banner = event.In(between(r.onset, until)), r.banner()
}

// succeed tells the attempt before that this one has run its course, so that it can settle.
func (c *Correlator) succeed(r *request) {
	c.confirm(r)
	if before := r.previous; before != nil && !before.succeeded {
		before.succeeded = true
		c.update(before)
	}
}

func (c *Correlator) settle(r *request) {
	if r.settled || r.incident == nil && r.end == notOver {
		return
	}
	if r.incident == nil {
		r.settled = r.attempt == nil || r.gaveUp() // the client may yet say that it failed
		return
	}
	c.bringUpToDate(r)
	in := r.incident
	in.State = event.Settled
	if !r.stalled() {
		in.Evidence = append(slices.Clip(in.Evidence), "the answer went on after "+text.Duration(between(r.onset, r.recovered)))
	}
	r.settled = true
	delete(c.open, r)
	c.publish(r)
	in.Path, r.echoes = nil, nil

	e := r.conn.endpoint
	e.faults = appendBounded(e.faults, fault{r.start, in.UID, in.Verdict(), in.Story, r.idleBefore}, maxRemembered)
	// Only the latest few attempts are ever compared, and a patient client makes hundreds.
	for before, n := r, 0; before != nil; before, n = before.previous, n+1 {
		if n == maxRemembered {
			before.previous = nil
		}
	}
}

// repetition adds what the user's earlier incidents with the same endpoint show.
func (c *Correlator) repetition(r *request, j *judgement) []string {
	inRow := 1
	for before := r.previous; before != nil && before.incident != nil && before.incident.Verdict() == j.verdict; before = before.previous {
		inRow++
	}
	stories, least := map[string]bool{}, r.idleBefore
	for _, f := range r.conn.endpoint.faults {
		if f.verdict == j.verdict && f.uid == r.conn.process.UID && f.story != c.storyOf(r) && f.at.Before(r.start) && r.start.Sub(f.at) < 24*time.Hour {
			stories[f.story], least = true, min(least, f.idle)
		}
	}
	switch {
	case j.verdict == verdict.Thinking:
	case inRow > 1 && inRow == r.number:
		j.because("all %d attempts have met this, so it is no blip", inRow)
	case len(stories) > 0 && j.verdict == verdict.FlowDropped && least > time.Second:
		j.because("%d requests have met this within a day, each after at least %s idle", len(stories)+1, text.Duration(least))
	case len(stories) > 0:
		j.because("%d requests have met this within a day", len(stories)+1)
	}
	return j.evidence
}

func (r *request) symptom() string {
	_, bytes := r.answer()
	var what string
	switch stage := r.stage(); {
	case r.end == unresolved:
		return "name not found"
	case r.sample == unsampled:
		return "attempt failed"
	case r.status() >= 400:
		return fmt.Sprintf("status %d", r.status())
	case stage == connecting:
		what = "no connection"
	case stage == tunnelling:
		what = "no tunnel"
	case stage != exchanging:
		what = "TLS handshake stopped"
	case !r.uploaded() && bytes == 0:
		what = "upload stopped after " + text.Bytes(max(0, r.up()-int64(r.sample.Unacked)))
	case r.conn.Adopted && r.exchange == 0 && bytes == 0:
		what = "stalled before streamwatch started"
	case bytes == 0:
		what = "no answer to a request of " + text.Bytes(r.up())
	case r.reading() == ended || r.end == reused || r.end == abandoned:
		return "reply of " + text.Bytes(bytes)
	default:
		what = "answer stopped after " + text.Bytes(bytes)
	}
	if silence := r.silence(); silence >= time.Second {
		what += ", silent " + text.Duration(silence)
	}
	if r.broke() && r.end != unconnected {
		what += ", " + endingWords[r.end]
	}
	return what
}

func (c *Correlator) packets(w *request) []observe.Packet {
	s := w.sample
	all := slices.Concat([]observe.Packet{s.Out.Last, s.In.Last, s.Reset}, w.finding(observe.TestSilence).Packets, w.finding(observe.TestReset).Packets)
	all = slices.DeleteFunc(all, func(p observe.Packet) bool { return p.Time.IsZero() })
	slices.SortStableFunc(all, func(a, b observe.Packet) int { return a.Time.Compare(b.Time) })
	for i := range all {
		all[i].Time = c.wall(all[i].Time)
	}
	return all
}
