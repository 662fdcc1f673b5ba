package diagnose

import (
	"net/netip"
	"time"

	"streamwatch/correlate/evidence"
	"streamwatch/correlate/observe"
	"streamwatch/correlate/reply"
	"streamwatch/correlate/verdict"
	"streamwatch/retrycore"
)

// This file holds the rules about the client itself.

// isTitleRequest fits one of Claude Code's small side calls, before its files have told of any request.
func (f *Facts) isTitleRequest() bool {
	small := f.Stage == observe.Exchanging && f.Up < LeastPrompt && !f.Adopted
	return f.Client.Client == retrycore.ClaudeCode && !f.Client.Logs && small
}

var (
	liesUnread     = evidence.Declare2[int64, time.Duration]("lies_unread", "{unread} of the answer have waited in its socket for {time}")
	windowClosed   = evidence.Declare("window_closed", "its receive window is zero, so the server cannot send more")
	notDataArrived = evidence.Declare("not_far_side_data_arrived", "the network and the server: the data has arrived")
)

func clientNotReading(f *Facts) *Judgement {
	// While its window is open it holds nothing up, and may only be busy: a Python SDK loads its types at the first event.
	const busy = 2 * time.Second
	waiting := Between(f.UnreadSince, f.Seen)
	if f.Over() || waiting < f.StallAfter || !f.Socket.Full && waiting < f.StallAfter+busy {
		return nil
	}
	return proven(verdict.NotReading, liesUnread(int64(f.Socket.Unread), waiting), when(f.Socket.Full, windowClosed)).not(notDataArrived).always()
}

var (
	clientClosed   = evidence.Declare1[time.Duration]("client_closed", "the client closed the connection {time} after it sent the request")
	closedAlike    = evidence.Declare("closed_alike", "it did so after the same time on the attempt before")
	resendsQueue   = evidence.Declare("resends_queue", "no headers had come yet, which can take a busy server longer; each resend then queues behind the last")
	stillPinging   = evidence.Declare("still_pinging", "the server was still sending pings")
	stillAnswering = evidence.Declare("still_answering", "the server still acknowledged probes")
	notPacketsPass = evidence.Declare("not_network_packets_pass", "the network: packets pass both ways")
)

// clientImpatient fits a client that closes a working connection, and tries again.
func clientImpatient(f *Facts) *Judgement {
	c, r := &f.Client, &f.Reply
	timer := c.GaveUp() || f.previous().LeftAlike
	hasty := f.End == observe.ConnectFailed && f.Socket.Error == 0 && f.Finding(observe.TestConnect).Fresh.Response == observe.Acknowledged
	closed := hasty || f.LeftByClient() || f.Deserted() || f.End == observe.TimedOut || r.State == reply.Cancelled
	serverStopped := (f.overdue() && r.Pings == 0 || f.Silence() > max(f.pingOverdue(), f.StallAfter)) && !f.leavesBeforeHeaders()
	afterError := r.Short && r.State != reply.Streaming && !c.Logs
	if f.keyless() || !timer || !closed || r.State == reply.Ended || serverStopped || afterError || f.dislikedWhatCame() {
		return nil
	}
	left := Latest(f.Ended, r.CancelledAt)
	if f.Deserted() {
		left = r.Unattended
	} else if r.State == reply.Cancelled {
		left = r.CancelledAt // the connection may have been closed much later
	}
	j := likely(verdict.GaveUpEarly, clientClosed(Between(f.Start, left)),
		when(f.previous().LeftAlike, closedAlike), when(f.overdue() && r.Records == 0, resendsQueue), when(r.Pings > 0, stillPinging))
	if f.Outer().alive() {
		j.because(stillAnswering).not(notPacketsPass)
	}
	return j.always()
}

// leavesBeforeHeaders fits a client whose timer has struck twice, sooner than a slow server needs to begin.
func (f *Facts) leavesBeforeHeaders() bool {
	// A relay or a local server may hold its headers until the model's first word, for which Cloudflare
	// allows 100 s. A provider sends those of a stream at once, so there only a very short timer is the fault.
	allowed := f.serverTime(100 * time.Second)
	if f.Provider && !f.awaitsWhole() {
		if allowed = min(f.pingOverdue(), 2*f.StallAfter); f.answered(true) {
			return false
		}
	}
	repeats := f.previous().LeftAlike || f.Client.Resent != nil && f.Client.Resent.LeftAlike
	waiting := f.Stage == observe.Exchanging && f.Uploaded && f.Reply.Records == 0
	return repeats && waiting && f.Silence() < allowed && (!f.behindBox() || f.seenThrough()) && f.conversationStuck() == nil
}

