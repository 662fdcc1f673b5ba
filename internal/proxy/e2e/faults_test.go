//go:build lab

package e2e

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"time"

	"streamwatch/internal/lab"
	"streamwatch/internal/lab/api"
	"streamwatch/internal/lab/tun"
	"streamwatch/retrycore"
)

// pathFault is one row of the table of faults of the path.
type pathFault struct {
	name    string
	network lab.Config
	// make sets the fault up before the client starts, and answer changes the answer to attempt n.
	make   func(*trial)
	answer func(x *trial, n int, r *api.Request, step *api.Step)
	flags  []string

	// remedy must be reported, and requests reach the upstream, through the proxy.
	remedy   retrycore.Remedy
	requests int
	// shows is in the client's error, if the turn cannot be saved.
	shows string
	// target is the most time that may be lost. It is asserted only with -targets.
	target time.Duration
	// lasts is how long the fault does, if it ends.
	lasts time.Duration
	// untilEnd counts the time to the turn's end, as requests reach the upstream in vain.
	untilEnd bool
	quick    bool
}

// trial is one turn under a pathFault.
type trial struct {
	*turn
	env []string
	// onStart is called when the client begins its turn.
	onStart func()

	clock sync.Mutex
	// onset is the start of the client, unless the fault has set it since.
	onset time.Time
}

func (x *trial) mark() {
	x.clock.Lock()
	defer x.clock.Unlock()
	x.onset = time.Now()
}

// goesOn says that the latest answer is sent whole in spite of its fault.
func (x *trial) goesOn() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.complete = true
}

func (x *trial) lastRouter() *lab.Host { return x.Routers[len(x.Routers)-1] }

func (x *trial) dropFlow(r *api.Request) {
	x.lastRouter().Filter("forward", fmt.Sprintf("tcp sport %d drop", r.Remote.Port()), fmt.Sprintf("tcp dport %d drop", r.Remote.Port()))
	x.mark()
}

func dropAt(stage api.Stage, before ...api.Fault) func(*trial, int, *api.Request, *api.Step) {
	return func(x *trial, n int, r *api.Request, step *api.Step) {
		if n == 0 {
			step.At, step.Fault = stage, api.Then(settle, api.Then(before...), api.Call(func() { x.dropFlow(r) }))
		}
	}
}

func remoteProxy(rules string) func(*trial) {
	return func(x *trial) {
		box := x.Attach("box", x.Routers[0])
		box.Tinyproxy(3128, rules)
		x.env = append(x.env, "HTTPS_PROXY=http://"+box.Addr(3128))
	}
}

// narrow gives a router's route a small MTU, and keeps the router from saying so.
func narrow(router *lab.Host, to string, via netip.Addr, mtu int) {
	router.Filter("output", "icmp type destination-unreachable drop")
	router.Net("ip", "route", "replace", to, "via", via.String(), "mtu", "lock", fmt.Sprint(mtu))
}

func blackHole(mtu int) func(*trial) {
	return func(x *trial) { narrow(x.Routers[0], "default", x.Routers[0].Gateway4, mtu) }
}

// badAddress gives the API's name a first address, whose packets meet a rule.
func badAddress(rule string) func(*trial) {
	return func(x *trial) {
		good := x.Server.IP4.Next()
		x.Server.AddAddr("eth0", netip.PrefixFrom(good, 24))
		x.Client.Cover("/etc/hosts", lab.HostsFile(x.Server.IP4, good))
		x.lastRouter().Filter("forward", fmt.Sprintf("ip daddr %v %s", x.Server.IP4, rule))
	}
}

// resetLargeHellos resets each connection whose hello does not fit in one segment.
func resetLargeHellos(x *trial) {
	x.Tap(func(packet []byte, reply func([]byte)) []byte {
		const header, handshake = 5, 22
		s := tun.Parse(packet)
		if s == nil || s.To.Port() != 443 || len(s.Payload) <= header || s.Payload[0] != handshake || s.Payload[1] != 3 ||
			header+int(binary.BigEndian.Uint16(s.Payload[3:])) <= len(s.Payload) {
			return packet
		}
		reply(s.Reset().Packet())
		return nil
	})
}

// cutOff takes the network away, and returns what brings it back after a while.
func (x *trial) cutOff(rule string, lasts time.Duration) (count func()) {
	x.lastRouter().Filter("forward", rule)
	return func() {
		end := time.AfterFunc(lasts, func() { x.lastRouter().Unfilter(); x.mark() })
		x.Cleanup(func() { end.Stop() })
	}
}

