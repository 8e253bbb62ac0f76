package h1relay

import (
	"errors"
	"io"
	"math"

	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/http1"
	"github.com/weirmesh/weir/dataplane/internal/message"
	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/dataplane/internal/stage"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/netpoll"
)

// call is the [stage.Relay] of an HTTP/1.x request. This file moves the request, and
// reply.go the reply.
type call struct {
	r      stage.Request
	server *Server
	perRequest
}

// perRequest is the part of a call that starts afresh each time.
type perRequest struct {
	caller    *caller // nil once it has left or been answered
	request   http1.Request
	hasBody   bool
	bodyBegun bool
	takenOver bool // see takeover.go
	begun     bool // and not yet done
	pipelined bool
	hideClose bool // the caller's "Connection: close" is kept from the endpoint
	restrictions
	// unreadInQueue says that some of the body was left unread while the request waited.
	unreadInQueue bool

	attempt
}

// attempt is the part that starts afresh on each link.
type attempt struct {
	strayReply    bool // what came first was no reply
	parser        http1.Parser
	reply         http1.Reply
	final         bool // the final head has been taken
	closeCaller   bool // after this reply
	announceClose bool // and say so in its head
	heldUp        bool // the endpoint has been behind in reading the request
	bodyRefused   bool // no more of the request is to be sent
	endpointReset bool // inside the reply's body
	emptyReply    bool
	inputAtHead   int // how much the caller had sent beyond the request when the final head came
}

func (s *Server) newCall(from *caller) *call {
	c := s.spares.Take()
	if c == nil {
		c = &call{server: s}
		c.r.Init(s.worker, c)
	}
	c.caller, c.begun = from, true
	return c
}

// Done implements [stage.Relay].
func (c *call) Done() {
	c.r.Clear()
	c.perRequest = perRequest{}
	c.server.spares.Keep(c)
}

func (c *call) start(to *route.Route, head *http1.Request) {
	c.request, c.hasBody = *head, !head.Body.Ended()
	from, r := c.caller, &c.request
	c.unreadInQueue, from.peer.Unread = from.peer.Unread, false
	c.r.Replay().KeepHead(&message.Head{Protocol: message.HTTP1, Method: r.Method, Irregular: r.Irregular, Bytes: from.conn.Input()[:r.Size]})
	from.conn.Consume(r.Size)
	c.restrictTrailers(from.peer)
	// What has come of the body is checked first, so that a request that is
	// already known to be bad reaches no endpoint.
	f := c.takeBody()
	if f.Cause != fault.None {
		c.detach()
		c.Done()
		from.reject(f)
		return
	}
	c.r.Decide(from.peer, to)
	from.last = c.r.Decision.Route
	c.restrict(from.peer)
	c.r.Start(from.peer, c.chooseLink(from.last.Backend), !r.Body.Ended())
}

func (c *call) chooseLink(backend *route.Backend) pool.Demand {
	r, policy := &c.request, &backend.Pool.Policy().Pool
	// Only such a request can be sent again without harm, if its link turns out unfit.
	plain := (r.Method == http1.MethodGet || r.Method == http1.MethodHead) && !c.hasBody && !r.HTTP10 && !r.ConnectionAuth && !r.Upgrade &&
		exchange.Attempts(c.r.Decision.Rule, backend.Pool.Policy()) > 0
	// An inbound link closes with its caller anyway.
	c.hideClose = plain && !r.Persistent && r.PlainConnection && !backend.Inbound && backend.FramesReplies()
	c.pipelined = plain && policy.PipelineDepth > 1 && c.keepsLink() && (r.Method == http1.MethodGet || policy.Sharing == endpoints.SharingAlways)
	demand := pool.Demand{Kind: pool.Exclusive, Unsafe: c.unsafe()}
	if c.pipelined {
		demand.Kind = pool.Pipelined
	} else if c.asksForTunnel() {
		demand.Kind = pool.Upgrade
	}
	return demand
}

func (c *call) asksForTunnel() bool {
	r := &c.request
	return r.Upgrade && !r.OffersHTTP2 || r.Method == http1.MethodConnect || r.ConnectionAuth
}

// unsafe is as for [pool.Demand].
func (c *call) unsafe() bool { return c.hasBody || !c.request.Method.Safe() }

// keepsLink reports whether the request leaves its connection fit for others.
func (c *call) keepsLink() bool {
	return (c.request.Persistent || c.hideClose) && !c.request.Irregular && !c.request.ConnectionAuth && !c.closesLink
}

