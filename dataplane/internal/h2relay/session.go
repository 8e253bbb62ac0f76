package h2relay

import (
	"errors"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/http2"
	"github.com/weirmesh/weir/dataplane/internal/list"
	"github.com/weirmesh/weir/dataplane/internal/upstream"
	"github.com/weirmesh/weir/netpoll"
)

// An endpoint that has streams open and says nothing is probed. The probe is an
// empty SETTINGS frame, which must be acknowledged like a PING (RFC 9113
// §6.5.3) but which gRPC servers do not count against their limit on pings.
const (
	probeAfter  = 10 * time.Second
	retireAfter = probeAfter + 5*time.Second  // it gets no new streams
	deadAfter   = probeAfter + 20*time.Second // its streams fail, unless TCP shows it alive
	// lastOpenable leaves identifiers for the streams that have already been granted.
	lastOpenable = http2.MaxStreamID - 1<<22
)

// session is the client's end of a connection. It implements [upstream.Session].
type session struct {
	conn
	link        *upstream.Conn
	timer       *netpoll.Timer
	silentSince time.Duration // with streams open
	replyOwed   bool          // it has said nothing since a request was sent
	probed      bool
	dedicated   bool // it is kept for one request, see [call.isolate]

	caller     *caller // whose alone it is, or nil
	callerNode list.Node[session]
	askedAt    time.Duration // see [session.ask]
	lost       bool          // see [session.markLost]

	blockedBy   *caller // see [session.blocker]
	blockedNode list.Node[session]
	blockerSent uint64 // what that caller had taken by then

	unreadAnswers, lastSent uint64 // see [session.countAnswers]
}

func (s *Server) openSession(link *upstream.Conn) upstream.Session {
	e := &session{link: link}
	e.timer = s.worker.Loop.NewTimerFor(link, e.checkLiveness)
	link.Socket.Write([]byte(http2.Preface))
	e.conn = newConn(s, link.Socket, e, link)
	e.open(http2.Setting{ID: http2.EnablePush}, s.listLimit())
	e.sendFirstSettings()
	return e
}

// Ready implements [upstream.Session].
func (e *session) Ready() {
	pending, written := len(e.socket.Input()), e.socket.Written()
	err := e.progress()
	if err == nil && !e.closed {
		e.reviewBlocking()
		err = e.countAnswers(e.socket.Written() - written)
	}
	switch readErr := e.socket.ReadErr(); {
	case e.closed:
	case err != nil && !e.gotSettings:
		e.fail(fault.NotHTTP2)
	case err != nil && errors.Is(err, errHugeList): // a nil pointer would be searched too
		e.fail(fault.Fault{Cause: fault.ReplyHeadTooLarge})
	case err != nil:
		e.fail(fault.Fault{Cause: fault.BadReply, Detail: err.Reason})
	case readErr != nil && !e.gotSettings && e.link.Meshed(): // as its sidecar does if the application is away
		e.fail(fault.Fault{Cause: fault.ConnectRefused})
	case readErr != nil && e.blockedBy == nil:
		e.fail(fault.Fault{Cause: fault.ConnectionLost})
	case len(e.socket.Input()) < pending:
		e.silentSince, e.replyOwed, e.probed = e.server.now(), false, false
		if !e.link.Meshed() { // a sidecar says some things for itself
			e.heard()
		}
	}
}

func (e *session) fail(f fault.Fault) {
	e.markLost()
	e.link.Fail(f)
}

// Close implements [upstream.Session].
func (e *session) Close() {
	if e.caller != nil && e.link.Link().Removed() {
		e.markLost()
	}
	e.leaveCaller()
	e.timer.Stop()
	e.unblock()
	e.socket.Write(http2.AppendGoAway(e.server.outgoing, 0, &http2.Error{}))
	e.shut()
}

// Leave implements [upstream.Session].
func (e *session) Leave() {
	e.timer.Stop()
	e.unblock()
	e.server.buffers().Reserve(-e.charged)
}

// Join implements [upstream.Session].
func (e *session) Join(loop int) {
	e.server = e.server.all[loop]
	e.server.buffers().Reserve(e.charged)
	e.timer = e.server.worker.Loop.NewTimerFor(e.link, e.checkLiveness)
}

func (e *session) openStream(s *stream) {
	if e.expectsNothing() {
		e.silentSince = e.server.now()
	}
	e.replyOwed = true
	if !e.timer.Active() {
		e.timer.Set(e.silentSince + probeAfter)
	}
	e.lastID = (e.lastID + 1) | 1
	s.open(&e.conn, e.lastID, false)
	if e.lastID >= lastOpenable {
		e.link.Retire()
	}
}

func (e *session) expectsNothing() bool { return len(e.streams) == 0 && !e.replyOwed && !e.probed }

func (e *session) checkLiveness() {
	switch now := e.server.now(); {
	case e.blockedBy != nil:
		e.checkBlocker()
	case e.failedKeepalive():
		e.fail(fault.Fault{Cause: fault.ConnectionLost, Detail: "it does not answer its caller's keepalive"})
	case e.expectsNothing():
	case now < e.silentSince+probeAfter:
		e.timer.Set(e.silentSince + probeAfter)
	case !e.probed:
		e.silentSince, e.probed = now-probeAfter, true // a late timer must not shorten the wait
		e.writeSettings()
		e.timer.Set(e.silentSince + retireAfter)
	case now < e.silentSince+deadAfter:
		e.timer.Set(e.silentSince + deadAfter)
		e.link.Retire()
	case e.socket.Unacknowledged() == 0: // its kernel has the probe, so the server is only busy
		e.timer.Set(now + deadAfter)
	default:
		e.fail(fault.Fault{Cause: fault.ConnectionLost, Detail: "it has been silent for 30 s and answers no probe"})
	}
}

func (e *session) unknownStream(id uint32, _ *headerList) *http2.Error {
	if id > e.lastID || id%2 == 0 {
		return http2.Violation("HEADERS for a stream that was never opened")
	}
	return e.spendLate() // sent before the endpoint heard of our reset
}

func (e *session) settingsChanged() {
	if e.caller != nil && e.limits.ConnectProtocol {
		e.caller.offerConnect()
	}
	e.link.SetMaxStreams(e.limits.Streams)
}

// setWindowExhausted keeps other callers away from an upload that is not being read. Go's
// server, for one, lets a single stream take all of the connection's window.
func (e *session) setWindowExhausted(is bool) { e.link.Link().SetWindowExhausted(is) }

func (e *session) answered(t http2.Type, _ []byte) {
	if t == http2.Ping {
		e.heard()
	}
}

func (e *session) streamClosed() {
	if e.blockedBy != nil { // it may be the one whose frame was waiting
		e.socket.Wake()
	}
}

// goneAway lets the streams that the endpoint has taken finish. It has not
// looked at the rest, so they can go elsewhere (RFC 9113 §6.8).
func (e *session) goneAway(lastStream uint32) {
	e.markLost()
	e.link.Retire()
	e.resetAbove(lastStream, http2.RefusedStream)
}
