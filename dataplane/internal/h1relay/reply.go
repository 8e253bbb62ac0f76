package h1relay

import (
	"cmp"
	"errors"
	"io"

	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/http1"
	"github.com/weirmesh/weir/dataplane/internal/message"
	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/dataplane/internal/secure"
	"github.com/weirmesh/weir/dataplane/internal/stage"
	"github.com/weirmesh/weir/dataplane/internal/upstream"
	"github.com/weirmesh/weir/netpoll"
)

// Ready implements [stage.Relay].
func (c *call) Ready() {
	if c.caller != nil && !c.request.Body.Ended() && len(c.caller.conn.Input()) > 0 {
		c.caller.conn.Wake() // the endpoint may have room for more of the request
	}
	c.relayReply()
}

// relayReply moves what it can of the reply. The call may have ended when it returns.
func (c *call) relayReply() {
	conn := c.r.Upstream()
	if data := conn.Socket.Input(); !c.r.Answered() && len(data) > 0 {
		if !c.r.Delivered() { // so this is no reply to it
			c.noteStray(conn)
			conn.Fail(fault.Fault{Cause: fault.ConnectionLost, Detail: "it sent bytes unasked"})
			return
		}
		if conn.Meshed() && data[0] == secure.VerdictMark {
			c.takeVerdict(conn)
			return
		}
		c.r.Handle(exchange.Event{Kind: exchange.ReplyBegan})
	}
	for !c.final {
		if c.CallerBehind() {
			c.awaitCaller(conn.Socket)
			return
		}
		more := c.relayHead(conn)
		if !more {
			return
		}
	}
	c.relayBody(conn)
}

func (c *call) takeVerdict(conn *upstream.Conn) {
	socket := conn.Socket
	if len(socket.Input()) < secure.VerdictSize {
		if socket.ReadErr() != nil {
			conn.Fail(fault.Fault{Cause: fault.ConnectionLost})
		}
		return
	}
	v := secure.Verdict(socket.Input()[1])
	socket.Consume(secure.VerdictSize)
	c.reply.Persistent = v&secure.Closing == 0
	cause := cmp.Or(v.Cause(), fault.PeerBusy)
	if v == secure.Closed && c.r.Reused() { // a new link will tell whether the application still listens
		cause = fault.ConnectionLost
	}
	c.r.Handle(exchange.Event{Kind: exchange.Declined, Fault: fault.Fault{Cause: cause}, Blame: true, Reusable: c.leavesLinkClean(conn)})
}

// CallerBehind implements [stage.HTTPRelay].
func (c *call) CallerBehind() bool { return c.caller != nil && c.caller.conn.Congested() }

// awaitCaller is for a caller that is behind. If the endpoint has ended the connection it is at work no
// more, so the slot is freed, and the caller does not have for ever to take the rest.
func (c *call) awaitCaller(socket *netpoll.Conn) {
	if c.final && (socket.WriteErr() != nil || socket.ReadErr() != nil) && !c.r.Upstream().Shared() {
		c.r.Handle(exchange.Event{Kind: exchange.ReplyUnbounded})
	}
	stage.LimitLeftovers(socket, c.caller.conn)
}

// relayHead takes one head, and reports whether there is more to do on this link.
func (c *call) relayHead(conn *upstream.Conn) (more bool) {
	socket, limit := conn.Socket, c.server.worker.Limits.MaxHeadBytes
	socket.Consume(http1.BlankLines(socket.Input())) // some servers end each message with one (RFC 9112 §9.2)
	whole, err := c.readHead(socket, limit)
	switch {
	case errors.Is(err, http1.ErrHeadTooLarge):
		conn.Fail(fault.Fault{Cause: fault.ReplyHeadTooLarge})
	case errors.Is(err, http1.ErrStatusLine) && c.r.Reused() && c.reply.Status == 0:
		conn.Link().Strayed(c.server.worker.Loop.Now())
		c.strayReply = true
		if c.unsafe() { // so it fails, and what is still queued of it must not arrive after all
			socket.Abort()
		}
		c.r.Handle(exchange.Event{Kind: exchange.StrayReply, Fault: fault.Fault{Cause: fault.BadReply, Detail: err.Error()}, Blame: true})
	case err != nil:
		conn.Fail(fault.Fault{Cause: fault.BadReply, Detail: err.Error()})
	case whole:
		socket.SetReadLimit(netpoll.DefaultReadLimit)
		if c.reply.Interim() {
			return c.relayInterim(socket)
		}
		return c.relayFinal(conn)
	case socket.ReadErr() != nil:
		conn.Fail(fault.Fault{Cause: fault.ConnectionLost})
	case len(socket.Input()) > 0:
		socket.SetReadLimit(limit)
	}
	return false
}

