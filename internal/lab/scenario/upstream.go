package scenario

import (
	"bytes"
	"net/http"
	"slices"
	"time"

	"streamwatch/correlate/verdict"
	"streamwatch/internal/lab"
	"streamwatch/internal/lab/api"
)

var upstream = []*Scenario{
	{
		Name: "upstream/silent", Want: verdict.Silent, Through: endToEnd,
		Variants: append([]Variant{{At: api.MidText, Front: Nginx, HTTP2: true}, sdkStreams[0], sdkStreams[1]}, anyStream...),
		Make:     silence,
	},
	{
		Name: "upstream/reset", Want: verdict.Reset, Variants: anyStream, Through: endToEnd,
		Make: reset,
	},
	{
		Name: "upstream/closed_early/fin", Want: verdict.ClosedEarly, Variants: anyStream, Through: endToEnd,
		Make: func(w *World) { w.Break(w.settle, api.FIN) },
	},
	{
		Name: "upstream/closed_early/close-notify", Want: verdict.ClosedEarly, Variants: midStream, Through: tunnel,
		Make: func(w *World) { w.Break(w.settle, api.CloseNotify) },
	},
	{
		Name: "upstream/closed_early/backend-died", Want: verdict.ClosedEarly, Keep: TheProtocol | TheMoment, Through: tunnel,
		Variants: []Variant{{At: api.MidText, Front: Nginx}},
		Make:     func(w *World) { w.Break(api.FIN) },
	},
	{
		Name: "upstream/closed_early/killed", Want: verdict.ClosedEarly, Through: tunnel,
		Variants: []Variant{{At: api.MidText, Front: Nginx}},
		Make: func(w *World) {
			w.Call.Retries = 0
			w.Break(w.settle, api.Call(func() { w.Check(w.frontCmd.Process.Kill()) }), api.Silence)
		},
	},
	{
		Name: "upstream/error_status/429", Want: verdict.ErrorStatus, Variants: anyClient, Through: endToEnd, Keep: TheMoment,
		Make: func(w *World) { w.API.Append(api.Status(http.StatusTooManyRequests, "Retry-After", "1")) },
	},
	{
		Name: "upstream/error_status/502", Want: verdict.ErrorStatus, Through: endToEnd, Keep: TheMoment,
		Variants: []Variant{{Front: Nginx, Client: Node, TLS12: true}},
		Make:     func(w *World) { w.Break(api.Reset) },
	},
	{
		Name: "upstream/error_status/529", Want: verdict.ErrorStatus, Through: endToEnd, Keep: TheMoment,
		Variants: []Variant{{Client: Node, HTTP2: true}, {Client: Claude}, {Client: PythonSDK, Head: api.LargeHead}, {Client: Node, HTTP2: true, Via: V2RayMux}},
		Make: func(w *World) {
			w.Call.Retries = 2
			w.API.Append(api.Status(529), api.Status(529))
		},
	},
	{
		Name: "upstream/error_status/event", Want: verdict.ErrorStatus, Through: endToEnd, Keep: TheClient | TheMoment,
		Variants: []Variant{{At: api.MessageStart, Client: Go}, {At: api.MidThinking, Client: Claude}},
		Make:     func(w *World) { w.Break(api.ErrorEvent) },
	},
	{
		Name: "upstream/edge_timeout", Want: verdict.EdgeTimeout, Before: firstErrors, Through: tunnel, Keep: NoSDK | TheMoment,
		Variants: []Variant{{Client: Go, HTTP2: true}, {Client: Claude}},
		Make:     edgeTimeout,
	},
	{
		Name: "upstream/edge_timeout/real-time", Want: verdict.EdgeTimeout, Variants: onlyClaude, RealTime: true, Long: true, Keep: Everything,
		Make: edgeTimeout,
	},
	{
		Name: "upstream/stuck_conversation", Want: verdict.StuckConversation, Before: []*verdict.Verdict{verdict.Silent},
		Unproven: true, Variants: onlyClaude, Through: tunnel,
		Make: func(w *World) {
			w.Call.Retries, w.Call.Timeout = 2, overdue+time.Second
			for range 5 {
				w.API.Append(api.Step{Blocks: []api.Block{api.Bash("sleep 1.9; sleep 1.5")}})
			}
			w.API.Pick = func(r *api.Request) (api.Step, bool) {
				return api.Step{Fault: api.Silence}, bytes.Contains(r.Body, []byte("the stuck one"))
			}
			w.Command = together(lab.Headless(w.t, "the stuck one"), lab.Headless(w.t, "the other one"))
		},
	},
	{
		Name: "upstream/refused", Want: verdict.Refused, Variants: slices.Concat(anyClient, onlyClaude), Through: tunnel, Keep: TheMoment,
		Make: func(w *World) { w.Handler = nil },
	},
}

func silence(w *World) { w.Break(api.Silence) }
func reset(w *World)   { w.Break(w.settle, api.Reset) }

// firstErrors are what a CDN's timeout looks like on the wire until it has come twice.
var firstErrors = []*verdict.Verdict{verdict.ErrorStatus}

// edgeTimeout is Cloudflare's answer when the server behind it sends nothing. Claude
// Code logs the status and does not retry. Of other clients only a repeat shows the timer.
func edgeTimeout(w *World) {
	w.Relay()
	w.Call.Timeout, w.Call.Retries = 0, 2
	step := api.Status(524, "Retry-After", "120", "Server", "cloudflare", "Cf-Ray", "8f1c2d3e4a5b6c7d-FRA", "Content-Type", "text/plain; charset=UTF-8")
	step.Body, step.Wait = "error code: 524", w.timer(125*time.Second)
	if w.API.Append(step); w.Variant.Client != Claude {
		// Curl would wait as long as it is told.
		step.Header.Del("Retry-After")
		w.API.Append(step)
	}
}
