package proxy

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"streamwatch/correlate"
	"streamwatch/correlate/event"
	"streamwatch/correlate/observe"
	"streamwatch/correlate/verdict"
	"streamwatch/retrycore"
	"streamwatch/retrycore/exchange"
)

// This file asks the correlator for its verdict on a failed attempt, before the engine decides.
// A watch would tell too late, and may be another process's. The rules are the same.

// maxRecent is as many attempts as the correlator compares.
const maxRecent = 16

// recent holds the accounts of the latest attempts that have ended.
type recent struct {
	mu       sync.Mutex
	attempts [][]observe.Observation
}

func (r *recent) add(account []observe.Observation) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.attempts = append(r.attempts[max(len(r.attempts)+1-maxRecent, 0):], account)
}

func (r *recent) all() []observe.Observation {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Concat(r.attempts...)
}

// judge is the engine's Judge. It leaves a server's own errors to speak for themselves.
func (p *Proxy) judge(a exchange.Attempt) exchange.Verdict {
	if k := a.Failure.Kind; k == retrycore.ErrorEvent || k == retrycore.ErrorStatus && a.Status != http.StatusRequestEntityTooLarge {
		return exchange.Verdict{}
	}
	if before := a.Previous; before != nil && before.Verdict.TooLarge && before.Host == a.Host && a.Failure.Path == retrycore.PathDead {
		// A whole answer comes in one burst, so less of it may pass than of a stream.
		return exchange.Verdict{Text: before.Verdict.Text, Final: true}
	}
	in := incidentOf(p.recent.all(), p.account(exchange.Ended, &a))
	if in == nil || in.Party == verdict.Undetermined || in.Party == verdict.None {
		return exchange.Verdict{}
	}
	v := in.Verdict()
	text := fmt.Sprintf("%s %s (%s): %s. %s", strings.ToUpper(string(v.Party)), v.Headline, in.Certainty, strings.Join(in.Evidence, "; "), in.Advice)
	if v == verdict.VolumeLimit && a.Stream && a.Down > 0 {
		return exchange.Verdict{Text: text, TooLarge: true}
	}
	return exchange.Verdict{Text: text, Final: final(v, &a)}
}

// shortestLimit is the least that a gateway allows a request by default, which AWS Lambda does.
const shortestLimit = 3 * time.Second

// final reports whether a verdict names a limit or a setting. To stop too soon loses a turn, so
// a limit that is known only from a repeat needs more here than it does to be reported.
func final(v *verdict.Verdict, a *exchange.Attempt) bool {
	switch v {
	case verdict.SizeLimit:
		return a.Status == http.StatusRequestEntityTooLarge
	case verdict.DurationLimit, verdict.UpstreamDurationLimit:
		return a.At.Sub(a.Start) >= shortestLimit && a.Previous != nil
	case verdict.VolumeLimit:
		return a.Previous != nil && (a.Number > 2 || frozeInUpload(a) && frozeInUpload(a.Previous))
	}
	return v == verdict.WrongScheme || v == verdict.ProxyProtocol || v == verdict.LoopbackProxied
}

// frozeInUpload fits a request that died on its way, and that neither smaller segments nor another address could help.
func frozeInUpload(a *exchange.Attempt) bool {
	link := a.Failure.Link
	return a.Status == 0 && a.TCP.Unacked > 0 && !link.LargeLost && !link.Peer.IsValid()
}

// incidentOf returns the one that an attempt's account leads to after earlier ones, or nil.
func incidentOf(earlier, account []observe.Observation) (in *event.Incident) {
	// Its own pid tells the attempt's incident from theirs.
	const pid = 1
	c := correlate.New(correlate.Config{StallAfter: time.Minute, Passive: true, Unprivileged: true})
	for _, o := range account {
		if o.Call != nil {
			o.Call.PID = pid
		}
	}
	for _, o := range slices.Concat(earlier, account, []observe.Observation{{Ending: true}, {Ended: true}}) {
		if o.Call != nil {
			o.Time = o.Call.At
		}
		for _, e := range c.Observe(o).Events {
			if found, ok := e.(*event.Incident); ok && found.PID == pid {
				in = found
			}
		}
	}
	return in
}
