package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"streamwatch/correlate/event"
)

// outputs hands each event to everything that the flags ask for.
type outputs struct {
	mu      sync.Mutex
	sinks   []func(event.Event)
	closers []func() error
	// record is nil without --record.
	record io.Writer
}

func openOutputs(jsonFile, recordFile string) (*outputs, error) {
	o := new(outputs)
	if jsonFile != "" {
		file, err := o.create(jsonFile)
		if err != nil {
			return nil, fmt.Errorf("--json: %w", err)
		}
		lines := json.NewEncoder(file)
		lines.SetEscapeHTML(false)
		var failed error
		o.add(func(e event.Event) {
			if failed == nil {
				failed = lines.Encode(e)
			}
		})
		o.closers = append(o.closers, func() error { return failed })
	}
	if recordFile != "" {
		file, err := o.create(recordFile)
		if err != nil {
			return nil, fmt.Errorf("--record: %w", err)
		}
		o.record = file
	}
	return o, nil
}

func (o *outputs) create(name string) (io.Writer, error) {
	if name == "-" {
		return os.Stdout, nil
	}
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, err
	}
	o.closers = append(o.closers, file.Close)
	return file, nil
}

func (o *outputs) add(sink func(event.Event)) { o.sinks = append(o.sinks, sink) }

// emit is safe to call from several goroutines.
func (o *outputs) emit(e event.Event) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, sink := range o.sinks {
		sink(e)
	}
}

func (o *outputs) close() error {
	var errs []error
	for _, c := range o.closers {
		errs = append(errs, c())
	}
	return errors.Join(errs...)
}

// textOutput is where lines for people go: standard output, unless a file flag has it.
func textOutput(files ...string) *os.File {
	for _, name := range files {
		if name == "-" {
			return os.Stderr
		}
	}
	return os.Stdout
}
