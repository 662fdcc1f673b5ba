package observe

import (
	"syscall"
	"time"
)

// Edge says why the kernel sent a sample, if that matters.
type Edge string

// The edges.
const (
	// Turn: the client begins another exchange, and the sample shows the last one whole.
	Turn Edge = "turn"
	// Close: the socket is closed. No sample follows.
	Close Edge = "close"
)

// Mode is how far a connection has got with TLS.
type Mode uint8

// The modes.
const (
	Plain Mode = iota
	Greeting
	Secure
)

// Reader says who waits for a socket's data. The zero value means that nobody looked.
type Reader string

// The readers.
const (
	NoReader Reader = "none"
	// EventLoop watches a socket whether or not it expects anything.
	EventLoop Reader = "event_loop"
	// A Thread is blocked on the socket. Its Owner is the one that opened it.
	Thread Reader = "thread"
	Owner  Reader = "owner"
)

// Sample is the state of a connection. A time is zero until the thing happens.
type Sample struct {
	Conn  ConnID `json:"conn"`
	Edge  Edge   `json:"edge,omitempty"`
	Mode  Mode   `json:"mode,omitempty"`
	TLS12 bool   `json:"tls12,omitempty"`
	HTTP2 bool   `json:"http2,omitempty"`

	Opened      time.Time `json:"opened,omitzero"`
	Established time.Time `json:"established,omitzero"`
	Hello       time.Time `json:"hello,omitzero"`
	Secured     time.Time `json:"secured,omitzero"`

	Out      Side     `json:"out,omitzero"`
	In       Side     `json:"in,omitzero"`
	Exchange Exchange `json:"exchange,omitzero"`
	// Reset is the latest from the peer, whether or not the socket obeyed it.
	Reset  Packet        `json:"reset,omitzero"`
	SynTTL uint8         `json:"syn_ttl,omitempty"`
	Error  syscall.Errno `json:"error,omitempty"`

	// Unacked bytes were written and are not acknowledged, and InFlight of them have left. Unread
	// bytes wait for the client. Missing bytes lie between those in order and the highest seen.
	Unacked  uint32 `json:"unacked,omitempty"`
	InFlight uint32 `json:"in_flight,omitempty"`
	Unread   uint32 `json:"unread,omitempty"`
	Missing  uint32 `json:"missing,omitempty"`
	Reader   Reader `json:"reader,omitempty"`
	// PeerFull and Full say that the peer's window, or our own, is zero.
	PeerFull bool `json:"peer_full,omitempty"`
	Full     bool `json:"full,omitempty"`

	RTT time.Duration `json:"rtt,omitempty"`
	// Segments and Retransmits count those sent. Timeouts counts those in a row.
	Segments    uint32 `json:"segments,omitempty"`
	Retransmits uint32 `json:"retransmits,omitempty"`
	Timeouts    uint8  `json:"timeouts,omitempty"`
	MTU         uint32 `json:"mtu,omitempty"`
	// Drops counts the packets that this machine's packet filter discarded.
	Drops uint32 `json:"drops,omitempty"`
	// PastSegments counts the data segments that came before it was adopted, and
	// PastLast is the length of the last segment, or 0 if that was an acknowledgement.
	PastSegments uint32 `json:"past_segments,omitempty"`
	PastLast     uint32 `json:"past_last,omitempty"`
	// PastFlight is the most segments that the client had in flight in its last round trip before that, or 0 if that is not known.
	PastFlight uint32 `json:"past_flight,omitempty"`
	// Blind says that the latest records' sizes are not known.
	Blind bool `json:"blind,omitempty"`
}

// Side is one direction of a connection.
type Side struct {
	Bytes int64 `json:"bytes,omitempty"`
	// Moved is when data last arrived in order, or was last acknowledged.
	Moved time.Time `json:"moved,omitzero"`
	FIN   time.Time `json:"fin,omitzero"`
	// Alert is set if the last TLS record had an alert's size.
	Alert time.Time `json:"alert,omitzero"`
	Last  Packet    `json:"last,omitzero"`
}

// Exchange is one turn of the client and what came back. Sizes are of plaintext.
// Without TLS, each segment counts as a record.
type Exchange struct {
	Number uint32    `json:"number"`
	Start  time.Time `json:"start,omitzero"`
	Sent   time.Time `json:"sent,omitzero"`
	Acked  time.Time `json:"acked,omitzero"`
	// First and Last time the reply, leaving out records as small as a control frame.
	First time.Time `json:"first,omitzero"`
	Last  time.Time `json:"last,omitzero"`
	// Gap is the pause before the latest burst.
	Gap        time.Duration `json:"gap,omitempty"`
	LongestGap time.Duration `json:"longest_gap,omitempty"`

	// FirstUp is the size of the request's first record.
	FirstUp    uint16 `json:"first_up,omitempty"`
	Up         int64  `json:"up,omitempty"`
	Down       int64  `json:"down,omitempty"`
	Records    int    `json:"records,omitempty"`
	Bursts     int    `json:"bursts,omitempty"`
	BurstBytes int64  `json:"burst_bytes,omitempty"`
	// Head holds the sizes of the first records, Tail those of the last, newest
	// first. The first Early came before the request was all acknowledged.
	Head  [8]uint16 `json:"head,omitzero"`
	Tail  [4]uint16 `json:"tail,omitzero"`
	Early int       `json:"early,omitempty"`
	// HeadMicros holds when each record of Head came, in microseconds since Start.
	HeadMicros [8]uint32 `json:"head_micros,omitzero"`
	// ChunkEnd says that a plain reply ends with HTTP's last chunk.
	ChunkEnd bool `json:"chunk_end,omitempty"`

	// Controls counts the client's control-sized records; the others describe the latest.
	Controls    int       `json:"controls,omitempty"`
	Control     time.Time `json:"control,omitzero"`
	ControlSize uint16    `json:"control_size,omitempty"`
	// Cancel is when the client last sent one that could hold RST_STREAM.
	Cancel time.Time `json:"cancel,omitzero"`
}
