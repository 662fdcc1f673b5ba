package cgroup

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Prefix starts the last element of the name of each cgroup that Make makes.
const Prefix = "streamwatch-run-"

// abandonedAfter is the age at which an empty cgroup cannot still be waiting for its command.
const abandonedAfter = time.Minute

// Group is the cgroup of one command.
type Group struct {
	Name string
	Dir  string
}

// Make makes an empty cgroup beneath that of a process, so that the limits and
// the lifetime of the caller's cgroup go on applying.
func Make(pid int) (*Group, error) {
	name, err := NameOf(pid)
	if err != nil {
		return nil, err
	}
	parent, err := Dir(name)
	if err != nil {
		return nil, err
	}
	sweep(parent)
	leaf := Prefix + strings.ToLower(rand.Text()[:8])
	g := &Group{Name: path.Join(name, leaf), Dir: path.Join(parent, leaf)}
	if err := os.Mkdir(g.Dir, 0o755); err != nil {
		return nil, fmt.Errorf("make a cgroup for the command: %w; cgroup2 must be mounted writable", err)
	}
	return g, nil
}

// sweep removes what a killed streamwatch left. The kernel keeps a cgroup that is in use.
func sweep(parent string) {
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), Prefix) {
			continue
		}
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > abandonedAfter {
			_ = unix.Rmdir(path.Join(parent, entry.Name()))
		}
	}
}

// Add moves a process into the group. The children that it starts afterwards are born there.
func (g *Group) Add(pid int) error { return move(strconv.Itoa(pid), g.Dir) }

func move(pid, dir string) error {
	return os.WriteFile(path.Join(dir, "cgroup.procs"), []byte(pid), 0)
}

// Remove hands the processes that still run back to the parent, and removes the group.
func (g *Group) Remove() error {
	var err error
	// A process may fork while the others are moved, and a dying one cannot be moved.
	for attempt := range 20 {
		time.Sleep(time.Duration(attempt) * time.Millisecond)
		if err = dissolve(g.Dir, path.Dir(g.Dir)); err == nil || errors.Is(err, fs.ErrNotExist) {
			return nil
		}
	}
	return fmt.Errorf("remove cgroup %s: %w", g.Name, err)
}

func dissolve(dir, into string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if entry.IsDir() {
			_ = dissolve(filepath.Join(dir, entry.Name()), into) // What stays makes the Rmdir below fail.
		}
	}
	pids, _ := os.ReadFile(path.Join(dir, "cgroup.procs"))
	for pid := range strings.FieldsSeq(string(pids)) {
		if pid != "0" { // A process of another PID namespace is listed as 0, which would move us.
			_ = move(pid, into)
		}
	}
	return unix.Rmdir(dir)
}
