package vm

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"streamwatch/internal/lab"
)

// diskDrivers are what a kernel needs to mount the disk, if it has them as modules.
var diskDrivers = []string{"virtio_pci", "virtio_blk", "ext4"}

// initramfs is a cpio archive that loads the disk's drivers and hands over to init on the disk.
func initramfs(t lab.T, arch, modules, init string) []byte {
	var archive bytes.Buffer
	add := func(name string, data []byte) {
		const regularExecutable = 0o100755
		fmt.Fprintf(&archive, "070701%08x%08x%08x%08x%08x%08x%08x%032x%08x%08x%s\x00", archive.Len()+1, regularExecutable, 0, 0, 1, 0, len(data), 0, len(name)+1, 0, name)
		archive.Write(make([]byte, -archive.Len()&3))
		archive.Write(data)
		archive.Write(make([]byte, -archive.Len()&3))
	}
	read := func(path string) []byte {
		data, err := os.ReadFile(path)
		lab.Check(t, err)
		return data
	}
	add("busybox", read(Tree(t, arch, "busybox-static")+"/bin/busybox"))
	script := "#!/busybox sh\nset -e\n"
	for _, module := range loadOrder(string(read(modules + "/modules.dep"))) {
		add(filepath.Base(module), read(filepath.Join(modules, module)))
		file, packed := strings.CutSuffix(filepath.Base(module), ".xz")
		if packed {
			script += "/busybox unxz /" + file + ".xz\n"
		}
		script += "/busybox insmod /" + file + "\n"
	}
	add("init", []byte(script+`/busybox mkdir -p /dev /disk
		/busybox mount -t devtmpfs dev /dev
		until [ -e /dev/vda ]; do /busybox sleep 0.1; done
		/busybox mount -t ext4 /dev/vda /disk
		/busybox mount --move /dev /disk/dev
		exec /busybox switch_root /disk `+init+"\n"))
	add("TRAILER!!!", nil)
	return archive.Bytes()
}

// loadOrder lists the files of diskDrivers, each after those that it needs.
func loadOrder(modulesDep string) (order []string) {
	for line := range strings.Lines(modulesDep) {
		files := strings.Fields(strings.Replace(line, ":", " ", 1))
		if name, _, _ := strings.Cut(filepath.Base(files[0]), "."); !slices.Contains(diskDrivers, name) {
			continue
		}
		for _, file := range slices.Backward(files) {
			if !slices.Contains(order, file) {
				order = append(order, file)
			}
		}
	}
	return order
}
