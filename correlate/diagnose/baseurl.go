package diagnose

import (
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"time"

	"streamwatch/correlate/evidence"
	"streamwatch/correlate/observe"
	"streamwatch/correlate/verdict"
)

// This file holds the rules about a base URL that misses its server.

// testsOfSettings are those that tell a wrong setting from a fault of the path or the server.
func (f *Facts) testsOfSettings() (needs []Need, done bool) {
	done = true
	for _, t := range [...]struct {
		test   observe.Test
		wanted bool
	}{
		{observe.TestProtocol, f.unansweredByProxy()},
		{observe.TestProxy, f.mayBeBypassing() && f.Bypass.Addr.IsValid() && (f.found(observe.TestConnect) || f.found(observe.TestHello))},
		{observe.TestOther, f.refusedHere() && f.OtherAddress().IsValid()},
		{observe.TestHello, f.mayBePlainPort() && !f.inTunnel()},
		{observe.TestEndToEnd, f.mayBePlainPort() && f.inTunnel()},
		{observe.TestCertificate, f.mayBeTLSPort()},
	} {
		if t.wanted && !f.found(t.test) {
			needs, done = append(needs, Need{Test: t.test}), false
		}
	}
	return needs, done
}

// mayBePlainPort fits a hello that drew some bytes, and then the connection's end.
func (f *Facts) mayBePlainPort() bool {
	direct := !f.Proxied() && !f.Fake() && !f.HasLeg && f.Host != ""
	return (direct || f.inTunnel()) && !f.Provider && f.Stage == observe.Handshaking && f.Over() && f.Socket.In.Bytes > 0 && f.Socket.Blind && f.neverAnswered()
}

// mayBeTLSPort fits a plain request that met what servers of TLS do with one: status 400, an alert or a close.
func (f *Facts) mayBeTLSPort() bool {
	const alert = 7
	rejected := f.Status() == http.StatusBadRequest || f.Response == nil && f.EndedByPeer() && f.Socket.In.Bytes <= alert && !f.overdue() ||
		f.Response == nil && f.Over() && (f.Socket.In.Bytes == alert || f.Client.Outcome.Trouble == observe.TroubleConnection)
	return f.PlainHTTP && !f.Proxied() && !f.HasLeg && !f.Reused && f.Peer.Port() != 80 && rejected && f.neverAnswered()
}

var (
	notTLS        = evidence.Declare1[string]("not_tls", "what answers for {host} does not speak TLS")
	plainRejected = evidence.Declare1[netip.AddrPort]("plain_rejected", "{peer} rejected a request in plain HTTP, and answers a TLS hello")

	useURL = evidence.Declare1[string]("use_url", "Begin the base URL with `{url}`.")
	// Plain HTTP shows the key and the prompts to the network.
	usePlainURL = evidence.Declare1[string]("use_plain_url", "Put the port that serves TLS into the base URL. Only on a network that you trust with your key, begin it with `{url}` instead.")
	checkScheme = evidence.Declare("check_scheme", "Check the base URL's port, and whether it should start with http://.")
)

func (f *Facts) urlWith(scheme, host string) string {
	return scheme + "://" + net.JoinHostPort(host, strconv.Itoa(int(f.Peer.Port())))
}

// answersInPlain says that the peer has answered a hello in another protocol.
func (f *Facts) answersInPlain() bool {
	tested := f.Outer().Finding(observe.TestHello).Hellos.End == observe.HelloNotTLS || f.inTunnel() && f.Finding(observe.TestEndToEnd).EndToEnd.End == observe.HelloNotTLS
	foreign := tested || f.Client.Outcome.Trouble == observe.TroubleNotTLS
	return f.Stage == observe.Handshaking && foreign
}

func wrongScheme(f *Facts) *Judgement {
	// A portal takes over the usual port of every host.
	portal := f.Provider || f.Finding(observe.TestPage).Page.WebPage() && !f.Route.Local && (f.Proxied() || f.Peer.Port() == 443)
	switch {
	case f.mayBeTLSPort() && f.Finding(observe.TestCertificate).Certificate != nil:
		return likely(verdict.WrongScheme, plainRejected(f.Peer)).do(useURL(f.urlWith("https", f.Host))).always()
	case !f.answersInPlain() || portal:
		return nil
	case f.Proxied():
		return likely(verdict.WrongScheme, notTLS(f.Name())).do(checkScheme)
	case f.Route.Local:
		return proven(verdict.WrongScheme, notTLS(f.Name())).do(useURL(f.urlWith("http", f.Host)))
	}
	return likely(verdict.WrongScheme, notTLS(f.Name())).do(usePlainURL(f.urlWith("http", f.Host)))
}

// OtherAddress returns another at which the same server may listen. It is invalid if none is known.
func (p *Path) OtherAddress() netip.Addr {
	four, six := netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()
	switch addr := p.Peer.Addr(); {
	case addr == four:
		return six
	case addr.IsLoopback():
		return four
	case p.IPv4.IsValid():
		return p.IPv4
	}
	return p.Other
}

// refusedHere says that the client's own connect drew a reset.
func (f *Facts) refusedHere() bool {
	return f.End == observe.ConnectFailed && !f.HasLeg && ownConnect(&f.Conn).Response == observe.Refused
}

var (
	otherAccepts = evidence.Declare2[netip.AddrPort, time.Duration]("other_accepts", "{address} accepts a connection ({rtt}), and the client did not try it")

	useAddress = evidence.Declare3[string, string, string]("use_address", "Write `{address}` in place of {host} and its port in {setting}.")
	pinFamily  = evidence.Declare1[string]("prefer_family", "Have the client try both IP versions (Node does from version 20), or pin the one that answers with the line `{line}` in /etc/hosts.")
)

// otherAddressAnswers stands in for the verdict on a refusal.
func otherAddressAnswers(f *Facts) *Judgement {
	found := f.Finding(observe.TestOther).Fresh
	if !f.refusedHere() || found.Response != observe.Acknowledged {
		return nil
	}
	other := netip.AddrPortFrom(f.OtherAddress(), f.Peer.Port())
	accepts, pin := otherAccepts(other, found.RTT), pinFamily(other.Addr().String()+" "+f.Host)
	switch {
	case f.Route.Local && f.Proxied():
		return proven(verdict.WrongFamily, nothingListens(f.Peer), accepts).do(useAddress(other.String(), f.via().Host, f.ProxySetting))
	case f.Route.Local:
		return proven(verdict.WrongFamily, nothingListens(f.Peer), accepts).do(useAddress(other.String(), f.Host, "the base URL"))
	case f.Proxied():
		return nil
	}
	j := connectFails(f)
	switch {
	case j == nil || j == undecided:
		return j
	case j.Verdict != verdict.Refused:
		return j.because(accepts)
	case other.Addr().Is4() != f.Peer.Addr().Is4():
		return likely(verdict.WrongFamily, connectReset(f.Peer), accepts).do(pin)
	}
	return j.because(accepts).do(dropAddress(f.Peer.Addr(), other.Addr().String()+" "+f.Host))
}

var dropAddress = evidence.Declare2[netip.Addr, string]("drop_address", "Tell the operator that {address} refuses connections. Meanwhile the line `{line}` in /etc/hosts avoids it.")
