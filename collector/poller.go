package collector

import (
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/vishvananda/netlink"

	"streamwatch/bpf"
	"streamwatch/correlate/observe"
)

const (
	// pollInterval is short enough to meet each attempt of a client that retries.
	pollInterval = 200 * time.Millisecond
	// leastRequest is more than HTTP/2's control frames come to between two polls.
	leastRequest = 200
	// leastFirstRequest is more than a TLS hello.
	leastFirstRequest = 2500
)

// poller is the source for a user without privileges. It knows byte counts and
// times from sock_diag, but no records, no resets and no short connections.
type poller struct {
	collector *Collector
	woken     chan struct{}
	next      time.Time
	polls     int
	seen      map[uint64]bool
	asked     []observe.ConnID

	mu    sync.Mutex
	flows map[observe.ConnID]*bpf.KernelFlow
}

func newPoller(c *Collector) *poller {
	return &poller{collector: c, woken: make(chan struct{}, 1), flows: map[observe.ConnID]*bpf.KernelFlow{}}
}

func (p *poller) read(deadline time.Time) error {
	if deadline.IsZero() || deadline.After(p.next) {
		deadline = p.next
	}
	if len(p.asked) == 0 {
		select {
		case <-p.woken:
		case <-time.After(time.Until(deadline)):
		}
	}
	if len(p.asked) > 0 || !time.Now().Before(p.next) {
		p.poll()
	}
	return nil
}

func (p *poller) poll() {
	c := p.collector
	asked := p.asked
	p.polls++
	p.asked, p.next = nil, time.Now().Add(pollInterval)
	number, _ := inode("/proc/self/ns/net") // Open has checked that /proc is there
	ns := c.namespace(number, os.Getpid())
	if ns == nil {
		return
	}
	all := ns.sockets()
	gone := maps.Clone(p.flows)
	for _, s := range all {
		if id := observe.ConnID(s.cookie()); p.flows[id] != nil && s.info != nil {
			delete(gone, id)
			p.update(p.flows[id], s, ns)
		}
	}
	for id := range gone {
		p.release(id)
		c.vanish(id)
	}
	for _, id := range asked {
		if f := p.flows[id]; f != nil {
			p.report(f, bpf.KernelKindKIND_SAMPLE)
		}
	}
	seen, news := map[uint64]bool{}, false
	for _, s := range outbound(all) {
		seen[s.cookie()] = true
		news = news || !p.seen[s.cookie()] && (s.UID == uint32(os.Getuid()) || os.Geteuid() == 0)
	}
	if p.seen = seen; news {
		c.adopt(slices.Collect(maps.Keys(c.proxies)), true)
		c.adoptScope()
	}
}

// update derives turns from the byte counts.
func (p *poller) update(f *bpf.KernelFlow, s socket, ns *namespace) {
	now, next := p.collector.flowOf(s, f.Process, ns), *f
	sent, received := now.Out.Bytes-min(now.Out.Bytes, f.Out.Bytes), now.In.Bytes-min(now.In.Bytes, f.In.Bytes)
	x := &next.Exchange
	if sent >= leastRequest && (x.Start == 0 || x.First != 0) {
		p.report(f, bpf.KernelKindKIND_TURN)
		*x = bpf.KernelExchange{Number: x.Number + 1, Start: now.Out.Moved}
	}
	if x.Sent != 0 && x.Acked == 0 && s.WQueue == 0 {
		x.Acked = x.Sent
	}
	if sent > 0 {
		next.Out.Bytes, next.Out.Moved = now.Out.Bytes, now.Out.Moved
		if x.Start != 0 && x.First == 0 {
			x.Up, x.Sent = x.Up+uint32(sent), now.Out.Moved
		}
	}
	if received > 0 {
		next.In.Bytes, next.In.Moved = now.In.Bytes, now.In.Moved
		if x.First == 0 {
			x.First = now.In.Moved
		}
		x.Last, x.Down, x.Records = now.In.Moved, x.Down+uint32(received), x.Records+1
	}
	if next.Socket = now.Socket; next.Established == 0 {
		next.Established = now.Established
	}
	switch s.State {
	case netlink.TCP_CLOSE_WAIT, netlink.TCP_LAST_ACK:
		next.In.Fin = max(next.In.Fin, now.In.Fin)
	case netlink.TCP_FIN_WAIT1, netlink.TCP_FIN_WAIT2:
		if next.Out.Fin == 0 {
			next.Out.Fin = p.collector.clock.uptime()
		}
	}
	edge := received > 0 || next.In.Fin != f.In.Fin || next.Out.Fin != f.Out.Fin
	p.mu.Lock()
	*f = next
	p.mu.Unlock()
	if edge {
		p.report(f, bpf.KernelKindKIND_SAMPLE)
	}
}

func (p *poller) report(f *bpf.KernelFlow, kind bpf.KernelKind) {
	p.collector.onSnapshot(&bpf.KernelSnapshot{Kind: kind, Time: p.collector.clock.uptime(), Flow: *f})
}

func (p *poller) wake() {
	select {
	case p.woken <- struct{}{}:
	default:
	}
}

func (p *poller) pending() bool { return len(p.asked) > 0 }

// sample has nothing to say of those that are gone, as the next poll reports them.
func (p *poller) sample(ids []observe.ConnID) []observe.ConnID {
	p.asked = append(p.asked, ids...)
	return nil
}

func (p *poller) socket(id observe.ConnID) (flow bpf.KernelFlow, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if f := p.flows[id]; f != nil {
		return *f, true
	}
	return flow, false
}

func (p *poller) adopt(_ *namespace, flows []bpf.KernelFlow) {
	for _, f := range flows {
		id := observe.ConnID(f.Cookie)
		if p.flows[id] != nil {
			continue
		}
		f.Mode = bpf.KernelModeMODE_SECURE // with no valid cursor, every sample is blind
		if p.polls > 1 && f.Established != 0 {
			p.firstExchange(&f)
		}
		p.mu.Lock()
		p.flows[id] = &f
		p.mu.Unlock()
		p.asked = append(p.asked, id)
	}
}

// firstExchange takes all that a new connection has carried for one request and its reply.
func (p *poller) firstExchange(f *bpf.KernelFlow) {
	const clockTick = uint64(5 * time.Millisecond)
	if f.Out.Bytes < leastFirstRequest {
		return
	}
	f.Exchange = bpf.KernelExchange{Number: 1, Start: f.Opened, Sent: f.Out.Moved, Up: uint32(f.Out.Bytes)}
	// What came before the request left was the handshake. On a short path the clock cannot tell.
	slow := uint64(f.Socket.SrttUs)*uint64(time.Microsecond) > 2*clockTick
	if x := &f.Exchange; f.In.Moved+clockTick > f.Out.Moved && (!slow || f.In.Moved > f.Out.Moved+clockTick) {
		x.First, x.Last, x.Down, x.Records = f.In.Moved, f.In.Moved, uint32(f.In.Bytes), 1
	}
}

func (p *poller) release(id observe.ConnID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.flows, id)
}

// follow has nothing to attach: a proxy's legs are adopted like the rest.
func (p *poller) follow(int) error { return nil }
func (p *poller) unfollow(int)     {}
func (p *poller) close()           {}
