package retrycore

import (
	"cmp"
	"fmt"
	"strings"
	"time"
)

// clients is the one table of the clients' timers and limits.
var clients = map[string]func(Setup, *settings) Client{
	ClaudeCode: claudeCode,
	Codex:      codex,
	GeminiCLI:  geminiCLI,
	SDK:        sdk,
}

// The cells of the clients' stream tables.
var (
	resend   = Reaction{Resends: Unlimited, Then: Abort}
	fallBack = Reaction{Then: Fallback}
	giveUp   = Reaction{Then: Abort}
	goOn     = Reaction{Then: Proceed}
)

func pick[T any](condition bool, yes, no T) T {
	if condition {
		return yes
	}
	return no
}

// claudeCode is version 2.1.358, measured against a scripted API.
func claudeCode(s Setup, env *settings) Client {
	const minute = 60_000
	patient := env.on(Variable{Name: "CLAUDE_CODE_RETRY_WATCHDOG",
		Meaning: "retry 429 and 529 without limit and the rest 300 times, and wait out long hints"})
	retries := env.count(Variable{Name: "CLAUDE_CODE_MAX_RETRIES", Default: pick[int64](patient, 300, 10), Max: pick[int64](patient, 0, 15),
		Meaning: "resends of one request"})
	timeout := env.duration(Variable{Name: "API_TIMEOUT_MS", Default: 10 * minute,
		Meaning: "wait for the headers, and for an answer without streaming; not for a stream"})
	whole := pick(env.read[len(env.read)-1].Set, timeout, 5*time.Minute)
	idle := env.duration(Variable{Name: "CLAUDE_BYTE_STREAM_IDLE_TIMEOUT_MS", Default: pick[int64](s.Relay, 5*minute, 3*minute), Min: 10_000, Max: 30 * minute,
		Meaning: "silence that aborts a stream"})
	firstByte := env.duration(Variable{Name: "CLAUDE_STREAM_FIRST_BYTE_TIMEOUT_MS", Default: idle.Milliseconds(), Min: 10_000, Max: 30 * minute,
		Meaning: "first wait for the headers; no effect behind a relay"})
	events := env.duration(Variable{Name: "CLAUDE_STREAM_IDLE_TIMEOUT_MS", Default: 5 * minute, Min: 5 * minute,
		Meaning: "time without a real event that aborts a stream; can only be raised"})
	socketTimer := env.on(Variable{Name: "API_FORCE_IDLE_TIMEOUT", Default: pick[int64](s.Relay, 1, 0),
		Meaning: "0 lifts the limit of about 300 s on the wait for the headers behind a relay"})
	noFallback := env.on(Variable{Name: "CLAUDE_CODE_DISABLE_NONSTREAMING_FALLBACK",
		Meaning: "end the turn where a broken stream would be resent without streaming"})
	wholeRetries := env.count(Variable{Name: "CLAUDE_CODE_NONSTREAMING_TIMEOUT_RETRIES", Default: Unlimited,
		Meaning: "resends of a request without streaming that timed out"})

	// Both waits for the headers run about this much longer than their setting.
	const slack = 3 * time.Second
	timers := Timers{Headers: timeout, Idle: min(idle, events), Whole: whole}
	switch {
	case !s.Relay:
		longest := max(timeout-time.Second, time.Second)
		timers.Headers, timers.HeadersAgain = min(firstByte+slack, longest), longest
	case socketTimer:
		timers.Headers = min(5*time.Minute+slack, timeout)
	}
	return Client{
		Policy: Policy{
			Retries:              retries,
			Backoff:              Backoff{First: 500 * time.Millisecond, Cap: 32 * time.Second, High: 1.25, SpreadHints: patient},
			Statuses:             []int{401, 408, 409, 429},
			ObeyAdvice:           true,
			MaxHint:              time.Minute,
			Patient:              patient,
			PatientCap:           5 * time.Minute,
			Overloads:            pick(strings.Contains(strings.ToLower(cmp.Or(s.Model, "opus")), "opus"), 3, 0),
			NonStreaming:         !noFallback,
			NonStreamingOn404:    true,
			NonStreamingTimeouts: wholeRetries + 1,
			Timers:               timers,
			Streams:              func(f Failure) Reaction { return claudeStreams(s, f) },
		},
		Banner:      claudeBanner(s),
		BlackHole:   72 * time.Second,
		QuickStatus: pick(s.Relay, 0, 503),
		OnlyPings:   events + 5*time.Minute,
	}
}

func claudeBanner(s Setup) time.Duration {
	switch {
	case before(s.Version, 2, 1, 185):
		return 10 * time.Second
	case s.Relay && !before(s.Version, 2, 1, 309):
		return 45 * time.Second
	}
	return 20 * time.Second
}

