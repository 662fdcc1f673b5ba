// Package soak keeps the daemon and the proxy under rolling faults, and checks that neither grows.
package soak

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"streamwatch/internal/lab"
	"streamwatch/internal/lab/api"
)

const (
	rounds = 10
	// workers start one short-lived client after another. Every second one uses the proxy.
	workers = 8
	// rest lets the last round's tests and connections end before a reading.
	rest = 10 * time.Second

	daemonMetrics = "http://127.0.0.1:9853/metrics"
	proxyMetrics  = "http://127.0.0.1:9855/metrics"
	proxyURL      = "http://127.0.0.1:9854"
)

// Run soaks for about d, and prints a reading after each tenth.
func Run(t lab.T, d time.Duration, out io.Writer) {
	l := lab.New(t, lab.Config{})
	server := l.API()
	var requests, faults atomic.Int64
	steps := rollingFaults(l)
	server.Pick = func(*api.Request) (api.Step, bool) {
		if requests.Add(1); rand.IntN(3) > 0 {
			return api.Step{Pace: 10 * time.Millisecond}, true
		}
		faults.Add(1)
		return steps[rand.IntN(len(steps))], true
	}
	daemon := l.Client.Watch(l.Dir+"/events", "serve", "--stall-after", "2s", "--expected-ca", l.CA.File)
	proxy := l.Client.Service(9855, lab.Streamwatch(t), "proxy", "--upstream", "https://"+lab.APIHost,
		"--ca", l.CA.File, "--stall-after", "2s", "--metrics", "127.0.0.1:9855")
	measures := slices.Concat(usage(l, "daemon", daemon.Process.Pid, daemonMetrics),
		[]measure{{"map entries", 16, func() float64 { return mapEntries(l, daemon.Process.Pid) }}},
		usage(l, "proxy", proxy.Process.Pid, proxyMetrics))

	fmt.Fprint(out, "| minute | requests | faults | incidents |")
	for _, m := range measures {
		fmt.Fprintf(out, " %s |", m.name)
	}
	readings, start := make([][]float64, len(measures)), time.Now()
	for range rounds {
		load(l, max(d/rounds-rest, time.Second))
		server.Forget()
		time.Sleep(rest)
		fmt.Fprintf(out, "\n| %6.1f | %8d | %6d | %9.0f |", time.Since(start).Minutes(), requests.Load(), faults.Load(), metric(l, daemonMetrics, "streamwatch_incidents_total"))
		for i, m := range measures {
			value := m.read()
			readings[i] = append(readings[i], value)
			fmt.Fprintf(out, " %*.4g |", len(m.name), value)
		}
	}
	fmt.Fprintln(out)
	daemon.Stop()
	var grew []string
	for i, m := range measures {
		if early, late := slices.Max(readings[i][1:4]), slices.Min(readings[i][rounds-2:]); late > 1.1*early+m.slack {
			grew = append(grew, fmt.Sprintf("%s from %.4g to %.4g", m.name, early, late))
		}
	}
	if grew != nil {
		t.Fatalf("these grew: %q", grew)
	}
}

func rollingFaults(l *lab.Lab) []api.Step {
	router := l.Routers[0]
	router.Nft(`table inet soak {
		set dropped { type inet_service; timeout 8s; }
		set forged { type inet_service; timeout 2s; }
		chain pass {
			type filter hook forward priority 0
			tcp sport @dropped drop
			tcp dport @dropped drop
			tcp sport @forged reject with tcp reset
		}
	}`)
	into := func(set string) api.Fault {
		return func(x *api.Exchange) {
			router.Nft(fmt.Sprintf("add element inet soak %s { %d }", set, x.Request.Remote.Port()))
		}
	}
	steps := []api.Step{api.Status(529), api.Status(429, "Retry-After", "1"), api.HTML(502)}
	for _, fault := range []api.Fault{api.Reset, api.FIN, api.CleanEnd, api.ErrorEvent, api.Garble, api.Silence, api.Pause(3 * time.Second), into("dropped"), into("forged")} {
		for _, stage := range []api.Stage{api.Headers, api.MidText} {
			steps = append(steps, api.Step{Pace: 10 * time.Millisecond, At: stage, Fault: fault})
		}
	}
	return steps
}

func load(l *lab.Lab, d time.Duration) {
	ctx, stop := context.WithTimeout(context.Background(), d)
	defer stop()
	var all sync.WaitGroup
	for i := range workers {
		call := lab.Call{HTTP2: i%4 == 0, Retries: 2, Timeout: 6 * time.Second, Turns: 3}
		var env []string
		if i%2 == 1 {
			call.BaseURL, env = proxyURL, []string{"ANTHROPIC_BASE_URL=" + proxyURL}
		}
		argv := lab.Go(l, call)
		all.Go(func() {
			for ctx.Err() == nil {
				// A client that meets three faults in a row fails, as it should.
				_ = l.Client.Command(argv...).With(env...).Run()
			}
		})
	}
	all.Wait()
}
