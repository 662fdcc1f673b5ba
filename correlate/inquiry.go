package correlate

import (
	"slices"
	"time"

	"streamwatch/correlate/observe"
	"streamwatch/retrycore"
)

const (
	// largeHello is a hello that takes more than one segment on some links.
	largeHello = 1200
	// maxEchoes bounds the probes on a timeline.
	maxEchoes = 32
	// probeSpacing parts the keepalives of two tests, as Linux answers only two a second.
	probeSpacing = 550 * time.Millisecond
	// crowded is the number of tests under way beyond which first tests go before repeats.
	crowded = 50
	// maxRetest is the longest pause between two tests of a dead connection.
	maxRetest = 20 * time.Second
)

// inquiry holds the tests of a request, and the state of its present silence.
type inquiry struct {
	// findings are the latest of each test. Those of a silence go when it ends.
	findings map[observe.Test]*observe.Finding
	// asked is when the silence was last tested, and tests how often.
	asked time.Time
	tests int
	// revived is when the path, or this machine, came back to life.
	revived time.Time
	// eaten is when a probe showed that the server had sent more than came.
	eaten  time.Time
	healed bool
	echoes []observe.Echo
	// onset is when the trouble of its incident began, and recovered when the answer went on.
	onset, recovered time.Time

	lookup *lookup
	// leg is the connection on which a local proxy carries it.
	leg      *conn
	surveyed time.Time
}

func (r *request) finding(test observe.Test) *observe.Finding {
	if f := r.findings[test]; f != nil {
		return f
	}
	return &observe.Finding{}
}

func (r *request) found(test observe.Test) bool { return r.findings[test] != nil }

func (r *request) asking() bool {
	for _, asker := range r.conn.askers {
		if asker == r {
			return true
		}
	}
	return false
}

// dead says that the connection's latest probes drew nothing.
func (r *request) dead() bool {
	probes := r.finding(observe.TestSilence).Probes
	return len(probes) >= 3 && !slices.ContainsFunc(probes, func(e observe.Echo) bool { return e.Response == observe.Acknowledged || e.Response == observe.Refused })
}

// alive returns the latest probe that the peer has acknowledged.
func (r *request) alive() (observe.Echo, bool) {
	for _, e := range slices.Backward(r.finding(observe.TestSilence).Probes) {
		if e.Response == observe.Acknowledged {
			return e, true
		}
	}
	return observe.Echo{}, false
}

// stalled says that the answer has not gone on since the trouble began.
func (r *request) stalled() bool { return r.recovered.IsZero() || r.broke() }

// know says whether a test's finding is there, and asks for it if not.
func (c *Correlator) know(r *request, test observe.Test) bool {
	if !r.found(test) {
		c.ask(r, test)
	}
	return r.found(test)
}

func (c *Correlator) ask(r *request, test observe.Test) {
	k, s := r.conn, r.sample
	if k.askers[test] != nil {
		if k.askers[test] != r {
			c.holdBack(r, c.now.Add(leastBackoff))
		}
		return
	}
	if r.findings == nil {
		r.findings = map[observe.Test]*observe.Finding{}
	}
	switch {
	case c.conns[k.Conn] != k:
		r.findings[test] = &observe.Finding{Skipped: "the connection was gone"}
		return
	case c.Passive && test != observe.TestAcceptor:
		r.findings[test] = &observe.Finding{Skipped: "--passive forbids probes"}
		return
	}
	if k.askers == nil {
		k.askers = map[observe.Test]*request{}
	}
	k.askers[test] = r
	c.questions++
	q := observe.Question{
		Conn: k.Conn, Test: test, Host: k.Host, LargeHello: k.helloSize > largeHello, IPv4: k.IPv4,
		Routers: observe.Routers(s.In.Last.TTL), Stuck: s.Missing > 0 || s.Unacked > leastRequest && !s.PeerFull,
	}
	switch {
	case test == observe.TestReset && s.In.Last.TTL != 0:
		q.Routers = min(q.Routers, observe.Routers(s.Reset.TTL))
	case s.In.Last.TTL == 0:
		q.Routers = 8 // nothing has come since the connection was adopted
	}
	c.out.Questions = append(c.out.Questions, q)
}