func outage(name, rule string, lasts time.Duration) pathFault {
	return pathFault{
		name: name, lasts: lasts, remedy: retrycore.AwaitNetwork, requests: 1, target: 2 * time.Second,
		make: func(x *trial) { x.onStart = x.cutOff(rule, lasts) },
	}
}

// outageInAnswer has the answer go on when the server's retransmission timer says so, which takes up to two minutes.
func outageInAnswer(name string, lasts time.Duration) pathFault {
	return pathFault{
		name: name, lasts: lasts, requests: 1, target: 135 * time.Second,
		answer: func(x *trial, n int, _ *api.Request, step *api.Step) {
			if n == 0 {
				step.At, step.Fault = api.MidText, api.Then(settle, api.Call(func() { x.cutOff("drop", lasts)(); x.goesOn() }))
			}
		},
	}
}

// sleep stops every process of the client's machine and takes its network away. The network
// returns a moment after the processes, as Wi-Fi does, and wake says what has become of the connections.
func (x *trial) sleep(wake func()) {
	const reconnects = 3 * time.Second
	x.Client.Frozen(func() {
		x.Routers[0].Filter("forward", "drop")
		time.Sleep(asleep)
	})
	time.Sleep(reconnects)
	wake()
	x.Routers[0].Unfilter()
	x.mark()
}

// sleepAt has the machine sleep at a stage of the first answer. Then its connection's packets meet a rule.
func sleepAt(stage api.Stage, rule string) func(*trial, int, *api.Request, *api.Step) {
	return func(x *trial, n int, r *api.Request, step *api.Step) {
		if n == 0 {
			step.At, step.Fault = stage, api.Then(settle, api.Call(func() { x.sleep(x.forgets(r, rule)) }))
		}
	}
}

func (x *trial) forgets(r *api.Request, rule string) func() {
	return func() {
		x.lastRouter().Filter("forward", fmt.Sprintf("tcp sport %d %s", r.Remote.Port(), rule), fmt.Sprintf("tcp dport %d drop", r.Remote.Port()))
	}
}

// limitVolume drops all of a connection that has carried 16 kB in one of conntrack's directions.
func limitVolume(direction string) func(*trial) {
	return func(x *trial) {
		x.Routers[0].Filter("forward", fmt.Sprintf("meta l4proto tcp ct %s bytes > 16000 drop", direction))
	}
}

func longText(sentences int) func(*trial, int, *api.Request, *api.Step) {
	return func(_ *trial, _ int, _ *api.Request, step *api.Step) {
		step.Blocks[1], step.Pace = api.Text(strings.Repeat(firstText, sentences)), 2*time.Millisecond
	}
}

func (f pathFault) with(change func(*pathFault)) pathFault {
	change(&f)
	return f
}

// behindNginx puts a relay with these directives before the scripted API.
func behindNginx(directives string) func(*trial) {
	return func(x *trial) {
		x.Server.Serve(x.server, lab.Web{Addr: ":8080", Plain: true})
		x.Server.Nginx(8443, fmt.Sprintf("listen 8443 ssl http2; ssl_certificate %s; ssl_certificate_key %[1]s; location / { proxy_pass http://127.0.0.1:8080; %s }",
			x.CA.Issue().File, directives))
		x.env = append(x.env, "ANTHROPIC_BASE_URL=https://"+lab.RelayHost+":8443")
	}
}

func plainRelay(scheme string) func(*trial) {
	return func(x *trial) {
		x.Server.Serve(x.server, lab.Web{Addr: ":8080", Plain: true})
		x.env = append(x.env, "ANTHROPIC_BASE_URL="+scheme+"://"+lab.RelayHost+":8080")
	}
}

const (
	deadTarget, beyondTarget = 4 * time.Second, 8 * time.Second
	mendTarget, failTarget   = 20 * time.Second, 5 * time.Second
	asleep                   = 40 * time.Second
	volumeVerdict            = "freezes each connection after a fixed amount of data"
	unreachable              = "reject with icmp net-unreachable"
)

var tapped = lab.Config{Delay: 100 * time.Microsecond}

