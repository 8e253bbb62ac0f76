package h2relay

import (
	"strconv"

	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/grpc"
	"github.com/weirmesh/weir/dataplane/internal/http1"
	"github.com/weirmesh/weir/dataplane/internal/http2"
	"github.com/weirmesh/weir/dataplane/internal/message"
	"github.com/weirmesh/weir/dataplane/internal/secure"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/netpoll"
)

// fromEndpoint is a call as the listener of its endpoint's stream.
type fromEndpoint call

func (l *fromEndpoint) headers(h *headerList) *http2.Error {
	c := (*call)(l)
	c.r.Handle(exchange.Event{Kind: exchange.ReplyBegan})
	if h.tooLarge() {
		c.failStream(fault.Fault{Cause: fault.ReplyHeadTooLarge}, false)
		return nil
	}
	if c.reply != awaitingHead {
		return c.takeTrailers(h)
	}
	switch status, err := http2.ReadStatus(h.fields); {
	case err != nil:
		return c.endpoint.fail(err)
	case status >= 200:
		c.takeFinal(status, h)
		return nil
	case h.endStream:
		return c.endpoint.fail(http2.Violation("an interim reply ends the stream"))
	}
	if c.wanted() {
		c.caller.sendHeaders(h.fields, false)
	}
	return c.endpoint.conn.spend(1)
}

func (c *call) takeFinal(status int, h *headerList) {
	c.proveHead(status)
	reply := exchange.Reply{Status: status, Tunnel: c.method == http1.MethodConnect && status/100 == 2}
	if isGRPC := c.protocol == message.GRPC && status == 200; isGRPC && h.endStream { // trailers only
		reply = c.countGRPC(h.fields)
	} else if isGRPC {
		reply.Status, c.statusDue = 0, true
	}
	actions := c.r.Handle(exchange.Event{Kind: exchange.ReplyHead, Reply: reply})
	if actions.Has(exchange.RetryInstead) {
		c.endpoint.reset(http2.Cancel)
		c.attempt = attempt{}
		c.r.Handle(exchange.Event{Kind: exchange.ReplyEnded})
		return
	}
	c.reply = inBody
	if h.endStream {
		c.reply = replyEnded
	}
	if hasBody := c.method != http1.MethodHead && status != 204 && status != 304 && !reply.Tunnel; hasBody && c.protocol != message.GRPC {
		c.noteLength(http2.Value(h.fields, "content-length"))
	}
	if actions.Has(exchange.DeliverReply) {
		c.from.peer.Tunnelled = c.from.peer.Tunnelled || reply.Tunnel
		c.sendReplyHead(&message.Head{Protocol: c.protocol, Fields: h.fields}, h.endStream)
	}
	c.review()
}

func (c *call) noteLength(field string) {
	if field != "" { // or the error would be an allocation
		length, err := strconv.ParseInt(field, 10, 64)
		c.sized, c.replyLeft = err == nil, length
	}
}

// noteEnd is for a reply that has ended, whether or not the request has. It may be repeated.
func (c *call) noteEnd() {
	if c.sized && c.replyLeft != 0 { // RFC 9113 §8.1.1
		c.r.Handle(exchange.Event{Kind: exchange.ReplyMisframed, Fault: fault.Fault{Cause: fault.BadReply, Detail: errLength.Reason}})
	} else if c.endpoint.isOpen() {
		c.r.Handle(exchange.Event{Kind: exchange.ReplyWhole})
	}
}

func (c *call) sendReplyHead(head *message.Head, endStream bool) {
	c.caller.sendHeaders(head.HTTP2Fields(&c.server.edited, c.r.Decision.ReplyEdits), endStream)
}

// countGRPC reads a call's status, and counts it only if a caller gets it.
func (c *call) countGRPC(trailers []http2.Field) exchange.Reply {
	status := grpc.ParseStatus(http2.Value(trailers, "grpc-status"))
	if c.wanted() {
		c.r.Traffic().GRPC[status]++
	}
	return exchange.Reply{Status: status.HTTP(), GRPCStatus: status, HasGRPCStatus: true}
}

// CallerBehind implements [stage.HTTPRelay].
func (c *call) CallerBehind() bool { return c.caller.queued.Len() > 0 }

// wanted reports whether the caller is waiting for the reply.
func (c *call) wanted() bool { return c.caller.isOpen() && !c.caller.ending }

func (c *call) endReply(trailers []http2.Field) {
	c.reply = replyEnded
	if c.statusDue {
		c.r.Handle(exchange.Event{Kind: exchange.ReplyStatus, Reply: c.countGRPC(trailers)})
	}
}

func (c *call) takeTrailers(h *headerList) *http2.Error {
	if err := http2.CheckFields(h.fields); err != nil {
		return c.endpoint.fail(err)
	} else if !h.endStream {
		return c.endpoint.fail(errOpenTrailers)
	} else if c.caller.queued.Len() > 0 && !c.server.mayHoldTrailers(h) {
		c.failStream(fault.Fault{Cause: fault.OutOfResources, Detail: errNoRoomForTrailers.Reason}, false)
		return nil
	}
	c.endReply(h.fields)
	if c.wanted() {
		c.caller.sendHeaders(h.fields, true)
	}
	c.review()
	return nil
}

