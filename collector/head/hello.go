package head

import (
	"golang.org/x/crypto/cryptobyte"

	"streamwatch/correlate/observe"
)

const (
	recordHandshake     = 22
	recordHeader        = 5
	extensionServerName = 0
)

// hello finds the name in a ClientHello as soon as that extension is whole.
func hello(b []byte) (h observe.Head, more bool) {
	s := cryptobyte.String(b)
	var length uint16
	var session, suites, compression cryptobyte.String
	if !s.Skip(3) || !s.ReadUint16(&length) {
		return h, true
	}
	size := recordHeader + int(length)
	found := observe.Head{Kind: observe.Hello, Size: int64(size)}

	const beforeSession = 4 + 2 + 32 // message header, version, random
	ok := s.Skip(beforeSession) && s.ReadUint8LengthPrefixed(&session) &&
		s.ReadUint16LengthPrefixed(&suites) && s.ReadUint8LengthPrefixed(&compression) && s.Skip(2)
	for ok {
		var kind uint16
		var data, name cryptobyte.String
		ok = s.ReadUint16(&kind) && s.ReadUint16LengthPrefixed(&data)
		if ok && kind == extensionServerName && data.Skip(3) && data.ReadUint16LengthPrefixed(&name) {
			found.Host = Name(string(name))
			return found, false
		}
	}
	if len(b) < size {
		return h, true
	}
	return found, false
}
