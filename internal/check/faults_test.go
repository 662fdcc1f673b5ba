//go:build lab

package check

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"streamwatch/correlate/verdict"
	"streamwatch/internal/lab"
)

// filter serves, and puts rules on a router.
func filter(router int, hook string, rules ...string) func(*bench) {
	return func(b *bench) {
		b.serve()
		b.Routers[router].Filter(hook, rules...)
	}
}

// narrow gives the first router a small MTU towards the server or the client,
// and keeps it from saying so.
func narrow(device func(*bench) string, mtu int) func(*bench) {
	return func(b *bench) {
		filter(0, "output", "icmp type destination-unreachable drop", "icmpv6 type packet-too-big drop")(b)
		to := map[string]netip.Addr{"eth0": b.Server.IP(), b.Client.Port: b.Client.IP()}[device(b)]
		route := []string{"ip", "route", "replace", to.String(), "dev", device(b), "mtu", "lock", fmt.Sprint(mtu)}
		if gateway := b.Routers[0].Gateway4; device(b) == "eth0" {
			if to.Is6() {
				gateway = b.Routers[0].Gateway6
			}
			route = append(route, "via", gateway.String())
		}
		b.Routers[0].Net(route...)
	}
}

func upwards(*bench) string     { return "eth0" }
func downwards(b *bench) string { return b.Client.Port }

func withResolver(b *bench, at netip.Addr) {
	b.Client.Cover("/etc/hosts", lab.HostsFile())
	b.Client.Cover("/etc/resolv.conf", fmt.Sprintln("nameserver", at))
}

func TestHealthyPaths(t *testing.T) {
	play(t, []scenario{
		{"plain", lab.Config{}, (*bench).serve, nil, "path MTU 1500"},
		{"IPv6 with delay", lab.Config{IPv6: true, Routers: 3, Delay: 20 * time.Millisecond}, (*bench).serve, nil, "4 hops"},
		{"across the world", lab.Config{Delay: 200 * time.Millisecond}, func(b *bench) {
			b.serve()
			b.flags = []string{"--timeout=5s"}
		}, nil, "3 hops"},
		{"routers that send no ICMP", lab.Config{}, filter(0, "output", "meta l4proto icmp drop"), nil, "3 hops"},
		{"a small MTU that is announced", lab.Config{}, func(b *bench) {
			narrow(upwards, 1300)(b)
			b.Routers[0].Unfilter()
		}, nil, "path MTU 1300"},
		{"no IPv6 route", lab.Config{}, func(b *bench) {
			b.serve()
			b.Client.Cover("/etc/hosts", lab.HostsFile(b.Server.IP6, b.Server.IP4))
			b.Client.Net("ip", "-6", "route", "del", "default")
		}, nil, "IPv6 has no route"},
		{"a trusted inspector", lab.Config{}, func(b *bench) {
			ca := b.NewCA("Corp Inspector")
			b.Server.Serve(http.HandlerFunc(keyless), lab.Web{Cert: new(ca.Issue())})
			b.env = []string{"NODE_EXTRA_CA_CERTS=" + ca.File}
		}, nil, "Corp Inspector"},
		{"a server that refuses before it reads", lab.Config{}, func(b *bench) {
			b.Server.Serve(http.NotFoundHandler(), lab.Web{TLS12: true})
		}, nil, "path MTU"},
		{"a gateway on loopback with a home page", lab.Config{}, func(b *bench) {
			b.Client.Serve(http.HandlerFunc(signIn), lab.Web{Plain: true, Addr: "127.0.0.1:3456"})
			b.url = "http://localhost:3456/"
		}, nil, "on this machine"},
		{"a server that closes idle connections", lab.Config{}, func(b *bench) {
			b.Server.Serve(http.HandlerFunc(keyless), lab.Web{IdleTimeout: time.Second})
			b.flags = []string{"--idle=3s"}
		}, nil, "the server closes idle connections"},
	})
}

