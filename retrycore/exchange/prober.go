package exchange

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"time"

	"golang.org/x/sync/singleflight"

	"streamwatch/retrycore"
)

// longestControlPause bounds the pause between control connections behind a box that drops keepalives.
const longestControlPause = time.Minute

// prober gathers the evidence on whether one attempt's connection lives.
type prober struct {
	conn  *net.TCPConn
	peer  netip.AddrPort
	paths *paths
	open  func(context.Context) (net.Conn, error)

	// start is the socket as the attempt found it, or zero if it is new.
	start socketState
	// first is that in either case, and so has the bytes of the handshake.
	first socketState
	log   probeLog
	// own is what this connection has shown during the attempt.
	own retrycore.PathHistory
	// answered counts the keepalives of the present silence that were.
	answered       int
	stopKeepalives func()
	// hurried is when a keepalive was last sent ahead of the kernel's timer.
	hurried time.Time
	// restoreBackoff is nil unless retransmissions are hurried.
	restoreBackoff func()
	controls       controlSeries
	pinger         pinger
}

// controlSeries holds the control connections of one run of lost probes.
type controlSeries struct {
	latest  control
	pending <-chan singleflight.Result
	next    time.Time
	// outage is true if one of them failed.
	outage bool
}

// newProber returns nil if the kernel does not describe the connection. If open is
// nil, a plain connection to the same peer serves as the control.
func newProber(conn *net.TCPConn, reused bool, paths *paths, open func(context.Context) (net.Conn, error)) *prober {
	state, ok := readSocket(conn)
	if !ok {
		return nil
	}
	p := &prober{conn: conn, peer: addrPort(conn.RemoteAddr()), paths: paths, open: open, first: state, log: newProbeLog(state, reused)}
	if reused {
		p.start = state
	}
	if open == nil {
		p.open = func(ctx context.Context) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", p.peer.String())
		}
	}
	p.pinger = pinger{paths: paths, open: p.open}
	p.learn(p.log.takeSegments(state))
	return p
}

// poll reads the socket of a silent connection, and starts what the evidence still lacks.
func (p *prober) poll(silent time.Duration) {
	if p.stopKeepalives == nil {
		p.stopKeepalives = p.paths.keepalives.start(p.conn)
	}
	p.read()
	p.countPing()
	postponeTimeout(p.conn, silent)
	p.collectControl()
	due := p.controls.pending == nil && !p.log.last.at.Before(p.controls.next)
	l, s := p.nearLiveness(), p.log.last
	if due && l.WantsControl() {
		ask := !s.uploadStuck()
		p.controls.pending = p.paths.controls.DoChan(fmt.Sprint(p.peer, ask), func() (any, error) { return tryControl(p.open, l.History, ask), nil })
	}
	p.hurry(l)
	p.pinger.collect(s.at)
	p.pinger.follow(s, l.History)
	if p.pinger.wantsPing(s, l.Control == retrycore.ControlOpened) {
		p.pinger.ping(s.at)
	}
}

// countPing takes a PING that the TCP peer has not acknowledged for a probe, as it stands in for a keepalive.
func (p *prober) countPing() {
	s, ping := p.log.last, p.pinger.pending
	if ping != nil && !ping.queued && s.inFlight > 0 && len(p.log.unanswered) == 0 && s.heard().Before(ping.sent) {
		p.log.unanswered = append(p.log.unanswered, probe{ping.sent, ping.sent})
	}
}

// awaitsProbe reports whether one is outstanding on a path that has lost nothing, where a few prove a death.
func (p *prober) awaitsProbe() bool {
	return len(p.log.unanswered) > 0 && len(p.log.unanswered) <= 2*retrycore.FewestProbes && !p.own.Lossy() && !p.controls.outage
}

