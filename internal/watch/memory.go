package watch

import (
	"os"
	"runtime/debug"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// startTime is when a watcher has surely finished starting.
const startTime = 2 * time.Second

// shedStartMemory gives back what only the start needed: the parsed types of the
// kernel, and the pages of the binary that its initialisers touched. Those that
// are needed again come back from the page cache.
func shedStartMemory() {
	debug.FreeOSMemory()
	self, err := procfs.Self()
	if err != nil {
		return
	}
	binary, _ := os.Executable()
	maps, _ := self.ProcMaps() // without them, the pages stay
	for _, m := range maps {
		// Only the code: a loader may have relocated the read-only data.
		if m.Pathname == binary && m.Perms.Execute && !m.Perms.Write {
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, m.StartAddr, m.EndAddr-m.StartAddr, unix.MADV_DONTNEED)
		}
	}
}
