package view

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"streamwatch/correlate/event"
	"streamwatch/internal/view/text"
)

// Moments returns an incident's timeline in the order of time.
func Moments(in *event.Incident) []event.Moment {
	return slices.SortedStableFunc(slices.Values(in.Timeline), func(a, b event.Moment) int { return a.Time.Compare(b.Time) })
}

// Span returns the time that a plot of the incident covers. That of an open
// incident reaches to its latest revision.
func Span(in *event.Incident) (from, to time.Time) {
	from, to = Began(in), Began(in)
	if in.State == event.Open && in.Time.After(to) {
		to = in.Time
	}
	for _, m := range in.Timeline {
		if m.Time.Before(from) {
			from = m.Time
		}
		if m.Time.After(to) {
			to = m.Time
		}
	}
	if least := from.Add(time.Millisecond); to.Before(least) {
		to = least
	}
	return from, to
}

// Step is a run of like moments, in words that are safe to print.
type Step struct {
	Time time.Time
	Kind event.MomentKind
	Text string
}

// Steps tells an incident's timeline, each run of like moments as one step.
func Steps(in *event.Incident) []Step {
	var steps []Step
	for moments := Moments(in); len(moments) > 0; {
		first, n := moments[0], 1
		for n < len(moments) && moments[n].Kind == first.Kind && moments[n].Note == first.Note {
			n++
		}
		steps = append(steps, Step{first.Time, first.Kind, text.Clean(tell(moments[:n]))})
		moments = moments[n:]
	}
	return steps
}

func tell(run []event.Moment) string {
	first, last := run[0], run[len(run)-1]
	var s string
	switch first.Kind {
	case event.MomentSent, event.MomentReceived:
		s = fmt.Sprintf("%s %s", first.Kind, text.Bytes(last.Bytes))
	case event.MomentAnswered:
		s = text.Count(len(run), "probe") + " answered"
	case event.MomentLost:
		s = text.Count(len(run), "probe") + " lost"
	case event.MomentConnect:
		return cmp.Or(first.Note, "connected")
	case event.MomentEnd:
		return cmp.Or(first.Note, "connection ended")
	case event.MomentRetry:
		s = "request resent"
	default:
		s = string(first.Kind)
	}
	if took := last.Time.Sub(first.Time); took >= time.Millisecond {
		s += " in " + text.Duration(took)
	}
	if first.Note != "" {
		s += ": " + first.Note
	}
	return s
}

// Mark returns the symbol of a kind of moment, one column wide.
func Mark(kind event.MomentKind) string {
	switch kind {
	case event.MomentConnect:
		return "○"
	case event.MomentSent:
		return "↑"
	case event.MomentReceived:
		return "↓"
	case event.MomentAnswered:
		return "✓"
	case event.MomentLost:
		return "✗"
	case event.MomentEnd:
		return "■"
	case event.MomentRetry:
		return "↻"
	}
	return "·"
}