// Send implements [stage.Relay].
func (c *call) Send() exchange.Event {
	socket, replay := c.r.Upstream().Socket, c.r.Replay()
	c.attempt, c.closesLink = attempt{}, c.guardsBody && c.bodyMayHoldRequest()
	edits := c.server.editsFrom(c.r.RequestEdits())
	if c.hideClose {
		edits = append(edits, removeConnection)
	} else if c.closesLink {
		edits = append(edits, removeConnection, addClose)
	}
	upgrades := !c.hidesUpgrade
	if c.request.OffersHTTP2 {
		upgrades = c.claimTunnel()
	}
	if !upgrades {
		edits = append(edits, removeUpgrade)
	}
	if c.otherUpgrades != "" {
		edits = append(edits, message.Add("Upgrade", c.otherUpgrades))
	}
	c.server.edits = edits
	head := replay.Head()
	head.WriteHTTP1(socket, edits)
	socket.Write(replay.Body())
	replay.Limit(0)
	if c.caller != nil && (!c.request.Body.Ended() || len(c.caller.conn.Input()) > 0) {
		c.caller.conn.Wake()
	}
	if len(socket.Input()) > 0 || socket.ReadErr() != nil {
		socket.Wake()
	}
	return exchange.Event{}
}

// Cancel implements [stage.Relay].
func (c *call) Cancel() { c.r.Upstream().Socket.CloseWrite() }

// callerReady handles news from the caller's connection.
func (c *call) callerReady() {
	from := c.caller
	f := c.takeInput()
	switch {
	case f.Cause != fault.None:
		c.r.Handle(exchange.Event{Kind: exchange.RequestInvalid, Fault: f})
		return
	case from.conn.WriteErr() != nil && c.takenOver && c.final: // a tunnel passes on what came before the reset
		c.becomeTunnel(c.r.Upstream().Socket)
		return
	case from.conn.WriteErr() != nil:
		c.detach().release()
		// A FIN would wait behind what the endpoint has not read. Under a bound it is how its reaction is seen.
		if to := c.r.Upstream(); to != nil && !c.request.Body.Ended() && !c.r.Decision.Route.Backend.Pool.Bounds(pool.Exclusive) {
			to.Socket.Abort()
		}
		c.r.Handle(exchange.Event{Kind: exchange.CallerGone})
		return
	case errors.Is(from.conn.ReadErr(), io.EOF) && c.callerSaidAll():
		c.r.Handle(exchange.Event{Kind: exchange.CallerHalfClosed})
	}
	if c.r.Answered() && c.r.First() { // the caller may have room for more of the reply
		c.relayReply()
	}
}

// callerSaidAll reports that no more of this request, and no next one, is waiting.
func (c *call) callerSaidAll() bool {
	rest := c.caller.conn.Input()
	return len(rest) == 0 || c.request.Body.Ended() && http1.BlankLines(rest) == len(rest)
}

// takeInput is [call.takeBody], and then takes what follows if that takes the connection over.
func (c *call) takeInput() fault.Fault {
	if !c.skipsBody() {
		f := c.takeBody()
		if f.Cause != fault.None {
			return f
		}
		takesOver := c.reviewRest()
		if !takesOver {
			return fault.Fault{}
		}
	}
	claimed := c.claimTunnel()
	if !claimed {
		return noRoomForTunnel
	}
	c.takenOver, c.hasBody, c.caller.peer.Tunnelled = true, true, true
	c.request.RunUntilClose()
	return c.takeBody()
}