var pathFaults = []pathFault{
	{name: "None", requests: 1, target: mendTarget},
	{name: "Dead connection", answer: dropAt(api.MidText), remedy: retrycore.NewConnection, requests: 2, target: deadTarget},
	{name: "Dead after 20 s of thinking", answer: dropAt(api.MidThinking, api.Pause(20*time.Second)), remedy: retrycore.NewConnection, requests: 2, target: deadTarget},
	{name: "Dead before the reply", answer: dropAt(api.Nothing), remedy: retrycore.NewConnection, requests: 2, target: deadTarget},
	{
		name: "Dead beyond a remote proxy", make: remoteProxy(""), answer: dropAt(api.MidText),
		remedy: retrycore.NewConnection, requests: 2, target: beyondTarget,
	},
	{
		name: "Dead beyond a remote proxy after 20 s of thinking", make: remoteProxy(""), answer: dropAt(api.MidThinking, api.Pause(20*time.Second)),
		remedy: retrycore.NewConnection, requests: 2, target: beyondTarget,
	},
	{
		name: "Dead beyond a remote proxy before the reply", make: remoteProxy(""), answer: dropAt(api.Nothing),
		remedy: retrycore.NewConnection, requests: 2, target: beyondTarget,
	},
	{
		name: "Dead beyond a transparent proxy", make: func(x *trial) { x.Routers[0].TransparentProxy(1080) }, answer: dropAt(api.MidText),
		remedy: retrycore.NewConnection, requests: 2, target: beyondTarget,
	},
	{
		name: "Dead beyond SOCKS", answer: dropAt(api.MidText), remedy: retrycore.NewConnection, requests: 2, target: beyondTarget,
		// Claude Code speaks no SOCKS, so a local HTTP proxy leads there.
		make: func(x *trial) {
			box := x.Attach("box", x.Routers[0])
			box.SOCKS(1080)
			x.Client.Tinyproxy(3128, "Upstream socks5 "+box.Addr(1080))
			x.env = append(x.env, "HTTPS_PROXY=http://127.0.0.1:3128")
		},
	},
	{
		name: "Dead beyond a container's stack", make: func(x *trial) { x.Client = x.Client.Container() }, answer: dropAt(api.MidText),
		remedy: retrycore.NewConnection, requests: 2, target: beyondTarget,
	},
	{name: "MTU black hole at 1280", make: blackHole(1280), remedy: retrycore.SmallSegments, requests: 1, target: mendTarget, quick: true},
	{name: "MTU black hole at 900", make: blackHole(900), remedy: retrycore.SmallSegments, requests: 1, target: mendTarget},
	{
		name: "MTU black hole without TLS", make: func(x *trial) { plainRelay("http")(x); blackHole(1280)(x) },
		remedy: retrycore.SmallSegments, requests: 1, target: mendTarget,
	},
	{
		name: "MTU black hole that opens in an answer", remedy: retrycore.SmallSegments, requests: 2, target: mendTarget,
		answer: func(x *trial, n int, r *api.Request, step *api.Step) {
			if n == 0 {
				step.At, step.Fault = api.MidText, api.Then(settle, func(e *api.Exchange) {
					narrow(x.lastRouter(), r.Remote.Addr().String(), x.Routers[0].IP4, 1280)
					x.mark()
					e.Write(fmt.Sprintf(": %3000s\n\n", ""))
				})
			}
		},
	},
	{name: "One address is dark", make: badAddress("drop"), remedy: retrycore.OtherAddress, requests: 1, target: mendTarget},
	{name: "One address hangs", make: badAddress("ip length > 100 drop"), remedy: retrycore.OtherAddress, requests: 1, target: mendTarget},
	{
		name: "One address resets", make: badAddress("ip length > 100 reject with tcp reset"),
		remedy: retrycore.OtherAddress, requests: 1, target: mendTarget, quick: true,
	},
	{
		name: "IPv6 hangs", remedy: retrycore.OtherAddress, requests: 1, target: mendTarget,
		make: func(x *trial) {
			x.Client.Cover("/etc/hosts", lab.HostsFile(x.Server.IP6, x.Server.IP4))
			x.lastRouter().Filter("forward", "ip6 length > 100 drop")
		},
	},
	{
		name: "A large hello is reset, `--small-hello`", network: tapped, make: resetLargeHellos, flags: []string{"--small-hello"},
		remedy: retrycore.SmallHello, requests: 1, target: mendTarget,
	},
	{name: "A large hello is reset, no flag", network: tapped, make: resetLargeHellos, shows: "--small-hello", target: failTarget},
	{
		name: "An idle connection is forgotten", remedy: retrycore.ShortIdle, requests: 1, target: deadTarget,
		answer: func(x *trial, _ int, r *api.Request, step *api.Step) {
			const tool = 4 * time.Second
			step.Blocks[2] = api.Bash(fmt.Sprintf("sleep %v; echo ran >> %s", tool.Seconds(), x.marks))
			drop, ran := time.AfterFunc(tool/2, func() { x.dropFlow(r) }), time.AfterFunc(tool, x.mark)
			x.Cleanup(func() { drop.Stop(); ran.Stop() })
		},
	},
	outage("No route for 5 s, `--retries 0`", unreachable, 5*time.Second).with(func(f *pathFault) { f.flags = []string{"--retries=0"} }),
	outage("No route for 4 min", unreachable, 4*time.Minute),
	outage("Outage of 160 s", "drop", 160*time.Second),
	outage("Outage of 10 min", "drop", 10*time.Minute),
	outage("Outage of 160 s beyond a remote proxy", "drop", 160*time.Second).with(func(f *pathFault) {
		cut := f.make
		f.make = func(x *trial) { remoteProxy("")(x); cut(x) }
	}),
	{
		name: "Outage of 30 s that begins in a tool, HTTP/1.1", make: plainRelay("http"), lasts: 30 * time.Second, requests: 1, target: 2 * time.Second,
		answer: func(x *trial, _ int, _ *api.Request, step *api.Step) {
			step.Blocks[2] = api.Bash("sleep 4; echo ran >> " + x.marks)
			begin := time.AfterFunc(2*time.Second, func() { x.cutOff("drop", 30*time.Second)() })
			x.Cleanup(func() { begin.Stop() })
		},
	},
	outage("Outage of 30 s, the resolver too", "drop", 30*time.Second).with(func(f *pathFault) {
		cut := f.make
		f.make = func(x *trial) {
			x.Server.Service(53, "dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--local=/#/",
				fmt.Sprintf("--host-record=%s,%v", lab.APIHost, x.Server.IP4))
			x.Client.Cover("/etc/hosts", lab.HostsFile())
			x.Client.Cover("/etc/resolv.conf", fmt.Sprintln("nameserver", x.Server.IP4))
			cut(x)
		}
	}),
	outageInAnswer("Outage of 160 s in an answer", 160*time.Second),
	outageInAnswer("Outage of 10 min in an answer", 10*time.Minute),
	{
		name: "Asleep in an answer, and the connection is forgotten", answer: sleepAt(api.MidText, "drop"), lasts: asleep, quick: true,
		remedy: retrycore.NewConnection, requests: 2, target: deadTarget,
	},
	{name: "Asleep in an answer, and the connection is reset", answer: sleepAt(api.MidText, "reject with tcp reset"), lasts: asleep, requests: 2, target: deadTarget},
	{
		name: "Asleep before the reply", answer: sleepAt(api.Nothing, "drop"), lasts: asleep,
		remedy: retrycore.NewConnection, requests: 2, target: deadTarget,
	},
	{
		name: "Asleep in a tool", lasts: asleep, requests: 1, target: 2 * time.Second,
		answer: func(x *trial, _ int, r *api.Request, step *api.Step) {
			step.Blocks[2] = api.Bash("sleep 4; echo ran >> " + x.marks)
			begin := time.AfterFunc(2*time.Second, func() { x.sleep(x.forgets(r, "drop")) })
			x.Cleanup(func() { begin.Stop() })
		},
	},
	{name: "A firewall's limit on what is sent", make: limitVolume("original"), shows: volumeVerdict, target: failTarget, quick: true},
	{
		name: "A firewall's limit on what is sent to one address", make: badAddress("ct original bytes > 16000 drop"),
		remedy: retrycore.OtherAddress, requests: 1, target: mendTarget, quick: true,
	},
	{
		name: "A firewall's limit on what is received", make: limitVolume("reply"), answer: longText(400),
		requests: 3, shows: volumeVerdict, target: failTarget, quick: true,
	},
	{
		name: "A firewall's limit on what is received, from the last resend", make: limitVolume("reply"),
		requests: 3, shows: volumeVerdict, target: failTarget,
		answer: func(x *trial, n int, r *api.Request, step *api.Step) {
			longText(400)(x, n, r, step)
			x.mark()
		},
	},
	{name: "A firewall's limit that a whole answer passes", make: limitVolume("reply"), answer: longText(100), requests: 3, target: mendTarget, untilEnd: true},
	{name: "A gateway's size limit", make: behindNginx("client_max_body_size 8k;"), shows: "refuses requests above a fixed size", target: failTarget},
	{name: "TLS to a plain port", make: plainRelay("https"), shows: "wrong scheme", target: failTarget, quick: true},
	{name: "A proxy that wants a password", make: remoteProxy("BasicAuth user made-up"), shows: "refused to connect", target: failTarget},
	{
		name: "A gateway's limit of 5 s", requests: 2, shows: "ends every answer after a fixed time", target: failTarget,
		answer: func(x *trial, _ int, _ *api.Request, step *api.Step) {
			step.At, step.Fault = api.MidText, api.Then(api.Pings(time.Second, 5), api.Call(x.mark), api.FIN)
		},
	},
}
