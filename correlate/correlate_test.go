package correlate

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"streamwatch/correlate/event"
	"streamwatch/correlate/observe"
	"streamwatch/correlate/verdict"
)

func TestTenMinutesOfSilenceAreOneIncident(t *testing.T) {
	s := newScene(t, sdk)
	s.connect().request(50_000).begin()
	onset := s.now
	s.wait(10 * time.Minute)
	s.settled(verdict.Silent)

	var steps []string
	for _, in := range only[*event.Incident](s.events) {
		steps = append(steps, fmt.Sprint(in.Cause, " ", in.Time.Sub(onset)))
	}
	if want := []string{"thinking 20s", "silent 45s", "silent 10m0s"}; !slices.Equal(steps, want) {
		t.Errorf("got %q, want %q", steps, want)
	}
	if n := len(s.questions); n > 122 {
		t.Errorf("%d tests in ten minutes, want one every 5 s", n)
	}
}

func TestPingsAreThinkingAndShowTheBanner(t *testing.T) {
	s := newScene(t, claude)
	s.attempt("a1", "", 1)
	w := s.connect().request(50_000).begin()
	for range 5 {
		s.wait(30 * time.Second)
		w.receive(42)
	}
	w.finish()
	s.outcome("a1", observe.Answered)
	s.wait(time.Minute)
	if in := s.settled(verdict.Thinking)[0]; !in.Banner {
		t.Error("the banner must have shown")
	}
}

func TestADeadFlowIsTiedToItsRetry(t *testing.T) {
	s := newScene(t, claude)
	s.attempt("a1", "", 1)
	w := s.connect().request(50_000).begin()
	w.dead = true
	onset := s.now
	s.wait(72 * time.Second)
	first := only[*event.Incident](s.events)[0]
	if first.Time.Sub(onset) != 2*time.Second || !strings.HasPrefix(first.Outlook, "will give up in 70 s") {
		t.Errorf("first said after %v: %q", first.Time.Sub(onset), first.Outlook)
	}
	w.Error = 110
	w.report(observe.Close)
	s.attempt("a2", "a1", 2)
	s.connect().request(50_000).begin().finish()
	s.outcome("a2", observe.Answered)
	in := s.settled(verdict.FlowDropped)[0]
	retries := only[*event.Retry](s.events)
	if len(retries) != 1 || retries[0].Incident != in.ID || retries[0].Attempt != 2 || retries[0].After != 72 || in.Certainty != verdict.Proven {
		t.Errorf("got %+v after %+v", retries, in)
	}
}

func TestAFlowingStreamIsTestedEarlyAndABlipIsNoFault(t *testing.T) {
	for name, c := range map[string]struct {
		rtt   time.Duration
		asked []time.Duration
	}{
		"near": {30 * time.Millisecond, []time.Duration{2 * time.Second, 5 * time.Second}},
		"far":  {300 * time.Millisecond, []time.Duration{5 * time.Second}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, sdk)
			w := s.connect()
			w.RTT, w.Reader, w.dead, w.down = c.rtt, observe.Owner, true, true
			w.request(50_000).begin()
			onset := s.now
			s.wait(4 * time.Second)
			w.dead, w.down = false, false
			s.wait(2 * time.Second)
			w.finish()
			var asked []time.Duration
			for _, at := range s.askedAt {
				asked = append(asked, at.Sub(onset))
			}
			if !slices.Equal(asked, c.asked) {
				t.Errorf("tested after %v", asked)
			}
			s.blameless()
			s.settled()
		})
	}
}

func TestAttemptsShareAStoryWhenTheWireIsAheadOfTheFiles(t *testing.T) {
	s := newScene(t, claude)
	for i, resends := range []string{"", "a1", "a2"} {
		w := s.connect().request(50_000)
		w.In.FIN = s.now
		w.report(observe.Close)
		s.attempt(fmt.Sprint("a", i+1), resends, i+1)
		s.wait(time.Second)
	}
	incidents := s.settled(verdict.ClosedEarly, verdict.ClosedEarly, verdict.ClosedEarly)
	for i, in := range incidents {
		if in.Story != incidents[0].Story || in.Attempt != i+1 {
			t.Errorf("incident %d is attempt %d of %s", i, in.Attempt, in.Story)
		}
	}
}

func TestTheLastAttemptNamesTheErrorOfThoseLikeIt(t *testing.T) {
	s := newScene(t, claude)
	for i, size := range []uint16{900, 640, 640, 642} {
		s.attempt(fmt.Sprint("a", i+1), []string{"", "a1", "a2", "a3"}[i], i+1)
		w := s.connect().request(50_000)
		s.wait(time.Second)
		w.receive(size).close()
		s.wait(time.Duration(1+2*i) * time.Second)
	}
	s.observe(observe.Observation{Outcome: &observe.Outcome{PID: testPID, Attempt: "a4", Result: observe.Failed, Status: 401}})
	s.settled(verdict.ErrorStatus, verdict.KeyRejected, verdict.KeyRejected, verdict.KeyRejected)
}

