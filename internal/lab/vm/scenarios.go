package vm

import (
	"fmt"
	"path"

	"streamwatch/internal/lab"
)

// Scenarios is a guest that runs `lab run` with the given arguments, as the shell reads them.
func Scenarios(t lab.T, arch, kernel, arguments string) Guest {
	t.Helper()
	g := Guest{
		Arch: arch, Kernel: kernel, Files: map[string]string{},
		Trees: []string{Tree(t, arch, "dash", "coreutils", "mount", "kmod", "nftables", "conntrack", "iproute2", "curl", "tinyproxy-bin", "wireguard-go", "wireguard-tools")},
		// The lab's own modules are loaded first, so that no fault waits for one. Those of streamwatch are left to it.
		Script: fmt.Sprintf(`uname -srm
			touch /etc/hosts /etc/resolv.conf /etc/passwd /etc/group
			ln -s /run /var/run
			modprobe -a veth tun nf_tables nft_reject_inet
			STREAMWATCH_BIN=/usr/local/bin/streamwatch GOCLIENT_BIN=/usr/local/bin/goclient lab run --keep= %s`, arguments),
	}
	for _, pkg := range []string{"streamwatch/cmd/streamwatch", "streamwatch/internal/lab/cmd/lab", "streamwatch/internal/lab/goclient"} {
		g.Files["/usr/local/bin/"+path.Base(pkg)] = lab.CrossBuild(t, pkg, arch)
	}
	return g
}
