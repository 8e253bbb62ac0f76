package h2relay_test

import (
	"testing"

	"github.com/weirmesh/weir/dataplane/test/rig"
)

func TestEachCallerHasItsOwnConnectionWhichEndsWithIt(t *testing.T) {
	s := newScene(t, "")
	first := s.begin(get(1))
	first.Pass(s.caller, ok(1))
	other := s.service.Dial().Client()
	other.Say(get(1))
	second := s.endpoint.Accept().Server()
	second.Hear(get(1))
	s.caller.Pass(first, get(3))

	first.Reset()
	s.endpoint.Accept().Server().Hear(get(1)) // the retry
	second.Pass(other, ok(1))
	other.Close()
	second.Hear("goaway 0 NO_ERROR")
	second.ExpectFIN()
}

func TestBoundThatWasSetHoldsOverAllCallersConnections(t *testing.T) {
	s := newScene(t, "pool.maxConnections=1")
	first := s.begin(get(1))
	other := s.service.Dial().Client()
	other.Say(get(1))
	s.endpoint.ExpectNoDial()
	s.caller.Pass(first, get(3)) // not held up by the waiter
	first.Pass(s.caller, ok(1), ok(3))
	first.Hear("goaway 0 NO_ERROR")
	s.endpoint.Accept().Server().Hear(get(1))
}

func TestNoBoundLimitsCallersByDefault(t *testing.T) {
	s := newScene(t, "")
	for range 600 {
		s.service.Dial().Client().Say(get(1))
		s.endpoint.Accept().Server().Hear(get(1))
	}
	s.service.Call(rig.Get("a"))
	s.endpoint.Receive(rig.Get("a"))
}
