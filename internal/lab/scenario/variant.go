package scenario

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"streamwatch/internal/lab/api"
)

// Variant is everything about a run that should not change its verdict. The zero
// Variant is curl on HTTP/1.1, TLS 1.3 and IPv4, straight through two routers.
type Variant struct {
	Client             Client
	HTTP2, TLS12, IPv6 bool
	// Format is the API's, which only an SDK can choose.
	Format api.FormatName
	// Lifelike gives events the provider's own sizes and shapes, as an SDK always gets them.
	Lifelike bool
	Encoding api.Encoding
	Head     api.Head
	// At is the moment of the fault.
	At api.Stage
	// Merged makes the server write the response's end together with its last events.
	Merged bool
	Front  Front
	Via    Via
	NAT    bool
	// Routers is the length of the path, and Hop the router that makes a fault, counted from 0.
	Routers, Hop int
	Delay        time.Duration
	// Loss is how many in a hundred packets are dropped, each way.
	Loss int
	// ECMP sends half of all flows along a longer path.
	ECMP bool
}

// Client is the program that calls the API.
type Client string

// The clients.
const (
	Curl      Client = ""
	Node      Client = "node"
	Go        Client = "go"
	Claude    Client = "claude"
	PythonSDK Client = "python-sdk"
	NodeSDK   Client = "node-sdk"
)

func (c Client) sdk() bool { return c == PythonSDK || c == NodeSDK }

// Front is the software that ends TLS at the far end, if the scripted API does not.
type Front string

// The fronts.
const (
	Nginx     Front = "nginx"
	HAProxy   Front = "haproxy"
	NodeFront Front = "node-server"
)

// Via is an intermediary that works.
type Via string

// The intermediaries. The VPNs, RemoteProxy, RouterProxy and Slirp are not on the client's own host.
const (
	VPN         Via = "wireguard"
	Connect     Via = "tinyproxy"
	SOCKS       Via = "socks"
	Shadowsocks Via = "shadowsocks"
	TUN         Via = "tun"
	TUNTunnel   Via = "tun-shadowsocks"
	Gateway     Via = "gateway"
	RemoteProxy Via = "remote-proxy"
	RouterProxy Via = "router-proxy"
	V2Ray       Via = "v2ray"
	V2RayMux    Via = "v2ray-mux"
	SSH         Via = "ssh"
	SSHForward  Via = "ssh-forward"
	OpenVPN     Via = "openvpn"
	Slirp       Via = "slirp4netns"
	Socat       Via = "socat"
	Mitmproxy   Via = "mitmproxy"
)

// Trait is a set of a Variant's fields.
type Trait uint

// The traits.
const (
	TheClient Trait = 1 << iota
	TheProtocol
	TheFamily
	TheMoment
	TheNAT
	ThePath // Routers, Hop, Delay and ECMP
	TheLoss
	TheStyle // Format, Lifelike and Encoding, which decide how many bytes and events an answer has
	// NoSDK keeps to the clients whose timeout limits the whole attempt, and whose pool never expires.
	NoSDK
	// Everything keeps a scenario out of the generator.
	Everything = ^Trait(0)
)

func (v Variant) String() string {
	words := []string{cmp.Or(string(v.Client), "curl")}
	add := func(applies bool, word string) {
		if applies {
			words = append(words, word)
		}
	}
	add(v.Format != "", string(v.Format))
	add(v.Lifelike, "lifelike")
	add(v.Encoding != "", string(v.Encoding))
	add(v.Head != "", string(v.Head))
	add(v.HTTP2, "h2")
	add(v.TLS12, "tls12")
	add(v.IPv6, "ipv6")
	add(v.At != api.Nothing, v.At.String())
	add(v.Merged, "merged")
	add(v.Front != "", string(v.Front))
	add(v.Via != "", string(v.Via))
	add(v.NAT, "nat")
	add(v.Routers != 0, fmt.Sprint(v.Routers, "routers"))
	add(v.Hop != 0, fmt.Sprint("hop", v.Hop+1))
	add(v.Delay != 0, v.Delay.String())
	add(v.Loss != 0, fmt.Sprint("loss", v.Loss))
	add(v.ECMP, "ecmp")
	return strings.Join(words, ",")
}

// Lists that many scenarios share.
var (
	// anyStream has each client, protocol and family, before the headers and mid-stream.
	anyStream = []Variant{
		{},
		{At: api.MidText},
		{At: api.MidText, Client: Node, TLS12: true, IPv6: true, Hop: 1},
		{At: api.MidThinking, Client: Go, HTTP2: true},
		{Client: Go, HTTP2: true, TLS12: true, IPv6: true},
		{At: api.MidThinking, Client: Claude},
	}
	midStream  = []Variant{{At: api.MidText}, {At: api.MidThinking, Client: Go, HTTP2: true, IPv6: true}}
	anyClient  = []Variant{{}, {Client: Go, HTTP2: true, IPv6: true}}
	onlyClaude = []Variant{{Client: Claude}}

	tunnel = []Via{VPN}
	// endToEnd leave a TCP connection from the client's host to the server itself.
	endToEnd = []Via{VPN, VPN, Connect, SOCKS, TUN, Gateway}
	anything = append([]Via{Shadowsocks, TUNTunnel, RemoteProxy}, endToEnd...)
)
