package diagnose

import (
	"net/http"
	"slices"
	"time"

	"streamwatch/correlate/evidence"
	"streamwatch/correlate/observe"
	"streamwatch/correlate/verdict"
)

// This file holds the rules about limits on a request's size and duration, and on a connection's volume.

// Extent is how far an attempt got.
type Extent struct {
	// Lasted counts from when its connection was ready. Of that, Upload went by until all of the request had arrived.
	Lasted, Upload time.Duration
	// Sent and Received are the totals of its connection, or its own if those are not known.
	Sent, Received int64
	// InFlight is the part of Sent that may not have arrived.
	InFlight int64
	// Uploading says that some of the request had not arrived.
	Uploading bool
}

// Extent returns that of the attempt so far.
func (t *Transfer) Extent() Extent {
	s, end := t.Socket, t.Progress
	if t.Broke() {
		end = t.Ended
	}
	ready := Latest(t.Start, s.Established, s.Secured)
	return Extent{
		Lasted: Between(ready, end), Upload: Between(ready, s.Exchange.Acked),
		Sent: max(s.Out.Bytes, t.arrived()), Received: max(s.In.Bytes, t.Reply.Bytes), InFlight: int64(s.InFlight), Uploading: !t.Uploaded,
	}
}

// longerThan returns by how much one attempt outlasted another, by a timer that starts with the upload
// or after it, whichever makes them more alike.
func (e Extent) longerThan(other Extent) time.Duration {
	whole := e.Lasted - other.Lasted
	if rest := whole - e.Upload + other.Upload; rest.Abs() < whole.Abs() {
		return rest
	}
	return whole
}

// arrived returns about how much of the request the peer has acknowledged. The kernel counts only
// what has left in Up, and in Unacked also what has yet to leave.
func (t *Transfer) arrived() int64 {
	s := t.Socket
	if s.InFlight == 0 {
		return max(0, t.Up-int64(s.Unacked))
	}
	return max(0, min(t.Up, s.Out.Bytes)-int64(s.InFlight))
}

// Break is an attempt at the endpoint that has had a verdict.
type Break struct {
	// Stopped is when it last moved.
	Start, Stopped time.Time
	Verdict        *verdict.Verdict
	Extent
}

// breaks returns the extents of other attempts of the last hour that had one of these verdicts.
func (f *Facts) breaks(verdicts ...*verdict.Verdict) []Extent { return f.breaksApart(0, verdicts...) }

// breaksApart leaves out those that stopped less than so long before or after this attempt.
func (f *Facts) breaksApart(apart time.Duration, verdicts ...*verdict.Verdict) (extents []Extent) {
	for _, b := range f.Earlier.Breaks {
		if !b.Start.Equal(f.Start) && b.Stopped.Sub(f.Progress).Abs() >= apart && f.Start.Sub(b.Start) < time.Hour && slices.Contains(verdicts, b.Verdict) {
			extents = append(extents, b.Extent)
		}
	}
	return extents
}

// exceeded says that an answer of the last hour refutes a limit.
func (f *Facts) exceeded(beyond func(Extent) bool) bool {
	return slices.ContainsFunc(f.Earlier.Answers, func(a Answer) bool { return f.Start.Sub(a.At) < time.Hour && !a.Doubtful && beyond(a.Extent) })
}

var (
	requestOfSize = evidence.Declare1[int64]("request_of_size", "the request had at least {size}")
	answeredEarly = evidence.Declare("answered_early", "the server sent a short reply before it had the whole request, and nothing more")
	otherErrors   = evidence.Declare("other_early_errors", "an error that needs no look at the request, such as a bad key, would look the same")

	checkSize = evidence.Declare("check_size", "Read the client's error message. `streamwatch check` shows whether the server limits a request's size.")
)

// knownSize is the least that the request can have. A conversation only grows.
func (f *Facts) knownSize() int64 {
	size := max(f.Up, f.Reply.Offered)
	for _, a := range slices.Backward(f.Earlier.Answers) {
		if a.PID == f.Client.PID && f.Reply.Interrupted {
			return max(size, a.Up)
		}
	}
	return size
}

