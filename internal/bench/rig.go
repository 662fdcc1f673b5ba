package main

import (
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"streamwatch/internal/lab"
)

const otherHost = "www.example.org"

// rig is a client, and a server one veth away.
type rig struct {
	*lab.Lab
	t        lab.T
	listener *os.File
}

func newRig(t lab.T) *rig {
	r := &rig{Lab: lab.New(t, lab.Config{}), t: t}
	r.Client.Boot()
	var err error
	r.listener, err = r.Routers[0].Listen(net.JoinHostPort(r.Client.Gateway4.String(), "443")).(*net.TCPListener).File()
	r.Check(err)
	r.Cleanup(func() { r.listener.Close() })
	return r
}

func (r *rig) load(workload, name string, numbers ...int) *lab.Cmd {
	argv := []string{lab.Build(r.t, "streamwatch/internal/bench"), loadCommand, workload, name}
	for _, n := range numbers {
		argv = append(argv, strconv.Itoa(n))
	}
	cmd := r.Client.Command(argv...)
	cmd.ExtraFiles = []*os.File{r.listener}
	return cmd
}

// packets counts those on the client's interface, both ways.
func (r *rig) packets() (n uint64) {
	r.Client.Device("eth0", func(link netlink.Link) error {
		n = link.Attrs().Statistics.RxPackets + link.Attrs().Statistics.TxPackets
		return nil
	})
	return n
}

// observer is a program that watches the client's traffic. The zero value is none.
type observer struct {
	proc procfs.Proc
	stop func()
}

func (r *rig) nobody() observer { return observer{stop: func() {}} }

func (r *rig) streamwatch() observer {
	o, _ := r.watch()
	return o
}

func (r *rig) watch() (observer, *lab.Watcher) {
	w := r.Client.Watch(filepath.Join(lab.Scratch(r.t), "events.jsonl"), "watch")
	return observer{r.find("streamwatch"), func() { w.Stop() }}, w
}

func (r *rig) capture() string { return filepath.Join(r.Dir, "capture.pcap") }

func (r *rig) tcpdump(snap int) observer {
	cmd := r.Client.Command("tcpdump", "-i", "eth0", "-Z", "root", "-B", "16384", "-s", strconv.Itoa(snap), "-w", r.capture(), "tcp port 443")
	var out lab.Output
	cmd.Stderr = &out
	r.Check(cmd.Start())
	lab.Await(r.t, "tcpdump to listen", func() bool { return strings.Contains(out.String(), "listening") })
	proc := r.find("tcpdump")
	return observer{proc, func() {
		r.Check(syscall.Kill(proc.PID, syscall.SIGINT))
		r.Check(cmd.Wait())
	}}
}

func (r *rig) find(name string) (found procfs.Proc) {
	for _, p := range r.Client.Processes() {
		if comm, _ := p.Comm(); comm == name {
			found = p
		}
	}
	if found.PID == 0 {
		r.t.Fatalf("%s is not running", name)
	}
	return found
}

// cpu is the time of all the observer's threads, in user space and in its own system calls.
func (o observer) cpu() time.Duration {
	if o.proc.PID == 0 {
		return 0
	}
	var ts unix.Timespec
	const schedClock = 2                                         // CPUCLOCK_SCHED
	_ = unix.ClockGettime(int32(^o.proc.PID<<3|schedClock), &ts) // it runs until it is stopped
	return time.Duration(ts.Nano())
}

// megabytes returns the observer's resident memory, and that of its BPF maps and programs.
func (r *rig) megabytes(o observer) (resident, maps float64) {
	status, err := o.proc.NewStatus()
	r.Check(err)
	for _, bytes := range o.fdinfo("memlock") {
		maps += float64(bytes) / 1e6
	}
	return float64(status.VmRSS) / 1e6, maps
}

// fdinfo returns a field of each BPF map and program that the observer holds.
func (o observer) fdinfo(field string) (values []uint64) {
	infos, _ := filepath.Glob("/proc/" + strconv.Itoa(o.proc.PID) + "/fdinfo/*")
	for _, path := range infos {
		info, _ := os.ReadFile(path) // it may have closed meanwhile
		if _, rest, ok := strings.Cut(string(info), field+":\t"); ok && strings.Contains(string(info), "memlock:") {
			value, _ := strconv.ParseUint(strings.Fields(rest)[0], 10, 64)
			values = append(values, value)
		}
	}
	return values
}
