package exchange

import (
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/endpoints"
)

// This file decides what becomes of a request whose caller does not wait, or whose time is up.
//
// A caller is gone if it resets its connection or its stream. It is half-closed if it sends a FIN on HTTP/1.1, which
// is how most clients leave, but also how some end a request whose reply they will read.
//
//	It leaves in    Gone                                Half-closed
//	Queued          never sent                          the same, with a 503, if it waits for a bound;
//	                                                    otherwise as in the next row
//	Granted,        never sent; the dial goes on        sent, and then as in the next row
//	Connecting      for the pool
//	Sent            onDisconnect decides; no retry      the same, but a reply is delivered, and a failure is
//	                                                    retried if the endpoint has not been told
//	Replying        the link closes, or its stream      the slot is freed, the endpoint gets a FIN, and the
//	                is reset                            reply goes on
//	Delayed         no retry                            the same, with a 503
//
// With Drain the endpoint is not told, and the slot is kept until its reply. With Close it is told, by a FIN or a
// reset, and the slot is free. Auto is Close where there is no bound. Under one it tells the endpoint and keeps the
// slot, for up to a fifth of the slots, and drains the rest. If the link then ends too soon for the work to have
// stopped, the exchange is [HoldingSlot] until timeouts.drain. A timeout counts as gone, under onTimeout.

func (x *Exchange) timedOut(f fault.Fault) {
	if x.timeoutBlamesEndpoint(f.Cause) {
		x.blameSlowness()
	}
	if f.Cause == fault.AttemptTimeout {
		if retry := x.decideRetry(&Event{Kind: TimerFired, Fault: f}); retry != noRetry {
			x.countRetry(retry)
			x.failure = f
			x.actions |= HandOver
			return
		}
	}
	x.refuse(f, false)
	if f.Cause.IsRuleTimeout() && x.mayDrainReply() {
		x.drain = drain{active: true, since: x.now}
		x.ticket.Abandon(endpoints.AbandonDrain)
	} else {
		x.carryOnWithoutCaller(x.policy.OnTimeout)
	}
}

func (x *Exchange) callerHalfClosed() {
	if x.caller != present {
		return
	}
	x.caller = halfClosed
	if x.state < Replying && x.now-x.Record.Began > deliberateHalfClose {
		x.record(Abandoned)
	}
	switch {
	case x.WaitsForBound():
		x.leaveQueue()
	case x.state == Delayed:
		x.fail(fault.Fault{Cause: fault.CallerLeft})
	case x.state == Connecting:
		x.noteUnanswered()
	case x.state == Sent:
		x.abandon(x.policy.OnDisconnect)
	case x.state == Replying && !x.link.Shared:
		x.unpool()
		x.cancel()
	}
}

// carryOnWithoutCaller ends an exchange whose caller is gone, unless it is to drain.
func (x *Exchange) carryOnWithoutCaller(mode endpoints.Abandon) {
	x.record(Abandoned)
	switch {
	case x.state == Queued:
		x.leaveQueue()
	case x.state == Granted, x.state == HoldingSlot: // it ends when its link comes, or its time
	case x.state == Connecting, x.state == Delayed:
		x.noteUnanswered()
		x.finish()
	case x.state == Replying, !x.ticket.HasSlot(), x.isTunnel():
		x.replyEnded(false)
	case !x.drain.active:
		x.abandon(mode)
	}
}

// abandon starts the drain of a request that has been sent and not answered.
func (x *Exchange) abandon(mode endpoints.Abandon) {
	x.noteUnanswered()
	mode = x.drainMode(mode)
	if mode == endpoints.AbandonClose && x.caller == gone {
		x.replyEnded(false)
		return
	}
	x.drain = drain{active: true, since: x.now}
	if mode == endpoints.AbandonClose {
		x.unpool()
		x.cancel()
		return
	}
	mayCancel := x.ticket.Abandon(mode)
	if !mayCancel && !x.uploading { // so the endpoint is not told, and its reply is waited for
		return
	}
	// An endpoint must hear that no more of a body is coming, and may then work on what it has.
	x.drain.mayHoldSlot = x.link.Delivered || !x.uploading
	x.cancel()
	if x.isStream() { // a reset ends it at once, with no word on whether the work has stopped
		x.replyEnded(false)
	} else {
		x.actions |= RetireLink
	}
}

// deadlinePassed keeps the slot for a time that follows the deadline. The handler may
// work on, and nothing will say when it stops.
func (x *Exchange) deadlinePassed(e *Event) {
	x.noteUnanswered()
	if x.state != Sent || x.drainMode(x.policy.OnDisconnect) == endpoints.AbandonClose {
		x.attemptFailed(e)
		return
	}
	x.refuse(e.Fault, false)
	x.ticket.Abandon(endpoints.AbandonDrain)
	x.drain = drain{atWork: true, since: x.now, hold: max(deadlineOverrun*(x.now-x.sentAt), time.Millisecond)}
	x.replyEnded(true)
}

func (x *Exchange) giveUpDrain() {
	x.traffic.Counts[stats.DrainsGivenUp]++
	x.drain.active, x.drain.mayHoldSlot, x.drain.atWork = false, false, false
	x.replyEnded(false)
}
