// Package diagnose holds the only rules in the program. From the Facts about an
// attempt they give a verdict, or ask for the test that it needs. A rule reads the
// Facts and changes nothing.
package diagnose

import (
	"time"

	"streamwatch/correlate/observe"
	"streamwatch/correlate/reply"
	"streamwatch/correlate/verdict"
)

// rules are tried in this order, causes before their symptoms. The first that
// fits gives the verdict.
var rules = []func(*Facts) *Judgement{
	SlowLookup,
	proxyUnsupported,
	proxyBypassed,
	nameNotFound,
	machineSlept,
	loopbackProxied,
	proxyMisspoken,
	otherAddressAnswers,
	proxyRefuses,
	tunnelFails,
	proxyUnreachable,
	clientNotReading,
	proxyFrozen,
	routeChanged,
	droppedLocally,
	wrongScheme,
	certificateRejected,
	connectAbandoned,
	verdictRefuted,
	openingUnlucky,
	connectFails,
	handshakeRefused,
	helloDies,
	requestTooLarge,
	resentInVain,
	largePacketsLost,
	volumeLimited,
	uploadLost,
	connectionDead,
	deadBeyondBox,
	resetForged,
	boxDropsHello,
	connectionStale,
	dataCorrupted,
	pageInPlaceOfAnswer,
	quietKills,
	refusedAsExpected,
	accountRefused,
	edgeTimedOut,
	errorStatus,
	idleTimer,
	durationLimited,
	boxMayHaveTimedOut,
	resetByServer,
	closedEarly,
	answerBuffered,
	clientImpatient,
	replyRejected,
	connectionSilent,
	unexplained,
	answerWentOn,
}

// Diagnosis is what follows from the Facts.
type Diagnosis struct {
	Expects Expectation
	// Judgement is nil if there is nothing to say, or nothing new.
	Judgement *Judgement
	// Needs are the tests to make. NeedsLeg asks for the search for a local proxy's own connection.
	Needs    []Need
	NeedsLeg bool
	// Undecided says that the verdict on an attempt that is over waits for a test, or for the client's files.
	Undecided bool
}

// Diagnose judges an attempt.
func Diagnose(f *Facts) Diagnosis {
	d := Diagnosis{Expects: f.Expects()}
	silent := !f.Over() && d.Expects != Nothing && (!f.QuietSince().Add(f.ProbeAfter()).After(f.Seen) || f.TriedEarly && f.Dead())
	suspicious := f.endsSuspiciously(d.Expects)
	if (silent || suspicious) && f.Boxed() && !f.LegSought {
		d.NeedsLeg = true
		return d
	}
	if silent && !f.Ending && !f.Client.Aside {
		d.Needs = f.testsOfSilence(d.Expects)
	} else if !f.Ending {
		d.Needs = f.earlyTest(d.Expects)
	}
	if (silent || suspicious || f.Status() != 0) && !f.Client.Aside && (!f.Client.Logs || f.Client.Told) {
		needs, done := f.testsOfSettings()
		if d.Needs = append(d.Needs, needs...); !done {
			d.Undecided = true
			return d
		}
	}
	if suspicious {
		needs, done := f.testsOfEnd()
		if d.Needs = append(d.Needs, needs...); !done {
			d.Undecided = true
			return d
		}
	}
	if !silent && !f.Over() && !f.troubled() {
		return d
	}
	j := f.judge()
	switch {
	case j == nil:
	case !f.matters(j, d.Expects):
		d.Undecided = f.Client.Lagging
	case !f.milder(j):
		d.Judgement = j
		d.Needs = append(d.Needs, f.cutIfDead()...)
	}
	return d
}

// QuietSince returns when the silence began that counts against the server.
func (f *Facts) QuietSince() time.Time { return Latest(f.Progress, f.Revived) }

// troubled says that a live attempt is worth a judgement although it is not silent.
func (f *Facts) troubled() bool {
	return !f.UnreadSince.IsZero() || f.Standing.Verdict != nil || f.Status() >= 300 || f.Reply.Interrupted || f.Reply.Lumps > 1 || f.Reply.Stalled > 0
}

func (f *Facts) judge() *Judgement {
	for _, rule := range rules {
		j := rule(f)
		if j == undecided {
			return nil
		}
		if j != nil {
			j.despiteAnswer = j.despiteAnswer || f.relayedClose()
			f.addContext(j)
			return j
		}
	}
	return nil
}

