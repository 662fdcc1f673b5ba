package netpath

import (
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"streamwatch/correlate/observe"
)

// serve handles each connection to a new port on loopback, and closes it.
func serve(t *testing.T, handle func(*net.TCPConn)) netip.AddrPort {
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { l.Close() })
	go func() {
		for c, err := l.AcceptTCP(); err == nil; c, err = l.AcceptTCP() {
			go func() { handle(c); c.Close() }()
		}
	}()
	return l.Addr().(*net.TCPAddr).AddrPort()
}

func drain(c *net.TCPConn) { _, _ = io.Copy(io.Discard, c) }

// answer runs a test without root, and returns its last finding.
func answer(t *testing.T, q observe.Question, target *Target) (f observe.Finding) {
	p := New(nil, nil)
	t.Cleanup(p.Wait)
	q.Conn |= observe.CallBit
	p.Run(t.Context(), q, target, func(found observe.Finding) { f = found })
	return f
}

func TestAConnectionOfOurOwnIsProbedWithoutRootAndLeftQuiet(t *testing.T) {
	t.Parallel()
	q := observe.Question{Test: observe.TestSilence, Peer: serve(t, drain)}
	conn, err := (&net.Dialer{KeepAlive: -1}).DialTCP(t.Context(), "tcp", netip.AddrPort{}, q.Peer)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	target := TargetOf(q)
	target.Own = conn
	if f := answer(t, q, target); f.Skipped != "" || !slices.ContainsFunc(f.Probes, answeredAlive) {
		t.Errorf("got %+v", f)
	}
	err = control(conn, func(fd int) error {
		on, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE)
		if on != 0 {
			t.Error("keepalives are still on")
		}
		return err
	})
	if err != nil {
		t.Error(err)
	}
}

func TestHellosChangeOneThingAtATimeAndKeepTheirDistance(t *testing.T) {
	t.Parallel()
	server := httptest.NewUnstartedServer(nil)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	var mu sync.Mutex
	var times []time.Time
	server.TLS = &tls.Config{GetConfigForClient: func(h *tls.ClientHelloInfo) (*tls.Config, error) {
		mu.Lock()
		defer mu.Unlock()
		if times = append(times, time.Now()); h.ServerName != "" {
			_ = h.Conn.(*net.TCPConn).SetLinger(0)
			h.Conn.Close()
		}
		return nil, nil
	}}
	server.StartTLS()
	defer server.Close()
	start := time.Now()
	f := answer(t, observe.Question{Test: observe.TestHello, Peer: server.Listener.Addr().(*net.TCPAddr).AddrPort(), Host: "api.test", LargeHello: true}, nil)
	if want := (observe.Hellos{Same: observe.Died, Small: observe.Died, Nameless: observe.Passed, End: observe.HelloReset}); f.Hellos != want {
		t.Errorf("got %+v, want %+v", f, want)
	}
	mu.Lock()
	defer mu.Unlock()
	for i, at := range times {
		if at.Sub(start) < time.Duration(i)*dialSpacing {
			t.Errorf("connection %d came after %s", i+1, at.Sub(start))
		}
	}
}

func TestAProxyIsKnownByItsProtocol(t *testing.T) {
	t.Parallel()
	peer := serve(t, func(c *net.TCPConn) {
		greeting := make([]byte, 100)
		if _, _ = c.Read(greeting); greeting[0] == 5 {
			_, _ = c.Write([]byte{5, 0})
		}
	})
	if f := answer(t, observe.Question{Test: observe.TestProtocol, Peer: peer}, nil); !slices.Equal(f.Speaks, []observe.Protocol{observe.SOCKS5}) {
		t.Errorf("got %+v", f)
	}
}

func TestNothingGoesAroundATunnelThatIsGone(t *testing.T) {
	t.Parallel()
	peer := serve(t, func(*net.TCPConn) { t.Error("a connection came") })
	gone := observe.Route{Device: "wg0", Index: 1 << 20, Tunnel: true}
	for _, test := range []observe.Test{
		observe.TestSilence, observe.TestReset, observe.TestConnect, observe.TestHello, observe.TestCertificate,
		observe.TestRoute, observe.TestReach, observe.TestProtocol, observe.TestEndToEnd,
	} {
		if f := answer(t, observe.Question{Test: test, Peer: peer, Route: gone}, nil); !strings.Contains(f.Skipped, errLeak.Error()) {
			t.Errorf("%s: %+v", test, f)
		}
	}
}