func requestTooLarge(f *Facts) *Judgement {
	// No common server has a lower limit than Express's 100 kB. Of a larger request, a
	// client may have written only its first buffer, or HTTP/2's first window, of 64 KiB.
	const leastLimit = 64_000
	gateway := !f.Provider || f.privateIssuer() || f.Response != nil && f.Response.HTML || f.keyless()
	resent := f.Client.Resent
	switch status := f.Status(); {
	case status == http.StatusRequestEntityTooLarge && gateway:
		return proven(verdict.SizeLimit, f.statusLine(), requestOfSize(f.Up)).not(notReplyArrived).always()
	case status == http.StatusRequestEntityTooLarge:
		return likely(verdict.RequestTooLarge, f.statusLine(), requestOfSize(f.Up)).not(notReplyArrived).always()
	case status != 0 || !f.Reply.Interrupted || !f.Over() && f.Silence() < f.ProbeAfter():
		return nil
	case !gateway || f.knownSize() < leastLimit && f.previous().Verdict != verdict.SizeLimit || resent != nil && resent.Answered:
		return likely(verdict.ErrorStatus, answeredEarly).not(notReplyArrived).do(checkSize).always()
	}
	return likely(verdict.SizeLimit, answeredEarly, requestOfSize(f.knownSize()), otherErrors).not(notReplyArrived).always()
}

var (
	cutAfterTotal = evidence.Declare2[int, time.Duration]("cut_after_total", "{answers} answers have each ended unfinished after {time} in all")
	notIdleTimer  = evidence.Declare("not_idle_timer", "an idle timer: the answers were not silent for that long")
)

// cutShort fits an answer that the other side has ended before its time, with or without HTTP's mark.
func (f *Facts) cutShort() bool {
	truncated := f.Client.Outcome.Trouble == observe.TroubleTruncated || f.End == observe.Finished && f.Client.GaveUp() && f.Reply.Streamed
	return f.Stage == observe.Exchanging && f.Reply.Bytes > 0 && !f.Reply.Short && (truncated || f.EndedByPeer() && f.Reply.Open())
}

// wholeSeconds rounds a time, and says whether it is close to one that people set.
func wholeSeconds(d, rtt time.Duration) (rounded time.Duration, usual bool) {
	rounded = d.Round(time.Second)
	return rounded, (d-rounded).Abs() < 100*time.Millisecond+rtt && (rounded <= 10*time.Second || rounded%(5*time.Second) == 0)
}

// timerLength is wholeSeconds for a gateway's timer, which starts when the request's head
// arrives, or when all of the request has. It takes the reading that fits better.
func (f *Facts) timerLength(lasted, rtt time.Duration) (rounded time.Duration, usual bool) {
	x, end := &f.Socket.Exchange, Latest(f.Progress, f.Ended)
	if !x.Start.IsZero() {
		lasted = min(lasted, Between(x.Start, end))
	}
	fromHead, fromUpload := lasted-rtt, Between(x.Acked, end)
	rounded, usual = wholeSeconds(fromHead, rtt)
	other, otherUsual := wholeSeconds(fromUpload, rtt)
	closer := (fromUpload - other).Abs() < (fromHead - rounded).Abs()
	if !x.Acked.IsZero() && (!usual || otherUsual && closer) {
		return other, otherUsual
	}
	return rounded, usual
}

