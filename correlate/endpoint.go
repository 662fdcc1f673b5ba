package correlate

import (
	"net/netip"
	"slices"
	"time"

	"streamwatch/correlate/observe"
	"streamwatch/correlate/verdict"
)

const (
	// maxEndpoints bounds what is remembered under --all.
	maxEndpoints = 1024
	// maxRemembered is how many like events of one endpoint are compared.
	maxRemembered = 16
	// certificateAge is how long a certificate stands for its peer.
	certificateAge = 10 * time.Minute
	// leastTimer is shorter than any idle timer that people set.
	leastTimer = 1500 * time.Millisecond
)

// endpoint is what the requests to one host have shown.
type endpoint struct {
	// apart and merged count the streams whose end was a record of its own, or was not.
	apart, merged int
	// pinged says that a ping has come.
	pinged bool
	// closes are the silences after which the peer has closed an unfinished request.
	closes []time.Duration
	// answers are the latest healthy requests.
	answers []answer
	// faults are the latest settled incidents.
	faults []fault

	addr netip.Addr
	// ttl is that of the latest SYN-ACK from addr.
	ttl uint8

	certificate *observe.Finding
	certified   netip.AddrPort
	certifiedAt time.Time
	// certifying is when a test of the certificate last began.
	certifying time.Time
}

type answer struct {
	at           time.Time
	pid          int
	uid          uint32
	conversation string
}

type fault struct {
	at      time.Time
	uid     uint32
	verdict *verdict.Verdict
	story   string
	idle    time.Duration
}

func (c *Correlator) endpoint(host string) *endpoint {
	if c.endpoints[host] == nil {
		if len(c.endpoints) >= maxEndpoints {
			clear(c.endpoints)
		}
		c.endpoints[host] = &endpoint{}
	}
	return c.endpoints[host]
}

// appendBounded appends to a list of the latest few.
func appendBounded[T any](list []T, item T, limit int) []T {
	if len(list) >= limit {
		list = slices.Delete(list, 0, 1)
	}
	return append(list, item)
}

func (e *endpoint) seenFrom(addr netip.Addr, ttl uint8) { e.addr, e.ttl = addr, ttl }

// endsApart says that this server has always ended a stream with a record of its own.
func (e *endpoint) endsApart() bool { return e.apart >= 2 && e.merged == 0 }

// learn takes the lessons of a request that has just ended.
func (e *endpoint) learn(r *request) {
	records, _ := r.answer()
	switch {
	case records < 4:
	case r.frozen == ended:
		e.apart++
	case r.frozen == ambiguous && r.end == reused:
		e.merged++
	}
	closed := r.end == hungUp || r.end == reset
	if closed && r.stage() == exchanging && r.frozen != ended && r.silence() >= leastTimer && r.expects() == something {
		e.closes = appendBounded(e.closes, r.silence(), maxRemembered)
	}
}

// alike says that two times could be the same timer's.
func alike(a, b time.Duration) bool {
	return (a - b).Abs() <= max(nginxEarly, max(a, b)/20)
}

// closesAfter counts the closes after about that silence. Squid looks at its timers once a second.
func (e *endpoint) closesAfter(silence time.Duration, proxied bool) (n int) {
	for _, other := range e.closes {
		if alike(other, silence) || proxied && (other-silence).Abs() < 1100*time.Millisecond {
			n++
		}
	}
	return n
}

// answeredSince says that the process has had a healthy answer since a time.
func (e *endpoint) answeredSince(pid int, since time.Time) bool {
	return slices.ContainsFunc(e.answers, func(a answer) bool { return a.pid == pid && a.at.After(since) })
}
