package lean

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"
)

func pair(t *testing.T) (near, far net.Conn) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	if far, err = net.Dial("tcp", l.Addr().String()); err == nil {
		near, err = Listener{l}.Accept()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { near.Close(); far.Close() })
	return near, far
}

func TestFullSocketLosesNothing(t *testing.T) {
	near, far := pair(t)
	data := bytes.Repeat([]byte("0123456"), 2<<20)
	go func() {
		defer near.Close()
		for piece := range slices.Chunk(data, limit-1) {
			if n, err := near.Write(piece); n != len(piece) || err != nil {
				t.Errorf("wrote %d of %d: %v", n, len(piece), err)
			}
		}
	}()
	time.Sleep(100 * time.Millisecond) // The writer fills the socket meanwhile.
	if got, err := io.ReadAll(Wrap(far)); err != nil || !bytes.Equal(got, data) {
		t.Errorf("got %d of %d bytes: %v", len(got), len(data), err)
	}
}

func TestErrorsAreThoseOfASocket(t *testing.T) {
	near, far := pair(t)
	_ = near.SetReadDeadline(time.Now().Add(time.Millisecond))
	if _, err := near.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("after the deadline: %v", err)
	}
	_ = near.SetReadDeadline(time.Time{})
	_ = far.(*net.TCPConn).SetLinger(0)
	far.Close()
	if _, err := near.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("after a reset: %v", err)
	}
}
