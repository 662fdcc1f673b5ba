package daemon

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// listen takes the control socket. The lock beside it tells a running daemon's
// socket from one that a killed daemon left.
func listen(socket string) (*net.UnixListener, *os.File, error) {
	lock, err := lockBeside(socket)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return nil, nil, fmt.Errorf("a daemon already serves %s; stop it, or give another --socket", socket)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("%w; run the daemon as root, with a writable directory for --socket", err)
	}
	if info, err := os.Lstat(socket); err == nil && info.Mode().Type() == fs.ModeSocket {
		os.Remove(socket)
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	if err != nil {
		lock.Close()
		return nil, nil, fmt.Errorf("%w; give another --socket, of at most 107 bytes", err)
	}
	// Anyone may connect: what they get depends on their credentials.
	if err := os.Chmod(socket, 0o666); err != nil {
		return nil, nil, errors.Join(err, listener.Close(), lock.Close())
	}
	return listener, lock, nil
}

func lockBeside(socket string) (*os.File, error) {
	dir := filepath.Dir(socket)
	if _, err := os.Stat(dir); err != nil {
		// The umask must not shut users out.
		if err := errors.Join(os.MkdirAll(dir, 0o755), os.Chmod(dir, 0o755)); err != nil {
			return nil, fmt.Errorf("cannot make %s", dir)
		}
	}
	lock, err := os.OpenFile(socket+".lock", os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		lock.Close()
		return nil, err
	}
	return lock, nil
}