func TestFaultsBeforeAConnection(t *testing.T) {
	play(t, []scenario{
		{"no such name", lab.Config{}, func(b *bench) {
			b.Routers[0].Command(lab.Program(b.t, "dnsmasq"), "-d", "-C", "/dev/null", "--no-resolv", "--no-hosts", "--local=/#/").
				Daemon(func() bool { return b.Routers[0].Net("ss", "-Hlnu") != "" })
			withResolver(b, b.Client.Gateway4)
		}, verdict.DNS, "no such name"},
		{"a dead resolver", lab.Config{}, func(b *bench) {
			b.Routers[0].Filter("input", "udp dport 53 drop")
			withResolver(b, b.Client.Gateway4)
		}, verdict.DNS, "its machine does answer"},
		{"IPv6 leads nowhere", lab.Config{}, func(b *bench) {
			filter(0, "forward", "meta nfproto ipv6 drop")(b)
			b.Client.Cover("/etc/hosts", lab.HostsFile(b.Server.IP6, b.Server.IP4))
		}, verdict.IPv6Broken, "IPv4 connects"},
		{"nothing listens", lab.Config{}, func(*bench) {}, verdict.Refused, "beyond the last router"},
		{"nothing listens on IPv6", lab.Config{IPv6: true}, func(*bench) {}, verdict.Refused, "beyond the last router"},
		{"the first router resets", lab.Config{}, filter(0, "forward", "tcp dport 443 reject with tcp reset"), verdict.ConnectBlocked, "cannot reach the server"},
		{"the last router resets", lab.Config{IPv6: true}, filter(1, "forward", "tcp dport 443 reject with tcp reset"), verdict.ConnectBlocked, "from hop 2"},
		{"a router rejects", lab.Config{}, filter(0, "forward", "tcp dport 443 reject"), verdict.ConnectBlocked, "192.0.2.1 rejects"},
		{"the server's own filter rejects", lab.Config{}, func(b *bench) {
			b.Server.Filter("input", "tcp dport 443 reject with icmp admin-prohibited")
		}, verdict.Refused, "own packet filter"},
		{"a router drops the port", lab.Config{}, filter(0, "forward", "tcp dport 443 drop"), verdict.ConnectBlocked, "answers is hop 1"},
		{"a router drops all", lab.Config{Routers: 3}, filter(1, "forward", "drop"), verdict.PathDown, "answers is hop 2"},
		{"this machine drops", lab.Config{}, func(b *bench) { b.Client.Filter("output", "tcp dport 443 drop") }, verdict.LocalDrop, ""},
		{"this machine rejects", lab.Config{}, func(b *bench) { b.Client.Filter("output", "tcp dport 443 reject with tcp reset") }, verdict.LocalDrop, ""},
		{"no route", lab.Config{}, func(b *bench) { b.Client.Net("ip", "route", "del", "default") }, verdict.PathDown, "no route"},
	})
}

func signIn(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	_, _ = io.WriteString(w, "<html>Please sign in</html>")
}

// resetByName serves TLS, and aborts each connection whose hello bears a name.
func resetByName(b *bench) {
	config := &tls.Config{Certificates: []tls.Certificate{b.CA.Issue().Certificate}}
	config.GetConfigForClient = func(h *tls.ClientHelloInfo) (*tls.Config, error) {
		if h.ServerName != "" {
			_ = h.Conn.(*net.TCPConn).SetLinger(0)
			h.Conn.Close()
		}
		return nil, nil
	}
	l := tls.NewListener(b.Server.Listen(":443"), config)
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			go func() { _, _ = io.Copy(io.Discard, conn); conn.Close() }()
		}
	}()
}

