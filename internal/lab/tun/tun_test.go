package tun

import (
	"bytes"
	"net/netip"
	"testing"

	"github.com/google/gopacket/layers"
)

func FuzzParse(f *testing.F) {
	for _, ends := range [][2]string{{"192.0.2.2:40000", "203.0.113.2:443"}, {"[2001:db8::1]:40000", "[2001:db8::2]:443"}} {
		s := Segment{From: netip.MustParseAddrPort(ends[0]), To: netip.MustParseAddrPort(ends[1]), TTL: 61, TCP: layers.TCP{Seq: 7, ACK: true}}
		s.Payload = []byte("hello")
		if got := Parse(s.Packet()); got == nil || got.From != s.From || got.To != s.To || got.TTL != s.TTL || got.Seq != s.Seq {
			f.Fatalf("%v came back as %+v", ends, got)
		}
		f.Add(s.Packet())
	}
	f.Fuzz(func(t *testing.T, packet []byte) {
		s := Parse(packet)
		if s == nil {
			return
		}
		if again := Parse(s.Packet()); again != nil && (again.From != s.From || again.To != s.To || !bytes.Equal(again.Payload, s.Payload)) {
			t.Errorf("%+v came back as %+v", s, again)
		}
	})
}
