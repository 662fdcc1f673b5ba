// Package head reads what a connection says in the clear: a proxy's handshake,
// the TLS hello, plain HTTP. It takes a few named fields and keeps nothing else.
package head

import (
	"net/netip"
	"strings"

	"streamwatch/correlate/observe"
)

// maxName is the longest name that DNS allows.
const maxName = 253

// Parser follows the opening of one connection. The zero value is ready.
type Parser struct {
	socks     socksState
	tunneling bool
	headOnly  bool
}

// Sent reads the start of one turn of the client. If more is true, the bytes end
// inside a message, and the caller may try again with more of them.
func (p *Parser) Sent(b []byte) (h observe.Head, more bool) {
	switch {
	case len(b) == 0:
		return h, true
	case b[0] == recordHandshake:
		return hello(b)
	case b[0] == 4 || b[0] == 5 || p.socks == socksAuthenticating:
		return p.socksSent(b), false
	}
	return p.request(b)
}

// Received reads the start of one turn of the peer.
func (p *Parser) Received(b []byte) (h observe.Head, more bool) {
	if p.socks != socksNone {
		return p.socksReceived(b), false
	}
	return p.reply(b)
}

// Negotiating says that a SOCKS handshake has begun and has not named its target yet.
func (p *Parser) Negotiating() bool { return p.socks == socksGreeted || p.socks == socksAuthenticating }

// Name returns the form in which host names are compared.
func Name(s string) string {
	if addr, err := netip.ParseAddr(strings.Trim(s, "[]")); err == nil {
		return addr.Unmap().String()
	}
	return strings.ToLower(strings.TrimSuffix(s[:min(len(s), maxName)], "."))
}
