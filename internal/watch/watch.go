// Package watch joins the collector, the probes and the clients' files to the
// correlator, and hands on its events.
package watch

import (
	"context"
	"errors"
	"io"

	"streamwatch/correlate/event"
)

// Watcher watches one scope.
type Watcher struct{}

// Start attaches the programs. Connections made after it returns are seen from
// their first packet. Its error is one line that names the cause and the remedy,
// and wraps os.ErrPermission if privileges are missing.
func Start(Options) (*Watcher, error) { return nil, errors.New("no kernel probes yet") }

// Run hands each event to emit, from one goroutine, and writes the observations
// to record unless that is nil. When ctx ends it finishes the tests under way,
// settles every open incident and detaches.
func (w *Watcher) Run(ctx context.Context, emit func(event.Event), record io.Writer) error {
	return errors.New("no kernel probes yet")
}

// Streams returns the watched connections. It is safe to call while Run runs.
func (w *Watcher) Streams() []event.Stream { return nil }

// Replay hands the events of a recording to emit.
func Replay(recording io.Reader, emit func(event.Event)) error {
	return errors.New("no kernel probes yet")
}
