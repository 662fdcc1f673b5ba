package cgroup

import (
	"path"
	"strings"
	"testing"
)

func TestContainer(t *testing.T) {
	id := "3f2a9c1b7d4e" + strings.Repeat("0", 52)
	for name, want := range map[string]string{
		"/system.slice/docker-ID.scope":                                          "docker 3f2a9c1b7d4e",
		"/docker/ID/streamwatch-run-a":                                           "docker 3f2a9c1b7d4e",
		"/user.slice/user@1000.service/user.slice/libpod-ID.scope/container":     "podman 3f2a9c1b7d4e",
		"/kubepods.slice/kubepods-besteffort-pod1.slice/cri-containerd-ID.scope": "kubernetes 3f2a9c1b7d4e",
		"/kubepods/burstable/pod1/ID":                                            "kubernetes 3f2a9c1b7d4e",
		"/lxc.payload.web/init.scope":                                            "lxc web",
		`/machine.slice/machine-my\x2dbox.scope/payload`:                         "machine my-box",
		"/machine.slice/libpod-conmon-ID.scope":                                  "",
		"/system.slice/docker.service":                                           "",
		"/user.slice/user-1000.slice/session-2.scope":                            "",
	} {
		if got := Container(strings.ReplaceAll(name, "ID", id)); got != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}

func FuzzNoNameLeavesTheHierarchy(f *testing.F) {
	for _, name := range []string{"/", "/a/b", "/..", "/../../etc", "/a/../../..", "..", "", "//", "/a\x00"} {
		f.Add(name)
	}
	root, err := Root()
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, name string) {
		Container(name)
		if dir, err := Dir(name); err == nil && !Within(path.Clean(dir), root) {
			t.Errorf("%q leads to %s", name, dir)
		}
	})
}
