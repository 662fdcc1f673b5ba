package correlate

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"streamwatch/correlate/observe"
	"streamwatch/correlate/verdict"
	"streamwatch/internal/view/text"
)

// This file holds the rules about this machine: its client, filter, routes and proxies.

// failing says that the request has broken, or that its connection is known to be dead.
func (t *trial) failing() bool {
	return t.broke() || t.wire.broke() || t.wire.dead() || t.gaveUp() && t.end != reused && t.end != abandoned
}

// overdue says that a live request has been silent for a stall's length, or was when it ended.
func (t *trial) overdue() bool { return t.silence() >= t.c.StallAfter }

func machineSlept(t *trial) *judgement {
	if t.slept == 0 || !t.failing() || t.progress().After(t.revived) {
		return nil
	}
	return likely(verdict.Suspended, "this machine was suspended for "+text.Duration(t.slept)+" while the request was open", "nothing has come on the connection since")
}

func clientNotReading(t *trial) *judgement {
	if t.unreadSince.IsZero() || t.end != notOver {
		return nil
	}
	waiting := t.conn.sampled.Sub(t.unreadSince)
	if waiting < t.c.StallAfter {
		return nil
	}
	j := proven(verdict.NotReading, fmt.Sprintf("%s of the answer have waited in its socket for %s", text.Bytes(int64(t.sample.Unread)), text.Duration(waiting)))
	if t.sample.Full {
		j.because("its receive window is zero, so the server cannot send more")
	}
	return j.not("the network and the server: the data has arrived").always()
}

func proxyRefuses(t *trial) *judgement {
	status := t.status()
	switch {
	case t.conn.refusal != "":
		return proven(verdict.ProxyRefused, fmt.Sprintf("%s answered the request for %s with %s", t.box(), cmp.Or(t.conn.Host, "a tunnel"), t.conn.refusal), t.proxySource()).
			not("the server: no byte has reached it")
	case t.head != nil && t.head.Proxied && (status == 403 || status == 407):
		return likely(verdict.ProxyRefused, fmt.Sprintf("%s answered with status %d", t.box(), status), t.proxySource()).always()
	case t.stage() == tunnelling && (t.end == hungUp || t.end == reset) && t.wire == t.request:
		return likely(verdict.ProxyRefused, t.box()+" closed the connection in place of opening a tunnel", t.proxySource())
	}
	return nil
}

func (t *trial) proxySource() string {
	if t.conn.ProxySetting == "" {
		return ""
	}
	return t.conn.ProxySetting + " names that proxy"
}

func proxyUnreachable(t *trial) *judgement {
	if !t.conn.proxied() || t.stage() != connecting || t.sample.Drops > 0 {
		return nil
	}
	how, fresh := "", t.finding(observe.TestConnect).Fresh.Response
	switch {
	case t.end == unconnected && t.sample.Error != 0:
		how = t.sample.Error.Error()
	case t.end == unconnected && !t.sample.Reset.Time.IsZero():
		how = "connection refused"
	case t.end == unconnected && !t.conn.Local.IsValid():
		how = "no route"
	case fresh != "" && fresh != observe.Acknowledged, t.overdue():
		how = "no answer for " + text.Duration(t.silence())
	default:
		return nil
	}
	return proven(verdict.ProxyUnreachable, fmt.Sprintf("connecting to %s failed: %s", t.conn.Peer, how), t.proxySource()).
		not("the server: the client has not got that far").
		do("Start the proxy at %s, or correct or unset %s.", t.conn.Peer, cmp.Or(t.conn.ProxySetting, "HTTPS_PROXY"))
}

func proxyFrozen(t *trial) *judgement {
	f, leg := t.finding(observe.TestAcceptor), t.wire.sample
	isProxy := t.conn.proxied() || t.wire != t.request || len(t.c.legs[t.conn.Acceptor.PID]) > 0
	var j *judgement
	switch {
	case !isProxy || !t.boxed() || t.silence() < t.c.StallAfter/2:
		return nil
	case f.Stopped:
		j = proven(verdict.Frozen, t.box()+" is stopped").do("Resume it with `kill -CONT %d`, or restart it.", t.conn.Acceptor.PID)
	case t.end != notOver:
		return nil
	case t.wire != t.request && between(t.wire.unreadSince, t.wire.conn.sampled) > t.c.probeAfter():
		j = proven(verdict.Frozen)
	case f.Unread > leastRequest && t.wire == t.request:
		j = likely(verdict.Frozen)
	default:
		return nil
	}
	if t.wire != t.request && leg.Unread > 1 {
		j.because("%s of the answer have reached %s from %s, and it has not read them", text.Bytes(int64(leg.Unread)), t.box(), t.wire.conn.Peer)
	}
	if f.Unread > 0 {
		j.because("%s has not read %s of the request", t.box(), text.Bytes(int64(f.Unread)))
	}
	return j
}

