// Package cgroup finds the cgroup2 hierarchy and gives a command a cgroup of its own.
//
// A cgroup's name is its path in /proc/PID/cgroup. Its directory is where this
// process can open it, and means nothing to another process.
package cgroup

import (
	"fmt"
	"os"
	"path"
	"strconv"
	"strings"
	"sync"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// mount shows the cgroup called name, and all beneath it, at dir.
type mount struct{ dir, name string }

var hierarchy = sync.OnceValues(func() (mount, error) {
	own, _ := procfs.GetMounts()
	if m, ok := widest(own, ""); ok {
		return m, nil
	}
	// `ip netns exec` replaces /sys. Borrowing init's mount is better than making
	// one, which would reset the options of the whole hierarchy, such as nsdelegate.
	inits, _ := procfs.GetProcMounts(1)
	if m, ok := widest(inits, "/proc/1/root"); ok {
		return m, nil
	}
	m, err := detached(append(own, inits...))
	if err != nil {
		return mount{}, fmt.Errorf("cgroup2 is not mounted here (%w); as root, run `mount -t cgroup2 none /sys/fs/cgroup`", err)
	}
	return m, nil
})

// widest picks the reachable mount that shows most of the hierarchy.
func widest(mounts []*procfs.MountInfo, prefix string) (best mount, ok bool) {
	for _, info := range mounts {
		m := mount{dir: prefix + unescape(info.MountPoint), name: unescape(info.Root)}
		// A root of "/.." lies outside our cgroup namespace, under a name that we cannot learn.
		if info.FSType != "cgroup2" || Within(m.name, "/..") || !isCgroup2(m.dir) {
			continue
		}
		if !ok || len(m.name) < len(best.name) {
			best, ok = m, true
		}
	}
	return best, ok
}

var unescape = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace

func isCgroup2(dir string) bool {
	var fs unix.Statfs_t
	return unix.Statfs(dir, &fs) == nil && fs.Type == unix.CGROUP2_SUPER_MAGIC
}

// detached makes a mount that is in no mount table and ends with this process.
// It keeps the options of any cgroup2 mount among known.
func detached(known []*procfs.MountInfo) (mount, error) {
	fs, err := unix.Fsopen("cgroup2", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return mount{}, err
	}
	defer unix.Close(fs)
	for _, info := range known {
		if info.FSType != "cgroup2" {
			continue
		}
		for option := range info.SuperOptions {
			_ = unix.FsconfigSetFlag(fs, option) // Not every option shown can be set.
		}
	}
	if err := unix.FsconfigCreate(fs); err != nil {
		return mount{}, err
	}
	fd, err := unix.Fsmount(fs, unix.FSMOUNT_CLOEXEC, 0)
	if err != nil {
		return mount{}, err
	}
	return mount{dir: "/proc/self/fd/" + strconv.Itoa(fd), name: "/"}, nil
}

// Root returns the directory of the widest cgroup that this process can reach.
func Root() (string, error) {
	m, err := hierarchy()
	return m.dir, err
}

// Of returns the directory of a process's cgroup.
func Of(pid int) (dir string, err error) {
	name, err := NameOf(pid)
	if err != nil {
		return "", err
	}
	return Dir(name)
}

// NameOf returns the name of a process's cgroup.
func NameOf(pid int) (string, error) {
	proc := strconv.Itoa(pid)
	if pid == os.Getpid() {
		proc = "self" // /proc may belong to another PID namespace.
	}
	// The kernel lists cgroup2 only once it has been mounted.
	if _, err := hierarchy(); err != nil {
		return "", err
	}
	list, err := os.ReadFile("/proc/" + proc + "/cgroup")
	if err != nil {
		return "", err
	}
	for line := range strings.Lines(string(list)) {
		if name, ok := strings.CutPrefix(line, "0::"); ok {
			return strings.TrimSuffix(name, "\n"), nil
		}
	}
	return "", fmt.Errorf("process %d is in no cgroup2", pid)
}

// Dir returns the directory of the cgroup with that name. No name leads out of the hierarchy.
func Dir(name string) (string, error) {
	m, err := hierarchy()
	if err != nil {
		return "", err
	}
	if name != path.Clean(name) || !Within(name, m.name) {
		return "", fmt.Errorf("cgroup %q is outside the part of cgroup2 that is visible here", name)
	}
	return path.Join(m.dir, strings.TrimPrefix(name, m.name)), nil
}

// Within reports whether the cgroup called name is ancestor or lies beneath it.
func Within(name, ancestor string) bool {
	return name == ancestor || strings.HasPrefix(name, strings.TrimSuffix(ancestor, "/")+"/")
}
