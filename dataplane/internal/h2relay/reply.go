package h2relay

import (
	"strconv"

	"github.com/weirmesh/weir/dataplane/internal/exchange"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/grpc"
	"github.com/weirmesh/weir/dataplane/internal/http2"
	"github.com/weirmesh/weir/dataplane/internal/secure"
	"github.com/weirmesh/weir/dataplane/internal/stats"
)

// fromEndpoint is a call as the listener of its endpoint's stream.
type fromEndpoint call

func (l *fromEndpoint) headers(h *headerList) *http2.Error {
	c := (*call)(l)
	if h.tooLarge() {
		c.answered = true
		c.lose(fault.Fault{Cause: fault.ReplyHeadTooLarge}, false)
		return nil
	}
	if c.final {
		return c.takeTrailers(h)
	}
	c.answered = true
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
	var fate exchange.Fate
	isGRPC := c.isGRPC && status == 200
	switch {
	case isGRPC && h.endStream: // trailers only
		fate = c.x.Replied(c.countGRPC(h.fields).HTTP(), 0)
	case isGRPC:
		fate, c.unsettled = c.x.RepliedSoFar(), true
	default:
		fate = c.x.Replied(status, 0)
	}
	if fate == exchange.Retry {
		c.endpoint.reset(http2.Cancel)
		c.attempt = attempt{}
		c.x.Retry(true)
		return
	}
	c.final, c.ended = true, h.endStream
	c.dropHeld()
	if fate == exchange.Deliver {
		c.caller.sendHeaders(h.fields, h.endStream)
	}
	c.review()
}

// countGRPC counts a status only if a caller gets it.
func (c *call) countGRPC(trailers []http2.Field) grpc.Status {
	status := grpc.ParseStatus(http2.Value(trailers, "grpc-status"))
	if c.wanted() {
		c.x.Stats().GRPC[status]++
		c.x.SetGRPCStatus(status)
	}
	return status
}

// wanted reports whether the caller is waiting for the reply.
func (c *call) wanted() bool { return c.caller.isOpen() && !c.caller.ending }

func (c *call) endReply(trailers []http2.Field) {
	if c.ended = true; c.unsettled {
		c.x.Settle(c.countGRPC(trailers).HTTP())
	}
}

func (c *call) takeTrailers(h *headerList) *http2.Error {
	if err := http2.CheckFields(h.fields); err != nil {
		return c.endpoint.fail(err)
	} else if !h.endStream {
		return c.endpoint.fail(http2.Violation("trailers that do not end the stream"))
	} else if c.caller.queued.Len() > 0 && !c.server.mayHoldTrailers(h) {
		c.lose(fault.Fault{Cause: fault.OutOfResources, Detail: errNoRoomForTrailers.Reason}, false)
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
	if !c.final {
		return c.endpoint.fail(http2.Violation("DATA before the reply's head"))
	}
	if endStream {
		c.endReply(nil)
	} else if len(payload) > 0 {
		c.endpoint.conn.budget.Earn()
	}
	if c.wanted() {
		c.caller.sendData(payload, endStream, c.endpoint.promised())
		c.x.Moved()
	} else if !c.x.Discarded(len(payload)) {
		return nil
	}
	c.review()
	return nil
}

func (l *fromEndpoint) reset(code http2.Code) *http2.Error {
	c := (*call)(l)
	if c.ended { // it wants no more of the request
		c.review()
		return nil
	}
	if v, ok := secure.VerdictOfCode(uint32(code)); ok && c.x.Link().Meshed() && !c.answered {
		c.sent, c.refused = false, true
		c.x.TurnedAway(v.Cause(), true)
		return nil
	} else if ok { // no application may speak for a sidecar
		code = http2.InternalError
	}
	if code == http2.EnhanceYourCalm { // Node says so when a connection holds too much memory
		c.x.Link().Retire()
	}
	c.wasReset, c.resetCode = true, code
	if c.refused = code == http2.RefusedStream && !c.answered; c.refused {
		c.sent = false
		c.x.Refused()
		return nil
	}
	if c.isGRPC && code == http2.Cancel {
		c.sent = false
		c.x.DeadlinePassed(fault.Fault{Cause: fault.StreamReset, Detail: code.String()})
		return nil
	}
	// These three are how servers say that the caller or its deadline was at fault.
	innocent := code == http2.NoError || code == http2.Cancel || code == http2.ProtocolError
	c.lose(fault.Fault{Cause: fault.StreamReset, Detail: code.String()}, !innocent)
	return nil
}

func (l *fromEndpoint) broke(err *http2.Error) {
	(*call)(l).lose(fault.Fault{Cause: fault.BadReply, Detail: err.Reason}, true)
}

func (l *fromEndpoint) drained() {
	c := (*call)(l)
	c.x.Moved()
	c.review()
}

// lose ends an attempt whose stream has failed on a link that is sound.
func (c *call) lose(f fault.Fault, blame bool) {
	c.sent = false
	c.endpoint.reset(http2.Cancel)
	c.x.Lost(f, blame)
}

// Refuse implements [exchange.Call].
func (c *call) Refuse(f fault.Fault, _ bool) {
	if !c.endpoint.isOpen() {
		c.dropHeld()
	}
	if c.wasReset && (f.Cause == fault.StreamReset || f.Cause == fault.StreamRefused) {
		c.caller.reset(c.resetCode)
		return
	}
	c.answerWith(f, c.x.Stats(), c.x.Unsent())
}

// answerWith gives the caller a failure of the proxy's own.
func (c *call) answerWith(f fault.Fault, counts *stats.Traffic, undelivered bool) {
	const plainText = "text/plain; charset=utf-8"
	why, text := http2.Field{Name: "proxy-status", Value: f.ProxyStatus()}, "weir: "+f.Error()
	switch {
	case !c.wanted():
	case undelivered && c.from.destination.Meshed:
		c.caller.reset(http2.Code(secure.VerdictFor(f.Cause).Code()))
	case c.caller.queued.Len() > 0 && f.Cause == fault.Stalled, c.final && !c.isGRPC:
		c.caller.reset(http2.InternalError)
	case c.isGRPC:
		status := grpc.StatusOf(f.Cause)
		counts.GRPC[status]++
		fields := []http2.Field{
			{Name: ":status", Value: "200"}, {Name: "content-type", Value: grpc.ContentType},
			{Name: "grpc-status", Value: strconv.Itoa(int(status))}, {Name: "grpc-message", Value: text}, why,
		}
		if c.final {
			fields = fields[2:]
		}
		c.caller.sendHeaders(fields, true)
	default:
		c.caller.sendHeaders([]http2.Field{
			{Name: ":status", Value: strconv.Itoa(f.Cause.Status())}, {Name: "content-type", Value: plainText}, why,
		}, c.isHead)
		if !c.isHead {
			c.caller.sendData([]byte(text+"\n"), true, 0)
		}
	}
	c.caller.finish()
}
