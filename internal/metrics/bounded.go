package metrics

import (
	"net/netip"
	"strings"
	"time"
)

const (
	maxEndpoints = 32
	maxChoices   = 64
	// other stands for every value that has no place of its own.
	other = "other"
	// A value that is unused for so long gives its place to a new one.
	staleAfter = 24 * time.Hour
)

// bounded is the set of values that a label may have at one time.
type bounded struct {
	limit  int
	used   map[string]time.Time
	forget func(value string)
}

func newBounded(limit int, forget func(value string)) *bounded {
	return &bounded{limit: limit, used: make(map[string]time.Time), forget: forget}
}

// admit returns value if it has or gets a place, and other if not.
func (b *bounded) admit(value string, now time.Time) string {
	if _, known := b.used[value]; !known && (!isName(value) || !b.makeRoom(value, now)) {
		return other
	}
	b.used[value] = now
	return value
}

func (b *bounded) makeRoom(value string, now time.Time) bool {
	limit := b.limit
	// Bare addresses come and go, and must leave room for the APIs' names.
	if _, err := netip.ParseAddr(value); err == nil {
		limit /= 2
	}
	for old, used := range b.used {
		if len(b.used) < limit {
			break
		}
		if now.Sub(used) > staleAfter {
			delete(b.used, old)
			b.forget(old)
		}
	}
	return len(b.used) < limit
}

// isName accepts what a host name or an address can be.
func isName(value string) bool {
	const allowed = "abcdefghijklmnopqrstuvwxyz0123456789.-_:"
	return value != "" && value != other && len(value) <= 253 && strings.Trim(value, allowed) == ""
}
