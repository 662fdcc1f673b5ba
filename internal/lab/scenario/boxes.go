package scenario

import (
	_ "embed"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"time"

	"streamwatch/correlate/verdict"
	"streamwatch/internal/lab"
	"streamwatch/internal/lab/api"
)

// onlyIPv4 are the intermediaries that the lab sets up for no other family.
var onlyIPv4 = []Via{RouterProxy, OpenVPN, Slirp, Mitmproxy}

// boxNames are what a verdict must call each box, when root watches.
var boxNames = map[Via]string{V2Ray: "v2ray", V2RayMux: "v2ray", SSH: "ssh", SSHForward: "ssh", Socat: "socat", Slirp: "tap0", Mitmproxy: "mitmdump"}

// addBox puts the variant's middlebox in the path. One on the client's host listens at local.
func (w *World) addBox(local string) {
	switch via := w.Variant.Via; via {
	case RouterProxy:
		w.Proxy = w.Routers[0].TransparentProxy(proxyPort)
	case V2Ray, V2RayMux:
		w.Proxy = w.Client.V2Ray(proxyPort, w.farHost("exit"), via == V2RayMux)
		w.useProxy("http://" + local)
	case SSH:
		w.Proxy = w.Client.SSH(proxyPort, w.farHost("exit"))
		w.useProxy("socks5h://" + local)
	case SSHForward:
		w.Proxy = w.Client.SSHForward(w.farHost("exit"))
		w.resolve(netip.MustParseAddr("127.0.0.1"))
	case OpenVPN:
		w.Client.OpenVPN(w.farHost("exit"))
	case Slirp:
		w.Client = w.Client.Container()
	case Socat:
		w.Proxy = w.Client.Socat(443)
		w.resolve(netip.MustParseAddr("127.0.0.1"))
	case Mitmproxy:
		var ca string
		w.Proxy, ca = w.Client.Mitmproxy(proxyPort)
		w.useProxy("http://" + local)
		w.trust(ca)
	}
	if via := w.Variant.Via; via == V2RayMux || via == SSH {
		// The tunnel is older than the watch, and has carried far more than the request.
		earlier := lab.Curl(w.Lab, lab.Call{BaseURL: "https://" + lab.RelayHost + ":8443", Size: 200_000})
		w.Server.Serve(api.New(), lab.Web{Addr: ":8443"})
		w.Check(w.Client.Command(earlier...).With(w.Env...).Run())
	}
}

// behind returns a variant for each box, with the fault in mid-answer or before it by turns.
func behind(boxes ...Via) (variants []Variant) {
	for i, via := range boxes {
		v := Variant{Via: via, At: api.MidText}
		if i%2 == 1 {
			v = Variant{Via: via, Client: Go, HTTP2: via != Mitmproxy}
		}
		variants = append(variants, v)
	}
	return variants
}

