package diagnose

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"streamwatch/correlate/evidence"
	"streamwatch/correlate/observe"
)

// This file notices and names a box that ends TCP before the server. Such a box
// acknowledges data and probes itself, so they say nothing of what lies beyond it.

// box names the intermediary that ends the client's TCP.
func (f *Facts) box() string {
	switch {
	case f.Acceptor.PID != 0 && (f.Boxed() || !f.Route.Tunnel):
		return fmt.Sprintf("%s (pid %d)", f.Acceptor.Name, f.Acceptor.PID)
	case f.Fake():
		return "the proxy that gave out the fake address " + f.Peer.Addr().String()
	case f.Proxied():
		return "the proxy at " + f.Peer.String()
	}
	return f.undeclaredBox()
}

// undeclaredBox names one that is known only by what it does.
func (c *Conn) undeclaredBox() string {
	switch hop, found := c.routerThatEndsTCP(); {
	case found && hop.Limit == 1:
		return fmt.Sprintf("the transparent proxy on this machine or its router %s", hop.From)
	case found:
		return fmt.Sprintf("the transparent proxy at %s (hop %d)", hop.From, hop.Limit)
	case c.Route.Local:
		return "the program at " + c.Peer.String()
	case c.Route.TAP:
		return "the network stack behind " + c.Route.Device
	case c.Route.Tunnel:
		return "the proxy behind " + c.Route.Device
	}
	return "a transparent proxy"
}

// lastBox names the farthest box that is known.
func (f *Facts) lastBox() string {
	if f.HasLeg && f.Leg.boxSign().Kind != "" {
		return f.Leg.undeclaredBox()
	}
	return f.box()
}

// routerThatEndsTCP returns the hop that accepts a SYN with the TTL at which datagrams expire there.
func (c *Conn) routerThatEndsTCP() (observe.Echo, bool) {
	datagrams := c.Finding(observe.TestEndToEnd).UDPHops
	other := func(e observe.Echo) bool { return e.Response != observe.Expired || e.From != datagrams[0].From }
	if len(datagrams) == 0 || slices.ContainsFunc(datagrams, other) {
		return observe.Echo{}, false
	}
	return datagrams[0], true
}

// endsAtPeer says that the peer's own machine answers a datagram from where TCP ends.
func (c *Conn) endsAtPeer() bool {
	return slices.ContainsFunc(c.Finding(observe.TestEndToEnd).UDPHops, func(e observe.Echo) bool { return e.From == c.Peer.Addr() })
}

// tooNear says that no router lies before a peer that cannot be a neighbour.
func (c *Conn) tooNear() bool {
	ttl := c.Socket.SynTTL
	neighbour := ttl != 0 && observe.Routers(ttl) == 0 || c.Finding(observe.TestEndToEnd).Distance() == 1 || c.Finding(observe.TestRoute).Distance() == 1
	far := c.Provider || c.Route.Tunnel && !behindNAT(c.Peer.Addr())
	return neighbour && far && !c.Proxied() && !c.Route.Local
}

// showsLoss says that packets get lost on the way to the peer, which slows a handshake or fails it.
func (c *Conn) showsLoss() bool {
	// Linux resends a last segment whose acknowledgement is only late.
	const tailProbes = 2
	return c.Socket.Retransmits > tailProbes || drew(c.Echoes, observe.Nothing)
}

// tooSoon returns the round trips of TCP and of TLS, if the second is far longer each time that it was
// measured. The client's own handshake includes its work, so that counts only where a new one has failed.
func (c *Conn) tooSoon() (tcp, tls time.Duration, soon bool) {
	const (
		// factor allows for the two round trips of TLS 1.2, and for jitter.
		factor = 4
		// A busy server takes up to serverWork for its first flight, and a busy client clientWork to check it.
		serverWork, clientWork = 15 * time.Millisecond, 100 * time.Millisecond
	)
	s, handshake := c.Socket, c.Finding(observe.TestEndToEnd).EndToEnd
	tcp, tls = max(s.RTT, Between(s.Opened, s.Established)), Between(s.Hello, s.Secured)
	if handshake.Passed() {
		if tcp = handshake.Connect; tls == 0 || handshake.Hello < tls {
			tls = handshake.Hello
		}
		return tcp, tls, tls > factor*tcp+serverWork
	}
	return tcp, tls, handshake.Failed() && !c.endsAtPeer() && !c.showsLoss() && tls > factor*tcp+clientWork
}

var (
	boxExpires      = evidence.Declare2[uint8, netip.Addr]("box_on_router", "TCP ends by hop {hop} ({router}), where datagrams to the same address are still on their way")
	boxTooNear      = evidence.Declare1[netip.Addr]("box_too_near", "{address} answers with no router in between, so something on this side answers in its name")
	boxLeadsNowhere = evidence.Declare1[netip.Addr]("box_leads_nowhere", "{address} accepts connections that go nowhere, as a forwarder does and a provider's own front does not")
	boxTooSoon      = evidence.Declare2[time.Duration, time.Duration]("box_too_soon", "TCP is answered after {tcp} and TLS after {tls}, so something nearer than the server ends TCP")
)

