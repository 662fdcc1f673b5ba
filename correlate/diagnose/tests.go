package diagnose

import (
	"slices"
	"time"

	"streamwatch/correlate/observe"
	"streamwatch/correlate/reply"
	"streamwatch/retrycore"
)

// This file says which tests an attempt needs, and what their findings come to.

const (
	// probeSpacing parts the keepalives of two tests, as Linux answers only two a second.
	probeSpacing = 550 * time.Millisecond
	// maxRetest is the longest pause between two tests of a dead connection.
	maxRetest = 20 * time.Second
	// secondSYN is just after the time at which Linux resends a lost SYN.
	secondSYN = 1500 * time.Millisecond
)

// Tests are those of an attempt on one connection.
type Tests struct {
	// Findings are the latest of each test. Those of a silence go when it ends.
	Findings map[observe.Test]*observe.Finding
	// Pending are the tests under way.
	Pending []observe.Test
	// Echoes are the latest probes, of all its silences.
	Echoes []observe.Echo
	// Rounds counts the tests of the present silence. The last began at Asked, and last reported at Probed.
	Rounds        int
	Asked, Probed time.Time
	// TriedEarly says that the present silence has had its early test, which is no round unless it proves something.
	TriedEarly bool
	// History is what the path has lost while it worked, on all connections.
	History retrycore.PathHistory
	Control Control
	// DropRounds counts the samples of the present silence in which this machine's filter had dropped more.
	DropRounds int

	// The rest outlasts a silence. Queued is how late a reply to a probe has come.
	Queued time.Duration
	// CameLate says that data which a probe showed to be missing came seconds later,
	// and LargeLost that full-sized probes were lost.
	CameLate, LargeLost bool
}

// Control is what the new connections of the present silence have shown.
type Control struct {
	// Worked says that one has opened, and Opened that the latest has.
	Worked, Opened bool
	// Timeouts is the silent socket's count since which all have opened.
	Timeouts uint8
}

var noFinding = &observe.Finding{}

// Finding returns a test's finding, which is empty if there is none.
func (t *Tests) Finding(test observe.Test) *observe.Finding {
	if f := t.Findings[test]; f != nil {
		return f
	}
	return noFinding
}

func (t *Tests) found(test observe.Test) bool   { return t.Findings[test] != nil }
func (t *Tests) pending(test observe.Test) bool { return slices.Contains(t.Pending, test) }

func (t *Tests) liveness() retrycore.Liveness { return t.Finding(observe.TestSilence).Weighed() }

// Dead says that the connection has lost more probes than chance explains, alone or with its whole path.
func (t *Tests) Dead() bool {
	path := t.liveness().Path()
	return path == retrycore.PathDead || path == retrycore.PathDown
}

// unanswered says that the connection's latest probes drew nothing, whether or not that proves anything.
func (t *Tests) unanswered() bool { return t.liveness().Lost > 0 && !t.alive() }

// Alive returns the latest probe that the peer has acknowledged.
func (t *Tests) Alive() (observe.Echo, bool) {
	for _, e := range slices.Backward(t.Finding(observe.TestSilence).Probes) {
		if e.Response == observe.Acknowledged {
			return e, true
		}
	}
	return observe.Echo{}, false
}

func (t *Tests) alive() bool {
	_, alive := t.Alive()
	return alive
}

func drew(probes []observe.Echo, response observe.Response) bool {
	return slices.ContainsFunc(probes, func(e observe.Echo) bool { return e.Response == response })
}

// Need is a test that is wanted.
type Need struct {
	Test observe.Test
	// Outer says that it is of the connection that leaves this machine.
	Outer bool
	// At is the earliest time for it.
	At time.Time
	// Early says that the silence is shorter than one that is usually tested.
	Early bool
}

// once asks for a test of the outer connection that it has not had.
func (f *Facts) once(test observe.Test) []Need {
	if w := f.Outer(); w.found(test) || w.pending(test) {
		return nil
	}
	return []Need{{Test: test, Outer: true}}
}

