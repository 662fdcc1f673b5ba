package netpath

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"streamwatch/correlate/observe"
)

const (
	// connectPatience allows for one lost SYN, which is resent after a second.
	connectPatience = 1600 * time.Millisecond
	// freshLife is how long a new connection stays open for the tests that share it.
	freshLife = 4 * time.Second
	// longestQueue is how long the answer to one that failed is still listened for.
	longestQueue = 15 * time.Second
	// maxPeers is the size at which peers that nobody has asked about lately are forgotten.
	maxPeers = 256
)

// peerKey holds all that decides the path to a peer.
type peerKey struct {
	namespace         Namespace
	mark, uid, device uint32
	peer              netip.AddrPort
}

// peer is what the connections to one peer share.
type peer struct {
	// turn is the earliest time for the next new connection.
	turn   time.Time
	latest *fresh
	// tracing is held while hops are sought.
	tracing sync.Mutex

	// sizing is held while the MTU is sought on new connections, and guards the last result.
	sizing sync.Mutex
	sized  time.Time
	mtu    int
}

// fresh is a new connection that stands for all to its peer.
type fresh struct {
	start time.Time
	done  chan struct{}
	// These are set before done is closed.
	connect, keepalive observe.Echo
	err                error
	// log is the line, to read its echoes from. It is nil if there was none.
	log *line
	// users counts the tests that want it probed as a control.
	users atomic.Int32

	// mu is held to use line, which is nil after freshLife.
	mu   sync.Mutex
	line *line
}

func (t *test) peerOf(addr netip.AddrPort) *peer {
	t.mu.Lock()
	defer t.mu.Unlock()
	key := peerKey{t.target.Namespace, t.target.Mark, t.target.UID, t.target.Device, addr}
	if t.peers[key] == nil {
		for key, p := range t.peers {
			if len(t.peers) > maxPeers && t.now().Sub(p.turn) > time.Minute {
				delete(t.peers, key)
			}
		}
		t.peers[key] = &peer{turn: t.now()}
	}
	return t.peers[key]
}

// nextTurn books the next new connection. It must be called with mu held.
func (p *peer) nextTurn(now time.Time) time.Time {
	if p.turn.After(now) {
		now = p.turn
	}
	p.turn = now.Add(dialSpacing)
	return now
}

// bookTurn returns the earliest time for a new connection, and keeps others from it.
func (t *test) bookTurn(addr netip.AddrPort) time.Time {
	p := t.peerOf(addr)
	t.mu.Lock()
	defer t.mu.Unlock()
	return p.nextTurn(t.now())
}

// awaitTurn waits until a new connection to the target's peer is allowed.
func (t *test) awaitTurn() error {
	t.sleepUntil(t.ctx, t.bookTurn(t.target.Peer))
	return t.mayReach(t.ctx, t.target.Peer.Addr())
}

// startFresh returns a new connection that begins no earlier than since.
func (t *test) startFresh(addr netip.AddrPort, since time.Time) *fresh {
	p := t.peerOf(addr)
	t.mu.Lock()
	defer t.mu.Unlock()
	if p.latest == nil || p.latest.start.Before(since) {
		f := &fresh{start: p.nextTurn(t.now()), done: make(chan struct{})}
		p.latest = f
		t.running.Go(func() { t.open(f, addr) })
	}
	return p.latest
}

// fresh is startFresh, and waits for the result.
func (t *test) fresh(addr netip.AddrPort, since time.Time) (*fresh, error) {
	f := t.startFresh(addr, since)
	<-f.done
	return f, f.err
}

func (f *fresh) finished() bool {
	select {
	case <-f.done:
		return true
	default:
		return false
	}
}

// keepProbing has the connection probed, or listened to if it failed, until release is called.
func (f *fresh) keepProbing() (release func()) {
	f.users.Add(1)
	return func() { f.users.Add(-1) }
}

// probes returns the keepalives on a finished connection.
func (f *fresh) probes() []observe.Echo {
	if !answeredAlive(f.connect) {
		return nil
	}
	return f.log.probes()[1:] // the first is the SYN
}

