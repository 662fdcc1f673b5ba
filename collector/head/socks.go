package head

import (
	"bytes"
	"fmt"
	"net/netip"

	"golang.org/x/crypto/cryptobyte"

	"streamwatch/correlate/observe"
)

type socksState uint8

const (
	socksNone socksState = iota
	socksGreeted
	socksAuthenticating
	socksAsked
	socks4Asked
)

const (
	socksConnect  = 1
	socksPassword = 2
	socksNoMethod = 0xff
	socks4Granted = 90
)

// socksRefusals are the reply codes of RFC 1928.
var socksRefusals = [...]string{
	1: "general failure", 2: "not allowed by its rules", 3: "network unreachable", 4: "host unreachable",
	5: "connection refused", 6: "TTL expired", 7: "command not supported", 8: "address type not supported",
}

func (p *Parser) socksSent(b []byte) observe.Head {
	switch {
	case p.socks == socksAuthenticating:
		return observe.Head{} // the user's name and password
	case b[0] == 4:
		return p.socks4Request(b)
	case p.socks == socksNone:
		s := cryptobyte.String(b[1:])
		var methods cryptobyte.String
		if !s.ReadUint8LengthPrefixed(&methods) {
			return observe.Head{}
		}
		p.socks, b = socksGreeted, s // an eager client sends its request along
	}
	return p.socks5Request(b)
}

func (p *Parser) socks5Request(s cryptobyte.String) observe.Head {
	h := observe.Head{Kind: observe.Tunnel}
	var start, host []byte
	if !s.ReadBytes(&start, 4) || start[0] != 5 || start[1] != socksConnect {
		return observe.Head{}
	}
	switch kind := start[3]; {
	case kind == 3 && s.ReadUint8LengthPrefixed((*cryptobyte.String)(&host)):
		h.Host = Name(string(host))
	case kind == 1 && s.ReadBytes(&host, 4), kind == 4 && s.ReadBytes(&host, 16):
		addr, _ := netip.AddrFromSlice(host)
		h.Host = addr.Unmap().String()
	}
	if h.Host == "" || !s.ReadUint16(&h.Port) {
		return observe.Head{}
	}
	p.socks = socksAsked
	return h
}

func (p *Parser) socks4Request(b []byte) observe.Head {
	if len(b) < 9 || b[1] != socksConnect {
		return observe.Head{}
	}
	h := observe.Head{Kind: observe.Tunnel, Port: uint16(b[2])<<8 | uint16(b[3])}
	h.Host = netip.AddrFrom4([4]byte(b[4:8])).String()
	// In SOCKS4a the address is 0.0.0.x, and a name follows the user's.
	if fields := bytes.SplitN(b[8:], []byte{0}, 3); b[4]|b[5]|b[6] == 0 && len(fields) == 3 {
		h.Host = Name(string(fields[1]))
	}
	p.socks = socks4Asked
	return h
}

func (p *Parser) socksReceived(b []byte) observe.Head {
	if len(b) < 2 {
		return observe.Head{}
	}
	if p.socks == socksAsked && len(b) == 2 && b[1] != socksNoMethod {
		return observe.Head{} // the answer to an eager client's greeting
	}
	h := observe.Head{Kind: observe.TunnelReply}
	switch code := b[1]; {
	case code == socksNoMethod:
		h.Refusal = "SOCKS: it wants a login that the client does not offer"
	case p.socks == socksGreeted:
		if code == socksPassword {
			p.socks = socksAuthenticating
		}
		return observe.Head{}
	case p.socks == socksAuthenticating && code == 0:
		p.socks = socksGreeted
		return observe.Head{}
	case p.socks == socksAuthenticating:
		h.Refusal = "SOCKS: wrong user or password"
	case code == 0, p.socks == socks4Asked && code == socks4Granted:
	case int(code) < len(socksRefusals):
		h.Refusal = "SOCKS: " + socksRefusals[code]
	default:
		h.Refusal = fmt.Sprintf("SOCKS: code %d", code)
	}
	p.socks = socksNone
	return h
}
