package handshake

import (
	"context"
	"crypto/tls"
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http/httptest"
	"testing"
	"time"
)

func dialer(addr net.Addr) Dial {
	return func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", addr.String())
	}
}

func TestHelloAndCertificate(t *testing.T) {
	names := make(chan string, 1)
	server := httptest.NewUnstartedServer(nil)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{GetConfigForClient: func(h *tls.ClientHelloInfo) (*tls.Config, error) {
		names <- h.ServerName
		return nil, nil
	}}
	server.StartTLS()
	defer server.Close()
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})

	for _, c := range []struct {
		hello   Hello
		sni     string
		trust   Trust
		forName bool
	}{
		{Hello{Name: "example.com"}, "example.com", Private, true},
		{Hello{Name: "example.com", Large: true, ExpectedCA: ca}, "example.com", Expected, true},
		{Hello{Name: "api.test", Large: true, Anonymous: true, ExpectedCA: ca}, "", Expected, false},
	} {
		r := Try(t.Context(), dialer(server.Listener.Addr()), c.hello)
		if r.End != Completed {
			t.Fatalf("%+v", r)
		}
		if sni := <-names; sni != c.sni {
			t.Errorf("SNI %q, want %q", sni, c.sni)
		}
		if c.hello.Large && r.HelloSize <= 1460 || !c.hello.Large && r.HelloSize > 500 {
			t.Errorf("large=%v: hello of %d bytes", c.hello.Large, r.HelloSize)
		}
		cert := r.Certificate
		if cert.Trust != c.trust || cert.ForName != c.forName || cert.Issuer != "O=Acme Co" || cert.Valid() != (c.trust == Expected && c.forName) {
			t.Errorf("%s: %+v", c.hello.Name, cert)
		}
		if late := judge(cert.Chain, c.hello, cert.Chain[0].NotAfter.Add(time.Hour)); late.InDate || late.Trust != c.trust {
			t.Errorf("expired: %+v", late)
		}
	}
}

func TestEndings(t *testing.T) {
	for want, answer := range map[Ending]func(*net.TCPConn, context.CancelFunc){
		Closed: func(*net.TCPConn, context.CancelFunc) {},
		Reset:  func(c *net.TCPConn, _ context.CancelFunc) { _ = c.SetLinger(0) },
		NotTLS: func(c *net.TCPConn, _ context.CancelFunc) { _, _ = io.WriteString(c, "HTTP/1.1 302 Found\r\n\r\n") },
		Alert:  func(c *net.TCPConn, _ context.CancelFunc) { _, _ = c.Write([]byte{21, 3, 3, 0, 2, 2, 40}) },
		Silent: func(c *net.TCPConn, giveUp context.CancelFunc) { giveUp(); _, _ = io.Copy(io.Discard, c) },
	} {
		l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			t.Fatal(err)
		}
		ctx, giveUp := context.WithCancel(t.Context())
		go func() {
			if c, err := l.AcceptTCP(); err == nil {
				_, _ = c.Read(make([]byte, 4096))
				answer(c, giveUp)
				c.Close()
			}
		}()
		if r := Try(ctx, dialer(l.Addr()), Hello{Name: "api.test"}); r.End != want {
			t.Errorf("got %+v, want %s", r, want)
		}
		l.Close()
		if r := Try(t.Context(), dialer(l.Addr()), Hello{}); r.End != NoConnection {
			t.Errorf("closed port: %+v", r)
		}
	}
}
