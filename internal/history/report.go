package history

import (
	"cmp"
	"hash/maphash"
	"maps"
	"slices"
	"strconv"
	"time"
)

// Counts are the figures of a set of attempts.
type Counts struct {
	Attempts int `json:"attempts"`
	// Retries are the attempts that repeat a request, and Fallbacks those of them without streaming.
	Retries        int `json:"retries"`
	Fallbacks      int `json:"fallbacks"`
	FailedAttempts int `json:"failed_attempts"`
	FailedTurns    int `json:"failed_turns"`
	Cancelled      int `json:"cancelled"`
	// Lost is the time spent on failed attempts and the waits after them.
	Lost Millis `json:"lost_seconds"`
}

// Millis is a duration in milliseconds that JSON shows in seconds.
type Millis int64

// MarshalJSON writes seconds.
func (m Millis) MarshalJSON() ([]byte, error) {
	return strconv.AppendFloat(nil, float64(m)/1000, 'f', -1, 64), nil
}

func (m Millis) duration() time.Duration { return time.Duration(m) * time.Millisecond }

func (c *Counts) add(a *attempt) {
	count := func(n *int, m mark) {
		if a.is(m) {
			*n++
		}
	}
	c.Attempts++
	count(&c.Retries, retry)
	count(&c.Fallbacks, fallback)
	count(&c.FailedAttempts, failed)
	count(&c.FailedTurns, failedTurn)
	count(&c.Cancelled, cancelled)
	c.Lost += Millis(a.lost)
}

// Group is the figures of one day, status, model or conversation.
type Group struct {
	Name    string `json:"name"`
	Project string `json:"project,omitempty"`
	Counts
}

// Skipped counts what could not be used.
type Skipped struct {
	// Lines is the sum of the four kinds. CutOff is an unfinished last line.
	Lines   int `json:"lines"`
	CutOff  int `json:"cut_off"`
	Garbled int `json:"garbled"`
	Huge    int `json:"huge"`
	Unknown int `json:"unknown"`
	// Copies are attempts that were met before, in a copy or fork of a conversation.
	Copies     int      `json:"copies"`
	Unreadable []string `json:"unreadable,omitempty"`
}

func (s *Skipped) add(o Skipped) {
	s.CutOff += o.CutOff
	s.Garbled += o.Garbled
	s.Huge += o.Huge
	s.Unknown += o.Unknown
	s.Lines = s.CutOff + s.Garbled + s.Huge + s.Unknown
	s.Unreadable = append(s.Unreadable, o.Unreadable...)
	slices.Sort(s.Unreadable)
}

// Report is what a set of transcripts shows. It holds no prompt, answer or tool input.
type Report struct {
	Counts
	Files         int     `json:"files"`
	Bytes         int64   `json:"bytes"`
	Conversations int     `json:"conversations"`
	Skipped       Skipped `json:"skipped"`
	// ByDay is in time order, and the others have the most time lost first.
	ByDay   []Group `json:"by_day"`
	ByModel []Group `json:"by_model"`
	// ByStatus has the failed attempts only.
	ByStatus []Group `json:"by_status"`
	// ByConversation has those with a failure, and at most maxConversations.
	ByConversation []Group        `json:"by_conversation"`
	Explanations   []Explanation  `json:"explanations"`
	RepeatedCalls  []RepeatedCall `json:"repeated_tool_calls"`

	zone *time.Location
}

const maxConversations = 1000

