package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kong"

	"streamwatch/internal/view"
	"streamwatch/internal/watch"
)

func init() {
	commands = append(commands, kong.DynamicCommand("watch",
		"Watch this host now, connections that are already stalled included.", "", &watchCommand{}, `default:"withargs"`))
}

type watchCommand struct {
	Flags watchFlags `embed:""`
}

func (c *watchCommand) Run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	options, err := c.Flags.options()
	if err != nil {
		return err
	}
	watcher, err := watch.Start(options)
	if err != nil {
		return err
	}
	out, err := openOutputs(c.Flags.JSON, c.Flags.Record)
	if err != nil {
		return err
	}
	lines := view.NewLines(textOutput(c.Flags.JSON, c.Flags.Record))
	out.add(lines.Event)
	err = watcher.Run(ctx, out.emit, out.record)
	lines.Summary()
	return errors.Join(err, out.close())
}
