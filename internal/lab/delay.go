package lab

import (
	"bytes"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// delayLine joins two hosts by a pair of TUN devices, as not every kernel has netem.
func (l *Lab) delayLine(h, parent *Host, delay time.Duration) {
	a, b := h.openTUN("eth0"), parent.openTUN(h.Port)
	go carry(a, b, delay)
	go carry(b, a, delay)
}

func (h *Host) openTUN(name string) *os.File {
	var fd int
	h.lab.Check(h.Do(func() error {
		req, err := unix.NewIfreq(name)
		if err != nil {
			return err
		}
		if fd, err = unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0); err != nil {
			return err
		}
		req.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
		return unix.IoctlIfreq(fd, unix.TUNSETIFF, req)
	}))
	tun := os.NewFile(uintptr(fd), name)
	h.lab.Cleanup(func() { tun.Close() })
	return tun
}

func carry(from, to *os.File, delay time.Duration) {
	type packet struct {
		due  time.Time
		data []byte
	}
	wire := make(chan packet, 4096)
	defer close(wire)
	go func() {
		for p := range wire {
			time.Sleep(time.Until(p.due))
			_, _ = to.Write(p.data)
		}
	}()
	for buf := make([]byte, 1<<16); ; {
		n, err := from.Read(buf)
		if err != nil {
			return
		}
		wire <- packet{time.Now().Add(delay), bytes.Clone(buf[:n])}
	}
}
