// Bench measures what watching costs, beside tcpdump, in private networks. It needs root.
package main

import (
	"fmt"
	"os"
	"slices"
	"text/tabwriter"

	"streamwatch/internal/lab"
)

type benchmark struct {
	name string
	run  func(lab.T, *table)
}

var benchmarks = []benchmark{
	{"start", start}, {"idle", idle}, {"packets", packets}, {"unwatched", unwatched}, {"profile", profile}, {"streams", streams},
}

func main() {
	if len(os.Args) > 1 && os.Args[1] == loadCommand {
		load(os.Args[2:])
		return
	}
	missed := false
	for _, b := range benchmarks {
		if len(os.Args) > 1 && !slices.Contains(os.Args[1:], b.name) {
			continue
		}
		out := &table{Writer: tabwriter.NewWriter(os.Stdout, 46, 0, 2, ' ', 0)}
		err := lab.Try(func(t lab.T) { b.run(t, out) })
		out.Flush()
		if err != nil {
			fmt.Fprintf(os.Stderr, "bench %s: %v\n", b.name, err)
			os.Exit(1)
		}
		missed = missed || out.missed
	}
	if missed {
		os.Exit(1)
	}
}

type table struct {
	*tabwriter.Writer
	missed bool
}

// figure prints a measurement that has no target.
func (t *table) figure(name string, value float64, unit string) {
	fmt.Fprintf(t, "%s\t%.4g %s\n", name, value, unit)
}

// atMost prints a measurement beside its target.
func (t *table) atMost(name string, value, target float64, unit string) {
	result := "met"
	if value > target {
		result, t.missed = "MISSED", true
	}
	fmt.Fprintf(t, "%s\t%.3g %s (target %.3g: %s)\n", name, value, unit, target, result)
}

// quantile returns the value below which that share of the values lies.
func quantile(values []float64, share float64) float64 {
	return slices.Sorted(slices.Values(values))[int(share*float64(len(values)-1)+0.5)]
}
