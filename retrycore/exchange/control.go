package exchange

import (
	"context"
	"net"
	"net/http/httptrace"
	"sync"
	"time"

	"streamwatch/retrycore"
)

const (
	// controlTimeout allows two lost SYNs, beside the round trips of a tunnel and TLS.
	controlTimeout    = 4 * time.Second
	controlRoundTrips = 8
	// controlTrials is what a handshake gets on top, in which a dial.Pool tries its remedies.
	controlTrials = 6 * time.Second
	// controlKeepalives is how many a control connection is sent.
	controlKeepalives = 2
	// controlPoll is how often its socket is read meanwhile.
	controlPoll = 100 * time.Millisecond
	// controlEvery is the least time from one control connection to the next to the same peer.
	controlEvery = time.Second
)

// control is the result of trying a new connection beside a silent one.
type control struct {
	result retrycore.Control
	opened time.Time
	shown  retrycore.PathHistory
}

func openControl(open func(context.Context) (net.Conn, error), history retrycore.PathHistory) (net.Conn, bool) {
	next, timeout := time.After(controlEvery), controlTimeout+controlRoundTrips*history.RTT
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	timer := time.AfterFunc(timeout, cancel)
	defer timer.Stop()
	extend := sync.OnceFunc(func() { timer.Reset(timeout + controlTrials) })
	conn, err := open(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{TLSHandshakeStart: extend}))
	if err != nil {
		<-next
	}
	return conn, err == nil
}

// tryControl opens a new connection. If the silent one is being asked with keepalives, so is this.
func tryControl(open func(context.Context) (net.Conn, error), history retrycore.PathHistory, ask bool) control {
	conn, ok := openControl(open, history)
	if !ok {
		return control{result: retrycore.ControlFailed}
	}
	defer conn.Close()
	c, tcp := control{result: retrycore.ControlOpened, opened: time.Now()}, tcpOf(conn)
	if !ask {
		state, _ := readSocket(tcp)
		c.shown = settledSegments(state)
		return c
	}
	defer startKeepalives(tcp)()
	sent := 1
	for time.Since(c.opened) < controlKeepalives*keepaliveEvery+history.RTT+history.ProbeTimeout() {
		time.Sleep(controlPoll)
		state, ok := readSocket(tcp)
		if !ok {
			continue
		}
		c.shown = settledSegments(state)
		if state.keepaliveAnswered() {
			c.result, c.shown.Probes, c.shown.ProbesLost = retrycore.ControlAnswered, sent, sent-1
			break
		}
		if state.at.Sub(state.heard()) > keepaliveEvery+max(history.ProbeTimeout(), 2*state.minRTT) && state.keepalives > 0 {
			sent = controlKeepalives
		}
	}
	return c
}
