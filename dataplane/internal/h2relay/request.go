package h2relay

import (
	"time"

	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/grpc"
	"github.com/weirmesh/weir/dataplane/internal/http1"
	"github.com/weirmesh/weir/dataplane/internal/http2"
	"github.com/weirmesh/weir/dataplane/internal/list"
	"github.com/weirmesh/weir/dataplane/internal/message"
	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/dataplane/internal/stage"
	"github.com/weirmesh/weir/netpoll"
)

// rapidReset is how soon after its HEADERS a reset counts towards a flood.
// A caller that means its requests waits longer for them.
const rapidReset = 5 * time.Millisecond

// call is the [stage.Relay] of a stream. This file moves the request, and
// reply.go the reply. It outlives its exchange while its caller has some of
// the reply yet to take.
type call struct {
	r        stage.Request
	server   *Server
	caller   stream // on the connection that from is
	endpoint stream // on this attempt's session

	trailers heldTrailers // the request's, while its replay is whole

	promised     int // of buffer memory, for what its peers may still send
	deferredNode list.Node[call]
	flushTimer   *netpoll.Timer // see [call.limitFlush]; nil until it is needed

	perRequest
}

// perRequest is the part of a call that starts afresh each time.
type perRequest struct {
	from        *caller // nil for a mirror's copy
	started     time.Duration
	requestLeft int64 // of the Content-Length, or negative if there is none
	protocol    message.Protocol
	method      http1.Method
	extended    bool // as for [http2.Request]
	uploaded    bool // the request has ended
	isolated    bool // it has asked for a link of its own
	isCopy      bool
	done        bool // the exchange has finished
	cancelCode  http2.Code

	attempt
}

// attempt is the part that starts afresh on each link.
type attempt struct {
	sent      bool // the endpoint's stream has been opened, and its end not yet acted on
	reply     replyState
	statusDue bool          // gRPC's, which comes in the trailers
	sized     bool          // the reply has a Content-Length
	replyLeft int64         // of that
	unproven  pool.HeadSize // of a request that has its link to itself
	wasReset  bool
	resetCode http2.Code
}

// replyState is how much of the endpoint's reply has come.
type replyState uint8

const (
	awaitingHead replyState = iota // none, or only interim replies
	inBody
	replyEnded
)

func (s *Server) newCall() *call {
	s.buffers().Reserve(callBytes)
	if c := s.spares.Take(); c != nil {
		return c
	}
	c := &call{server: s}
	c.caller.listener, c.endpoint.listener = (*fromCaller)(c), (*fromEndpoint)(c)
	c.r.Init(s.worker, c)
	return c
}

func (c *call) start(id uint32, to *route.Route, h *headerList) *http2.Error {
	from := c.from
	c.caller.open(&from.conn, id, h.endStream)
	if !h.endStream { // it may have been opened before the caller had our SETTINGS
		c.caller.setFormerWindow(from.formerWindow)
	}
	r, err := http2.ReadRequest(h.fields)
	c.perRequest = perRequest{
		from: from, started: c.server.now(), requestLeft: r.Length, uploaded: h.endStream, cancelCode: http2.Cancel,
		protocol: message.HTTP2, method: http1.MethodOf([]byte(r.Method)), extended: r.Extended,
	}
	if grpc.IsCall(r.ContentType) {
		c.protocol = message.GRPC
	}
	if err == nil && h.endStream && r.Length > 0 {
		err = errLength
	}
	switch {
	case h.tooLarge():
		c.reject(to, fault.Fault{Cause: fault.HeadTooLarge})
	case err != nil:
		c.caller.reset(err.Code)
		c.reject(to, fault.Fault{Cause: fault.BadRequest, Detail: err.Reason})
		return from.spend(1)
	case c.server.buffers().Scarce():
		c.reject(to, fault.Fault{Cause: fault.OutOfResources})
	default:
		c.r.Replay().KeepHead(&message.Head{Protocol: c.protocol, Method: c.method, Fields: h.fields})
		c.admit(to)
	}
	return nil
}

