package diagnose

import (
	"fmt"
	"time"

	"streamwatch/correlate/observe"
	"streamwatch/correlate/reply"
	"streamwatch/internal/view/text"
)

var endWords = map[observe.End]string{
	observe.ClientClosed: "closed by the client", observe.PeerClosed: "closed by the peer", observe.PeerReset: "reset",
	observe.TimedOut: "timed out", observe.Cut: "cut", observe.ConnectFailed: "connect failed",
	observe.TunnelRefused: "refused by the proxy", observe.Unresolved: "name not found", observe.Unseen: "closed",
}

// EndWords words the end of an attempt.
func EndWords(end observe.End) string {
	if words, ok := endWords[end]; ok {
		return words
	}
	return "the client moved on"
}

// Symptom says what the user met: "answer stopped after 18 kB, silent 6.1 s".
func Symptom(f *Facts, j *Judgement) string {
	received := f.Reply.Bytes
	var what string
	switch {
	case f.End == observe.Unresolved:
		return "name not found"
	case f.Lookup != nil:
		return "name found after " + text.Duration(Between(f.Start, f.Ended))
	case f.End == observe.Unseen && !f.Peer.IsValid():
		return "attempt failed"
	case f.Status() >= 400:
		return fmt.Sprintf("status %d", f.Status())
	case j.Outlived:
		return "answer paused for " + text.Duration(f.Reply.Silence)
	case f.Stage == observe.Resolving, f.Stage == observe.Connecting:
		what = "no connection"
	case f.Stage == observe.Tunnelling:
		what = "no tunnel"
	case f.Stage != observe.Exchanging:
		what = "TLS handshake stopped"
	case !f.Uploaded && received == 0:
		what = "upload stopped after " + text.Bytes(f.arrived())
	case f.Adopted && f.Socket.Exchange.Start.IsZero() && received == 0 && f.Unprivileged:
		what = "answer stopped" // without root, every connection is found only after it has begun
	case f.Adopted && f.Socket.Exchange.Start.IsZero() && received == 0:
		what = "stalled before streamwatch started"
	case received == 0:
		what = "no answer to a request of " + text.Bytes(f.Up)
	case f.Reply.State == reply.Ended, f.End == observe.Finished, f.End == observe.Abandoned && !f.LeftByClient():
		return "reply of " + text.Bytes(received)
	default:
		what = "answer stopped after " + text.Bytes(received)
	}
	if silence := f.Silence(); silence >= time.Second {
		what += ", silent " + text.Duration(silence)
	}
	if f.Broke() && f.End != observe.ConnectFailed {
		what += ", " + EndWords(f.End)
	}
	return what
}