func TestSleepIsNobodysFaultButTheClients(t *testing.T) {
	s := newScene(t, sdk)
	w := s.connect().request(50_000).begin()
	s.now, w.dead = s.now.Add(time.Hour), true
	s.observe(observe.Observation{Clock: &observe.Clock{Slept: time.Hour}})
	s.wait(10 * time.Second)
	s.settled(verdict.Suspended)
}

func TestSleepThatTheStreamSurvivesIsNoStall(t *testing.T) {
	s := newScene(t, sdk)
	w := s.connect().request(50_000).begin()
	s.now = s.now.Add(2 * time.Minute)
	s.observe(observe.Observation{Clock: &observe.Clock{Slept: 2 * time.Minute}})
	s.wait(3 * time.Second)
	w.finish()
	s.settled()
}

func TestAClockStepMovesTimesAndNothingElse(t *testing.T) {
	s := newScene(t, claude)
	s.observe(observe.Observation{Clock: &observe.Clock{Skew: -time.Hour}})
	s.attempt("a1", "", 1)
	s.connect().request(50_000).begin()
	onset := s.now
	s.wait(time.Minute)
	if in := s.settled(verdict.Silent)[0]; !in.Onset.Equal(onset.Add(-time.Hour)) || in.Lost != 60 {
		t.Errorf("onset %v, lost %v", in.Onset, in.Lost)
	}
}

func TestNoVerdictOnPartialEvidence(t *testing.T) {
	s := newScene(t, sdk)
	w := s.connect().request(50_000).begin()
	s.observe(observe.Observation{Lost: 3})
	s.observe(observe.Observation{Vanished: w.Conn})
	s.wait(time.Second)
	s.connect().request(50_000).begin().finish()
	s.wait(time.Minute)
	s.settled()
	if notices := only[*event.Notice](s.events); len(notices) != 1 || notices[0].Lost != 3 {
		t.Errorf("got the notices %+v", notices)
	}
}

func TestAReusedPIDIsAnotherProcess(t *testing.T) {
	s := newScene(t, sdk)
	w := s.connect().request(50_000).begin()
	w.In.FIN = s.now
	w.report(observe.Close)
	s.observe(observe.Observation{Exited: testPID})
	s.observe(observe.Observation{Process: &observe.Process{PID: testPID, Name: "node"}})
	s.wait(time.Second)
	s.connect().request(50_000).begin().finish()
	s.wait(time.Second)
	if in := s.settled(verdict.ClosedEarly)[0]; in.Process != "python" || len(only[*event.Retry](s.events)) != 0 {
		t.Errorf("the incident of %s got a retry of another process", in.Process)
	}
}

func TestParallelConversationsInOneMillisecond(t *testing.T) {
	for _, stalls := range []int{0, 1} {
		s := newScene(t, claude)
		s.attempt("a1", "", 1)
		s.attempt("b1", "", 1)
		wires := []*wire{s.connect().request(50_000), s.connect().request(50_000)}
		wires[stalls].begin()
		wires[1-stalls].begin().finish()
		s.wait(time.Second)
		s.outcome("a1", observe.Answered)
		s.wait(time.Minute)
		if in := s.settled(verdict.Silent)[0]; in.Local.Port() != uint16(stalls+1) {
			t.Errorf("connection %d stalled, and %d was blamed", stalls+1, in.Local.Port())
		}
	}
}

func TestTelemetryThatHangsIsNoIncident(t *testing.T) {
	s := newScene(t, claude)
	s.attempt("a1", "", 1)
	s.connect().request(50_000).begin().finish()
	s.outcome("a1", observe.Answered)
	s.wait(20 * time.Second)
	s.connect().request(380_000)
	s.wait(5 * time.Minute)
	s.settled()
}

func TestAnIdleConnectionIsLeftAlone(t *testing.T) {
	s := newScene(t, sdk)
	s.connect().request(50_000).begin().finish()
	s.wait(time.Hour)
	if len(s.questions) > 0 || !s.c.Next().IsZero() {
		t.Errorf("asked %v, and wants the time again at %v", s.questions, s.c.Next())
	}
}

func TestNothingIsKeptOfRequestsThatAreOver(t *testing.T) {
	for _, p := range []observe.Process{sdk, claude} {
		s := newScene(t, p)
		for i := range 600 {
			id := fmt.Sprint("a", i)
			if p.Client != "" {
				s.attempt(id, "", 1)
			}
			w := s.connect().request(50_000 + 500*int64(i)).begin()
			if w.dead = i%3 == 0; w.dead {
				s.wait(10 * time.Second)
				s.outcome(id, observe.Cancelled)
			} else {
				w.finish()
				s.outcome(id, observe.Answered)
			}
			w.close()
			s.wait(time.Second)
		}
		s.wait(time.Hour)
		c := s.c
		if n := len(c.conns) + len(c.open) + len(c.schedule) + len(c.processes[testPID].awaited) + c.questions + len(s.wires); n > 0 {
			t.Errorf("%s: %d connections, %d open, %d due, %d awaited", p.Name, len(c.conns), len(c.open), len(c.schedule), len(c.processes[testPID].awaited))
		}
	}
}

