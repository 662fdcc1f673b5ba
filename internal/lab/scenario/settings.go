package scenario

import (
	"fmt"
	"net/http"
	"net/netip"
	"time"

	"streamwatch/correlate/verdict"
	"streamwatch/internal/lab"
	"streamwatch/internal/lab/api"
)

const month = 30 * 24 * time.Hour

// settings are the faults that lie in a setting, and healthy runs with such settings.
var settings = []*Scenario{
	{
		// Node's own modules, like its fetch, read no proxy from the environment.
		Name: "client/proxy_bypassed/ignored", Want: verdict.ProxyBypassed, Variants: []Variant{{Client: Node}}, Keep: TheClient | TheMoment,
		Make: func(w *World) {
			w.Names = []string{"https_proxy"}
			w.Env = append(w.Env, "https_proxy="+w.onlyByProxy("drop"))
		},
		Follow: &Follow{Do: func(w *World, a *Advice) { w.useProxy(a.Find(`http://[][\da-f.:]+:\d+`)) }},
	},
	{
		Name: "client/proxy_bypassed/exempt", Want: verdict.ProxyBypassed, Keep: NoSDK | TheClient | TheMoment, Long: true,
		Variants: []Variant{{}, {Client: Go, IPv6: true}, {Client: Claude}},
		Make: func(w *World) {
			w.Names = []string{"NO_PROXY"}
			w.useProxy(w.onlyByProxy("reject"))
			w.Env = append(w.Env, "NO_PROXY=localhost,.anthropic.com")
		},
		Follow: &Follow{Do: func(w *World, a *Advice) { a.Find("out of NO_PROXY"); w.Env = append(w.Env, "NO_PROXY=localhost") }},
	},
	{
		Name: "client/proxy_bypassed/http-only", Want: verdict.ProxyBypassed, Keep: NoSDK | TheMoment,
		Make: func(w *World) {
			w.Names = []string{"HTTPS_PROXY="}
			w.Env = append(w.Env, "http_proxy="+w.onlyByProxy("reject with tcp reset"))
		},
		Follow: export("HTTPS_PROXY"),
	},
	{
		Name: "decoy/path-down-and-the-proxy-too", Want: verdict.PathDown, Variants: []Variant{{Client: Node}}, Keep: TheClient | TheMoment, Long: true,
		Make: func(w *World) {
			w.Env = append(w.Env, "https_proxy="+w.onlyByProxy("drop"))
			w.Middle().Filter("forward", "drop")
		},
	},
	{
		Name: "quiet/proxy-not-needed", Variants: []Variant{{}, {Client: Claude}}, Keep: TheClient,
		Make: func(w *World) {
			w.remoteProxy("socks5h")
			w.Env = append(w.Env, "NO_PROXY=.anthropic.com")
		},
	},
	{
		Name: "client/proxy_protocol/socks-unsupported", Want: verdict.ProxyProtocol, Variants: onlyClaude, Long: true,
		Make: func(w *World) {
			w.Names = []string{"SOCKS", "HTTPS_PROXY"}
			w.remoteProxy("socks5").SOCKS(proxyPort)
		},
		Follow: &Follow{Do: func(_ *World, a *Advice) { a.Flags("--proxy") }},
	},
	{
		Name: "client/proxy_protocol/http-to-socks", Want: verdict.ProxyProtocol, Keep: TheMoment, Long: true,
		Variants: []Variant{{}, {Client: Node, IPv6: true}, {Client: Claude}},
		Make: func(w *World) {
			w.Names = []string{"SOCKS"}
			w.remoteProxy("http").SOCKS(proxyPort)
		},
	},
	{
		Name: "client/proxy_protocol/socks-to-http", Want: verdict.ProxyProtocol, Variants: anyClient[:1], Keep: TheClient | TheMoment, Long: true,
		Make: func(w *World) {
			w.Call.Retries, w.Names = 0, []string{"HTTPS_PROXY=http://127.0.0.1:"}
			w.Client.Tinyproxy(proxyPort, "")
			w.useProxy(fmt.Sprint("socks5h://127.0.0.1:", proxyPort))
		},
		Follow: export("HTTPS_PROXY"),
	},
	{
		Name: "client/proxy_protocol/tls-to-http", Want: verdict.ProxyProtocol, Variants: anyClient[:1], Keep: TheClient | TheMoment,
		Make: func(w *World) {
			w.Names = []string{"HTTPS_PROXY=http://"}
			w.remoteProxy("https").Squid(proxyPort, "")
		},
		Follow: export("HTTPS_PROXY"),
	},
	{
		Name: "client/loopback_proxied", Want: verdict.LoopbackProxied, Variants: []Variant{{}, {Client: Claude}}, Keep: TheClient | TheMoment,
		Make: func(w *World) {
			w.Names = []string{"NO_PROXY"}
			w.localServer("127.0.0.1", "127.0.0.1")
			h := w.remoteProxy("http")
			h.Tinyproxy(proxyPort, "")
			w.Env = append(w.Env, "http_proxy=http://"+h.Addr(proxyPort))
		},
		Follow: export("NO_PROXY"),
	},
	{
		Name: "quiet/loopback-through-a-local-proxy", Variants: []Variant{{Via: Connect}}, Keep: TheClient,
		Make: func(w *World) {
			w.localServer("127.0.0.1", "127.0.0.1")
			w.Env = append(w.Env, fmt.Sprint("http_proxy=http://127.0.0.1:", proxyPort))
		},
	},
	{
		Name: "client/wrong_scheme/https-to-plain", Want: verdict.WrongScheme, Keep: TheMoment, Through: tunnel,
		Variants: []Variant{{}, {Client: Claude}},
		Make: func(w *World) {
			w.Names, w.Web = []string{"http://relay.example:8080"}, lab.Web{Addr: ":8080", Plain: true}
			w.useBaseURL("https://" + lab.RelayHost + ":8080")
		},
		Follow: &Follow{Do: func(w *World, a *Advice) { w.useBaseURL(a.Quoted("http://")) }},
	},
	{
		Name: "client/wrong_scheme/https-to-local", Want: verdict.WrongScheme, Variants: []Variant{{Client: Node}}, Keep: TheMoment,
		Make: func(w *World) {
			w.Names = []string{"http://127.0.0.1:8080"}
			w.Client.Nginx(backendPort, "listen 127.0.0.1:8080;")
			w.useBaseURL("https://127.0.0.1:8080")
		},
	},
	{
		Name: "client/wrong_scheme/plain-to-https", Want: verdict.WrongScheme, Keep: TheMoment, Through: tunnel,
		Variants: []Variant{{Front: Nginx}, {Client: Go, Front: NodeFront}},
		Make: func(w *World) {
			w.Names = []string{"https://relay.example:443"}
			w.useBaseURL("http://" + lab.RelayHost + ":443")
		},
		Follow: &Follow{Do: func(w *World, a *Advice) { w.useBaseURL(a.Quoted("https://")) }},
	},
	{
		Name: "client/wrong_family/localhost", Want: verdict.WrongFamily, Variants: []Variant{{Client: Node}}, Keep: TheClient | TheMoment, Long: true,
		Make: func(w *World) {
			w.Names = []string{"127.0.0.1:8080"}
			w.Client.Cover("/etc/hosts", "::1 localhost\n127.0.0.1 localhost\n")
			w.Env = append(w.Env, "NODE_OPTIONS=--no-network-family-autoselection")
			w.localServer("127.0.0.1", "localhost")
		},
	},
	{
		Name: "client/wrong_family/address", Want: verdict.WrongFamily, Keep: TheMoment,
		Make: func(w *World) {
			w.Names = []string{"[::1]:8080"}
			w.localServer("[::1]", "127.0.0.1")
		},
		Follow: &Follow{Do: func(w *World, a *Advice) { w.useBaseURL("http://" + a.Quoted(":8080")) }},
	},
	{
		Name: "client/wrong_family/remote", Want: verdict.WrongFamily, Variants: []Variant{{Client: Node, IPv6: true}}, Keep: TheClient | TheFamily | TheMoment,
		Make: func(w *World) {
			w.Relay()
			w.resolve(w.Server.IP6, w.Server.IP4)
			w.Env = append(w.Env, "NODE_OPTIONS=--no-network-family-autoselection")
			w.Names, w.Web.Addr = []string{w.Server.IP4.String()}, netip.AddrPortFrom(w.Server.IP4, 443).String()
		},
		Follow: &Follow{Do: func(w *World, a *Advice) { w.Client.Cover("/etc/hosts", a.Quoted(lab.RelayHost)+"\n") }},
	},
	{
		Name: "quiet/other-family-answers", Variants: []Variant{{}, {Client: Node}},
		Make: func(w *World) {
			w.Client.Cover("/etc/hosts", "::1 localhost\n127.0.0.1 localhost\n")
			w.localServer("127.0.0.1", "localhost")
		},
	},
	{
		Name: "upstream/certificate_expired", Want: verdict.CertificateExpired, Keep: TheMoment, Through: tunnel,
		Variants: []Variant{{}, {Client: Node, TLS12: true}, {Via: V2RayMux}},
		Make:     expired,
	},
	{
		Name: "upstream/certificate_expired/logged", Want: verdict.CertificateExpired, Variants: onlyClaude, Long: true, Make: expired,
	},
	{
		Name: "upstream/certificate_expired/our-proxy", Want: verdict.CertificateExpired, Variants: onlyClaude, Keep: Everything, Long: true,
		Make: throughOurProxy(expired),
	},
	{
		Name: "client/wrong_clock", Want: verdict.WrongClock, Keep: TheMoment,
		Make: func(w *World) { w.Web.Cert = new(w.CA.IssueAt(time.Now().Add(month))) },
	},
	{
		Name: "network/slow_dns/first-resolver-dead", Want: verdict.SlowDNS, Mild: true, Keep: TheMoment,
		Variants: []Variant{{}, {Client: Claude}},
		Make:     firstResolverDead,
		Follow: &Follow{Gain: Peace, Do: func(w *World, a *Advice) {
			a.Quoted("nameserver " + w.nearSide(1).String())
			w.useResolvers(w.nearSide(0))
		}},
	},
	{
		Name: "network/slow_dns/our-proxy", Want: verdict.SlowDNS, Mild: true, Keep: Everything, Long: true,
		Make: throughOurProxy(func(w *World) {
			firstResolverDead(w)
			w.Names, w.Command = nil, []string{"sh", "-c", `curl -fsS -d '{"model":"m","stream":true}' "$ANTHROPIC_BASE_URL/v1/messages"`}
		}),
	},
	{
		Name: "quiet/second-resolver-dead", Long: true,
		Make: func(w *World) { w.useResolvers(w.resolver(), w.deadResolver()) },
	},
	{
		Name: "quiet/one-lost-query",
		Make: func(w *World) {
			w.useResolvers(w.resolver())
			w.Routers[0].Filter("input", "udp dport 53 numgen inc mod 1000 0 drop")
		},
	},
	{
		Name: "client/key_rejected/401", Want: verdict.KeyRejected, Variants: onlyClaude, Through: tunnel,
		Make: func(w *World) { w.API.Rest = api.Status(http.StatusUnauthorized) },
	},
	{
		Name: "client/key_rejected/403", Want: verdict.KeyRejected, Variants: []Variant{{Via: Gateway}}, Keep: TheMoment,
		Make: func(w *World) { w.Call.Retries, w.API.Rest = 0, api.Status(http.StatusForbidden) },
	},
	{
		Name: "client/quota_spent/no-credit", Want: verdict.QuotaSpent, Variants: onlyClaude, Through: tunnel,
		Make: noCredit,
	},
	{
		Name: "client/quota_spent/our-proxy", Want: verdict.QuotaSpent, Variants: onlyClaude, Keep: Everything, Long: true,
		Make: throughOurProxy(noCredit),
	},
}

