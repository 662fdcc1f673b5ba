package scenario

import (
	"time"

	"streamwatch/correlate/verdict"
	"streamwatch/internal/lab/api"
	"streamwatch/internal/lab/tun"
)

// Demo is three answers that stop half-way and look the same to the client. Its
// faults are made in the lab's own wire, so that it needs nothing installed.
func Demo() (cases []Case) {
	for _, s := range []*Scenario{
		{Name: "The server stops writing", Want: verdict.Silent, Make: silence},
		{Name: "A firewall drops this one connection", Want: verdict.FlowDropped, Make: func(w *World) {
			w.Break(func(x *api.Exchange) {
				port := x.Request.Remote.Port()
				w.Intercept(func(s *tun.Segment, _ func(*tun.Segment)) bool { return s.From.Port() != port && s.To.Port() != port })
			})
		}},
		{Name: "The line beyond the first router goes dead", Want: verdict.PathDown, Make: func(w *World) {
			cut := func() { w.Tap(func([]byte, func([]byte)) []byte { return nil }) }
			w.Break(api.Call(cut), w.onceGivenUp(func() { w.Tap(nil) }))
		}},
	} {
		cases = append(cases, Case{s, Variant{Client: Go, At: api.MidText, Routers: 3, Delay: 15 * time.Millisecond}})
	}
	return cases
}
