package collector

import (
	"os"
	"strings"
)

// hypervisors are those that people run on their own machines, where a VPN or
// an inspector may run outside the guest. The keys are DMI vendors.
var hypervisors = map[string]string{
	"innotek": "VirtualBox", "VMware": "VMware", "Parallels": "Parallels", "QEMU": "QEMU", "Apple": "macOS", "Microsoft": "Hyper-V",
}

// Guest names the kind of virtual machine that this is, or nothing.
func Guest() string {
	read := func(path string) string {
		data, _ := os.ReadFile(path) // not every machine has DMI
		return string(data)
	}
	return guestOf(read("/proc/sys/kernel/osrelease"), read("/sys/class/dmi/id/sys_vendor"), read("/sys/class/dmi/id/product_name"))
}

func guestOf(release, vendor, product string) string {
	if strings.Contains(strings.ToLower(release), "microsoft") {
		return "WSL2"
	}
	for prefix, name := range hypervisors {
		// Apple and Microsoft also make real machines.
		makesBoth := prefix == "Apple" || prefix == "Microsoft"
		if strings.HasPrefix(vendor, prefix) && (!makesBoth || strings.Contains(product, "Virtual")) {
			return name
		}
	}
	return ""
}
