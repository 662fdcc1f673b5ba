// Tunproxy takes connections to a fake address from a TUN device, ends them
// itself and connects onward, as Clash and sing-box do with their "system"
// stack: it rewrites each packet so that it reaches its own listener.
package main

import (
	"flag"
	"io"
	"log"
	"net"
	"net/netip"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/net/proxy"

	"streamwatch/internal/lab/tun"
)

var (
	listener = netip.MustParseAddrPort("198.18.0.1:7892")
	// standIn is the address from which the listener sees clients come.
	standIn = netip.MustParseAddr("198.18.0.2")
)

func main() {
	target := flag.String("to", "", "the address that every fake one stands for")
	socks := flag.String("socks", "", "a SOCKS5 server to connect through")
	flag.Parse()
	device, err := tun.Open("tun0")
	check(err)
	link, err := netlink.LinkByName("tun0")
	check(err)
	check(netlink.AddrAdd(link, &netlink.Addr{IPNet: &net.IPNet{IP: listener.Addr().AsSlice(), Mask: net.CIDRMask(16, 32)}}))
	check(netlink.LinkSetUp(link))
	var dialer proxy.Dialer = proxy.Direct
	if *socks != "" {
		dialer, err = proxy.SOCKS5("tcp", *socks, nil, proxy.Direct)
		check(err)
	}
	ln, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(listener))
	check(err)
	go translate(device)
	for {
		inner, err := ln.Accept()
		check(err)
		go relay(inner, dialer, *target)
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func translate(device *os.File) {
	type flow struct{ client, fake netip.AddrPort }
	flows := map[uint16]flow{}
	for buf := make([]byte, 1<<16); ; {
		n, err := device.Read(buf)
		check(err)
		s := tun.Parse(buf[:n])
		if s == nil || !s.From.Addr().Is4() {
			continue
		}
		if s.From == listener {
			f, ok := flows[s.To.Port()]
			if !ok {
				continue
			}
			s.From, s.To = f.fake, f.client
		} else {
			flows[s.From.Port()] = flow{s.From, s.To}
			s.From, s.To = netip.AddrPortFrom(standIn, s.From.Port()), listener
		}
		_, _ = device.Write(s.Packet())
	}
}

func relay(inner net.Conn, dialer proxy.Dialer, target string) {
	defer inner.Close()
	outer, err := dialer.Dial("tcp", target)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(outer, inner)
		outer.Close()
	}()
	_, _ = io.Copy(inner, outer)
}
