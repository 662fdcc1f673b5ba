package lab

import (
	"bytes"
	"fmt"
	"os"
	"syscall"

	"streamwatch/correlate/event"
)

// Watcher is a streamwatch that runs beside the clients of a host.
type Watcher struct {
	*Cmd
	file string
}

// Watch starts `streamwatch watch` or `serve` with flags, writing its events to
// file, and waits until it watches.
func (h *Host) Watch(file, command string, flags ...string) *Watcher {
	cmd := h.Command(append([]string{Streamwatch(h.lab.t), command, "--json", file}, flags...)...)
	// It opens its outputs once its programs are attached.
	cmd.Daemon(func() bool {
		_, err := os.Stat(file)
		return err == nil
	})
	return &Watcher{cmd, file}
}

// Events returns the events so far.
func (w *Watcher) Events() []event.Event { return ReadEvents(w.host.lab.t, w.file) }

// Stop interrupts it, and returns what it printed.
func (w *Watcher) Stop() string {
	w.host.lab.Check(w.Process.Signal(syscall.SIGINT))
	if err := w.Wait(); err != nil {
		w.host.lab.t.Fatalf("streamwatch ended: %v\n%s", err, w.Stdout)
	}
	return fmt.Sprint(w.Stdout)
}

// ReadEvents reads the whole lines of a file that --json writes.
func ReadEvents(t T, file string) (events []event.Event) {
	text, err := os.ReadFile(file)
	Check(t, err)
	for line := range bytes.Lines(text[:bytes.LastIndexByte(text, '\n')+1]) {
		e, err := event.Decode(line)
		Check(t, err)
		events = append(events, e)
	}
	return events
}
