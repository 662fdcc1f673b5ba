package correlate

import (
	"net/netip"
	"time"

	"streamwatch/correlate/event"
	"streamwatch/correlate/observe"
)

// fakeAddresses is the range from which TUN proxies hand out addresses for names.
var fakeAddresses = []netip.Prefix{netip.MustParsePrefix("198.18.0.0/15"), netip.MustParsePrefix("fc00::/18")}

// conn is a watched connection. One that stands for a failed name lookup, or for
// an attempt that left no trace, is closed from the start.
type conn struct {
	observe.Opened
	process  *process
	endpoint *endpoint
	request  *request
	// sampled is the time of the latest sample.
	sampled time.Time
	// probed is when a test of its silence last reported.
	probed time.Time
	closed bool
	// used counts the requests that it has carried before the present one.
	used int

	// tunnel is the proxy's handshake, and refusal the proxy's answer if that was no.
	tunnel    bool
	refusal   string
	helloSize int64
	// named says that its own hello named Host, with no proxy in between.
	named     bool
	plainHTTP bool
	http2     bool

	// route is the present route, and detour the first that differed from the original.
	route, detour observe.Route
	rerouted      time.Time

	// inner is the request that a leg carries, and shared says that it carries others beside.
	inner  *request
	shared bool
	// askers are the requests that wait for the findings of tests on it.
	askers map[observe.Test]*request
}

// proxied is true if the client has asked the peer to pass its bytes on.
func (k *conn) proxied() bool { return k.tunnel || k.ProxySetting != "" }

// tunnelled is true if the peer passes the bytes on as they are, and is no gateway that speaks HTTP.
func (k *conn) tunnelled() bool { return k.proxied() && !k.plainHTTP || k.fake() || k.Route.Tunnel }

func (k *conn) fake() bool {
	for _, prefix := range fakeAddresses {
		if prefix.Contains(k.Peer.Addr()) {
			return true
		}
	}
	return false
}

// name returns the API's name, or its address.
func (k *conn) name() string {
	if k.Host == "" && k.Peer.IsValid() {
		return k.Peer.String()
	}
	return k.Host
}

func (c *Correlator) subject(k *conn) event.Subject {
	p := k.process
	return event.Subject{PID: p.PID, UID: p.UID, Process: p.Name, Host: k.name(), Client: p.Client, Project: p.Project, Cgroup: p.Cgroup}
}

func (c *Correlator) connID(k *conn) string { return c.id("c", uint64(k.Conn)) }

func (c *Correlator) newConn(o observe.Opened, at time.Time) *conn {
	k := &conn{Opened: o, route: o.Route, sampled: at}
	if o.Leg {
		k.process, k.endpoint = &process{}, &endpoint{}
	} else {
		k.process, k.endpoint = c.process(o.PID), c.endpoint(k.name())
	}
	c.newRequest(k, at)
	return k
}

func (c *Correlator) announce(k *conn) {
	c.emit(event.TypeConnection, &event.Connection{ID: c.connID(k), Subject: c.subject(k), Peer: k.Peer, Local: k.Local})
}

func (c *Correlator) onOpened(o observe.Opened, at time.Time) {
	if c.conns[o.Conn] != nil {
		return
	}
	k := c.newConn(o, at)
	c.conns[o.Conn] = k
	if !o.Leg {
		c.announce(k)
		c.endLookups(k.process)
		return
	}
	if c.legs[o.PID] == nil {
		c.legs[o.PID] = map[*conn]struct{}{}
	}
	c.legs[o.PID][k] = struct{}{}
}

// release forgets a connection. It can no longer be tested.
func (c *Correlator) release(k *conn) {
	if c.conns[k.Conn] != k || len(k.askers) > 0 {
		return
	}
	delete(c.conns, k.Conn)
	if delete(c.legs[k.PID], k); len(c.legs[k.PID]) == 0 {
		delete(c.legs, k.PID)
	}
	k.closed = true
	c.out.Released = append(c.out.Released, k.Conn)
}

