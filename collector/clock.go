package collector

import (
	"time"

	"golang.org/x/sys/unix"

	"streamwatch/correlate/observe"
)

// leastJump is far above the time between two readings of the clocks.
const leastJump = time.Second

// clock is CLOCK_BOOTTIME, shifted to read as the wall clock did at the start.
type clock struct {
	boot  int64 // the wall clock's reading at boot, in ns
	slept time.Duration
	skew  time.Duration
}

func readClock(id int32) time.Duration {
	var ts unix.Timespec
	_ = unix.ClockGettime(id, &ts) // fails only for a clock that does not exist
	return time.Duration(ts.Nano())
}

func newClock() clock {
	up := readClock(unix.CLOCK_BOOTTIME)
	return clock{boot: time.Now().UnixNano() - int64(up), slept: up - readClock(unix.CLOCK_MONOTONIC)}
}

// at converts a time of the kernel's programs, where zero is never.
func (c *clock) at(ns uint64) time.Time {
	if ns == 0 {
		return time.Time{}
	}
	return time.Unix(0, c.boot+int64(ns))
}

func (c *clock) uptime() uint64 { return uint64(readClock(unix.CLOCK_BOOTTIME)) }

func (c *clock) now() time.Time { return c.at(c.uptime()) }

// jump reports a suspend, or a step of the wall clock, since it was last called.
func (c *clock) jump() (observe.Clock, bool) {
	awake, up, wall := readClock(unix.CLOCK_MONOTONIC), readClock(unix.CLOCK_BOOTTIME), time.Now()
	if readClock(unix.CLOCK_MONOTONIC)-awake > leastJump/10 {
		return observe.Clock{}, false // preempted between the readings
	}
	jump := observe.Clock{Slept: up - awake - c.slept, Skew: wall.Sub(c.at(uint64(up)))}
	if jump.Slept < leastJump {
		jump.Slept = 0
	}
	if jump.Slept == 0 && (jump.Skew-c.skew).Abs() < leastJump/10 {
		return observe.Clock{}, false
	}
	c.slept, c.skew = up-awake, jump.Skew
	return jump, true
}
