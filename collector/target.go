package collector

import (
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"streamwatch/bpf"
	"streamwatch/correlate/observe"
	"streamwatch/internal/cgroup"
)

// Target is a watched connection as a test needs it. Any goroutine may use it.
type Target struct {
	Local, Peer netip.AddrPort
	// Namespace tells its network namespace from others.
	Namespace uint32
	// Mark, UID and Device are what policy routing may steer its packets by.
	Mark, UID, Device uint32
	// Via is the tunnel that it ran through. A socket bound to that cannot go around it.
	Via uint32

	collector *Collector
	id        observe.ConnID
	namespace *namespace
	query     routeQuery
	first     observe.Route
	last      bpf.KernelSocketState
	acceptor  []int
}

// Socket is the state that a probe must agree with.
type Socket struct {
	// Open is false once the socket has closed; the rest is then its last state.
	Open                   bool
	SndUna, SndNxt, RcvNxt uint32
	Window                 uint16
	Timestamps             bool
	TSVal, TSEcho          uint32
	RTT                    time.Duration
	MTU                    int
	// Heard is when a segment last reached the socket.
	Heard time.Time
}

// Target returns a watched connection, or nil if its namespace is out of reach.
func (c *Collector) Target(id observe.ConnID) *Target {
	k := c.conns[id]
	if k == nil || k.namespace == nil {
		return nil
	}
	t := &Target{
		Local: k.local(), Peer: k.peer(), Namespace: k.namespace.inode,
		Mark: k.socket.Mark, UID: k.socket.Uid, Device: k.socket.BoundDevice,
		collector: c, id: id, namespace: k.namespace, query: k.routeQuery(), first: k.first, last: k.socket,
	}
	if t.Device == 0 && k.first.Tunnel {
		t.Via = uint32(k.first.Index)
	}
	for pid, p := range c.proxies {
		if p == k.proxy {
			t.acceptor = append(t.acceptor, pid)
		}
	}
	return t
}

// Enter runs f on a thread in the connection's network namespace.
func (t *Target) Enter(f func() error) error { return t.namespace.enter(f) }

// Socket reads the socket's state anew.
func (t *Target) Socket() Socket {
	flow, open := t.collector.source.socket(t.id)
	if open {
		t.last = flow.Socket
	}
	s := &t.last
	return Socket{
		Open: open, SndUna: s.SndUna, SndNxt: s.SndNxt, RcvNxt: s.RcvNxt,
		Window: uint16(min(s.RcvWnd>>s.WindowScale, 0xffff)), Timestamps: s.Timestamps, TSVal: s.TsVal, TSEcho: s.TsEcho,
		RTT: time.Duration(s.SrttUs) * time.Microsecond, MTU: int(s.Pmtu), Heard: t.collector.clock.at(flow.In.Last.Time),
	}
}

// SourceGone is true if the connection's own address is no longer this machine's to send from.
func (t *Target) SourceGone() bool { return t.namespace.route(t.query).SourceGone }

// WouldLeak is true if the connection ran through a tunnel that a packet to the
// peer would now go around.
func (t *Target) WouldLeak(peer netip.Addr) bool {
	if !t.first.Tunnel {
		return false
	}
	q := t.query
	if peer != q.peer {
		q.source, q.peer = netip.Addr{}, peer
	}
	return t.namespace.route(q).Index != t.first.Index
}

// Acceptor says whether the local process at the other end is suspended, and how
// many bytes of this connection it has not read.
func (t *Target) Acceptor() (stopped bool, unread uint32) {
	for _, s := range t.namespace.sockets() {
		if s.peer() == t.Local && s.ID.SourcePort == t.Peer.Port() {
			unread = s.RQueue
		}
	}
	return slices.ContainsFunc(t.acceptor, suspended), unread
}

func suspended(pid int) bool {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return false
	}
	if stat, err := proc.Stat(); err == nil && strings.EqualFold(stat.State, "T") {
		return true
	}
	dir, _ := cgroup.Of(pid)
	events, _ := os.ReadFile(dir + "/cgroup.events") // a cgroup out of reach is not known to be frozen
	return strings.Contains(string(events), "frozen 1")
}