func (c *Correlator) sample(k *conn) {
	if !k.closed {
		c.out.Samples = append(c.out.Samples, k.Conn)
	}
}

func (c *Correlator) onSample(s *observe.Sample, at time.Time) {
	k := c.conns[s.Conn]
	if k == nil {
		return
	}
	r := k.request
	k.sampled, k.closed = at, s.Edge == observe.Close
	k.http2 = k.http2 || s.HTTP2 || isControlFrame(s.Exchange.ControlSize) && s.Exchange.Control.Sub(s.Exchange.Sent) > time.Millisecond
	if s.Exchange.Number > r.exchange && r.sample != unsampled {
		// A turn was lost. The kernel holds the present exchange whole all the same.
		r.partial = true
		r = c.nextRequest(r, s.Exchange.Start)
	}
	c.take(r, s, at)
	if s.Edge == observe.Turn {
		// Only on HTTP/2 does a client send during a reply. That tells also where an adopted leg's sizes do not.
		multiplexed := k.http2 || s.Exchange.Control.After(s.Exchange.First)
		if records, _ := r.answer(); k.Leg && multiplexed && records > 0 && r.reading() != ended {
			k.shared = true
		}
		if r.continues(at, c.StallAfter) {
			r.carryOn(at)
		} else {
			r = c.nextRequest(r, at)
		}
		r.exchange = s.Exchange.Number + 1
	}
	c.update(r)
}

// nextRequest ends a request because its connection is used again.
func (c *Correlator) nextRequest(r *request, at time.Time) *request {
	k := r.conn
	if r.end == notOver {
		c.finishRequest(r, reused, at)
	}
	k.used++
	next := c.newRequest(k, at)
	next.idleBefore = between(r.progress(), at)
	s := *r.sample
	s.Edge, s.Exchange = "", observe.Exchange{Start: at, Sent: at}
	next.sample, next.baseline = &s, counters{s.Segments, s.Retransmits, s.Drops}
	c.update(r)
	return next
}

func (c *Correlator) onHead(h observe.Head, at time.Time) {
	k := c.conns[h.Conn]
	if k == nil {
		return
	}
	r := k.request
	switch h.Kind {
	case observe.Tunnel:
		k.tunnel = true
	case observe.TunnelReply:
		k.tunnel, k.refusal = true, h.Refusal
	case observe.Hello:
		k.helloSize, k.named = h.Size, !k.tunnel && h.Host != ""
	case observe.Request:
		k.plainHTTP, r.head = true, &h
	case observe.Reply:
		if h.Status >= 200 || h.Status == 101 {
			r.reply = &h
		}
	}
	if k.Host == "" && h.Host != "" {
		k.Host = h.Host
	}
	if h.Refusal != "" && r.end == notOver {
		c.finishRequest(r, refused, at)
		c.update(r)
	} else if h.Status >= 300 {
		c.sample(k)
	}
}

func (c *Correlator) onRerouted(o observe.Rerouted) {
	k := c.conns[o.Conn]
	if k == nil {
		return
	}
	k.route = o.Route
	c.sampleSoon(k)
	if moved := o.Route.Index != k.Route.Index || o.Route.SourceGone; moved && (k.rerouted.IsZero() || k.request.sample.In.Moved.After(k.rerouted)) {
		k.detour, k.rerouted = o.Route, c.now
	} else if o.Route.SourceGone || o.Route.Tunnel && !k.detour.Tunnel && moved {
		k.detour = o.Route
	}
}

func (c *Correlator) onVanished(id observe.ConnID) {
	k := c.conns[id]
	if k == nil {
		return
	}
	k.closed = true
	if r := k.request; r.end == notOver {
		r.partial = !c.Unprivileged
		c.finishRequest(r, vanished, c.now)
	}
	c.update(k.request)
}
