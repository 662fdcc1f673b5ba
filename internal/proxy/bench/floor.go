package main

import (
	"io"
	"net"
	"runtime"

	"streamwatch/internal/proxy/lean"
)

// floor names the least that a Go program can do in the proxy's place.
const floor = "blind copy"

// copyBytes joins each connection to the upstream as the proxy does, but reads no HTTP and no event.
func copyBytes(listen, upstream string) error {
	runtime.GOMAXPROCS(1)
	l, err := net.Listen("tcp", listen)
	if err != nil {
		return err
	}
	pump := func(to, from net.Conn) {
		_, _ = io.CopyBuffer(struct{ io.Writer }{to}, from, make([]byte, 16<<10)) // The client notices a stream that breaks.
		to.Close()
	}
	for {
		client, err := lean.Listener{Listener: l}.Accept()
		if err != nil {
			return err
		}
		server, err := net.Dial("tcp", upstream)
		if err != nil {
			return err
		}
		server = lean.Wrap(server)
		go pump(server, client)
		go pump(client, server)
	}
}
