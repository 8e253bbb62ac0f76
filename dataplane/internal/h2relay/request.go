package h2relay

import (
	"net/http"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/grpc"
	"github.com/weirmesh/weir/dataplane/internal/http1"
	"github.com/weirmesh/weir/dataplane/internal/http2"
	"github.com/weirmesh/weir/dataplane/internal/list"
	"github.com/weirmesh/weir/dataplane/internal/pool"
	"github.com/weirmesh/weir/dataplane/internal/tap"
	"github.com/weirmesh/weir/netpoll"
)

// hastyReset is how soon after its HEADERS a reset counts towards a flood.
// A caller that means its requests waits longer for them.
const hastyReset = 5 * time.Millisecond

// call is the HTTP/2 half of an exchange. This file moves the request, and
// reply.go the reply. It outlives its exchange while its caller has some of
// the reply yet to take.
type call struct {
	x        exchange.Exchange
	server   *Server
	caller   stream
	endpoint stream

	// These three are all that has come from the caller, while replayable.
	head     heldList
	body     netpoll.Buffer
	trailers heldTrailers

	promised     int // of buffer memory, for what its peers may still send
	deferredNode list.Node[call]

	messages
}

// messages is the part of a call that starts afresh each time.
type messages struct {
	from       *caller
	started    time.Duration
	unreceived int64 // of the Content-Length, or negative if there is none
	isGRPC     bool
	isHead     bool
	idempotent bool
	uploaded   bool // the request has ended
	dropped    bool // it is no longer held
	isolated   bool // it has asked for a link of its own
	done       bool // the exchange has finished
	cancelCode http2.Code

	attempt
}

// attempt is the part that starts afresh on each link.
type attempt struct {
	sent      bool          // the endpoint's stream has been opened, and its end not yet acted on
	offset    uint64        // of the request among the bytes written to the link
	refused   bool          // the endpoint says that it did not look at it
	answered  bool          // a head has come
	final     bool          // the final one has
	ended     bool          // and the reply's end
	unsettled bool          // the gRPC status is still to come
	unproven  pool.HeadSize // of a request that has its link to itself
	wasReset  bool
	resetCode http2.Code
}

func (s *Server) newCall() *call {
	s.buffers().Reserve(callBytes)
	if last := len(s.spare) - 1; last >= 0 {
		c := s.spare[last]
		s.spare = s.spare[:last]
		return c
	}
	c := &call{server: s}
	c.caller.listener, c.endpoint.listener = (*fromCaller)(c), (*fromEndpoint)(c)
	c.x.Init(s.worker, c)
	return c
}

func (c *call) start(id uint32, route *exchange.Route, h *headerList) *http2.Error {
	from := c.from
	c.caller.open(&from.conn, id, h.endStream)
	if !h.endStream { // it may have been opened before the caller had our SETTINGS
		c.caller.setFormerWindow(from.formerWindow)
	}
	r, err := http2.ReadRequest(h.fields)
	c.messages = messages{
		from: from, started: c.server.now(), unreceived: r.Length, uploaded: h.endStream, cancelCode: http2.Cancel,
		isGRPC: grpc.IsCall(r.ContentType), isHead: r.Method == http.MethodHead, idempotent: http1.MethodOf([]byte(r.Method)).Idempotent(),
	}
	if err == nil && h.endStream && r.Length > 0 {
		err = errLength
	}
	switch {
	case h.tooLarge():
		c.reject(route, fault.Fault{Cause: fault.HeadTooLarge})
	case err != nil:
		c.caller.reset(err.Code)
		c.reject(route, fault.Fault{Cause: fault.BadRequest, Detail: err.Reason})
		return from.spend(1)
	case c.server.buffers().Scarce():
		c.reject(route, fault.Fault{Cause: fault.OutOfResources})
	default:
		c.head.hold(c.server, h.fields)
		c.admit(route)
	}
	return nil
}

func (c *call) subject() *tap.Subject {
	if !c.server.worker.Watched() {
		return nil
	}
	protocol := "http2"
	if c.isGRPC {
		protocol = "grpc"
	}
	return tap.NewSubject(protocol, http2.Value(c.head.fields, ":method"), http2.Value(c.head.fields, ":path"))
}

var errLength = http2.Violation("the body does not match its Content-Length")

// reject refuses a request that never became an exchange.
func (c *call) reject(route *exchange.Route, f fault.Fault) {
	c.server.worker.Reject(route.Service, "http2", f)
	c.answerWith(f, c.server.worker.StatsOf(route.Service), f.Cause == fault.OutOfResources)
	c.Done()
}

// Send implements [exchange.Call].
func (c *call) Send() {
	link := c.x.Link()
	to, _ := link.Session.(*session)
	c.attempt = attempt{offset: link.Conn.Written()}
	if c.head.size > to.peer.ListSize { // some servers would end the connection for it
		c.x.Withhold(fault.Fault{Cause: fault.HeadTooLarge, Detail: "the endpoint's own limit is lower"})
		return
	}
	if !c.mayShare(to) {
		return
	}
	c.sent = true
	to.openStream(&c.endpoint)
	hasBody, hasTrailers := c.body.Len() > 0, len(c.trailers.fields) > 0
	c.endpoint.sendHeaders(c.head.fields, c.uploaded && !hasBody && !hasTrailers)
	if hasBody {
		c.endpoint.sendData(c.body.Bytes(), c.uploaded && !hasTrailers, c.caller.promised())
	}
	if hasTrailers {
		c.endpoint.sendHeaders(c.trailers.fields, true)
	}
	if !c.mayKeepCopy(c.body.Len()) {
		c.dropHeld()
	}
	c.review()
}

