package main

import (
	"os"
	"time"

	"github.com/alecthomas/kong"

	"streamwatch/internal/lab"
	"streamwatch/internal/lab/soak"
)

func init() {
	commands = append(commands, kong.DynamicCommand("soak", "Keep the daemon and the proxy under faults, and check that neither grows.", "", &soakCommand{}))
}

type soakCommand struct {
	Duration time.Duration `arg:"" default:"30m"`
}

func (c *soakCommand) Run() error {
	return lab.Try(func(t lab.T) { soak.Run(t, c.Duration, os.Stdout) })
}