// queued returns how long the answer to a finished connection that failed has taken, or 0 if none came.
func (f *fresh) queued() time.Duration {
	f.log.mu.Lock()
	defer f.log.mu.Unlock()
	if f.log.accepted.IsZero() {
		return 0
	}
	return f.log.accepted.Sub(f.connect.Sent)
}

// use calls do with the connection's line, if it still has one.
func (f *fresh) use(do func(*line) error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.line == nil {
		return nil
	}
	return do(f.line)
}

func (t *test) open(f *fresh, addr netip.AddrPort) {
	var file *os.File
	if t.sleepUntil(t.ctx, f.start) {
		file, f.err = t.handshake(f, addr)
	}
	f.err = errors.Join(f.err, t.ctx.Err())
	close(f.done)
	if file == nil {
		return
	}
	for end := t.now().Add(freshLife); t.ctx.Err() == nil && (t.now().Before(end) || f.users.Load() > 0); {
		probe := func(l *line) error {
			_, err := l.send(t.ctx, l.rapid())
			return err
		}
		if f.users.Load() == 0 || f.keepalive.Response == "" || f.use(probe) != nil {
			t.sleepUntil(t.ctx, t.now().Add(packetSpacing))
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.line != nil {
		f.line.close()
		f.line = nil
	}
	file.Close()
}

func (t *test) handshake(f *fresh, addr netip.AddrPort) (*os.File, error) {
	if err := t.mayReach(t.ctx, addr.Addr()); err != nil {
		return nil, err
	}
	fd, err := socketLike(t.target, addr.Addr(), unix.SOCK_STREAM, unix.IPPROTO_TCP)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "probe")
	l := t.newLine(addr)
	if t.filter != nil {
		err = l.openRaw(localAddress(fd), nil)
	} else {
		l.own, err = file, optionsFor(addr.Addr()).queueErrors(fd)
	}
	if err != nil {
		return file, err
	}
	f.line, f.log = l, l
	tag := l.expect(shape{syn: true})
	l.lastKeepalive = time.Time{} // that was the SYN
	ctx, cancel := context.WithTimeout(t.ctx, connectPatience+min(t.History.RTT, maxPatience))
	defer cancel()
	err = connectSocket(ctx, file, addr)
	l.local = netip.AddrPortFrom(localAddress(fd).Addr(), l.local.Port())
	f.connect = l.connected(tag, outcome(fd, err))

	l.state = func() Socket { return l.stateOf(fd) }
	if err != nil {
		// A probe with a low TTL would abort a connect that is still under way.
		_ = unix.Shutdown(fd, unix.SHUT_RDWR) // it fails if the connect has ended by itself
		l.state = func() Socket { return Socket{SndUna: uint32(f.start.UnixNano()), Window: 0xff00} }
	} else if l.isRaw() || t.line != nil { // it is compared with those on the old connection
		f.keepalive, err = l.insist(t.ctx, l.rapid())
		return file, err
	}
	return file, nil
}

// connected joins what the socket says of a connect with what the tap saw.
func (l *line) connected(tag int, said observe.Echo) observe.Echo {
	const tapDelay = 100 * time.Millisecond
	took := l.now().Sub(l.lastSent)
	if l.isRaw() && said.Response != observe.Nothing {
		l.await(l.ctx, tag, took+tapDelay)
	}
	l.settle(tag, said)
	e := l.echo(tag)
	switch {
	case answeredAlive(said):
		e.Response, e.RTT = observe.Acknowledged, took
	case answeredAlive(e):
		e.Response = observe.Filtered // the SYN-ACK reached the interface, and not the socket
	}
	return e
}

// stateOf returns the state of a connection of our own on which nothing was sent.
func (l *line) stateOf(fd int) Socket {
	const optionTimestamps = 1 // TCPI_OPT_TIMESTAMPS
	l.mu.Lock()
	defer l.mu.Unlock()
	s := l.socket
	s.Window = 0x100
	if info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
		s.RTT, s.Timestamps = time.Duration(info.Rtt)*time.Microsecond, info.Options&optionTimestamps != 0
	}
	stamp, err := unix.GetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_TIMESTAMP)
	s.TSVal, s.Timestamps = uint32(stamp), s.Timestamps && err == nil
	return s
}