// boxes have something in the path that ends TCP, and so answers probes itself.
var boxes = []*Scenario{
	{
		Name: "box/healthy", Variants: behind(V2Ray, V2RayMux, RouterProxy, SSH, Slirp, Socat, OpenVPN, Mitmproxy, SSHForward),
		Make: func(w *World) { w.Call.Turns, w.Call.Idle = 2, overdue },
	},
	{
		Name: "box/silent", Want: verdict.Silent, Unproven: true, Make: named(silence),
		Variants: behind(V2Ray, V2RayMux, RouterProxy, SSH, Slirp, Socat, OpenVPN, Mitmproxy, RemoteProxy, Shadowsocks, SSHForward),
	},
	{
		// The server's close comes as a message inside a tunnel that stays open.
		Name: "box/cut", Want: verdict.ClosedEarly, Variants: behind(SSH, V2RayMux, SSHForward), Keep: TheMoment,
		Make: func(w *World) { w.Break(w.settle, api.FIN) },
	},
	{
		Name: "box/cut/with-an-alert", Want: verdict.ClosedEarly, Variants: behind(V2Ray), Keep: TheMoment,
		Make: func(w *World) { w.Break(w.settle, api.CloseNotify) },
	},
	{
		Name: "box/https-to-plain", Want: verdict.WrongScheme, Variants: []Variant{{Via: V2Ray}}, Keep: Everything,
		Make: func(w *World) {
			w.Web = lab.Web{Addr: ":8080", Plain: true}
			w.useBaseURL("https://" + lab.RelayHost + ":8080")
		},
	},
	{
		Name: "box/silent/password", Want: verdict.Silent, Unproven: true, Variants: midStream[:1], Keep: TheClient,
		Make: func(w *World) {
			guardedProxy(w)
			silence(w)
		},
	},
	{
		Name: "box/silent/fake-address-on-the-router", Want: verdict.Silent, Unproven: true, Variants: midStream[:1], Keep: TheFamily,
		Make: func(w *World) {
			w.Routers[0].TUNProxy("")
			w.resolve(fakeAddress)
			silence(w)
		},
	},
	{
		// Its machine accepts connections that go nowhere, as a box does.
		Name: "box/silent/none-but-a-frozen-relay", Want: verdict.Silent, Variants: []Variant{{At: api.MidText, Front: Nginx}}, Keep: ThePath,
		Make: func(w *World) {
			w.Relay()
			w.Call.Retries = 0
			w.Break(w.settle, api.Call(func() { w.stop(w.frontCmd) }), api.Silence)
		},
	},
	{
		Name: "box/dead-path", Want: verdict.PathDown, Make: named(serverCutOff),
		Variants: behind(RouterProxy, Slirp, Socat, RemoteProxy, Mitmproxy),
	},
	{
		Name: "box/dead-path/second-router", Want: verdict.PathDown, Variants: []Variant{{At: api.MidText, Routers: 3}}, Keep: ThePath | TheFamily,
		Make: func(w *World) {
			w.Routers[1].TransparentProxy(proxyPort)
			w.Names = []string{w.nearSide(1).String()}
			serverCutOff(w)
		},
	},
	{
		Name: "box/dead-path/remote-forwarder", Want: verdict.PathDown, Variants: midStream[:1], Keep: TheLoss | TheStyle,
		Make: func(w *World) {
			h := w.farHost("forwarder")
			h.HAProxy(443, "mode tcp\nbind :::443 v4v6\nserver api "+w.Server.Addr(443))
			w.resolve(h.IP())
			serverCutOff(w)
		},
	},
	{
		Name: "box/dead-path/from-the-start", Want: verdict.PathDown, Variants: []Variant{{Via: Slirp}, {Via: RouterProxy}}, Keep: Everything,
		Make: deadFromTheStart,
	},
	{
		Name: "box/dead-tunnel/from-the-start", Want: verdict.OuterLeg, Variants: []Variant{{Via: V2RayMux}}, Keep: Everything,
		Make: deadFromTheStart,
	},
	{Name: "box/no-route", Want: verdict.PathDown, Variants: []Variant{{Via: Slirp}, {Via: RouterProxy}}, Keep: Everything, Make: noRouteToServer},
	{Name: "box/no-route/beyond-the-tunnel", Want: verdict.OuterLeg, Variants: []Variant{{Via: V2RayMux}, {Via: SSH}, {Via: Shadowsocks}}, Keep: Everything, Make: noRouteToServer},
	{
		Name: "box/refused", Want: verdict.Refused, Variants: []Variant{{Via: Slirp}}, Keep: Everything,
		Make: func(w *World) {
			w.Relay()
			w.Server.Filter("input", "tcp dport 443 reject with tcp reset")
		},
	},
	{
		Name: "box/refused/forwarder-is-gone", Want: verdict.Refused, Keep: Everything,
		Make: func(w *World) { w.resolve(netip.MustParseAddr("127.0.0.1")) },
		Follow: &Follow{Do: func(w *World, a *Advice) {
			a.Find("take the name out of /etc/hosts")
			w.resolve(w.Server.IP4)
		}},
	},
	{
		Name: "box/dead-path/container-seen-from-its-host", Want: verdict.PathDown, Variants: midStream[:1], Keep: TheFamily,
		Make: func(w *World) {
			const netns = "/run/netns/container"
			w.Check(w.Client.Command("ip", "netns", "add", "container").Run())
			w.Client.Slirp(w.Client.Path(netns))
			serverCutOff(w)
			w.Names = []string{"slirp4netns"}
			w.Command = slices.Concat([]string{"nsenter", "--net=" + netns}, w.clientCommand(w.Call))
		},
	},
	{Name: "box/dead-tunnel", Want: verdict.OuterLeg, Variants: behind(V2RayMux, V2Ray, SSH), Make: named(allCutOff)},
	{Name: "box/dead-tunnel/vpn", Want: verdict.TunnelDown, Variants: behind(OpenVPN), Make: allCutOff},
	{Name: "box/dead-beyond-the-tunnel", Want: verdict.OuterLeg, Variants: behind(V2Ray, SSH, SSHForward), Make: named(serverCutOff)},
	{
		Name: "box/frozen/remote-proxy", Want: verdict.Frozen, Variants: behind(RemoteProxy),
		Make: func(w *World) {
			w.Call.Retries, w.Call.Timeout = 0, patient+Stall
			w.Break(w.settle, api.Call(func() { w.stop(w.Proxy) }))
		},
	},

	{Name: "box/no-root/silent", Want: verdict.Silent, Variants: append(behind(Slirp), forClaude(V2RayMux, RouterProxy)...), Keep: Everything, Make: withoutRoot(silence)},
	{Name: "box/no-root/dead-path", Want: verdict.PathDown, Variants: append(behind(Slirp), forClaude(RouterProxy)...), Keep: Everything, Make: withoutRoot(serverCutOff)},
	{Name: "box/no-root/dead-tunnel", Want: verdict.OuterLeg, Variants: behind(V2RayMux), Keep: Everything, Make: withoutRoot(allCutOff)},

	{Name: "box/own-proxy/silent", Want: verdict.Silent, Variants: forClaude(""), Keep: Everything, Make: ownProxy(silence)},
	{Name: "box/own-proxy/dead-path", Want: verdict.PathDown, Variants: midStream[:1], Keep: Everything, Make: ownProxy(serverCutOff)},
	{Name: "box/own-proxy/no-root/dead-path", Want: verdict.PathDown, Variants: midStream[:1], Keep: Everything, Make: withoutRoot(ownProxy(serverCutOff))},

	{Name: "box/gateway/forwards-nothing", Want: verdict.Frozen, Keep: Everything, Make: gateway("swallow-request", func(*World) {})},
	{Name: "box/gateway/stops-forwarding", Want: verdict.Frozen, Keep: Everything, Make: gateway("swallow-answer", func(*World) {})},
	{Name: "box/gateway/cut-on-an-older-leg", Want: verdict.ClosedEarly, Variants: midStream[:1], Keep: Everything, Make: onOlderLeg(api.FIN)},
	{Name: "box/gateway/reset-on-an-older-leg", Want: verdict.Reset, Variants: midStream[:1], Keep: Everything, Make: onOlderLeg(api.Reset)},
}

