package h2relay

import (
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/http2"
)

// A stream's peer was promised the room that its queue takes, so when memory
// runs short all that can be done is to end streams. From half of the limit,
// those go that have not moved for stalledAfter. At three quarters, as many go
// as it takes to get back to half.
const stalledAfter = 5 * time.Second

// weigh follows a change in a stream's queue.
func (s *Server) weigh(of *stream) {
	if of.queued.Len() <= http2.MaxPayload {
		return
	}
	if !of.heavyNode.Listed() {
		of.movedAt = s.now()
		s.heavy.PushBack(&of.heavyNode, of)
	}
	if s.buffers().Scarce() {
		s.relief.Set(s.now())
	} else if s.buffers().Tight() && !s.relief.Active() {
		s.relief.Set(s.heavy.Front().movedAt + stalledAfter)
	}
}

// relieve ends streams, longest stalled first.
func (s *Server) relieve() {
	for urgent := s.buffers().Scarce(); s.heavy.Len() > 0 && s.buffers().Tight(); {
		stalled := s.heavy.Front()
		if due := stalled.movedAt + stalledAfter; due > s.now() && !urgent {
			s.relief.Set(due)
			return
		}
		stalled.heavyNode.Remove()
		s.worker.Loop.Guard(stalled.listener.party(), stalled.listener.shed)
	}
}

// makeRoom is for a call that has just taken data. It does not wait for the end
// of the turn, by when memory could be gone. The call may have ended when it returns.
func (c *call) makeRoom() {
	s := c.server
	if !c.done && c.body.Len() > http2.MaxPayload && !c.endpoint.isOpen() && s.buffers().Scarce() {
		c.shed()
	} else {
		c.review()
	}
	if s.buffers().Scarce() {
		s.relieve()
	}
}

func (c *call) shed() {
	if c.caller.queued.Len() > 0 {
		c.caller.reset(http2.InternalError)
	}
	if c.done {
		c.review()
	} else {
		c.x.Reject(fault.Fault{Cause: fault.OutOfResources})
	}
}

func (l *fromCaller) shed()   { (*call)(l).shed() }
func (l *fromEndpoint) shed() { (*call)(l).shed() }
