package main

import (
	"context"
	"errors"
	"os"

	"github.com/alecthomas/kong"

	"streamwatch/internal/cgroup"
	"streamwatch/internal/child"
	"streamwatch/internal/view"
	"streamwatch/internal/watch"
)

func init() {
	commands = append(commands, kong.DynamicCommand("run", "Watch one command and its children.", "", &runCommand{}))
}

type runCommand struct {
	Flags   watchFlags `embed:""`
	Command []string   `arg:"" passthrough:"partial" help:"The command and its arguments."`
}

func (c *runCommand) Run() error {
	argv := c.Command
	if argv[0] == "--" {
		argv = argv[1:]
	}
	if len(argv) == 0 {
		return errors.New("run needs a command, as in `streamwatch run -- claude`")
	}
	status, err := c.run(argv)
	if err != nil {
		complain(err)
	}
	status.Exit()
	return nil
}

func (c *runCommand) run(argv []string) (child.Status, error) {
	failed := child.Status{Code: 1}
	if _, err := child.Find(argv[0]); err != nil {
		return child.Failure(err), err
	}
	options, err := c.Flags.options()
	if err != nil {
		return failed, err
	}
	group, err := cgroup.Make(os.Getpid())
	if err != nil {
		return failed, err
	}
	defer group.Remove() //nolint:errcheck // The next run sweeps it up.
	options.Cgroup = group.Dir
	watcher, err := watch.Start(options)
	if err != nil {
		return failed, err
	}
	if err := group.Add(os.Getpid()); err != nil {
		return failed, err
	}
	out, err := openOutputs(c.Flags.JSON, c.Flags.Record)
	if err != nil {
		return failed, err
	}
	lines := view.NewSummary(os.Stderr)
	out.add(lines.Event)

	ctx, stop := context.WithCancel(context.Background())
	watched := make(chan error, 1)
	go func() { watched <- watcher.Run(ctx, out.emit, out.record) }()
	status, err := child.Run(argv, os.Environ())
	if err != nil {
		status = child.Failure(err)
	}
	stop()
	err = errors.Join(err, <-watched, out.close())
	lines.Summary()
	return status, err
}
