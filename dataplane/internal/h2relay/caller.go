package h2relay

import (
	"log/slog"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/http2"
	"github.com/weirmesh/weir/dataplane/internal/list"
	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/dataplane/internal/stage"
	"github.com/weirmesh/weir/netpoll"
)

// goAwayWait is how long a caller gets to answer the PING behind a first GOAWAY.
const goAwayWait = time.Second

// closing is how far a graceful close has come (RFC 9113 §6.8).
type closing uint8

const (
	serving   closing = iota
	announced         // streams that are already on their way are still taken
	goneAway          // no more are, and the connection closes after the last
)

// caller is the server's end of a connection.
type caller struct {
	conn
	readiness
	peer       *route.Peer
	headTimer  stage.HeadTimer // while the preface or a header block is arriving in pieces
	closeTimer *netpoll.Timer
	deferTimer *netpoll.Timer
	deferred   list.List[call]    // see [call.admit]
	blocked    list.List[session] // those that wait for it to read
	lastServed uint32
	closing    closing
	prefaced   bool
}

// Serve takes over a connection and its peer.
func (s *Server) Serve(socket *netpoll.Conn, peer *route.Peer) {
	c := &caller{peer: peer}
	c.closeTimer = s.worker.Loop.NewTimerFor(c, c.closeTimerFired)
	c.deferTimer = s.worker.Loop.NewTimerFor(c, c.settingsOverdue)
	c.conn = newConn(s, socket, c, c)
	socket.SetHandler(c)
	c.open(http2.Setting{ID: http2.MaxConcurrentStreams, Value: maxCallerStreams}, s.listLimit())
	c.Ready()
}

// Ready implements [netpoll.Handler].
func (c *caller) Ready() {
	if c.isUnaffordable() {
		c.fail(fault.OutOfResources, errOutOfResources)
		return
	}
	if c.backlogged() && c.socket.WriteErr() == nil { // it must read its replies before it gets more
		return
	}
	c.wakeBlocked()
	err := c.takePreface()
	if err == nil && c.prefaced {
		err = c.progress()
	}
	switch {
	case c.closed:
	case err != nil:
		c.fail(fault.BadRequest, err)
	case c.socket.ReadErr() != nil, c.socket.WriteErr() != nil, c.closing == goneAway && len(c.streams) == 0:
		c.close()
	default:
		c.watchHead()
		if to := c.peer.HTTPRoute(); to == nil || c.server.worker.ShuttingDown() {
			c.announceClose()
		} else if c.closing == serving {
			c.reviewReadiness(to)
		}
	}
}

// isUnaffordable reports a connection that needs memory when there is none, and
// has no stream to lose.
func (c *caller) isUnaffordable() bool {
	pool := c.server.buffers()
	return !c.prefaced && pool.Scarce() || len(c.streams) == 0 && c.block.open() && pool.Exhausted()
}

func (c *caller) takePreface() *http2.Error {
	if c.prefaced {
		return nil
	}
	data := c.socket.Input()
	n := min(len(data), len(http2.Preface))
	if string(data[:n]) != http2.Preface[:n] {
		return http2.Violation("the connection does not begin with the HTTP/2 preface")
	}
	c.prefaced = n == len(http2.Preface)
	if c.prefaced {
		c.socket.Consume(n)
	}
	return nil
}

// watchHead limits the time from a head's first byte to its last.
func (c *caller) watchHead() {
	rest := c.socket.Input()
	inHead := !c.gotSettings || c.block.open() || len(rest) > 0 && (len(rest) < http2.HeaderSize || http2.Type(rest[3]) != http2.Data)
	if inHead {
		c.headTimer.Start(c.server.worker, c, c.server.now())
	} else {
		c.headTimer.Stop()
	}
}

// HeadTimedOut implements [stage.HeadReader].
func (c *caller) HeadTimedOut() {
	c.fail(fault.HeadTimeout, &http2.Error{Code: http2.EnhanceYourCalm, Reason: fault.Fault{Cause: fault.HeadTimeout}.Error()})
}

