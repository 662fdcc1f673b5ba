package main

import (
	"github.com/alecthomas/kong"

	"streamwatch/internal/access"
)

func init() {
	commands = append(commands, kong.DynamicCommand("helper", "Watch for the user who ran sudo.", "", &helperCommand{}, `hidden:""`))
}

type helperCommand struct {
	Connected bool `help:"Standard input is the user's socket."`
}

func (c *helperCommand) Run() error {
	if !c.Connected {
		return access.Summoned()
	}
	ctx, stop := untilSignalled()
	defer stop()
	return access.Help(ctx)
}
