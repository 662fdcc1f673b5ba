package correlate

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"streamwatch/correlate/event"
	"streamwatch/correlate/observe"
	"streamwatch/correlate/verdict"
)

// This file tests what shows only in a silence of minutes, which the lab's scaled timers never make.

// ping has the client send HTTP/2's PING, as Node does each minute. The server answers with these records.
func (w *wire) ping(answer ...uint16) {
	x, pace := &w.Exchange, w.pace
	x.Controls, x.Control, x.ControlSize = x.Controls+1, w.now, pingFrameSize
	w.pace = w.RTT
	w.receive(answer...).pace = pace
}

func (w *wire) pingFor(minutes int) {
	for range minutes {
		w.wait(time.Minute)
		w.ping(pingFrameSize)
	}
}

func TestAClientsPingsChangeNoReading(t *testing.T) {
	whole := append(slices.Clip(messages), 79, 222, 57)
	for name, c := range map[string]struct {
		records []uint16
		want    []*verdict.Verdict
	}{
		"an end of its own":              {append(slices.Clip(whole), endStreamSize), nil},
		"an end with the closing events": {append(slices.Clip(messages), 363), nil},
		"an answer without a stream":     {[]uint16{1400}, nil},
		"a run of deltas":                {messages, []*verdict.Verdict{verdict.Silent}},
		"two deltas in one frame":        {[]uint16{560, 300, 300, 300, 300, 300, 300, 600 - endStreamSize, 300}, []*verdict.Verdict{verdict.Silent}},
		"unlike events":                  {[]uint16{1446, 39, 142, 93, 86}, []*verdict.Verdict{verdict.Silent}},
	} {
		for _, minutes := range []int{0, 1, 3, 12} {
			t.Run(fmt.Sprint(name, ", ", minutes, " pings"), func(t *testing.T) {
				s := newScene(t, node)
				w := s.connect().http2().request(50_000)
				s.wait(time.Second)
				w.receive(c.records...).Reader = observe.EventLoop
				w.pingFor(minutes)
				s.wait(30 * time.Second)
				w.close()
				s.settled(c.want...)
			})
		}
	}
}

func TestPingsDoNotHideTheEndOfALaterAnswer(t *testing.T) {
	s := newScene(t, node)
	w := s.connect().http2()
	for _, size := range []int64{50_000, 52_000, 54_000} {
		w.request(size).receive(messages...).receive(79, 222, 57, endStreamSize).pingFor(12)
	}
	s.wait(30 * time.Second)
	w.close()
	s.settled()
	s.blameless()
}

// nginx holds the head of a silent stream until it has something else to send.
func TestAHeadThatAPingShookLooseIsNoProgress(t *testing.T) {
	heldHead := func(t *testing.T) *wire {
		w := newScene(t, node).connect().http2().request(50_000)
		w.wait(time.Minute)
		w.ping(768)
		w.wait(10 * time.Second)
		return w
	}
	t.Run("the client leaves", func(t *testing.T) {
		w := heldHead(t)
		w.pingFor(1)
		w.wait(5 * time.Second)
		w.close()
		w.settled(verdict.Silent)
	})
	t.Run("the answer comes", func(t *testing.T) {
		w := heldHead(t)
		w.receive(messages[1:]...).receive(endStreamSize).close()
		if in := w.settled(verdict.Thinking)[0]; in.Lost.Duration().Round(time.Second) != 70*time.Second {
			t.Errorf("the stall lasted 70 s, and is given as %v", in.Lost)
		}
	})
	t.Run("a whole answer crosses the ping", func(t *testing.T) {
		w := newScene(t, node).connect().http2().request(50_000)
		w.wait(time.Minute)
		w.ping(1400, pingFrameSize)
		w.wait(30 * time.Second)
		w.close()
		w.settled()
	})
}

func TestAResendFollowsATimeoutOfAnyLength(t *testing.T) {
	for name, resend := range map[string]func(*wire) *wire{
		"a close":                  func(w *wire) *wire { w.close(); w.wait(time.Second / 2); return w.connect().http2() },
		"a reset of the stream":    func(w *wire) *wire { w.cancel(); w.wait(time.Second / 2); return w },
		"a stream that is left be": func(w *wire) *wire { w.Reader = observe.NoReader; w.wait(time.Second / 2); return w.connect().http2() },
	} {
		for _, timeout := range []time.Duration{time.Minute, 90 * time.Second, 10 * time.Minute} {
			t.Run(fmt.Sprint(name, " after ", timeout), func(t *testing.T) {
				s := newScene(t, sdk)
				w := s.connect().http2().request(50_000)
				w.receive(messages...).Reader = observe.Owner
				s.wait(timeout)
				resend(w).request(50_000).receive(messages...).receive(79, 222, 57, endStreamSize).close()
				in := s.settled(verdict.Silent)[0]
				if retries := only[*event.Retry](s.events); len(retries) != 1 || in.Turn == event.Lost {
					t.Errorf("got %d retries, and the turn is %s", len(retries), in.Turn)
				}
			})
		}
	}
}

func TestAResendThatIsOverBetweenTwoSamplesIsCounted(t *testing.T) {
	s := newScene(t, sdk)
	w := s.connect().http2().request(50_000)
	w.Reader = observe.Owner
	s.wait(44 * time.Second)
	again := s.connect().http2().request(50_000).receive(1474, 400, endStreamSize)
	w.close()
	again.close()
	s.settled(verdict.Silent)
	if retries := only[*event.Retry](s.events); len(retries) != 1 {
		t.Errorf("got %d retries", len(retries))
	}
}

