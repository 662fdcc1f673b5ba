package lab

import (
	"bytes"
	"os"
	"time"

	"streamwatch/internal/lab/tun"
)

// Tap is a device in the wire. It returns the IP packet to pass on, or nil, and
// may reply to the sender. Its calls do not overlap.
type Tap func(packet []byte, reply func([]byte)) []byte

// Tap puts a device on the link after the first router. It needs Config.Delay.
func (l *Lab) Tap(tap Tap) {
	if l.Delay == 0 {
		l.t.Fatalf("lab: only a link with delay can be tapped")
	}
	l.tapMu.Lock()
	defer l.tapMu.Unlock()
	l.tap = tap
}

// delayLine joins two hosts by a pair of TUN devices, as not every kernel has netem.
func (l *Lab) delayLine(h, parent *Host, delay time.Duration) {
	a, b := h.openTUN("eth0"), parent.openTUN(h.Port)
	go l.carry(a, b, delay)
	go l.carry(b, a, delay)
}

func (h *Host) openTUN(name string) (device *os.File) {
	h.lab.Check(h.Do(func() (err error) {
		device, err = tun.Open(name)
		return err
	}))
	h.lab.Cleanup(func() { device.Close() })
	return device
}

func (l *Lab) carry(from, to *os.File, delay time.Duration) {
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
		data := bytes.Clone(buf[:n])
		l.tapMu.Lock()
		if l.tap != nil {
			data = l.tap(data, func(reply []byte) { _, _ = from.Write(reply) })
		}
		l.tapMu.Unlock()
		if data != nil {
			wire <- packet{time.Now().Add(delay), data}
		}
	}
}