var (
	errLength       = http2.Violation("the body does not match its Content-Length")
	errOpenTrailers = http2.Violation("trailers that do not end the stream")
)

// reject refuses a request that never became an exchange.
func (c *call) reject(to *route.Route, f fault.Fault) {
	o := c.server.worker.Observer
	o.Rejected(c.from.peer, to.Backend, message.HTTP2, f)
	c.answerWith(&exchange.Refusal{Fault: f, Unsent: f.Cause == fault.OutOfResources}, o.Traffic(to.Backend))
	c.Done()
}

// Send implements [stage.Relay].
func (c *call) Send() exchange.Event {
	to, _ := c.r.Upstream().Session.(*session)
	c.attempt = attempt{}
	if c.from != nil {
		c.from.join(to, c.r.Private())
	}
	if c.extended && !to.limits.ConnectProtocol {
		return exchange.Event{Kind: exchange.Declined, Fault: fault.Fault{Cause: fault.BadRequest, Detail: "the endpoint does not take extended CONNECT"}}
	}
	replay := c.r.Replay()
	head := replay.Head()
	fields := head.HTTP2Fields(&c.server.edited, c.r.RequestEdits())
	if http2.ListSize(fields) > to.limits.ListSize { // some servers would end the connection for it
		return exchange.Event{Kind: exchange.Declined, Fault: fault.Fault{Cause: fault.HeadTooLarge, Detail: "the endpoint's own limit is lower"}}
	}
	elsewhere := c.isolate(to, fields)
	if elsewhere != exchange.NoEvent {
		return exchange.Event{Kind: elsewhere}
	}
	c.sent = true
	to.openStream(&c.endpoint)
	hasBody, hasTrailers := len(replay.Body()) > 0, len(c.trailers.Fields) > 0
	c.endpoint.sendHeaders(fields, c.uploaded && !hasBody && !hasTrailers)
	if hasBody {
		c.endpoint.sendData(replay.Body(), c.uploaded && !hasTrailers, c.caller.promised())
	}
	if hasTrailers {
		c.endpoint.sendHeaders(c.trailers.Fields, true)
	}
	replay.Limit(0)
	c.updateWindows()
	return exchange.Event{}
}

// Ready implements [stage.Relay]. A link's news goes to its session instead.
func (c *call) Ready() {}

// Cancel implements [stage.Relay].
func (c *call) Cancel() {
	c.sent = false
	c.endpoint.reset(c.cancelCode)
	c.r.Replay().Drop()
	c.trailers.release(c.server)
}

// Done implements [stage.Relay]. An endpoint's stream that is still open is reset, as
// the close of its link would tell an HTTP/1.1 endpoint.
func (c *call) Done() {
	c.deferredNode.Remove()
	c.Cancel()
	c.done = true
	c.caller.finish()
	c.review()
}

// Terminate implements [stage.Relay].
func (c *call) Terminate() {
	from := c.from
	if from == nil {
		if c.isCopy { // or it is among the spare ones
			c.r.Abort()
		}
		return
	}
	c.deferredNode.Remove()
	c.caller.close()
	c.r.Abort()
	from.Terminate()
}

func (l *fromCaller) owner() netpoll.Owner   { return (*call)(l) }
func (l *fromEndpoint) owner() netpoll.Owner { return (*call)(l) }

// review follows anything that moved data or closed a stream. It is the last
// thing to touch the call, which may have ended when it returns.
func (c *call) review() {
	if c.sent && c.reply == replyEnded {
		c.noteEnd()
	}
	switch {
	case c.done && !c.caller.isOpen():
		if c.flushTimer != nil {
			c.flushTimer.Stop()
		}
		c.r.Clear()
		c.perRequest = perRequest{}
		c.promise(0)
		c.server.buffers().Reserve(-callBytes)
		c.server.spares.Keep(c)
	case c.sent && c.reply == replyEnded && !c.endpoint.isOpen():
		c.sent = false
		c.r.Handle(exchange.Event{Kind: exchange.ReplyEnded})
	case c.isDeferred() && c.uploaded:
		c.beginDeferred()
	default:
		c.updateWindows()
	}
}