// takeBody moves what it can of the body: to the endpoint once the request has
// been sent, and only into the replay until then. It returns a fault if the request
// must not be completed.
func (c *call) takeBody() fault.Fault {
	if c.request.Body.Ended() {
		return fault.Fault{}
	}
	from, to, replay := c.caller.conn, c.r.Upstream(), c.r.Replay()
	data := from.Input()
	if to == nil {
		data = data[:min(len(data), c.roomToHold())]
	}
	if c.r.WaitsForBound() {
		c.unreadInQueue = len(data) < len(from.Input())
	}
	c.heldUp = c.heldUp || to != nil && to.Socket.Congested()
	if len(data) == 0 || to != nil && !c.takesBody(to.Socket) {
		return fault.Fault{}
	}
	body := c.request.Body
	n, err := body.Scan(data)
	if err != nil {
		return fault.Fault{Cause: fault.BadRequest, Detail: err.Error()}
	}
	// A FIN right behind the body could not be seen in the queue. The body's end is
	// then kept from the endpoint, for which the upload is aborted.
	if c.unreadInQueue && !c.r.WaitsForBound() && body.Ended() && from.PeerClosed() {
		return fault.Fault{Cause: fault.CallerLeft}
	}
	// The same goes for the queue of the endpoint's sidecar, which must hear of that FIN first.
	if to != nil && c.heldUp && body.Ended() && to.Meshed() && from.PeerClosed() {
		to.Socket.AnnounceEnd()
		to.Retire()
	}
	c.request.Body, c.bodyBegun = body, true
	if to != nil {
		replay.Limit(n)
		if !c.r.Decision.Idempotent && c.r.Delivered() && !to.Meshed() { // no retry could use it, so it needs no memory
			replay.Drop()
		}
		to.Socket.Write(data[:n])
	}
	c.r.KeepBody(data[:n], math.MaxInt)
	from.Consume(n)
	c.r.Handle(exchange.Event{Kind: exchange.RequestMoved, End: body.Ended()})
	return fault.Fault{}
}

// roomToHold is how much more of the body to take before the request is sent. A
// caller's FIN comes behind its body, so a request in the queue is read further, or
// it would be sent though its caller has long given up.
func (c *call) roomToHold() int {
	switch memory, replay := c.server.worker.Loop.Buffers(), c.r.Replay(); {
	case memory.Tight():
		return 0
	case c.r.WaitsForBound():
		return max(exchange.MaxReadAhead-replay.Buffer().Len(), 0)
	default:
		return max(exchange.MaxReplayBody-len(replay.Body()), 0)
	}
}

// takesBody reports whether more of the body may be written. After a failed
// write it waits for a retry. Once a reply has begun there will be none, and the
// rest is discarded, because the caller may not read until it has sent it all.
func (c *call) takesBody(socket *netpoll.Conn) bool {
	return !c.bodyRefused && !socket.Congested() && (socket.WriteErr() == nil || c.r.Answered())
}

// detach parts the call from its caller, which must then be resumed or closed.
func (c *call) detach() *caller {
	from := c.caller
	c.server.worker.Loop.Involve(from.conn) // or a panic could leave it waiting
	from.call, c.caller = nil, nil
	return from
}

// Terminate implements [stage.Relay].
func (c *call) Terminate() {
	if c.caller != nil {
		c.detach().Terminate()
	}
	if c.begun {
		c.r.Abort()
	}
}

// Refuse implements [stage.Relay].
func (c *call) Refuse(refusal exchange.Refusal) {
	from, f := c.detach(), refusal.Fault
	if to := c.r.Upstream(); to != nil && c.final && f.Cause.IsRuleTimeout() { // what the caller was behind with is to be drained
		to.Socket.Wake()
	}
	keep := c.request.Persistent && !c.request.HTTP10 && c.request.Body.Ended() && c.request.Method != http1.MethodConnect &&
		!c.server.worker.ShuttingDown()
	switch {
	case from.peer.TakesVerdicts && refusal.Unsent:
		from.giveVerdict(f.Cause, keep)
	case from.peer.TakesVerdicts && c.strayReply && !c.unsafe():
		// The caller's sidecar is to meet what it would with no sidecar here, and decides on a retry.
		from.conn.Write([]byte("stray\r\n\r\n"))
		from.close()
	case c.final && c.reply.Body.Ended(), refusal.Quiet && !c.final:
		from.close()
	case c.final && (f.Cause == fault.Stalled || f.Cause.IsRuleTimeout() && from.conn.Congested()): // it may be the one that is not reading
		from.conn.Abort()
		from.release()
	case c.final && (c.endpointReset || c.reply.Body.UntilClose()): // a FIN would make the latter look whole
		from.conn.Reset()
		from.release()
	case c.final:
		from.close()
	case f.Cause == fault.OutOfResources && c.request.Body.Ended() && len(from.conn.Input()) == 0: // its descriptor is needed now
		from.writeRefusal(&refusal, c.request.Method, c.r.Decision.ReplyEdits, false)
		from.release()
	default:
		from.writeRefusal(&refusal, c.request.Method, c.r.Decision.ReplyEdits, keep)
		from.resumeIf(keep)
	}
}