func droppedLocally(t *trial) *judgement {
	w := t.wire
	f := w.finding(observe.TestSilence)
	if w.stage() == connecting {
		f = w.finding(observe.TestConnect)
	}
	drops := int(w.sample.Drops - w.baseline.drops)
	filtered := f.Fresh.Response == observe.Filtered && w.stage() == connecting || slices.ContainsFunc(f.Probes, func(e observe.Echo) bool { return e.Response == observe.Filtered })
	_, alive := w.alive()
	stuck := t.failing() || t.overdue() && (!alive || t.end == left) ||
		w.stage() == connecting && w.found(observe.TestConnect) ||
		w.conn.Route.Local && t.silence() >= t.c.probeAfter()
	unsent := filtered && (w.dead() || w.stage() == connecting)
	if !f.Unheard && !unsent && (drops == 0 || !stuck) {
		return nil
	}
	j := proven(verdict.LocalDrop)
	if drops > 0 {
		j.because("the kernel says that netfilter dropped %s of this connection", text.Count(drops, "packet"))
	}
	if filtered {
		j.because("this machine refuses to send to %s (EPERM from the OUTPUT chain)", w.conn.Peer)
	}
	if f.Unheard {
		j.because("the server's replies to probes reach %s, and not the socket", w.conn.Route.Device).not("the network and the server: the replies arrive")
	}
	return j
}

// routeChanged fits a connection that has had nothing since its route or address changed.
func routeChanged(t *trial) *judgement {
	w := t.wire
	k, was, now := w.conn, w.conn.Route, w.conn.detour
	_, alive := w.alive()
	untestable := k.route.SourceGone && t.silence() >= t.c.probeAfter() || w.finding(observe.TestSilence).Skipped != "" && (was.Tunnel || t.overdue())
	if k.rerouted.IsZero() || alive && !k.route.SourceGone || w.sample.In.Moved.After(k.rerouted.Add(time.Second)) || !t.failing() && !untestable {
		return nil
	}
	when := "at the onset"
	if gap := between(w.progress(), k.rerouted); gap > time.Second {
		when = text.Duration(gap) + " after the last byte"
	}
	switch {
	case was.Tunnel && now.Index == was.Index:
		return proven(verdict.RouteChanged, fmt.Sprintf("%s lost the connection's address %s %s", was.Device, k.Local.Addr(), when))
	case was.Tunnel:
		return proven(verdict.RouteChanged, fmt.Sprintf("the connection ran through %s, and that route went away %s", was.Device, when), "no probe was sent around the tunnel")
	case now.Tunnel:
		return proven(verdict.RouteChanged, fmt.Sprintf("the route to %s moved from %s into the tunnel %s %s", k.Peer.Addr(), was.Device, now.Device, when), "nothing has come on the connection since")
	case now.SourceGone:
		return proven(verdict.AddressChanged, fmt.Sprintf("the connection's own address %s left %s %s", k.Local.Addr(), was.Device, when))
	case now.Device != "" && w.finding(observe.TestSilence).Fresh.Response != observe.Nothing:
		return likely(verdict.AddressChanged, fmt.Sprintf("the route to %s moved from %s to %s %s", k.Peer.Addr(), was.Device, now.Device, when), "nothing has come on the connection since")
	}
	return nil
}

// clientImpatient fits a client that closes a working connection, and tries again.
func clientImpatient(t *trial) *judgement {
	timer := t.gaveUp() || t.previous != nil && t.leftLike(t.previous)
	hasty := t.end == unconnected && t.sample.Error == 0 && t.finding(observe.TestConnect).Fresh.Response == observe.Acknowledged
	closed := hasty || t.end == left || t.end == timedOut || t.reading() == cancelled
	flowing := t.sample.Exchange.Bursts > 3 && t.silence() < leastBackoff && (t.resend == nil || t.resend.source == inferred) && t.outcome().Trouble == ""
	if !timer || !closed || t.reading() == ended || t.overdue() && t.pings == 0 || t.silence() > t.c.pingOverdue() {
		return nil
	}
	if t.short() && t.reading() != midStream && !t.journaled() {
		return nil // after an error's reply, it closed an idle connection
	}
	if t.silence() < reaction && !flowing && t.outcome().Trouble != observe.TroubleTimeout {
		return nil // it did not like what came
	}
	after := between(t.start, latest(t.endedAt, t.sample.Exchange.Control))
	j := likely(verdict.GaveUpEarly, "the client closed the connection "+text.Duration(after)+" after it sent the request").always()
	if t.previous != nil && t.leftLike(t.previous) {
		j.because("it did so after the same time on the attempt before")
	}
	if t.pings > 0 {
		j.because("the server was still sending pings")
	}
	if _, alive := t.wire.alive(); alive {
		j.because("the server still acknowledged probes").not("the network: packets pass both ways")
	}
	return j
}