func TestFaultsOnAConnection(t *testing.T) {
	play(t, []scenario{
		{"a black hole on the way out", lab.Config{}, narrow(upwards, 1333), verdict.MTUBlackHole, "passes has 1333 bytes"},
		{"a black hole on the way back", lab.Config{IPv6: true}, narrow(downwards, 1400), verdict.MTUBlackHole, "passes has 1400 bytes"},
		// The payload starts 32 bytes in: a handshake record, then its length.
		{"large hellos are dropped", lab.Config{}, filter(0, "forward", "tcp dport 443 @th,256,8 0x16 @th,280,16 > 1200 drop"), verdict.HelloBlocked, "post-quantum"},
		{"the name draws a reset", lab.Config{}, resetByName, verdict.HelloBlocked, "without the name"},
		{"a router resets every hello", lab.Config{}, filter(1, "forward", "tcp dport 443 @th,256,8 0x16 reject with tcp reset"), verdict.HelloBlocked, "nearer than the server"},
		{"the server resets every hello", lab.Config{}, func(b *bench) {
			b.serve()
			b.Server.Filter("input", "tcp dport 443 @th,256,8 0x16 reject with tcp reset")
		}, verdict.Reset, "draws a reset"},
		{"the path is dead behind the router's proxy", lab.Config{}, func(b *bench) {
			filter(1, "forward", "drop")(b)
			b.Routers[0].TransparentProxy(1080)
		}, verdict.PathDown, "no router in between"},
		{"the path is dead behind a forwarder on this machine", lab.Config{}, func(b *bench) {
			filter(1, "forward", "reject with icmpx no-route")(b)
			b.Client.Socat(443)
			b.Client.Cover("/etc/hosts", lab.HostsFile(netip.MustParseAddr("127.0.0.1")))
		}, verdict.PathDown, "the program at 127.0.0.1:443"},
		{"a filter cuts long uploads", lab.Config{}, filter(0, "forward", "tcp dport 443 ct original bytes > 100000 drop"), verdict.VolumeLimit, "each died within"},
		{"a private CA", lab.Config{}, func(b *bench) {
			b.Server.Serve(http.HandlerFunc(keyless), lab.Web{Cert: new(b.NewCA("Corp Inspector").Issue())})
		}, verdict.Interception, "Corp Inspector"},
		{"a portal with its own certificate", lab.Config{}, func(b *bench) {
			b.Routers[0].Serve(http.HandlerFunc(signIn), lab.Web{Cert: new(b.NewCA("Hotel").Issue("login.hotel.example"))})
			b.Routers[0].Nft("table ip nat { chain in { type nat hook prerouting priority -100; tcp dport 443 redirect; }; }")
		}, verdict.CaptivePortal, "login.hotel.example"},
		{"a relay with a certificate for another name", lab.Config{}, func(b *bench) {
			b.Server.Serve(http.HandlerFunc(keyless), lab.Web{Cert: new(b.CA.Issue("other.example"))})
			b.url = "https://relay.example"
		}, verdict.CaptivePortal, "ask the relay's operator"},
		{"plain HTTP at a relay's port", lab.Config{}, func(b *bench) {
			b.Server.Serve(http.HandlerFunc(keyless), lab.Web{Plain: true, Addr: ":443"})
			b.url = "https://relay.example"
		}, verdict.WrongScheme, "http://relay.example:443"},
		{"a portal in plain HTTP", lab.Config{}, func(b *bench) {
			b.Server.Serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				_, _ = io.Copy(io.Discard, r.Body)
				http.Redirect(w, r, "http://login.hotel.example/", http.StatusFound)
			}), lab.Web{Plain: true, Addr: ":80"})
			b.url = "http://relay.example"
		}, verdict.CaptivePortal, "login.hotel.example"},
		{"a silent server", lab.Config{}, func(b *bench) {
			b.Server.Serve(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }), lab.Web{})
		}, verdict.Silent, "acknowledged"},
		{"a relay with no backend", lab.Config{}, func(b *bench) {
			b.Server.Serve(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) }), lab.Web{})
		}, verdict.ErrorStatus, "502"},
		{"a limit on size", lab.Config{}, func(b *bench) {
			b.Server.Serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if n, _ := io.Copy(io.Discard, r.Body); n > uploadSize/2 {
					w.WriteHeader(http.StatusRequestEntityTooLarge)
				}
			}), lab.Web{Plain: true, Addr: ":80"})
			b.url = "http://relay.example"
		}, verdict.SizeLimit, "client_max_body_size"},
		{"a tiny queue", lab.Config{}, func(b *bench) {
			b.serve()
			b.Routers[0].Net("tc", "qdisc", "add", "dev", "eth0", "root", "tbf", "rate", "2mbit", "burst", "3000", "limit", "3000")
		}, verdict.Loss, "sent again"},
		{"a router forgets", lab.Config{}, func(b *bench) {
			filter(0, "forward", "ct state invalid drop")(b)
			b.Routers[0].Sysctl("netfilter/nf_conntrack_tcp_loose=0", "netfilter/nf_conntrack_tcp_timeout_established=2")
			b.flags = []string{"--idle=4s"}
		}, verdict.FlowDropped, "survived"},
		{"a balancer's timer", lab.Config{}, func(b *bench) {
			b.Server.Serve(http.HandlerFunc(keyless), lab.Web{Addr: "127.0.0.1:8443"})
			b.Server.HAProxy(443, "mode tcp\nbind :443\ntimeout client 2s\ntimeout server 2s\nserver api 127.0.0.1:8443")
			b.flags, b.url = []string{"--idle=4s"}, "https://relay.example"
		}, verdict.IdleTimeout, "is cut after 2"},
	})
}

