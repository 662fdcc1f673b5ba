// Package handshake tries a TLS hello and tells how it ended and whose
// certificate came back. It sends no application data.
package handshake

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"strings"
	"syscall"
	"time"
)

// Dial opens the connection to try, directly or through a proxy.
type Dial func(context.Context) (net.Conn, error)

// Hello says what to send.
type Hello struct {
	// Name is the host that the certificate is judged for, and the hello's SNI.
	Name string
	// Anonymous leaves the name out of the hello.
	Anonymous bool
	// Large adds a post-quantum key share, as modern clients do. The hello then
	// takes two Ethernet segments; without it, it is about 300 bytes.
	Large bool
	// ExpectedCA holds the PEM certificates of issuers that count as the host's own.
	ExpectedCA []byte
	// Certificates are offered to a server that asks for the client's.
	Certificates []tls.Certificate
}

// Ending is how a try ended.
type Ending string

// The endings.
const (
	// NoConnection: the dial failed, and no hello was sent.
	NoConnection Ending = "no_connection"
	// Completed: the handshake finished, whoever the certificate belongs to.
	Completed Ending = "completed"
	// Alert: the peer speaks TLS, and the two sides could not agree.
	Alert Ending = "alert"
	// NotTLS: the peer answered in another protocol.
	NotTLS Ending = "not_tls"
	Reset  Ending = "reset"
	Closed Ending = "closed"
	// Silent: the context ended first.
	Silent Ending = "silent"
)

// Result is the outcome of one try.
type Result struct {
	End Ending
	// Err is nil only if the handshake completed.
	Err error
	// Connect is the time that the dial took, and Took the time from there to the end.
	Connect, Took time.Duration
	// HelloSize is the size of the hello, and Received that of all that came back.
	HelloSize, Received int
	// Certificate is nil if none came.
	Certificate *Certificate
}

// Passed reports whether the hello reached something that answered in TLS.
func (r Result) Passed() bool { return r.End == Completed || r.End == Alert }

// Try sends one hello on a new connection, and closes it. Give ctx a deadline.
func Try(ctx context.Context, dial Dial, h Hello) Result {
	conn, r := Open(ctx, dial, h)
	if conn != nil {
		conn.Close()
	}
	return r
}

// Open is Try, but returns the connection if the handshake completed. The peer
// is NOT authenticated unless the result's certificate says so.
func Open(ctx context.Context, dial Dial, h Hello) (*tls.Conn, Result) {
	start := time.Now()
	raw, err := dial(ctx)
	r := Result{End: NoConnection, Err: err, Connect: time.Since(start)}
	if err != nil {
		return nil, r
	}
	var chain []*x509.Certificate
	config := h.config()
	config.VerifyConnection = func(s tls.ConnectionState) error {
		chain = s.PeerCertificates
		return nil
	}
	counted := &countingConn{Conn: raw}
	conn := tls.Client(counted, config)
	r.Err = conn.HandshakeContext(ctx)
	r.Took = time.Since(start) - r.Connect
	r.End, r.HelloSize, r.Received = ending(r.Err), counted.first, counted.read
	if len(chain) > 0 {
		r.Certificate = judge(chain, h, time.Now())
	}
	if r.Err != nil {
		raw.Close()
		return nil, r
	}
	return conn, r
}

func (h Hello) config() *tls.Config {
	c := &tls.Config{
		// The point is to see the certificate, whoever made it; judge verifies it.
		InsecureSkipVerify: true,
		Certificates:       h.Certificates,
		NextProtos:         []string{"http/1.1"},
		CurvePreferences:   []tls.CurveID{tls.X25519, tls.CurveP256, tls.CurveP384},
	}
	if !h.Anonymous {
		c.ServerName = h.Name
	}
	if h.Large {
		c.CurvePreferences = append(c.CurvePreferences, tls.X25519MLKEM768)
		// Without a name the hello would just fit one segment. Servers ignore
		// protocols that they do not know.
		c.NextProtos = append(c.NextProtos, strings.Repeat("x", 48))
	}
	return c
}

func ending(err error) Ending {
	var header tls.RecordHeaderError
	var timeout net.Error
	var errno syscall.Errno
	switch {
	case err == nil:
		return Completed
	case errors.Is(err, context.Canceled), errors.As(err, &timeout) && timeout.Timeout():
		return Silent
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return Closed
	case errors.As(err, &header):
		return NotTLS
	case errors.Is(err, syscall.ECONNRESET), errors.Is(err, syscall.EPIPE):
		return Reset
	case errors.As(err, &errno):
		return Closed
	}
	return Alert
}

// countingConn notes the size of the first write and of all reads.
type countingConn struct {
	net.Conn
	first, read int
}

func (c *countingConn) Write(p []byte) (int, error) {
	if c.first == 0 {
		c.first = len(p)
	}
	return c.Conn.Write(p)
}

func (c *countingConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.read += n
	return n, err
}