func (c *call) relayInterim(socket *netpoll.Conn) (more bool) {
	if c.caller != nil {
		c.writeHead(socket, c.server.editsFrom(nil))
	}
	socket.Consume(c.reply.Size)
	if c.caller != nil {
		return true
	}
	return c.moved(c.reply.Size)
}

// moved reports whether the exchange goes on after so many bytes of the reply.
func (c *call) moved(bytes int) (more bool) {
	actions := c.r.Handle(exchange.Event{Kind: exchange.ReplyMoved, Bytes: bytes})
	return !actions.Has(exchange.Finish)
}

func (c *call) relayFinal(conn *upstream.Conn) (more bool) {
	r, socket := &c.reply, conn.Socket
	if r.CloseUnannounced || r.Persistent || !r.HTTP10 && !r.Body.UntilClose() {
		c.r.Decision.Route.Backend.NoteFraming(!r.CloseUnannounced)
	}
	if r.Tunnel && c.caller != nil {
		if f := c.admitTunnel(socket); f.Cause != fault.None {
			conn.Fail(f)
			return false
		}
	}
	c.emptyReply = r.Body.Ended()
	unbounded := r.EventStream && !r.Body.Ended()
	actions := c.r.Handle(exchange.Event{Kind: exchange.ReplyHead, Reply: exchange.Reply{
		Status: r.Status, Residue: c.residue(), Endless: r.CloseUnannounced && c.hideClose, IdleTimeout: r.IdleTimeout,
	}})
	switch {
	case actions.Has(exchange.RetryInstead):
		c.dropReply(conn)
		return false
	case actions.Has(exchange.DeliverReply):
		c.deliverHead(socket)
	case r.Tunnel || unbounded:
		c.r.Handle(exchange.Event{Kind: exchange.ReplyEnded})
		return false
	}
	socket.Consume(r.Size)
	c.final = true
	if r.Tunnel {
		c.becomeTunnel(socket)
		return false
	}
	if unbounded {
		c.r.Handle(exchange.Event{Kind: exchange.ReplyUnbounded})
	}
	return true
}

// residue sorts the exchange by its reply's head. Servers often refuse a request
// without reading its body.
func (c *call) residue() pool.Residue {
	switch {
	case c.hasBody && c.reply.Status/100 != 2:
		return pool.LikelyResidue
	case c.hasBody, c.reply.BodyMayFollow:
		return pool.PossibleResidue
	}
	return pool.NoResidue
}

// noteStray is for a link on which no more input is due.
func (c *call) noteStray(conn *upstream.Conn) {
	if !conn.Shared() && http1.Stray(conn.Socket.Input()) {
		conn.Link().Strayed(c.server.worker.Loop.Now())
	}
}

func (c *call) deliverHead(socket *netpoll.Conn) {
	r, shuttingDown := &c.reply, c.server.worker.ShuttingDown()
	c.inputAtHead, c.announceClose = len(c.caller.conn.Input()), c.hideClose || shuttingDown
	edits := c.server.editsFrom(c.r.Decision.ReplyEdits)
	if c.closesOnlyForUs() {
		r.Persistent, r.PlainConnection = true, false
		edits = append(edits, removeConnection)
	}
	r.ConnectionAuth = r.ConnectionAuth && !c.caller.keepsLogins()
	c.reviewExpectation()
	c.closeCaller = !c.request.Persistent || !r.Persistent || c.announceClose
	if r.Persistent && !r.Tunnel && c.announceClose {
		if r.PlainConnection {
			edits = append(edits, removeConnection)
		}
		edits = append(edits, addClose)
	}
	c.writeHead(socket, edits)
}

// writeHead passes on the head that the socket's input begins with. edits is the server's scratch space.
func (c *call) writeHead(socket *netpoll.Conn, edits []message.Edit) {
	c.server.edits = edits
	head := message.Head{Protocol: message.HTTP1, Bytes: socket.Input()[:c.reply.Size]}
	head.WriteHTTP1(c.caller.conn, edits)
}

// dropReply makes way for a retry. The connection is kept only if the whole reply
// is already here, as an error page usually is.
func (c *call) dropReply(conn *upstream.Conn) {
	n, err := c.reply.Body.Scan(conn.Socket.Input()[c.reply.Size:])
	conn.Socket.Consume(c.reply.Size + n)
	if c.reply.Body.Ended() {
		c.noteStray(conn)
	}
	reusable := err == nil && c.reply.Body.Ended() && c.leavesLinkClean(conn)
	// An endpoint that is not asked to close might never end such a reply, and one that is
	// sent a FIN instead might take that for a cancellation and cut it short, with no sign of it.
	c.hideClose = c.hideClose && !c.reply.CloseUnannounced
	c.attempt = attempt{}
	c.r.Handle(exchange.Event{Kind: exchange.ReplyEnded, Reusable: reusable})
}

