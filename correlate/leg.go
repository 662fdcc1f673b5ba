package correlate

import (
	"cmp"
	"math"
	"time"

	"streamwatch/correlate/observe"
)

const (
	// legLinger keeps a closed leg until its inner connection has ended too.
	legLinger = 10 * time.Second
	// surveyTime is ample for the samples of a proxy's legs to come.
	surveyTime = 50 * time.Millisecond
	// legOverhead is more than a tunnel's handshake or a gateway's headers add.
	legOverhead = 16 << 10
	maxChain    = 4
)

// boxed is true if a local process ends the connection's TCP.
func (r *request) boxed() bool {
	k, s := r.conn, r.sample
	if k.Route.Local || k.fake() {
		return k.Acceptor.PID != 0
	}
	// A VPN forwards packets, which takes a hop or at least some time.
	return k.Acceptor.PID != 0 && s.SynTTL != 0 && observe.Routers(s.SynTTL) == 0 && between(s.Opened, s.Established) < 2*time.Millisecond
}

// wire returns the request as it leaves this machine: r itself, or what a local
// proxy makes of it. It returns false while the proxy's legs are being sampled.
func (c *Correlator) wire(r *request) (*request, bool) {
	w := r
	for range maxChain {
		if w.boxed() && (w.leg == nil || w.leg.closed && w.leg.request.stage() == connecting && r.end == notOver) && !c.pair(r, w) {
			return w, false
		}
		if w.leg == nil {
			break
		}
		w = w.leg.request
	}
	return r.outer(), true
}

// outer is wire without the search.
func (r *request) outer() *request {
	w := r
	for i := 0; w.leg != nil && i < maxChain; i++ {
		w = w.leg.request
	}
	if r.end == left && w.broke() && !w.endedAt.Before(r.endedAt) {
		w.end = left // the server only followed the client
	}
	return w
}

// pair finds the leg that carries w, and says whether the search is done.
func (c *Correlator) pair(r, w *request) bool {
	legs := c.legs[w.conn.Acceptor.PID]
	if c.now.Sub(w.surveyed) > time.Second {
		w.surveyed = c.now
		for k := range legs {
			if _, ok := legDelay(w, k); ok {
				c.sample(k)
			}
		}
	}
	if c.holdBack(r, w.surveyed.Add(surveyTime)) {
		return false
	}
	var best *conn
	least := math.Inf(1)
	for k := range legs {
		if cost, ok := legCost(w, k); ok && cmp.Or(cmp.Compare(cost, least), cmp.Compare(k.Conn, best.id())) < 0 {
			best, least = k, cost
		}
	}
	if best != nil {
		w.leg, best.inner = best, w
	}
	return true
}

func (k *conn) id() observe.ConnID {
	if k == nil {
		return 0
	}
	return k.Conn
}

// legDelay returns how long after the inner request the leg began to carry one.
func legDelay(inner *request, k *conn) (time.Duration, bool) {
	leg := k.request
	if other := k.inner; other != nil && other.conn != inner.conn && other.end == notOver && other.leg == k {
		return 0, false
	}
	if k.Host != "" && k.Host != inner.conn.Host && inner.conn.proxied() {
		return 0, false
	}
	if leg.end != notOver && leg.endedAt.Before(inner.start) {
		return 0, false
	}
	// A tunnel's leg lives as long as the client's connection. A gateway's may be older than the request.
	began, start, x := leg.start, inner.start, &inner.sample.Exchange
	if inner.conn.tunnelled() {
		began, start = leg.sample.Opened, inner.sample.Opened
	}
	if k.Adopted && (k.used == 0 || inner.conn.tunnelled()) {
		return 0, true
	}
	delay := began.Sub(start)
	return delay.Abs(), delay > -5*time.Millisecond && began.Before(latest(inner.start, x.Sent, x.Acked).Add(legLinger))
}

// legCost says how badly a leg fits, by time and by size. A leg that carries much
// more than the request is shared, and says nothing about it.
func legCost(inner *request, k *conn) (float64, bool) {
	delay, ok := legDelay(inner, k)
	leg, in, out := k.request, inner.sample, k.request.sample
	if leg.stage() == connecting {
		// A failed connect counts only if no other leg has got further.
		return 1000 + delay.Seconds(), ok && inner.sample.Exchange.Down == 0
	}
	excess := func(sent, want int64) int64 {
		if sent < want && (out.Unacked > 0 || out.Unread > 0 || leg.stage() != exchanging) {
			return 0 // the rest is stuck in the proxy
		}
		return max(sent-want, want-sent)
	}
	off := excess(out.Out.Bytes, in.Out.Bytes)
	if !inner.conn.tunnelled() {
		off = min(excess(out.Out.Bytes, inner.up()), excess(leg.up(), inner.up()))
	}
	fed := in.Exchange.Last.IsZero() || out.In.Moved.After(in.Exchange.Last.Add(-time.Second))
	return float64(off)/1000 + delay.Seconds()*50, ok && fed && off < legOverhead+inner.up()/5
}

func (c *Correlator) updateLeg(r *request) {
	k := r.conn
	if r.end != notOver && !r.reported {
		r.reported = true
		c.wakeInner(k)
	}
	if k.request == r && r.end != notOver && c.reached(r, r.endedAt.Add(legLinger)) {
		c.release(k)
	}
}

// wakeInner has the client's request looked at, after news of the leg that carries it.
func (c *Correlator) wakeInner(k *conn) {
	inner := k.inner
	for i := 0; inner != nil && inner.conn.Leg && i < maxChain; i++ {
		inner = inner.conn.inner
	}
	if inner != nil {
		c.holdBack(inner, c.now.Add(time.Millisecond))
	}
}

// direct says that a leg goes to the API itself, and not into a tunnel of the proxy's.
func direct(inner, leg *request) bool {
	k := leg.conn
	if k.tunnel {
		return false
	}
	// A gateway speaks HTTP to the next server; a plain relay adds no byte.
	const handshake = 300
	extra := leg.sample.Out.Bytes - inner.sample.Out.Bytes
	transparent := extra <= 0 && extra > -handshake && leg.sample.Mode != observe.Plain || extra <= 0 && k.Peer.Port() == 443
	return k.named || !inner.conn.tunnelled() || transparent
}
