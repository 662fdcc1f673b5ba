package netpath

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"streamwatch/correlate/observe"
)

// maxHeaders bounds the packet headers that a finding keeps.
const maxHeaders = 32

// openRaw has the line send as the connection from local, whose state it then follows.
func (l *line) openRaw(local netip.AddrPort, state func() Socket) error {
	fd, err := socketLike(l.target, l.peer.Addr(), unix.SOCK_RAW, unix.IPPROTO_RAW)
	if err != nil {
		return err
	}
	l.local, l.state = local, state
	if err = l.attach(l); err != nil {
		unix.Close(fd)
		return err
	}
	l.rawSocket = fd
	return nil
}

func (l *line) sendRaw(sh shape) (tag int, err error) {
	s := l.state() // last of all: its timestamp must be the latest
	l.mu.Lock()
	l.socket = s
	l.mu.Unlock()
	tag = l.expect(sh)
	packet, header, err := build(l.local, l.peer, s, sh, uint8(tag))
	if err != nil {
		return 0, fmt.Errorf("build a probe: %w", err)
	}
	header.Time = l.lastSent
	l.mu.Lock()
	l.keep(header)
	l.mu.Unlock()
	err = unix.Sendto(l.rawSocket, packet, 0, sockaddr(netip.AddrPortFrom(l.peer.Addr(), 0)))
	if response := refusal(err); response != "" {
		l.settle(tag, observe.Echo{Response: response})
	} else if err != nil && !errors.Is(err, unix.ENOBUFS) && !errors.Is(err, unix.EAGAIN) { // a full queue is a loss like any other
		return 0, fmt.Errorf("send a probe: %w", err)
	}
	return tag, nil
}

func (l *line) keep(header observe.Packet) {
	if len(l.packets) < maxHeaders {
		l.packets = append(l.packets, header)
	}
}

func (l *line) headers() []observe.Packet {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.packets)
}

// oldestUnderWay returns the first keepalive that may still be answered, or else the
// latest probe. It must be called with mu held.
func (l *line) oldestUnderWay(now time.Time) *observe.Echo {
	since := now.Add(-l.socket.RTT - packetSpacing/2)
	for i := range l.echoes {
		if e := &l.echoes[i]; e.Response == observe.Nothing && e.Limit == 0 && e.Sent.After(since) {
			return e
		}
	}
	return &l.echoes[len(l.echoes)-1]
}

// hear takes a packet for the line's port. An ICMP error names its probe; a
// segment is taken to answer the latest, or the oldest of several that are under way.
func (l *line) hear(r reply) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s, h := &l.socket, r.header
	// Behind this machine's own DNAT the reply comes from another address.
	ours := r.peer == l.peer || r.icmp == "" && h.Flags&observe.ACK != 0 && h.Ack-s.SndUna <= s.SndNxt-s.SndUna
	if len(l.echoes) == 0 || !ours || l.last.udp {
		return
	}
	e, response := &l.echoes[len(l.echoes)-1], r.icmp
	ahead := int32(h.Seq - s.RcvNxt)
	switch {
	case r.icmp != "":
		if int(r.tag) < len(l.echoes) && (r.peer.Addr().Is4() || l.echoes[r.tag].Limit != 0) {
			e = &l.echoes[r.tag]
		}
	case h.Flags&observe.RST != 0:
		tag := s.RcvNxt - h.Seq - 1
		if l.last.syn {
			tag = s.SndUna - h.Ack
		}
		if l.last.marked && tag >= uint32(len(l.echoes)) {
			return // it answers the client's own last segments
		} else if l.last.marked {
			e = &l.echoes[tag]
		}
		response = observe.Refused
	case h.Flags&observe.SYN != 0:
		l.accepted = cmp.Or(l.accepted, h.Time)
		response, ahead = observe.Acknowledged, 0
		s.SndUna, s.SndNxt, s.RcvNxt = h.Ack, h.Ack, h.Seq+1
	case l.last.syn:
		return // a socket takes no other answer to its SYN, such as the FIN that slirp sends
	case ahead < 0:
		return // the peer's own retransmit or keepalive says nothing of our direction
	case l.last.size > 0 && (h.Length > 0 || h.Flags&observe.FIN != 0):
		l.keep(h)
		return // it would have sent that whether or not a probe of this size has passed
	default:
		if response = observe.Acknowledged; l.last.garbage {
			e = l.oldestUnderWay(h.Time)
		}
	}
	if r.icmp == "" {
		l.keep(h)
	}
	if e.Response != observe.Nothing && (r.icmp != "" || answered(*e)) {
		return
	}
	e.Response, e.From, e.TTL, e.RTT = response, r.from, h.TTL, h.Time.Sub(e.Sent)
	if response == observe.Acknowledged && ahead > 0 {
		e.Ahead, l.peerSent = uint32(ahead), h.Seq
	}
	l.wake()
}

// discountCrossed takes out of each Ahead what has arrived by now. Bytes that cross a probe are not missing.
func (l *line) discountCrossed() {
	if !l.anyEcho(func(e observe.Echo) bool { return e.Ahead > 0 }) {
		return
	}
	received := l.state().RcvNxt
	l.mu.Lock()
	defer l.mu.Unlock()
	missing := uint32(max(0, int32(l.peerSent-received)))
	for i := range l.echoes {
		l.echoes[i].Ahead = min(l.echoes[i].Ahead, missing)
	}
}
