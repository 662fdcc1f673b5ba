// Package tun makes TUN devices and rewrites the TCP segments that cross them.
package tun

import (
	"net/netip"
	"os"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"golang.org/x/sys/unix"
)

// Open makes a device that lasts until the file is closed.
func Open(name string) (*os.File, error) {
	req, err := unix.NewIfreq(name)
	if err != nil {
		return nil, err
	}
	req.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, os.NewSyscallError("open /dev/net/tun", err)
	}
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, req); err != nil {
		unix.Close(fd)
		return nil, os.NewSyscallError("TUNSETIFF", err)
	}
	return os.NewFile(uintptr(fd), name), nil
}

// Segment is a TCP segment in either family. From and To replace the ports of its header.
type Segment struct {
	From, To netip.AddrPort
	TTL      uint8
	ID       uint16
	layers.TCP
}

// Parse returns nil for a packet that is not TCP.
func Parse(packet []byte) *Segment {
	first := layers.LayerTypeIPv4
	if len(packet) > 0 && packet[0]>>4 == 6 {
		first = layers.LayerTypeIPv6
	}
	var (
		v4      layers.IPv4
		v6      layers.IPv6
		s       Segment
		decoded []gopacket.LayerType
	)
	_ = gopacket.NewDecodingLayerParser(first, &v4, &v6, &s.TCP).DecodeLayers(packet, &decoded)
	if len(decoded) != 2 || decoded[1] != layers.LayerTypeTCP {
		return nil
	}
	from, to := v4.SrcIP, v4.DstIP
	if s.TTL, s.ID = v4.TTL, v4.Id; first == layers.LayerTypeIPv6 {
		from, to, s.TTL = v6.SrcIP, v6.DstIP, v6.HopLimit
	}
	source, _ := netip.AddrFromSlice(from)
	target, _ := netip.AddrFromSlice(to)
	s.From, s.To = netip.AddrPortFrom(source, uint16(s.SrcPort)), netip.AddrPortFrom(target, uint16(s.DstPort))
	return &s
}

// Packet encodes the segment, with right checksums.
func (s *Segment) Packet() []byte {
	from, to := s.From.Addr().AsSlice(), s.To.Addr().AsSlice()
	var ip interface {
		gopacket.NetworkLayer
		gopacket.SerializableLayer
	} = &layers.IPv6{Version: 6, HopLimit: s.TTL, NextHeader: layers.IPProtocolTCP, SrcIP: from, DstIP: to}
	if s.From.Addr().Is4() {
		ip = &layers.IPv4{Version: 4, TTL: s.TTL, Id: s.ID, Flags: layers.IPv4DontFragment, Protocol: layers.IPProtocolTCP, SrcIP: from, DstIP: to}
	}
	s.SrcPort, s.DstPort = layers.TCPPort(s.From.Port()), layers.TCPPort(s.To.Port())
	buf := gopacket.NewSerializeBuffer()
	if s.SetNetworkLayerForChecksum(ip) != nil ||
		gopacket.SerializeLayers(buf, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, ip, &s.TCP, gopacket.Payload(s.Payload)) != nil {
		return nil
	}
	return buf.Bytes()
}

// Reset is the segment that aborts the sender's connection in the receiver's name.
func (s *Segment) Reset() *Segment {
	return &Segment{From: s.To, To: s.From, TTL: 64, TCP: layers.TCP{RST: true, ACK: true, Seq: s.Ack, Ack: s.Seq + uint32(len(s.Payload))}}
}
