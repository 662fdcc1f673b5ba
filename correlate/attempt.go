package correlate

import (
	"cmp"
	"slices"
	"time"

	"streamwatch/correlate/observe"
	"streamwatch/retrycore"
)

const (
	// filesLag is how far behind a client's files can be under load.
	filesLag = 2500 * time.Millisecond
	// A request begins from sendLead before its attempt's timestamp to sendLag after it,
	// when a slow resolver or a busy client holds it up.
	sendLead, sendLag = time.Second, 10 * time.Second
	// leastPrompt is less than any inference request of a coding client, and more than its title request.
	leastPrompt = 16 << 10
	// mismatch is what one contradiction between an attempt and a request weighs against time.
	mismatch = 2 * time.Second
)

// attempt is an inference request as the client's own files tell of it.
type attempt struct {
	observe.Attempt
	request *request
	// pinned says that no other request can take its request's place.
	pinned bool
	// previous is the request that it resends.
	previous *request
	resent   bool
	outcome  observe.Outcome
	answered time.Time
}

func (a *attempt) over() bool { return a.outcome.Result != "" || a.resent }

func (a *attempt) failed() bool {
	return a.resent || a.outcome.Result == observe.Failed || a.outcome.Result == observe.Retrying
}

// outcome is the client's word on the request, if it has given one.
func (r *request) outcome() observe.Outcome {
	if r.attempt == nil {
		return observe.Outcome{}
	}
	return r.attempt.outcome
}

func (p *process) attempt(id string) *attempt {
	for _, a := range slices.Backward(p.attempts) {
		if a.ID == id {
			return a
		}
	}
	return nil
}

func (c *Correlator) onAttempt(o observe.Attempt) {
	p := c.process(o.PID)
	if p.attempt(o.ID) != nil {
		return
	}
	if o.Sent = o.Sent.Add(-c.skew); !o.Ended.IsZero() {
		o.Ended, o.Resends = o.Ended.Add(-c.skew), "" // the wire shows the resend, and sooner
	}
	a := &attempt{Attempt: o}
	p.journal = p.journal || !o.Estimated
	if before := p.attempt(o.Resends); before != nil && !before.resent {
		before.resent = true
		a.previous = c.pin(p, before)
		c.resent(a.previous, &resend{at: o.Sent, number: o.Number, source: o.Source, fallback: o.Fallback})
	}
	p.attempts = appendBounded(p.attempts, a, maxRecent)
	c.updateAll(c.match(p))
}

func (c *Correlator) onOutcome(o observe.Outcome) {
	p := c.process(o.PID)
	a := p.attempt(o.Attempt)
	if a == nil || o.Result == observe.Cancelled && a.failed() {
		return
	}
	if a.outcome = o; o.Result == observe.Answered {
		a.answered = c.now
	}
	changed := c.match(p)
	if a.failed() {
		c.pin(p, a)
	}
	if r := a.request; r != nil {
		r.told = c.now
		changed = append(changed, r)
	}
	c.updateAll(changed)
}

// pin returns the request of an attempt that has failed. If the wire shows none, it makes one up.
func (c *Correlator) pin(p *process, a *attempt) *request {
	for _, r := range slices.Clone(p.lookups) {
		if l := r.lookup; !l.found && a.request == nil && r.start.Before(c.now.Add(-nextQuery)) {
			l.denied, l.heard = l.asked, time.Time{} // the client has given it up
			c.update(r)
		}
	}
	changed := c.match(p)
	if a.request == nil && a.Ended.IsZero() {
		opened := observe.Opened{Conn: observe.ConnID(1<<62 + c.serial), PID: p.PID}
		if len(p.APIs) > 0 {
			opened.Host = p.APIs[0].Host
		}
		k := c.newConn(opened, a.Sent)
		k.closed = true
		bind(a, k.request)
		c.announce(k)
		c.finishRequest(k.request, vanished, c.now)
	}
	a.pinned = true
	c.updateAll(slices.DeleteFunc(changed, func(r *request) bool { return r == a.request }))
	return a.request
}

func bind(a *attempt, r *request) {
	a.request, r.attempt = r, a
	if a.Estimated && a.previous == nil {
		r.number = max(r.number, a.Number)
	} else {
		r.number, r.previous = max(1, a.Number), a.previous
	}
}