// Whatever happens in whatever order, readers can rely on what the events promise.
func TestEventsKeepTheirPromises(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		s := newScene(t, rapid.SampledFrom([]observe.Process{sdk, claude}).Draw(rt, "process"))
		attempts := 0
		onWire := func(do func(*wire)) func(*rapid.T) {
			return func(rt *rapid.T) {
				if w := s.wires[observe.ConnID(rapid.IntRange(0, s.opened).Draw(rt, "wire"))]; w != nil && w.Out.FIN.IsZero() && w.Error == 0 {
					do(w)
				}
			}
		}
		id := func(n int) string { return fmt.Sprint("a", n) }
		rt.Repeat(map[string]func(*rapid.T){
			"connect": func(*rapid.T) { s.connect().request(50_000) },
			"request": onWire(func(w *wire) { w.request(50_000) }),
			"begin":   onWire(func(w *wire) { w.begin() }),
			"finish":  onWire(func(w *wire) { w.finish() }),
			"error":   onWire(func(w *wire) { w.receive(300) }),
			"die":     onWire(func(w *wire) { w.dead = true }),
			"close":   onWire((*wire).close),
			"reset": onWire(func(w *wire) {
				w.Error, w.Reset = 104, observe.Packet{Time: s.now, TTL: 64}
				w.report(observe.Close)
			}),
			"wait":    func(rt *rapid.T) { s.wait(time.Duration(rapid.IntRange(0, 90_000).Draw(rt, "ms")) * time.Millisecond) },
			"attempt": func(*rapid.T) { attempts++; s.attempt(id(attempts), "", 1) },
			"resend":  func(*rapid.T) { attempts++; s.attempt(id(attempts), id(attempts-1), 2) },
			"outcome": func(rt *rapid.T) {
				s.outcome(id(attempts), rapid.SampledFrom([]observe.Result{observe.Answered, observe.Retrying, observe.Failed, observe.Cancelled}).Draw(rt, "result"))
			},
		})
		s.end()
		states, connections := map[string]event.State{}, map[string]bool{}
		for _, e := range s.events {
			switch e := e.(type) {
			case *event.Connection:
				connections[e.ID] = true
			case *event.Incident:
				if states[e.ID] == event.Settled || !connections[e.Connection] || len(e.Evidence) == 0 || e.Advice == "" || e.Story == "" {
					rt.Fatalf("bad revision %+v", e)
				}
				states[e.ID] = e.State
			case *event.Retry:
				if states[e.Incident] == "" {
					rt.Fatalf("a retry points to no incident: %+v", e)
				}
			}
		}
		for id, state := range states {
			if state != event.Settled {
				rt.Fatalf("%s was never settled", id)
			}
		}
	})
}

func TestStreamsThatDieTogetherShowNoLimitOnVolume(t *testing.T) {
	s := newScene(t, sdk)
	wires := []*wire{s.connect(), s.connect()}
	for _, w := range wires {
		w.request(50_000).begin().receive(9000)
	}
	for _, w := range wires {
		w.receive(deltaSize, deltaSize, deltaSize).dead = true
	}
	s.wait(time.Minute)
	s.settled(verdict.FlowDropped, verdict.FlowDropped)
}

func TestALimitOnAnUploadLiesInTheLastFlight(t *testing.T) {
	type upload struct{ sent, inFlight uint32 }
	for name, c := range map[string]struct {
		first, second upload
		want          *verdict.Verdict
		symptom       string
	}{
		"the window was wider the second time": {upload{30_000, 21_000}, upload{46_400, 32_400}, verdict.VolumeLimit, "upload stopped after 14 kB"},
		"far more arrived the second time":     {upload{30_000, 21_000}, upload{146_000, 31_000}, verdict.FlowDropped, "upload stopped after 115 kB"},
	} {
		t.Run(name, func(t *testing.T) {
			const size = 500_000
			s := newScene(t, sdk)
			for _, u := range []upload{c.first, c.second} {
				w := s.connect().request(int64(u.sent))
				w.Exchange.Acked, w.Out.Moved, w.dead = time.Time{}, s.now, true
				w.InFlight, w.Unacked = u.inFlight, size-u.sent+u.inFlight
				w.report("")
				s.wait(time.Minute)
				w.close()
			}
			if got := s.settled(verdict.FlowDropped, c.want)[1].Symptom; !strings.HasPrefix(got, c.symptom) {
				t.Errorf("the symptom is %q, want %q", got, c.symptom)
			}
		})
	}
}
