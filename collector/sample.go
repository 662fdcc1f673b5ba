package collector

import (
	"syscall"
	"time"

	"streamwatch/bpf"
	"streamwatch/correlate/observe"
)

var readers = [...]observe.Reader{
	bpf.KernelReaderREADER_NONE:       observe.NoReader,
	bpf.KernelReaderREADER_EVENT_LOOP: observe.EventLoop,
	bpf.KernelReaderREADER_THREAD:     observe.Thread,
	bpf.KernelReaderREADER_OWNER:      observe.Owner,
}

// ahead returns how far sequence number a is beyond b, or 0.
func ahead(a, b uint32) uint32 { return uint32(max(0, int32(a-b))) }

func (c *clock) sample(snapshot *bpf.KernelSnapshot) *observe.Sample {
	f, socket := &snapshot.Flow, &snapshot.Flow.Socket
	s := &observe.Sample{
		Conn: observe.ConnID(f.Cookie), Mode: observe.Mode(f.Mode), TLS12: f.Tls12, HTTP2: f.Http2,
		Opened: c.at(f.Opened), Established: c.at(f.Established), Hello: c.at(f.Hello), Secured: c.at(f.Secured),
		Out: c.side(&f.Out, true), In: c.side(&f.In, false), Exchange: c.exchange(&f.Exchange),
		Reset: c.packet(&f.Reset, false), SynTTL: f.SynTtl, Error: syscall.Errno(socket.Error),
		RTT: time.Duration(socket.SrttUs) * time.Microsecond, MTU: socket.Pmtu,
		Segments: socket.Segments, Retransmits: socket.Retransmits, Timeouts: socket.Timeouts,
		PastSegments: f.PastSegments, PastLast: f.PastLastLength, PastFlight: f.PastFlight, Drops: f.Drops, Reader: readers[f.Reader],
		Blind: f.Mode != bpf.KernelModeMODE_PLAIN && (!f.In.Main.Valid || ahead(f.In.High, f.In.Main.At) > 0),
	}
	if f.Established != 0 {
		s.Unacked, s.InFlight = ahead(socket.WriteSeq, socket.SndUna), ahead(socket.SndNxt, socket.SndUna)
		s.Unread = ahead(socket.RcvNxt, socket.CopiedSeq)
		if ahead(f.In.High, f.In.Next) > 0 {
			s.Missing = ahead(f.In.High, socket.RcvNxt)
		}
		s.PeerFull, s.Full = socket.SndWnd == 0, socket.RcvWnd == 0
	}
	switch snapshot.Kind {
	case bpf.KernelKindKIND_TURN:
		s.Edge = observe.Turn
	case bpf.KernelKindKIND_CLOSE:
		s.Edge = observe.Close
	}
	return s
}

func (c *clock) side(s *bpf.KernelSide, out bool) observe.Side {
	return observe.Side{Bytes: int64(s.Bytes), Moved: c.at(s.Moved), FIN: c.at(s.Fin), Alert: c.at(s.Alert), Last: c.packet(&s.Last, out)}
}

func (c *clock) packet(s *bpf.KernelSegment, out bool) observe.Packet {
	if s.Time == 0 {
		return observe.Packet{}
	}
	return observe.Packet{
		Time: c.at(s.Time), Out: out, Seq: s.Seq, Ack: s.Ack, Flags: s.Flags, Window: s.Window,
		TTL: s.Ttl, IPID: s.IpId, Options: s.Options, Length: s.Length,
	}
}

func (c *clock) exchange(x *bpf.KernelExchange) observe.Exchange {
	return observe.Exchange{
		Number: x.Number, Start: c.at(x.Start), Sent: c.at(x.Sent), Acked: c.at(x.Acked),
		First: c.at(x.First), Last: c.at(x.Last), Gap: time.Duration(x.Gap), LongestGap: time.Duration(x.LongestGap),
		FirstUp: x.FirstUp, Up: int64(x.Up), Down: int64(x.Down), Records: int(x.Records), Bursts: int(x.Bursts), BurstBytes: int64(x.BurstBytes),
		Head: x.Head, HeadMicros: x.HeadMicros, Tail: x.Tail, Early: int(x.Early), ChunkEnd: x.ChunkEnd,
		Controls: int(x.Controls), Control: c.at(x.Control), ControlSize: x.ControlSize, Cancel: c.at(x.Cancel),
	}
}
