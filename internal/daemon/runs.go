package daemon

import (
	"maps"
	"path"
	"slices"
	"sync"

	"streamwatch/correlate/event"
	"streamwatch/internal/control"
)

// runs are the watches of commands, by cgroup. The zero value is ready.
type runs struct {
	mu      sync.Mutex
	byGroup map[string]*control.Local
}

func (r *runs) add(local *control.Local) {
	if local.Group == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byGroup == nil {
		r.byGroup = make(map[string]*control.Local)
	}
	r.byGroup[local.Group.Name] = local
}

func (r *runs) remove(local *control.Local) {
	if local.Group == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.byGroup, local.Group.Name)
}

// holder returns the innermost run that holds a cgroup, or nil if it is left to the host's watch.
func (r *runs) holder(cgroup string) *control.Local {
	r.mu.Lock()
	defer r.mu.Unlock()
	for ; len(r.byGroup) > 0 && len(cgroup) > 1; cgroup = path.Dir(cgroup) {
		if local := r.byGroup[cgroup]; local != nil {
			return local
		}
	}
	return nil
}

// streams returns each connection once, from the watch that holds it.
func (r *runs) streams(host control.Watcher) []event.Stream {
	r.mu.Lock()
	locals := slices.Collect(maps.Values(r.byGroup))
	r.mu.Unlock()
	all := slices.DeleteFunc(slices.Clone(host.Streams()), func(s event.Stream) bool { return r.holder(s.Cgroup) != nil })
	for _, local := range locals {
		for _, s := range local.Streams() {
			if r.holder(s.Cgroup) == local {
				all = append(all, s)
			}
		}
	}
	return all
}
