package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"streamwatch/internal/lab"
	"streamwatch/internal/lab/vm"
)

func init() {
	commands = append(commands, kong.DynamicCommand("kernels", "Run scenarios on Debian's kernels in qemu.", "", &kernelsCommand{}))
}

// onEveryKernel has each core verdict, each family and each protocol.
var onEveryKernel = []string{
	"upstream/silent/curl,mid_text",
	"upstream/reset/go,h2,tls12,ipv6",
	"upstream/closed_early/fin/go,h2,mid_thinking",
	"upstream/error_status/429/curl",
	"firewall/forged_reset/reject/curl,mid_text",
	"firewall/flow_dropped/filter/go,h2,mid_thinking",
	"firewall/flow_dropped/nat-flushed/go,h2,ipv6,mid_text,nat",
	"firewall/local_drop/input/curl,mid_text",
	"network/path_down/stream/go,h2,tls12,ipv6",
	"vpn/tunnel_down/stream/curl,mid_text,wireguard",
	"proxy/unreachable/local/curl",
	"proxy/refused/tinyproxy-403/curl",
	"none/thinking/curl,message_start",
	"unknown/passive/curl,mid_text",
	"quiet/pool/reused/go",
	"watch/started-late/dropped/curl,mid_text",
}

type kernelsCommand struct {
	Match  string   `arg:"" optional:"" help:"A regular expression for the scenarios, in place of the core ones. The guest has curl and Go as clients."`
	Kernel []string `default:"6.1,6.12"`
	Arch   []string `default:"amd64,arm64"`
	Bare   bool     `help:"Run the clients without streamwatch."`
}

func (c *kernelsCommand) Run() (failed error) {
	if c.Match == "" {
		c.Match = "^(" + strings.Join(onEveryKernel, "|") + ")$"
	}
	arguments := fmt.Sprintf("--parallel 2 --bare=%t '%s'", c.Bare, strings.ReplaceAll(c.Match, "'", ""))
	for _, kernel := range c.Kernel {
		for _, arch := range c.Arch {
			fmt.Printf("── Linux %s on %s\n", kernel, arch)
			err := lab.Try(func(t lab.T) {
				guest := vm.Scenarios(t, arch, kernel, arguments)
				guest.Console, guest.Timeout = os.Stdout, 30*time.Minute
				_, err := vm.Boot(t, guest)
				lab.Check(t, err)
			})
			if err != nil {
				failed = errors.Join(failed, fmt.Errorf("%s on %s: %w", kernel, arch, err))
			}
		}
	}
	return failed
}
