// Package stitch makes one story of a request that goes through the companion proxy.
//
// The kernel sees such a request twice, on the client's leg and on the proxy's,
// and takes the proxy's holding back and hanging up for faults. So the proxy's
// account stands, and the kernel adds what only it can tell: who broke the path.
package stitch

import (
	"net/netip"
	"slices"
	"sync"
	"time"

	"streamwatch/correlate/event"
	"streamwatch/correlate/verdict"
)

const (
	// grace is how long one side's last word waits for the other's. The kernel's
	// tests of a broken connection take about two seconds.
	grace = 4 * time.Second
	// slack is how far the two may differ on when something happened.
	slack = 2 * time.Second
	// maxLegs bounds the connections within this host that are remembered.
	maxLegs = 1 << 14
)

// Stitcher merges the kernel's events with those of proxies. Any goroutine may call it.
type Stitcher struct {
	emit func(event.Event)

	mu      sync.Mutex
	proxies []*Proxy
	// legs gives the port of each connection that stays within this host.
	legs map[string]uint16
	// told are the proxies' incidents, and found the kernel's, that may yet be joined.
	told, found map[key]*pending
}

type key struct {
	id  string
	uid uint32
}

type pending struct {
	*event.Incident
	// other is the other side's account of the same attempt, or nil.
	other *pending
	timer *time.Timer
}

// New returns a Stitcher that calls emit, one call at a time.
func New(emit func(event.Event)) *Stitcher {
	return &Stitcher{emit: emit, legs: make(map[string]uint16), told: make(map[key]*pending), found: make(map[key]*pending)}
}

// Add makes a proxy known until remove is called.
func (s *Stitcher) Add(p Proxy) (remove func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.proxies = append(s.proxies, &p)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.proxies = slices.DeleteFunc(s.proxies, func(other *Proxy) bool { return other == &p })
	}
}

// Kernel takes an event of a watcher.
func (s *Stitcher) Kernel(e event.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch e := e.(type) {
	case *event.Connection:
		s.noteLeg(e)
	case *event.Request:
		if s.proxied(e.Subject, e.Connection) {
			return
		}
	case *event.Retry:
		if s.proxied(e.Subject, e.Incident) {
			return
		}
	case *event.Incident:
		if port, ok := s.legs[e.Connection]; ok {
			s.remember(e.ID, port) // A retry names only its incident.
		}
		if s.found[key{e.ID, e.UID}] != nil || s.proxied(e.Subject, e.Connection) && !hiddenFromProxy(e) {
			s.kernelIncident(e)
			return
		}
	}
	s.emit(e)
}

func (s *Stitcher) noteLeg(c *event.Connection) {
	if peer := c.Peer.Addr().Unmap(); peer.IsLoopback() || peer == c.Local.Addr().Unmap() {
		s.remember(c.ID, c.Peer.Port())
	}
}

func (s *Stitcher) remember(id string, port uint16) {
	for old := range s.legs {
		if len(s.legs) < maxLegs {
			break
		}
		delete(s.legs, old)
	}
	s.legs[id] = port
}

// proxied reports whether a proxy of the same user tells of that connection.
// Another user's proxy tells only that user.
func (s *Stitcher) proxied(who event.Subject, id string) bool {
	return slices.ContainsFunc(s.proxies, func(p *Proxy) bool {
		return p.UID == who.UID && (p.PID == who.PID || slices.Contains(p.Ports, s.legs[id]))
	})
}

// hiddenFromProxy reports whether the fault lies with the proxy itself or before it.
func hiddenFromProxy(in *event.Incident) bool {
	return slices.Contains([]*verdict.Verdict{verdict.Frozen, verdict.NotReading, verdict.Suspended}, in.Verdict())
}

// onPath reports whether the kernel blames something between the proxy and the API.
func onPath(in *event.Incident) bool {
	return in.Party == verdict.Firewall || in.Party == verdict.Network || in.Party == verdict.VPN
}

