package lab

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// subnet is a link's prefix in each family. The gateway is its first address,
// and the host its second.
type subnet [2]netip.Prefix

var (
	clientSubnet = subnet{netip.MustParsePrefix("192.0.2.0/24"), netip.MustParsePrefix("2001:db8:c::/64")}
	serverSubnet = subnet{netip.MustParsePrefix("203.0.113.0/24"), netip.MustParsePrefix("2001:db8:a::/64")}
)

func (l *Lab) nextSubnet() subnet {
	return subnet{
		netip.MustParsePrefix(fmt.Sprintf("198.51.100.%d/29", 8*l.links)),
		netip.MustParsePrefix(fmt.Sprintf("2001:db8:b:%d::/64", l.links)),
	}
}

// join hangs h below parent. The lab is a tree with the last router at its
// root: default routes lead up, and each ancestor learns the way down.
func (l *Lab) join(h, parent *Host, s subnet, delay time.Duration) {
	l.links++
	h.parent, h.Port = parent, fmt.Sprint("eth", l.links)
	h.Gateway4, h.Gateway6 = s[0].Addr().Next(), s[1].Addr().Next()
	h.IP4, h.IP6 = h.Gateway4.Next(), h.Gateway6.Next()
	parent.Sysctl("ipv4/ip_forward=1", "ipv6/conf/all/forwarding=1")
	if delay > 0 {
		l.delayLine(h, parent, delay)
	} else {
		// The kernel reports a carrier up to a second late if both ends have the same index.
		veth := &netlink.Veth{
			LinkAttrs: netlink.LinkAttrs{Name: "eth0", Index: 100 + l.links, TxQLen: -1},
			PeerName:  h.Port, PeerNamespace: netlink.NsFd(parent.net), PeerTxQLen: -1,
		}
		l.Check(h.Do(func() error { return netlink.LinkAdd(veth) }))
	}
	h.Up("eth0")
	parent.Up(h.Port)
	Await(l.t, "a carrier", func() (up bool) {
		h.Device("eth0", func(link netlink.Link) error {
			up = link.Attrs().OperState != netlink.OperDown
			return nil
		})
		return up
	})
	for _, prefix := range s {
		gateway := prefix.Addr().Next()
		parent.AddAddr(h.Port, netip.PrefixFrom(gateway, prefix.Bits()))
		h.AddAddr("eth0", netip.PrefixFrom(gateway.Next(), prefix.Bits()))
		h.Route(netip.PrefixFrom(gateway, 0).Masked(), gateway)
		parent.Announce(prefix)
	}
}

// Announce routes a prefix to h from every router above it.
func (h *Host) Announce(prefix netip.Prefix) {
	for below := h; below.parent != nil; below = below.parent {
		via := below.IP4
		if prefix.Addr().Is6() {
			via = below.IP6
		}
		below.parent.Route(prefix, via)
	}
}

// Device runs f in the host's network namespace, on one of its devices.
func (h *Host) Device(name string, f func(netlink.Link) error) {
	h.lab.Check(h.Do(func() error {
		link, err := netlink.LinkByName(name)
		if err == nil {
			err = f(link)
		}
		if err != nil {
			return fmt.Errorf("%s on %s: %w", name, h.Name, err)
		}
		return nil
	}))
}

// Up brings a device up.
func (h *Host) Up(device string) { h.Device(device, netlink.LinkSetUp) }

// AddAddr gives a device an address.
func (h *Host) AddAddr(device string, addr netip.Prefix) {
	h.Device(device, func(link netlink.Link) error {
		return netlink.AddrAdd(link, &netlink.Addr{IPNet: ipNet(addr), Flags: unix.IFA_F_NODAD})
	})
}

// Route sets the gateway for a prefix.
func (h *Host) Route(to netip.Prefix, via netip.Addr) {
	h.lab.Check(h.Do(func() error { return netlink.RouteReplace(&netlink.Route{Dst: ipNet(to), Gw: via.AsSlice()}) }))
}

func ipNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}

// Sockets lists the host's TCP sockets.
func (h *Host) Sockets() (all []*netlink.Socket) {
	h.lab.Check(h.Do(func() error {
		for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
			sockets, err := netlink.SocketDiagTCP(family)
			if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
				return err
			}
			all = append(all, sockets...)
		}
		return nil
	}))
	return all
}

// Listens reports whether a TCP port is open.
func (h *Host) Listens(port uint16) bool {
	return slices.ContainsFunc(h.Sockets(), func(s *netlink.Socket) bool {
		return s.State == netlink.TCP_LISTEN && s.ID.SourcePort == port
	})
}
