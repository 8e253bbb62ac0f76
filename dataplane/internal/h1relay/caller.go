// Package h1relay serves HTTP/1.x callers. It reads each request for its
// framing, gives it an [exchange.Exchange], and moves the original bytes both
// ways. A caller's requests are served one at a time, in order.
//
// The "Connection: close" of a GET or a HEAD may be kept from the endpoint, whose
// connection stays in the pool, and put in the reply. Otherwise it changes only
// what is faulty, as docs/differences.md lists.
package h1relay

import (
	"errors"
	"io"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/http1"
	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/netpoll"
)

const (
	// lingerTime is how long a caller that may still be sending gets to read its
	// last reply before the connection is reset (RFC 9112 §9.6).
	lingerTime = 5 * time.Second
	// maxSpareCalls bounds what a burst leaves behind.
	maxSpareCalls = 1024
)

// Server serves the HTTP/1.x callers of one loop.
type Server struct {
	worker *exchange.Worker
	spare  []*call
	head   http1.Request // where a head is read before it has a call
}

// NewServer makes the server of a worker's loop.
func NewServer(w *exchange.Worker) *Server { return &Server{worker: w} }

// caller is all that an idle connection costs, beside its [netpoll.Conn].
type caller struct {
	server      *Server
	conn        *netpoll.Conn
	destination *exchange.Destination
	call        *call          // the request being served, if any
	headTimer   *netpoll.Timer // while a head is arriving in pieces
	parser      http1.Parser
	pooled      pool.Caller
	served      bool
	released    bool
	unread      bool // see [Server.Serve]
}

// Serve takes over a connection and its hold on its destination. since is when
// its first byte came, if it has any input. unread says that its first request has
// waited with input left unread, so that its caller may have gone unnoticed.
func (s *Server) Serve(conn *netpoll.Conn, d *exchange.Destination, since time.Duration, unread bool) {
	c := &caller{server: s, conn: conn, destination: d, unread: unread}
	conn.SetHandler(c)
	c.Ready()
	if c.headTimer != nil {
		c.headTimer.Set(since + s.worker.Limits.HeadTimeout)
	}
}

// Ready implements [netpoll.Handler].
func (c *caller) Ready() {
	if c.call == nil {
		c.readHead()
	}
	if c.call != nil {
		c.conn.Loop().Guard(c.call, c.call.callerReady)
	}
}

func (c *caller) readHead() {
	w := c.server.worker
	if c.conn.Congested() { // it must read its replies before it gets more
		return
	}
	c.conn.Consume(http1.BlankLines(c.conn.Input()))
	data := c.conn.Input()
	route := c.destination.Route()
	// When the address is no longer HTTP, or no longer there, the caller must
	// connect again, and perhaps look its name up again.
	if route == nil || route.Protocol == endpoints.ProtocolTCP ||
		c.conn.WriteErr() != nil || len(data) == 0 && c.served && w.ShuttingDown() {
		c.close()
		return
	}
	whole, err := c.parser.Request(&c.server.head, data, w.Limits.MaxHeadBytes)
	switch {
	case errors.Is(err, http1.ErrHeadTooLarge):
		c.reject(fault.Fault{Cause: fault.HeadTooLarge})
	case err != nil:
		c.reject(fault.Fault{Cause: fault.BadRequest, Detail: err.Error()})
	case len(data) > 0 && w.Loop.Buffers().Scarce():
		c.reject(fault.Fault{Cause: fault.OutOfResources})
	case whole:
		c.endHead()
		c.served = true
		c.call = c.server.newCall()
		c.call.caller, c.call.begun = c, true
		w.Loop.Guard(c.call, func() { c.call.start(route, &c.server.head) })
	case len(data) > 0 && errors.Is(c.conn.ReadErr(), io.EOF):
		c.reject(fault.Fault{Cause: fault.BadRequest, Detail: "the connection ended inside the head"})
	case c.conn.ReadErr() != nil:
		c.close()
	case len(data) > 0:
		c.awaitHead()
	default:
		c.endHead()
	}
}

// awaitHead limits the time from a head's first byte to its last. A caller
// that sends nothing at all may stay for as long as it likes.
func (c *caller) awaitHead() {
	w := c.server.worker
	c.conn.SetReadLimit(w.Limits.MaxHeadBytes)
	if c.headTimer == nil && w.Limits.HeadTimeout > 0 {
		c.headTimer = w.Loop.NewTimer(func() {
			w.Loop.Guard(c, func() { c.reject(fault.Fault{Cause: fault.HeadTimeout}) })
		})
		c.headTimer.Set(w.Loop.Now() + w.Limits.HeadTimeout)
	}
}

func (c *caller) endHead() {
	c.conn.SetReadLimit(netpoll.DefaultReadLimit)
	if c.headTimer != nil {
		c.headTimer.Stop()
		c.headTimer = nil
	}
}

// reject refuses a request that never became an exchange, and closes.
func (c *caller) reject(f fault.Fault) {
	if route := c.destination.Route(); route != nil {
		c.server.worker.Reject(route.Service, "http1", f)
	}
	if c.destination.Meshed && f.Cause == fault.OutOfResources {
		c.answer(verdict(f, true), false)
	} else {
		c.answer(refusal(f, http1.MethodOther, true), false)
	}
}

// answer gives a reply of the proxy's own.
func (c *caller) answer(reply []byte, keep bool) {
	if c.conn.Write(reply); keep {
		c.resume()
	} else {
		c.close()
	}
}

// resume goes on to the next request, if any has come.
func (c *caller) resume() {
	if len(c.conn.Input()) > 0 || c.conn.ReadErr() != nil || c.conn.WriteErr() != nil ||
		c.server.worker.ShuttingDown() || c.destination.Route() == nil {
		c.conn.Wake()
	}
}

// close ends the connection in stages, so that the caller gets what was written
// even if it is still sending.
func (c *caller) close() {
	if c.conn.ReadErr() == nil {
		c.conn.Linger(lingerTime)
	}
	c.release()
}

// release closes the connection plainly, unless it is already being closed.
func (c *caller) release() {
	c.endHead()
	c.conn.Close()
	if !c.released {
		c.released = true
		c.pooled.Close(c.server.worker.Loop.Now())
		c.destination.Release()
	}
}

// Terminate implements [netpoll.Party].
func (c *caller) Terminate() {
	c.conn.Abort()
	if c.call != nil {
		c.call.Terminate()
	}
	c.release()
}