var (
	connectLeft = evidence.Declare2[time.Duration, netip.AddrPort]("connect_left", "the client gave its connect {time}, and then left {peer}")
	connectTook = evidence.Declare1[time.Duration]("connect_took", "a new connection works, and takes {rtt}")
	nextNoRoute = evidence.Declare("next_has_no_route", "it then tried an address of the other IP version, to which this machine has no route")

	giveNodeTime     = evidence.Declare("give_node_time", "Node gives each address a fraction of a second. Set `NODE_OPTIONS=--network-family-autoselection-attempt-timeout=5000`.")
	raiseConnectTime = evidence.Declare("raise_connect_timeout", "Raise the client's timeout for a connect to 5 s or more.")
)

// connectAbandoned fits a client that allows a connect less than the path's round trip.
func connectAbandoned(f *Facts) *Judgement {
	fresh, waited := f.Finding(observe.TestConnect).Fresh, Between(f.Start, f.Ended)
	left := f.End == observe.ConnectFailed && f.Socket.Error == 0 && f.Socket.Reset.Time.IsZero() && f.Local.IsValid()
	if !left || fresh.Response != observe.Acknowledged || fresh.RTT < waited || !f.Earlier.Hurried && !f.Client.GaveUp() {
		return nil
	}
	j := proven(verdict.GaveUpEarly, connectLeft(waited, f.Peer), connectTook(fresh.RTT), when(f.Earlier.Hurried, nextNoRoute)).not(notPacketsPass)
	if f.Earlier.Hurried {
		return j.do(giveNodeTime)
	}
	return j.do(raiseConnectTime)
}

// dislikedWhatCame fits a close that is the client's reaction to the last record, and no timer's.
func (f *Facts) dislikedWhatCame() bool {
	c := &f.Client
	if f.Stage == observe.Exchanging && f.Uploaded && !f.Unwatched && f.Reply.Records == 0 {
		return false // nothing came
	}
	// A timer that ends a flowing stream also falls right after a record, but then no file names another cause.
	flowing := f.Socket.Exchange.Bursts > 3 || f.Unwatched && f.Reply.Streamed
	unexplained := (c.Resent == nil || c.Resent.Inferred || c.Witness != observe.Kernel) && c.Outcome.Trouble == ""
	return f.Silence() < reaction && (!flowing || !unexplained) && c.Outcome.Trouble != observe.TroubleTimeout
}

var (
	hadBeenIdle     = evidence.Declare1[time.Duration]("had_been_idle", "the connection had been idle for {time} before this request")
	endedAtFirstUse = evidence.Declare1[string]("ended_at_first_use", "it was {end} one round trip after the request's first bytes")
	closedBeforeUse = evidence.Declare1[time.Duration]("closed_before_use", "its close had arrived {time} before the request, and the client had not noticed")
)

func connectionStale(f *Facts) *Judgement {
	const leastIdle = 150 * time.Millisecond
	w := f.Outer()
	s, took := w.Socket, Between(f.Start, f.Ended)
	// A server that has read the request acknowledges it before it closes.
	unread := s.Exchange.Acked.IsZero() || took < 2*s.RTT+5*time.Millisecond
	wait := 2*s.RTT + 100*time.Millisecond
	if s.Out.Moved.Before(f.Start) {
		wait += leastRTO + s.RTT // nothing was acknowledged, so the first segment or its reset may have been lost
	}
	atOnce := f.EndedByPeer() && f.Reply.Records == 0 && took <= wait
	passedOn := !f.HasLeg || f.endCameThroughTunnel() || f.legIsDirect() && !w.Shared && w.EndedByPeer() && (f.Tunnelled() || w.Idle >= leastIdle)
	// A server may close right after a reply, but it waits for a first request.
	justOpened := !f.Reused && !f.Adopted && f.Idle < LeastTimer
	switch fin := f.Socket.In.FIN; {
	case f.Idle < leastIdle || justOpened || !atOnce || !unread:
		return nil
	case !fin.IsZero() && fin.Before(f.Start):
		return likely(verdict.StaleConnection, hadBeenIdle(f.Idle), closedBeforeUse(f.Start.Sub(fin)))
	case !passedOn:
		return nil
	}
	return likely(verdict.StaleConnection, hadBeenIdle(f.Idle), endedAtFirstUse(EndWords(f.End)))
}
