package lab

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
)

// Try gives f a T outside a test. It runs f and its cleanups, and returns what was fatal.
func Try(f func(T)) error {
	t := new(trial)
	for next := func() { f(t) }; next != nil; next = t.pop() {
		// Fatalf ends the goroutine that calls it.
		var step sync.WaitGroup
		step.Go(next)
		step.Wait()
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.err
}

type trial struct {
	mu       sync.Mutex
	cleanups []func()
	err      error
}

func (*trial) Helper() {}

func (t *trial) Cleanup(f func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.cleanups = append(t.cleanups, f)
}

func (t *trial) pop() (f func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if n := len(t.cleanups); n > 0 {
		f, t.cleanups = t.cleanups[n-1], t.cleanups[:n-1]
	}
	return f
}

func (t *trial) Fatalf(format string, args ...any) {
	t.mu.Lock()
	t.err = errors.Join(t.err, fmt.Errorf(format, args...))
	t.mu.Unlock()
	runtime.Goexit()
}
