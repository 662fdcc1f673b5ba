package report

import (
	"io"
	"math"
	"slices"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"

	"streamwatch/correlate/event"
	"streamwatch/correlate/observe"
)

// segment is a packet's header and the incident that gives its addresses.
type segment struct {
	observe.Packet
	of *event.Incident
}

// segments returns the incidents' packets in the order of time, each once.
func segments(incidents []*event.Incident) []segment {
	type key struct {
		connection string
		packet     observe.Packet
	}
	var all []segment
	seen := map[key]bool{}
	for _, in := range incidents {
		if !in.Peer.IsValid() || !in.Local.IsValid() || in.Peer.Addr().Unmap().Is4() != in.Local.Addr().Unmap().Is4() {
			continue
		}
		for _, p := range in.Packets {
			p.Time = p.Time.UTC()
			if k := (key{in.Connection, p}); !seen[k] {
				seen[k] = true
				all = append(all, segment{p, in})
			}
		}
	}
	slices.SortStableFunc(all, func(a, b segment) int { return a.Time.Compare(b.Time) })
	return all
}

// writePcapng writes the segments as a capture that was cut after the headers.
func writePcapng(w io.Writer, all []segment) error {
	capture, err := pcapgo.NewNgWriterInterface(w,
		pcapgo.NgInterface{Name: "client", LinkType: layers.LinkTypeRaw, TimestampResolution: 9},
		pcapgo.NgWriterOptions{SectionInfo: pcapgo.NgSectionInfo{
			Application: "streamwatch",
			Comment: "The packets that decided the verdicts, rebuilt from the header fields that were kept. " +
				"The packets between them, payloads, TCP options and the original checksums are missing.",
		}})
	if err != nil {
		return err
	}
	for _, s := range all {
		headers, length, err := s.headers()
		if err != nil {
			return err
		}
		if err := capture.WritePacket(gopacket.CaptureInfo{Timestamp: s.Time, CaptureLength: len(headers), Length: length}, headers); err != nil {
			return err
		}
	}
	return capture.Flush()
}

// headers returns the IP and TCP headers, and the length of the whole packet.
func (s segment) headers() ([]byte, int, error) {
	from, to := s.of.Peer, s.of.Local
	if s.Out {
		from, to = to, from
	}
	src, dst := from.Addr().Unmap(), to.Addr().Unmap()
	var ip interface {
		gopacket.NetworkLayer
		gopacket.SerializableLayer
	} = &layers.IPv6{Version: 6, HopLimit: s.TTL, NextHeader: layers.IPProtocolTCP, SrcIP: src.AsSlice(), DstIP: dst.AsSlice()}
	if src.Is4() {
		ip = &layers.IPv4{Version: 4, TTL: s.TTL, Id: s.IPID, Protocol: layers.IPProtocolTCP, SrcIP: src.AsSlice(), DstIP: dst.AsSlice()}
	}
	tcp := &layers.TCP{
		SrcPort: layers.TCPPort(from.Port()), DstPort: layers.TCPPort(to.Port()), Seq: s.Seq, Ack: s.Ack, Window: s.Window,
		FIN: s.Flags&observe.FIN != 0, SYN: s.Flags&observe.SYN != 0, RST: s.Flags&observe.RST != 0,
		PSH: s.Flags&observe.PSH != 0, ACK: s.Flags&observe.ACK != 0,
	}
	if err := tcp.SetNetworkLayerForChecksum(ip); err != nil {
		return nil, 0, err
	}
	// Offloading shows the kernel segments larger than an IP header can describe.
	blank := make(gopacket.Payload, min(s.Length, math.MaxUint16-60))
	buf := gopacket.NewSerializeBuffer()
	if err := gopacket.SerializeLayers(buf, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, ip, tcp, blank); err != nil {
		return nil, 0, err
	}
	whole := buf.Bytes()
	return whole[:len(whole)-len(blank)], len(whole), nil
}