// justStarted reports a call that its caller can hardly have waited for.
func (c *call) justStarted() bool {
	return c.reply == awaitingHead && c.server.now()-c.started < rapidReset
}

// fromCaller is a call as the listener of its caller's stream.
type fromCaller call

func (l *fromCaller) data(payload []byte, endStream bool) *http2.Error {
	c := (*call)(l)
	if c.requestLeft >= 0 {
		c.requestLeft -= int64(len(payload))
		if c.requestLeft < 0 || endStream && c.requestLeft > 0 {
			return c.caller.fail(errLength)
		}
	}
	if c.done {
		c.review()
		return nil
	}
	if len(payload) > 0 && !c.justStarted() { // or a byte of DATA would pay for a rapid reset
		c.from.budget.Earn()
	}
	if c.isDeferred() && c.caller.window < 0 && c.server.buffers().Scarce() {
		c.refuseDeferred(fault.Fault{Cause: fault.OutOfResources})
		return nil
	}
	c.uploaded = endStream
	if c.endpoint.isOpen() {
		c.r.Replay().Limit(len(payload))
		c.endpoint.sendData(payload, endStream, c.caller.promised())
	}
	c.r.KeepBody(payload, c.caller.promised())
	c.r.Handle(exchange.Event{Kind: exchange.RequestMoved, End: endStream})
	c.review()
	return nil
}

func (l *fromCaller) headers(h *headerList) *http2.Error {
	c := (*call)(l)
	switch err := http2.CheckFields(h.fields); {
	case !h.endStream:
		return c.caller.fail(errOpenTrailers)
	case h.tooLarge():
		return c.caller.fail(&http2.Error{Code: http2.EnhanceYourCalm, Reason: "the trailers are larger than maxHeadBytes"})
	case err != nil:
		return c.caller.fail(err)
	case c.from.peer.Named() && message.ClaimsIdentity(h.fields):
		return c.caller.fail(http2.Violation(http1.ErrForbiddenTrailer.Error()))
	case c.requestLeft > 0:
		return c.caller.fail(errLength)
	case !c.server.mayHoldTrailers(h):
		return c.caller.fail(errNoRoomForTrailers)
	}
	c.uploaded = true
	if c.r.Replay().Whole() || c.r.Mirrored() {
		c.trailers.hold(c.server, h.fields)
	}
	c.endpoint.sendHeaders(h.fields, true)
	c.r.Handle(exchange.Event{Kind: exchange.RequestMoved, End: true})
	c.review()
	return nil
}

func (l *fromCaller) reset(code http2.Code) (flood *http2.Error) {
	c := (*call)(l)
	if c.justStarted() {
		flood = c.from.spend(1)
	}
	if c.done {
		c.review()
		return flood
	}
	if c.isDeferred() {
		c.Done()
		return flood
	}
	c.cancelCode = code
	c.r.Handle(exchange.Event{Kind: exchange.CallerGone})
	return flood
}

func (l *fromCaller) broke(err *http2.Error) {
	switch c, f := (*call)(l), (fault.Fault{Cause: fault.BadRequest, Detail: err.Reason}); {
	case c.done:
		c.review()
	case c.isDeferred():
		c.refuseDeferred(f)
	default:
		c.r.Handle(exchange.Event{Kind: exchange.RequestInvalid, Fault: f})
	}
}

func (l *fromCaller) flushed() {
	c := (*call)(l)
	if c.flushTimer != nil && c.flushTimer.Active() {
		c.limitFlush()
	}
	c.r.Handle(exchange.Event{Kind: exchange.ReplyMoved})
	c.review()
}