func (s *Stitcher) kernelIncident(in *event.Incident) {
	own := *in // The watcher may go on revising it.
	own.Evidence = slices.Clone(in.Evidence)
	found := revise(s.found, &own)
	join(found, s.told)
	if told := found.other; told != nil && s.told[key{told.ID, told.UID}] == told {
		s.tell(told)
	}
	if in.State == event.Settled {
		s.expire(s.found, found)
	}
}

// Proxy takes an event of a proxy.
func (s *Stitcher) Proxy(e event.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	in, ok := e.(*event.Incident)
	if !ok {
		s.emit(e)
		return
	}
	told := revise(s.told, in)
	join(told, s.found)
	if in.State == event.Settled {
		s.expire(s.told, told)
	}
	s.tell(told)
}

func revise(side map[key]*pending, in *event.Incident) *pending {
	p := side[key{in.ID, in.UID}]
	if p == nil {
		p = new(pending)
		side[key{in.ID, in.UID}] = p
	}
	p.Incident = in
	return p
}

// join pairs p with the other side's account of the same socket at the same time.
func join(p *pending, others map[key]*pending) {
	for _, other := range others {
		if p.other == nil && other.other == nil && sameAttempt(p.Incident, other.Incident) {
			p.other, other.other = other, p
		}
	}
}

func sameAttempt(a, b *event.Incident) bool {
	plain := func(p netip.AddrPort) netip.AddrPort { return netip.AddrPortFrom(p.Addr().Unmap(), p.Port()) }
	socket := plain(a.Local) == plain(b.Local)
	if !a.Local.IsValid() || !b.Local.IsValid() { // A connect that failed leaves the proxy no address.
		socket = a.Host == b.Host && a.Received == 0 && b.Received == 0
	}
	over := func(in *event.Incident, before time.Time) bool {
		return in.State == event.Settled && in.Time.Add(slack).Before(before)
	}
	return socket && a.UID == b.UID && a.Status < 400 && b.Status < 400 && !over(a, b.Onset) && !over(b, a.Onset)
}

// tell emits a proxy's incident, which stays open while the kernel may add to it.
func (s *Stitcher) tell(told *pending) {
	final := told.State == event.Settled && (told.Status >= 400 || told.other != nil && told.other.State == event.Settled)
	if final {
		s.finish(s.told, told)
		return
	}
	in := merged(told)
	in.State = event.Open
	s.emit(in)
}

func merged(told *pending) *event.Incident {
	in := *told.Incident
	if told.other == nil {
		return &in
	}
	found := told.other.Incident
	in.Path, in.Timeline, in.Packets = found.Path, found.Timeline, found.Packets
	if found.Time.After(in.Time) {
		in.Time = found.Time
	}
	if onPath(found) || in.Party == verdict.Nobody && found.Party != verdict.Nobody && found.Party != verdict.None {
		// What the proxy guessed is dropped. What it did comes last in its evidence.
		if found.Verdict() != in.Verdict() {
			in.Evidence = in.Evidence[min(1, len(in.Evidence)):]
		}
		in.Party, in.Cause, in.Certainty, in.Advice, in.RuledOut = found.Party, found.Cause, found.Certainty, found.Advice, found.RuledOut
		in.Evidence = slices.Concat(found.Evidence, in.Evidence)
	}
	return &in
}

func (s *Stitcher) expire(side map[key]*pending, p *pending) {
	if p.timer == nil {
		p.timer = time.AfterFunc(grace, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.finish(side, p)
		})
	}
}

// finish gives the last word on an incident, unless that was given.
func (s *Stitcher) finish(side map[key]*pending, p *pending) {
	k := key{p.ID, p.UID}
	if side[k] != p {
		return
	}
	if p.timer != nil {
		p.timer.Stop()
	}
	// A fault on the path that the proxy never noticed is told by itself.
	if s.told[k] == p || p.other == nil && onPath(p.Incident) {
		in := merged(p)
		in.State = event.Settled
		s.emit(in)
	}
	delete(side, k)
}

// Close settles what still waits. No event may follow.
func (s *Stitcher) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, side := range []map[key]*pending{s.told, s.found} {
		for _, p := range side {
			s.finish(side, p)
		}
	}
}
