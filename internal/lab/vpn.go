package lab

import (
	"context"
	"crypto/ecdh"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"syscall"
	"time"
)

// VPNPort is the UDP port of a VPN server.
const VPNPort = 51820

// VPN is a WireGuard server that hides its client behind its own address.
type VPN struct {
	Exit *Host

	lab               *Lab
	serverKey, ownKey *ecdh.PrivateKey
	client            *Cmd
}

var tunnelSubnet = subnet{netip.MustParsePrefix("198.51.100.248/29"), netip.MustParsePrefix("2001:db8:f::/64")}

// NewVPN starts a server beside the last router but one. The client is not connected yet.
func (l *Lab) NewVPN() *VPN {
	v := &VPN{lab: l, Exit: l.Attach(fmt.Sprint("vpn", l.links), l.Routers[max(len(l.Routers)-2, 0)])}
	for _, key := range []**ecdh.PrivateKey{&v.serverKey, &v.ownKey} {
		var err error
		*key, err = ecdh.X25519().GenerateKey(rand.Reader)
		l.Check(err)
	}
	v.Exit.Sysctl("ipv4/ip_forward=1", "ipv6/conf/all/forwarding=1")
	v.Exit.Masquerade("")
	v.Exit.wireGuard(v.serverKey, v.ownKey, 1, fmt.Sprint("ListenPort = ", VPNPort),
		fmt.Sprintf("AllowedIPs = %s, %s", tunnelSubnet[0], tunnelSubnet[1]))
	return v
}

// Connect sends all the client's traffic through the tunnel wg0, by the rules that wg-quick sets.
func (v *VPN) Connect() {
	client := v.lab.Client
	v.client = client.wireGuard(v.ownKey, v.serverKey, 2, fmt.Sprint("FwMark = ", VPNPort),
		fmt.Sprintf("AllowedIPs = 0.0.0.0/0, ::/0\nEndpoint = %s:%d", v.Exit.IP4, VPNPort))
	v.routes("route add default dev wg0 table %[1]d\nrule add not fwmark %[1]d table %[1]d\nrule add table main suppress_prefixlength 0\n")
	// A refusal from the far end shows that the tunnel has shaken hands.
	Await(v.lab.t, "the tunnel", func() bool {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_, err := client.DialContext(ctx, "tcp", netip.AddrPortFrom(tunnelSubnet[0].Addr().Next(), 9).String())
		return errors.Is(err, syscall.ECONNREFUSED)
	})
}

// Disconnect removes the tunnel and its rules.
func (v *VPN) Disconnect() {
	v.routes("rule del table %d\nrule del table main suppress_prefixlength 0\n")
	v.lab.Client.Net("ip", "link", "del", "wg0")
	_ = v.client.Wait()
}

func (v *VPN) routes(script string) {
	for _, family := range []string{"-4", "-6"} {
		v.lab.Client.netTool(fmt.Sprintf(script, VPNPort), []string{"ip", family, "-batch", "-"})
	}
}

// wireGuard brings up wg0 with the nth address of the tunnel.
func (h *Host) wireGuard(own, peer *ecdh.PrivateKey, nth int, ownSettings, peerSettings string) *Cmd {
	daemon := h.Command("wireguard-go", "-f", "wg0").Daemon(func() bool {
		_, err := os.Stat(h.Path("/run/wireguard/wg0.sock"))
		return err == nil
	})
	encode := base64.StdEncoding.EncodeToString
	config := h.lab.File("wg0.conf", fmt.Sprintf("[Interface]\nPrivateKey = %s\n%s\n[Peer]\nPublicKey = %s\n%s\n",
		encode(own.Bytes()), ownSettings, encode(peer.PublicKey().Bytes()), peerSettings))
	if out, err := h.Command("wg", "setconf", "wg0", config).CombinedOutput(); err != nil {
		h.lab.t.Fatalf("lab: wg setconf: %v\n%s", err, out)
	}
	for _, prefix := range tunnelSubnet {
		addr := prefix.Addr()
		for range nth {
			addr = addr.Next()
		}
		h.AddAddr("wg0", netip.PrefixFrom(addr, prefix.Bits()))
	}
	h.Up("wg0")
	return daemon
}

// Masquerade hides the hosts below h behind its address. The flags are nftables', such as "random".
func (h *Host) Masquerade(flags string) {
	h.Nft(`table inet nat {
		chain out { type nat hook postrouting priority srcnat; oifname eth0 masquerade ` + flags + `; }
		chain self { type filter hook input priority -10; iifname eth0 meta l4proto tcp ct state { invalid, new } drop; }
	}`)
}

// Strict makes h drop TCP segments that fit no connection which it saw open.
func (h *Host) Strict() {
	h.Nft(`table inet strict { chain pass { type filter hook forward priority -10; ct state invalid drop; }; }`)
	h.Sysctl("netfilter/nf_conntrack_tcp_loose=0", "netfilter/nf_conntrack_tcp_be_liberal=0")
}
