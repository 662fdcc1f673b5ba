package check

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"streamwatch/correlate/verdict"
	"streamwatch/internal/view/text"
)

// uploadSize is that of a long conversation.
const uploadSize = 1_000_000

// request expects a refusal, since it has no key. Any prompt one shows that the API is there.
func (c *checker) request(ctx context.Context) bool {
	o := c.ask(ctx, message{}, 0, 2*c.Patience)
	if o.reply == nil {
		return c.fail("a small request fails: "+reason(o.err), c.whyNoReply(ctx, o))
	}
	status, page := o.reply.StatusCode, c.portalPage(o)
	answered := "answered " + statusLine(status)
	html := strings.Contains(o.reply.Header.Get("Content-Type"), "html")
	switch {
	case page != "" && c.Base.Scheme == "http" && !c.route.local && c.samePageForAnyHost(ctx, o):
		return c.fail("a web page answers in the API's place", likely(verdict.CaptivePortal, page, "a request for a host that does not exist gets the same"))
	case c.forwarded() && (status == http.StatusProxyAuthRequired || html && (status == http.StatusForbidden || status >= 500)):
		f := c.refusal("the request", status)
		if status != http.StatusProxyAuthRequired {
			f.certainty = verdict.Likely // The page may be the server's.
		}
		return c.fail(answered, f)
	case c.inspector != "" && (page != "" || html && status == http.StatusForbidden):
		return c.fail("a web page answers in the API's place", likely(verdict.ProxyRefused, c.middlebox()+" "+answered+" with a page of its own"))
	case status >= 500 && status != http.StatusNotImplemented, status == http.StatusTooManyRequests:
		f := likely(verdict.ErrorStatus, fmt.Sprintf("%s %s, where a working API answers 401", c.Base.Hostname(), answered))
		f.status = status
		return c.fail(answered, f)
	case page != "":
		c.say(Noted, "%s; check the base URL's path", page)
		return true
	case status == http.StatusForbidden:
		c.say(Noted, "%s: for want of a key, or because this address or region is barred", answered)
		return true
	case status == http.StatusUnauthorized:
		answered += ", as it should with no key"
	}
	return c.pass("a dead API", "%s (%s)", answered, text.Duration(o.took))
}

// portalPage says how a reply looks like a sign-in page, or nothing.
func (c *checker) portalPage(o outcome) string {
	if o.reply == nil {
		return ""
	}
	to, err := o.reply.Location()
	switch status := o.reply.StatusCode; {
	case status == http.StatusNetworkAuthenticationRequired:
		return "a request is answered with " + statusLine(status)
	case status/100 == 3 && err == nil && to.Host != "" && to.Hostname() != c.Base.Hostname():
		return "a request is redirected to " + to.Hostname()
	case status == http.StatusOK && strings.Contains(o.reply.Header.Get("Content-Type"), "html"):
		return "a request is answered with a web page"
	}
	return ""
}

func (c *checker) samePageForAnyHost(ctx context.Context, first outcome) bool {
	o := c.ask(ctx, message{host: "streamwatch.invalid"}, 0, c.Patience)
	return o.reply != nil && o.reply.StatusCode == first.reply.StatusCode
}

// whyNoReply judges a request that ended without an answer.
func (c *checker) whyNoReply(ctx context.Context, o outcome) finding {
	if o.stalled {
		if f, found := c.blackHole(ctx); found {
			return f
		}
	}
	sent := fmt.Sprintf("%s arrived", text.Bytes(o.arrived))
	switch {
	case o.err != nil && strings.Contains(o.err.Error(), "bad record MAC"):
		return likely(verdict.Corruption, "TLS found damaged data: "+o.err.Error())
	case o.lossy():
		return likely(verdict.Loss, sent, o.losses())
	case o.stalled && o.info.Unacked > 0 && !c.route.local:
		return likely(verdict.FlowDropped, sent+", and nothing after that was acknowledged", "new connections open, and smaller packets do not help").
			advising("A filter on the way cuts connections once they carry data. Ask whoever runs the network, or use another one or a VPN.")
	case c.middlebox() != "":
		return unsettled(watchInstead, c.middlebox()+" took the request, and what became of it there cannot be seen")
	case o.stalled:
		return likely(verdict.Silent, sent+" and was acknowledged, but no answer came in "+text.Duration(o.took))
	case !errors.Is(o.err, io.ErrUnexpectedEOF):
		return unsettled(watchInstead, sent+", then: "+reason(o.err))
	}
	return likely(verdict.ClosedEarly, sent+", then the connection was closed with no answer")
}

// lossy reports whether a tenth of the segments was sent again. A connection
// that is cut off resends too, but only a few times.
func (o outcome) lossy() bool {
	return o.info.Total_retrans >= 20 && o.info.Total_retrans >= o.info.Data_segs_out/10
}

func (o outcome) losses() string {
	return fmt.Sprintf("%d of %d packets had to be sent again", o.info.Total_retrans, o.info.Data_segs_out)
}

func (c *checker) upload(ctx context.Context) bool {
	o := c.ask(ctx, message{padding: fullSegments, body: uploadSize}, 0, c.Patience)
	if o.reply == nil && o.err != nil { // A server that refuses early may reset before its answer is read.
		if again := c.ask(ctx, message{padding: fullSegments, body: uploadSize}, 0, c.Patience); again.reply != nil {
			o = again
		}
	}
	moved := fmt.Sprintf("%s in %s", text.Bytes(min(o.arrived, uploadSize)), text.Duration(o.took))
	switch {
	case o.lossy() && o.took > c.Patience:
		return c.fail("a 1 MB upload crawls: "+moved, likely(verdict.Loss, o.losses(), "small requests pass, which is why curl works"))
	case o.slow && !o.stalled:
		c.say(Noted, "slow but steady: %s", moved)
		return true
	case o.reply == nil, o.stalled && o.info.Unacked > 0:
		f := c.whyNoReply(ctx, o)
		f.evidence = append(f.evidence, "small requests pass, which is why curl works")
		return c.fail(fmt.Sprintf("a 1 MB upload fails after %s: %s", text.Bytes(min(o.arrived, uploadSize)), reason(o.err)), f)
	case o.reply.StatusCode == http.StatusRequestEntityTooLarge:
		f := proven(verdict.ErrorStatus, "1 MB, the size of a long conversation, is answered with "+statusLine(o.reply.StatusCode)).
			advising("Raise the gateway's limit on requests to 32 MB: nginx `client_max_body_size`.")
		f.status = o.reply.StatusCode
		return c.fail("a 1 MB upload is refused", f)
	case o.arrived < uploadSize:
		moved += ", then the server declined the rest"
	}
	if o.info.Total_retrans > 0 {
		moved += "; " + o.losses()
	}
	if !c.route.local && !c.tunProxy() {
		moved += fmt.Sprintf("; path MTU %d", c.packetSize(o))
	}
	return c.pass("an MTU black hole", "%s", moved)
}

// brief is long enough for a few round trips and one lost packet.
func (c *checker) brief() time.Duration { return min(c.Patience, 1500*time.Millisecond+6*c.rtt) }

// roundTrip is long enough for the kernel at the other end to answer.
func (c *checker) roundTrip() time.Duration { return min(c.Patience, 3*c.rtt+150*time.Millisecond) }