func TestAResendIsCountedBeforeItsStallIsJudged(t *testing.T) {
	s := newScene(t, node)
	w := s.connect().http2().request(48_000).receive(462, 616, 22, endStreamSize).request(50_000).receive(459)
	w.Reader = observe.EventLoop
	s.wait(37 * time.Second)
	s.slow = true
	w.cancel()
	s.wait(time.Second / 2)
	w.request(50_000).receive(986, endStreamSize).request(51_500).receive(954, 22, endStreamSize).close()
	s.settled(verdict.Silent)
	if retries := only[*event.Retry](s.events); len(retries) != 1 {
		t.Errorf("got %d retries", len(retries))
	}
}

func TestARequestLongAfterATimeoutIsNoResend(t *testing.T) {
	s := newScene(t, sdk)
	w := s.connect().http2().request(50_000)
	w.receive(messages...).Reader = observe.Owner
	s.wait(90 * time.Second)
	w.Reader = observe.NoReader
	s.wait(5 * time.Minute)
	s.connect().http2().request(50_000).receive(messages...).receive(79, 222, 57, endStreamSize).close()
	s.end()
	if retries := only[*event.Retry](s.events); len(retries) != 0 {
		t.Errorf("got %d retries", len(retries))
	}
}

func TestAnErrorIsKnownHoweverLongItsResendTakes(t *testing.T) {
	const errorReply = 1030
	for name, c := range map[string]struct {
		wait   time.Duration
		events int
		want   []*verdict.Verdict
	}{
		"an answer of minutes":   {200 * time.Millisecond, 300, []*verdict.Verdict{verdict.ErrorStatus}},
		"a CDN's timeout, twice": {125 * time.Second, 0, []*verdict.Verdict{verdict.ErrorStatus, verdict.EdgeTimeout}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, node)
			w := s.connect()
			for i := range c.want {
				w.request(5000)
				s.wait(c.wait)
				w.receive(errorReply)
				s.wait(450 * time.Millisecond << i)
			}
			w.request(5000).begin().pace = 900 * time.Millisecond
			w.receive(slices.Repeat([]uint16{deltaSize}, c.events)...).finish()
			s.wait(time.Minute)
			s.settled(c.want...)
			if retries := only[*event.Retry](s.events); len(retries) != len(c.want) {
				t.Errorf("got %d retries, want %d", len(retries), len(c.want))
			}
		})
	}
}

func TestAStallThatNothingShowedIsKnownHoweverLongItsResendTakes(t *testing.T) {
	s := newScene(t, node)
	w := s.connect().http2().request(50_000).receive(gemini[0])
	s.wait(37 * time.Second)
	w.close()
	s.wait(time.Second / 2)
	w = s.connect().http2().request(50_000).begin()
	w.pace = 900 * time.Millisecond
	w.receive(slices.Repeat([]uint16{deltaSize}, 300)...).receive(79, 222, 57, endStreamSize).close()
	s.settled(verdict.Silent)
}

func TestBehindABoxOneCloseAtARoundTimeIsNotTheServers(t *testing.T) {
	for name, c := range map[string]struct {
		proxied, passive bool
		silence          time.Duration
		want             *verdict.Verdict
	}{
		"nothing is known beyond it": {true, true, time.Minute, verdict.Unknown},
		"the server was reached":     {true, false, time.Minute, verdict.Silent},
		"an odd time":                {true, true, 62500 * time.Millisecond, verdict.ClosedEarly},
		"no box":                     {false, true, time.Minute, verdict.ClosedEarly},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, sdk)
			s.c.Passive = c.passive
			w := s.connect()
			if c.proxied {
				w.tunnel(200, "")
			}
			w.request(50_000).begin().Reader = observe.Owner
			s.wait(c.silence)
			w.In.FIN = s.now
			w.report("")
			w.close()
			s.settled(c.want)
		})
	}
}

func TestBehindAnInspectorAnErrorAtARoundTimeIsNotTheServers(t *testing.T) {
	for name, c := range map[string]struct {
		inspected bool
		wait      time.Duration
		want      *verdict.Verdict
	}{
		"a round time": {true, time.Minute, verdict.Unknown},
		"an odd time":  {true, 62500 * time.Millisecond, verdict.ErrorStatus},
		"no inspector": {false, time.Minute, verdict.ErrorStatus},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, sdk)
			w := s.connect()
			w.inspected, w.pace = c.inspected, w.RTT/2
			w.request(50_000).Reader = observe.Owner
			s.wait(c.wait)
			w.receive(330).close()
			s.wait(time.Second / 2)
			s.connect().request(50_000).receive(messages...).receive(79, 222, 57, lastChunkSize).close()
			s.settled(c.want)
		})
	}
}

func TestACompressedEventThatComesLateIsNoPing(t *testing.T) {
	for pause, want := range map[time.Duration]*verdict.Verdict{400 * time.Millisecond: verdict.Silent, 15 * time.Second: verdict.GaveUpEarly} {
		s := newScene(t, node)
		w := s.connect().http2()
		w.request(48_000).receive(messages...).receive(79, 222, 57, endStreamSize)
		s.wait(time.Second)
		w.request(50_000).receive(340, 90, 120, 60).report("")
		s.wait(pause)
		w.receive(27).Reader = observe.EventLoop
		s.wait(37 * time.Second)
		w.cancel()
		s.wait(time.Second / 2)
		w.request(50_000).receive(messages...).receive(79, 222, 57, endStreamSize)
		s.wait(time.Second)
		s.settled(want)
	}
}
