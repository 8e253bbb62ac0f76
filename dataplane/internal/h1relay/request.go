package h1relay

import (
	"bytes"
	"errors"
	"io"

	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/http1"
	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/dataplane/internal/tap"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/netpoll"
)

// call is the HTTP/1.x half of an exchange. This file moves the request, and
// reply.go the reply.
type call struct {
	x      exchange.Exchange
	server *Server
	messages
}

// messages is the part of a call that starts afresh each time.
type messages struct {
	caller    *caller // nil once it has left or been answered
	route     *exchange.Route
	request   http1.Request
	hasBody   bool
	begun     bool // and not yet done
	pipelined bool
	hidClose  bool // the caller's "Connection: close" was kept from the endpoint

	held     netpoll.Buffer // all that has been taken from the caller, while replayable
	heldBody int
	dropped  bool // held was let go
	// unreadInQueue says that some of the body was left unread while the request waited.
	unreadInQueue bool

	attempt
}

// attempt is the part that starts afresh on each link.
type attempt struct {
	offset      uint64 // of the request among the bytes written to the link
	parser      http1.Parser
	reply       http1.Reply
	turnedAway  bool // the endpoint's sidecar says that it delivered nothing
	answered    bool // a byte of a reply has come
	final       bool // the final head has been taken
	closeCaller bool // after this reply
}

func (s *Server) newCall() *call {
	if last := len(s.spare) - 1; last >= 0 {
		c := s.spare[last]
		s.spare = s.spare[:last]
		return c
	}
	c := &call{server: s}
	c.x.Init(s.worker, c)
	return c
}

// Done implements [exchange.Call].
func (c *call) Done() {
	c.held.Release(c.buffers())
	c.messages = messages{}
	if len(c.server.spare) < maxSpareCalls {
		c.server.spare = append(c.server.spare, c)
	}
}

func (c *call) buffers() *netpoll.BufferPool { return c.server.worker.Loop.Buffers() }

// Write holds a piece of the request. It implements [http1.Writer].
func (c *call) Write(data []byte) { c.held.Append(c.buffers(), data) }

func (c *call) start(route *exchange.Route, head *http1.Request) {
	c.route, c.request, c.hasBody = route, *head, !head.Body.Ended()
	from, r := c.caller, &c.request
	c.unreadInQueue, from.unread = from.unread, false
	// Only such a request can be sent again without harm, if its link turns out unfit.
	plain := (r.Method == http1.MethodGet || r.Method == http1.MethodHead) && !c.hasBody && !r.HTTP10 && !r.ConnectionAuth && !r.Upgrade
	policy := &route.Service.Pool.Policy().Pool
	// An inbound link closes with its caller anyway.
	c.hidClose = plain && !r.Persistent && !r.Connection.Empty() && !route.Service.Inbound && route.Service.FramesReplies()
	c.pipelined = plain && policy.PipelineDepth > 1 && c.keepsLink() && (r.Method == http1.MethodGet || policy.Sharing == endpoints.SharingAlways)
	if raw := from.conn.Input()[:r.Size]; c.hidClose {
		http1.Rewrite(c, raw, r.Connection, http1.Span{}, nil)
	} else {
		c.Write(raw)
	}
	from.conn.Consume(r.Size)
	// What has come of the body is checked first, so that a request that is
	// already known to be bad reaches no endpoint.
	if err := c.takeBody(); err != nil {
		c.detach()
		c.Done()
		from.reject(bodyFault(err))
		return
	}
	kind := pool.Exclusive
	if c.pipelined {
		kind = pool.Pipelined
	}
	c.x.Start(route, pool.Demand{Kind: kind, Caller: &from.pooled, Unsafe: c.unsafe()}, r.Method.Idempotent(), c.subject())
}

// unsafe reports that a second reply to the request might differ from the first because of it.
func (c *call) unsafe() bool { return c.hasBody || !c.request.Method.Safe() }

func (c *call) subject() *tap.Subject {
	if !c.server.worker.Watched() {
		return nil
	}
	method, rest, _ := bytes.Cut(c.held.Bytes(), []byte(" "))
	target, _, _ := bytes.Cut(rest, []byte(" "))
	return tap.NewSubject("http1", string(method), string(target))
}

// keepsLink reports whether the request leaves its connection fit for others.
func (c *call) keepsLink() bool {
	return (c.request.Persistent || c.hidClose) && !c.request.Irregular && !c.request.ConnectionAuth
}

// Send implements [exchange.Call].
func (c *call) Send() {
	upstream := c.x.Link().Conn
	c.attempt = attempt{offset: upstream.Written()}
	upstream.Write(c.held.Bytes())
	if c.heldBody > exchange.MaxHeldBody {
		c.dropHeld()
	}
	if !c.request.Body.Ended() {
		c.caller.conn.Wake()
	}
	if len(upstream.Input()) > 0 || upstream.ReadErr() != nil {
		upstream.Wake()
	}
}

// Progress implements [exchange.Call].
func (c *call) Progress() exchange.Progress {
	return exchange.Progress{
		Delivered:  c.delivered(),
		Uploading:  !c.request.Body.Ended(),
		Answered:   c.answered,
		Replayable: !c.dropped,
	}
}

