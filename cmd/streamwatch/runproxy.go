package main

import (
	"fmt"
	"os"
	"time"

	"streamwatch/correlate/event"
	"streamwatch/internal/proxy/launch"
	"streamwatch/internal/view/text"
)

// runProxyFlags are those of run that concern the companion proxy.
type runProxyFlags struct {
	Proxy bool       `group:"Proxy" help:"Send the command's API requests through the companion proxy."`
	Retry retryFlags `group:"Proxy" embed:""`
}

// start returns the command as it is to run, and what to call when it has ended.
func (f *runProxyFlags) start(argv, env []string, stallAfter time.Duration, emit func(event.Event), decided func(action, reason string)) (newArgv, newEnv []string, stop func() error, err error) {
	if !f.Proxy {
		return argv, env, func() error { return nil }, nil
	}
	config, err := f.Retry.config()
	if err != nil {
		return nil, nil, nil, err
	}
	config.StallAfter, config.Emit, config.Decided = stallAfter, emit, decided
	command, err := launch.Start(argv, env, config)
	if err != nil {
		return nil, nil, nil, fmt.Errorf("--proxy: %w", err)
	}
	for _, note := range command.Notes {
		fmt.Fprintln(os.Stderr, "streamwatch:", text.Clean(note))
	}
	return command.Argv, command.Env, command.Stop, nil
}
