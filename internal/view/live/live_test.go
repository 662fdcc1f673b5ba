package live

import (
	"fmt"
	"strings"
	"testing"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"
	"pgregory.net/rapid"

	"streamwatch/correlate/event"
	"streamwatch/internal/view/viewtest"
)

func stalled(in *event.Incident) event.Stream {
	return event.Stream{
		Connection: in.Connection, Subject: in.Subject, Phase: event.Stalled, Sent: 52_000, Received: 18_000,
		Progress: in.Onset, Attempt: 2, MaxAttempts: 11, GivesUp: viewtest.At(185), Incident: in.ID,
	}
}

func shows(t *testing.T, v *View, wants ...string) {
	t.Helper()
	screen := ansi.Strip(v.screen())
	for _, want := range wants {
		if !strings.Contains(screen, want) {
			t.Errorf("no %q on\n%s", want, screen)
		}
	}
}

func TestScreens(t *testing.T) {
	v := New(Options{})
	shows(t, v, "Waiting for a program to call an LLM API")

	in := viewtest.Dropped()
	in.Project = "/home/ada/网上商店"
	stream := stalled(in)
	model{v}.Update(poll{viewtest.At(10), []event.Stream{stream}})
	stream.Received += 1000
	pooled := event.Stream{Connection: "c2", Subject: in.Subject, Phase: event.Idle}
	model{v}.Update(poll{viewtest.At(11), []event.Stream{pooled, stream}})
	v.Event(in)
	shows(t, v,
		"CLIENT PROJECT  ENDPOINT          PHASE      BYTES         SILENT   TRY GIVES UP",
		"claude 网上商店 api.anthropic.com stalled               ▃▃    6 s  2/11 in 174 s\n\n",
		"▸ now       FIREWALL dropped this connection (proven)", "hop 1 ───✗┄┄", "Do: Run with --cut-dead")

	later := viewtest.Dropped()
	later.ID, later.Story, later.State, later.Advice = "i2", "s2", event.Settled, "Do the other thing."
	v.Event(later)
	v.press("down")
	v.press("enter")
	shows(t, v, "incident i2", "Timeline", "esc back")
	v.press("end")
	shows(t, v, "Do the other thing.")
	v.press("esc")
	shows(t, v, "▸ 14:02:05", "enter explain")
}

func TestEveryScreenFitsAndIsInert(t *testing.T) {
	names := rapid.SampledFrom([]string{"", "claude", viewtest.Escape, strings.Repeat("中转站", 30), "👩‍💻 café"})
	keys := rapid.SampledFrom([]string{"up", "down", "enter", "esc", "end", "home", "pgdown", "pgup"})
	rapid.Check(t, func(t *rapid.T) {
		v := New(Options{Scope: names.Draw(t, "scope")})
		size := tea.WindowSizeMsg{Width: rapid.IntRange(1, 200).Draw(t, "width"), Height: rapid.IntRange(1, 60).Draw(t, "height")}
		model{v}.Update(size)
		var streams []event.Stream
		for i := range rapid.IntRange(0, 30).Draw(t, "streams") {
			in := viewtest.Hostile(names.Draw(t, "name"))
			in.ID, in.Story, in.Connection = fmt.Sprint(i), fmt.Sprint(i/2), fmt.Sprint(i)
			streams = append(streams, stalled(in))
			v.Event(in)
			v.Event(&event.Notice{Text: in.Host})
		}
		model{v}.Update(poll{viewtest.At(11), streams})
		for _, key := range rapid.SliceOfN(keys, 1, 5).Draw(t, "keys") {
			v.press(key)
			screen := v.screen()
			lines := strings.Split(screen, "\n")
			if len(lines) != size.Height || strings.ContainsAny(screen, viewtest.Acting) {
				t.Fatalf("%d lines: %q", len(lines), screen)
			}
			for _, line := range lines {
				if ansi.StringWidth(line) > size.Width {
					t.Fatalf("too wide: %q", line)
				}
			}
			if size.Width >= 80 && size.Height >= 24 && !v.opened && len(streams) > 0 && (!strings.Contains(screen, "▸") || !strings.Contains(screen, "in 174 s")) {
				t.Fatalf("the cursor or the last column is missing:\n%s", screen)
			}
		}
	})
}