func (c *Correlator) onFinding(f *observe.Finding) {
	k := c.conns[f.Conn]
	if k == nil || k.askers[f.Test] == nil {
		return
	}
	r := k.askers[f.Test]
	if !f.Partial {
		delete(k.askers, f.Test)
		c.questions--
	}
	switch f.Test {
	case observe.TestSilence:
		c.onSilenceFinding(r, f)
	case observe.TestCertificate:
		k.endpoint.certificate, k.endpoint.certified, k.endpoint.certifiedAt = f, k.Peer, c.now
		fallthrough
	default:
		r.findings[f.Test] = f
	}
	c.wakeInner(k)
	if r.end == notOver && !k.closed && !k.Leg {
		// The silence may have ended while it was tested.
		c.sample(k)
		c.holdBack(r, c.now.Add(time.Second))
	} else {
		c.update(r)
	}
}

func (c *Correlator) onSilenceFinding(r *request, f *observe.Finding) {
	for _, e := range f.Probes {
		if !slices.Contains(r.echoes, e) {
			r.echoes = appendBounded(r.echoes, e, maxEchoes)
		}
	}
	wasDead := r.dead()
	r.conn.probed = c.now
	if r.progress().After(r.asked) || f.Skipped != "" && wasDead {
		return // it is about a silence that has ended, or adds nothing
	}
	r.findings[observe.TestSilence] = f
	e, alive := r.alive()
	if alive && wasDead {
		r.revived = c.now
	}
	if alive && e.Ahead > 1 && r.eaten.IsZero() {
		r.eaten = e.Sent
	}
}

// resumed ends a silence that had lasted since a time.
func (c *Correlator) resumed(r *request, since time.Time) {
	// A lost packet is resent well within a second.
	r.healed = r.healed || !r.eaten.IsZero() && r.progress().Sub(r.eaten) > time.Second && r.revived.IsZero() && r.incident == nil
	if r.incident != nil && r.recovered.IsZero() && r.progress().After(since) {
		r.recovered = r.progress()
	}
	delete(r.findings, observe.TestSilence)
	delete(r.findings, observe.TestAcceptor)
	delete(r.findings, observe.TestConnect)
	r.tests, r.eaten = 0, time.Time{}
}

// examineSilence tests a live connection that has been silent for long enough.
func (c *Correlator) examineSilence(r *request, expects expectation) {
	if c.ending || r.superseded() || r.repeatsPreliminary() {
		return
	}
	w, ok := c.wire(r)
	if r.conn.Acceptor.PID != 0 && r.conn.Route.Local && r.silence() >= c.StallAfter/2 {
		c.know(r, observe.TestAcceptor)
	}
	switch {
	case !ok:
	case w.end != notOver:
		c.examineWire(w)
	case w.stage() == connecting:
		// One lost SYN is resent after a second, and the next after three.
		if !w.conn.Route.Local && c.reached(r, w.start.Add(1500*time.Millisecond)) {
			c.know(w, observe.TestConnect)
		}
	case w.conn.Route.Local:
	case w.conn.route.SourceGone:
		if c.CutDead {
			c.know(w, observe.TestConnect)
		}
	default:
		c.examineLine(r, w, expects)
	}
}

func (c *Correlator) examineLine(r, w *request, expects expectation) {
	pause := max(time.Second, c.probeAfter())
	if w.dead() {
		pause = min(pause*time.Duration(w.tests), max(pause, maxRetest))
		if c.questions > crowded {
			pause = max(pause, maxRetest)
		}
	}
	// A connection that may be idle is asked once, since probes also refresh NAT timers.
	settled := w.finding(observe.TestSilence).LargeLost || w.finding(observe.TestHello).Hellos.Same == observe.Died
	if w.stage() == greeting && w.found(observe.TestSilence) && !w.found(observe.TestHello) && w.conn.named {
		pause += maxRetest // the hellos come first
	}
	due := latest(w.conn.probed.Add(probeSpacing), w.progress().Add(c.probeAfter())) // a leg can be moving
	if w.tests > 0 {
		due = latest(due, w.asked.Add(pause))
	}
	if !w.asking() && (w.tests == 0 || expects == something && !settled) && c.reached(r, due) {
		w.asked = c.now
		w.tests++
		c.ask(w, observe.TestSilence)
	}
	_, alive := w.alive()
	f := w.finding(observe.TestSilence)
	switch {
	case expects != something && !w.conn.Adopted:
	case w.stage() == greeting && w.conn.named && (alive || f.Fresh.Response == observe.Acknowledged):
		c.know(w, observe.TestHello)
	case alive && w == r && r.silence() >= c.StallAfter/2:
		c.knowCertificate(r)
	}
}

