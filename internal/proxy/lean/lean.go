// Package lean reads and writes small pieces on a socket without telling Go's
// scheduler. A stream is idle between its events, and an ordinary system call
// after an idle moment wakes the runtime's monitor thread, which costs about as
// much as passing the event on. The socket does not block, so the scheduler need
// not know.
package lean

import (
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

type leanConn struct {
	net.Conn
	raw         syscall.RawConn
	read, write transfer
}

// transfer is the call under way in one direction.
type transfer struct {
	// mu keeps calls apart, as a socket's own lock does.
	mu    sync.Mutex
	trap  uintptr
	buf   []byte
	n     int
	errno syscall.Errno
	// try is the method of that name, bound once so that no call allocates.
	try func(fd uintptr) bool
}

// limit is the largest piece. Larger ones take long enough for the scheduler to matter.
const limit = 16 << 10

// Wrap returns the lean form of a TCP connection, and any other as it is.
func Wrap(conn net.Conn) net.Conn {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return conn
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return conn
	}
	c := &leanConn{Conn: conn, raw: raw, read: transfer{trap: unix.SYS_RECVFROM}, write: transfer{trap: unix.SYS_SENDTO}}
	c.read.try, c.write.try = c.read.attempt, c.write.attempt
	return c
}

// attempt reports false if the socket is not ready.
func (t *transfer) attempt(fd uintptr) bool {
	for {
		n, _, errno := unix.RawSyscall6(t.trap, fd, uintptr(unsafe.Pointer(&t.buf[0])), uintptr(len(t.buf)), unix.MSG_NOSIGNAL, 0, 0)
		if t.n, t.errno = int(n), errno; errno != unix.EINTR {
			return errno != unix.EAGAIN
		}
	}
}

func (t *transfer) run(p []byte, name string, when func(func(uintptr) bool) error) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.buf = p
	err := when(t.try)
	t.buf = nil
	switch {
	case err != nil:
		return 0, err
	case t.errno != 0:
		return 0, &net.OpError{Op: name, Net: "tcp", Err: os.NewSyscallError(name, t.errno)}
	}
	return t.n, nil
}

func (c *leanConn) Read(p []byte) (int, error) {
	if len(p) == 0 || len(p) > limit {
		return c.Conn.Read(p)
	}
	n, err := c.read.run(p, "read", c.raw.Read)
	if n == 0 && err == nil {
		err = io.EOF
	}
	return n, err
}

func (c *leanConn) Write(p []byte) (int, error) {
	if len(p) == 0 || len(p) > limit {
		return c.Conn.Write(p)
	}
	n, err := c.write.run(p, "write", c.raw.Write)
	if err != nil || n == len(p) {
		return n, err
	}
	rest, err := c.Conn.Write(p[n:])
	return n + rest, err
}

var copyBuffers = sync.Pool{New: func() any { return new([256 << 10]byte) }}

// ReadFrom sends an upload in fewer calls than io.Copy, and leaves no garbage.
func (c *leanConn) ReadFrom(r io.Reader) (int64, error) {
	buf := copyBuffers.Get().(*[256 << 10]byte)
	defer copyBuffers.Put(buf)
	return io.CopyBuffer(struct{ io.Writer }{c}, r, buf[:])
}

// NetConn returns the socket, as tls.Conn's method of that name does.
func (c *leanConn) NetConn() net.Conn { return c.Conn }

// CloseWrite lets net/http finish a reply to a client that is still sending.
func (c *leanConn) CloseWrite() error { return c.Conn.(*net.TCPConn).CloseWrite() }

// Listener wraps each connection that it accepts.
type Listener struct{ net.Listener }

func (l Listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return Wrap(conn), err
}
