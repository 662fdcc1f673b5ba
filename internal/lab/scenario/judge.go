package scenario

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"streamwatch/correlate/event"
	"streamwatch/correlate/verdict"
)

const clock = "15:04:05.000"

// complaint is how each client says that an attempt failed.
var complaint = regexp.MustCompile(`(?m)^attempt \d+: |^curl: \(|"subtype":"api_retry"|API Error`)

// aborted is how the simple clients say that their own socket was destroyed.
var aborted = regexp.MustCompile(`(?i)software caused connection abort|ECONNABORTED`)

// resends counts the requests that reached the API again: the same bytes, or without streaming.
func (w *World) resends() (n int) {
	seen := map[string]bool{}
	for _, r := range w.API.Requests() {
		if seen[string(r.Body)] || !r.Stream {
			n++
		}
		seen[string(r.Body)] = true
	}
	return n
}

// verify checks the scenario itself, without a look at streamwatch: a fault must
// have been felt, and a healthy run must have succeeded.
func (w *World) verify(c Case, run outcome) error {
	felt := run.err != nil || w.resends() > 0 || complaint.MatchString(run.text+run.stdout)
	switch harmless := c.harmless(); {
	case w.planned && w.struckAt().IsZero():
		return errors.New("the answer did not get as far as its fault")
	case w.Cancelled:
	case harmless && felt:
		return fmt.Errorf("an attempt failed that should not have (%d resends, exit: %v)", w.resends(), run.err) //nolint:errorlint // It may be nil.
	case harmless && len(w.API.Requests()) == 0:
		return errors.New("no request reached the API")
	case !harmless && !felt:
		return errors.New("the client felt no fault")
	}
	return nil
}

// Incidents returns the last word on each incident, in the order of their first mention.
func (r *Result) Incidents() (incidents []*event.Incident) {
	for _, e := range r.Events {
		if next, ok := e.(*event.Incident); ok {
			if i := slices.IndexFunc(incidents, func(old *event.Incident) bool { return old.ID == next.ID }); i >= 0 {
				incidents[i] = next
			} else {
				incidents = append(incidents, next)
			}
		}
	}
	return incidents
}

// Got is the verdict that counts: the first that has no place in the scenario, or
// else the wanted one, or else the last. It is nil if nothing was raised.
func (r *Result) Got() (got *verdict.Verdict) {
	for _, i := range r.Incidents() {
		if v := i.Verdict(); v != r.Want && !slices.Contains(r.Before, v) {
			return v
		} else if got == nil || got != r.Want {
			got = v
		}
	}
	return got
}

// FalseProofs returns each revision, open ones too, that calls a wrong verdict proven.
func (r *Result) FalseProofs() (wrong []*event.Incident) {
	for _, e := range r.Events {
		i, ok := e.(*event.Incident)
		if !ok || i.Certainty != verdict.Proven {
			continue
		}
		v := i.Verdict()
		// A live and silent connection is reported as such before its cause shows.
		onTheWay := r.Want != nil && (v == verdict.Thinking || v.Party == r.Want.Party && (i.State == event.Open || slices.Contains(r.Before, v)))
		if v == r.Want && r.Unproven || v != r.Want && !onTheWay {
			wrong = append(wrong, i)
		}
	}
	return wrong
}

// Label names a verdict, or the lack of one.
func Label(v *verdict.Verdict) string {
	if v == nil {
		return "nothing"
	}
	return fmt.Sprint(v.Party, "/", v.Cause)
}

func (r *Result) fault(format string, args ...any) {
	r.Wrong = append(r.Wrong, fmt.Sprintf(format, args...))
}

func (r *Result) judge(w *World, run outcome, timed bool) {
	if got := r.Got(); got != r.Want {
		r.fault("got %s, want %s", Label(got), Label(r.Want))
	}
	if wrong := r.FalseProofs(); len(wrong) > 0 {
		r.fault("called %s proven", Label(wrong[0].Verdict()))
	}
	var said strings.Builder
	for _, i := range r.Incidents() {
		if i.State != event.Settled {
			r.fault("incident %s was never settled", i.ID)
		}
		if len(i.Evidence) == 0 || i.Advice == "" {
			r.fault("incident %s lacks evidence or advice", i.ID)
		}
		fmt.Fprintln(&said, i.Evidence, i.Advice, i.Symptom)
	}
	if r.Want == nil && !slices.ContainsFunc(r.Events, func(e event.Event) bool { return e.Head().Type == event.TypeConnection }) {
		r.fault("was quiet, but watched no connection")
	}
	if len(r.Wrong) > 0 {
		return
	}
	for _, name := range w.Names {
		if !strings.Contains(said.String(), name) {
			r.fault("does not name %q", name)
		}
	}
	if cut := aborted.MatchString(run.text); cut != w.Cut {
		r.fault("the client's connection was cut: %t, want %t", cut, w.Cut)
	}
	r.judgeRetries(w)
	r.judgeStories(w)
	r.time(run.since, timed)
}