// milder says that a judgement only lacks what the standing one has shown already.
func (f *Facts) milder(j *Judgement) bool {
	was := f.Standing
	harmless := func(v *verdict.Verdict) bool { return v == verdict.Thinking || v == verdict.Unknown }
	if was.Verdict == nil {
		return j.Void
	}
	// A test that ends after the attempt may meet a network that has been mended.
	late := f.End == observe.ClientClosed && was.Certainty == verdict.Proven && j.Certainty != verdict.Proven && !was.Recovered
	return harmless(j.Verdict) && !harmless(was.Verdict) && !j.acquits || late
}

// Expectation says whether the client is waiting on a connection.
type Expectation uint8

// The expectations.
const (
	Nothing Expectation = iota
	Maybe
	Something
)

// Expects weighs the client's own files first, then the wire.
func (f *Facts) Expects() Expectation {
	c, exchanging := &f.Client, f.Stage == observe.Exchanging
	done := c.Outcome.Result != "" || c.Resent != nil
	switch {
	case f.Stage == observe.Unused, exchanging && f.Reply.State == reply.Ended:
		return Nothing
	case c.Logs && c.Told && done && !f.Broke():
		return Nothing
	case c.Logs && !c.Told && exchanging:
		return Nothing // telemetry, or a title
	case !exchanging, f.Reply.Open():
		return Something
	case f.SideCall():
		return Nothing
	case f.answerLiesInProxy():
		return Something
	case c.Logs && !f.Broke(), f.awaitsItsOneAnswer():
		return Something
	}
	return Maybe
}

// answerLiesInProxy says that the leg has more of it. What a tunnel has unread for a moment may be another stream's.
func (f *Facts) answerLiesInProxy() bool {
	leg := &f.Leg
	return f.HasLeg && leg.Socket.Unread > reply.MaxChatter/2 && (f.legIsDirect() && !leg.Shared || Between(leg.UnreadSince, leg.Seen) > reaction)
}

// awaitsItsOneAnswer fits a program that would have ended if it had its answer.
func (f *Facts) awaitsItsOneAnswer() bool {
	backingOff := f.Client.Resends && f.Reply.Short
	return f.Client.OneRequest && !backingOff && !f.EndedByPeer() && f.End != observe.Finished && !f.Reply.Duplex
}

// LeastPrompt is less than any inference request of a coding client, and more than its title request.
const LeastPrompt = 16 << 10

// matters says whether a verdict may be given: the user must be waiting for the attempt.
func (f *Facts) matters(j *Judgement, expects Expectation) bool {
	c := &f.Client
	switch {
	case j.Verdict == verdict.SlowDNS:
		return true
	case c.Aside, c.Fronted && !hiddenFromProxy(j.Verdict):
		return false
	case j.Verdict == verdict.ErrorStatus && f.isTitleRequest():
		return false // unlike a fault of the path, it says nothing of the user's requests
	case c.GaveUp(), f.Standing.Verdict != nil && (!f.Standing.Recovered || j.acquits):
		return true
	case c.Logs && !c.Told, c.Lagging:
		return false
	case c.Logs && !c.Answered.IsZero():
		// The client keeps what came of a broken answer, and calls that answered.
		return j.despiteAnswer || f.Broke() && expects == Something && f.Ended.Before(c.Answered)
	case f.isTitleRequest(), f.SideCall() && f.Reply.State == reply.Ended:
		return false
	}
	return expects == Something || j.despiteAnswer || f.failsAgain() || expects == Maybe && f.diedAtOnce()
}

// hiddenFromProxy says that the fault lies with our own proxy or before it.
func hiddenFromProxy(v *verdict.Verdict) bool {
	return v == verdict.Frozen || v == verdict.NotReading || v == verdict.Suspended
}

// failsAgain fits a client that has just been retrying, and whose attempt ends as the last did.
func (f *Facts) failsAgain() bool {
	last, before := f.Reply.LastRecord, f.previous().LastRecord
	sameEnd := last != 0 && before != 0 && max(last, before)-min(last, before) <= 8
	return sameEnd && f.Broke() && f.Silence() < reaction/2 && f.Socket.In.Alert.IsZero()
}

// diedAtOnce says that a connection was found unusable at its one test, soon after its last byte.
// That the path should have died just then, and after the answer's end, is too much of a chance.
func (f *Facts) diedAtOnce() bool {
	w := f.Outer()
	replaced := w.Route.Tunnel && !w.Rerouted.IsZero() && w.RouteNow.Index != w.Route.Index
	moved := (w.RouteNow.SourceGone || replaced) && w.Rerouted.Sub(w.Progress) < f.ProbeAfter()
	beyondBox := f.handshake().Failed() && !f.Adopted && !w.showsLoss()
	return !f.Reply.Unheeded && (w.Dead() || beyondBox || moved || w.Finding(observe.TestSilence).Unheard)
}