// Read reads the transcripts. Days and hours are those of zone.
func (s *Scan) Read(zone *time.Location) *Report {
	conversations, skipped := s.read()
	r := &Report{Files: len(s.paths), Bytes: s.total, Skipped: skipped, ByConversation: []Group{}, RepeatedCalls: []RepeatedCall{}, zone: zone}
	s.paths = nil
	r.Skipped.Copies = dropCopies(conversations)
	days, models, statuses := tally[int64]{}, tally[string]{}, tally[string]{}
	for _, c := range conversations {
		own := Group{Name: c.id, Project: c.project}
		for i := range c.attempts {
			a := &c.attempts[i]
			r.add(a)
			own.add(a)
			days.add(localHour(a.sent, zone)/24, a)
			models.add(a.class.Value().model, a)
			if a.is(failed) {
				statuses.add(a.class.Value().status, a)
			}
		}
		if own.Attempts > 0 {
			r.Conversations++
		}
		if own.FailedAttempts > 0 {
			r.ByConversation = append(r.ByConversation, own)
		}
		if len(r.ByConversation) == 2*maxConversations {
			r.ByConversation = worstFirst(r.ByConversation)[:maxConversations]
		}
		r.RepeatedCalls = append(r.RepeatedCalls, c.repeated...)
	}
	same := func(name string) string { return name }
	r.ByDay = days.groups(func(day int64) string { return time.Unix(day*86400, 0).UTC().Format(time.DateOnly) })
	r.ByModel, r.ByStatus = worstFirst(models.groups(same)), worstFirst(statuses.groups(same))
	r.ByConversation = worstFirst(r.ByConversation)[:min(len(r.ByConversation), maxConversations)]
	slices.SortStableFunc(r.RepeatedCalls, func(a, b RepeatedCall) int { return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.id, b.id)) })
	// A fork of a conversation has a copy of its calls.
	r.RepeatedCalls = slices.CompactFunc(r.RepeatedCalls, func(a, b RepeatedCall) bool { return a.id == b.id })
	r.Explanations = explain(conversations, zone)
	return r
}

// localHour returns the hours since 1970 by the clock of zone.
func localHour(unixMilli int64, zone *time.Location) int64 {
	_, offset := time.UnixMilli(unixMilli).In(zone).Zone()
	return max(0, unixMilli/1000+int64(offset)) / 3600
}

type tally[K cmp.Ordered] map[K]*Counts

func (t tally[K]) add(key K, a *attempt) {
	counts := t[key]
	if counts == nil {
		counts = &Counts{}
		t[key] = counts
	}
	counts.add(a)
}

func (t tally[K]) groups(name func(K) string) []Group {
	groups := []Group{}
	for _, key := range slices.Sorted(maps.Keys(t)) {
		groups = append(groups, Group{Name: name(key), Counts: *t[key]})
	}
	return groups
}

func worstFirst(groups []Group) []Group {
	slices.SortStableFunc(groups, func(a, b Group) int { return cmp.Or(cmp.Compare(b.Lost, a.Lost), b.Attempts-a.Attempts) })
	return groups
}

// dropCopies removes attempts that were met before, and counts them. A backup
// repeats a conversation under its own name. An older version copies a resumed
// conversation into a new one.
func dropCopies(conversations []conversation) (copies int) {
	key := func(c *conversation, a *attempt) uint64 {
		if a.is(inferred) {
			return a.id
		}
		return a.id + maphash.String(seed, c.id)
	}
	total := 0
	for _, c := range conversations {
		total += len(c.attempts)
	}
	// Sorting finds the few keys that occur twice in a fraction of a map's memory.
	keys := make([]uint64, 0, total)
	for i := range conversations {
		for j := range conversations[i].attempts {
			keys = append(keys, key(&conversations[i], &conversations[i].attempts[j]))
		}
	}
	slices.Sort(keys)
	met := map[uint64]bool{}
	for i := 1; i < len(keys); i++ {
		if keys[i] == keys[i-1] {
			met[keys[i]] = false
		}
	}
	for i := 0; i < len(conversations) && len(met) > 0; i++ {
		c := &conversations[i]
		c.attempts = slices.DeleteFunc(c.attempts, func(a attempt) bool {
			before, twice := met[key(c, &a)]
			if twice {
				met[key(c, &a)] = true
			}
			if before {
				copies++
			}
			return before
		})
	}
	return copies
}