func (r *Result) judgeRetries(w *World) {
	retries := 0
	for _, e := range r.Events {
		retry, ok := e.(*event.Retry)
		if !ok {
			continue
		}
		retries++
		if !slices.ContainsFunc(r.Incidents(), func(i *event.Incident) bool { return i.ID == retry.Incident && i.Story == retry.Story }) {
			r.fault("attempt %d is tied to no incident of its story", retry.Attempt)
		}
		if w.Variant.Client == Claude && !w.Unlogged && retry.Source == "inferred" {
			r.fault("attempt %d was inferred, though the client's files tell of it", retry.Attempt)
		}
	}
	if want := max(w.Retries, w.resends()); retries < want && w.Late == 0 {
		r.fault("reported %d of %d retries", retries, want)
	}
}

// judgeStories checks that the attempts of a request are counted in order, as one story.
func (r *Result) judgeStories(w *World) {
	resent := map[string]int{}
	for _, e := range r.Events {
		if retry, ok := e.(*event.Retry); ok {
			if resent[retry.Story]++; retry.Attempt != resent[retry.Story]+1 {
				r.fault("retry %d of story %s is called attempt %d", resent[retry.Story], retry.Story, retry.Attempt)
			}
		}
	}
	stories := map[string]bool{}
	for _, i := range r.Incidents() {
		if stories[i.Story] = true; i.Attempt > resent[i.Story]+1 {
			r.fault("incident %s is of attempt %d, and no retry of its story led there", i.ID, i.Attempt)
		}
	}
	// No scenario breaks more than one request that reaches the API.
	if w.resends() > 0 && len(stories) > 1 {
		r.fault("told one request as %d stories", len(stories))
	}
}

func (r *Result) time(since time.Time, timed bool) {
	first := slices.IndexFunc(r.Events, func(e event.Event) bool {
		i, ok := e.(*event.Incident)
		return ok && i.Verdict() == r.Want
	})
	if first < 0 || since.IsZero() {
		return
	}
	r.Latency = r.Events[first].Head().Time.Sub(since)
	if timed && r.Within > 0 && r.Latency > r.Within {
		r.fault("took %.1f s, and %v are allowed", r.Latency.Seconds(), r.Within)
	}
}

// Summary is one line on the run.
func (r *Result) Summary() string {
	switch {
	case r.Broken != nil:
		return fmt.Sprintf("BROKEN %s: %v", r.Case, r.Broken)
	case r.Failed():
		return fmt.Sprintf("WRONG  %s: %s", r.Case, strings.Join(r.Wrong, "; "))
	case r.Latency > 0:
		return fmt.Sprintf("ok     %s (verdict after %.1f s)", r.Case, r.Latency.Seconds())
	}
	return fmt.Sprintf("ok     %s (%d requests in %.1f s)", r.Case, r.Requests, r.Took.Seconds())
}

// Details lists the events, what the client complained of, and where the run's files are.
func (r *Result) Details() string {
	var b strings.Builder
	for _, e := range r.Events {
		fmt.Fprintf(&b, "    %s %s ", e.Head().Time.Format(clock), e.Head().Type)
		switch e := e.(type) {
		case *event.Connection:
			fmt.Fprintln(&b, e.ID, e.Process, e.Host, e.Local, "→", e.Peer)
		case *event.Incident:
			fmt.Fprintf(&b, "%s on %s %s %s (%s): %s: %s\n", e.ID, e.Connection, e.State, Label(e.Verdict()), e.Certainty, e.Symptom, strings.Join(e.Evidence, " · "))
		case *event.Retry:
			fmt.Fprintln(&b, "attempt", e.Attempt, e.Source, "after", e.Incident)
		case *event.Request:
			fmt.Fprintln(&b, "on", e.Connection, "sent", e.Sent, "received", e.Received, e.Incident)
		case *event.Notice:
			fmt.Fprintln(&b, e.Text)
		}
	}
	for line := range strings.Lines(r.Text) {
		if len(r.Events) == 0 && strings.TrimSpace(line) != "" || complaint.MatchString(line) {
			fmt.Fprintf(&b, "    | %s\n", strings.TrimSpace(line))
		}
	}
	if r.Kept != "" {
		fmt.Fprintln(&b, "    kept in", r.Kept)
	}
	return b.String()
}
