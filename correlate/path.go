package correlate

import (
	"fmt"
	"net/netip"
	"slices"

	"streamwatch/correlate/event"
	"streamwatch/correlate/observe"
	"streamwatch/correlate/verdict"
	"streamwatch/internal/view/text"
)

// path lists the stations from the client to the server, and marks the fault.
func path(r, w *request, j *judgement) []event.Hop {
	k, v := r.conn, j.verdict
	atHome := v.Party == verdict.Client || v == verdict.LocalDrop || v == verdict.AddressChanged
	hops := []event.Hop{{Name: k.process.Name, Addr: k.Local.Addr(), Answered: true, Fault: atHome}}
	if r.lookup != nil {
		return append(hops, event.Hop{Name: "resolver", Addr: k.Peer.Addr(), Answered: r.lookup.code != "", Fault: true}, event.Hop{Name: k.Host})
	}
	box := event.Hop{Name: "proxy", Addr: k.Peer.Addr(), Answered: r.stage() != connecting, Fault: v.Party == verdict.Proxy}
	if r.boxed() && (w != r || k.proxied() || k.fake()) {
		box.Name = k.Acceptor.Name
		hops = append(hops, box)
	}
	if route := w.conn.Route; route.Tunnel && !w.boxed() {
		hops = append(hops, event.Hop{Name: route.Device, Answered: v.Party != verdict.VPN, Fault: v.Party == verdict.VPN})
	}
	hops = append(hops, routers(j)...)
	if n := int(observe.Routers(w.sample.In.Last.TTL)); len(j.hops) == 0 && !onThePath(v) && w.sample.In.Last.TTL != 0 && n > 0 && n < maxRouters {
		hops = append(hops, event.Hop{Name: text.Count(n, "router"), Answered: v != verdict.Unknown})
	}
	if onThePath(v) && !slices.ContainsFunc(hops, func(h event.Hop) bool { return h.Fault }) {
		last := len(hops) - 1
		for !hops[last].Answered {
			last--
		}
		hops[last].Break = true
	}
	server := event.Hop{Name: k.name(), Addr: w.conn.Peer.Addr(), Answered: v.Party == verdict.Upstream || v.Party == verdict.None || v.Party == verdict.Client}
	if k.proxied() && !r.boxed() {
		hops = append(hops, box)
	}
	if k.proxied() && w == r || w != r && !direct(r, w) {
		server.Addr = netip.Addr{}
	}
	server.Fault = v.Party == verdict.Upstream || v.Party == verdict.Proxy && !slices.ContainsFunc(hops, func(h event.Hop) bool { return h.Fault })
	return append(hops, server)
}

// routers returns the hops up to the last that answered.
func routers(j *judgement) (hops []event.Hop) {
	for _, e := range j.hops {
		if e.Response != observe.Expired || e.Limit == 0 {
			continue
		}
		for len(hops) < int(e.Limit) {
			hops = append(hops, event.Hop{Name: fmt.Sprintf("hop %d", len(hops)+1)})
		}
		hop := &hops[e.Limit-1]
		hop.Addr, hop.Answered, hop.Fault = e.From, true, e.From == j.culprit
	}
	if j.culprit.IsValid() && !slices.ContainsFunc(hops, func(h event.Hop) bool { return h.Fault }) {
		hops = append(hops, event.Hop{Name: "router", Addr: j.culprit, Answered: true, Fault: true})
	}
	return hops
}
