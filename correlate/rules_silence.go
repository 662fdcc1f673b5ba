package correlate

import (
	"fmt"
	"time"

	"streamwatch/correlate/observe"
	"streamwatch/correlate/verdict"
	"streamwatch/internal/view/text"
	"streamwatch/retrycore"
)

// This file holds the rules about a connection on which nothing is wrong but silence.

// maxHint is the longest Retry-After that a client waits out.
const maxHint = 61 * time.Second

// answerInOnePiece takes back a verdict of silence: a request without streaming gets no pings.
func answerInOnePiece(t *trial) *judgement {
	records, bytes := t.answer()
	if t.incident == nil || t.incident.Verdict() != verdict.Silent || t.stalled() || t.gaveUp() || t.journaled() {
		return nil
	}
	if t.wait() < t.c.pingOverdue() || t.short() || records > 3 && bytes/int64(records) < leastLump/2 {
		return nil
	}
	j := likely(verdict.Thinking, fmt.Sprintf("the answer came in one piece after %s, as it does without streaming", text.Duration(t.wait()))).always()
	j.acquits = true
	return j
}

func connectionSilent(t *trial) *judgement {
	w := t.wire
	silence := min(t.silence(), between(latest(t.progress(), w.revived, t.revived), latest(t.endedAt, t.conn.sampled)))
	if t.end != notOver {
		silence = min(silence, t.silence())
	}
	if t.stage() == connecting || t.reading() == ended || !t.lasted(silence, t.c.StallAfter) || t.end == reused && (t.resend == nil || !t.lingered()) {
		return nil
	}
	f := w.finding(observe.TestSilence)
	probe, alive := w.alive()
	if t.end == notOver && (w.asking() && !w.found(observe.TestSilence) || t.conn.askers[observe.TestCertificate] != nil) {
		return nil // the test is nearly done
	}
	quit := t.end != notOver && t.outcome().Result != observe.Answered && (t.gaveUp() || t.outcome().Result == "" && t.pings == 0)
	overdue := t.lasted(silence, t.c.pingOverdue()) && (t.attempt == nil || !t.attempt.Fallback)

	switch {
	case t.pingsSwallowed():
		return t.swallowed()
	case t.pings > 0 && !overdue && !quit:
		return likely(verdict.Thinking, fmt.Sprintf("the server has sent %s, which it does while a model thinks", text.Count(t.pings, "ping"))).not("a dead path: the pings arrive")
	case t.mayBeBackingOff(silence):
		return unknown("Wait: the client resends within a minute if it was an error.", "a short reply came: an error that asks the client to wait, or the headers of an answer that has stalled")
	case t.behindBox():
		return t.silentBehindBox()
	case !alive && !w.conn.Route.Local, !w.uploaded() && !w.sample.PeerFull:
		j := unknown(t.wouldSettle(f), "nothing has come for "+text.Duration(silence))
		if f.Skipped != "" {
			j.because("the connection was not tested: %s", f.Skipped)
		}
		if w.uploaded() {
			j.not("a lost request: all of it was acknowledged")
		}
		if f.Fresh.Response == observe.Acknowledged {
			j.not("the path as a whole: a new connection works")
		}
		return j.not("a reset or a close: none came", "the client: it has read all that came")
	}

	j := likely(verdict.Thinking)
	if overdue || quit {
		j.verdict = verdict.Silent
	}
	if w.sample.PeerFull {
		j.because("the server has stopped reading the request: its window is zero")
	} else {
		j.because("the server has acknowledged the whole request")
	}
	if alive {
		j.because("it answers probes on this connection, from %s away (%s)", text.Count(int(observe.Routers(probe.TTL))+1, "hop"), text.Duration(probe.RTT))
		j.not("a dead path, a firewall or a NAT: the connection is alive", "lost data: the server has sent nothing more")
	}
	if route := w.conn.Route; route.Tunnel {
		j.not("the tunnel " + route.Device + ": the probes pass through it")
	}
	if j.verdict == verdict.Thinking {
		return j
	}
	if stuck := t.conversationStuck(); stuck != nil {
		return stuck
	}
	if t.conn.process.Client == retrycore.ClaudeCode {
		j.do("%s `streamwatch config --apply interactive` makes Claude Code resend sooner.", verdict.Silent.Advice)
	}
	return j.because("not even a ping has come for %s", text.Duration(silence))
}

