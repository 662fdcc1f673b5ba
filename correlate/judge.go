package correlate

import (
	"fmt"
	"net/netip"
	"slices"

	"streamwatch/correlate/observe"
	"streamwatch/correlate/verdict"
)

// rules are tried in this order, causes before their symptoms. The first that
// fits gives the verdict.
var rules = []func(*trial) *judgement{
	nameNotFound,
	machineSlept,
	proxyRefuses,
	proxyUnreachable,
	clientNotReading,
	proxyFrozen,
	routeChanged,
	droppedLocally,
	certificateRejected,
	connectFails,
	helloDies,
	largePacketsLost,
	uploadLost,
	connectionDead,
	resetForged,
	connectionStale,
	dataCorrupted,
	errorStatus,
	idleTimer,
	resetByServer,
	closedEarly,
	answerBuffered,
	clientImpatient,
	replyRejected,
	answerInOnePiece,
	connectionSilent,
	unexplained,
}

// trial is what a rule sees: the request as the client made it, and as it left this machine.
type trial struct {
	*request
	wire *request
	c    *Correlator
}

// judgement is a verdict with its grounds.
type judgement struct {
	verdict   *verdict.Verdict
	certainty verdict.Certainty
	evidence  []string
	ruledOut  []string
	// advice replaces the verdict's own.
	advice string
	// hops are the routers that were asked, and culprit the address of the one at fault.
	hops    []observe.Echo
	culprit netip.Addr
	// despiteAnswer says that it holds even if the reply may have been whole.
	despiteAnswer bool
	// acquits says that it replaces a graver verdict.
	acquits bool
}

// undecided stops the rules: the one that fits waits for more evidence.
var undecided = &judgement{}

func proven(v *verdict.Verdict, evidence ...string) *judgement {
	return &judgement{verdict: v, certainty: verdict.Proven, evidence: evidence}
}

func likely(v *verdict.Verdict, evidence ...string) *judgement {
	return &judgement{verdict: v, certainty: verdict.Likely, evidence: evidence}
}

// unknown says what is known, and what would settle it.
func unknown(advice string, evidence ...string) *judgement {
	return &judgement{verdict: verdict.Unknown, certainty: verdict.Unsure, evidence: evidence, advice: advice}
}

func (j *judgement) because(format string, args ...any) *judgement {
	j.evidence = append(j.evidence, fmt.Sprintf(format, args...))
	return j
}

func (j *judgement) not(alternatives ...string) *judgement {
	j.ruledOut = append(j.ruledOut, alternatives...)
	return j
}

func (j *judgement) do(format string, args ...any) *judgement {
	j.advice = fmt.Sprintf(format, args...)
	return j
}

func (j *judgement) always() *judgement {
	j.despiteAnswer = true
	return j
}

func (j *judgement) atMostLikely() {
	if j.certainty == verdict.Proven {
		j.certainty = verdict.Likely
	}
}

func (c *Correlator) rule(r *request) *judgement {
	t := &trial{request: r, wire: r.outer(), c: c}
	for _, rule := range rules {
		j := rule(t)
		if j == undecided {
			return nil
		}
		if j != nil {
			j.despiteAnswer = j.despiteAnswer || t.relayed()
			j.evidence = slices.DeleteFunc(j.evidence, func(line string) bool { return line == "" })
			t.acrossLegs(j)
			t.asGuest(j)
			t.inContext(j)
			return j
		}
	}
	return nil
}

func onThePath(v *verdict.Verdict) bool {
	return v.Party == verdict.Firewall || v.Party == verdict.Network || v.Party == verdict.VPN
}

// acrossLegs words a verdict that was found on a local proxy's own connection.
func (t *trial) acrossLegs(j *judgement) {
	if t.wire == t.request || j.verdict.Party == verdict.Client || j.verdict == verdict.Frozen {
		return
	}
	leg := fmt.Sprintf("%s carries this request on its own connection to %s", t.box(), t.wire.conn.Peer)
	broken := onThePath(j.verdict) && j.verdict != verdict.LocalDrop || t.wire.stage() == connecting
	if broken && !direct(t.request, t.wire) {
		j.verdict, j.advice = verdict.OuterLeg, ""
		leg += ", which is the one that failed; the client's connection to it is perfect"
	}
	j.evidence = slices.Insert(j.evidence, 0, leg)
}

// asGuest allows for a VPN or an inspector that runs outside this virtual machine.
func (t *trial) asGuest(j *judgement) {
	route := t.wire.conn.Route
	outside := !route.Local && !route.Tunnel && (route.Kind != "veth" || t.c.Guest == "WSL2")
	if t.c.Guest != "" && outside && j.verdict != verdict.LocalDrop && (onThePath(j.verdict) || j.verdict == verdict.Silent || j.verdict == verdict.Reset) {
		j.atMostLikely()
		j.because("this is a %s guest, so the fault lies with the host machine, its VPN or beyond", t.c.Guest)
	}
}

// inContext adds what does not decide the verdict.
func (t *trial) inContext(j *judgement) {
	k, s := t.conn, t.wire.sample
	if j.verdict.Party == verdict.Upstream && !k.Provider && k.Host != "" && !k.Route.Local {
		j.because("%s is not a provider's own host: the fault lies with the relay or beyond", k.Host)
	}
	if !s.Reset.Time.IsZero() && t.wire.end != reset && t.wire.end != unconnected && (t.wire.end == notOver || s.Reset.Time.Before(t.wire.endedAt)) {
		j.because("a reset with TTL %d came and was ignored, as it did not fit the connection", s.Reset.TTL)
	}
	if cut := t.findings[observe.TestCut]; cut != nil && cut.Skipped == "" {
		j.because("streamwatch closed the connection, so that the client acts now")
	} else if cut != nil {
		j.because("--cut-dead could not close the connection: %s", cut.Skipped)
	}
}

// box names the intermediary that ends the client's TCP.
func (t *trial) box() string {
	k := t.conn
	switch {
	case k.Acceptor.PID != 0:
		return fmt.Sprintf("%s (pid %d)", k.Acceptor.Name, k.Acceptor.PID)
	case k.fake():
		return "the proxy that gave out the fake address " + k.Peer.Addr().String()
	}
	return "the proxy at " + k.Peer.String()
}
