// Command streamwatch says why an LLM client's stream stalled.
package main

import (
	"os"

	"github.com/alecthomas/kong"
)

// commands is filled by the init function of each command's file.
var commands []kong.Option

func main() {
	parser := kong.Must(&struct{}{}, append(commands, kong.Name("streamwatch"))...)
	ctx, err := parser.Parse(os.Args[1:])
	parser.FatalIfErrorf(err)
	parser.FatalIfErrorf(ctx.Run())
}
