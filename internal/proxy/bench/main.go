// Command bench measures the proxy beside nginx, haproxy and Caddy, on loopback.
// It fails if the proxy misses a target.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

var (
	binary = flag.String("streamwatch", "bin/streamwatch", "the binary to measure")
	rounds = flag.Int("rounds", 5, "how often each proxy runs each load, in turn; the median counts")
	window = flag.Duration("window", 2*time.Second, "how long a run lasts")
	only   = flag.String("load", "", "run only the load of this name")
	secure = flag.Bool("tls", false, "reach the upstream over TLS")
)

var loads = []load{
	{name: "1", streams: 1, pace: 10 * time.Millisecond, size: 50_000},
	{name: "200", streams: 200, pace: 20 * time.Millisecond, size: 50_000},
	{name: "2000", streams: 2000, pace: 200 * time.Millisecond, size: 50_000},
	{name: "30MB", streams: 10, pace: 20 * time.Millisecond, size: 30_000_000, whole: true},
}

func main() {
	log.SetFlags(0)
	flag.Parse()
	if flag.Arg(0) == "copy" {
		log.Fatal(copyBytes(flag.Arg(1), flag.Arg(2)))
	}
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	dir, err := os.MkdirTemp("", "proxy-bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	var missed []error
	for _, l := range loads {
		if *only != "" && *only != l.name {
			continue
		}
		results, err := compare(dir, l)
		if err != nil {
			return fmt.Errorf("load %s: %w", l.name, err)
		}
		missed = append(missed, report(l, results)...)
	}
	return errors.Join(missed...)
}

// compare returns the median sample of each rival, and of none as "direct".
func compare(dir string, l load) (map[string]sample, error) {
	up, err := startUpstream(dir, l.pace)
	if err != nil {
		return nil, err
	}
	defer up.Close()
	targets := []*target{{name: "direct", url: up.URL}}
	for _, r := range rivals {
		if *secure && r.name == floor {
			continue
		}
		t, err := r.start(dir, up)
		if err != nil {
			return nil, fmt.Errorf("start %s: %w", r.name, err)
		}
		defer t.stop()
		targets = append(targets, t)
	}
	samples := map[string][]sample{}
	for range *rounds {
		for _, t := range targets {
			s, err := l.run(t, up)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", t.name, err)
			}
			samples[t.name] = append(samples[t.name], s)
		}
	}
	results := map[string]sample{}
	for name, all := range samples {
		middle := func(field func(sample) float64) float64 {
			var values []float64
			for _, s := range all {
				values = append(values, field(s))
			}
			return median(values)
		}
		lost := 0
		for _, s := range all {
			lost += s.lost
		}
		results[name] = sample{
			lost:    lost,
			cpu:     middle(func(s sample) float64 { return s.cpu }),
			latency: middle(func(s sample) float64 { return s.latency }),
			first:   middle(func(s sample) float64 { return s.first }),
			memory:  all[len(all)-1].memory,
		}
	}
	return results, nil
}

func median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}

func report(l load, results map[string]sample) (missed []error) {
	fmt.Printf("\n%d streams, an event every %v on each, requests of %d kB\n", l.streams, l.pace, l.size/1000)
	direct := results["direct"]
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(w, "\tCPU per event, µs\tadded per event, µs\tadded to the first event, ms\tpeak memory, MB\tstreams lost\t")
	for _, r := range rivals {
		s, ran := results[r.name]
		if !ran {
			continue
		}
		fmt.Fprintf(w, "%s\t%.1f\t%.1f\t%.1f\t%.0f\t%d\t\n", r.name, s.cpu, s.latency-direct.latency, (s.first-direct.first)/1000, s.memory, s.lost)
	}
	w.Flush()
	own, caddy := results["streamwatch"], results["caddy"]
	if own.lost > 0 {
		missed = append(missed, fmt.Errorf("lost %d streams at load %s", own.lost, l.name))
	}
	var ratios []string
	for _, goal := range []struct {
		name         string
		ratio, limit float64
	}{
		{"Caddy's CPU", own.cpu / caddy.cpu, 1},
		{"nginx's CPU", own.cpu / results["nginx"].cpu, 1.1},
		{"Caddy's added latency", (own.latency - direct.latency) / (caddy.latency - direct.latency), 0.5},
	} {
		text := fmt.Sprintf("%.2f of %s (target %.1f)", goal.ratio, goal.name, goal.limit)
		if ratios = append(ratios, text); goal.ratio > goal.limit {
			missed = append(missed, fmt.Errorf("missed at load %s: %s", l.name, text))
		}
	}
	fmt.Println(strings.Join(ratios, ", "))
	return missed
}
