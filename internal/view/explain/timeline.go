package explain

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"streamwatch/correlate/event"
	"streamwatch/internal/view"
	"streamwatch/internal/view/text"
)

// maxSteps keeps the list of a long stall on one screen.
const maxSteps = 14

// timeline draws the moments to scale, then tells them in words.
func timeline(in *event.Incident, width int) []string {
	steps := view.Steps(in)
	if len(steps) == 0 {
		return nil
	}
	from, _ := view.Span(in)
	lines := strip(in, min(width, 100)-12)
	for i, step := range steps {
		switch skipped := len(steps) - maxSteps; {
		case i < maxSteps/2 || i > maxSteps/2+skipped || skipped <= 0:
			lead := fmt.Sprintf("  %8s  %s ", "+"+text.Duration(step.Time.Sub(from).Round(time.Millisecond)), mark(step.Kind))
			lines = append(lines, Hang(lead, step.Text, width)...)
		case i == maxSteps/2:
			lines = append(lines, Faint.Render(fmt.Sprintf("%12s… %d more", "", skipped+1)))
		}
	}
	return lines
}

func strip(in *event.Incident, columns int) []string {
	if columns < 20 {
		return nil
	}
	from, to := view.Span(in)
	sent, received := make([]int64, columns), make([]int64, columns)
	probes, ends := slices.Repeat([]string{" "}, columns), slices.Repeat([]string{" "}, columns)
	var sentTotal, receivedTotal int64
	for _, m := range view.Moments(in) {
		x := int(float64(columns-1) * m.Time.Sub(from).Seconds() / to.Sub(from).Seconds())
		switch m.Kind {
		case event.MomentSent:
			sent[x] += m.Bytes - sentTotal
			sentTotal = m.Bytes
		case event.MomentReceived:
			received[x] += m.Bytes - receivedTotal
			receivedTotal = m.Bytes
		case event.MomentAnswered, event.MomentLost:
			probes[x] = mark(m.Kind)
		default:
			ends[x] = mark(m.Kind)
		}
	}
	var lines []string
	lane := func(name, cells string, paint func(...string) string) {
		if cells = strings.TrimRight(cells, " "); cells != "" {
			lines = append(lines, Faint.Render(fmt.Sprintf("  %8s  ", name))+paint(cells))
		}
	}
	plain := func(s ...string) string { return s[0] }
	lane("sent", Spark(sent), Flow.Render)
	lane("received", Spark(received), Flow.Render)
	lane("probes", strings.Join(probes, ""), plain)
	lane("client", strings.Join(ends, ""), plain)
	start, end := from.Local().Format(time.TimeOnly), "+"+text.Duration(to.Sub(from))
	lane("", start+" "+strings.Repeat("─", max(0, columns-len(start)-len(end)-2))+" "+end, Faint.Render)
	return lines
}

func mark(kind event.MomentKind) string {
	style := Flow
	switch kind {
	case event.MomentAnswered:
		style = Good
	case event.MomentLost, event.MomentEnd:
		style = Bad
	case event.MomentRetry:
		style = Wary
	}
	return style.Render(view.Mark(kind))
}