// forClaude returns a variant with Claude Code for each box.
func forClaude(boxes ...Via) (variants []Variant) {
	for _, via := range boxes {
		variants = append(variants, Variant{Via: via, Client: Claude, At: api.MidThinking})
	}
	return variants
}

// named has the verdict name the variant's box.
func named(fault func(*World)) func(*World) {
	return func(w *World) {
		switch via := w.Variant.Via; {
		case via == RouterProxy:
			w.Names = []string{w.nearSide(0).String()}
		case via == RemoteProxy:
			w.Names = []string{fmt.Sprint(":", proxyPort)}
		case boxNames[via] != "":
			w.Names = []string{boxNames[via]}
		}
		fault(w)
	}
}

// serverCutOff kills the last link, which lies beyond every box.
func serverCutOff(w *World) {
	w.cutOff("iifname "+w.Server.Port+" drop", "oifname "+w.Server.Port+" drop")
}

// allCutOff kills the last router, through which every tunnel runs.
func allCutOff(w *World) { w.cutOff("drop") }

func deadFromTheStart(w *World) {
	w.Call.Retries = 0
	w.Routers[len(w.Routers)-1].Filter("forward", "drop")
}

func noRouteToServer(w *World) {
	w.Routers[len(w.Routers)-1].Filter("forward", "oifname "+w.Server.Port+" reject with icmpx no-route")
}

func (w *World) cutOff(rules ...string) {
	w.Call.Retries = 0
	w.Break(w.settle, filter(w.Routers[len(w.Routers)-1], "forward", rules...))
}

// guardedProxy is a remote proxy that wants a password, which must reach no output.
func guardedProxy(w *World) {
	const password = "hunter2-lab"
	h := w.farHost("proxy")
	h.Tinyproxy(proxyPort, "BasicAuth someone "+password)
	w.useProxy("http://someone:" + password + "@" + h.Addr(proxyPort))
	w.Secrets = []string{password, "c29tZW9uZTpodW50ZXIyLWxhYg"}
}

// ownProxy meets a fault under `run --proxy`, behind a remote proxy.
func ownProxy(fault func(*World)) func(*World) {
	return func(w *World) {
		guardedProxy(w)
		fault(w)
		if w.Flags = append(w.Flags, "--proxy"); w.Variant.Client == Claude {
			return
		}
		w.Call.BaseURL = "BASE"
		w.Command = []string{"sh", "-c", `exec ` + strings.Replace(shellWords(w.clientCommand(w.Call)), "BASE", `'"$ANTHROPIC_BASE_URL"'`, 1)}
	}
}

//go:embed gateway.mjs
var nodeGateway string

// gateway starts a local one in Node, which keeps its connections to the API open and has a defect, or none.
func gateway(defect string, fault func(*World)) func(*World) {
	return func(w *World) {
		w.Client.Service(proxyPort, "node", w.File("gateway.mjs", nodeGateway), fmt.Sprint(proxyPort), lab.APIHost, defect)
		w.useBaseURL(fmt.Sprint("http://127.0.0.1:", proxyPort))
		w.Call.Retries, w.Call.Timeout, w.Names = 0, overdue+time.Second, []string{"node"}
		fault(w)
	}
}

// onOlderLeg breaks an answer on a gateway's connection that was opened before streamwatch started.
func onOlderLeg(fault api.Fault) func(*World) {
	return gateway("", func(w *World) {
		w.API.Append(answer())
		w.Earlier = lab.Curl(w.Lab, lab.Call{BaseURL: w.Call.BaseURL, Size: 30_000})
		w.Break(w.settle, fault)
	})
}

func (w *World) stop(cmd *lab.Cmd) { w.Check(cmd.Process.Signal(syscall.SIGSTOP)) }
