package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/alecthomas/kong"

	"streamwatch/internal/lab/scenario"
)

func init() {
	commands = append(commands, kong.DynamicCommand("demo", "Break three streams and show their verdicts.", "", &demoCommand{}))
}

type demoCommand struct{}

func (demoCommand) Run() (err error) {
	fmt.Printf("Three answers stop half-way, each in a private network: client – 3 routers – scripted API.\n"+
		"The client sees the same timeout each time. This is what `streamwatch run --stall-after %v` says.\n", scenario.Stall)
	cases := scenario.Demo()
	scenario.RunAll(cases, scenario.Options{Parallel: len(cases)}, func(r *scenario.Result) {
		fmt.Printf("\n── %s\n\n", r.Name)
		for line := range strings.Lines(r.Text) {
			if !strings.HasPrefix(line, "attempt ") {
				fmt.Print(line)
			}
		}
		if r.Failed() {
			err = errors.Join(err, errors.New(r.Summary()))
		}
	})
	return err
}
