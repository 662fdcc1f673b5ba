package scenario

import (
	"streamwatch/correlate/verdict"
	"streamwatch/internal/lab/api"
)

// users are runs that an ordinary user starts.
var users = []*Scenario{
	{
		Name: "user/sudo/dropped", Want: verdict.FlowDropped, Keep: Everything,
		Variants: []Variant{{At: api.MidText}, {Client: Claude, At: api.MidThinking}},
		Make: func(w *World) {
			w.AsUser = true
			w.Client.AllowSudo()
			dropMidFlow(w)
		},
	},
	// Without probes a silent server and a dropped flow look alike.
	{Name: "user/no-root/silent", Want: verdict.Unknown, Variants: whileThinking, Keep: Everything, Make: withoutRoot(silence)},
	{Name: "user/no-root/dropped", Want: verdict.Unknown, Variants: midStream[:1], Keep: Everything, Make: withoutRoot(dropMidFlow)},
	{
		Name: "user/no-root/path-down", Want: verdict.PathDown, Variants: whileThinking, Keep: Everything,
		Make: withoutRoot(func(w *World) {
			pathDown(w)
			w.Names = nil
		}),
	},
	{
		Name: "user/no-root/529", Want: verdict.ErrorStatus, Variants: onlyClaude, Keep: Everything,
		Make: withoutRoot(func(w *World) { w.API.Append(api.Status(529)) }),
	},
	{
		Name: "user/no-root/pooled", Variants: anyClient, Keep: Everything,
		Make: withoutRoot(func(w *World) { w.Call.Turns, w.Call.Idle = 2, overdue }),
	},
	{
		Name: "user/no-root/long-tool", Variants: onlyClaude, Keep: Everything,
		Make: withoutRoot(longTool),
	},
}

func withoutRoot(fault func(*World)) func(*World) {
	return func(w *World) {
		w.AsUser, w.Flags = true, append(w.Flags, "--no-sudo")
		fault(w)
	}
}
