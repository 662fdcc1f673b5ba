package scenario

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"streamwatch/correlate/verdict"
	"streamwatch/internal/lab/api"
)

// firstCuts are what a limit on a request's duration looks like until it has struck twice.
var firstCuts = []*verdict.Verdict{verdict.ClosedEarly, verdict.Reset}

// limits are those on size, duration and volume, and the client's own on time.
var limits = []*Scenario{
	{
		Name: "proxy/size_limit/nginx", Want: verdict.SizeLimit, Through: tunnel, Keep: TheMoment,
		Variants: []Variant{
			{Front: Nginx, Client: Node, TLS12: true}, {Front: Nginx, Client: Go, HTTP2: true, Delay: 10 * time.Millisecond}, {Front: Nginx, Delay: 10 * time.Millisecond},
			{Front: Nginx, Client: PythonSDK, Delay: 10 * time.Millisecond}, {Front: Nginx, Client: NodeSDK}, {Front: Nginx, Client: Go, Delay: 25 * time.Millisecond},
		},
		Make: func(w *World) {
			w.Relay()
			w.Call.Size, w.Directives, w.Names = 1_200_000, "client_max_body_size 1m;", []string{"client_max_body_size"}
		},
	},
	{
		Name: "proxy/size_limit/logged", Want: verdict.SizeLimit, Variants: []Variant{{Front: Nginx, Client: Claude}},
		Make:   smallLimit,
		Follow: &Follow{Do: func(w *World, a *Advice) { w.Directives = a.Quoted("client_max_body_size") + ";" }},
	},
	{
		Name: "proxy/size_limit/our-proxy", Want: verdict.SizeLimit, Variants: []Variant{{Front: Nginx, Client: Claude}}, Keep: Everything, Long: true,
		Make: throughOurProxy(smallLimit),
	},
	{
		Name: "client/request_too_large", Want: verdict.RequestTooLarge, Variants: onlyClaude, Long: true,
		Make: func(w *World) { w.API.Rest = api.Status(http.StatusRequestEntityTooLarge) },
	},
	{
		Name: "quiet/large-request", Variants: []Variant{{Front: Nginx, HTTP2: true}, {Front: Nginx, Client: Node, Delay: 10 * time.Millisecond}}, Through: tunnel,
		Make: func(w *World) {
			w.Relay()
			w.Call.Size, w.Call.Turns = 3_000_000, 2
		},
	},
	{
		Name: "proxy/duration_limit", Want: verdict.DurationLimit, Before: firstCuts, Through: tunnel, Keep: TheMoment | TheStyle,
		Variants: []Variant{{Client: Go, HTTP2: true}, {Client: Node, Front: Nginx}},
		Make:     relayWithDeadline,
	},
	{
		Name: "proxy/duration_limit/our-proxy", Want: verdict.DurationLimit, Before: firstCuts, Variants: onlyClaude, Keep: Everything, Long: true,
		Make: throughOurProxy(func(w *World) {
			w.Flags = append(w.Flags, "--retries=1")
			relayWithDeadline(w)
		}),
	},
	{
		Name: "upstream/duration_limit", Want: verdict.UpstreamDurationLimit, Before: firstCuts, Through: tunnel, Keep: TheMoment | TheStyle, Long: true,
		Make: deadline,
	},
	{
		Name: "firewall/volume_limit/upload", Want: verdict.VolumeLimit, Before: []*verdict.Verdict{verdict.FlowDropped}, Keep: TheMoment | TheProtocol,
		Make: func(w *World) { freeze(w, "original") },
	},
	{
		Name: "firewall/volume_limit/download", Want: verdict.VolumeLimit, Before: []*verdict.Verdict{verdict.FlowDropped}, Keep: TheMoment | TheProtocol | TheStyle | ThePath, Long: true,
		Variants: []Variant{{Client: Node, Routers: 3}},
		Make: func(w *World) {
			w.Call.Size, w.API.Rest = 2000, paced(40, 2*time.Millisecond)
			freeze(w, "reply")
		},
		Follow: &Follow{Do: func(w *World, a *Advice) {
			a.Find("a VPN")
			w.NewVPN().Connect()
		}},
	},
	{
		Name: "client/gave_up_early/before-headers", Want: verdict.GaveUpEarly, Before: []*verdict.Verdict{verdict.Silent}, Through: tunnel, Keep: TheMoment,
		Variants: []Variant{{Client: Go, HTTP2: true}, {Client: PythonSDK}, {Client: Claude}, {Client: Go, Via: V2RayMux}},
		Make:     slowServer,
	},
	{
		Name: "client/gave_up_early/our-proxy", Want: verdict.GaveUpEarly, Before: []*verdict.Verdict{verdict.Silent}, Variants: onlyClaude, Keep: Everything, Long: true,
		Make: throughOurProxy(slowServer),
	},
	{
		// Node gives each address but the last 250 ms, and the last has no route.
		Name: "client/gave_up_early/connect", Want: verdict.GaveUpEarly, Keep: TheClient | TheFamily | ThePath | TheMoment,
		Variants: []Variant{{Client: Node, Delay: 200 * time.Millisecond}},
		Make: func(w *World) {
			w.Names = []string{"--network-family-autoselection-attempt-timeout"}
			w.resolve(w.Server.IP4, w.Server.IP6)
			w.Client.Net("ip", "-6", "route", "del", "default")
		},
		Follow: export("NODE_OPTIONS"),
	},
}

func smallLimit(w *World) {
	w.Relay()
	w.Directives = "client_max_body_size 32k;"
}

// deadline cuts each answer after 3 s, while it flows.
func deadline(w *World) {
	w.Call.Retries, w.Names, w.API.Rest = 2, []string{"3 s"}, paced(12, 50*time.Millisecond)
	w.Handler = http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), 3*time.Second)
		defer cancel()
		if w.API.ServeHTTP(rw, r.WithContext(ctx)); ctx.Err() != nil {
			panic(http.ErrAbortHandler)
		}
	})
}

func relayWithDeadline(w *World) {
	w.Relay()
	deadline(w)
}

// freeze drops all of a connection that has carried 16 kB in one of conntrack's directions. A limit shows
// only on a second connection, and on HTTP/2 a client may resend on the first.
func freeze(w *World, direction string) {
	w.Routers[0].Filter("forward", fmt.Sprintf("meta l4proto tcp ct %s bytes > 16000 drop", direction))
}

// slowServer needs longer for its headers than the 30 s that the client allows.
func slowServer(w *World) {
	w.Relay()
	w.Call.Timeout, w.Call.Retries = w.timer(30*time.Second), 2
	w.API.Rest.Wait = w.timer(50 * time.Second)
}
