package collector

import (
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"streamwatch/correlate/observe"
)

// tunnelKinds are the kinds of device that VPNs make.
var tunnelKinds = []string{"tuntap", "tun", "wireguard", "amneziawg", "ovpn", "ovpn-dco", "ppp", "xfrm", "vti", "vti6"}

// IsTunnel says whether a device is of a kind that VPNs make.
func IsTunnel(link netlink.Link) bool {
	return slices.Contains(tunnelKinds, link.Type()) || link.Attrs().EncapType == "ppp"
}

// routeQuery holds what the kernel routes a socket's packets by.
type routeQuery struct {
	source, peer      netip.Addr
	mark, uid, device uint32
}

func (k *conn) routeQuery() routeQuery {
	return routeQuery{source: k.local().Addr(), peer: k.peer().Addr(), mark: k.socket.Mark, uid: k.socket.Uid, device: k.socket.BoundDevice}
}

// route says how packets would leave now. Any goroutine may call it.
func (ns *namespace) route(q routeQuery) observe.Route {
	const maxRoutes = 1024
	ns.routing.Lock()
	defer ns.routing.Unlock()
	r, ok := ns.routes[q]
	if !ok {
		if r = ns.lookUp(q); len(ns.routes) >= maxRoutes {
			clear(ns.routes)
		}
		ns.routes[q] = r
	}
	return r
}

func (ns *namespace) forgetRoutes() {
	ns.routing.Lock()
	defer ns.routing.Unlock()
	clear(ns.routes)
}

func (ns *namespace) lookUp(q routeQuery) (r observe.Route) {
	ns.mu.RLock()
	defer ns.mu.RUnlock()
	if ns.links == nil {
		return r
	}
	options := &netlink.RouteGetOptions{Mark: q.mark, UID: &q.uid, OifIndex: int(q.device)}
	if q.source.IsValid() {
		if r.SourceGone = !ns.has(q.source); !r.SourceGone {
			options.SrcAddr = q.source.AsSlice()
		}
	}
	routes, err := ns.links.RouteGetWithOptions(q.peer.AsSlice(), options)
	if err != nil || len(routes) == 0 {
		return r
	}
	link, err := ns.links.LinkByIndex(routes[0].LinkIndex)
	if err != nil {
		return r
	}
	r.Device, r.Index, r.Kind = link.Attrs().Name, link.Attrs().Index, link.Type()
	r.Tunnel = IsTunnel(link)
	r.Local = routes[0].Type == unix.RTN_LOCAL
	return r
}

func (ns *namespace) has(addr netip.Addr) bool {
	routes, err := ns.links.RouteGet(addr.AsSlice())
	return err == nil && len(routes) > 0 && routes[0].Type == unix.RTN_LOCAL
}

func (c *Collector) reroute(ns *namespace) {
	ns.changed.Store(false)
	ns.forgetRoutes() // a link's message can come before its routes are gone
	for _, k := range ns.conns {
		if route := ns.route(k.routeQuery()); route != k.route {
			k.route = route
			c.emit(observe.Observation{Time: c.Now(), Rerouted: &observe.Rerouted{Conn: k.id, Route: route}})
		}
	}
}
