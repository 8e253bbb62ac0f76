// Package h1relay serves HTTP/1.x callers. It reads each request for its
// framing, gives it a [stage.Request], and moves the original bytes both
// ways. A caller's requests are served one at a time, in order.
//
// The "Connection: close" of a GET or a HEAD may be kept from the endpoint, whose
// connection stays in the pool, and put in the reply. Otherwise it changes only
// what its route says. docs/reference/differences.md says what users see.
package h1relay

import (
	"errors"
	"io"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/http1"
	"github.com/weirmesh/weir/dataplane/internal/message"
	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/dataplane/internal/secure"
	"github.com/weirmesh/weir/dataplane/internal/stage"
	"github.com/weirmesh/weir/netpoll"
)

// The edits that HTTP/1 itself calls for.
var (
	addClose         = message.Add("Connection", "close")
	removeUpgrade    = message.Remove("Upgrade")
	removeConnection = message.Remove("Connection")
)

// Server serves the HTTP/1.x callers of one loop.
type Server struct {
	worker *stage.Worker
	spares stage.Spares[call]
	head   http1.Request  // where a head is read before it has a call
	edits  []message.Edit // scratch space
}

// NewServer makes the server of a worker's loop.
func NewServer(w *stage.Worker) *Server { return &Server{worker: w} }

// editsFrom copies a route's edits into the scratch space, where HTTP/1's own can be added.
func (s *Server) editsFrom(routes []message.Edit) []message.Edit {
	return append(s.edits[:0], routes...)
}

// caller is all that an idle connection costs, beside its [netpoll.Conn] and its peer.
type caller struct {
	server    *Server
	conn      *netpoll.Conn
	peer      *route.Peer
	call      *call        // the request being served, if any
	last      *route.Route // of its latest request
	headTimer stage.HeadTimer
	doubt     *doubt // nil until it is needed
	parser    http1.Parser
	ended     bool // it has closed, or become a tunnel
}

// Serve takes over a connection and its peer. firstByte is when its input began, if it has any.
func (s *Server) Serve(conn *netpoll.Conn, peer *route.Peer, firstByte time.Duration) {
	c := &caller{server: s, conn: conn, peer: peer}
	if to := peer.Destination.Route(); to != nil && to.Pinned {
		peer.Caller.OnEndpointClose = func(request uint32) { s.worker.Loop.PostFor(conn, func() { c.endpointClosed(request) }) }
	}
	conn.SetHandler(c)
	c.serve(firstByte)
}

// Ready implements [netpoll.Handler].
func (c *caller) Ready() { c.serve(c.server.worker.Loop.Now()) }

func (c *caller) serve(firstByte time.Duration) {
	if c.call == nil {
		c.readHead(firstByte)
	}
	if c.call != nil {
		c.call.callerReady()
	}
}

func (c *caller) readHead(firstByte time.Duration) {
	w := c.server.worker
	if c.conn.Congested() { // it must read its replies before it gets more
		return
	}
	c.conn.Consume(http1.BlankLines(c.conn.Input()))
	data, to := c.conn.Input(), c.peer.HTTPRoute()
	if to == nil || c.conn.WriteErr() != nil || len(data) == 0 && c.last != nil && w.ShuttingDown() {
		c.close()
		return
	}
	whole, err := c.parser.Request(&c.server.head, data, w.Limits.MaxHeadBytes)
	if !whole && c.last != nil && c.mayTunnel(c.last) {
		resumed := c.resumeAsTunnel(c.last)
		if resumed {
			return
		}
	}
	switch {
	case errors.Is(err, http1.ErrHeadTooLarge):
		c.reject(fault.Fault{Cause: fault.HeadTooLarge})
	case err != nil:
		c.reject(fault.Fault{Cause: fault.BadRequest, Detail: err.Error()})
	case len(data) > 0 && w.Loop.Buffers().Scarce():
		c.reject(fault.Fault{Cause: fault.OutOfResources})
	case whole:
		c.endHead()
		c.call = c.server.newCall(c)
		c.call.start(to, &c.server.head)
	case len(data) > 0 && errors.Is(c.conn.ReadErr(), io.EOF):
		c.reject(fault.Fault{Cause: fault.BadRequest, Detail: "the connection ended inside the head"})
	case c.conn.ReadErr() != nil:
		c.close()
	case len(data) > 0:
		c.conn.SetReadLimit(w.Limits.MaxHeadBytes)
		c.headTimer.Start(w, c, firstByte)
	default: // a caller that sends nothing at all may stay for as long as it likes
		c.endHead()
	}
}

// endpointClosed passes on to a pinned caller the close that has followed one of its requests, unless
// it has gone on to another. A sidecar is told first, so that a request which crosses the close is safe to send again.
func (c *caller) endpointClosed(request uint32) {
	switch {
	case c.ended, c.call != nil, len(c.conn.Input()) > 0, request != c.peer.Caller.Requests():
	case c.peer.TakesVerdicts:
		c.conn.Write(secure.Closed.Bytes())
		c.close()
	default:
		c.close()
	}
}

// HeadTimedOut implements [stage.HeadReader].
func (c *caller) HeadTimedOut() { c.reject(fault.Fault{Cause: fault.HeadTimeout}) }

func (c *caller) endHead() {
	c.conn.SetReadLimit(netpoll.DefaultReadLimit)
	c.headTimer.Stop()
}

// reject refuses a request that never became an exchange, and closes.
func (c *caller) reject(f fault.Fault) {
	if to := c.peer.Destination.Route(); to != nil {
		c.server.worker.Observer.Rejected(c.peer, to.Backend, message.HTTP1, f)
	}
	if c.peer.TakesVerdicts && f.Cause == fault.OutOfResources {
		c.giveVerdict(f.Cause, false)
	} else {
		c.writeRefusal(&exchange.Refusal{Fault: f}, http1.MethodOther, nil, false)
		c.close()
	}
}

// writeRefusal writes a reply of the proxy's own. keep says that the connection is to go on.
func (c *caller) writeRefusal(refusal *exchange.Refusal, method http1.Method, edits []message.Edit, keep bool) {
	head, body := refusal.Reply(message.HTTP1, method)
	if !keep {
		edits = append([]message.Edit{addClose}, edits...)
	}
	head.WriteHTTP1(c.conn, edits)
	c.conn.Write(body)
}

// giveVerdict tells the caller's sidecar that a request was not delivered.
func (c *caller) giveVerdict(cause fault.Cause, keep bool) {
	v := secure.VerdictFor(cause)
	if !keep {
		v |= secure.Closing
	}
	c.conn.Write(v.Bytes())
	c.resumeIf(keep)
}

// resumeIf goes on to the next request, if any has come, or else closes.
func (c *caller) resumeIf(keep bool) {
	if !keep {
		c.close()
	} else if len(c.conn.Input()) > 0 || c.conn.ReadErr() != nil || c.conn.WriteErr() != nil ||
		c.server.worker.ShuttingDown() || c.peer.Destination.Route() == nil {
		c.conn.Wake()
	}
}

func (c *caller) close() {
	stage.CloseGently(c.conn)
	c.release()
}

// release closes the connection plainly, unless it is already being closed.
func (c *caller) release() {
	c.ended = true
	c.endHead()
	c.conn.Close()
	c.peer.Close(c.server.worker.Loop.Now())
}

// Terminate implements [netpoll.Owner].
func (c *caller) Terminate() {
	c.conn.Abort()
	if c.call != nil {
		c.call.Terminate()
	}
	c.release()
}
