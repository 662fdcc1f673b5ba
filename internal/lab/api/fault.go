package api

import (
	"crypto/tls"
	"net"
	"time"
)

// Fault interrupts a response. Unless it ends the response, the rest follows.
type Fault func(*Exchange)

// Reset aborts the connection.
func Reset(x *Exchange) {
	conn := x.TCP()
	// An abort discards what is still queued, and a client may drop what it has not read.
	x.Sleep(resetDelay)
	_ = conn.SetLinger(0)
	conn.Close()
	x.ended = true
}

const resetDelay = 30 * time.Millisecond

// FIN closes the connection without a word, as the death of a process does.
func FIN(x *Exchange) {
	x.TCP().Close()
	x.ended = true
}

// CloseNotify closes the connection in good order, with TLS's closing alert.
func CloseNotify(x *Exchange) {
	x.connection().Close()
	x.ended = true
}

// CleanEnd ends the HTTP response properly, but early.
func CleanEnd(x *Exchange) { x.ended = true }

// ErrorEvent reports overload inside the stream and ends it.
func ErrorEvent(x *Exchange) {
	x.Write(x.format.ErrorEvent())
	x.ended = true
}

// Garble inserts an event that is no JSON.
func Garble(x *Exchange) { x.Write(x.format.Garbled()) }

// Silence sends nothing until the client leaves.
func Silence(x *Exchange) { x.Await(nil) }

// Pause sends nothing for a while.
func Pause(d time.Duration) Fault { return func(x *Exchange) { x.Sleep(d) } }

// Until sends nothing until release is closed.
func Until(release <-chan struct{}) Fault { return func(x *Exchange) { x.Await(release) } }

// Pings sends n pings, each after a pause. With n < 0 it goes on until the client leaves.
func Pings(every time.Duration, n int) Fault {
	return func(x *Exchange) {
		for i := 0; i != n && x.Sleep(every); i++ {
			x.Write(x.format.Ping())
		}
	}
}

// Call runs f, which may break the network at this moment.
func Call(f func()) Fault { return func(*Exchange) { f() } }

// Then runs faults in turn, until one ends the response.
func Then(faults ...Fault) Fault {
	return func(x *Exchange) {
		for _, f := range faults {
			if !x.ended {
				f(x)
			}
		}
	}
}

// TCP returns the socket beneath the exchange. On a server that lacks
// ConnContext it takes the connection over, so no response can follow.
func (x *Exchange) TCP() *net.TCPConn {
	conn := x.connection()
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	return conn.(*net.TCPConn)
}