// tinyproxy runs on the client, which keeps no route to the API for itself.
func tinyproxy(url string, config ...string) func(*bench) {
	return func(b *bench) {
		b.serve()
		b.Client.Filter("output", fmt.Sprintf("meta skuid %d oif eth0 drop", lab.UserID))
		b.Client.Tinyproxy(8888, strings.Join(config, "\n"))
		b.env = []string{"HTTPS_PROXY=" + url}
	}
}

func socks(url string) func(*bench) {
	return func(b *bench) {
		b.serve()
		b.Routers[0].SOCKS(1080, "-u", "me", "-P", "hunter2")
		b.env = []string{"HTTPS_PROXY=" + url}
	}
}

func TestProxies(t *testing.T) {
	const local = "http://me:hunter2@127.0.0.1:8888"
	play(t, []scenario{
		{"a healthy proxy", lab.Config{}, tinyproxy(local, "BasicAuth me hunter2"), nil, "opens a tunnel"},
		{"SOCKS, which Claude Code lacks", lab.Config{}, socks("socks5h://me:hunter2@192.0.2.1"), verdict.ProxyProtocol, "does not speak SOCKS"},
		{"a dead port", lab.Config{}, func(b *bench) { b.env = []string{"https_proxy=" + local} }, verdict.ProxyUnreachable, "https_proxy in the shell"},
		{"a wrong password", lab.Config{}, tinyproxy("127.0.0.1:8888", "BasicAuth me other"), verdict.ProxyRefused, "407"},
		{"a forbidden port", lab.Config{}, tinyproxy(local, "ConnectPort 563"), verdict.ProxyRefused, "403"},
		{"the wrong protocol", lab.Config{}, socks("http://192.0.2.1:1080"), verdict.ProxyProtocol, "speaks SOCKS"},
		{"a proxy that accepts and no more", lab.Config{}, func(b *bench) {
			b.Client.Listen("127.0.0.1:8888")
			b.env = []string{"HTTPS_PROXY=" + local}
		}, verdict.Frozen, "no answer"},
		{"a proxy with no way out", lab.Config{}, func(b *bench) {
			tinyproxy(local)(b)
			b.Routers[0].Filter("forward", "drop")
		}, verdict.OuterLeg, "no answer"},
		{"a proxy's timer", lab.Config{}, func(b *bench) {
			tinyproxy(local, "Timeout 2")(b)
			b.flags = []string{"--idle=5s"}
		}, verdict.IdleTimeout, "is cut after"},
	})
}

