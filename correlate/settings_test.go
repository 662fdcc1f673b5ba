package correlate

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"streamwatch/correlate/event"
	"streamwatch/correlate/observe"
	"streamwatch/correlate/verdict"
)

func TestAnAmbiguousURLIsToldOnceToEachUser(t *testing.T) {
	s := newScene(t, sdk)
	for pid, uid := range []uint32{1000, 1000, 1001} {
		s.observe(observe.Observation{Process: &observe.Process{PID: pid + 1, UID: uid, Name: "curl", AmbiguousURL: true}})
	}
	notices := only[*event.Notice](s.events)
	if len(notices) != 2 || notices[0].About.UID != 1000 || notices[1].About.UID != 1001 || !strings.Contains(notices[0].Text, "%40") {
		t.Errorf("got %+v", notices)
	}
}

func TestOnlyALookupThatIsSlowWithoutLossIsAFault(t *testing.T) {
	second := netip.MustParseAddr("192.0.2.53")
	say := func(s *scene, step observe.LookupStep, resolver netip.Addr, messages int) {
		for range messages {
			s.observe(observe.Observation{Lookup: &observe.Lookup{Conn: 99, PID: testPID, Host: apiHost, Resolver: resolver, Step: step}})
		}
	}
	lookUp := func(queries int, wait time.Duration, next netip.Addr) func(*scene) {
		return func(s *scene) {
			say(s, observe.Asked, router, queries)
			s.wait(wait)
			answers := router
			if next.IsValid() {
				say(s, observe.Asked, next, queries)
				answers = next
			}
			say(s, observe.Found, answers, 1)
			s.wait(time.Second)
		}
	}
	lost := lookUp(2, 5*time.Second, router)
	for name, c := range map[string]struct {
		play func(*scene)
		slow bool
	}{
		"a cold cache":                       {lookUp(2, 1200*time.Millisecond, netip.Addr{}), false},
		"a slow resolver":                    {lookUp(2, 3*time.Second, netip.Addr{}), true},
		"several lookups at a slow resolver": {lookUp(6, 3*time.Second, netip.Addr{}), true},
		"a dead first resolver":              {lookUp(2, time.Second, second), true},
		"one query that is lost":             {lookUp(1, 5*time.Second, second), false},
		"a resolver that loses one lookup":   {lost, false},
		"a resolver that loses each":         {func(s *scene) { lost(s); lost(s) }, true},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, sdk)
			if c.play(s); c.slow {
				s.settled(verdict.SlowDNS)
			} else {
				s.settled()
			}
		})
	}
}

func TestALimitOnDurationNeedsARepeatAndNoLongerAnswer(t *testing.T) {
	const ms = time.Millisecond
	early, limit := verdict.ClosedEarly, verdict.UpstreamDurationLimit
	for name, c := range map[string]struct {
		whole time.Duration
		cuts  []time.Duration
		want  *verdict.Verdict
	}{
		"once":                         {0, []time.Duration{60_000 * ms}, early},
		"twice at a round time":        {0, []time.Duration{60_000 * ms, 60_020 * ms}, limit},
		"twice at any time":            {0, []time.Duration{47_400 * ms, 47_500 * ms}, early},
		"three times at any time":      {0, []time.Duration{47_400 * ms, 47_500 * ms, 47_450 * ms}, limit},
		"twice, once late":             {0, []time.Duration{10_400 * ms, 10_030 * ms}, early},
		"three times, the first late":  {0, []time.Duration{10_400 * ms, 10_250 * ms, 10_030 * ms}, limit},
		"three times, the last late":   {0, []time.Duration{10_030 * ms, 10_030 * ms, 10_400 * ms}, limit},
		"three times near any time":    {0, []time.Duration{7_300 * ms, 7_550 * ms, 7_780 * ms}, early},
		"at different times":           {0, []time.Duration{30_000 * ms, 60_000 * ms}, early},
		"after one that lasted longer": {90 * time.Second, []time.Duration{60_000 * ms, 60_000 * ms}, early},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, sdk)
			stream := func(d time.Duration) *wire {
				w := s.connect()
				end := s.now.Add(d)
				for w.request(50_000).begin(); end.Sub(s.now) > time.Second; w.receive(deltaSize) {
					s.wait(500 * ms)
				}
				s.wait(end.Sub(s.now))
				return w
			}
			if c.whole > 0 {
				stream(c.whole).finish().close()
				s.wait(5 * time.Second)
			}
			for _, d := range c.cuts {
				w := stream(d)
				w.In.FIN = s.now
				w.report(observe.Close)
				s.wait(time.Second)
			}
			s.end()
			incidents := only[*event.Incident](s.events)
			if got := incidents[len(incidents)-1].Verdict(); got != c.want {
				t.Errorf("got %s/%s", got.Party, got.Cause)
			}
		})
	}
}