// before reports whether version is known and older than the one given.
func before(version string, major, minor, patch int) bool {
	var a, b, c int
	_, err := fmt.Sscanf(version, "%d.%d.%d", &a, &b, &c)
	return err == nil && cmp.Or(a-major, b-minor, c-patch) < 0
}

func claudeStreams(s Setup, f Failure) Reaction {
	if f.NonStreaming {
		return pick(f.Kind == Broken || f.Kind == Silence, resend, giveUp)
	}
	var (
		quick   = Reaction{Resends: 2, AtOnce: true, Then: Abort}
		once    = Reaction{Resends: 1, AtOnce: true, Then: Abort}
		onceN   = Reaction{Resends: 1, AtOnce: true, Then: Fallback}
		resendN = Reaction{Resends: 1, Then: Fallback}
		busy    = pick(s.Relay, Reaction{Resends: 2, Then: Fallback}, resend)
		// An interactive turn ends with the part that came; a headless one asks the model to resume.
		keep   = pick(s.Headless, goOn, giveUp)
		noHead = pick(s.Relay, resend, Reaction{Resends: 1, Then: Abort})
	)
	row := [...]struct{ truncated, broken, errorEvent, silence, garbled Reaction }{
		Nothing:      {fallBack, resend, resend, noHead, fallBack},
		Headers:      {fallBack, resend, busy, onceN, fallBack},
		Started:      {fallBack, resend, busy, fallBack, fallBack},
		MidThinking:  {resendN, resend, busy, fallBack, fallBack},
		ThinkingDone: {quick, quick, busy, once, quick},
		MidText:      {resendN, resend, pick(s.Relay, fallBack, resend), fallBack, fallBack},
		MidAnswer:    {keep, keep, keep, keep, keep},
		TextDone:     {keep, keep, keep, keep, keep},
		ToolDone:     {goOn, goOn, goOn, goOn, goOn},
	}[min(max(f.Stage, Nothing), ToolDone)]
	switch f.Kind {
	case Truncated:
		return row.truncated
	case ErrorEvent:
		return row.errorEvent
	case Silence:
		return row.silence
	case Garbled:
		return row.garbled
	case NotAPI:
		return fallBack
	}
	return row.broken
}

// codex is version 0.177.4, measured against a scripted API. It reads its settings
// from the model provider's section of config.toml. It has no timer for the
// headers, waits out any hint, and retries 429 only if that has one.
func codex(_ Setup, config *settings) Client {
	streams := config.count(Variable{Name: "stream_max_retries", Default: 5, Max: 100, Meaning: "resends after a stream broke"})
	requests := config.count(Variable{Name: "request_max_retries", Default: 4, Max: 100, Meaning: "resends after an error status, within each of those"})
	idle := config.duration(Variable{Name: "stream_idle_timeout_ms", Default: 300_000, Meaning: "silence that aborts a stream"})
	return Client{Policy: Policy{
		Retries:  (streams+1)*(requests+1) - 1,
		Backoff:  Backoff{First: 200 * time.Millisecond, Cap: 3200 * time.Millisecond, Low: 0.9, High: 1.1},
		Statuses: []int{401, 403, 404, 408},
		Timers:   Timers{Idle: idle},
		Streams: func(f Failure) Reaction {
			return pick(f.Stage == Nothing, resend, Reaction{Resends: streams, Then: Abort})
		},
	}, OnlyPings: idle, BlackHole: 30 * time.Second}
}

// geminiCLI is version 0.72.0, measured likewise. It ignores Retry-After, and
// resends a broken stream sooner than its backoff says: after 1, 2 and 4 s.
func geminiCLI(_ Setup, config *settings) Client {
	attempts := config.count(Variable{Name: "general.maxAttempts", Default: 10, Min: 1, Max: 10, Meaning: "attempts of one request"})
	return Client{Policy: Policy{
		Retries:  attempts - 1,
		Backoff:  Backoff{First: 5 * time.Second, Cap: 30 * time.Second, Low: 0.7, High: 1.3},
		Statuses: []int{429, 499},
		Timers:   Timers{Headers: time.Minute, Idle: 5 * time.Minute, Whole: time.Minute},
		Streams: func(f Failure) Reaction {
			return pick(f.Stage == Nothing, resend, Reaction{Resends: 3, AtOnce: true, Then: Abort})
		},
	}, BlackHole: 72 * time.Second}
}

// sdk takes its settings in code, where they cannot be seen.
func sdk(Setup, *settings) Client {
	return Client{Policy: Policy{
		Retries:    2,
		Backoff:    Backoff{First: 500 * time.Millisecond, Cap: 8 * time.Second, Low: 0.75},
		Statuses:   []int{408, 409, 429},
		ObeyAdvice: true,
		Timers:     Timers{Headers: 10 * time.Minute, Idle: 10 * time.Minute, Whole: 10 * time.Minute},
		Streams:    func(f Failure) Reaction { return pick(f.Stage == Nothing, resend, giveUp) },
	}}
}
