package lab

import (
	"crypto/sha256"
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"strings"
)

// This file holds the middleboxes that end TCP or tunnel it.

// TunnelPort is the port of a v2ray, ssh or OpenVPN server.
const TunnelPort = 10086

func (h *Host) v2ray(port uint16, inbound, outbound string) *Cmd {
	config := h.lab.File("v2ray.json", fmt.Sprintf(`{"log": {"access": "none"}, "inbounds": [{"port": %d, %s}], "outbounds": [{%s}]}`, port, inbound, outbound))
	return h.Service(port, "v2ray", "-config", config)
}

// V2Ray runs an HTTP proxy on h's loopback whose VMess tunnel ends at exit. With mux,
// one connection of the tunnel carries all streams.
func (h *Host) V2Ray(port uint16, exit *Host, mux bool) *Cmd {
	const user = `{"id": "00000000-0000-4000-8000-000000000000"}`
	exit.v2ray(TunnelPort, `"protocol": "vmess", "settings": {"clients": [`+user+`]}`, `"protocol": "freedom"`)
	return h.v2ray(port, `"listen": "127.0.0.1", "protocol": "http"`, fmt.Sprintf(
		`"protocol": "vmess", "mux": {"enabled": %t}, "settings": {"vnext": [{"address": "%s", "port": %d, "users": [%s]}]}`, mux, exit.IP(), TunnelPort, user))
}

// TransparentProxy has v2ray on a router accept every IPv4 connection to the server's port 443, and make its own.
func (h *Host) TransparentProxy(port uint16) *Cmd {
	h.Nft(fmt.Sprintf(`table ip transparent { chain in { type nat hook prerouting priority dstnat; ip daddr %s tcp dport 443 redirect to %d; }; }`, h.lab.Server.IP4, port))
	return h.v2ray(port, `"protocol": "dokodemo-door", "settings": {"network": "tcp", "followRedirect": true}`, `"protocol": "freedom"`)
}

// SSH runs `ssh -D`, a SOCKS proxy on h's loopback, as the ordinary user. Its one connection ends at exit.
func (h *Host) SSH(port uint16, exit *Host) *Cmd {
	return h.ssh(exit, "-D", fmt.Sprint("127.0.0.1:", port)).Daemon(func() bool { return h.Listens(port) })
}

// SSHForward runs `ssh -L`, which takes port 443 of h's loopback to the server through exit.
func (h *Host) SSHForward(exit *Host) *Cmd {
	h.Sysctl("ipv4/ip_unprivileged_port_start=443")
	return h.ssh(exit, "-L", "127.0.0.1:443:"+h.lab.Server.Addr(443)).Daemon(func() bool { return h.Listens(443) })
}

func (h *Host) ssh(exit *Host, option, forward string) *Cmd {
	keygen := exit.Command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "key").AsUser()
	h.lab.Check(keygen.Run())
	key, tunnel := keygen.Dir+"/key", strconv.Itoa(TunnelPort)
	exit.Command("sshd", "-D", "-e", "-f", os.DevNull, "-p", tunnel, "-h", key, "-o", "AuthorizedKeysFile="+key+".pub", "-o", "StrictModes=no", "-o", "PidFile=none").
		AsUser().Daemon(func() bool { return exit.Listens(TunnelPort) })
	return h.Command("ssh", "-N", "-F", "none", "-i", key, "-p", tunnel, option, forward,
		"-o", "BatchMode=yes", "-o", "StrictHostKeyChecking=no", exit.IP().String()).AsUser()
}

// Socat forwards a port of h's loopback to the server's 443, in a new process for each connection.
func (h *Host) Socat(port uint16) *Cmd {
	return h.Service(port, "socat", fmt.Sprintf("TCP4-LISTEN:%d,bind=127.0.0.1,fork", port), "TCP:"+h.lab.Server.Addr(443))
}

// Mitmproxy runs an HTTP proxy that ends TLS and passes each event on at once. It returns the file of its CA.
func (h *Host) Mitmproxy(port uint16) (cmd *Cmd, ca string) {
	// It takes seconds to make an RSA key, so all labs share one.
	dir := Installed(h.lab.t, "mitmproxy", func(dir string) error {
		return h.Command("mitmdump", "--no-server", "--set", "confdir="+dir, "--rfile", os.DevNull).Run()
	})
	return h.Service(port, "mitmdump", "-q", "-p", strconv.Itoa(int(port)), "--set", "confdir="+dir, "--set", "stream_large_bodies=1",
		"--set", "block_global=false", "--set", "ssl_verify_upstream_trusted_ca="+h.lab.CA.File), dir + "/mitmproxy-ca-cert.pem"
}

// Container returns a host with no link but slirp4netns, which runs on h and is out of its sight.
func (h *Host) Container() *Host {
	inside := h.lab.newHost("container")
	inside.Gateway4, inside.Gateway6, inside.Port = h.Gateway4, h.Gateway6, h.Port
	inside.Boot()
	h.Slirp(inside.NetNS())
	return inside
}

// Slirp gives the network namespace at a path its way out through slirp4netns on h, as a rootless container has it.
func (h *Host) Slirp(netns string) *Cmd {
	namespace, err := os.Open(netns)
	h.lab.Check(err)
	defer namespace.Close()
	ready, err := os.Create(h.lab.File("ready", ""))
	h.lab.Check(err)
	defer ready.Close()
	cmd := h.Command("slirp4netns", "--configure", "--ready-fd=4", "--netns-type=path", "/proc/self/fd/3", "tap0")
	cmd.ExtraFiles = []*os.File{namespace, ready}
	return cmd.Daemon(func() bool {
		info, err := ready.Stat()
		return err == nil && info.Size() > 0
	})
}

// OpenVPN sends h's IPv4 traffic for the server through the tunnel tun0, which ends at exit.
func (h *Host) OpenVPN(exit *Host) {
	exit.Sysctl("ipv4/ip_forward=1")
	exit.Masquerade("")
	cert := h.lab.CA.Issue()
	fingerprint := strings.ReplaceAll(fmt.Sprintf("% X", sha256.Sum256(cert.Leaf.Raw)), " ", ":")
	start := func(on *Host, own, other netip.Addr, more ...string) *Output {
		return on.Command(append([]string{"openvpn", "--dev", "tun0", "--disable-dco", "--port", strconv.Itoa(TunnelPort), "--ifconfig", own.String(), other.String(),
			"--cert", cert.File, "--key", cert.File, "--peer-fingerprint", fingerprint}, more...)...).Background()
	}
	far := tunnelSubnet[0].Addr().Next()
	server := start(exit, far, far.Next(), "--tls-server", "--dh", "none", "--proto", "udp4")
	Await(h.lab.t, "OpenVPN's server", func() bool { return strings.Contains(server.String(), "link local") })
	client := start(h, far.Next(), far, "--tls-client", "--remote", exit.IP4.String(), "--route", h.lab.Server.IP4.String())
	for _, log := range []*Output{server, client} {
		Await(h.lab.t, "OpenVPN's tunnel", func() bool { return strings.Contains(log.String(), "Initialization Sequence Completed") })
	}
}
