package daemon

import (
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// resource is something of which one user may hold only so much.
type resource struct {
	name  string
	limit int
}

var (
	connections = resource{"connections to the daemon", 128}
	proxies     = resource{"proxies", 32}
	// Each of these has programs and maps of its own.
	watches = resource{"watches with their own settings", 24}
)

// A proxy whose 2,000 streams fail at once stays within these.
const (
	reportsPerSecond = 1000
	reportBurst      = 10_000
)

// quotas keeps one user from using up the daemon. The zero value is ready.
type quotas struct {
	mu      sync.Mutex
	held    map[holding]int
	reports map[uint32]*rate.Limiter
}

type holding struct {
	uid uint32
	resource
}

func (q *quotas) take(uid uint32, r resource) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.held[holding{uid, r}] >= r.limit {
		return fmt.Errorf("one user may have %d %s: %w", r.limit, r.name, os.ErrPermission)
	}
	if q.held == nil {
		q.held = make(map[holding]int)
	}
	q.held[holding{uid, r}]++
	return nil
}

func (q *quotas) give(uid uint32, r resource) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.held[holding{uid, r}]--; q.held[holding{uid, r}] == 0 {
		delete(q.held, holding{uid, r})
	}
}

// awaitReport slows a user's proxies down to the limit. They drop what does not fit.
func (q *quotas) awaitReport(uid uint32) {
	q.mu.Lock()
	if q.reports == nil {
		q.reports = make(map[uint32]*rate.Limiter)
	}
	if q.reports[uid] == nil {
		q.reports[uid] = rate.NewLimiter(reportsPerSecond, reportBurst)
	}
	turn := q.reports[uid].Reserve()
	q.mu.Unlock()
	time.Sleep(turn.Delay())
}
