package correlate

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"streamwatch/correlate/observe"
	"streamwatch/correlate/verdict"
	"streamwatch/internal/view/text"
)

const (
	// nextQuery is how soon after a denial a resolver library asks again.
	nextQuery = 300 * time.Millisecond
	// resolverTimeout is just over the 5 s after which a library repeats a lost query.
	resolverTimeout = 6 * time.Second
	// queriesAtOnce are those for IPv4 and IPv6. More are repeats.
	queriesAtOnce = 2
)

// lookup is the state of a name lookup that has found nothing yet.
type lookup struct {
	asked, denied int
	code          string
	heard         time.Time
	// found is when the name was last found, which the other query's denial does not undo.
	found bool
}

func (c *Correlator) onLookup(o observe.Lookup, at time.Time) {
	p := c.process(o.PID)
	i := slices.IndexFunc(p.lookups, func(r *request) bool { return r.conn.Host == o.Host })
	if i < 0 && o.Step != observe.Asked {
		return
	}
	if i < 0 {
		k := c.newConn(observe.Opened{Conn: o.Conn, PID: o.PID, Host: o.Host, Peer: netip.AddrPortFrom(o.Resolver, 53)}, at)
		k.closed, k.request.lookup = true, &lookup{}
		p.recent = p.recent[:len(p.recent)-1] // it is no request unless it fails
		i, p.lookups = len(p.lookups), append(p.lookups, k.request)
	}
	r := p.lookups[i]
	switch r.lookup.heard = at; o.Step {
	case observe.Asked:
		r.lookup.asked++
	case observe.Denied:
		r.lookup.denied, r.lookup.code = r.lookup.denied+1, o.Code
	case observe.Found:
		r.lookup.found = true
	}
	c.update(r)
}

// endLookups drops the lookups of a process that has gone on to connect.
func (c *Correlator) endLookups(p *process) {
	for _, r := range p.lookups {
		c.unschedule(r)
	}
	p.lookups = nil
}

// followLookup says whether the lookup has failed.
func (c *Correlator) followLookup(r *request) bool {
	l, p := r.lookup, r.conn.process
	drop := func() { p.lookups = slices.DeleteFunc(p.lookups, func(other *request) bool { return other == r }) }
	gone := !p.exited.IsZero() || c.ending
	switch {
	case l.found:
		if c.reached(r, l.heard.Add(nextQuery)) {
			drop()
		}
		return false
	case l.denied >= l.asked:
		if !gone && c.holdBack(r, l.heard.Add(nextQuery)) {
			return false
		}
	case gone && l.asked <= queriesAtOnce && l.denied == 0 && c.now.Sub(r.start) < time.Second:
		drop() // the user was quicker than the resolver
		return false
	case !gone && !c.reached(r, r.start.Add(resolverTimeout)):
		return false
	}
	drop()
	p.remember(r)
	c.announce(r.conn)
	c.finishRequest(r, unresolved, c.now)
	r.lastProgress = r.start
	return true
}

func nameNotFound(t *trial) *judgement {
	l := t.lookup
	switch {
	case l != nil && l.code != "":
		return proven(verdict.DNS, fmt.Sprintf("the resolver at %s answered for %s: %s", t.conn.Peer.Addr(), t.conn.Host, l.code), "no connection was attempted")
	case l != nil:
		return proven(verdict.DNS, fmt.Sprintf("the resolver at %s did not answer %s for %s", t.conn.Peer.Addr(), text.Count(l.asked, "query"), t.conn.Host), "no connection was attempted")
	case t.outcome().Trouble == observe.TroubleDNS:
		return likely(verdict.DNS, "the client says that it could not resolve "+t.conn.Host, "no connection was attempted")
	}
	return nil
}
