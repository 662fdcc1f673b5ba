package collector

import (
	"net/netip"
	"os"
	"time"

	"github.com/vishvananda/netlink"

	"streamwatch/bpf"
	"streamwatch/collector/head"
)

// adoptScope takes on the connections that were open before the programs were attached.
func (c *Collector) adoptScope() { c.adopt(c.scopePIDs(), false) }

// adopt takes on the outbound connections of some processes: all of a proxy's,
// and those of others that may be watched.
func (c *Collector) adopt(pids []int, legs bool) {
	byNamespace := map[uint32][]int{}
	for _, pid := range pids {
		if number, err := inode(namespacePath(pid)); err == nil && (legs || pid != os.Getpid()) {
			byNamespace[number] = append(byNamespace[number], pid)
		}
	}
	for number, pids := range byNamespace {
		ns := c.namespace(number, pids[0])
		if ns == nil {
			continue
		}
		sockets := outbound(ns.sockets())
		for _, pid := range pids {
			if len(sockets) > 0 {
				c.adoptProcess(ns, pid, sockets, legs)
			}
		}
		c.releaseNamespace(ns)
	}
}

// adoptBatch is how many snapshots surely fit in the ring between two reads.
const adoptBatch = 1024

func (c *Collector) adoptProcess(ns *namespace, pid int, sockets map[uint32]socket, legs bool) {
	var flows []bpf.KernelFlow
	key, d := bpf.KernelProcess{Pid: uint32(pid)}, &directory{names: c.names, pid: pid}
	for _, inode := range socketsOf(pid) {
		s, ok := sockets[inode]
		delete(sockets, inode)
		if ok && (legs || c.worthAdopting(c.program(key), d, ns, s.peer())) {
			flows = append(flows, c.flowOf(s, key, ns))
		}
	}
	for len(flows) > adoptBatch {
		c.source.adopt(ns, flows[:adoptBatch])
		flows = flows[adoptBatch:]
		_ = c.source.read(time.Now()) // Poll meets the same error, and returns it
	}
	c.source.adopt(ns, flows)
}

func (c *Collector) worthAdopting(p *program, d *directory, ns *namespace, peer netip.AddrPort) bool {
	_, ok := c.guess(p, d, peer, true)
	if ok || p.ignored || p.bystander() || !c.config.Resolve || !ns.own || len(p.Proxies) > 0 || peer.Addr().IsLoopback() {
		return ok
	}
	names := append([]string(nil), c.config.Hosts...)
	for _, e := range p.APIs {
		names = append(names, e.Host)
	}
	for _, name := range names {
		if name = head.Name(name); len(d.addressesOf(name)) == 0 {
			c.names.resolve(name)
		}
	}
	_, ok = c.guess(p, d, peer, true)
	return ok
}

// flowOf fills in a flow as far as sock_diag can.
func (c *Collector) flowOf(s socket, key bpf.KernelProcess, ns *namespace) bpf.KernelFlow {
	now, info := c.clock.uptime(), s.info
	ago := func(ms uint32) uint64 { return now - min(now-1, uint64(ms)*uint64(time.Millisecond)) }
	local, _ := netip.AddrFromSlice(s.ID.Source)

	f := bpf.KernelFlow{Cookie: s.cookie(), Process: key, Opened: now, Adopted: true}
	f.Socket = bpf.KernelSocketState{
		Local: local.As16(), LocalPort: s.ID.SourcePort, Peer: s.peer().Addr().As16(), PeerPort: s.peer().Port(),
		Netns: ns.inode, Uid: s.UID, BoundDevice: s.ID.Interface,
		WriteSeq: s.WQueue, RcvNxt: s.RQueue, SndWnd: 1, RcvWnd: 1, Pmtu: info.Pmtu,
		SrttUs: info.Rtt, Retransmits: info.Total_retrans, Segments: info.Data_segs_out, Timeouts: max(info.Retransmits, info.Probes),
	}
	if s.State == netlink.TCP_SYN_SENT {
		f.Opened = now - min(now-1, uint64(time.Second)<<min(info.Retransmits, 6)-uint64(time.Second))
		return f
	}
	f.Out.Bytes, f.Out.Moved = info.Bytes_sent-info.Bytes_retrans, ago(info.Last_data_sent)
	f.In.Bytes, f.In.Moved = info.Bytes_received, ago(info.Last_data_recv)
	if s.WQueue > 0 {
		f.Out.Moved = ago(info.Last_ack_recv) // a retransmit is no progress
	}
	f.Opened = min(f.Out.Moved, f.In.Moved)
	f.Established = f.Opened
	if s.State == netlink.TCP_CLOSE_WAIT {
		f.In.Fin = ago(info.Last_ack_recv)
	}
	return f
}
