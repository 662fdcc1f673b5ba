package collector

import (
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// socket is one entry of sock_diag's list.
type socket struct {
	*netlink.Socket
	info *netlink.TCPInfo
}

func (s socket) cookie() uint64 { return uint64(s.ID.Cookie[0]) | uint64(s.ID.Cookie[1])<<32 }

func (s socket) peer() netip.AddrPort {
	addr, _ := netip.AddrFromSlice(s.ID.Destination)
	return netip.AddrPortFrom(addr.Unmap(), s.ID.DestinationPort)
}

// sockets lists the namespace's TCP sockets. Any goroutine may call it.
func (ns *namespace) sockets() (all []socket) {
	ns.mu.RLock()
	defer ns.mu.RUnlock()
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		if ns.links == nil {
			break
		}
		// A list that changed while it was read is as good as any.
		list, err := ns.links.SocketDiagTCPInfo(family)
		if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
			continue
		}
		for _, s := range list {
			all = append(all, socket{s.InetDiagMsg, s.TCPInfo})
		}
	}
	return all
}

// outbound returns the live connections that this side opened, by inode.
func outbound(all []socket) map[uint32]socket {
	listening := map[uint16]bool{}
	for _, s := range all {
		if s.State == netlink.TCP_LISTEN {
			listening[s.ID.SourcePort] = true
		}
	}
	found := map[uint32]socket{}
	for _, s := range all {
		live := s.State == netlink.TCP_ESTABLISHED || s.State == netlink.TCP_SYN_SENT || s.State == netlink.TCP_CLOSE_WAIT
		if live && s.info != nil && !listening[s.ID.SourcePort] {
			found[s.INode] = s
		}
	}
	return found
}

// socketsOf returns the inodes of a process's sockets.
func socketsOf(pid int) (inodes []uint32) {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return nil
	}
	targets, _ := proc.FileDescriptorTargets() // none, if it is gone or another user's
	for _, target := range targets {
		if number, ok := strings.CutPrefix(target, "socket:["); ok {
			n, _ := strconv.ParseUint(strings.TrimSuffix(number, "]"), 10, 32)
			inodes = append(inodes, uint32(n))
		}
	}
	return inodes
}

func allPIDs() (pids []int) {
	procs, _ := procfs.AllProcs() // Open has checked that /proc is there
	for _, p := range procs {
		pids = append(pids, p.PID)
	}
	return pids
}

// scopePIDs returns the processes in scope.
func (c *Collector) scopePIDs() (pids []int) {
	if c.config.Tree != 0 {
		return descendants(c.config.Tree)
	}
	if c.config.Cgroup == "" {
		return allPIDs()
	}
	// A cgroup that goes away during the walk has no processes.
	_ = fs.WalkDir(os.DirFS(c.config.Cgroup), ".", func(path string, d fs.DirEntry, err error) error {
		if err == nil && d.IsDir() {
			pids = append(pids, readPIDs(filepath.Join(c.config.Cgroup, path, "cgroup.procs"))...)
		}
		return nil
	})
	return pids
}

func (c *Collector) inScope(pid int) bool {
	return c.config.Cgroup == "" || slices.Contains(c.scopePIDs(), pid)
}

func descendants(root int) []int {
	children := map[int][]int{}
	procs, _ := procfs.AllProcs() // Open has checked that /proc is there
	for _, p := range procs {
		if stat, err := p.Stat(); err == nil {
			children[stat.PPID] = append(children[stat.PPID], p.PID)
		}
	}
	pids := []int{root}
	for i := 0; i < len(pids); i++ {
		pids = append(pids, children[pids[i]]...)
	}
	return pids
}

func readPIDs(path string) (pids []int) {
	data, _ := os.ReadFile(path)
	for word := range strings.FieldsSeq(string(data)) {
		if pid, _ := strconv.Atoi(word); pid > 0 {
			pids = append(pids, pid)
		}
	}
	return pids
}