// Ready implements [exchange.Call]. A link's news goes to its session instead.
func (c *call) Ready() {}

// Progress implements [exchange.Call].
func (c *call) Progress() exchange.Progress {
	return exchange.Progress{
		Delivered:  !c.refused && c.x.Link().Conn.Sent() > c.offset,
		Uploading:  !c.uploaded,
		Answered:   c.answered,
		Replayable: !c.dropped,
	}
}

// Cancel implements [exchange.Call].
func (c *call) Cancel() {
	c.sent = false
	c.endpoint.reset(c.cancelCode)
	c.dropHeld()
}

// Done implements [exchange.Call].
func (c *call) Done() {
	c.deferredNode.Remove()
	c.Cancel()
	c.done = true
	c.caller.finish()
	c.review()
}

// Terminate implements [exchange.Call].
func (c *call) Terminate() {
	from := c.from
	if from == nil { // it is among the spare ones
		return
	}
	c.deferredNode.Remove()
	c.caller.close()
	c.dropHeld()
	c.x.Abort()
	from.Terminate()
}

func (l *fromCaller) party() netpoll.Party   { return (*call)(l) }
func (l *fromEndpoint) party() netpoll.Party { return (*call)(l) }

func (c *call) dropHeld() {
	c.dropped = true
	c.head.release(c.server)
	c.trailers.release(c.server)
	c.body.Release(c.server.buffers())
}

// review follows anything that moved data or closed a stream. It is the last
// thing to touch the call, which may have ended when it returns.
func (c *call) review() {
	switch {
	case c.done && !c.caller.isOpen():
		c.messages = messages{}
		c.promise(0)
		c.server.buffers().Reserve(-callBytes)
		if len(c.server.spare) < maxSpareCalls {
			c.server.spare = append(c.server.spare, c)
		}
	case c.sent && c.ended && !c.endpoint.isOpen():
		c.sent = false
		c.x.Complete(true)
	case c.isDeferred() && c.uploaded:
		c.beginDeferred()
	default:
		c.regulate()
	}
}

// young reports a call that its caller can hardly have waited for.
func (c *call) young() bool { return !c.final && c.server.now()-c.started < hastyReset }

// fromCaller is a call as the listener of its caller's stream.
type fromCaller call

func (l *fromCaller) data(payload []byte, endStream bool) *http2.Error {
	c := (*call)(l)
	if c.unreceived >= 0 {
		if c.unreceived -= int64(len(payload)); c.unreceived < 0 || endStream && c.unreceived > 0 {
			return c.caller.fail(errLength)
		}
	}
	if c.done {
		c.review()
		return nil
	}
	if len(payload) > 0 && !c.young() { // or a byte of DATA would pay for a hasty reset
		c.from.budget.Earn()
	}
	if c.isDeferred() && c.caller.window < 0 && c.server.buffers().Scarce() {
		c.refuseDeferred(fault.Fault{Cause: fault.OutOfResources})
		return nil
	}
	c.uploaded = endStream
	if c.endpoint.isOpen() {
		if size := c.body.Len() + len(payload); size > exchange.MaxHeldBody || !c.mayKeepCopy(size) {
			c.dropHeld()
		}
		c.endpoint.sendData(payload, endStream, c.caller.promised())
		c.x.Moved()
	}
	if !c.dropped {
		c.body.AppendWithin(c.server.buffers(), payload, c.caller.promised())
	}
	c.review()
	return nil
}

func (l *fromCaller) headers(h *headerList) *http2.Error {
	c := (*call)(l)
	switch err := http2.CheckFields(h.fields); {
	case !h.endStream:
		return c.caller.fail(http2.Violation("trailers that do not end the stream"))
	case h.tooLarge():
		return c.caller.fail(&http2.Error{Code: http2.EnhanceYourCalm, Reason: "the trailers are larger than maxHeadBytes"})
	case err != nil:
		return c.caller.fail(err)
	case c.unreceived > 0:
		return c.caller.fail(errLength)
	case !c.server.mayHoldTrailers(h):
		return c.caller.fail(errNoRoomForTrailers)
	}
	c.uploaded = true
	if !c.dropped {
		c.trailers.hold(c.server, h.fields)
	}
	c.endpoint.sendHeaders(h.fields, true)
	c.review()
	return nil
}

func (l *fromCaller) reset(code http2.Code) (flood *http2.Error) {
	c := (*call)(l)
	if c.young() {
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
	if !c.endpoint.isOpen() {
		c.dropHeld()
	}
	c.x.CallerGone()
	return flood
}

func (l *fromCaller) broke(err *http2.Error) {
	switch c, f := (*call)(l), (fault.Fault{Cause: fault.BadRequest, Detail: err.Reason}); {
	case c.done:
		c.review()
	case c.isDeferred():
		c.refuseDeferred(f)
	default:
		c.x.Reject(f)
	}
}

func (l *fromCaller) drained() {
	c := (*call)(l)
	if !c.done {
		c.x.Moved()
	}
	c.review()
}
