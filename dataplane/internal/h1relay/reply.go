package h1relay

import (
	"bytes"
	"cmp"
	"errors"
	"io"

	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/http1"
	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/dataplane/internal/secure"
	"github.com/weirmesh/weir/dataplane/internal/tunnel"
	"github.com/weirmesh/weir/netpoll"
)

var closeLine = []byte(closeField)

// Ready implements [exchange.Call].
func (c *call) Ready() {
	if c.caller != nil && !c.request.Body.Ended() && len(c.caller.conn.Input()) > 0 {
		c.caller.conn.Wake() // the endpoint may have room for more of the request
	}
	c.relayReply()
}

// relayReply moves what it can of the reply. The call may have ended when it returns.
func (c *call) relayReply() {
	link := c.x.Link()
	if !c.answered && len(link.Conn.Input()) > 0 {
		if !c.delivered() { // so this is no reply to it
			noteStray(link)
			link.Fail(fault.Fault{Cause: fault.ConnectionLost, Detail: "it sent bytes unasked"})
			return
		}
		if link.Meshed() && link.Conn.Input()[0] == secure.VerdictMark {
			c.takeVerdict(link)
			return
		}
		c.answered = true
	}
	for !c.final {
		if c.callerCongested() || !c.relayHead(link) {
			return
		}
	}
	c.relayBody(link)
}

func (c *call) takeVerdict(link *exchange.Link) {
	upstream := link.Conn
	if len(upstream.Input()) < secure.VerdictSize {
		if upstream.ReadErr() != nil {
			link.Fail(fault.Fault{Cause: fault.ConnectionLost})
		}
		return
	}
	v := secure.Verdict(upstream.Input()[1])
	upstream.Consume(secure.VerdictSize)
	c.turnedAway, c.reply.Persistent = true, v&secure.Closing == 0
	c.x.TurnedAway(cmp.Or(v.Cause(), fault.PeerBusy), c.leavesLinkClean(link))
}

func (c *call) callerCongested() bool { return c.caller != nil && c.caller.conn.Congested() }

// relayHead takes one head, and reports whether there is more to do on this link.
func (c *call) relayHead(link *exchange.Link) bool {
	upstream, limit := link.Conn, c.server.worker.Limits.MaxHeadBytes
	upstream.Consume(http1.BlankLines(upstream.Input())) // some servers end each message with one (RFC 9112 §9.2)
	whole, err := c.parser.Reply(&c.reply, &c.request, upstream.Input(), limit)
	switch {
	case errors.Is(err, http1.ErrHeadTooLarge):
		link.Fail(fault.Fault{Cause: fault.ReplyHeadTooLarge})
	case errors.Is(err, http1.ErrStatusLine) && c.x.Reused() && c.reply.Status == 0:
		// On a used connection, what is no reply at all is likely the late tail of the last one.
		link.Strayed()
		if c.answered = false; !c.unsafe() && c.x.MayRepeat() {
			c.x.Repeat()
		} else {
			link.Fail(fault.Fault{Cause: fault.BadReply, Detail: err.Error()})
		}
	case err != nil:
		link.Fail(fault.Fault{Cause: fault.BadReply, Detail: err.Error()})
	case whole:
		upstream.SetReadLimit(netpoll.DefaultReadLimit)
		if c.reply.Interim() {
			return c.relayInterim(upstream)
		}
		return c.relayFinal(link)
	case upstream.ReadErr() != nil:
		link.Fail(fault.Fault{Cause: fault.ConnectionLost})
	case len(upstream.Input()) > 0:
		upstream.SetReadLimit(limit)
	}
	return false
}

// relayInterim keeps 1xx replies from HTTP/1.0 callers (RFC 9110 §15.2).
func (c *call) relayInterim(upstream *netpoll.Conn) bool {
	if c.caller != nil && !c.request.HTTP10 {
		c.writeHead(upstream, http1.Span{}, nil)
	}
	upstream.Consume(c.reply.Size)
	return c.caller != nil || c.x.Discarded(c.reply.Size)
}

func (c *call) relayFinal(link *exchange.Link) bool {
	r, upstream := &c.reply, link.Conn
	if r.CloseUnannounced || r.Persistent || !r.HTTP10 && !r.Body.UntilClose() {
		c.route.Service.NoteFraming(!r.CloseUnannounced)
	}
	if r.CloseUnannounced && c.hidClose && c.x.MayRepeat() {
		c.repeatWithClose()
		return false
	}
	c.x.MayLeave(c.residue())
	switch c.x.Replied(r.Status, r.IdleTimeout) {
	case exchange.Retry:
		c.retryInstead(link)
		return false
	case exchange.Discard:
		if r.Tunnel || r.EventStream && !r.Body.Ended() {
			c.x.Complete(false)
			return false
		}
	case exchange.Deliver:
		c.closeCaller = !c.request.Persistent || !r.Persistent || c.server.worker.ShuttingDown()
		if r.Persistent && !r.Tunnel && (c.hidClose || c.server.worker.ShuttingDown()) {
			c.writeHead(upstream, r.Connection, closeLine)
		} else {
			c.writeHead(upstream, http1.Span{}, nil)
		}
	}
	upstream.Consume(r.Size)
	c.final = true
	c.dropHeld()
	if r.Tunnel {
		c.becomeTunnel(upstream)
		return false
	}
	if r.EventStream && !r.Body.Ended() {
		c.x.Unpool()
	}
	return true
}