// match pairs a client's attempts with its requests on the wire, best fit first,
// and returns the requests whose attempt has changed. Parallel conversations can
// begin in the same millisecond, so a pair holds only once it is pinned.
func (c *Correlator) match(p *process) (changed []*request) {
	type pair struct {
		a    *attempt
		r    *request
		cost time.Duration
	}
	var pairs []pair
	before := map[*request]*attempt{}
	for _, a := range p.attempts {
		if a.pinned = a.pinned || a.over() && c.now.Sub(latest(a.Sent, a.Ended, a.answered)) > sendLag && a.request != nil; a.pinned {
			continue
		}
		if r := a.request; r != nil {
			before[r] = a
			a.request, r.attempt = nil, nil
		}
		for _, r := range p.recent {
			if cost, ok := fit(a, r); ok {
				pairs = append(pairs, pair{a, r, cost})
			}
		}
	}
	slices.SortStableFunc(pairs, func(x, y pair) int { return cmp.Compare(x.cost, y.cost) })
	for _, pair := range pairs {
		if pair.a.request == nil && pair.r.attempt == nil {
			if bind(pair.a, pair.r); before[pair.r] != pair.a {
				changed = append(changed, pair.r)
			}
		}
	}
	return changed
}

// fit says how badly a request fits an attempt.
func fit(a *attempt, r *request) (cost time.Duration, ok bool) {
	s := r.sample
	offset := r.start.Sub(a.Sent)
	if r.conn.Adopted && s.Exchange.Start.IsZero() && r.conn.used == 0 {
		offset = s.Out.Moved.Sub(a.Sent)
	}
	late := offset > sendLag && !r.conn.Adopted
	if !a.Ended.IsZero() && offset >= -sendLead {
		offset, late = a.Ended.Sub(r.start), r.start.After(a.Ended) // the last that began before it ended
	}
	if offset < -sendLead || late || r.head != nil && !r.head.Post || r.superseded() {
		return 0, false
	}
	if a.previous != nil && r.start.Before(a.previous.start) {
		return 0, false
	}
	stage, reading := r.stage(), r.reading()
	small := r.up() < leastPrompt && !s.Exchange.Start.IsZero() && s.Exchange.Up > 0 && (r.uploaded() || r.end != notOver)
	open := stage != exchanging || reading == noReply || reading == midStream
	cost = offset.Abs()
	for _, contradiction := range []bool{
		small, small, stage == unused, stage == unused,
		a.outcome.Result == observe.Answered && (open || r.broke() || r.short()),
		a.failed() && r.end == notOver && !r.short(),
		a.failed() && !r.broke() && reading == ended && !r.short(),
		!a.over() && (reading == ended || r.end == reused),
		a.previous != nil && a.previous.uploaded() && a.previous.up() > 0 && r.uploaded() && s.Exchange.Up > 0 && !sameSize(a.previous, r, 2000),
	} {
		if contradiction {
			cost += mismatch
		}
	}
	return cost, true
}

// preliminary is true of a connection of Claude Code's that fails before its files have
// told of any request. It makes many as it starts, and none is a retry.
func (r *request) preliminary() bool {
	p := r.conn.process
	return p.Client == retrycore.ClaudeCode && !p.journal && r.attempt == nil && r.stage() != exchanging
}

// repeatsPreliminary lets one such failure a minute stand for all.
func (r *request) repeatsPreliminary() bool {
	p := r.conn.process
	if !r.preliminary() {
		return false
	}
	if p.preliminary == nil || r.start.Sub(p.preliminary.start) > time.Minute || p.preliminary.stage() == exchanging || p.preliminary.superseded() {
		p.preliminary = r
	}
	return p.preliminary != r
}

// journaled says that the client's files tell of the request if it matters. Claude
// Code leaves out one kind that does: the request that compacts a conversation.
func (r *request) journaled() bool {
	p := r.conn.process
	if !p.journal || r.attempt != nil || r.up() < leastPrompt || !r.aged {
		return p.journal
	}
	repeated := func(other *request) bool {
		return other.incident != nil && other.attempt == nil && sameSize(other, r, 64)
	}
	if r.previous != nil || slices.ContainsFunc(p.awaited, repeated) {
		return false
	}
	if records, _ := r.answer(); records > 0 {
		return r.short() && r.reading() != midStream
	}
	// It is about as large as the conversation's last request. Telemetry never goes to a relay.
	last := p.attempts[len(p.attempts)-1]
	return r.conn.Provider && (last.request == nil || !last.over() || 10*r.up() < 9*last.request.up() || 10*r.up() > 13*last.request.up())
}
