package h2relay

import (
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/http2"
)

const (
	// maxBacklog is how much a connection may have queued before its peer counts
	// as not reading. DATA never takes it there, but other frames have no window.
	maxBacklog = 1 << 20
	// scarceBacklog replaces it while memory is scarce.
	scarceBacklog = 64 << 10
	// maxBlocking is how long a caller that reads nothing may hold up other callers.
	maxBlocking = 5 * time.Second
)

var (
	errOutOfResources = &http2.Error{Code: http2.EnhanceYourCalm, Reason: fault.Fault{Cause: fault.OutOfResources}.Error()}
	errUnreadAnswers  = &http2.Error{Code: http2.EnhanceYourCalm, Reason: "it sends frames and does not read their answers"}
)

func (c *conn) backlogged() bool {
	backlog := c.socket.Written() - c.socket.Sent()
	return backlog > maxBacklog || backlog > scarceBacklog && c.server.buffers().Scarce()
}

// blocker is the caller that must read before a session can take a frame, if any.
// No window limits heads, so when memory is tight they are left with the endpoint.
func (e *session) blocker(t http2.Type, stream uint32) *caller {
	if t != http2.Headers || !e.server.buffers().Tight() {
		return nil
	}
	if s := e.streams[stream]; s != nil {
		if to := s.listener.requester(); to != nil && !to.closed && to.backlogged() {
			return to
		}
	}
	return nil
}

func (e *session) mayTake(t http2.Type, stream uint32) bool { return e.blocker(t, stream) == nil }

func (c *caller) mayTake(http2.Type, uint32) bool { return true }

// reviewBlocking has the session woken when the caller that its next frame waits
// for has read.
func (e *session) reviewBlocking() {
	var by *caller
	if f, _ := http2.Parse(e.socket.Input()); f.Size > 0 { // progress has reported any error
		by = e.blocker(f.Type, f.Stream)
	}
	if by == e.blockedBy {
		return
	}
	e.unblock()
	if by != nil {
		e.blockedBy, e.blockerSent = by, by.socket.Sent()
		by.blocked.PushBack(&e.blockedNode, e)
		e.timer.Set(e.server.now() + maxBlocking)
	}
}

func (e *session) unblock() {
	e.blockedNode.Remove()
	e.blockedBy = nil
}

func (c *caller) wakeBlocked() {
	for c.blocked.Len() > 0 {
		e := c.blocked.Front()
		e.unblock()
		e.socket.Wake()
	}
}

// checkBlocker ends a caller that has stopped reading, if it shares the session
// with others. One that has the session to itself holds up nobody else.
func (e *session) checkBlocker() {
	by := e.blockedBy
	e.silentSince = e.server.now() // the silence is not the endpoint's
	e.timer.Set(e.silentSince + probeAfter)
	e.unblock()
	e.socket.Wake()
	if by.socket.Sent() > e.blockerSent || !e.server.buffers().Tight() {
		return
	}
	for _, s := range e.streams {
		if s.listener.requester() != by {
			by.fail(fault.OutOfResources, errOutOfResources)
			return
		}
	}
}

// countAnswers takes how much was written in answer to an endpoint's frames. A
// backlogged session must go on reading, or two proxies could wait for each other.
func (e *session) countAnswers(bytes uint64) *http2.Error {
	if !e.backlogged() || e.socket.Sent() > e.lastSent {
		e.unreadAnswers, e.lastSent = 0, e.socket.Sent()
		return nil
	}
	e.unreadAnswers += bytes
	if e.unreadAnswers > maxBacklog {
		return errUnreadAnswers
	}
	return nil
}

func (l *fromCaller) requester() *caller   { return l.from }
func (l *fromEndpoint) requester() *caller { return l.from }