// knowCertificate asks whose certificate the peer shows, unless that is known or the name must not be sent.
func (c *Correlator) knowCertificate(r *request) bool {
	k, e := r.conn, r.conn.endpoint
	if k.proxied() || k.fake() || r.sample.Mode == observe.Plain && !k.Adopted || k.Host == "" {
		return true
	}
	if !r.found(observe.TestCertificate) && r.findings != nil && e.certified == k.Peer && c.now.Sub(e.certifiedAt) < certificateAge {
		r.findings[observe.TestCertificate] = e.certificate
	}
	if r.found(observe.TestCertificate) || k.askers[observe.TestCertificate] != nil {
		return r.found(observe.TestCertificate)
	}
	// One test serves all connections to the peer.
	if c.now.Sub(e.certifying) < filesLag {
		c.holdBack(r, c.now.Add(leastBackoff))
		return false
	}
	e.certifying = c.now
	return c.know(r, observe.TestCertificate)
}

// examineEnd runs the tests that the end of a request calls for, and says whether they are done.
func (c *Correlator) examineEnd(r *request) bool {
	if r.end == refused || r.end == unconnected && r.conn.proxied() && r.sample.Error != 0 {
		return true
	}
	if r.rejectedCertificate() {
		return c.knowCertificate(r)
	}
	w, ok := c.wire(r)
	if !ok || w.asking() && !w.finding(observe.TestSilence).Partial {
		return false
	}
	if _, alive := w.alive(); alive && w == r && r.silence() >= c.StallAfter && !c.knowCertificate(r) {
		return false
	}
	if w.end == notOver || w.conn.Route.Local {
		return true
	}
	if (w.end == left || w.end == abandoned) && !w.found(observe.TestSilence) && w.stage() != connecting && w.silence() > reaction && w.reading() != ended && !w.short() {
		w.asked = c.now
		return c.know(w, observe.TestSilence)
	}
	return c.examineWire(w)
}

// examineWire tests a connection that has ended.
func (c *Correlator) examineWire(w *request) bool {
	if w.dead() || w.conn.Route.Local {
		return true
	}
	if w.stage() == greeting && w.conn.named && w.broke() {
		if !c.know(w, observe.TestHello) {
			return false
		}
		if w.finding(observe.TestHello).Hellos.Same == observe.Died && w.end != reset {
			return true
		}
	}
	switch {
	case w.stage() == connecting && w.end != vanished:
		return c.know(w, observe.TestConnect)
	case w.end == reset:
		return c.know(w, observe.TestReset)
	case w.end == timedOut:
		w.asked = c.now
		return c.know(w, observe.TestSilence)
	}
	return true
}

// rejectedCertificate is true if the client closed right after the server's certificate.
func (r *request) rejectedCertificate() bool {
	const leastCertificate = 400
	s, stage := r.sample, r.stage()
	if r.outcome().Trouble == observe.TroubleCertificate {
		return true
	}
	answered := r.conn.endpoint.answeredSince(r.conn.PID, time.Time{})
	return r.end == left && (stage == greeting || stage == unused) && r.conn.used == 0 && !r.conn.Adopted && !answered &&
		s.In.Bytes > leastCertificate && r.endedAt.Sub(s.In.Moved) < time.Second
}

// cutDead closes a connection that is dead while a new one works.
func (c *Correlator) cutDead(r, w *request) {
	f := w.finding(observe.TestSilence)
	path := retrycore.PathUnknown
	if w.dead() && f.Fresh.Response == observe.Acknowledged && f.FreshProbe.Response == observe.Acknowledged ||
		w.conn.route.SourceGone && w.finding(observe.TestConnect).Fresh.Response == observe.Acknowledged {
		path = retrycore.PathDead
	}
	// The client's own connection is closed, never a proxy's, which may carry others.
	if cut, _ := retrycore.Cut(path); cut && c.CutDead && r.end == notOver {
		c.know(r, observe.TestCut)
	}
}
