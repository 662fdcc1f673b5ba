package lab

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// A lab's directory and cgroup are all that outlive a killed process. Both are
// locked while in use, so that a later lab can tell which ones to remove.
const claimPrefix = "streamwatch-lab-run-"

var sweptScratch, sweptCgroups sync.Once

// Scratch returns a new directory, which is removed even if the process is killed.
func Scratch(t T) string {
	t.Helper()
	sweptScratch.Do(func() { sweep(os.TempDir(), os.RemoveAll) })
	dir, err := os.MkdirTemp("", claimPrefix)
	Check(t, err)
	hold(t, dir, os.RemoveAll)
	return dir
}

func (l *Lab) claim() {
	parent, err := ownCgroup()
	l.Check(err)
	sweptCgroups.Do(func() { sweep(parent, removeCgroup) })
	l.Dir = Scratch(l.t)
	l.Check(os.Chmod(l.Dir, 0o777))
	l.cgroup = filepath.Join(parent, filepath.Base(l.Dir))
	l.Check(os.Mkdir(l.cgroup, 0o755))
	hold(l.t, l.cgroup, removeCgroup)
}

func hold(t T, dir string, remove func(string) error) {
	held, err := lock(dir, 0)
	Check(t, err)
	t.Cleanup(func() {
		defer held.Close()
		Check(t, remove(dir))
	})
}

func lock(dir string, flags int) (*os.File, error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(f.Fd()), unix.LOCK_EX|flags); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

func sweep(parent string, remove func(string) error) {
	dirs, _ := filepath.Glob(filepath.Join(parent, claimPrefix+"*"))
	for _, dir := range dirs {
		// A directory that was just made is not locked yet.
		if info, err := os.Lstat(dir); err != nil || !info.IsDir() || time.Since(info.ModTime()) < 10*time.Second {
			continue
		}
		if held, err := lock(dir, unix.LOCK_NB); err == nil {
			_ = remove(dir)
			held.Close()
		}
	}
}

func removeCgroup(root string) error {
	var dirs []string
	_ = filepath.WalkDir(root, func(path string, d fs.DirEntry, err error) error {
		if err == nil && d.IsDir() {
			dirs = append(dirs, path)
		}
		return nil
	})
	for _, dir := range slices.Backward(dirs) {
		if err := os.Remove(dir); err != nil {
			return err
		}
	}
	return nil
}

var ownCgroup = sync.OnceValues(func() (string, error) {
	mounts, err := procfs.GetMounts()
	if err != nil {
		return "", err
	}
	member, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return "", err
	}
	_, path, _ := strings.Cut("\n"+string(member), "\n0::")
	for _, m := range mounts {
		if m.FSType == "cgroup2" {
			return filepath.Join(m.MountPoint, strings.TrimPrefix(strings.TrimSpace(path), m.Root)), nil
		}
	}
	return "", errors.New("cgroup2 is not mounted")
})
