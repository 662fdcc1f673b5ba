package correlate

import (
	"streamwatch/correlate/observe"
	"streamwatch/retrycore"
)

// accountable says whether a verdict on the request may be given: it must be one
// that the user is waiting for.
func (c *Correlator) accountable(r *request, j *judgement) bool {
	p := r.conn.process
	switch {
	case r.partial || r.superseded() || r.incident == nil && r.repeatsPreliminary():
		return false
	case r.gaveUp() || r.incident != nil && r.recovered.IsZero():
		return true
	case r.journaled() && r.attempt == nil:
		r.heldBack = r.heldBack || r.awaitsFiles()
		return false
	case r.journaled() && !r.attempt.answered.IsZero():
		// The client keeps what came of a broken answer, and calls that answered.
		return r.broke() && r.expects() == something && r.endedAt.Before(r.attempt.answered) || j.despiteAnswer
	case r.awaitsFiles():
		r.heldBack = true
		return false
	case p.Client == retrycore.ClaudeCode && !r.journaled() && r.stage() == exchanging && r.up() < leastPrompt && !r.conn.Adopted:
		return false
	case r.head != nil && !r.head.Post && r.reading() == ended:
		return false
	}
	// A reply that may have been whole is tested once, soon after its last byte. That the
	// path should have died just then, and after the answer's end, is too much of a chance.
	// And a client that has just been retrying is not done when the server closes at once.
	again := r.previous != nil && r.broke() && r.silence() < leastBackoff && r.sample.In.Alert.IsZero() && sameEnd(r.previous, r)
	return r.expects() == something || j.despiteAnswer || again || r.expects() == maybe && c.cutOff(r.outer())
}

// cutOff says that a connection was found unusable at its first test.
func (c *Correlator) cutOff(w *request) bool {
	moved := w.conn.route.SourceGone && w.conn.rerouted.Sub(w.progress()) < c.probeAfter()
	return w.dead() || moved || w.finding(observe.TestSilence).Unheard
}