// testsOfSilence are those of a live attempt that has been silent for long enough.
func (f *Facts) testsOfSilence(expects Expectation) (needs []Need) {
	if f.Acceptor.PID != 0 && f.Route.Local && f.Silence() >= f.StallAfter/2 && !f.found(observe.TestAcceptor) {
		needs = append(needs, Need{Test: observe.TestAcceptor})
	}
	if expects == Something || f.Outer().Adopted || f.mayHaveDiedBeyondBox() {
		needs = append(needs, f.testOfRoute()...)
	}
	switch w := f.Outer(); {
	case w.Over():
		more, _ := f.testsOfOuterEnd()
		return append(needs, more...)
	case w.Route.Local, w.Stage == observe.Resolving:
	case w.Stage == observe.Connecting:
		if !w.found(observe.TestConnect) && w.Peer.IsValid() {
			needs = append(needs, Need{Test: observe.TestConnect, Outer: true, At: w.Start.Add(secondSYN)})
		}
	case w.RouteNow.SourceGone:
		if f.CutDead {
			needs = append(needs, f.once(observe.TestConnect)...)
		}
	default:
		return slices.Concat(needs, f.nextProbe(expects), f.testsBeyondProbe(expects))
	}
	return needs
}

// nextProbe asks the silent connection itself. One that may be idle is asked only
// once, since probes also refresh NAT timers.
func (f *Facts) nextProbe(expects Expectation) []Need {
	w := f.Outer()
	explained := w.Finding(observe.TestSilence).LargeLost || w.Finding(observe.TestHello).Hellos.Same == observe.Died
	idle := f.Reply.Unheeded && expects != Something
	if w.Unwatched || len(w.Pending) > 0 || idle || w.Rounds > 0 && (expects != Something || explained) {
		return nil
	}
	pause := max(time.Second, f.ProbeAfter())
	switch {
	case w.unanswered() && f.Crowded:
		pause = max(pause, maxRetest)
	case w.unanswered():
		pause = min(pause*time.Duration(w.Rounds), max(pause, maxRetest))
	}
	if w.Stage == observe.Handshaking && w.Named && w.found(observe.TestSilence) && !w.found(observe.TestHello) {
		pause += maxRetest // the hellos come first
	}
	at := Latest(w.Probed.Add(probeSpacing), w.Progress.Add(f.ProbeAfter())) // a leg can be moving
	if w.Rounds > 0 {
		at = Latest(at, w.Asked.Add(pause))
	}
	return []Need{{Test: observe.TestSilence, Outer: true, At: at}}
}

// testsBeyondProbe follow once the peer is known to be reachable.
func (f *Facts) testsBeyondProbe(expects Expectation) []Need {
	w := f.Outer()
	switch {
	case expects != Something && !w.Adopted:
	case w.Stage == observe.Handshaking && w.Named && w.reachable():
		return f.once(observe.TestHello)
	case w.alive() && !f.HasLeg && f.Finding(observe.TestEndToEnd).Skipped != "":
		needs, _ := f.certificateTest()
		return needs
	}
	return nil
}

// certificateTest asks whose certificate the peer shows, unless the name must not be sent.
func (f *Facts) certificateTest() (needs []Need, done bool) {
	plain := f.Socket.Mode == observe.Plain && !f.Adopted
	if f.Proxied() || f.Fake() || plain || f.Host == "" || f.found(observe.TestCertificate) {
		return nil, true
	}
	return []Need{{Test: observe.TestCertificate}}, false
}

// inTunnel says that a proxy has taken the connection on toward its host, so that only a handshake by the same route reaches that.
func (f *Facts) inTunnel() bool {
	return (f.Proxied() || f.Fake()) && f.Stage != observe.Tunnelling && f.Host != "" && !f.keyless()
}

// endsSuspiciously says that the way in which the attempt ended is worth a test.
func (f *Facts) endsSuspiciously(expects Expectation) bool {
	c := &f.Client
	if !f.Over() {
		return f.Status() >= 500 && f.Boxed() // a gateway's error may stand for what happened to its own connection
	}
	if c.Aside || f.Lookup != nil || c.Logs && !c.Told {
		return false
	}
	// That the client was waiting may show only as it leaves, and until then no handshake has looked for a box, or beyond it.
	if f.LeftByClient() && expects == Something && f.overdue() && (f.endsEarly() || len(f.testOfRoute()) > 0) {
		return true
	}
	return c.GaveUp() || f.Status() >= 500 || f.rejectedCertificate() || f.mayBePlainPort() || f.mayBeTLSPort() || f.unansweredByProxy() || f.Broke() && expects != Nothing
}