func export(name string) *Follow { return &Follow{Do: func(_ *World, a *Advice) { a.Export(name) }} }

// throughOurProxy has the proxy witness a fault.
func throughOurProxy(makeFault func(*World)) func(*World) {
	return func(w *World) {
		w.Flags = append(w.Flags, "--proxy")
		makeFault(w)
	}
}

// onlyByProxy lets nothing reach the server but through a proxy, and returns that one's URL.
func (w *World) onlyByProxy(action string) string {
	h := w.farHost("proxy")
	h.Tinyproxy(proxyPort, "")
	w.Middle().Filter("forward", fmt.Sprintf("ip saddr != %s tcp dport 443 %s", h.IP4, action), fmt.Sprintf("ip6 saddr != %s tcp dport 443 %s", h.IP6, action))
	w.Call.Retries = 0
	return "http://" + h.Addr(proxyPort)
}

// localServer serves the API in plain HTTP at an address of the client's host, and puts a name into the base URL.
func (w *World) localServer(addr, name string) {
	w.Client.Serve(w.API, lab.Web{Addr: fmt.Sprint(addr, ":", backendPort), Plain: true})
	w.useBaseURL(fmt.Sprint("http://", name, ":", backendPort))
	w.Call.HTTP2 = false
}

func expired(w *World) {
	cert := w.CA.IssueAt(time.Now().Add(-2 * month))
	w.Web.Cert, w.Names = &cert, []string{cert.Leaf.NotAfter.Format(time.DateOnly)}
}

func noCredit(w *World) {
	w.API.Rest = api.Status(http.StatusBadRequest)
	w.API.Rest.Body = `{"type":"error","error":{"type":"invalid_request_error","message":"Your credit balance is too low to access the Anthropic API."}}`
}

// resolver runs one on the first router, which gives the server's address for every name.
func (w *World) resolver() netip.Addr {
	w.Routers[0].Dnsmasq("--local=/#/",
		"--host-record="+lab.ProviderHost(w.Variant.Format)+","+w.Server.IP().String())
	return w.nearSide(0)
}

func (w *World) deadResolver() netip.Addr {
	w.Routers[1].Filter("input", "th dport 53 drop")
	return w.nearSide(1)
}

// useResolvers leaves their timers at the defaults.
func (w *World) useResolvers(addrs ...netip.Addr) {
	var config string
	for _, addr := range addrs {
		config += fmt.Sprintln("nameserver", addr)
	}
	w.Client.Cover("/etc/hosts", lab.HostsFile())
	w.Client.Cover("/etc/resolv.conf", config)
}

func firstResolverDead(w *World) {
	dead := w.deadResolver()
	w.Names = []string{dead.String()}
	w.useResolvers(dead, w.resolver())
}
