package correlate

import (
	"container/heap"
	"slices"
	"time"
)

// schedule is a heap of the requests that want to be looked at again.
type schedule []*request

func (s schedule) Len() int           { return len(s) }
func (s schedule) Less(i, j int) bool { return s[i].due.Before(s[j].due) }

func (s schedule) Swap(i, j int) {
	s[i], s[j] = s[j], s[i]
	s[i].slot, s[j].slot = i, j
}

func (s *schedule) Push(x any) {
	r := x.(*request)
	r.slot = len(*s)
	*s = append(*s, r)
}

func (s *schedule) Pop() any {
	last := len(*s) - 1
	r := (*s)[last]
	(*s)[last], *s = nil, (*s)[:last]
	r.due = time.Time{}
	return r
}

// Next returns when the Correlator wants to be told the time, or zero for never.
func (c *Correlator) Next() time.Time {
	if len(c.schedule) == 0 {
		return time.Time{}
	}
	return c.schedule[0].due
}

// wake has a request looked at no later than a time that is still to come.
func (c *Correlator) wake(r *request, at time.Time) {
	switch {
	case !at.After(c.now):
	case r.due.IsZero():
		r.due = at
		heap.Push(&c.schedule, r)
	case at.Before(r.due):
		r.due = at
		heap.Fix(&c.schedule, r.slot)
	}
}

func (c *Correlator) unschedule(r *request) {
	if !r.due.IsZero() {
		heap.Remove(&c.schedule, r.slot)
	}
}

// reached says whether a time has come, and if not, has the request looked at then.
func (c *Correlator) reached(r *request, at time.Time) bool {
	c.wake(r, at)
	return !at.After(c.now)
}

// holdBack is reached for a short wait that a verdict depends on.
func (c *Correlator) holdBack(r *request, until time.Time) bool {
	held := !c.reached(r, until)
	r.heldBack = r.heldBack || held
	return held
}

// maxDue bounds the samples of one tick, so that they fit in the kernel's ring.
const maxDue = 1024

// runDue never takes a lack of news for silence: a live request is judged only
// by a sample that is asked for now.
func (c *Correlator) runDue() {
	const resample = time.Second // in case that the sample is lost
	for n := 0; n < maxDue && len(c.schedule) > 0 && !c.schedule[0].due.After(c.now); n++ {
		r := heap.Pop(&c.schedule).(*request)
		if r.end != notOver || r.conn.closed {
			c.update(r)
			continue
		}
		if r.leg != nil {
			c.sample(r.leg)
		}
		c.sample(r.conn)
		c.wake(r, c.now.Add(resample))
	}
}

func (c *Correlator) scheduled() []*request { return slices.Clone(c.schedule) }

func (c *Correlator) updateAll(requests []*request) {
	for _, r := range requests {
		c.update(r)
	}
}
