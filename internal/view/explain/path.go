package explain

import (
	"strings"

	"github.com/charmbracelet/x/ansi"

	"streamwatch/correlate/event"
	"streamwatch/internal/view/text"
)

// Path draws the stations from the client to the server: across if they fit,
// else downwards.
func Path(hops []event.Hop, width int) []string {
	if len(hops) == 0 {
		return nil
	}
	lines := across(hops)
	for _, line := range lines {
		if ansi.StringWidth(line) > width {
			return down(hops, width)
		}
	}
	return lines
}

func across(hops []event.Hop) []string {
	names, addrs, marks := "  ", "", ""
	under := func(line string, column int, s string) string {
		return line + strings.Repeat(" ", max(1, column-ansi.StringWidth(line))) + s
	}
	for i, hop := range hops {
		column, name, addr := ansi.StringWidth(names), station(hop), address(hop)
		names += name
		if addr != "" {
			addrs = under(addrs, column+2, Faint.Render(addr))
		}
		if hop.Fault {
			marks = under(marks, column, Bad.Render("↑ at fault"))
		}
		if i == len(hops)-1 {
			break
		}
		length := max(5, ansi.StringWidth(addr)+2-ansi.StringWidth(name))
		switch {
		case hop.Break:
			if !hop.Fault {
				marks = under(marks, ansi.StringWidth(names)+1+length/2, Bad.Render("↑ breaks here"))
			}
			names += " " + strings.Repeat("─", length/2) + Bad.Bold(true).Render("✗") + Faint.Render(strings.Repeat("┄", (length-1)/2)) + " "
		case broken(hops[:i]):
			names += " " + Faint.Render(strings.Repeat("┄", length)) + " "
		default:
			names += " " + strings.Repeat("─", length) + " "
		}
	}
	lines := []string{names}
	for _, line := range []string{addrs, marks} {
		if line != "" {
			lines = append(lines, line)
		}
	}
	return lines
}

func down(hops []event.Hop, width int) []string {
	var lines []string
	for i, hop := range hops {
		line := "  " + station(hop)
		if addr := address(hop); addr != "" {
			line += "  " + Faint.Render(addr)
		}
		if hop.Fault {
			line += Bad.Render("  ← at fault")
		}
		lines = append(lines, ansi.Truncate(line, width, "…"))
		if hop.Break && i < len(hops)-1 {
			lines = append(lines, Bad.Render("  ✗ breaks here"))
		}
	}
	return lines
}

func broken(hops []event.Hop) bool {
	for _, hop := range hops {
		if hop.Break {
			return true
		}
	}
	return false
}

// station is filled if it answered, and hollow if not.
func station(hop event.Hop) string {
	dot, name := Faint.Render("○"), text.Clean(hop.Name)
	if hop.Answered {
		dot = Good.Render("●")
	}
	if hop.Fault {
		name = Bad.Bold(true).Render(name)
	}
	return dot + " " + name
}

func address(hop event.Hop) string {
	if !hop.Addr.IsValid() || hop.Addr.String() == hop.Name {
		return ""
	}
	return text.Clean(hop.Addr.String())
}
