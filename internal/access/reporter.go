package access

import (
	"sync"
	"time"

	"streamwatch/correlate/event"
	"streamwatch/internal/control"
)

const (
	// redialAfter is how long reports are dropped after the daemon was not there.
	redialAfter = time.Second
	// flushTimeout is how long Close waits for a daemon that does not read.
	flushTimeout = 2 * time.Second
)

// Reporter hands a proxy's findings to the daemon whenever one runs. It never
// makes the proxy wait: what the daemon does not take in time is dropped.
type Reporter struct {
	queue chan func(*control.Client) error
	done  chan struct{}

	mu     sync.RWMutex
	closed bool
}

// NewReporter starts a Reporter.
func NewReporter() *Reporter {
	r := &Reporter{queue: make(chan func(*control.Client) error, 4096), done: make(chan struct{})}
	go r.run()
	return r
}

// Event reports an event, which must not be changed afterwards.
func (r *Reporter) Event(e event.Event) {
	r.post(func(c *control.Client) error { return c.Report(e) })
}

// Decision reports a decision of the retry core.
func (r *Reporter) Decision(action, reason string) {
	r.post(func(c *control.Client) error { return c.Decided(control.Decision{Action: action, Reason: reason}) })
}

func (r *Reporter) post(report func(*control.Client) error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if r.closed {
		return
	}
	select {
	case r.queue <- report:
	default:
	}
}

// Close sends what is queued.
func (r *Reporter) Close() {
	r.mu.Lock()
	r.closed = true
	close(r.queue)
	r.mu.Unlock()
	select {
	case <-r.done:
	case <-time.After(flushTimeout):
	}
}

func (r *Reporter) run() {
	defer close(r.done)
	var daemon *control.Client
	var absent time.Time
	for report := range r.queue {
		if daemon != nil && report(daemon) == nil {
			continue
		}
		if daemon != nil {
			daemon.Close()
			daemon = nil
		}
		if time.Since(absent) < redialAfter {
			continue
		}
		if daemon, _ = control.Dial(control.Socket()); daemon == nil || report(daemon) != nil {
			absent = time.Now()
		}
	}
	if daemon != nil {
		daemon.Close()
	}
}
