package stage_test

import (
	"slices"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
)

// couple is two endpoints that take requests in turn, the second one first.
type couple struct {
	*rig.Rig
	service *rig.Listener
	a, b    *rig.Endpoint
}

func newCouple(t *testing.T, policy string) couple {
	r := rig.New(t, rig.Config{})
	a, b := r.Endpoint(), r.Endpoint()
	return couple{r, r.Service(endpoints.ProtocolHTTP, inTurn+policy, a, b), a, b}
}

// call sends a request on a connection of its own, and has it answered if it reaches one of those endpoints.
func (p couple) call(answering ...*rig.Endpoint) (caller *rig.Peer) {
	p.Advance(time.Millisecond)
	caller = p.service.Call(rig.Post("a"))
	if e, server := p.AcceptAny(p.a, p.b); slices.Contains(answering, e) {
		server.Expect(rig.Post("a"))
		server.Relay(rig.Reply(200, "a", "Connection: close"), caller)
	}
	return caller
}

func (p couple) ejections() uint64 { return p.service.Figures().Pool.Ejections }

func TestEndpointThatHangsIsEjectedWithNoTimeout(t *testing.T) {
	for name, leave := range map[string]bool{"callers give up": true, "callers wait": false} {
		p := newCouple(t, "")
		for range 10 {
			caller := p.call(p.a)
			if leave {
				p.Advance(100 * time.Millisecond)
				caller.Close()
			} else {
				p.Advance(500 * time.Millisecond)
			}
		}
		p.Advance(time.Second)
		if n := p.ejections(); n != 1 {
			t.Errorf("%s: %d ejections", name, n)
		}
	}
}

func TestSlowRequestsEjectNoEndpointThatAnswersLaterOnes(t *testing.T) {
	p := newCouple(t, "timeouts.request=2s")
	for range 20 { // as it happens, all the slow ones go to one
		p.call(p.a)
	}
	p.call(p.a, p.b)
	p.call(p.a, p.b)
	for range 30 {
		p.Advance(100 * time.Millisecond)
	}
	if figures := p.service.Figures(); figures.Pool.Ejections != 0 || figures.Stats.Errors[fault.RequestTimeout] != 10 {
		t.Errorf("%d ejections for %d timeouts", figures.Pool.Ejections, figures.Stats.Errors[fault.RequestTimeout])
	}
}

func TestEndpointThatTakesNoUploadIsEjected(t *testing.T) {
	const begun = "POST / HTTP/1.1\r\nContent-Length: 9\r\n\r\n"
	p := newCouple(t, "")
	for range 5 {
		p.service.Call(begun)
		p.b.Receive(begun)
		p.call(p.a)
	}
	p.Advance(time.Second)
	p.service.Call(begun)
	p.b.Receive(begun)
	p.call(p.a)
	p.Advance(time.Second)
	if n := p.ejections(); n != 1 {
		t.Errorf("%d ejections", n)
	}
}