func (c *call) relayBody(conn *upstream.Conn) {
	socket, body := conn.Socket, &c.reply.Body
	if data := socket.Input(); len(data) > 0 && !body.Ended() {
		if c.CallerBehind() {
			c.awaitCaller(socket)
			return
		}
		n, err := c.passBody(data)
		socket.Consume(n)
		if err != nil {
			conn.Fail(fault.Fault{Cause: fault.BadReply, Detail: err.Error()})
			return
		}
		more := c.moved(n)
		if !more {
			return
		}
	}
	halfClosed := errors.Is(socket.ReadErr(), io.EOF)
	if ended := body.Ended() || body.UntilClose() && halfClosed; !ended {
		if socket.ReadErr() != nil {
			c.endpointReset = !halfClosed
			conn.Fail(fault.Fault{Cause: fault.ConnectionLost})
		}
		return
	}
	// An endpoint that has answered early may never read the rest of the request, and
	// take that for a new one.
	early := !c.request.Body.Ended() || socket.Congested()
	c.request.Irregular = c.request.Irregular || early
	switch callerMayGoOn := early && c.stillUploading(socket) || c.mayYetTakeOver(socket); {
	case c.caller != nil && c.takenOver:
		c.becomeTunnel(socket)
	case !callerMayGoOn:
		more := c.overrun(socket)
		if !more {
			c.complete(conn)
		}
	case halfClosed: // what is left is like a tunnel, and may last as long
		c.closeCaller = true
		c.caller.conn.CloseWrite()
		c.r.Handle(exchange.Event{Kind: exchange.ReplyUnbounded})
		fallthrough
	default:
		c.r.Handle(exchange.Event{Kind: exchange.ReplyWhole})
	}
}

// passBody gives the caller, if there is one, what of data is the body's.
func (c *call) passBody(data []byte) (n int, err error) {
	n, err = c.scanBody(data)
	if c.caller != nil {
		c.caller.conn.Write(data[:n])
	}
	return n, err
}

// stillUploading reports that an endpoint which has answered early may yet get, and read, more of the request.
func (c *call) stillUploading(socket *netpoll.Conn) bool {
	listening := socket.WriteErr() == nil && (socket.ReadErr() == nil || errors.Is(socket.ReadErr(), io.EOF))
	return c.caller != nil && !c.bodyRefused && !c.takenOver && listening && len(socket.Input()) == 0 &&
		(c.caller.conn.ReadErr() == nil || len(c.caller.conn.Input()) > 0 || socket.Congested())
}

// leavesLinkClean reports whether another caller could safely use the connection.
func (c *call) leavesLinkClean(conn *upstream.Conn) bool {
	socket, r := conn.Socket, &c.reply
	// After a challenge to log in, the endpoint's sidecar takes the connection for a tunnel.
	if !c.keepsLink() || !c.request.Body.Ended() || !r.Persistent || r.Irregular || r.ConnectionAuth && conn.Meshed() ||
		socket.WriteErr() != nil && !conn.Shared() {
		return false
	}
	// With requests pipelined behind this one, more input and output are theirs.
	return conn.Shared() || len(socket.Input()) == 0 && socket.Written() == socket.Sent() && socket.ReadErr() == nil
}

func (c *call) complete(conn *upstream.Conn) {
	c.noteStray(conn)
	keepCaller := c.caller != nil && !c.closeCaller && c.request.Body.Ended()
	if keepCaller && (c.request.ConnectionAuth || c.reply.ConnectionAuth && !c.pipelined) {
		claimed := c.claimTunnel()
		if claimed {
			c.becomeTunnel(conn.Socket) // the connection now stands for this caller's login
			return
		}
		keepCaller, c.reply.Irregular = false, true
	}
	if c.caller != nil {
		c.releaseCaller(keepCaller, conn.Socket.ReadErr() != nil && !c.closesLink)
	}
	c.r.Handle(exchange.Event{Kind: exchange.ReplyEnded, Reusable: c.leavesLinkClean(conn)})
}

func (c *call) releaseCaller(keep, endpointClosed bool) {
	from := c.detach()
	switch {
	case keep && from.peer.TakesVerdicts && from.peer.Caller.Strayed():
		// The caller's sidecar is to share no link to this endpoint, and learns that as
		// it would with no sidecar here: from bytes beyond a reply.
		from.giveVerdict(fault.PeerBusy, false)
	case !keep && !c.request.Persistent && c.request.Body.Ended() && len(from.conn.Input()) == 0:
		from.release() // it has promised to send no more
	default:
		from.resumeIf(keep)
		if endpointClosed && c.r.Decision.Route.Pinned {
			from.endpointClosed(from.peer.Caller.Requests())
		}
	}
}
