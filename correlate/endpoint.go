package correlate

import (
	"net/netip"
	"slices"
	"time"

	"streamwatch/correlate/diagnose"
	"streamwatch/correlate/observe"
	"streamwatch/correlate/reply"
	"streamwatch/correlate/verdict"
)

const (
	// maxEndpoints bounds what is remembered under --all.
	maxEndpoints = 1024
	// maxRemembered is how many like events of one endpoint are compared.
	maxRemembered = 16
	// certificateAge is how long a certificate stands for its peer.
	certificateAge = 10 * time.Minute
	// anthropicHost speaks the Messages API, and pings while a model thinks.
	anthropicHost = "api.anthropic.com"
)

// endpoint is what the requests to one host have shown.
type endpoint struct {
	replies reply.Endpoint
	// These are those of diagnose.Earlier.
	closes  []time.Duration
	answers []diagnose.Answer
	faults  []diagnose.Fault
	breaks  []diagnose.Break
	// slowLookup says that the latest lookup of its name took long.
	slowLookup bool

	// synTTL is that of the latest SYN-ACK from addr.
	addr   netip.Addr
	synTTL uint8

	certificate *observe.Finding
	certified   netip.AddrPort
	certifiedAt time.Time
	// certifying is when a test of the certificate last began.
	certifying time.Time
}

func (c *Correlator) endpoint(host string) *endpoint {
	if c.endpoints[host] == nil {
		if len(c.endpoints) >= maxEndpoints {
			clear(c.endpoints)
		}
		c.endpoints[host] = &endpoint{}
	}
	return c.endpoints[host]
}

// certificateOf returns a recent finding on a peer's certificate, or nil.
func (e *endpoint) certificateOf(peer netip.AddrPort, now time.Time) *observe.Finding {
	if e.certified != peer || now.Sub(e.certifiedAt) >= certificateAge {
		return nil
	}
	return e.certificate
}

// learnClose notes after what silence the peer has closed a request that was still wanted.
func (e *endpoint) learnClose(r *request) {
	wanted := r.Reply.Open() || (r.expects == diagnose.Something || r.link.resend != nil) && r.Reply.State != reply.Ended
	if r.EndedByPeer() && r.Stage == observe.Exchanging && r.Silence() >= diagnose.LeastTimer && wanted && !r.closeLearned {
		e.closes, r.closeLearned = appendBounded(e.closes, r.Silence(), maxRemembered), true
	}
}

// learnResend corrects the lessons of a request that had looked answered.
func (e *endpoint) learnResend(r *request) {
	e.learnClose(r)
	e.answers = slices.DeleteFunc(slices.Clone(e.answers), func(a diagnose.Answer) bool { return a.Serial == r.serial })
}

// learnBreak notes how far an attempt with a verdict has got.
func (e *endpoint) learnBreak(f *diagnose.Facts, v *verdict.Verdict) {
	e.breaks = slices.DeleteFunc(slices.Clone(e.breaks), func(b diagnose.Break) bool { return b.Start.Equal(f.Start) })
	b := diagnose.Break{Start: f.Start, Stopped: f.Progress, Verdict: v, Extent: f.Outer().Extent()}
	own := f.Extent()
	b.Lasted, b.Upload = own.Lasted, own.Upload
	e.breaks = appendBounded(e.breaks, b, maxRemembered)
}

// learnAnswer notes a request that has run its course, if it went well.
func (e *endpoint) learnAnswer(r *request, now time.Time) {
	// An error comes sooner than a model can answer.
	const leastInference = time.Second
	result := r.outcome().Result
	accepted := result == observe.Answered || result == "" && (!r.Reply.Short || r.Reply.Wait >= leastInference)
	healthy := r.standing().Verdict == nil || r.judged.void
	known := slices.ContainsFunc(e.answers, func(a diagnose.Answer) bool { return a.Serial == r.serial })
	if known || !healthy || !accepted || r.expects == diagnose.Something || r.Reply.Bytes == 0 || r.Stage != observe.Exchanging {
		return
	}
	p, left := r.client(), r.Reply.State == reply.Unsure && r.LeftByClient() && r.Silence() > diagnose.LeastTimer && !r.Reply.Expired && !r.Reply.Unheeded
	answer := diagnose.Answer{Serial: r.serial, At: now, PID: p.PID, UID: p.UID, Streamed: r.Reply.Streamed, Doubtful: result == "" && (r.Reply.Short || left)}
	answer.Up, answer.Extent = r.Up, r.Extent()
	if a := r.account.attempt; a != nil {
		answer.Conversation = a.Conversation
	}
	e.answers = appendBounded(e.answers, answer, maxRemembered)
}