func (c *call) delivered() bool { return !c.turnedAway && c.x.Link().Conn.Sent() > c.offset }

// Cancel implements [exchange.Call].
func (c *call) Cancel() { c.x.Link().Conn.CloseWrite() }

// callerReady handles news from the caller's connection.
func (c *call) callerReady() {
	from := c.caller
	if err := c.takeBody(); err != nil {
		c.x.Reject(bodyFault(err))
		return
	}
	switch err := from.conn.ReadErr(); {
	case from.conn.WriteErr() != nil:
		c.detach().release()
		c.x.CallerGone()
		return
	case errors.Is(err, io.EOF) && c.callerSaidAll():
		c.x.CallerHalfClosed()
	}
	if c.answered && c.x.First() { // the caller may have room for more of the reply
		c.relayReply()
	}
}

// callerSaidAll reports that no more of this request, and no next one, is waiting.
func (c *call) callerSaidAll() bool {
	rest := c.caller.conn.Input()
	return len(rest) == 0 || c.request.Body.Ended() && http1.BlankLines(rest) == len(rest)
}

// errLeftInQueue is for a body with a FIN right behind it, which could not be seen
// in the queue. Its end is kept from the endpoint, for which the upload is aborted.
var errLeftInQueue = errors.New("the caller left while its request waited")

// bodyFault sorts an error of takeBody's.
func bodyFault(err error) fault.Fault {
	if errors.Is(err, errLeftInQueue) {
		return fault.Fault{Cause: fault.CallerLeft}
	}
	return fault.Fault{Cause: fault.BadRequest, Detail: err.Error()}
}

// takeBody moves what it can of the body: to the endpoint once the request has
// been sent, and into held until then.
func (c *call) takeBody() error {
	if c.request.Body.Ended() {
		return nil
	}
	from, link := c.caller.conn, c.x.Link()
	data := from.Input()
	if link == nil {
		data = data[:min(len(data), c.roomToHold())]
	}
	if c.x.Queued() {
		c.unreadInQueue = len(data) < len(from.Input())
	}
	if len(data) == 0 || link != nil && !c.takesBody(link.Conn) {
		return nil
	}
	before := c.request.Body
	n, err := c.request.Body.Scan(data)
	if err == nil && c.unreadInQueue && !c.x.Queued() && c.request.Body.Ended() && from.PeerClosed() {
		err = errLeftInQueue
	}
	if err != nil {
		c.request.Body = before
		return err
	}
	if link != nil {
		if c.heldBody+n > exchange.MaxHeldBody || c.buffers().Scarce() || !c.request.Method.Idempotent() && c.delivered() && !link.Meshed() {
			c.dropHeld()
		}
		link.Conn.Write(data[:n])
		c.x.Moved()
	}
	if !c.dropped {
		c.Write(data[:n])
		c.heldBody += n
	}
	from.Consume(n)
	return nil
}

// roomToHold is how much more of the body to take before the request is sent. A
// caller's FIN comes behind its body, so a request in the queue is read further, or
// it would be sent though its caller has long given up.
func (c *call) roomToHold() int {
	switch {
	case c.buffers().Scarce():
		return 0
	case c.x.Queued() && !c.buffers().Tight():
		return max(exchange.MaxReadAhead-c.held.Len(), 0)
	}
	return max(exchange.MaxHeldBody-c.heldBody, 0)
}

// takesBody reports whether more of the body may be written. After a failed
// write it waits for a retry. Once a reply has begun there will be none, and the
// rest is discarded, because the caller may not read until it has sent it all.
func (c *call) takesBody(upstream *netpoll.Conn) bool {
	return !upstream.Congested() && (upstream.WriteErr() == nil || c.answered)
}

func (c *call) dropHeld() {
	c.dropped = true
	c.held.Release(c.buffers())
}

// detach parts the call from its caller, which must then be resumed or closed.
func (c *call) detach() *caller {
	from := c.caller
	c.server.worker.Loop.Involve(from.conn) // or a panic could leave it waiting
	from.call, c.caller = nil, nil
	c.dropHeld()
	return from
}

// Terminate implements [exchange.Call].
func (c *call) Terminate() {
	if c.caller != nil {
		c.detach().Terminate()
	}
	if c.begun {
		c.x.Abort()
	}
}

// Refuse implements [exchange.Call].
func (c *call) Refuse(f fault.Fault, quietly bool) {
	from := c.detach()
	keep := c.request.Persistent && !c.request.HTTP10 && c.request.Body.Ended() && c.request.Method != http1.MethodConnect &&
		!c.server.worker.ShuttingDown()
	switch {
	case from.destination.Meshed && c.x.Unsent():
		from.answer(verdict(f, !keep), keep)
	case c.final && c.reply.Body.Ended(), quietly && !c.final:
		from.close()
	case c.final && f.Cause == fault.Stalled: // it may be the one that is not reading
		from.conn.Abort()
		from.release()
	case c.final && (c.reply.Body.UntilClose() || c.reply.Unchunk): // a FIN would make the reply look whole
		from.conn.Reset()
		from.release()
	case c.final:
		from.close()
	default:
		from.answer(refusal(f, c.request.Method, !keep), keep)
	}
}
