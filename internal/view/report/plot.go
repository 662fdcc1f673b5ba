package report

import (
	"fmt"
	"math"
	"strings"
	"time"

	"streamwatch/correlate/event"
	"streamwatch/internal/view"
	"streamwatch/internal/view/text"
)

// The plot's frame, in the units of the page's viewBox.
const (
	plotLeft, plotRight = 90.0, 850.0
	laneHeight          = 44.0
	sentBase            = 66.0
	receivedBase        = 122.0
	probeRow, clientRow = 146.0, 168.0
)

// chart is a timeline, ready to draw.
type chart struct {
	Lanes []lane
	Marks []mark
	Ticks []tick
	// Stall is the stretch without progress.
	Stall struct {
		X, Width float64
		Label    string
	}
}

// lane is the running total of bytes in one direction.
type lane struct {
	Kind        event.MomentKind
	Total, Path string
	Base        float64
}

type mark struct {
	Kind  event.MomentKind
	X, Y  float64
	Title string
}

type tick struct {
	X     float64
	Label string
}

// plot returns nil if the incident has no timeline.
func plot(in *event.Incident) *chart {
	moments := view.Moments(in)
	if len(moments) == 0 {
		return nil
	}
	from, to := view.Span(in)
	x := func(t time.Time) float64 {
		return math.Round(10*(plotLeft+(plotRight-plotLeft)*t.Sub(from).Seconds()/to.Sub(from).Seconds())) / 10
	}
	c := &chart{Lanes: []lane{total(moments, event.MomentSent, sentBase, x), total(moments, event.MomentReceived, receivedBase, x)}}
	onset, resumed := view.Began(in), to
	for _, m := range moments {
		row := clientRow
		switch m.Kind {
		case event.MomentSent, event.MomentReceived:
			if m.Time.After(onset) && m.Time.Before(resumed) {
				resumed = m.Time
			}
			continue
		case event.MomentAnswered, event.MomentLost:
			row = probeRow
		}
		title := strings.TrimSpace(clock(m.Time) + " " + strings.ReplaceAll(string(m.Kind), "_", " ") + " " + m.Note)
		c.Marks = append(c.Marks, mark{m.Kind, x(m.Time), row, text.Clean(title)})
	}
	c.Stall.X, c.Stall.Width = x(onset), math.Round(x(resumed)-x(onset))
	if c.Stall.Width > 130 {
		c.Stall.Label = "no progress for " + text.Duration(resumed.Sub(onset))
	}
	step := tickStep(to.Sub(from))
	for i := range to.Sub(from)/step + 1 {
		d := time.Duration(int64(i) * int64(step))
		c.Ticks = append(c.Ticks, tick{x(from.Add(d)), text.Duration(d)})
	}
	return c
}

func total(moments []event.Moment, kind event.MomentKind, base float64, x func(time.Time) float64) lane {
	var most int64
	for _, m := range moments {
		if m.Kind == kind {
			most = max(most, m.Bytes)
		}
	}
	var path strings.Builder
	fmt.Fprintf(&path, "M%g %g", plotLeft, base)
	for _, m := range moments {
		if m.Kind == kind && m.Bytes > 0 {
			fmt.Fprintf(&path, "H%gV%.1f", x(m.Time), base-laneHeight*float64(m.Bytes)/float64(most))
		}
	}
	fmt.Fprintf(&path, "H%gV%gZ", plotRight, base)
	return lane{kind, text.Bytes(most), path.String(), base}
}

// tickStep returns 1, 2 or 5 times a power of ten, for at most eight ticks.
func tickStep(span time.Duration) time.Duration {
	for power := 100 * time.Microsecond; ; power *= 10 {
		for _, step := range []time.Duration{power, 2 * power, 5 * power} {
			if span/step < 8 {
				return step
			}
		}
	}
}
