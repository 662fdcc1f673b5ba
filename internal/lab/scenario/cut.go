package scenario

import (
	"fmt"

	"streamwatch/correlate/verdict"
	"streamwatch/internal/lab"
	"streamwatch/internal/lab/api"
)

// Go's client says most plainly why its socket failed.
var goMidText = []Variant{{Client: Go, At: api.MidText}}

// cutting is --cut-dead, which may close a connection only while a new one works.
var cutting = []*Scenario{
	{Name: "cut-dead/flow-dropped", Want: verdict.FlowDropped, Variants: goMidText, Keep: Everything, Make: cuts(dropMidFlow)},
	{Name: "cut-dead/address-changed", Want: verdict.AddressChanged, Variants: goMidText, Keep: Everything, Make: cuts(changeAddress)},
	{
		// Had the outer leg been cut, the client would see the proxy close, and no abort of its own.
		Name: "cut-dead/outer-leg", Want: verdict.OuterLeg, Keep: Everything,
		Variants: []Variant{{Client: Go, At: api.MidText, Via: Shadowsocks}},
		Make:     cuts(dropOuterFlow),
	},
	{Name: "cut-dead/spares/path-down", Want: verdict.PathDown, Variants: goMidText, Keep: Everything, Make: spares(pathDown)},
	{Name: "cut-dead/spares/silent", Want: verdict.Silent, Variants: goMidText, Keep: Everything, Make: spares(silence)},
	{Name: "cut-dead/spares/thinking", Want: verdict.Thinking, Mild: true, Variants: goMidText, Keep: Everything, Make: spares(thinking)},
}

func spares(fault func(*World)) func(*World) {
	return func(w *World) {
		w.Flags = append(w.Flags, "--cut-dead")
		fault(w)
	}
}

func cuts(fault func(*World)) func(*World) {
	return func(w *World) {
		w.Cut, w.Call.Timeout = true, 3*patient
		spares(fault)(w)
	}
}

func dropOuterFlow(w *World) {
	w.Break(api.Call(func() {
		for _, s := range w.Client.Sockets() {
			if s.ID.DestinationPort == lab.ShadowsocksPort {
				w.Middle().Filter("forward", fmt.Sprintf("tcp sport %d drop\ntcp dport %[1]d drop", s.ID.SourcePort))
			}
		}
	}))
}
