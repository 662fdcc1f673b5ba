package stitch

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"streamwatch/correlate/event"
	"streamwatch/correlate/verdict"
)

var (
	proxy  = event.Subject{PID: 10, UID: 1000}
	client = event.Subject{PID: 11, UID: 1000}
	outer  = netip.MustParseAddrPort("192.0.2.1:40000")
	inner  = netip.MustParseAddrPort("127.0.0.1:40001")
)

func incident(id string, who event.Subject, local netip.AddrPort, v *verdict.Verdict, state event.State) *event.Incident {
	return &event.Incident{
		Header: event.Header{Time: time.Now()}, ID: id, Subject: who, Local: local, Connection: local.String(),
		Party: v.Party, Cause: v.Cause, State: state, Onset: time.Now(),
	}
}

func TestOneAttemptIsOneIncident(t *testing.T) {
	told := func(s *Stitcher) { s.Proxy(incident("p", proxy, outer, verdict.Reset, event.Settled)) }
	found := func(s *Stitcher) { s.Kernel(incident("k", proxy, outer, verdict.ForgedReset, event.Settled)) }
	kernel := func(who event.Subject, local netip.AddrPort, v *verdict.Verdict) func(*Stitcher) {
		return func(s *Stitcher) {
			s.Kernel(incident("c", who, local, v, event.Settled))
			s.Kernel(&event.Retry{Subject: who, Incident: "c"})
			s.Kernel(&event.Request{Subject: who, Connection: local.String()})
		}
	}
	second, minute := func(*Stitcher) { time.Sleep(time.Second) }, func(*Stitcher) { time.Sleep(time.Minute) }
	for name, c := range map[string]struct {
		steps []func(*Stitcher)
		want  string
	}{
		"the proxy speaks first":   {[]func(*Stitcher){told, second, found, minute}, "p:forged_reset"},
		"the kernel speaks first":  {[]func(*Stitcher){found, second, told}, "p:forged_reset"},
		"the kernel says nothing":  {[]func(*Stitcher){told, minute}, "p:reset"},
		"the run ends at once":     {[]func(*Stitcher){told}, "p:reset"},
		"the port is used again":   {[]func(*Stitcher){found, minute, told}, "k:forged_reset p:reset"},
		"the proxy hangs up":       {[]func(*Stitcher){told, kernel(client, inner, verdict.Reset)}, "p:reset"},
		"the proxy holds back":     {[]func(*Stitcher){kernel(client, inner, verdict.Buffering)}, ""},
		"the proxy is frozen":      {[]func(*Stitcher){kernel(client, inner, verdict.Frozen)}, "c:frozen"},
		"a client goes direct":     {[]func(*Stitcher){told, kernel(client, outer, verdict.Silent)}, "c:silent retry request p:reset"},
		"another user is a client": {[]func(*Stitcher){kernel(event.Subject{UID: 1001}, inner, verdict.Silent)}, "c:silent retry request"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var got []string
				s := New(func(e event.Event) {
					switch e := e.(type) {
					case *event.Incident:
						if e.State == event.Settled {
							got = append(got, fmt.Sprint(e.ID, ":", e.Cause))
						}
					case *event.Retry:
						got = append(got, "retry")
					case *event.Request:
						got = append(got, "request")
					}
				})
				s.Kernel(&event.Connection{ID: inner.String(), Peer: netip.MustParseAddrPort("127.0.0.1:9854")})
				s.Add(Proxy{PID: proxy.PID, UID: proxy.UID, Ports: []uint16{9854}})
				for _, step := range c.steps {
					step(s)
				}
				s.Close()
				time.Sleep(time.Minute)
				if strings.Join(got, " ") != c.want || len(s.told)+len(s.found) > 0 {
					t.Errorf("got %q, want %q; %d are still held", got, c.want, len(s.told)+len(s.found))
				}
			})
		})
	}
}

func TestFindGivesTheListeningPorts(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	if got, want := Find(os.Getpid(), 0).Ports, listener.Addr().(*net.TCPAddr).AddrPort().Port(); !slices.Equal(got, []uint16{want}) {
		t.Errorf("got %v, want %d", got, want)
	}
}