// boxSign returns what gives away a box that nothing declares, or the zero Item.
func (c *Conn) boxSign() evidence.Item {
	if c.Proxied() || c.Fake() || c.Route.Local {
		return evidence.Item{}
	}
	if hop, found := c.routerThatEndsTCP(); found {
		return boxExpires(hop.Limit, hop.From)
	}
	if c.tooNear() {
		return boxTooNear(c.Peer.Addr())
	}
	if tcp, tls, soon := c.tooSoon(); soon {
		return boxTooSoon(tcp, tls)
	}
	// A relay that hangs does the same, and so can a link that loses packets.
	handshake := c.Finding(observe.TestEndToEnd).EndToEnd
	return when(c.Provider && handshake.Failed() && handshake.Stage == observe.Handshaking && !c.showsLoss(), boxLeadsNowhere(c.Peer.Addr()))
}

// InUserStack fits a container whose packets a program turns into connections of its own. A VPN's would cross a router.
func (p *Path) InUserStack(s *observe.Sample) bool {
	ttl := cmp.Or(s.SynTTL, s.In.Last.TTL)
	return p.Route.TAP && (ttl == 0 || observe.Routers(ttl) == 0)
}

func (c *Conn) inUserStack() bool { return c.InUserStack(c.Socket) }

// legIsDirect says that the leg goes to the API itself, and not into a tunnel of the proxy's.
func (f *Facts) legIsDirect() bool {
	// A gateway speaks HTTP to the next server. A plain relay adds no byte, and keeps only its own handshake.
	const handshake = 300
	leg := &f.Leg
	extra := leg.Socket.Out.Bytes - f.Socket.Out.Bytes
	transparent := extra <= 0 && (extra > -handshake && leg.Socket.Mode != observe.Plain || leg.Peer.Port() == 443)
	gateway := !f.Tunnelled() && (!f.speaksTLS(&f.Conn) || !leg.Shared && !f.wrapsTLS())
	// The next program of a chain, whose own leg was not found, is not the provider.
	chained := leg.Route.Local && leg.AcceptorHasLegs && f.Provider
	return !leg.Tunnel && !chained && (leg.Named || leg.Peer == f.Peer || gateway || transparent)
}

// wrapsTLS says that the client's TLS goes on inside a leg that speaks neither HTTP nor TLS, as with `ssh -L`.
// An older leg may not show what it speaks. But a local gateway has no public certificate, and needs no leg for a handshake.
func (f *Facts) wrapsTLS() bool {
	leg := &f.Leg
	opaque := !leg.PlainHTTP && (leg.Socket.Mode == observe.Plain || f.Unprivileged) && leg.Stage != observe.Connecting
	public := f.Provider || f.Finding(observe.TestCertificate).Certificate != nil
	return opaque && (!leg.Adopted || public && !f.privateIssuer() || f.handshake().Failed())
}

// behindBox says that something which is not the server ends TCP, and that no probe passes it.
func (f *Facts) behindBox() bool {
	if f.HasLeg {
		return !f.legIsDirect() || f.Leg.Shared || f.Leg.tooNear()
	}
	gateway := f.Boxed() && f.Route.Local && f.AcceptorHasLegs
	return f.Proxied() || f.Fake() || f.endsInTunnel() || f.privateIssuer() || gateway || f.tooNear()
}

// endsEarly says that the connection which leaves this machine is known or seen to end at a box.
func (f *Facts) endsEarly() bool {
	w := f.Outer()
	return f.behindBox() || w.boxSign().Kind != "" || w.inUserStack() || w.Route.Local && w.Provider
}

// endsInTunnel says that a TUN device's own program accepts the connection.
func (f *Facts) endsInTunnel() bool {
	return !f.Route.TAP && f.Route.EndsTCP(f.Peer.Addr(), f.Provider && !f.Proxied(), f.Finding(observe.TestRoute).Distance(), f.Socket.RTT)
}

func (f *Facts) privateIssuer() bool {
	c := f.Finding(observe.TestCertificate).Certificate
	return c != nil && c.Private
}

// inspector returns the issuer of a certificate that a new handshake met in place of the
// server's, unless a local program shows it whose own connection goes to the server.
func (f *Facts) inspector() (issuer string, found bool) {
	c := f.routeTested().Finding(observe.TestEndToEnd).Certificate
	if c == nil {
		c = f.Finding(observe.TestCertificate).Certificate
	}
	ownHello := f.HasLeg && f.speaksTLS(&f.Conn) && f.legIsDirect() && !f.Leg.Shared && (f.Leg.Adopted || f.Leg.HelloSize != f.HelloSize)
	if c == nil || !c.Private || ownHello {
		return "", false
	}
	return c.Issuer, true
}
