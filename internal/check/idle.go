package check

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"streamwatch/correlate/verdict"
	"streamwatch/internal/view/text"
)

// rungs is how many lengths of quiet are tried, side by side.
const rungs = 8

// fate is what became of a quiet connection.
type fate int

const (
	untried   fate = iota
	survived       // It carried a request afterwards.
	dismissed      // The peer ended it with a last word, as servers do with idle ones.
	cut            // It was closed or reset without one.
	forgotten      // It looked open, and the next request vanished or drew a reset.
)

type rest struct {
	fate fate
	// quiet is how long it was quiet.
	quiet time.Duration
	err   error
}

func (c *checker) idle(ctx context.Context) bool {
	c.say(Running, "keeping connections quiet for up to %s", text.Duration(c.Idle))
	midRequest := make(chan rest, 1)
	go func() { midRequest <- c.restMidRequest(ctx) }()
	var spans []time.Duration
	for i := range int64(rungs) {
		spans = append(spans, time.Duration(int64(c.Idle)*(i+1)/rungs))
	}
	rests := together(spans, func(d time.Duration) rest { return c.restPooled(ctx, d) })
	busy := <-midRequest

	// One death among longer lives is chance, so only those past the longest life count.
	var lived time.Duration
	for i, r := range slices.Backward(rests) {
		if r.fate == survived {
			lived, rests = r.quiet, rests[i+1:]
			break
		}
	}
	rests = slices.DeleteFunc(rests, func(r rest) bool { return r.fate == untried })
	switch {
	case len(rests) == 0 && lived == 0:
		c.say(Skipped, "the server keeps no connection open between requests")
	case len(rests) == 0:
		c.say(Passed, "a quiet connection survives %s", text.Duration(lived))
	case rests[0].fate == forgotten:
		return c.fail(fmt.Sprintf("a connection is dead after %s of quiet", text.Duration(rests[0].quiet)), c.whyForgotten(ctx, rests[0], lived))
	case c.Base.Scheme == "https" && rests[0].fate == cut && busy.fate == cut && (busy.quiet-rests[0].quiet).Abs() < rests[0].quiet/10+time.Second/2:
		v, after := verdict.IdleTimeout, text.Duration(rests[0].quiet)
		if c.Provider && c.middlebox() == "" {
			v = verdict.UpstreamIdleTimeout
		}
		return c.fail("a quiet connection is cut after "+after, likely(v,
			fmt.Sprintf("after %s it ends without TLS's closing message, so not at the hands of the API itself", after),
			"so does one in the middle of a request: the timer will also cut an answer that pauses that long"))
	default:
		c.say(Passed, "the server closes idle connections after %s, which clients notice and expect", text.Duration(rests[0].quiet))
	}
	return true
}

func (c *checker) whyForgotten(ctx context.Context, r rest, lived time.Duration) finding {
	died := fmt.Sprintf("after %s of quiet it still looked open, and the next request failed: %s", text.Duration(r.quiet), reason(r.err))
	fresh := c.ask(ctx, message{}, 0, c.Patience)
	if fresh.reply == nil {
		return likely(verdict.PathDown, died, "now a new connection fails too")
	}
	f := likely(verdict.FlowDropped, died, fmt.Sprintf("a new connection works (%s)", text.Duration(fresh.took)))
	if lived > 0 {
		f.evidence = append(f.evidence, fmt.Sprintf("one that was quiet for %s survived, so the timer is between the two", text.Duration(lived)))
		if c.middlebox() == "" {
			f.certainty = verdict.Proven
		}
	}
	return f
}

// restPooled leaves a connection quiet between two requests.
func (c *checker) restPooled(ctx context.Context, d time.Duration) rest {
	l := c.open(ctx, usual, 0, c.Patience)
	defer l.close()
	request := c.encode(message{})
	if o := l.exchange(ctx, request, c.Patience); o.reply == nil || o.reply.Close {
		return rest{}
	}
	r := l.wait(ctx, d)
	if r.fate != survived {
		return r
	}
	switch o := l.exchange(ctx, request, c.Patience); {
	case o.reply != nil:
	case errors.Is(o.err, io.ErrUnexpectedEOF), errors.Is(o.err, io.EOF):
		r.fate = dismissed // The server's timer ran out just then.
	default:
		r.fate, r.err = forgotten, o.err
	}
	return r
}

// restMidRequest goes quiet halfway through a request. A server times that
// apart from idleness; a timer that knows only TCP does not.
func (c *checker) restMidRequest(ctx context.Context) rest {
	l := c.open(ctx, usual, 0, c.Patience)
	defer l.close()
	request := c.encode(message{})
	if o := l.exchange(ctx, request, c.Patience); o.reply == nil || o.reply.Close {
		return rest{}
	}
	if _, err := l.conn.Write(request[:len(request)-2]); err != nil {
		return rest{}
	}
	return l.wait(ctx, c.Idle)
}

// wait listens for that long, or until the connection ends.
func (l *link) wait(ctx context.Context, d time.Duration) rest {
	defer context.AfterFunc(ctx, l.close)()
	before, start := l.tcp.info().Data_segs_in, time.Now()
	_ = l.conn.SetReadDeadline(start.Add(d))
	_, err := l.reader.Peek(1)
	_ = l.conn.SetReadDeadline(time.Time{})
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return rest{fate: survived, quiet: d}
	case l.tcp.info().Data_segs_in > before:
		return rest{fate: dismissed, quiet: time.Since(start)}
	}
	return rest{fate: cut, quiet: time.Since(start)}
}
