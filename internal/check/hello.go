package check

import (
	"context"
	"fmt"
	"net"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"streamwatch/correlate/verdict"
	"streamwatch/internal/handshake"
	"streamwatch/internal/view/text"
)

func (c *checker) try(ctx context.Context, hellos ...handshake.Hello) []*link {
	return together(hellos, func(h handshake.Hello) *link {
		l := c.open(ctx, h, 0, c.Patience)
		l.close()
		return l
	})
}

func (c *checker) hello(ctx context.Context) bool {
	tries := c.try(ctx, usual, handshake.Hello{})
	large, small := tries[0], tries[1]
	var anonymous *link
	if large.conn == nil { // Once may be chance.
		tries = c.try(ctx, usual, handshake.Hello{Anonymous: true})
		large, anonymous = tries[0], tries[1]
	}
	if large.conn != nil {
		c.cert = large.hello.Certificate
		if small.conn == nil {
			c.say(Noted, "%s, as a client's is, passes; %s", sized("a large", large), ended("a small", small))
			return true
		}
		return c.pass("a blocked hello", "%s and a small one of %d pass (%s)", sized("a large", large), small.hello.HelloSize, text.Duration(large.hello.Took))
	}
	symptom := ended("a large", large)
	if large.hello.End == handshake.Silent {
		if f, found := c.blackHole(ctx); found {
			return c.fail(symptom, f)
		}
	}
	return c.fail(symptom, c.whyNoHello(ctx, large, small, anonymous))
}

func (c *checker) whyNoHello(ctx context.Context, large, small, anonymous *link) finding {
	twice := ended("twice, a large", large)
	all := "a small one fails too, with the name or without"
	switch end := large.hello.End; {
	case end == handshake.NoConnection:
		return unsettled(watchInstead, "the first connection opened, and later ones fail: "+reason(large.hello.Err))
	case small.conn != nil:
		return proven(verdict.HelloBlocked, twice, sized("a small", small)+" with the same name passes, which is why curl may work").
			advising("Have the firewall or inspector on the way updated: it cannot handle post-quantum hellos, which take two packets. Meanwhile use another network or a VPN.")
	case end == handshake.NotTLS:
		return c.whyNotTLS(ctx)
	case end == handshake.Alert:
		return unsettled("Check the host and port of the base URL, and whether the server wants a client certificate.",
			"the peer speaks TLS and ends the handshake: "+large.hello.Err.Error())
	case anonymous.hello.Passed():
		f := proven(verdict.HelloBlocked, twice, "a small one fails too, and one without the name "+c.Base.Hostname()+" passes")
		if end != handshake.Reset && !large.unacknowledged() {
			f.certainty = verdict.Likely // A server that routes by name may do this when one backend is down.
		}
		return f
	case end == handshake.Silent && large.unacknowledged() && !c.route.local:
		return likely(verdict.HelloBlocked, twice, all, "the connection opens, but no hello is ever acknowledged")
	case end == handshake.Reset && c.middlebox() == "" && !c.route.local && c.resetFromNearer(ctx):
		return likely(verdict.HelloBlocked, twice, all, "by its TTL the reset comes from somewhere nearer than the server")
	case c.localProxy():
		return likely(verdict.OuterLeg, twice, all, c.middlebox()+" accepts each connection, and nothing comes back through it")
	case end == handshake.Silent && c.middlebox() == "":
		return likely(verdict.Silent, twice, all, "each is acknowledged, so it arrived")
	}
	return unsettled(watchInstead, twice, all)
}

// resetFromNearer sends a hello on a connection that is deaf to everything from
// as far away as the server, and reports whether it is still reset.
func (c *checker) resetFromNearer(ctx context.Context) bool {
	ttl := replyTTL(ctx, c.peer, c.roundTrip())
	level, option := unix.IPPROTO_IPV6, unix.IPV6_MINHOPCOUNT
	if c.peer.Addr().Is4() {
		level, option = unix.IPPROTO_IP, unix.IP_MINTTL
	}
	ctx, cancel := context.WithTimeout(ctx, c.brief())
	defer cancel()
	deaf := func(ctx context.Context) (net.Conn, error) {
		conn, err := dialTCP(ctx, c.peer, 0)
		if err != nil {
			return nil, err
		}
		raw, err := conn.SyscallConn()
		if err == nil {
			err = setOption(raw, level, option, ttl+1)
		}
		if err != nil {
			conn.Close()
			return nil, err
		}
		return conn, nil
	}
	return ttl > 0 && handshake.Try(ctx, deaf, handshake.Hello{Name: c.Base.Hostname()}).End == handshake.Reset
}