// hurry sends the next probe sooner than the kernel would.
func (p *prober) hurry(l retrycore.Liveness) {
	// backedOff is the number of timeouts after which the least timer has grown to about a keepalive's.
	const backedOff = 2
	s := p.log.last
	if s.Timeouts >= backedOff && p.restoreBackoff == nil {
		p.restoreBackoff = limitBackoff(p.conn)
	}
	if s.inFlight > 0 || !p.awaitsProbe() || l.Lost < len(p.log.unanswered) || l.History.Lossy() {
		return
	}
	latest := p.log.unanswered[l.Lost-1]
	left := latest.before
	if p.hurried.Equal(latest.after) {
		left = p.hurried
	}
	if s.at.Sub(left) >= hurriedEvery {
		sendKeepalive(p.conn)
		p.hurried = s.at
	}
}

func (p *prober) stopHurrying() {
	if p.restoreBackoff != nil {
		p.restoreBackoff()
		p.restoreBackoff = nil
	}
}

func (p *prober) read() {
	state, ok := readSocket(p.conn)
	if !ok {
		return
	}
	shown, heard := p.log.update(state, p.own.ProbeTimeout())
	if !heard {
		return
	}
	p.stopHurrying()
	p.answered += shown.Probes - shown.ProbesLost
	if p.controls.outage && shown.ProbesLost > 0 {
		// An outage is one event, and says little about random loss.
		shown.Probes, shown.ProbesLost = shown.Probes-shown.ProbesLost+1, 1
	}
	p.learn(shown)
	p.controls = controlSeries{}
}

func (p *prober) learn(shown retrycore.PathHistory) {
	p.own = p.own.Add(shown)
	p.paths.learn(p.peer.Addr(), shown, p.log.last.at)
}

func (p *prober) collectControl() {
	var c control
	select {
	case result := <-p.controls.pending:
		c, p.controls.pending = result.Val.(control), nil
	default:
		return
	}
	firstLost := p.log.unanswered[0].before
	switch now := p.log.last.at; {
	case c.result == retrycore.ControlFailed:
		p.controls.outage = true
	case c.opened.Before(firstLost):
		return // It was made for another connection, and says nothing about this loss.
	case c.result == retrycore.ControlOpened:
		p.controls.next = now.Add(min(now.Sub(firstLost)/2, longestControlPause))
	}
	// Other connections share it, so it goes into this one's history alone.
	p.controls.latest, p.own = c, p.own.Add(c.shown)
}

// liveness returns the evidence on the whole way once that is in doubt, and else that on the way to the TCP peer.
func (p *prober) liveness() retrycore.Liveness {
	near := p.nearLiveness()
	if far := p.pinger.liveness(p.log.last, near.History); far.Lost >= retrycore.FewestProbes-1 && near.Lost == 0 {
		return far
	}
	return near
}

func (p *prober) nearLiveness() retrycore.Liveness {
	history, c := p.paths.history(p.peer.Addr(), p.own, p.log.last.at), p.controls.latest
	overdue := p.log.last.at.Add(-history.ProbeTimeout())
	l := retrycore.Liveness{
		History: history, Answered: p.answered, Lost: p.log.lost(time.Time{}, overdue),
		Unacked: p.log.last.Timeouts > 0, Control: c.result,
	}
	if l.Lost > 0 && p.log.last.uploadStuck() {
		l.Lost++ // The first transmission was lost too.
	}
	if !c.opened.IsZero() {
		l.LostSinceControl = p.log.lost(c.opened, overdue)
	}
	return l
}

// tcpInfo returns the last reading, with the counts of this attempt alone.
func (p *prober) tcpInfo() TCPInfo {
	info := p.log.last.TCPInfo
	info.Segments, info.Retransmits = info.Segments-p.start.Segments, info.Retransmits-p.start.Retransmits
	return info
}

// carried returns the bytes of this attempt that have arrived, in each direction.
func (p *prober) carried() (up, down int64) {
	return int64(p.log.last.acked - p.first.acked), int64(p.log.last.received - p.first.received)
}

// stop takes a last reading, and leaves the connection fit for the pool.
func (p *prober) stop() {
	p.read()
	p.pinger.stop(p.log.last.at)
	p.stopHurrying()
	if p.stopKeepalives != nil {
		p.stopKeepalives()
	}
}

// abort closes a dead connection, so that the kernel stops sending a request that has been replaced.
func (p *prober) abort() {
	_ = p.conn.SetLinger(0) // It fails on a closed connection only.
	p.conn.Close()
}
