package reply

import (
	"time"

	"streamwatch/correlate/observe"
)

const (
	// pingEvent is the Messages API's documented ping, and maxPing the same with any
	// framing. SSE comments and compressed pings are shorter.
	pingEvent, maxPing = 35, 48
	// leastPause is longer than the gaps between a model's events while it writes.
	leastPause = 200 * time.Millisecond
	// LeastLump is more than a few events that happen to travel together.
	LeastLump = 2000
)

// Pace is how a reply's records were spread in time.
type Pace struct {
	// Pings counts the tiny records that came alone after a pause.
	Pings int
	// Pause is the longest gap within the reply.
	Pause time.Duration
	// Stalled is the total of the silences of a stall's length that ended, the wait for
	// the reply included. The first began at FirstStall.
	Stalled    time.Duration
	FirstStall time.Time
	// Lumps counts the pauses in a row that ended with a burst of about Lump bytes.
	Lumps int
	Lump  int64
	// Silence is the longest that has ended. Before it, so many bytes had come, and
	// right after it Rush more.
	Silence      time.Duration
	Before, Rush int64
}

// pacer works a Pace out from one sample after another.
type pacer struct {
	Pace
	// woke is when Silence ended, and lumpBurst the burst that was last counted as a lump.
	woke      time.Time
	lumpBurst int
	// lone is the latest record that came alone after a pause, while it is the last.
	lone loneRecord
	// pinging says that it is surely a ping, and no end that came late.
	pinging bool
	// framedPing is when a ping last came that has the size of HTTP/2's PING frame.
	framedPing time.Time
}

type loneRecord struct {
	size  uint16
	after time.Duration
	// counted says that it is taken for a ping.
	counted bool
}

func (p *pacer) take(t *Tracker, before *observe.Sample, had, records records, at time.Time) {
	x, old := &t.sample.Exchange, &before.Exchange
	if t.isFramedPing(at) && t.sample.In.Moved.After(p.framedPing) {
		since := latest(x.Last, p.framedPing)
		p.framedPing = t.sample.In.Moved
		p.notePause(t, had, p.framedPing.Sub(since), p.framedPing)
		p.noteLone(t, pingFrame, p.framedPing.Sub(since))
	}
	if records.count == 0 || !x.Last.After(old.Last) {
		return
	}
	gap := x.Gap
	switch {
	case had.count == 0 && !t.heldHead.IsZero():
		gap = x.Last.Sub(x.Sent)
	case t.sample.Blind && x.Bursts == 0:
		gap = x.Last.Sub(latest(old.Last, x.Sent))
	case x.Bursts == old.Bursts:
		gap = 0
	case x.LongestGap > old.LongestGap:
		gap = max(gap, x.LongestGap)
	}
	// The wait for the reply begins only when the upload has arrived.
	gap = min(gap, x.Last.Sub(latest(p.framedPing, x.Acked)))
	p.notePause(t, had, gap, x.Last)
	p.notePing(t, records, had, gap)
	p.noteLump(x)
	// A server needs some round trips to send much after a pause.
	if x.Last.Sub(p.woke) < 300*time.Millisecond+4*t.sample.RTT {
		p.Rush = records.bytes - p.Before
	}
}

func (p *pacer) notePause(t *Tracker, had records, gap time.Duration, end time.Time) {
	if gap < leastPause || had.ended() {
		return // what follows an end is another stream's
	}
	if had.count > 0 || end.Sub(t.records().began) >= gap {
		p.Pause = max(p.Pause, gap)
	}
	if gap >= p.Silence {
		p.Silence, p.woke, p.Before, p.Rush = gap, end, had.bytes, 0
	}
	if gap >= t.conn.StallAfter {
		if p.Stalled += gap; p.FirstStall.IsZero() {
			p.FirstStall = end.Add(-gap)
		}
	}
}

func (p *pacer) notePing(t *Tracker, r, had records, gap time.Duration) {
	x := &t.sample.Exchange
	// Without the kernel, the gap is that between two polls, and the last bytes of any burst may seem alone.
	alone := gap >= leastPause && (!t.sample.Blind || gap >= time.Second)
	if alone && had.count > 0 && r.last() <= maxPing && !r.marked() && x.BurstBytes < 2*maxPing {
		p.noteLone(t, r.last(), gap)
	} else {
		if gap < leastPause && p.lone.counted && !p.pinging {
			p.Pings-- // it was the first of a run of compressed events
		}
		p.lone, p.pinging = loneRecord{}, false
	}
	if p.pinging || r.pingedAtStart() {
		t.conn.Endpoint.Pinged = true
	}
}

// noteLone counts a ping. It is sure if it has the documented size, or keeps the pace of the one before.
// After a short pause it is otherwise a compressed event that came late.
func (p *pacer) noteLone(t *Tracker, size uint16, after time.Duration) {
	const shortPause = 2 * time.Second
	steady := p.lone.size != 0 && (after-p.lone.after).Abs() < after/4
	p.pinging = steady || size >= pingEvent && after >= time.Second
	p.lone = loneRecord{size, after, p.pinging || after >= min(shortPause, t.conn.StallAfter/4)}
	if p.lone.counted {
		p.Pings++
	}
}

// pingedAtStart fits the ping that the Messages API sends after its first two events.
func (r records) pingedAtStart() bool {
	for i := 1; i < min(len(r.head)-1, 5); i++ {
		if size := r.head[i]; size <= maxPing && size < r.head[i+1] && 2*size < r.head[i-1] {
			return true
		}
	}
	return false
}

// isFramedPing tells a compressed ping from a PING frame, which the client would have
// asked for or acknowledged, and from GOAWAY, which a close follows.
func (t *Tracker) isFramedPing(at time.Time) bool {
	const reaction = 100 * time.Millisecond
	s, x := t.sample, &t.sample.Exchange
	if !t.conn.HTTP2 || x.Tail[0] != pingFrame || x.Records < 4 || x.Tail[1] <= emptyFrame {
		return false
	}
	answered := s.In.Moved.Sub(x.Control) < 2*s.RTT+reaction
	closing := !s.In.Alert.IsZero() || !s.In.FIN.IsZero()
	return at.Sub(s.In.Moved) >= reaction && s.Unread == 0 && !answered && !closing && s.In.Moved.Sub(x.Last) >= leastPause
}

func (p *pacer) noteLump(x *observe.Exchange) {
	if x.Bursts == p.lumpBurst || x.BurstBytes < LeastLump || x.Gap < leastPause || x.Tail[0] < LeastLump/2 {
		return
	}
	if 10*max(x.BurstBytes, p.Lump) > 11*min(x.BurstBytes, p.Lump) {
		p.Lumps = 0
	}
	p.Lumps, p.Lump, p.lumpBurst = p.Lumps+1, x.BurstBytes, x.Bursts
}
