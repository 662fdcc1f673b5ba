package stitch

import (
	"fmt"
	"slices"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// Proxy is a running companion proxy.
type Proxy struct {
	PID int
	UID uint32
	// Ports are those on which it listens.
	Ports []uint16
}

// Find asks the kernel on which ports a process listens, so that nobody can claim another's.
func Find(pid int, uid uint32) Proxy {
	p := Proxy{PID: pid, UID: uid}
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return p
	}
	network, err := procfs.NewFS(fmt.Sprint("/proc/", pid))
	if err != nil {
		return p
	}
	files, _ := proc.FileDescriptorTargets()
	v4, _ := network.NetTCP()  //nolint:staticcheck // Netlink would show only our own network namespace.
	v6, _ := network.NetTCP6() //nolint:staticcheck // As above.
	for _, socket := range slices.Concat(v4, v6) {
		if socket.St == unix.BPF_TCP_LISTEN && slices.Contains(files, fmt.Sprintf("socket:[%d]", socket.Inode)) {
			p.Ports = append(p.Ports, uint16(socket.LocalPort))
		}
	}
	return p
}
