package cgroup

import (
	"errors"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/prometheus/procfs"
)

// ErrNotFound says that a path is neither the directory nor the name of a cgroup.
var ErrNotFound = errors.New("no such cgroup; give its directory, or its name as in /proc/PID/cgroup")

// Find returns the directory of a cgroup that a user gave by directory or by name.
func Find(given string) (string, error) {
	if isCgroup2(given + "/.") {
		return given, nil
	}
	return Lookup(path.Join("/", given))
}

// Lookup is Dir for a cgroup that must exist.
func Lookup(name string) (string, error) {
	dir, err := Dir(name)
	if err == nil && !isCgroup2(dir+"/.") {
		return "", ErrNotFound
	}
	return dir, err
}

// Name returns the name of a cgroup that a user gave by directory or by name.
func Name(given string) string {
	dir, _ := filepath.Abs(given)
	dir, err := filepath.EvalSymlinks(dir)
	if err == nil && isCgroup2(dir) {
		mounts, _ := procfs.GetMounts()
		for _, m := range slices.Backward(mounts) {
			if point := unescape(m.MountPoint); m.FSType == "cgroup2" && Within(dir, point) {
				return path.Join(unescape(m.Root), strings.TrimPrefix(dir, point))
			}
		}
	}
	return path.Join("/", given)
}

// The layouts of the container engines, with the systemd and the cgroupfs driver.
var containerPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`/(?:(docker|libpod|crio|cri-containerd|nerdctl)[-/]|(kubepods)/(?:[^/]+/){1,2})([0-9a-f]{12})[0-9a-f]{52}(?:\.scope|/|$)` +
		`|/(lxc)(?:\.payload\.|/)([^/]+)|/(machine)-([^/]+)\.scope|/systemd-(nspawn)@([^/]+)\.service`)
})

// Container names the container that a cgroup belongs to, such as
// "docker 3f2a9c1b7d4e". It is empty for any other cgroup.
func Container(name string) string {
	match := containerPattern().FindStringSubmatch(name)
	if match == nil {
		return ""
	}
	parts := slices.DeleteFunc(match[1:], func(s string) bool { return s == "" })
	switch parts[0] {
	case "libpod":
		parts[0] = "podman"
	case "cri-containerd", "crio", "kubepods":
		parts[0] = "kubernetes"
	}
	return strings.ReplaceAll(strings.Join(parts, " "), `\x2d`, "-")
}
