// Package lab builds private networks in which real clients meet real faults:
//
//	client – router – router – server
//
// Every host is a set of anonymous namespaces with documentation or private
// addresses and no route out. A lab ends with its test, and with the test's process if that is
// killed. It needs root.
package lab

import (
	"cmp"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"sync"
	"time"
)

// T is the part of testing.TB that a lab uses.
type T interface {
	Helper()
	Cleanup(func())
	Fatalf(format string, args ...any)
}

// Names that resolve to the server on every host.
const (
	// APIHost is the provider's own host.
	APIHost = "api.anthropic.com"
	// RelayHost is a name that only a base URL makes known.
	RelayHost = "relay.example"
)

var serverNames = []string{APIHost, RelayHost, "api.openai.com", "generativelanguage.googleapis.com", "www.example.com"}

// Config shapes a lab. The zero Config has two routers and uses IPv4.
type Config struct {
	Routers int
	// IPv6 makes names resolve to IPv6 addresses. Hosts always have both families.
	IPv6 bool
	// Private gives the client a private IPv4 address, as it has behind a NAT.
	Private bool
	// Delay is added in each direction on the link after the first router.
	Delay time.Duration
}

// Lab is one private network.
type Lab struct {
	Config
	Client *Host
	// Routers begin with the client's gateway.
	Routers []*Host
	Server  *Host
	// CA signs the server's certificates, and every host trusts it.
	CA *CA
	// Dir is a scratch directory that every host and user can write.
	Dir string

	t      T
	cgroup string
	links  int
	tapMu  sync.Mutex
	tap    Tap
}

// New builds a lab, which lasts until t ends.
func New(t T, c Config) *Lab {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Fatalf("the lab makes namespaces and needs root: run it with sudo")
	}
	c.Routers = cmp.Or(c.Routers, 2)
	l := &Lab{Config: c, t: t, Routers: make([]*Host, c.Routers)}
	l.claim()
	l.CA = l.NewCA("streamwatch lab")
	last := c.Routers - 1
	l.Routers[last] = l.newHost(fmt.Sprint("router", c.Routers))
	for i := last - 1; i >= 0; i-- {
		l.Routers[i] = l.newHost(fmt.Sprint("router", i+1))
		var delay time.Duration
		if i == 0 {
			delay = c.Delay
		}
		l.join(l.Routers[i], l.Routers[i+1], l.nextSubnet(), delay)
	}
	l.Server, l.Client = l.newHost("server"), l.newHost("client")
	l.join(l.Server, l.Routers[last], serverSubnet, 0)
	home := clientSubnet
	if c.Private {
		home[0] = netip.MustParsePrefix("192.168.1.0/24")
	}
	l.join(l.Client, l.Routers[0], home, 0)
	return l
}

// Attach adds a host that has router as its gateway.
func (l *Lab) Attach(name string, router *Host) *Host {
	h := l.newHost(name)
	l.join(h, router, l.nextSubnet(), 0)
	return h
}

// HostsFile is a hosts file in which the API's names have the given addresses.
func HostsFile(addrs ...netip.Addr) string {
	text := "127.0.0.1 localhost\n::1 ip6-localhost\n"
	for _, addr := range addrs {
		text += fmt.Sprintln(addr, strings.Join(serverNames, " "))
	}
	return text
}

// Check ends the test if err is not nil.
func Check(t T, err error) {
	if err != nil {
		t.Helper()
		t.Fatalf("lab: %v", err)
	}
}

// Check ends the lab's test if err is not nil.
func (l *Lab) Check(err error) {
	l.t.Helper()
	Check(l.t, err)
}

// Cleanup runs f when the lab ends, before its hosts go.
func (l *Lab) Cleanup(f func()) { l.t.Cleanup(f) }

// patience bounds a wait that ends in milliseconds on an idle machine.
const patience = 2 * time.Minute

// Await waits until done reports true, and ends the test if it never does.
func Await(t T, what string, done func() bool) {
	t.Helper()
	pause := 5 * time.Millisecond
	for deadline := time.Now().Add(patience); !done(); pause = min(2*pause, 200*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("lab: waited %v for %s", patience, what)
		}
		time.Sleep(pause)
	}
}