// lasted says that a silence has reached a length, and has the request sampled when it will.
func (t *trial) lasted(silence, length time.Duration) bool {
	if silence < length && t.end == notOver {
		t.c.wake(t.request, latest(t.conn.sampled.Add(length-silence), t.c.now.Add(time.Millisecond)))
	}
	return silence >= length
}

// mayBeBackingOff is true where an error's reply cannot be told from headers: an
// interactive client writes nothing down until it resends.
func (t *trial) mayBeBackingOff(silence time.Duration) bool {
	p := t.conn.process
	return t.journaled() && !p.Headless && t.end == notOver && t.short() && t.reading() == ambiguous && silence < maxHint
}

func (t *trial) silentBehindBox() *judgement {
	j := unknown("Run streamwatch on the proxy's machine, or try once without the proxy.").not("the network as far as that box: it has all of the request", "the client: it has read all that came")
	switch c := t.finding(observe.TestCertificate).Certificate; {
	case t.wire.conn.shared:
		j.because("that connection carries other streams too, so it says nothing about this one").do("Look at the proxy's own log, or try once without it.")
	case t.wire != t.request:
		j.because("that connection is alive, but ends at another proxy, which acknowledges data and probes itself")
	case t.privateIssuer():
		j.because("an inspector ends TLS with a certificate from %s, and acknowledges data and probes itself", c.Issuer).
			do("Try once from a network without that inspector. If that issuer is the API's own, pass it with --expected-ca.")
	case t.boxed():
		j.because("%s ends the connection on this machine, and its own to the outside is UDP, shared or out of sight", t.box()).
			do("Look at the proxy's own log, or try once without it.")
	default:
		j.because("%s acknowledges data and probes itself, so the silence may be its own or the server's", t.box())
	}
	return j
}

func (t *trial) pingsSwallowed() bool {
	if t.conn.endpoint.pinged {
		return false
	}
	if t.wire != t.request {
		return !t.wire.conn.shared && t.wire.pings > 0 && t.wire.progress().After(t.progress().Add(t.c.probeAfter()))
	}
	records, _ := t.answer()
	gateway := !t.conn.Provider && (!t.conn.Route.Local || t.behindBox())
	return gateway && t.conn.process.Client != "" && t.end == left && records > 0 && alike(t.silence(), t.behaviour().Timers.Idle)
}

func (t *trial) swallowed() *judgement {
	if t.wire != t.request {
		return likely(verdict.PingsSwallowed, fmt.Sprintf("%s has received %s, and passed none on", t.box(), text.Count(t.wire.pings, "ping")))
	}
	return likely(verdict.PingsSwallowed, "the client closed the connection at its own limit of "+text.Duration(t.behaviour().Timers.Idle),
		t.conn.Host+" has never passed a ping", "a server behind it that has really stopped would look the same")
}

// conversationStuck fits a request that times out again while others are answered.
func (t *trial) conversationStuck() *judgement {
	first, timeouts := t.request, 1
	for before := t.previous; before != nil && before.incident != nil; before = before.previous {
		if v := before.incident.Verdict(); v != verdict.Silent && v != verdict.EdgeTimeout && v != verdict.StuckConversation {
			break
		}
		first, timeouts = before, timeouts+1
	}
	others := 0
	for _, a := range t.conn.endpoint.answers {
		if a.at.After(first.start) && a.uid == t.conn.process.UID && (a.pid != t.conn.PID || a.conversation != t.conversation() || t.attempt == nil) {
			others++
		}
	}
	if timeouts < 2 || others == 0 {
		return nil
	}
	return likely(verdict.StuckConversation, fmt.Sprintf("this request has timed out %d times in a row, on live connections", timeouts),
		fmt.Sprintf("meanwhile %s answered %s of other conversations", t.conn.name(), text.Count(others, "request"))).not("the network: it cannot tell conversations apart", "the endpoint as a whole: it answers others")
}

func (r *request) conversation() string {
	if r.attempt == nil {
		return ""
	}
	return r.attempt.Conversation
}
