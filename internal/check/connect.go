package check

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"streamwatch/correlate/verdict"
	"streamwatch/internal/proxy/dial"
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
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	start := time.Now()
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", name)
	took := text.Duration(time.Since(start))
	if err != nil {
		return c.unresolved(name, took, err)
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

func (c *checker) unresolved(name, took string, err error) bool {
	resolver, dns := "the resolver", new(net.DNSError)
	if errors.As(err, &dns) && dns.Server != "" {
		resolver += " at " + dns.Server
	}
	symptom := name + " does not resolve"
	switch {
	case dns.IsNotFound && c.Via != nil:
		return c.fail(symptom, proven(verdict.ProxyUnreachable, resolver+" knows no such name", "the proxy is "+c.ViaSource))
	case dns.IsNotFound:
		return c.fail(symptom, proven(verdict.DNS, resolver+" knows no such name", "the URL is "+c.BaseSource))
	case dns.IsTimeout:
		return c.fail(symptom, proven(verdict.DNS, resolver+" gave no answer in "+took))
	case strings.Contains(dns.Err, "network is unreachable"):
		return c.fail(symptom, likely(verdict.PathDown, "this machine has no route to "+resolver).advising(offline))
	}
	return c.fail(symptom, proven(verdict.DNS, resolver+" failed: "+dns.Err[strings.LastIndex(dns.Err, ":")+1:]))
}

const offline = "Connect this machine to a network, or bring back the VPN that carried the route."

// attempt is one try to connect.
type attempt struct {
	to    netip.AddrPort
	route route
	took  time.Duration
	err   error
}

func (a attempt) String() string {
	family := "IPv6"
	if a.to.Addr().Is4() {
		family = "IPv4"
	}
	switch {
	case a.err == nil:
		return fmt.Sprintf("%s connects in %s", family, text.Duration(a.took))
	case !a.route.usable:
		return family + " has no route from this machine"
	}
	return fmt.Sprintf("%s fails (%s)", family, reason(a.err))
}

func (c *checker) connect(ctx context.Context) bool {
	_, digits, _ := net.SplitHostPort(dial.Address(c.first()))
	port, _ := strconv.ParseUint(digits, 10, 16) // TargetOf has checked it.
	attempts := together(c.addrs, func(addr netip.Addr) attempt {
		ctx, cancel := context.WithTimeout(ctx, c.Patience)
		defer cancel()
		a := attempt{to: netip.AddrPortFrom(addr, uint16(port)), route: routeTo(addr)}
		start := time.Now()
		conn, err := dialTCP(ctx, a.to, 0)
		if a.took, a.err = time.Since(start), err; err == nil {
			conn.Close()
		}
		return a
	})
	// The best come first, and among equals those that the resolver prefers.
	slices.SortStableFunc(attempts, func(a, b attempt) int { return a.rank() - b.rank() })
	best := attempts[0]
	c.peer, c.route, c.rtt = best.to, best.route, best.took
	summary := best.String()
	other := slices.IndexFunc(attempts, func(a attempt) bool { return a.to.Addr().Is4() != best.to.Addr().Is4() })
	if other >= 0 {
		summary += "; " + attempts[other].String()
	}
	switch {
	case best.err != nil:
		return c.fail(summary, c.whyNoConnection(ctx, best))
	case other >= 0 && best.to.Addr().Is4() && attempts[other].leadsNowhere():
		six := attempts[other]
		c.fail(summary, proven(verdict.IPv6Broken,
			fmt.Sprintf("%s is routed through %s, and a connection to it fails: %s", six.to, six.route.device, reason(six.err)),
			fmt.Sprintf("%s works (%s)", best.to, text.Duration(best.took))))
		return true
	case other >= 0 && attempts[other].err != nil && attempts[other].route.usable:
		c.say(Noted, "%s", summary)
		return true
	}
	return c.pass("a blocked address", "%s", summary)
}

func (a attempt) rank() int {
	switch {
	case a.err == nil:
		return 0
	case a.route.usable && a.to.Addr().Is4():
		return 1
	case a.route.usable:
		return 2
	}
	return 3
}

// leadsNowhere leaves out a refusal: that came from somewhere, and at once.
func (a attempt) leadsNowhere() bool {
	return a.err != nil && a.route.usable && replyOf(a.err) != reset
}