func TestSettings(t *testing.T) {
	loopback := func(b *bench, addr string) {
		b.Client.Serve(http.HandlerFunc(keyless), lab.Web{Plain: true, Addr: addr + ":3456"})
		b.url, b.env = "http://127.0.0.1:3456", []string{"ANTHROPIC_BASE_URL=http://127.0.0.1:3456"}
	}
	proxyOnRouter := func(b *bench, more ...string) {
		b.Routers[0].Tinyproxy(8888, "")
		b.env = append([]string{"HTTPS_PROXY=http://192.0.2.1:8888"}, more...)
	}
	issuedAt := func(at time.Time) func(*bench) {
		return func(b *bench) { b.Server.Serve(http.HandlerFunc(keyless), lab.Web{Cert: new(b.CA.IssueAt(at))}) }
	}
	limit := func(size string) func(*bench) {
		return func(b *bench) {
			b.Server.Serve(http.HandlerFunc(keyless), lab.Web{Plain: true, Addr: "127.0.0.1:8080"})
			b.Server.NginxFront("127.0.0.1:8080", lab.Web{Cert: new(b.CA.Issue())}, "client_max_body_size "+size+";")
			b.url = "https://relay.example"
		}
	}
	play(t, []scenario{
		{"an exempt host that needs the proxy", lab.Config{}, func(b *bench) {
			filter(0, "forward", "tcp dport 443 drop")(b)
			proxyOnRouter(b, "NO_PROXY=.anthropic.com")
		}, verdict.ProxyBypassed, "NO_PROXY exempts"},
		{"a SOCKS proxy that is passed over", lab.Config{}, func(b *bench) {
			filter(0, "forward", "tcp dport 443 reject")(b)
			b.Routers[0].SOCKS(1080)
			b.env = []string{"ALL_PROXY=socks5://192.0.2.1:1080"}
		}, verdict.ProxyBypassed, "does not speak SOCKS"},
		{"loopback goes to the proxy", lab.Config{}, func(b *bench) { loopback(b, "127.0.0.1"); proxyOnRouter(b) }, verdict.LoopbackProxied, "NO_PROXY=localhost"},
		{"loopback is exempt", lab.Config{}, func(b *bench) { loopback(b, "127.0.0.1"); proxyOnRouter(b, "NO_PROXY=127.0.0.1") }, nil, "on this machine"},
		{"the other loopback address", lab.Config{}, func(b *bench) { loopback(b, "[::1]") }, verdict.WrongFamily, "[::1]:3456"},
		{"plain HTTP to a TLS port", lab.Config{}, func(b *bench) { limit("32m")(b); b.url = "http://relay.example:443" }, verdict.WrongScheme, "https://relay.example:443"},
		{"an expired certificate", lab.Config{}, issuedAt(time.Now().AddDate(0, -2, 0)), verdict.CertificateExpired, "has expired"},
		{"a clock that is behind", lab.Config{}, issuedAt(time.Now().AddDate(0, 1, 0)), verdict.WrongClock, "not valid yet"},
		{"nginx's default limit", lab.Config{}, limit("1m"), verdict.SizeLimit, "client_max_body_size"},
		{"a limit that conversations stay under", lab.Config{}, limit("32m"), nil, "not refused"},
		{"a dead first resolver", lab.Config{}, func(b *bench) {
			b.serve()
			b.Routers[1].Filter("input", "udp dport 53 drop")
			b.Routers[0].Service(53, "dnsmasq", "-d", "-C", "/dev/null", "--no-resolv", "--no-hosts", "--local=/#/", "--host-record="+lab.APIHost+","+b.Server.IP4.String())
			b.Client.Cover("/etc/hosts", lab.HostsFile())
			b.Client.Cover("/etc/resolv.conf", fmt.Sprintf("nameserver %s\nnameserver %s\noptions timeout:1\n", b.Routers[0].Gateway4, b.Client.Gateway4))
		}, verdict.SlowDNS, "did not answer"},
	})
}

func vpn(rules ...string) func(*bench) {
	return func(b *bench) {
		b.serve()
		b.NewVPN().Connect()
		b.Routers[0].Filter("forward", rules...)
	}
}

func tunProxy(b *bench) {
	b.serve()
	b.Client.TUNProxy("")
	b.Client.Cover("/etc/hosts", lab.HostsFile(netip.MustParseAddr("198.18.0.7")))
}

func TestTunnels(t *testing.T) {
	play(t, []scenario{
		{"a healthy VPN", lab.Config{}, vpn(), nil, "the tunnel wg0"},
		{"a VPN whose packets are dropped", lab.Config{}, vpn("meta l4proto udp drop"), verdict.TunnelDown, "wg0"},
		{"a dead VPN that carries the DNS", lab.Config{}, func(b *bench) {
			vpn("meta l4proto udp drop")(b)
			withResolver(b, b.Server.IP4)
		}, verdict.TunnelDown, "wg0"},
		{"a VPN whose large packets are dropped", lab.Config{}, vpn("udp length > 1300 drop"), verdict.VPNMTUBlackHole, "ip link set wg0 mtu 12"},
		{"a healthy TUN proxy", lab.Config{}, tunProxy, nil, "ends TCP itself"},
		{"a TUN proxy with no way out", lab.Config{}, func(b *bench) {
			tunProxy(b)
			b.Routers[0].Filter("forward", "drop")
		}, verdict.OuterLeg, "accepts each connection"},
	})
}

func TestAWatchWithoutRootMakesTheSameTests(t *testing.T) {
	rootless := func(setUp func(*bench)) func(*bench) {
		return func(b *bench) {
			b.rootless = true
			setUp(b)
		}
	}
	play(t, []scenario{
		{"a filtered port", lab.Config{}, rootless(filter(1, "forward", "tcp dport 443 drop")), verdict.ConnectBlocked, "answers is hop 2"},
		{"a black hole", lab.Config{}, rootless(narrow(upwards, 1400)), verdict.MTUBlackHole, "1400 bytes"},
	})
}
