package main

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// rival is a proxy, set up as its manual advises for streams. In its texts, LISTEN,
// UPSTREAM (an address), URL, DIR and CONFIG are replaced, and TLS by tls or nothing.
type rival struct{ name, command, config, tls string }

var rivals = []rival{
	{name: "streamwatch", command: "BINARY proxy --listen LISTEN --upstream URL TLS", tls: "--ca DIR/ca.pem"},
	{name: floor, command: "/proc/self/exe copy LISTEN UPSTREAM"},
	{name: "nginx", command: "nginx -p DIR -e stderr -c CONFIG", config: `
daemon off; master_process off; pid DIR/nginx.pid; worker_rlimit_nofile 20000;
events { worker_connections 9000; }
http {
	access_log off; client_max_body_size 64m;
	client_body_temp_path DIR/body; proxy_temp_path DIR/proxy;
	fastcgi_temp_path DIR/fastcgi; uwsgi_temp_path DIR/uwsgi; scgi_temp_path DIR/scgi;
	server { listen LISTEN; location / { proxy_pass URL; proxy_http_version 1.1; proxy_buffering off; } }
}`},
	{name: "haproxy", command: "haproxy -db -f CONFIG", tls: "ssl ca-file DIR/ca.pem", config: `
global
	maxconn 4000
listen api
	mode http
	option http-no-delay
	timeout connect 10s
	timeout client 10m
	timeout server 10m
	bind LISTEN
	server api UPSTREAM TLS
`},
	{name: "caddy", command: "caddy run --adapter caddyfile --config CONFIG", tls: "tls_trusted_ca_certs DIR/ca.pem", config: `
{
	admin off
	auto_https off
}
http://LISTEN {
	bind 127.0.0.1
	reverse_proxy URL {
		flush_interval -1
		transport http {
			versions 1.1
			TLS
		}
	}
}`},
}

// target is where a load goes. Without a process it is the upstream itself.
type target struct {
	name, url string
	cmd       *exec.Cmd
}

func (r rival) start(dir string, up *upstream) (*target, error) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	free.Close()
	listen, config, tls := free.Addr().String(), filepath.Join(dir, r.name+".conf"), ""
	if up.caFile != "" {
		tls = strings.ReplaceAll(r.tls, "DIR", dir)
	}
	fill := strings.NewReplacer("BINARY", *binary, "LISTEN", listen, "UPSTREAM", up.Listener.Addr().String(), "URL", up.URL, "DIR", dir, "CONFIG", config, "TLS", tls)
	if err := os.WriteFile(config, []byte(fill.Replace(r.config)), 0o600); err != nil {
		return nil, err
	}
	argv := strings.Fields(fill.Replace(r.command))
	t := &target{name: r.name, url: "http://" + listen, cmd: exec.Command(argv[0], argv[1:]...)}
	var output bytes.Buffer
	t.cmd.Env, t.cmd.Stderr = []string{"HOME=" + dir}, &output
	t.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := t.cmd.Start(); err != nil {
		return nil, err
	}
	for range 200 {
		if conn, err := net.Dial("tcp", listen); err == nil {
			return t, conn.Close()
		}
		time.Sleep(50 * time.Millisecond)
	}
	t.stop()
	return nil, fmt.Errorf("it does not listen:\n%s", &output)
}

func (t *target) stop() {
	// Both fail only to say that it was killed, or had ended.
	_ = t.cmd.Process.Kill()
	_ = t.cmd.Wait()
}

// cpu is the time that all the proxy's threads have run, to the nanosecond.
func (t *target) cpu() time.Duration {
	if t.cmd == nil {
		return 0
	}
	// The id of a process's CPU clock, as clock_getcpuclockid(3) makes it.
	const scheduled = 2
	var used unix.Timespec
	if err := unix.ClockGettime(int32(^t.cmd.Process.Pid<<3|scheduled), &used); err != nil {
		panic(fmt.Sprintf("%s has ended: %v", t.name, err))
	}
	return time.Duration(used.Nano())
}

// memory is the peak of the proxy's resident set, in MB.
func (t *target) memory() float64 {
	if t.cmd == nil {
		return 0
	}
	proc, _ := procfs.NewProc(t.cmd.Process.Pid) // An error shows in the next step.
	status, err := proc.NewStatus()
	if err != nil {
		panic(fmt.Sprintf("%s has ended: %v", t.name, err))
	}
	return float64(status.VmHWM) / 1e6
}