// repeatWithClose sends the request as the caller wrote it. An endpoint that was not
// asked to close might never end its reply, and one that is sent a FIN instead
// might take that for a cancellation and cut the reply short, with no sign of it.
func (c *call) repeatWithClose() {
	head := bytes.Clone(c.held.Bytes())
	c.held.Release(c.buffers())
	http1.Rewrite(c, head, http1.Span{}, http1.Span{}, closeLine)
	c.hidClose = false
	c.x.Repeat()
}

// residue judges the exchange by its reply's head. Servers often refuse a request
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
func noteStray(link *exchange.Link) {
	if !link.Shared() && http1.Stray(link.Conn.Input()) {
		link.Strayed()
	}
}

func (c *call) writeHead(upstream *netpoll.Conn, omit http1.Span, extra []byte) {
	head := upstream.Input()[:c.reply.Size]
	if extra == nil && c.reply.Misleading.Empty() {
		c.caller.conn.Write(head)
	} else {
		http1.Rewrite(c.caller.conn, head, c.reply.Misleading, omit, extra)
	}
}

// retryInstead drops a reply for its status. The connection is kept only if
// the whole reply is already here, as an error page usually is.
func (c *call) retryInstead(link *exchange.Link) {
	n, err := c.reply.Body.Scan(link.Conn.Input()[c.reply.Size:])
	link.Conn.Consume(c.reply.Size + n)
	if c.reply.Body.Ended() {
		noteStray(link)
	}
	reusable := err == nil && c.reply.Body.Ended() && c.leavesLinkClean(link)
	c.attempt = attempt{}
	c.x.Retry(reusable)
}

func (c *call) relayBody(link *exchange.Link) {
	upstream, body := link.Conn, &c.reply.Body
	if data := upstream.Input(); len(data) > 0 && !body.Ended() {
		if c.callerCongested() {
			return
		}
		n, err := c.passBody(data)
		upstream.Consume(n)
		if err != nil {
			link.Fail(fault.Fault{Cause: fault.BadReply, Detail: err.Error()})
			return
		}
		if c.caller == nil && !c.x.Discarded(n) {
			return
		}
	}
	halfClosed := errors.Is(upstream.ReadErr(), io.EOF)
	switch ended := body.Ended() || body.UntilClose() && halfClosed; {
	case !ended:
		if upstream.ReadErr() != nil {
			link.Fail(fault.Fault{Cause: fault.ConnectionLost})
		}
	case !c.stillUploading(upstream):
		c.complete(link)
	case halfClosed: // what is left is like a tunnel, and may last as long
		c.closeCaller = true
		c.caller.conn.CloseWrite()
		c.x.Unpool()
	}
}

// passBody gives the caller, if there is one, what of data is the body's.
func (c *call) passBody(data []byte) (n int, err error) {
	if c.caller == nil {
		return c.reply.Body.Scan(data)
	}
	c.x.Moved()
	if c.reply.Unchunk {
		return c.reply.Body.Unchunk(data, c.caller.conn)
	}
	n, err = c.reply.Body.Scan(data)
	c.caller.conn.Write(data[:n])
	return n, err
}

// stillUploading reports that an endpoint which has answered early may still be
// reading the request. It may also never read it and take the rest for a new
// request, so the connection is not used again.
func (c *call) stillUploading(upstream *netpoll.Conn) bool {
	if c.request.Body.Ended() && !upstream.Congested() {
		return false
	}
	c.request.Irregular = true
	listening := upstream.WriteErr() == nil && (upstream.ReadErr() == nil || errors.Is(upstream.ReadErr(), io.EOF))
	return c.caller != nil && listening && len(upstream.Input()) == 0 &&
		(c.caller.conn.ReadErr() == nil || len(c.caller.conn.Input()) > 0 || upstream.Congested())
}

// leavesLinkClean reports whether another caller could safely use the connection.
func (c *call) leavesLinkClean(link *exchange.Link) bool {
	upstream, r := link.Conn, &c.reply
	// After a challenge to log in, the endpoint's sidecar takes the connection for a tunnel.
	if !c.keepsLink() || !c.request.Body.Ended() || !r.Persistent || r.Irregular || r.ConnectionAuth && link.Meshed() ||
		upstream.WriteErr() != nil && !link.Shared() {
		return false
	}
	// With requests pipelined behind this one, more input and output are theirs.
	return link.Shared() || len(upstream.Input()) == 0 && upstream.Written() == upstream.Sent() && upstream.ReadErr() == nil
}

func (c *call) complete(link *exchange.Link) {
	noteStray(link)
	if c.caller == nil {
		c.x.Complete(c.leavesLinkClean(link))
		return
	}
	keepCaller := !c.closeCaller && c.request.Body.Ended()
	if keepCaller && (c.request.ConnectionAuth || c.reply.ConnectionAuth && !c.pipelined) {
		c.becomeTunnel(link.Conn) // the connection now stands for this caller's login
		return
	}
	switch from := c.detach(); {
	case keepCaller && from.destination.Meshed && c.route.Caller.Strayed():
		// The caller's sidecar is to share no link to this endpoint, and learns that as
		// it would with no sidecar here: from bytes beyond a reply.
		from.answer(verdict(fault.Fault{Cause: fault.PeerBusy}, true), false)
	case keepCaller:
		from.resume()
	case !c.request.Persistent && c.request.Body.Ended() && len(from.conn.Input()) == 0:
		from.release() // it has promised to send no more
	default:
		from.close()
	}
	c.x.Complete(c.leavesLinkClean(link))
}

func (c *call) becomeTunnel(upstream *netpoll.Conn) {
	from, counts := c.detach(), c.x.Stats()
	c.x.Surrender()
	from.pooled.Close(c.server.worker.Loop.Now())
	tunnel.Join(from.conn, upstream, from.destination, counts)
}