func (l *fromEndpoint) data(payload []byte, endStream bool) *http2.Error {
	c := (*call)(l)
	if c.reply == awaitingHead {
		return c.endpoint.fail(http2.Violation("DATA before the reply's head"))
	}
	c.replyLeft -= int64(len(payload))
	if endStream {
		c.endReply(nil)
	} else if len(payload) > 0 {
		c.endpoint.conn.budget.Earn()
	}
	if c.wanted() {
		c.caller.sendData(payload, endStream, c.endpoint.promised())
	}
	actions := c.r.Handle(exchange.Event{Kind: exchange.ReplyMoved, Bytes: len(payload)})
	if !actions.Has(exchange.Finish) {
		c.review()
	}
	return nil
}

func (l *fromEndpoint) reset(code http2.Code) *http2.Error {
	c := (*call)(l)
	if c.reply == replyEnded { // it wants no more of the request
		c.review()
		return nil
	}
	c.sent = false
	if v, ok := secure.VerdictOfCode(uint32(code)); ok && c.r.Upstream().Meshed() && !c.r.Answered() {
		c.r.Handle(exchange.Event{Kind: exchange.Declined, Fault: v.Fault(), Blame: true})
		return nil
	} else if ok { // no application may speak for a sidecar
		code = http2.InternalError
	}
	if code == http2.EnhanceYourCalm { // Node says so when a connection holds too much memory
		c.r.Upstream().Retire()
	}
	c.wasReset, c.resetCode = true, code
	f := fault.Fault{Cause: fault.StreamReset, Detail: code.String()}
	switch {
	case code == http2.RefusedStream && !c.r.Answered(): // which is a failure only if it keeps happening
		c.r.Handle(exchange.Event{Kind: exchange.Declined, Fault: fault.Fault{Cause: fault.StreamRefused}, Blame: c.r.Replay().Whole()})
	case code == http2.Cancel && c.protocol == message.GRPC:
		c.r.Handle(exchange.Event{Kind: exchange.DeadlinePassed, Fault: f})
	default: // servers say with these three that the caller or its deadline was at fault
		c.failStream(f, code != http2.NoError && code != http2.Cancel && code != http2.ProtocolError)
	}
	return nil
}

func (l *fromEndpoint) broke(err *http2.Error) {
	(*call)(l).failStream(fault.Fault{Cause: fault.BadReply, Detail: err.Reason}, true)
}

func (l *fromEndpoint) flushed() {
	c := (*call)(l)
	c.r.Handle(exchange.Event{Kind: exchange.RequestMoved, End: c.uploaded})
	c.review()
}

// failStream ends an attempt whose stream has failed on a link that is sound.
func (c *call) failStream(f fault.Fault, blame bool) {
	c.sent = false
	c.endpoint.reset(http2.Cancel)
	c.r.Handle(exchange.Event{Kind: exchange.StreamFailed, Fault: f, Blame: blame})
}

// Refuse implements [stage.Relay].
func (c *call) Refuse(refusal exchange.Refusal) {
	f, answered := refusal.Fault, false
	switch {
	case c.wasReset && (f.Cause == fault.StreamReset || f.Cause == fault.StreamRefused):
		c.caller.resetAfterQueued(c.resetCode)
		c.limitFlush()
		return
	case refusal.Unsent && f.Cause.IsOutage():
		answered = c.refuseAsFailedDial()
	}
	if !answered {
		c.answerWith(&refusal, c.r.Traffic())
		c.limitFlush()
		c.updateWindows() // for a reply that is to be drained
	}
	if from := c.from; f.Cause == fault.OutOfResources && len(from.streams) == 0 && from.closing != goneAway { // its descriptor is needed
		from.stopTaking()
	}
}

// limitFlush resets a failed call whose caller takes no more of what is queued for it.
func (c *call) limitFlush() {
	if !c.caller.isOpen() {
		return
	}
	if c.flushTimer == nil {
		c.flushTimer = c.server.worker.Loop.NewTimerFor(c, func() {
			c.caller.reset(http2.InternalError)
			c.review()
		})
	}
	c.flushTimer.Set(c.server.now() + netpoll.ResetStallLimit)
}

// answerWith gives the caller an answer of the proxy's own.
func (c *call) answerWith(refusal *exchange.Refusal, traffic *stats.Traffic) {
	switch f := refusal.Fault; {
	case !c.wanted():
	case refusal.Unsent && c.from.peer.TakesVerdicts:
		c.caller.reset(http2.Code(secure.VerdictFor(f.Cause).Code()))
	case c.CallerBehind() && f.Cause == fault.Stalled, c.reply != awaitingHead && c.protocol != message.GRPC:
		c.caller.reset(http2.InternalError)
	default:
		c.sendRefusal(refusal)
		if c.protocol == message.GRPC && refusal.Redirect == nil {
			traffic.GRPC[grpc.StatusOf(f.Cause)]++
		}
	}
	c.caller.finish()
}

func (c *call) sendRefusal(refusal *exchange.Refusal) {
	if c.reply != awaitingHead {
		c.caller.sendHeaders(message.RefusalTrailers(refusal.Fault), true)
		return
	}
	head, body := refusal.Reply(c.protocol, c.method)
	c.sendReplyHead(&head, body == nil)
	if body != nil {
		c.caller.sendData(body, true, 0)
	}
}