func (c *caller) unknownStream(id uint32, h *headerList) (err *http2.Error) {
	switch {
	case id%2 == 0:
		return http2.Violation("a client opened an even-numbered stream")
	case id <= c.lastReset:
		return c.spendLate()
	case id <= c.lastID:
		return &http2.Error{Code: http2.StreamClosed, Reason: "HEADERS for a stream that is closed"}
	}
	c.lastID = id
	c.headTimer.Stop()
	to := c.peer.HTTPRoute()
	if to == nil || c.closing == goneAway || len(c.streams) >= maxCallerStreams {
		c.writeReset(id, http2.RefusedStream)
		return c.spend(1)
	}
	c.lastServed = id
	if !c.sentSettings() { // the request is to find out for itself
		c.forgetProbe()
	}
	call := c.server.newCall()
	call.from = c
	c.socket.Loop().WorkFor(call)
	err = call.start(id, to, h)
	c.server.reclaimWindows()
	return err
}

func (c *caller) settingsChanged() {}

func (c *caller) setWindowExhausted(bool) {}

// goneAway is no news: a client's GOAWAY is about pushed streams, and there are none.
func (c *caller) goneAway(uint32) {}

func (c *caller) answered(t http2.Type, payload []byte) {
	if t == http2.Ping && string(payload) == keepalivePing {
		c.heard()
	} else if t == http2.Ping && c.closing == announced {
		c.stopTaking()
	}
	if c.formerWindow == 0 {
		c.endDeferral((*call).beginDeferred)
	}
}

func (c *caller) streamClosed() {
	if c.closing == goneAway && len(c.streams) == 0 {
		c.socket.Wake()
	}
}

func (c *caller) writeGoAway(lastStream uint32, why *http2.Error) {
	c.sendFirstSettings()
	c.socket.Write(http2.AppendGoAway(c.server.outgoing, lastStream, why))
}

func (c *caller) announceClose() {
	if c.closing != serving {
		return
	}
	c.closing = announced
	c.answerPings()
	c.writeGoAway(http2.MaxStreamID, &http2.Error{})
	c.write(http2.Ping, 0, 0, []byte("draining"))
	c.closeTimer.Set(c.server.now() + goAwayWait)
}

func (c *caller) closeTimerFired() {
	if c.closing == announced {
		c.stopTaking()
	} else {
		c.close()
	}
}

func (c *caller) stopTaking() {
	c.closing = goneAway
	c.closeTimer.Stop()
	c.writeGoAway(c.lastServed, &http2.Error{})
	c.socket.Wake()
}

// fail ends the connection and says why.
func (c *caller) fail(cause fault.Cause, why *http2.Error) {
	if to := c.peer.Destination.Route(); to != nil {
		o := c.server.worker.Observer
		o.Traffic(to.Backend).Errors[cause]++
		o.Log(slog.LevelWarn, to.Backend, "HTTP/2 connection ended", slog.String("cause", cause.String()), slog.String("error", why.Reason))
	}
	c.writeGoAway(c.lastServed, why)
	if c.backlogged() {
		c.socket.Abort()
	}
	c.close()
}

// close abandons the calls that are left. HTTP/2 has no use for a half-close,
// so a FIN means that the caller is gone.
func (c *caller) close() {
	c.headTimer.Stop()
	c.closeTimer.Stop()
	c.deferTimer.Stop()
	c.wakeBlocked()
	stage.CloseGently(c.socket)
	c.endProbe()
	for c.sessions.Len() > 0 {
		e := c.sessions.Front()
		e.leaveCaller()
		e.answerPings()
	}
	c.resetAbove(0, http2.Cancel)
	if !c.closed {
		c.shut()
		c.peer.Close(c.server.now())
	}
}

// Terminate implements [netpoll.Owner].
func (c *caller) Terminate() {
	c.socket.Abort()
	c.close()
}
