package check

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"streamwatch/correlate/verdict"
	"streamwatch/internal/view/text"
)

// perFamily is how many addresses of each family are tried.
const perFamily = 2

// first returns what the client connects to. With a proxy, the API's name must
// not even be looked up here.
func (c *checker) first() *url.URL {
	if c.Via != nil {
		return c.Via
	}
	return c.Base
}

func (c *checker) resolve(ctx context.Context) bool {
	name := c.first().Hostname()
	if addr, err := netip.ParseAddr(name); err == nil {
		c.addrs = []netip.Addr{addr.Unmap()}
		c.say(Skipped, "%s needs no lookup", name)
		return true
	}
	// A resolver moves on to its second server only after 5 s.
	wait := 2*c.Patience + c.Patience/2
	asking, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	start := time.Now()
	var server atomic.Pointer[netip.AddrPort]
	server.Store(new(netip.AddrPort))
	resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
		if to, err := netip.ParseAddrPort(address); err == nil {
			server.Store(&to)
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}}
	addrs, err := resolver.LookupNetIP(asking, "ip", name)
	took := text.Duration(time.Since(start))
	if err != nil {
		return c.unresolved(ctx, name, took, *server.Load(), err)
	}
	count := map[bool]int{}
	for _, addr := range addrs {
		addr = addr.Unmap()
		if count[addr.Is4()]++; count[addr.Is4()] <= perFamily {
			c.addrs = append(c.addrs, addr)
		}
	}
	if slices.ContainsFunc(c.addrs, netip.Addr.IsUnspecified) && c.Via == nil {
		return c.fail(name+" resolves to no real address", proven(verdict.DNS,
			fmt.Sprintf("the answer is %s, which is how a DNS filter or /etc/hosts blocks a name", c.addrs[0])).
			advising("Allow the name in the network's DNS filter, or remove it from /etc/hosts."))
	}
	found := strings.Trim(fmt.Sprint(c.addrs), "[]")
	return c.pass("DNS", "%s is %s (%s)", name, strings.ReplaceAll(found, " ", ", "), took)
}

func (c *checker) unresolved(ctx context.Context, name, took string, server netip.AddrPort, err error) bool {
	resolver, dns := "the resolver", new(net.DNSError)
	if errors.As(err, &dns) && server.IsValid() {
		resolver += " at " + server.Addr().String()
	}
	symptom := name + " does not resolve"
	switch {
	case dns.IsNotFound && c.Via != nil:
		return c.fail(symptom, proven(verdict.ProxyUnreachable, resolver+" knows no such name", "the proxy is "+c.ViaSource))
	case dns.IsNotFound:
		return c.fail(symptom, proven(verdict.DNS, resolver+" knows no such name", "the URL is "+c.BaseSource))
	case dns.IsTimeout:
		return c.fail(symptom, c.whyNoResolver(ctx, server, resolver+" gave no answer in "+took))
	case strings.Contains(dns.Err, "network is unreachable"):
		return c.fail(symptom, likely(verdict.PathDown, "this machine has no route to "+resolver).advising(offline))
	}
	return c.fail(symptom, proven(verdict.DNS, resolver+" failed: "+strings.TrimSpace(dns.Err[strings.LastIndex(dns.Err, ":")+1:])))
}

// whyNoResolver looks for the cause behind a silent resolver: it is also the
// first thing to fail when a tunnel or the line goes down.
func (c *checker) whyNoResolver(ctx context.Context, server netip.AddrPort, silent string) finding {
	way := routeTo(server.Addr())
	if !way.usable || way.local {
		return proven(verdict.DNS, silent)
	}
	hops := trace(ctx, server, true, min(c.Patience, time.Second))
	switch {
	case final(hops).reply == closedPort:
		return proven(verdict.DNS, silent, "its machine does answer")
	case len(hops) == 0 && way.tunnel:
		return likely(verdict.TunnelDown, silent, fmt.Sprintf("it is routed into the tunnel %s, and not even its first hop answers", way.device))
	}
	return likely(verdict.DNS, silent, "a trace to it "+reaches(hops)+", so the network itself may be down")
}
