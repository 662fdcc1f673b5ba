package observe

import "time"

// TCP's flag bits.
const (
	FIN uint8 = 1 << iota
	SYN
	RST
	PSH
	ACK
)

// Packet is the header of one TCP segment of a connection.
type Packet struct {
	Time time.Time `json:"time"`
	// Out is true for a segment from the client's side.
	Out    bool   `json:"out,omitempty"`
	Seq    uint32 `json:"seq"`
	Ack    uint32 `json:"ack"`
	Flags  uint8  `json:"flags"`
	Window uint16 `json:"window"`
	// TTL is the time to live, or IPv6's hop limit. IPID is zero on IPv6.
	TTL  uint8  `json:"ttl"`
	IPID uint16 `json:"ip_id,omitempty"`
	// Options says whether it had TCP options; Length is the size of its payload.
	Options bool   `json:"options,omitempty"`
	Length  uint32 `json:"length,omitempty"`
}

// Routers returns how many a packet has crossed, if it began with one of the usual TTLs.
func Routers(ttl uint8) uint8 {
	for _, initial := range []uint8{32, 64, 128} {
		if ttl <= initial {
			return initial - ttl
		}
	}
	return 255 - ttl
}
