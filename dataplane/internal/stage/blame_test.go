package stage_test

import (
	"slices"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/test/rig"
)

// call sends a request on a connection of its own, and has it answered if it reaches one of those endpoints.
// In turn, the first goes to b.
func (p pair) call(answering ...*rig.Endpoint) (caller *rig.Peer) {
	p.rig.Advance(time.Millisecond)
	caller = p.Call(rig.Post("a"))
	if e, server := p.rig.AcceptAny(p.a, p.b); slices.Contains(answering, e) {
		server.Expect(rig.Post("a"))
		server.Relay(rig.Reply(200, "a", "Connection: close"), caller)
	}
	return caller
}

func (p pair) ejections() uint64 { return p.Figures().Pool.Ejections }

func TestEndpointThatHangsIsEjectedWithNoTimeout(t *testing.T) {
	for name, leave := range map[string]bool{"callers give up": true, "callers wait": false} {
		p := newPair(t, inTurn)
		for range 10 {
			caller := p.call(p.a)
			if leave {
				p.rig.Advance(100 * time.Millisecond)
				caller.Close()
			} else {
				p.rig.Advance(500 * time.Millisecond)
			}
		}
		p.rig.Advance(time.Second)
		if n := p.ejections(); n != 1 {
			t.Errorf("%s: %d ejections", name, n)
		}
	}
}

func TestSlowRequestsEjectNoEndpointThatAnswersLaterOnes(t *testing.T) {
	p := newPair(t, inTurn+"timeouts.request=2s")
	for range 20 { // as it happens, all the slow ones go to one
		p.call(p.a)
	}
	p.call(p.a, p.b)
	p.call(p.a, p.b)
	for range 30 {
		p.rig.Advance(100 * time.Millisecond)
	}
	if figures := p.Figures(); figures.Pool.Ejections != 0 || figures.Stats.Errors[fault.RequestTimeout] != 10 {
		t.Errorf("%d ejections for %d timeouts", figures.Pool.Ejections, figures.Stats.Errors[fault.RequestTimeout])
	}
}

func TestEndpointThatTakesNoUploadIsEjected(t *testing.T) {
	const begun = "POST / HTTP/1.1\r\nContent-Length: 9\r\n\r\n"
	p := newPair(t, inTurn)
	for range 5 {
		p.Call(begun)
		p.b.Receive(begun)
		p.call(p.a)
	}
	p.rig.Advance(time.Second)
	p.Call(begun)
	p.b.Receive(begun)
	p.call(p.a)
	p.rig.Advance(time.Second)
	if n := p.ejections(); n != 1 {
		t.Errorf("%d ejections", n)
	}
}
