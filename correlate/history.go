package correlate

import (
	"cmp"
	"slices"
	"time"

	"streamwatch/correlate/event"
	"streamwatch/correlate/observe"
)

const (
	// maxPoints bounds a timeline. Beyond it, every other point goes.
	maxPoints = 24
	// leastLump is more than a few events that happen to travel together.
	leastLump = 2000
)

// point is the running total of one direction.
type point struct {
	after time.Duration // since the request's start
	bytes int32
	out   bool
}

// history is what is remembered of a request's earlier samples.
type history struct {
	points []point
	// pings counts the pauses that a ping ended; pause is the longest that anything ended.
	pings int
	pause time.Duration
	// lumps counts the pauses in a row that ended with a burst of about lump bytes.
	lumps int
	lump  int64
	burst int
	// lull is the latest long pause, which ended at woke with wokeAt bytes come.
	// rush is how many more came at once after it.
	lull         time.Duration
	woke         time.Time
	wokeAt, rush int64
	// unreadSince is when the client last read while data was waiting.
	unreadSince time.Time
	// slept is how long the machine was suspended meanwhile.
	slept time.Duration
}

// note records what has changed since the sample before.
func (r *request) note(before *observe.Sample, at time.Time) {
	s, x, old := r.sample, &r.sample.Exchange, &before.Exchange
	if x.Up != old.Up {
		r.addPoint(x.Sent, r.up(), true)
	}
	if _, bytes := r.answer(); x.Down != old.Down && bytes > 0 {
		if records, _ := r.answer(); !slices.ContainsFunc(r.points, func(p point) bool { return !p.out }) && records > 1 && x.Records-records < len(x.Head) {
			r.addPoint(x.Sent.Add(r.firstByte()), int64(x.Head[x.Records-records]), false)
		}
		r.addPoint(latest(x.First, x.Last), bytes, false)
	}
	if x.Bursts != old.Bursts && r.pinged() {
		r.pings++
		r.conn.endpoint.pinged = true
	}
	if records, _ := r.answer(); x.Head != old.Head && records > 1 {
		// The API also pings once as an answer begins.
		early := x.Head[min(x.Records-records+1, len(x.Head)):]
		r.conn.endpoint.pinged = r.conn.endpoint.pinged || slices.ContainsFunc(early, func(size uint16) bool { return size >= leastPing && size <= maxPing })
	}
	r.pause = max(r.pause, x.Gap, x.LongestGap)
	r.noteLump()
	r.noteRush(old)

	read := s.In.Bytes-int64(s.Unread) > before.In.Bytes-int64(before.Unread)
	if !r.unreadSince.IsZero() && !r.conn.Leg {
		r.revived = at // the server's silence does not count while the client holds it up
	}
	// A client leaves tickets and alerts on an idle connection, and may not read while it uploads.
	if s.Unread <= maxChatter/2 || s.Unacked > leastPrompt {
		r.unreadSince = time.Time{}
	} else if read || r.unreadSince.IsZero() {
		r.unreadSince = at
	}
}

// noteRush allows for the round trips that a server needs to send much after a pause.
func (r *request) noteRush(old *observe.Exchange) {
	x := &r.sample.Exchange
	if x.Bursts != old.Bursts && x.Gap >= max(r.lull, leastBackoff) {
		r.lull, r.woke, r.wokeAt, r.rush = x.Gap, x.Last, old.Down, 0
	}
	if x.Last.Sub(r.woke) < reaction+4*r.sample.RTT {
		r.rush = x.Down - r.wokeAt
	}
}

func (r *request) noteLump() {
	x := &r.sample.Exchange
	if x.Bursts == r.burst || x.BurstBytes < leastLump || x.Gap < 200*time.Millisecond || int64(x.Tail[0]) < leastLump/2 {
		return
	}
	if 10*max(x.BurstBytes, r.lump) > 11*min(x.BurstBytes, r.lump) {
		r.lumps = 0
	}
	r.lumps, r.lump, r.burst = r.lumps+1, x.BurstBytes, x.Bursts
}

func (r *request) addPoint(at time.Time, bytes int64, out bool) {
	if len(r.points) == maxPoints {
		for i := range maxPoints / 2 {
			r.points[i] = r.points[2*i]
		}
		r.points = r.points[:maxPoints/2]
	}
	r.points = append(r.points, point{between(r.start, at), int32(min(bytes, 1<<31-1)), out})
}

func (c *Correlator) timeline(r, w *request) (moments []event.Moment) {
	add := func(at time.Time, kind event.MomentKind, bytes int64, note string) {
		if !at.IsZero() {
			moments = append(moments, event.Moment{Time: c.wall(at), Kind: kind, Bytes: bytes, Note: note})
		}
	}
	if r.conn.used == 0 && !r.conn.Adopted {
		add(r.sample.Established, event.MomentConnect, 0, "")
	}
	for _, p := range r.points {
		if p.out {
			add(r.start.Add(p.after), event.MomentSent, int64(p.bytes), "")
		} else {
			add(r.start.Add(p.after), event.MomentReceived, int64(p.bytes), "")
		}
	}
	probe := func(e observe.Echo, note string) {
		switch e.Response {
		case observe.Acknowledged:
			add(e.Sent, event.MomentAnswered, 0, note)
		case observe.Refused:
			add(e.Sent, event.MomentAnswered, 0, cmp.Or(note, "with a reset"))
		default:
			add(e.Sent, event.MomentLost, 0, note)
		}
	}
	for _, e := range slices.Concat(w.echoes, w.finding(observe.TestReset).Probes) {
		probe(e, "")
	}
	for _, test := range []observe.Test{observe.TestSilence, observe.TestReset, observe.TestConnect} {
		probe(w.finding(test).Fresh, "on a new connection")
	}
	if r.end != notOver && r.end != reused {
		add(r.endedAt, event.MomentEnd, 0, endingWords[r.end])
	}
	if r.resend != nil {
		add(r.resend.at, event.MomentRetry, 0, "")
	}
	return moments
}

var endingWords = map[ending]string{
	abandoned: "the client moved on", left: "closed by the client", hungUp: "closed by the peer", reset: "reset",
	timedOut: "timed out", destroyed: "cut", unconnected: "connect failed", refused: "refused by the proxy",
	unresolved: "name not found", vanished: "closed",
}
