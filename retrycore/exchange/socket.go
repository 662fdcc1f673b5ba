package exchange

import (
	"net"
	"net/netip"
	"time"
)

// socketState is what TCP_INFO says. Its counters cover the connection's whole life.
type socketState struct {
	TCPInfo
	at     time.Time
	minRTT time.Duration
	// lastAck and lastData are when those last came, and lastSent when data last left.
	lastAck, lastData, lastSent time.Time
	segmentsIn                  uint32
	// acked counts the bytes that the peer has acknowledged, and received those that it has delivered.
	acked, received uint64
	// inFlight counts the segments that await an answer, needless the
	// retransmissions of what had arrived, and outOfOrder what came after a gap.
	inFlight, needless, outOfOrder uint32
	// keepalives counts those sent since the last acknowledgement.
	keepalives uint8
	// gap is true while bytes that have come wait for earlier ones.
	gap bool
}

// heard returns when the peer last sent anything of use.
func (s socketState) heard() time.Time {
	if s.lastAck.After(s.lastData) {
		return s.lastAck
	}
	return s.lastData
}

// keepaliveAnswered reports whether the latest acknowledgement came too long
// after any data, in either direction, to be about that.
func (s socketState) keepaliveAnswered() bool {
	pause := keepaliveEvery*3/4 + s.minRTT
	return s.lastAck.Sub(s.lastData) >= pause && s.lastAck.Sub(s.lastSent) >= pause
}

// uploadStuck reports whether more than control frames is being retransmitted.
func (s socketState) uploadStuck() bool { return s.Timeouts > 0 && s.Unacked > fullSegment }

// tcpOf returns the socket under any layers of TLS, or nil.
func tcpOf(conn net.Conn) *net.TCPConn {
	for {
		wrapper, ok := conn.(interface{ NetConn() net.Conn })
		if !ok {
			tcp, _ := conn.(*net.TCPConn)
			return tcp
		}
		conn = wrapper.NetConn()
	}
}

func addrPort(addr net.Addr) netip.AddrPort {
	if tcp, ok := addr.(*net.TCPAddr); ok {
		return netip.AddrPortFrom(tcp.AddrPort().Addr().Unmap(), tcp.AddrPort().Port())
	}
	return netip.AddrPort{}
}
