package stage_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
)

const slowDial = 250 * time.Millisecond

func TestSlowDialIsRacedByAnotherEndpointAndEndsWhenNobodyWaitsForIt(t *testing.T) {
	r := rig.New(t, rig.Config{})
	live, dead := r.Endpoint(), r.Endpoint()
	dead.Blackhole()
	s := r.Service(endpoints.ProtocolHTTP, inTurn, live, dead)
	caller := s.Call(rig.Post("a"))
	r.Advance(slowDial - 1)
	live.ExpectNoDial()
	r.Advance(1)
	live.Receive(rig.Post("a")).Relay(rig.OK("a"), caller)
	if dialing := s.Figures().Pool.Dialing; dialing != 1 {
		t.Errorf("%d dials go on", dialing)
	}
	r.Advance(5 * time.Second)
	if dialing := s.Figures().Pool.Dialing; dialing != 0 {
		t.Errorf("%d dials go on for nobody", dialing)
	}
}

func TestLastDialHasNoDeadlineAndYieldsToAnEndpointThatAppears(t *testing.T) {
	r, s, dead := rig.HTTP(t, "")
	dead.Blackhole()
	caller := s.Call(rig.Post("a"))
	r.Advance(time.Minute)
	caller.ExpectSilence()
	live := r.Endpoint()
	s.SetEndpoints(live)
	r.Advance(slowDial)
	live.Receive(rig.Post("a")).Relay(rig.OK("a"), caller)
}

// An HTTP/2 dial lasts until the server's SETTINGS, which the test can hold back.
func TestRequestGoesToWhicheverDialSucceedsFirst(t *testing.T) {
	const post = "headers 1 :method=POST :scheme=http :path=/ :authority=test end"
	for name, secondFails := range map[string]bool{"the second hangs": false, "the second fails": true} {
		t.Run(name, func(t *testing.T) {
			r := rig.New(t, rig.Config{})
			a, b := r.Endpoint(), r.Endpoint()
			r.Service(endpoints.ProtocolHTTP2, "retries.attempts=0", a, b).Dial().Client().Say(post)
			_, first := r.AcceptAny(a, b)
			r.Advance(time.Second)
			_, second := r.AcceptAny(a, b)
			r.Advance(time.Minute)
			if secondFails {
				second.Reset()
				r.Settle()
			}
			first.Server().Hear(post)
		})
	}
}

// The other endpoint has room only for another caller's streams, and nobody may queue.
func TestStreamsThatFindNoOtherDialStayWithTheSlowOne(t *testing.T) {
	post := func(id int) string {
		return fmt.Sprintf("headers %d :method=POST :scheme=http :path=/ :authority=test end", id)
	}
	r := rig.New(t, rig.Config{})
	a, b := r.Endpoint(), r.Endpoint()
	s := r.Service(endpoints.ProtocolHTTP2, "pool.maxConnections=1 pool.maxPending=0", a)
	s.Dial().Client().Say(post(1))
	a.Accept().Server().Hear(post(1))

	s.SetEndpoints(a, b)
	s.Dial().Client().Say(post(1), post(3))
	slow := b.Accept()
	r.Advance(time.Second)
	slow.Server().Hear(post(1), post(3))
}

func TestSessionAffinityOutlastsOneLostSYN(t *testing.T) {
	r := rig.New(t, rig.Config{})
	live, dead := r.Endpoint(), r.Endpoint()
	dead.Blackhole()
	s := r.Service(endpoints.ProtocolHTTP, inTurn, live, dead)
	s.Affinity = time.Hour
	s.SetEndpoints(live, dead)
	s.Call(rig.Get("a"))
	r.Advance(1250 * time.Millisecond)
	live.ExpectNoDial()
	r.Advance(slowDial)
	live.Receive(rig.Get("a"))
}

// The first attempt crosses the close, which earns the session's endpoint one more.
func TestSessionLeavesAnEndpointThatHasClosedAndThenRefuses(t *testing.T) {
	r := rig.New(t, rig.Config{})
	own, other := r.Endpoint(), r.Endpoint()
	s := r.Service(endpoints.ProtocolHTTP, "ejection.consecutiveFailures=0", own)
	s.Affinity = time.Hour
	s.SetEndpoints(own)
	caller := s.Call(rig.Get("a"))
	server := own.Receive(rig.Get("a"))
	server.Relay(rig.OK("a"), caller)
	s.SetEndpoints(own, other)
	caller.Relay(rig.Get("b"), server)
	own.Stop()
	server.Close()
	other.Receive(rig.Get("b")).Relay(rig.OK("b"), caller)
}