// durationLimited needs a repeat at a round time, two near one, or two at any: a limit's timer may start after a slow upload.
func durationLimited(f *Facts) *Judgement {
	own := f.Extent()
	lasted, rtt := own.Lasted, f.Outer().Socket.RTT
	_, idled := roundTime(f.Silence(), 0)
	if !f.cutShort() || idled || lasted-f.Silence() < LeastTimer/2 || lasted < LeastTimer {
		return nil
	}
	// A busy gateway starts or fires its timer late. Timers are set in seconds, so half of one is no other timer.
	slack := 100*time.Millisecond + 2*rtt + lasted/100
	late := max(slack, time.Second/2)
	longer := func(e Extent) bool { return e.longerThan(own) > late }
	cuts := f.breaks(verdict.ClosedEarly, verdict.Reset, verdict.ErrorStatus, verdict.StreamDamaged, verdict.UpstreamDamaged,
		verdict.DurationLimit, verdict.UpstreamDurationLimit)
	if f.exceeded(longer) || slices.ContainsFunc(cuts, longer) {
		return nil
	}
	cuts = slices.DeleteFunc(cuts, func(e Extent) bool { return e.longerThan(own) < -late })
	limit, round := f.timerLength(lasted, rtt)
	times, exact, anyRound := 1+len(cuts), 1, round
	for _, e := range cuts {
		if (e.Lasted - lasted).Abs() <= slack {
			exact++
		}
		_, usual := wholeSeconds(e.Lasted-rtt, rtt)
		anyRound = anyRound || usual
	}
	if repeats := exact >= 2 && round || exact >= 3 || times >= 3 && anyRound; !repeats {
		return nil
	}
	j := likely(verdict.DurationLimit, cutAfterTotal(times, limit)).not(notIdleTimer).always()
	if f.timerOwner() == verdict.UpstreamIdleTimeout {
		j.Verdict = verdict.UpstreamDurationLimit
	}
	return j
}

var (
	frozeAfter    = evidence.Declare3[int, int64, string]("froze_after", "{connections} connections have each died within their first {volume} {direction}")
	notIdleForgot = evidence.Declare("not_idle_forgotten", "a router that forgets quiet connections: these died while data moved")
)

// volume returns the least and the most that a connection had carried in one direction.
func (e Extent) volume(up bool) (least, most int64) {
	if up {
		return e.Sent - e.InFlight, e.Sent
	}
	return e.Received, e.Received
}

// volumeLimited fits a second connection that dies after as many bytes as the first, while new ones open.
func volumeLimited(f *Facts) *Judgement {
	// leastVolume is more than a handshake and a reply's head, which all connections have alike.
	const leastVolume = 8 << 10
	w := f.Outer()
	// A connection that has answered a probe since its last byte died of something else.
	outlived := slices.ContainsFunc(w.Echoes, func(e observe.Echo) bool { return e.Response == observe.Acknowledged && e.Sent.After(w.Progress) })
	diedIdle := w.Idle > time.Second && w.Socket.Exchange.Acked.IsZero()
	if f.deadness() == nil || w.Finding(observe.TestSilence).Fresh.Response != observe.Acknowledged || outlived || diedIdle {
		return nil
	}
	// A filter also drops the acknowledgements of the last flight, which is ten segments on a new connection.
	const flight = 15_000
	own := w.Extent()
	direction, slack, moved := "received", own.Received/4, own.Received
	if own.Uploading {
		direction, slack, moved = "sent", max(own.Sent/4, flight), w.Up
	}
	// Connections that die together have met one event, such as a router's restart, whatever they had carried.
	others := f.breaksApart(time.Second, verdict.FlowDropped, verdict.VolumeLimit)
	if f.found(observe.TestVolume) {
		others = append(others, Extent{Sent: f.Finding(observe.TestVolume).Carried, Uploading: true})
	}
	least, most := own.volume(own.Uploading)
	alike := slices.DeleteFunc(others, func(e Extent) bool {
		from, to := e.volume(own.Uploading)
		return e.Uploading != own.Uploading || to < least-slack || from > most+slack
	})
	passed := func(e Extent) bool {
		_, carried := e.volume(own.Uploading)
		return carried > most+slack
	}
	if moved < leastVolume || len(alike) == 0 || f.exceeded(passed) {
		return nil
	}
	_, other := alike[0].volume(own.Uploading)
	found := w.Finding(observe.TestSilence)
	j := likely(verdict.VolumeLimit, frozeAfter(len(alike)+1, max(most, other), direction)).because(f.deadness()...).because(freshWorks(found.Fresh.RTT)).not(notWholePath, notIdleForgot)
	j.hops = found.Hops
	return j
}