// whyNotTLS asks in plain HTTP what answers where TLS should.
func (c *checker) whyNotTLS(ctx context.Context) finding {
	l := new(link)
	wait, cancel := context.WithTimeout(ctx, c.Patience)
	defer cancel()
	evidence := fmt.Sprintf("what answers at %s does not speak TLS", c.Base.Host)
	if conn, err := c.tunnel(l, 0)(wait); err == nil {
		l.use(conn)
		defer l.close()
		if page := c.portalPage(l.exchange(ctx, c.encode(message{}), c.Patience)); page != "" && !c.route.local {
			return likely(verdict.CaptivePortal, evidence, page)
		}
	}
	if c.Provider {
		return likely(verdict.CaptivePortal, evidence)
	}
	return unsettled("Check the base URL's port, and whether it should start with http://.", evidence)
}

func sized(kind string, l *link) string {
	return fmt.Sprintf("%s hello of %d bytes", kind, l.hello.HelloSize)
}

func ended(kind string, l *link) string {
	how := "ends in an error"
	switch l.hello.End {
	case handshake.NoConnection:
		return kind + " hello finds no connection"
	case handshake.Silent:
		how = "gets no answer"
	case handshake.Reset:
		how = "draws a reset"
	case handshake.Closed:
		how = "is hung up on"
	case handshake.NotTLS:
		how = "draws an answer that is not TLS"
	}
	return sized(kind, l) + " " + how
}

func (c *checker) certificate(ctx context.Context) bool {
	cert, name := c.cert, c.Base.Hostname()
	issued := "the certificate was issued by " + cert.Issuer
	trusted := cert.Trust != handshake.Private || cert.IssuedBy(c.TLS.RootCAs)
	switch {
	case cert.Valid():
		c.authentic = true
		return c.pass("interception", "valid for %s, issued by %s", name, cert.Issuer)
	case !cert.ForName:
		names := strings.Join(cert.Names[:min(3, len(cert.Names))], ", ")
		wrong := fmt.Sprintf("it is made out to %s, not to %s", names, name)
		symptom := "the certificate is for another name"
		if page := c.portalPage(c.ask(ctx, message{}, 0, c.Patience)); page != "" && !c.route.local {
			return c.fail(symptom, likely(verdict.CaptivePortal, issued, wrong, page))
		}
		if c.Provider {
			return c.fail(symptom, likely(verdict.CaptivePortal, issued, wrong))
		}
		return c.fail(symptom, unsettled("Use a name in the base URL that the certificate has, or ask the relay's operator for one that fits.", issued, wrong))
	case !cert.InDate:
		leaf := cert.Chain[0]
		return c.fail("the certificate is out of date", unsettled("If this machine's clock is wrong, set it. Otherwise the certificate's owner must renew it.", issued,
			fmt.Sprintf("it is valid from %s to %s, and this machine's date is %s",
				leaf.NotBefore.Format(time.DateOnly), leaf.NotAfter.Format(time.DateOnly), time.Now().Format(time.DateOnly))))
	case trusted:
		if c.Provider {
			c.inspector = cert.Issuer
		}
		c.authentic = !c.Provider
		c.say(Noted, "issued by %s, a private CA that the client trusts; whoever holds it can read the traffic", cert.Issuer)
		return true
	}
	f := proven(verdict.Interception, issued, "that is neither a public CA nor one that this machine or NODE_EXTRA_CA_CERTS names")
	if !c.Provider {
		f.certainty = verdict.Likely
		f.evidence = append(f.evidence, "a relay with a private certificate of its own, or an incomplete chain, looks the same")
	}
	return c.fail("the client will refuse the certificate", f)
}