func TestTheTTLOfAReplyIsFoundWithoutRoot(t *testing.T) {
	t.Parallel()
	// A port that is bound and does not listen refuses, and no other program can take it.
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil || unix.Bind(fd, sockaddr(netip.MustParseAddrPort("127.0.0.1:0"))) != nil {
		t.Fatal("no port: ", err)
	}
	defer unix.Close(fd)
	want, _ := unix.GetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_TTL)
	f := answer(t, observe.Question{Test: observe.TestConnect, Peer: localAddress(fd)}, nil)
	if f.Fresh.Response != observe.Refused || int(f.Fresh.TTL) != want {
		t.Errorf("got %+v, want a reset with TTL %d", f, want)
	}
}

func TestTheMTUIsFoundToTheByte(t *testing.T) {
	for mtu := leastMTU; mtu <= 1500; mtu++ {
		s := &test{ctx: t.Context(), report: func(observe.Finding) {}}
		err := s.searchMTU(leastMTU, 1500, func(size int) (bool, error) { return size <= mtu, nil })
		if f := s.finding; err != nil || f.LargeLost != (mtu < 1500) || f.LargeLost && f.MTU != mtu {
			t.Fatalf("%d: got %+v, %v", mtu, f, err)
		}
	}
}

func TestASearchThatIsCutShortSaysHowFarItCame(t *testing.T) {
	for cutAt, want := range []bool{false, false, true} {
		s, tries := &test{ctx: t.Context(), report: func(observe.Finding) {}}, 0
		err := s.searchMTU(leastMTU, 1500, func(size int) (bool, error) {
			if tries++; tries > cutAt {
				return false, errNoConnection
			}
			return size == leastMTU, nil
		})
		if f := s.finding; err == nil || f.LargeLost || f.LargeUnanswered != want {
			t.Errorf("cut after %d tries: got %+v, %v", cutAt, f, err)
		}
	}
}

func TestBytesThatCrossAProbeAreNotMissing(t *testing.T) {
	const before, sent = 1<<32 - 40, 87
	for arrived, want := range map[uint32]uint32{0: sent, 35: sent - 35, sent: 0, sent + 500: 0} {
		s := &test{Prober: New(nil, nil)}
		l := s.newLine(netip.MustParseAddrPort("192.0.2.1:443"))
		l.socket.RcvNxt, l.state = before, func() Socket { return Socket{RcvNxt: before + arrived} }
		l.expect(shape{})
		l.hear(reply{peer: l.peer, header: observe.Packet{Flags: observe.ACK, Seq: l.socket.RcvNxt + sent}})
		s.takeProbes(l)
		if e := s.finding.Probes[0]; !answeredAlive(e) || e.Ahead != want {
			t.Errorf("with %d bytes arrived: got %+v, want %d ahead", arrived, e, want)
		}
	}
}

func TestOnlyABareAcknowledgementShowsThatASizePasses(t *testing.T) {
	for header, passed := range map[observe.Packet]bool{
		{Flags: observe.ACK}:               true,
		{Flags: observe.ACK, Length: 24}:   false,
		{Flags: observe.ACK | observe.FIN}: false,
	} {
		l := (&test{Prober: New(nil, nil)}).newLine(netip.MustParseAddrPort("192.0.2.1:443"))
		tag := l.expect(shape{size: 1500})
		if l.hear(reply{peer: l.peer, header: header}); answeredAlive(l.echo(tag)) != passed {
			t.Errorf("%+v: got %+v", header, l.echo(tag))
		}
	}
}

func TestOnlyASYNOpensAConnection(t *testing.T) {
	for header, opened := range map[observe.Packet]bool{
		{Flags: observe.ACK | observe.SYN}: true,
		{Flags: observe.ACK | observe.FIN}: false,
		{Flags: observe.ACK}:               false,
	} {
		l := (&test{Prober: New(nil, nil)}).newLine(netip.MustParseAddrPort("192.0.2.1:443"))
		tag := l.expect(shape{syn: true})
		if l.hear(reply{peer: l.peer, header: header}); answeredAlive(l.echo(tag)) != opened {
			t.Errorf("%+v: got %+v", header, l.echo(tag))
		}
	}
}