// testsOfEnd are those that the end of an attempt calls for.
func (f *Facts) testsOfEnd() (needs []Need, done bool) {
	w := f.Outer()
	switch {
	case f.End == observe.TunnelRefused, f.End == observe.ConnectFailed && f.Proxied() && f.Socket.Error != 0:
		return nil, true
	case f.rejectedCertificate() && f.inTunnel() && !f.found(observe.TestCertificate) && !f.found(observe.TestEndToEnd):
		return []Need{{Test: observe.TestEndToEnd}}, false
	case f.rejectedCertificate():
		return f.certificateTest()
	case f.keyless() && f.Stage == observe.Handshaking && !f.found(observe.TestHello):
		return f.once(observe.TestHello), false // check can send them through its proxy too
	case f.keyless() && f.Finding(observe.TestHello).Hellos.Same == observe.Died:
		return nil, true
	case len(w.Pending) > 0 && !w.Finding(observe.TestSilence).Partial:
		return nil, false
	}
	if needs := f.testOfRoute(); f.overdue() && !f.Broke() && len(needs) > 0 {
		return needs, false
	}
	if w.alive() && !f.HasLeg && f.overdue() && !f.handshake().Failed() {
		if needs, done := f.certificateTest(); !done {
			return needs, false
		}
	}
	switch left := w.End == observe.ClientClosed || w.End == observe.Abandoned || w.End == observe.Cut && !f.found(observe.TestCut); {
	case !w.Over() || w.Route.Local:
		return nil, true
	case left && w.Stage != observe.Connecting && w.Silence() > reaction && w.Reply.State != reply.Ended && !w.Reply.Short && !w.found(observe.TestSilence):
		return f.once(observe.TestSilence), false
	}
	return f.testsOfOuterEnd()
}

// testsOfOuterEnd are those of an outer connection that has ended.
func (f *Facts) testsOfOuterEnd() (needs []Need, done bool) {
	w := f.Outer()
	require := func(test observe.Test) ([]Need, bool) { return f.once(test), w.found(test) }
	if w.Dead() || w.Route.Local || !w.Peer.IsValid() {
		return nil, true
	}
	if w.Stage == observe.Handshaking && w.Named && (w.Broke() || w.Unwatched) {
		if !w.found(observe.TestHello) {
			return require(observe.TestHello)
		}
		if w.Finding(observe.TestHello).Hellos.Same == observe.Died && w.End != observe.PeerReset {
			return nil, true
		}
	}
	switch {
	case w.Stage == observe.Connecting && w.End != observe.Unseen:
		return require(observe.TestConnect)
	case w.End == observe.PeerReset && !w.Unwatched:
		return require(observe.TestReset)
	case w.End == observe.TimedOut:
		return require(observe.TestSilence)
	}
	return nil, true
}

// ProbesBeforeCut must be lost before a connection is closed. A verdict can be corrected and
// a cut cannot, so it allows for a path that has only just begun to lose packets: at 20% each
// way, chance loses that many in a row once in 200,000 times.
const ProbesBeforeCut = 12

// cutIfDead closes a connection that is dead while a new one works. It is always the
// client's own, and never a proxy's, which may carry others.
func (f *Facts) cutIfDead() []Need {
	w := f.Outer()
	path := retrycore.PathUnknown
	if l := w.liveness(); l.Lost >= ProbesBeforeCut {
		path = l.Path()
	}
	if w.RouteNow.SourceGone && w.Finding(observe.TestConnect).Fresh.Response == observe.Acknowledged {
		path = retrycore.PathDead
	}
	if cut, _ := retrycore.Cut(path); !cut || !f.CutDead || f.Over() || f.Unwatched || f.found(observe.TestCut) {
		return nil
	}
	return []Need{{Test: observe.TestCut}}
}

// NextLook returns the next length of a live attempt's silence at which its verdict can change.
func (f *Facts) NextLook() (at time.Time) {
	since := Latest(f.QuietSince(), f.Outer().Revived)
	for _, length := range [...]time.Duration{f.ProbeAfter(), f.StallAfter, f.pingOverdue()} {
		if t := since.Add(length); t.After(f.Seen) && (at.IsZero() || t.Before(at)) {
			at = t
		}
	}
	if early := f.earlyProbe(); early.After(f.Seen) && f.SampleEvery <= leastBreak {
		return early
	}
	return at
}
