// Lab runs streamwatch against real faults in private networks. It needs root.
package main

import (
	"github.com/alecthomas/kong"
)

var commands []kong.Option

func main() {
	ctx := kong.Parse(&struct{}{}, append(commands, kong.Description("Run streamwatch against real faults in private networks."))...)
	ctx.FatalIfErrorf(ctx.Run())
}
